"""The losses as graph operations, and the passes that change their rounding."""

import numpy as np
import pytest

from rnn_harness.device.autodiff.gradients import gradients
from rnn_harness.device.compiler.memory import Memory
from rnn_harness.device.ir.builder import Builder
from rnn_harness.device.ir.formats import FLOAT, HALF
from rnn_harness.device.ir.graph import GraphError
from rnn_harness.device.models import losses
from rnn_harness.device.models.training import loss_scale
from tests.support.training_graphs import MODEL, SIM, bits, compiled, drawn, execute, ops

FUSE, WIDEN = "fuse-softmax-nll", "fp32-loss-scale"
LABELS = np.array([[0, 4, 2], [2, 1, 3]])


def nll_graph(reduction="mean", ignore_index=None, stable=True, type=FLOAT, scale=1):
    g = Builder()
    z, labels = g.input("z", (2, 3, 5), type), g.input("labels", (2, 3), FLOAT)
    loss = losses.nll(g, losses.softmax(g, z, stable=stable), labels, reduction, ignore_index)
    seed = g.broadcast(loss_scale(g, scale, type), loss.shape)
    return g.finish([loss, *gradients(g, {loss: seed}, [z])])


@pytest.mark.parametrize("stable", [True, False])
@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_softmax_flattens_at_its_axis(axis, stable):
    torch = pytest.importorskip("torch")
    g = Builder()
    z, dy = g.input("z", (2, 3, 4), FLOAT), g.input("dy", (2, 3, 4), FLOAT)
    p = losses.softmax(g, z, axis, stable)
    graph = g.finish([p, *gradients(g, {p: dy}, [z])])
    inputs = drawn(graph)
    logits = torch.tensor(inputs["z"], requires_grad=True)
    expected = logits.flatten(axis).softmax(-1).reshape(2, 3, 4)
    expected.backward(torch.tensor(inputs["dy"]))
    found = execute(compiled(graph), inputs)
    np.testing.assert_allclose(found, [expected.detach(), logits.grad], atol=1e-6)


def test_only_the_nonstable_softmax_overflows_in_half():
    g = Builder()
    z = g.input("z", (1, 2), HALF)
    graph = g.finish([losses.softmax(g, z, stable=stable) for stable in (True, False)])
    stable, nonstable = execute(compiled(graph), {"z": [12, 13]})
    np.testing.assert_allclose(stable, [[0.2689, 0.7311]], atol=1e-3)
    assert np.isnan(nonstable).all()
    # Saturation hides the overflow behind a finite, wrong answer.
    assert execute(compiled(graph, target=SIM), {"z": [12, 13]})[1].tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("target", [MODEL, SIM], ids=["model", "sim"])
@pytest.mark.parametrize("stable", [True, False])
def test_softmax_in_place_has_the_same_bits_in_less_memory(target, stable):
    g = Builder()
    z = g.scale(g.input("z", (7, 9, 11), HALF), 3)
    graph = g.finish([losses.softmax(g, z, 1, stable)])
    programs = [compiled(graph, passes, target=target) for passes in ([], ["inplace"])]
    assert len({bits(execute(program, drawn(graph)))[0] for program in programs}) == 1
    assert Memory(programs[1]).peaks.sum() < Memory(programs[0]).peaks.sum()


def test_softmax_in_place_refuses_an_input_that_is_still_needed():
    g = Builder()
    z = g.scale(g.input("z", (2, 3), HALF), 3)
    with pytest.raises(GraphError, match="cannot run in place"):
        g.finish([g.add(g.apply("softmax", z, in_place=0), z)])


