"""Seeded properties over shapes, tile counts, types and options."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rnn_harness.checking.check import check_device
from rnn_harness.kernels.simulated import SimulatedDevice
from rnn_harness.spec.case import DENSE_DATA_SETS, can_cancel
from rnn_harness.spec.cells.classic import RNN_ACTIVATIONS
from rnn_harness.spec.values import spell
from tests.support.cases import case_of, device_outputs, tensors_that_differ

COMMON = (
    "--partials-type half",
    "--rounding stochastic",
    "--accumulators-type float",
    "--packed",
    "--num-layers 2",
    "--output-all-sequence false",
    "--ignore-input-gradient",
    "--final-state-gradients",
    "--steps-per-wu 2",
    "--available-memory-proportion 0",
    "--ipus 2",
)
OWN = {
    "rnn": ("--omit b",),
    "lstm": ("--pre-weight-input true", "--recomputation-mode cellAndTanh", "--omit c0"),
    "gru": ("--reset-after true", "--with-attention true", "--origin-mode false"),
}


@st.composite
def command_lines(draw, most_tiles=1472):
    def one_of(*choices):
        return draw(st.sampled_from(choices))

    def up_to(most):
        return draw(st.integers(1, most))

    cell, steps, rows, tiles = one_of(*OWN), up_to(5), up_to(4), up_to(most_tiles)
    words = [
        f"{cell} --sequence-size {steps} --batch-size {rows} --input-size {up_to(40)}",
        f"--output-size {up_to(24)} --tiles-per-ipu {tiles} --seed {up_to(1000)}",
        f"--data-type {one_of('half', 'float', 'bfloat16')} --phase {one_of('all', 'bwd', 'fwd')}",
        one_of("", "--reverse", "--bidirectional"),
        one_of("", f"--shards {up_to(min(steps, tiles))}"),
        *draw(st.lists(st.sampled_from(COMMON + OWN[cell]), unique=True, max_size=5)),
    ]
    if cell == "rnn":
        words.append(f"--apply-feedforward-weights --nonlinearity-type {one_of(*RNN_ACTIVATIONS)}")
    else:
        words.append(f"--activation {one_of('tanh', 'softmax', 'hard_sigmoid', 'swish')}")
    if draw(st.booleans()):
        lengths = (*(up_to(steps + 1) - 1 for _ in range(rows - 1)), up_to(steps))
        words.append(f"--variable-time-steps {spell(lengths)}")
    return " ".join(words)


@given(command_lines())
def test_each_element_lives_on_exactly_one_tile(line):
    program = SimulatedDevice(case_of(line)).compiled.program
    for value, mapping in program.mappings.items():
        owners, counts = mapping.owners(), mapping.counts
        assert owners.shape == (value.size,)
        assert len(counts) <= program.target.tiles
        np.testing.assert_array_equal(np.bincount(owners, minlength=len(counts)), counts)


@given(command_lines(most_tiles=8))
def test_the_two_engines_agree_bit_for_bit(line):
    tiled, vectorised = (device_outputs(f"{line} --device-type {t}") for t in ("Sim2", "IpuModel2"))
    assert tiled.keys() == vectorised.keys()
    assert not tensors_that_differ(tiled, vectorised)


@given(command_lines())
def test_a_correct_run_never_fails(line):
    usable = [
        name for name in DENSE_DATA_SETS if name != "cancelling" or can_cancel(case_of(line).layer)
    ]
    case = case_of(" --data-set ".join([line, *usable]))
    report = check_device(case, SimulatedDevice(case)).findings
    assert report.verdict in ("pass", "inconclusive"), report.first_failure
