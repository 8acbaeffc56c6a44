"""ONNX runtimes with a fault each."""

import numpy as np

import rnn_harness
from rnn_harness.kernels.adapters.onnx_runtimes import runtime


@rnn_harness.onnx_kernel
def misreads_forward(model, feeds):
    """Only a file's own node can show this: ours leave out an attribute that has its default."""
    for attribute in model.graph.node[0].attribute:
        if attribute.name == "direction":
            attribute.s = b"reverse"
    return runtime.evaluate(model, feeds)


@rnn_harness.onnx_kernel
def wrong_at_two_steps(model, feeds):
    return [result + (len(result) == 2) for result in runtime.evaluate(model, feeds)]


@rnn_harness.onnx_kernel
def wrong_without_y(model, feeds):
    slip = np.float32(0 if model.graph.node[0].output[0] else 0.01)
    return [result + slip for result in runtime.evaluate(model, feeds)]


@rnn_harness.onnx_kernel
def only_nan(model, feeds):
    return [result * float("nan") for result in runtime.evaluate(model, feeds)]


@rnn_harness.onnx_kernel
def ignores_lengths(model, feeds):
    model.graph.node[0].input[4] = ""
    return runtime.evaluate(model, feeds)
