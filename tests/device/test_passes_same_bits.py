"""`inplace` and `pad-sum` save memory and cycles, and change no bit."""

import random

import numpy as np
import pytest

from rnn_harness.device.autodiff.gradients import gradients
from rnn_harness.device.compiler.memory import Memory
from rnn_harness.device.ir import overwriting, verify
from rnn_harness.device.ir.builder import Builder
from rnn_harness.device.ir.formats import FLOAT, HALF
from rnn_harness.device.ir.graph import GraphError
from rnn_harness.device.models import losses
from rnn_harness.device.models.training import sgd
from rnn_harness.device.passes import inplace
from rnn_harness.reference import losses as reference
from rnn_harness.reference.budget.number import Number
from tests.support.training_graphs import MODEL, SIM, bits, compiled, drawn, execute, ops

SETTINGS = [(), ("inplace",), ("pad-sum",), ("inplace", "pad-sum")]
TARGETS = pytest.mark.parametrize("target", [MODEL, SIM], ids=["model", "sim"])


def two_slices(offset):
    g = Builder()
    w, x = g.input("w", (25, 4 + offset), FLOAT), g.input("x", (3, 10, 4), FLOAT)
    a = g.slice(g.slice(w, 0, 0, 10), 1, 0, 4)
    b = g.slice(g.slice(w, 0, 12, 22), 1, offset, 4 + offset)
    sums = {6: g.add(a, x), 12: g.add(b, x), 24: g.add(a, b)}
    loss = losses.total(g, *(losses.l1(g, value, weight) for weight, value in sums.items()))
    return g.finish([*sgd(g, [w], gradients(g, {loss: g.constant(1, FLOAT)}, [w]), rate=1), loss])


def two_slices_by_hand(w, x, offset):
    def gradient(value, weight):
        factor = Number(np.array([weight / value.size]), None, None)
        return reference.l1_gradient(Number(value, None, None), factor).value

    first, second = np.s_[:10, :4], np.s_[12:22, offset:]
    shared, dw = gradient(w[first] + w[second], 24), np.zeros(w.shape)
    dw[first] = gradient(w[first] + x, 6).sum(axis=0) + shared
    dw[second] = gradient(w[second] + x, 12).sum(axis=0) + shared
    return reference.sgd(Number(w, None, None), Number(dw, None, None), 1).value


@TARGETS
@pytest.mark.parametrize("offset", [0, 1], ids=["aligned", "offset"])
def test_two_slices_of_one_weight(offset, target):
    graph, rng = two_slices(offset), np.random.default_rng(1)
    start, x = (rng.uniform(-1, 1, v.shape).astype(np.float32) for v in graph.inputs)
    programs = {passes: compiled(graph, passes, target) for passes in SETTINGS}
    finals = []
    for program in programs.values():
        w, expected = start, start.astype(np.float64)
        for _ in range(2):
            w, _ = execute(program, {"w": w, "x": x})
            expected = two_slices_by_hand(expected, x, offset)
        np.testing.assert_allclose(w, expected, atol=1e-6)
        finals.append(w)
    assert len(set(bits(finals))) == 1
    for passes, program in programs.items():
        assert ("concat" in ops(program)) == ("pad-sum" in passes and not offset)
    plain, reusing = (Memory(programs[passes]).peaks for passes in SETTINGS[:2])
    assert reusing.max() < plain.max() and reusing.sum() < plain.sum()


@pytest.mark.parametrize(("second", "fires"), [(3, True), (4, True), (2, False), (0, False)])
def test_pad_sum_leaves_overlaps_alone(second, fires):
    g = Builder()
    a, b = (g.input(name, (3, 2), HALF) for name in "ab")
    graph = g.finish([g.add(g.pad(a, (0, 0), (8, 2)), g.pad(b, (second, 0), (8, 2)))])
    program, inputs = compiled(graph, ["pad-sum"]), {"a": np.full(6, -0.0), "b": np.zeros(6)}
    assert ("add" not in ops(program)) == fires
    assert bits(execute(program, inputs)) == bits(execute(compiled(graph), inputs))


def test_what_pad_sum_keeps_a_view_of_is_not_overwritten():
    g = Builder()
    a, b = (g.scale(g.input(name, (1, 4), HALF), 2) for name in "ab")
    joined = g.add(g.pad(a, (0, 0), (2, 4)), g.pad(b, (1, 0), (2, 4)))
    graph = g.finish([joined, losses.softmax(g, a)])
    program, inputs = compiled(graph, ["pad-sum", "inplace"]), drawn(graph)
    assert "add" not in ops(program)
    assert bits(execute(program, inputs)) == bits(execute(compiled(graph), inputs))


