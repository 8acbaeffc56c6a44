"""Runtimes for whole graphs, each with a fault or a habit that one test is about."""

import numpy as np
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import rnn_harness
from benchmarks.graph_models import nodes_of, scale
from benchmarks.graph_runtimes import PRODUCTS, computing_in, hard_sigmoids, rewriting
from rnn_harness.kernels.adapters.onnx_runtimes import runtime

CALLS = []


@rnn_harness.onnx_kernel
def recorded(model, feeds):
    CALLS.append((feeds, results := runtime.evaluate(model, feeds)))
    return results


@rnn_harness.onnx_kernel
def keeps_the_state(model, feeds):
    CALLS.append(runtime.evaluate(model, feeds | ({"h": CALLS[-1][0]} if CALLS else {})))
    return CALLS[-1]


@rnn_harness.onnx_kernel
def wrong_past_seven(model, feeds):
    results = runtime.evaluate(model, feeds)
    return [each * 1.01 for each in results] if feeds["x"].max() > 7 else results


@rnn_harness.onnx_kernel
def wrong_the_second_time(model, feeds):
    CALLS.append(key := feeds["x"].tobytes())
    wrong = CALLS.count(key) == 2 and feeds["h"].any()
    return [each + np.float32(wrong) for each in runtime.evaluate(model, feeds)]


@rnn_harness.onnx_kernel
def one_node_only(model, feeds):
    if len(model.graph.node) > 1:
        raise NotImplementedError("one node at a time")
    return runtime.evaluate(model, feeds)


@rnn_harness.onnx_kernel
def drops_a_row(model, feeds):
    return [each[:1] for each in runtime.evaluate(model, feeds)]


def _showing_nothing(*changes):
    def evaluate(model, feeds):
        if any("rnn-harness" in each.name for each in model.graph.output):
            raise RuntimeError("no further outputs")
        return rewriting(*changes).evaluate(model, feeds)

    return rnn_harness.onnx_kernel(evaluate)


def _hard_at_8k(model):
    next(node for node in nodes_of(model.graph) if node.name == "u_8k").op_type = "HardSigmoid"


def _changing_matrices(change):
    def apply(model):
        for tensor in (each for each in model.graph.initializer if len(each.dims) > 1):
            array = change(numpy_helper.to_array(tensor)).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))

    return apply


def _evaluating(kind, function):
    """onnx's evaluator, with another function for one kind of operator."""
    own = type(kind, (OpRun,), {"op_domain": "", "_run": lambda _, *xs: (function(*xs),)})
    return rnn_harness.onnx_kernel(
        lambda model, feeds: ReferenceEvaluator(model, new_ops=[own]).run(None, feeds)
    )


def _summed_in_half(a, b, factor=1):
    terms = (a.astype("f2")[..., None] * (factor * b).astype("f2")).astype("f2")
    return terms.cumsum(axis=-2)[..., -1, :].astype("f4")


half_partials = _evaluating("MatMul", _summed_in_half)
half_partials_and_larger = _evaluating("MatMul", lambda a, b: _summed_in_half(a, b, 1.01))
coarse_tanh = _evaluating("Tanh", lambda x: np.tanh(x) + np.float32(2.5e-4) * np.sin(50 * x))
half_operands = rewriting(computing_in("half", PRODUCTS, results=False))
truncated_weights = rewriting(_changing_matrices(lambda a: (a.view("u4") >> 16 << 16).view("f4")))
uneven_weights = rewriting(_changing_matrices(lambda a: a * (1 + 0.003 * np.sin(1e4 * a))))
opaque_with_larger_weights = _showing_nothing(_changing_matrices(lambda a: a * 1.003))
opaque, opaque_and_wrong = _showing_nothing(), _showing_nothing(hard_sigmoids)
wrong_at_8k = rewriting(_hard_at_8k)
larger_weights = rewriting(lambda model: scale(model, "W", 1.003), lambda m: scale(m, "R", 1.003))
slightly_larger_r = rewriting(lambda model: scale(model, "R", 1.0001))
wrong_readout = rewriting(lambda model: scale(model, "D", 1.01))
