"""Runtimes for whole graphs, each with a fault or a habit that one test is about."""

import numpy as np

import rnn_harness
from benchmarks.graph_models import nodes_of, scale
from benchmarks.graph_runtimes import hard_sigmoids, rewriting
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


opaque, opaque_and_wrong = _showing_nothing(), _showing_nothing(hard_sigmoids)
wrong_at_8k = rewriting(_hard_at_8k)
larger_weights = rewriting(lambda model: scale(model, "W", 1.003), lambda m: scale(m, "R", 1.003))
slightly_larger_r = rewriting(lambda model: scale(model, "R", 1.0001))
wrong_readout = rewriting(lambda model: scale(model, "D", 1.01))