def random_graph(seed):
    """Square matrices, reused at random through views and loops, and then differentiated."""
    rng, g = random.Random(seed), Builder()
    n, type = rng.choice([4, 12]), rng.choice([HALF, FLOAT])
    inputs = [g.input(name, (n, n), type) for name in "abc"]

    def grow(pool, steps, depth):
        def shuffled(a, b):
            axis, cut = rng.randrange(2), rng.randrange(1, n)
            start = rng.choice([cut, cut, 0])  # the slices line up, or overlap
            parts = [g.slice(a, axis, start, start + n - cut), g.slice(a, axis, 0, cut)]
            return g.concat(parts, axis)

        def looped(a, b):
            def body(carried, slices):
                # The second state passes through, so its final value is its initial one.
                return [grow([*pool[-2:], *carried, *slices], 3, depth + 1)[-1], carried[1]], slices

            finals, _ = g.loop(body, [a, b], [g.reshape(g.concat([a, b], 0), (2, n, n))])
            return g.multiply(*finals)

        moves = [
            g.add,
            g.multiply,
            shuffled,
            shuffled,
            lambda a, b: g.scale(g.matmul(a, b), 1 / n),
            lambda a, b: g.transpose(a),
            lambda a, b: g.reshape(g.activate("tanh", g.reshape(a, (n * n,))), (n, n)),
            lambda a, b: g.activate("relu", a),
            lambda a, b: g.one_minus(a),
            lambda a, b: losses.softmax(g, a, rng.randrange(2), stable=rng.random() < 0.5),
            *([looped] if depth < 2 else []),
        ]
        for _ in range(steps):
            pool.append(rng.choice(moves)(rng.choice(pool[-2:]), rng.choice(pool)))
        return pool

    pool = grow(list(inputs), 8, 0)
    return g.finish([pool[-1], rng.choice(pool), *gradients(g, {pool[-1]: inputs[0]}, inputs)])


def results(seed, passes, target):
    graph = random_graph(seed)
    # The second run shows that the first left the inputs and the constants alone.
    return bits(execute(compiled(graph, passes, target), drawn(graph, seed), seed % 3 == 0, runs=2))


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_keep_their_bits(seed):
    expected = results(seed, (), MODEL)
    for passes in SETTINGS[1:]:
        assert results(seed, passes, MODEL) == expected
    assert results(seed, SETTINGS[-1], SIM) == expected


def test_the_random_graphs_give_both_passes_work():
    graphs = [random_graph(seed) for seed in range(30)]
    joined = [ops(compiled(g, ["pad-sum"])) != ops(compiled(g)) for g in graphs]
    reused = ["in_place" in str(compiled(g, ["inplace"]).graph) for g in graphs]
    assert sum(joined) >= 10 and sum(reused) >= 25


def heedless(graph):
    """Like `overwritable`, without asking whether an input is read again."""
    return {
        node: [
            position
            for position, value in enumerate(node.inputs)
            if (value.shape, value.type) == (node.output.shape, node.output.type)
            and overwriting._buffer_behind(graph, value)
        ]
        for node in overwriting.overwritable(graph)
    }


def test_the_verifier_rejects_an_unsafe_rewrite(monkeypatch):
    monkeypatch.setattr(inplace, "overwritable", heedless)
    with pytest.raises(GraphError, match="cannot run in place"):
        compiled(two_slices(0), ["inplace"])


@pytest.fixture
def unsafe(monkeypatch):
    """The mistake is in the analysis, so it fools the verifier too."""
    for module in (inplace, verify):
        monkeypatch.setattr(module, "overwritable", heedless)


@TARGETS
def test_an_unsafe_rewrite_changes_the_bits(unsafe, target):
    caught = [results(seed, ["inplace"], target) != results(seed, (), target) for seed in range(8)]
    assert sum(caught) >= 4


@pytest.mark.parametrize("device", ["IpuModel2", "Sim2"])
def test_check_passes_catches_an_unsafe_rewrite(cli, unsafe, device):
    result = cli(
        "train --cell lstm --sequence-size 3 --output-size 8 --tiles-per-ipu 4 --steps 1 "
        f"--device-type {device} --pass inplace=off --check-passes --json -"
    )
    assert [step["verdict"] for step in result.json["steps"]] == ["pass"]
    assert [trial["same_bits"] for trial in result.json["passes"]] == [True, True, False, False]
    assert result.code == 1 and "--pass inplace=on" in result.json["message"]
    assert result.err.splitlines()[-1] == "Validation failed"
