"""Cycles and memory: the mechanisms behind them, and their fit to Poplar's estimates."""

import numpy as np
import pytest

from benchmarks import cost_model
from rnn_harness.device.compiler import costs
from rnn_harness.device.compiler.lowering import compile_graph
from rnn_harness.device.compiler.planner import plan_matmul
from rnn_harness.device.compiler.targets import TARGETS
from rnn_harness.device.ir.builder import Builder
from rnn_harness.device.ir.formats import HALF
from rnn_harness.kernels.simulated import SimulatedDevice
from tests.support.cases import case_of, device_outputs, tensors_that_differ
from tests.support.sweeps import sample_or_sweep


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


WIDE = "--batch-size 16 --input-size 512 --output-size 512 --phase all"


def weight_gradients(program):
    return {n: plan for n, plan in program.plans.items() if "inner_at_once" in n.attrs}


def largest_temporaries(line):
    return max(sizes.max() for sizes in program_of(line).temporaries.values())


@pytest.mark.parametrize("cell", ["lstm", "gru", "gru --reset-after true"])
def test_temporaries_do_not_grow_with_the_sequence_unless_steps_are_grouped(cell):
    short, long = (f"{cell} {WIDE} --sequence-size {steps}" for steps in (2, 32))
    assert largest_temporaries(short) == largest_temporaries(long)
    assert largest_temporaries(f"{long} --steps-per-wu 0") > 4 * largest_temporaries(long)


def test_a_weight_gradient_pays_for_fetching_every_step():
    program = program_of(f"lstm {WIDE} --sequence-size 20")
    ((node, plan),) = weight_gradients(program).items()
    (rounds,) = [step for step in program.steps if step.name == node.name]
    assert rounds.times == 20
    assert [step.kind for step in rounds.steps] == ["sync", "exchange", "compute"]
    one_step = plan_matmul(plan.matmul._replace(inner=16), program.target, 0.6)
    assert rounds.steps[2].cycles == one_step.price(program.target).multiply


@pytest.mark.parametrize(("steps", "rows_in_a_matmul"), [(63, 63 * 16), (64, 512)])
def test_updates_are_interleaved_once_the_gates_gradients_outgrow_the_weights(
    steps, rows_in_a_matmul
):
    (plan,) = weight_gradients(program_of(f"lstm {WIDE} --sequence-size {steps}")).values()
    assert plan.matmul.inner == rows_in_a_matmul


def test_an_accumulator_lives_with_its_products_and_is_added_to_in_place():
    program = program_of(f"lstm {WIDE} --sequence-size 4 --steps-per-wu 2")
    sums = [node for node in program.graph.walk() if node.op == "accumulate"]
    assert len(sums) == 2
    assert not any(program.owns_memory(n.output) or program.exchanged[n] for n in sums)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
@pytest.mark.parametrize("flags", ["", "--partials-type half --rounding stochastic"])
def test_both_engines_agree_on_rounds_and_accumulators(cell, flags):
    line = f"{cell} --sequence-size 5 --batch-size 250 --input-size 3 --output-size 4 --phase all"
    line += f" --tiles-per-ipu 4 {flags}"
    program = program_of(line)
    assert any(plan.rounds > 1 for plan in program.plans.values())
    assert any(node.op == "accumulate" for node in program.graph.walk())
    assert not tensors_that_differ(*map(device_outputs, (line, f"{line} --device-type Sim2")))


def test_a_reset_after_grus_dump_holds_its_weighted_input(cli, tmp_path):
    path = tmp_path / "run.npz"
    assert cli("gru --sequence-size 3 --phase all --reset-after true --dump", path).code == 0
    with np.load(path) as dump:
        np.testing.assert_allclose(dump["xw"], dump["x"] @ dump["w_x"], rtol=0.01, atol=0.01)


def test_a_layers_memory_alone_can_miss_the_targets():
    exact = [cost_model.Cost(1, 1)] * 3
    (miss,) = cost_model.misses({"held out": exact, "layers": [cost_model.Cost(1, 1.6)]})
    assert miss.startswith("worst memory factor, layers: 1.600")


def test_the_targets_are_met_on_the_rows_that_were_not_fitted(poplibs, capsys):
    assert cost_model.main([str(poplibs / "cycles.csv")]) == 0
    assert "held out    38" in capsys.readouterr().out


def test_a_wrong_constant_misses_the_targets(poplibs, capsys):
    with cost_model.using({"EXCHANGE_BYTES_PER_CYCLE": 1}):
        assert cost_model.main([str(poplibs / "cycles.csv")]) == 1
    assert "MISSED" in capsys.readouterr().out


@sample_or_sweep("reach", 1, np.inf)
def test_the_constants_are_those_that_the_fitting_half_gives(poplibs, monkeypatch, reach):
    """Each constant fits better than the values within `reach` steps of it."""
    stored = {name: getattr(costs, name) for name in cost_model.FITTED}
    for name, (quantity, values) in cost_model.FITTED.items():
        near = [value for value in values if abs(value - stored[name]) <= reach * values.step]
        assert len(near) > 2
        monkeypatch.setitem(cost_model.FITTED, name, (quantity, near))
    rows = cost_model.split(cost_model.read_rows(poplibs / "cycles.csv"))["fitted"]
    assert cost_model.fit(rows) == stored
