"""Lengths, directions and packed input."""

import numpy as np
import pytest

from rnn_harness.data.datasets import generate
from rnn_harness.kernels.simulated import SimulatedDevice
from tests.support.cases import case_of, device_outputs

LENGTHS = [2, 0, 9, 5, 2]
SIZES = "--sequence-size 9 --batch-size 5 --input-size 20 --output-size 24 --tiles-per-ipu 4"
RAGGED = f"{SIZES} --variable-time-steps {{2,0,9,5,2}}"
cells = pytest.mark.parametrize("cell", ["rnn --apply", "lstm", "gru"])


def concatenated(padded):
    return np.concatenate([padded[:length, row] for row, length in enumerate(LENGTHS)])


@cells
@pytest.mark.parametrize("flags", ["", "--reverse", "--bidirectional --num-layers 2"])
def test_packed_gives_the_padded_results_in_fewer_cycles(cli, cell, flags):
    lines = [f"{cell} {RAGGED} --phase all {flags} {form}" for form in ("", "--packed")]
    padded, packed = map(device_outputs, lines)
    for name in ("h", "dx"):
        np.testing.assert_array_equal(packed[name], concatenated(padded[name]))
    for name in ("h_last", "dh0"):
        np.testing.assert_array_equal(packed[name], padded[name])
    padded, packed = (cli(f"{line} --json -").json for line in lines)
    assert padded["verdict"] == packed["verdict"] == "pass"
    assert packed["device"]["cycles"] < padded["device"]["cycles"]


def test_packed_input_has_offsets_in_place_of_lengths():
    padded, packed = (
        generate(case_of(f"gru {RAGGED} {form}").layer, "scaled", 1) for form in ("", "--packed")
    )
    assert "lengths" not in packed
    assert packed["offsets"].tolist() == [0, 2, 2, 11, 16, 18]
    np.testing.assert_array_equal(packed["x"], concatenated(padded["x"]))


@cells
def test_past_its_length_a_row_is_zero_and_its_state_frozen(cell):
    case = case_of(f"{cell} {RAGGED} --phase all")
    inputs = generate(case.layer, "scaled", 1)
    padding = np.arange(9)[:, None] >= LENGTHS
    inputs["x"][padding] = inputs["dy"][padding] = np.nan
    outputs = SimulatedDevice(case)(case.layer, inputs)
    assert not outputs["h"][padding].any()
    assert not outputs["dx"][padding].any()
    assert all(np.isfinite(outputs[name]).all() for name in ("dw_x", "dw_h", "db", "dh0"))
    for row, length in enumerate(LENGTHS):
        last = outputs["h"][length - 1, row] if length else inputs["h0"][row]
        np.testing.assert_array_equal(outputs["h_last"][row], last)


@cells
def test_reverse_turns_each_rows_valid_prefix(cell):
    def turned(sequence):
        sequence = sequence.copy()
        for row, length in enumerate(LENGTHS):
            sequence[:length, row] = sequence[:length, row][::-1]
        return sequence

    case = case_of(f"{cell} {RAGGED}")
    inputs = generate(case.layer, "scaled", case.data_seed)
    forwards = SimulatedDevice(case)(case.layer, inputs | {"x": turned(inputs["x"])})
    backwards = device_outputs(f"{cell} {RAGGED} --reverse")
    np.testing.assert_array_equal(backwards["h"], turned(forwards["h"]))


@pytest.mark.parametrize("origin_mode", [True, False])
def test_paddles_gru_dumps_gates_that_explain_its_output(cli, tmp_path, origin_mode):
    result = cli(
        f"gru {RAGGED} --packed --no-input-weights --activation relu --origin-mode {origin_mode} "
        "--data-set scaled --dump",
        tmp_path / "run.npz",
    )
    assert result.code == 0
    with np.load(tmp_path / "run.npz") as dump:
        assert dump["x"].shape == dump["gates"].shape == dump["ref_gates"].shape == (18, 72)
        _, update, candidate = np.split(dump["gates"][2], 3)  # the first step of row 2
        keep = update if origin_mode else 1 - update
        expected = keep * dump["h0"][2] + (1 - keep) * candidate
        np.testing.assert_allclose(dump["h"][2], expected, atol=2e-3)


def test_packed_follows_lengths_that_differ_between_data_sets(cli):
    assert cli(f"gru {SIZES} --packed --with-real-time-steps true --phase all").code == 0


def test_a_length_above_the_sequence_size_is_the_whole_sequence():
    whole = device_outputs(f"lstm {SIZES} --variable-time-steps 99")
    np.testing.assert_array_equal(whole["h"], device_outputs(f"lstm {SIZES}")["h"])