@pytest.mark.parametrize("passes", [(), (FUSE,)], ids=["apart", "fused"])
@pytest.mark.parametrize("ignore_index", [None, 2])
@pytest.mark.parametrize("reduction", losses.REDUCTIONS)
def test_nll_follows_pytorch(reduction, ignore_index, passes):
    torch = pytest.importorskip("torch")
    graph = nll_graph(reduction, ignore_index)
    inputs = drawn(graph) | {"labels": LABELS}
    z = torch.tensor(inputs["z"], requires_grad=True)
    expected = torch.nn.functional.cross_entropy(
        z.transpose(1, 2),
        torch.tensor(LABELS),
        reduction=reduction,
        ignore_index=ignore_index or -100,
    )
    expected.sum().backward()
    loss, dz = execute(compiled(graph, passes), inputs)
    np.testing.assert_allclose(loss, expected.detach(), rtol=1e-5)
    np.testing.assert_allclose(dz, z.grad, atol=2e-6)


@pytest.mark.parametrize("passes", [(), (FUSE,)], ids=["apart", "fused"])
def test_nll_edges(passes):
    program = compiled(nll_graph(ignore_index=2), passes)
    loss, dz = execute(program, {"z": np.ones((2, 3, 5)), "labels": np.full((2, 3), 2)})
    assert loss == 0 and not dz.any()
    hopeless = np.broadcast_to([-200, 0, 0, 0, 0], (2, 3, 5))
    loss, _ = execute(program, {"z": hopeless, "labels": np.zeros((2, 3))})
    assert loss == pytest.approx(-np.log(1e-7))


@pytest.mark.parametrize("stable", [True, False])
def test_the_fused_operation_gives_the_gradient_and_the_loss(stable):
    graph = nll_graph(stable=stable)
    assert {"nll", "nll_grad", "softmax_grad"} <= set(ops(compiled(graph)))
    fused = ops(compiled(graph, [FUSE]))
    assert fused.count("softmax_nll_grad") == 1
    assert not {"nll", "nll_grad", "softmax_grad"} & set(fused)


def test_fusing_keeps_a_loss_that_its_own_gradient_needs():
    g = Builder()
    z, labels = g.input("z", (2, 3, 5), FLOAT), g.input("labels", (2, 3), FLOAT)
    loss = losses.nll(g, losses.softmax(g, z), labels)
    graph = g.finish(gradients(g, {g.multiply(loss, loss): g.constant(1, FLOAT)}, [z]))
    fused, inputs = compiled(graph, [FUSE]), drawn(graph) | {"labels": LABELS}
    assert {"nll", "softmax_nll_grad"} <= set(ops(fused))
    np.testing.assert_allclose(execute(fused, inputs), execute(compiled(graph), inputs), atol=1e-6)


@pytest.mark.parametrize("other_use", ["other rows", "second loss"])
def test_fusing_leaves_other_softmaxes_alone(other_use):
    g = Builder()
    z, labels = g.input("z", (2, 3, 5), FLOAT), g.input("labels", (2, 3), FLOAT)
    p = losses.softmax(g, z, axis=1 if other_use == "other rows" else 2)
    loss = losses.nll(g, p, labels)
    if other_use == "second loss":
        loss = losses.total(g, loss, losses.l1(g, p))
    graph = g.finish(gradients(g, {loss: g.constant(1, FLOAT)}, [z]))
    assert "softmax_nll_grad" not in ops(compiled(graph, [FUSE]))


@pytest.mark.parametrize("reduction", losses.REDUCTIONS)
def test_l1(reduction):
    g = Builder()
    x = g.input("x", (3, 257), FLOAT)  # a sum in two stages, with padding
    loss = losses.l1(g, x, 6, reduction)
    graph = g.finish([loss, *gradients(g, {losses.total(g, loss): g.constant(1, FLOAT)}, [x])])
    inputs = drawn(graph)
    found, dx = execute(compiled(graph), inputs)
    reduce = {"mean": np.mean, "sum": np.sum, "none": np.asarray}[reduction]
    np.testing.assert_allclose(found, reduce(6 * abs(inputs["x"])), rtol=1e-6)
    each = 6 / x.size if reduction == "mean" else 6
    np.testing.assert_allclose(dx, each * np.sign(inputs["x"]), rtol=1e-6)


# The loss-scale pass. Each graph overflows without it.

SCALE = 131072


