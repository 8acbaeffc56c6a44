"""--dump and --load."""

import json
import pickle
import zipfile

import numpy as np
import pytest

from rnn_harness.files.dump import checksum

GRU = "gru --sequence-size 5 --batch-size 3 --input-size 4 --output-size 6 --phase all"
INPUTS = ("x", "w_x", "w_h", "b", "h0", "dy")
RESULTS = ("h", "dx", "dw_x", "dw_h", "db")


@pytest.fixture
def arrays(cli, tmp_path):
    """A run's inputs and results, as someone might save them from other hardware."""
    assert cli(f"{GRU} --dump", tmp_path / "dump.npz").code == 0
    with np.load(tmp_path / "dump.npz") as saved:
        return {name: saved[name] for name in INPUTS + RESULTS}


def load(cli, tmp_path, arrays, line="gru"):
    np.savez(tmp_path / "run.npz", **arrays)
    return cli(f"{line} --json - --load", tmp_path / "run.npz")


@pytest.mark.parametrize(
    "line",
    [
        "--sequence-size 3",
        f"{GRU} --reset-after true --with-attention true --with-real-time-steps true",
        f"{GRU} --packed --variable-time-steps 2,0,4 --origin-mode false --data-type bfloat16",
        "lstm --sequence-size 3 --phase all --bidirectional --num-layers 2 --omit c0 --omit b",
        "lstm --sequence-size 3 --phase bwd --output-all-sequence false --activation relu",
    ],
)
def test_a_dump_is_judged_again_with_or_without_its_flags(cli, tmp_path, line):
    dump = tmp_path / "dump.npz"
    ran = cli(f"{line} --json - --dump", dump).json
    worst = {t["name"]: t["worst"] for t in ran["tensors"] if t["data"] == "scaled"}
    for flags in ("", line):
        report = cli(f"{flags} --json - --load", dump).json
        assert (report["verdict"], report["device"]) == ("pass", None)
        assert {t["name"]: t["worst"] for t in report["tensors"]} == worst


def test_a_dump_holds_the_first_failing_run_and_fails_again(cli, tmp_path):
    dump = tmp_path / "dump.npz"
    assert cli(f"{GRU} --inject-fault ignore-h0 --dump", dump).code == 1
    assert np.load(dump)["data_set"] == "poplibs"
    report = cli("--json - --load", dump).json
    assert report["diagnosis"] == ["matches if h0 is ignored"]
    assert cli(report["command"].removeprefix("rnn-harness")).code == 1


@pytest.mark.parametrize(
    "resave",
    [
        np.asfortranarray,
        lambda array: array.astype(array.dtype.newbyteorder(">")),
        lambda array: array.astype(np.float64),
    ],
)
def test_another_layout_or_width_gives_the_same_report(cli, tmp_path, arrays, resave):
    line = "gru --data-type half"
    plain = load(cli, tmp_path, arrays, line).json
    assert plain["verdict"] == "pass"
    assert load(cli, tmp_path, {name: resave(a) for name, a in arrays.items()}, line).json == plain


def test_half_values_stored_as_float_need_their_type_stated(cli, tmp_path, arrays):
    result = load(cli, tmp_path, {name: a.astype("f4") for name, a in arrays.items()})
    assert result.code == 3 and "give --data-type half" in result.json["message"]


def test_a_folder_is_read_like_an_archive(cli, tmp_path, arrays):
    folder = tmp_path / "run"
    folder.mkdir()
    for name, array in arrays.items():
        np.save(folder / name, array)
    (folder / "._x.npy").write_bytes(b"left by macOS")
    assert (
        cli("gru --json - --load", folder).json["tensors"]
        == load(cli, tmp_path, arrays).json["tensors"]
    )


def test_gradients_in_the_file_are_judged_without_a_phase_flag(cli, tmp_path, arrays):
    result = load(cli, tmp_path, arrays | {"db": arrays["db"] * 2})
    assert (result.code, result.json["first_failure"]["tensor"]) == (1, "db")


def test_inputs_alone_run_on_the_device(cli, tmp_path, arrays):
    report = load(cli, tmp_path, {name: arrays[name] for name in INPUTS}).json
    assert report["verdict"] == "pass"
    assert report["device"]["cycles"] > 0


def test_a_named_kernel_runs_in_spite_of_saved_outputs(cli, tmp_path, arrays):
    assert load(cli, tmp_path, arrays, "gru --inject-fault drop-bias").code == 1


@pytest.mark.parametrize("cell", ["rnn", "lstm", "gru"])
def test_a_state_dict_and_its_modules_output_pass(cli, tmp_path, cell):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = getattr(torch.nn, cell.upper())(4, 6, num_layers=2, bidirectional=True)
    x = torch.randn(5, 3, 4)
    weights = {f"encoder.{name}": value.numpy() for name, value in module.state_dict().items()}
    weights["head.weight"] = np.ones((2, 12))
    run = {"x": x.numpy(), "h": module(x)[0].detach().numpy()}
    assert load(cli, tmp_path, weights | run, f"{cell} --data-type float").code == 0
    assert load(cli, tmp_path, weights, f"{cell} --sequence-size 3 --phase all").code == 0


