"""Kernels with a fault each, which only a model's own nodes, weights or inputs show or hide."""

import numpy as np

import rnn_harness
from examples import numpy_kernel
from rnn_harness.kernels.adapters.onnx_runtimes import reference, runtime


def ignores_w(layer, inputs):
    return numpy_kernel.run(layer, inputs | {"w_x": 0 * inputs["w_x"]})


def ignores_r(layer, inputs):
    return numpy_kernel.run(layer, inputs | {"w_h": 0 * inputs["w_h"]})


def ignores_late_x(layer, inputs):
    inputs["x"] = np.where(np.arange(layer.sequence_size)[:, None, None] < 40, inputs["x"], 0)
    return numpy_kernel.run(layer, inputs)


def only_h(layer, inputs):
    return {"h": numpy_kernel.run(layer, inputs)["h"]}


@rnn_harness.onnx_kernel
def ignores_clip(model, feeds):
    next(each for each in model.graph.node[0].attribute if each.name == "clip").f = np.inf
    return runtime.evaluate(model, feeds)


@rnn_harness.onnx_kernel
def crashes_on_five_steps(model, feeds):
    if len(feeds["x"]) == 5:
        raise RuntimeError("an illegal memory access")
    return runtime.evaluate(model, feeds)


def _wrong_without_y(row):
    def evaluate(model, feeds):
        results = runtime.evaluate(model, feeds)
        if not model.graph.node[0].output[0]:
            results[-1][:, row] += 1e-3
        return results

    return rnn_harness.onnx_kernel(evaluate)


first_row_wrong_without_y, last_row_wrong_without_y = map(_wrong_without_y, (0, -1))


def _changing(output, change):
    def evaluate(model, feeds):
        results = reference.evaluate(model, feeds)
        results[output] = change(results[output])
        return results

    return rnn_harness.onnx_kernel(evaluate)


output_too_large = _changing(0, lambda y: y * 1.05)
last_state_too_large = _changing(1, lambda state: state * 1.2)
states_a_step_late = _changing(2, lambda states: np.roll(states, 1, axis=1))


@rnn_harness.onnx_kernel
def carries_the_past_states_type(model, feeds):
    """It runs the node a step at a time."""
    state, outputs = feeds["s"], []
    for t in range(feeds["q"].shape[1]):
        step = {name: array[:, t : t + 1] for name, array in feeds.items()}
        y, state = reference.evaluate(model, step | {"s": state})
        outputs.append(y)
    return [np.concatenate(outputs, axis=1), state]
