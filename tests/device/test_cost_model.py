"""Cycles and memory: the mechanisms behind them, and their fit to Poplar's estimates."""

import numpy as np
import pytest

from benchmarks import cost_model
from rnn_harness.device.compiler import costs
from rnn_harness.device.compiler.lowering import compile_graph
from rnn_harness.device.compiler.targets import TARGETS
from rnn_harness.device.ir.builder import Builder
from rnn_harness.device.ir.formats import HALF
from rnn_harness.kernels.simulated import SimulatedDevice
from tests.support.cases import case_of


def program_of(line):
    return SimulatedDevice(case_of(line)).compiled.program


def exchanges(steps):
    return [step for step in steps if getattr(step, "kind", "") == "exchange"]


def two_activations(rows, chained):
    """Each reads a slice, which has to be fetched: of one input, or of the first one's result."""
    g = Builder()
    left, right = g.split(g.input("x", (rows, 64), HALF), 2)
    first = g.activate("tanh", left, name="first")
    second = g.activate("tanh", g.split(first, 2)[0] if chained else right, name="second")
    return compile_graph(g.finish([first, second]), TARGETS["IpuModel2"]._replace(tiles_per_ipu=4))


def test_a_small_exchange_joins_the_one_before_and_its_data_wait_in_memory():
    program = two_activations(rows=8, chained=False)
    share = 8 * 32 * HALF.bytes // 4
    (exchange,) = exchanges(program.steps)
    assert exchange.cycles == costs.on_chip_exchange_cycles(2 * share)
    assert [sizes.max() for sizes in program.temporaries.values()] == [2 * share, share]


@pytest.mark.parametrize(("rows", "chained"), [(8, True), (4096, False)])
def test_an_exchange_stays_apart_if_its_data_are_not_ready_or_are_large(rows, chained):
    assert len(exchanges(two_activations(rows, chained).steps)) == 2


def test_recurrent_weights_stay_on_the_tiles_that_multiply_by_them():
    program = program_of("lstm --sequence-size 4 --batch-size 4 --input-size 512 --output-size 512")
    ((node, plan),) = program.plans.items()
    assert plan.stationary
    assert program.exchanged[node] == {0}
    weights = [program.mappings[v].owners() for v in program.graph.inputs if v.name[:2] == "w_"]
    assert np.unique(np.concatenate(weights)).size == plan.tiles


def test_the_targets_are_met_on_the_rows_that_were_not_fitted(poplibs, capsys):
    assert cost_model.main([str(poplibs / "cycles.csv")]) == 0
    assert "held out    38" in capsys.readouterr().out


def test_a_wrong_constant_misses_the_targets(poplibs, capsys):
    with cost_model.using({"EXCHANGE_BYTES_PER_CYCLE": 1}):
        assert cost_model.main([str(poplibs / "cycles.csv")]) == 1
    assert "MISSED" in capsys.readouterr().out


def test_the_constants_are_those_that_the_fitting_half_gives(poplibs):
    fitted = cost_model.fit(
        cost_model.split(cost_model.read_rows(poplibs / "cycles.csv"))["fitted"]
    )
    assert fitted == {name: getattr(costs, name) for name in cost_model.FITTED}