@pytest.mark.parametrize(
    ("changes", "flags", "words"),
    [
        ({"b": np.zeros(5)}, "", "b has shape (5,); expected (18,)"),
        ({"h": np.zeros((3, 5, 6))}, "", "expected (5, 3, 6)"),
        ({"w_h": np.zeros((6, 24))}, "", "lstm 4"),
        ({"bias": np.zeros(18)}, "", "named 'bias'"),
        ({"w_h": None}, "", "it has no w_h"),
        ({"dx": None}, "", "requires the outputs dx"),
        ({"dy": None}, "", "has outputs but no dy"),
        ({"lengths": np.array([1.5, 2, 3])}, "", "whole numbers"),
        ({"x": np.full((5, 3, 4), 1e6)}, "", "too large for half"),
        ({"x": np.zeros((5, 3, 4), complex)}, "", "expected numbers"),
        ({"format": np.array(3)}, "", "upgrade rnn-harness"),
        ({"layer": np.array('{"reverse": "yes"}')}, "", "reverse = 'yes'"),
        ({"layer": np.array('{"cell": "GRU"}')}, "", "cell = 'GRU'; expected rnn"),
        ({}, "--batch-size 4", "the arrays give 3"),
        ({}, "--data-set scaled", "exclude each other"),
    ],
)
def test_a_wrong_array_gets_a_message_with_what_was_expected(
    cli, tmp_path, arrays, changes, flags, words
):
    changed = {name: array for name, array in (arrays | changes).items() if array is not None}
    result = load(cli, tmp_path, changed, f"gru {flags}")
    assert (result.code, len(result.err.splitlines())) == (2, 1)
    assert words in result.err


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_is_unpickled(cli, tmp_path, arrays):
    trap = Trap(tmp_path / "sprung")
    assert "never loaded" in load(cli, tmp_path, arrays | {"x": np.array([trap])}).err
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps(trap))
    assert "never loaded" in cli("gru --load", tmp_path / "model.pt").err
    assert not trap.path.exists()


def test_a_truncated_or_absent_file_is_a_usage_error(cli, tmp_path, arrays):
    dump = tmp_path / "dump.npz"
    dump.write_bytes(dump.read_bytes()[:500])
    assert "not a whole .npz" in cli("--load", dump).err
    assert "No such file" in cli("--load", tmp_path / "absent.npz").err


def replaced(cli, tmp_path, names, line=GRU):
    """A dump in which other, correct results have taken the place of the named outputs."""
    cli(f"{line} --dump", tmp_path / "dump.npz")
    with np.load(tmp_path / "dump.npz") as saved:
        return dict(saved) | {name: saved[f"ref_{name}"] for name in names}


def test_the_dumps_own_traces_do_not_fail_another_kernels_results(cli, tmp_path):
    arrays = replaced(cli, tmp_path, RESULTS, "lstm --sequence-size 8 --phase all")
    result = load(cli, tmp_path, arrays, "lstm")
    assert result.code == 0
    assert "left out gates, c, h_last, c_last, dz" in result.err


def test_a_wrong_final_state_is_not_excused_as_a_leftover(cli, tmp_path):
    arrays = replaced(cli, tmp_path, ["h"], "gru --sequence-size 3 --data-set scaled")
    arrays["h_last"] = np.zeros_like(arrays["h_last"])
    sums = json.loads(str(arrays["checksums"])) | {"h_last": checksum(arrays["h_last"])}
    result = load(cli, tmp_path, arrays | {"checksums": json.dumps(sums)})
    assert result.code == 3 and "but not h_last" in result.json["message"]


def test_gradients_added_to_a_forward_dump_earn_no_pass(cli, tmp_path):
    arrays = replaced(cli, tmp_path, [], "gru --sequence-size 3 --data-set scaled")
    arrays["dx"] = np.zeros_like(arrays["x"])
    result = load(cli, tmp_path, arrays)
    assert result.code == 3 and "the file has dx" in result.json["message"]
    assert load(cli, tmp_path, arrays, "gru --phase fwd").code == 0


def test_gradients_that_were_not_replaced_earn_no_pass(cli, tmp_path):
    arrays = replaced(cli, tmp_path, ["h"])
    result = load(cli, tmp_path, arrays)
    assert result.code == 3
    assert "but not dx, dw_x, dw_h, db" in result.json["message"]
    assert load(cli, tmp_path, arrays, "gru --phase fwd").code == 0
    arrays["h"][2, 1, 3] += 0.5
    assert load(cli, tmp_path, arrays).json["first_failure"]["index"] == [2, 1, 3]


def test_a_dump_saved_again_in_another_form_counts_as_untouched(cli, tmp_path):
    arrays = replaced(cli, tmp_path, [])
    arrays["h"] = np.asfortranarray(arrays["h"].astype(">f8"))
    result = load(cli, tmp_path, arrays)
    assert result.code == 0
    assert "every output is still as --dump saved it" in result.err


def test_another_modules_buffer_may_have_any_type(cli, tmp_path):
    arrays = {f"rnn.weight_{side}_l0": np.eye(4) / 2 for side in ("ih", "hh")}
    result = load(cli, tmp_path, arrays | {"emb.mask": np.ones(3, bool)}, "--sequence-size 2")
    assert result.code == 0
    assert "other modules' arrays: emb.mask" in result.err


def test_omit_suits_the_cell_of_the_file_when_no_command_is_given(cli, tmp_path):
    dump = tmp_path / "dump.npz"
    assert cli("lstm --sequence-size 2 --omit c0 --dump", dump).code == 0
    assert cli("--omit c0 --load", dump).code == 0
    assert cli("--omit b_h --load", dump).code == 2


def test_a_second_bias_that_the_file_lacks_earns_a_warning(cli, tmp_path, arrays):
    warning = "--recurrent-bias has no effect: the file has no b_h"
    assert warning in load(cli, tmp_path, arrays, "gru --recurrent-bias").json["warnings"]
    assert warning not in load(cli, tmp_path, arrays).json["warnings"]


def test_b_h_beside_reset_after_false_is_a_second_bias(cli, tmp_path, arrays):
    halves = arrays | {"b": arrays["b"] / 2, "b_h": arrays["b"] / 2, "db_h": arrays["db"]}
    report = load(cli, tmp_path, halves, "gru --reset-after false").json
    assert report["verdict"] == "pass"