def widened(graph, inputs, passes=()):
    """The nodes after the pass, by operation, and the results."""
    assert not np.isfinite(execute(compiled(graph, passes), inputs)[-1]).all()
    program = compiled(graph, [WIDEN, *passes])
    nodes = {}
    for node in program.graph.nodes:
        nodes.setdefault(node.op, []).append(node)
    assert nodes["loss_scale"][0].output.type == FLOAT
    return nodes, execute(program, inputs)


def takes_float_and_gives_half(node):
    return (node.inputs[-1].type, node.output.type) == (FLOAT, HALF)


@pytest.mark.parametrize("reshapes", [0, 3], ids=["direct", "chain of reshapes"])
def test_loss_scale_into_an_nll_gradient(reshapes):
    g = Builder()
    p, labels = g.input("p", (1, 2), HALF), g.input("labels", (1, 1), FLOAT)
    count = g.constant(64, FLOAT, (1, 1))
    scale = loss_scale(g, SCALE, HALF)
    for rank in range(reshapes):
        scale = g.reshape(scale, (1,) * (rank + 3))
    dp = g.apply("nll_grad", p, labels, count, g.reshape(scale, (1, 1)), ignore_index=None)
    nodes, (found,) = widened(g.finish([dp]), {"p": [0.75, 0.25], "labels": [1]})
    assert takes_float_and_gives_half(nodes["nll_grad"][0]) and "cast" not in nodes
    assert [node.output.type for node in nodes["reshape"]] == [FLOAT] * (reshapes + 1)
    assert found.tolist() == [[0, -8192]]


def test_loss_scale_into_the_fused_gradient():
    graph = nll_graph(type=HALF, scale=SCALE)
    inputs = drawn(graph) | {"labels": LABELS}
    nodes, (_, dz) = widened(graph, inputs, [FUSE])
    assert takes_float_and_gives_half(nodes["softmax_nll_grad"][0])
    np.testing.assert_allclose(dz / SCALE, execute(compiled(nll_graph()), inputs)[1], rtol=2e-3)


@pytest.mark.parametrize("fork", [False, True], ids=["l1", "fork through a scale"])
def test_loss_scale_into_l1_gradients(fork):
    g = Builder()
    xs = [g.input(name, (8,), HALF) for name in "ab"[: 1 + fork]]
    parts = [losses.l1(g, xs[0]), *(g.scale(losses.l1(g, x), 0.5) for x in xs[1:])]
    graph = g.finish(gradients(g, {losses.total(g, *parts): loss_scale(g, SCALE, HALF)}, xs))
    nodes, found = widened(graph, {"a": np.ones(8), "b": -np.ones(8)})
    assert all(map(takes_float_and_gives_half, nodes["l1_grad"])) and "cast" not in nodes
    assert [node.output.type for node in nodes.get("scale", [])] == [FLOAT] * fork
    assert [set(dx) for dx in found] == [{16384}, {-8192}][: 1 + fork]


def test_loss_scale_through_reshape_and_broadcast_into_a_matmul():
    g = Builder()
    scale = g.broadcast(g.reshape(loss_scale(g, SCALE, HALF), (1, 1)), (2, 4))
    graph = g.finish([g.matmul(scale, g.input("w", (4, 3), HALF), partials=HALF)])
    nodes, (found,) = widened(graph, {"w": np.full((4, 3), 1 / 64)})
    assert [node.output.type for node in nodes["cast"]] == [FLOAT, HALF]
    assert {nodes[op][0].output.type for op in ("reshape", "broadcast", "matmul")} == {FLOAT}
    assert (found == 8192).all()


def test_a_loss_scale_that_feeds_a_cast_is_a_compile_error():
    g = Builder()
    graph = g.finish([g.cast(g.reshape(loss_scale(g, 8, HALF), (1, 1)), FLOAT)])
    compiled(graph)
    with pytest.raises(GraphError, match="the loss scale feeds the cast"):
        compiled(graph, [WIDEN])
