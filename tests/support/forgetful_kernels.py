"""For each of the newer options, a kernel that declares it and forgets it."""

from dataclasses import replace

import numpy as np

from examples.numpy_kernel import run as correct
from rnn_harness import Layer


def _forgetting(field, stem=None):
    def run(layer, inputs):
        kept = {n: a for n, a in inputs.items() if not (stem and n.startswith(stem))}
        return correct(replace(layer, **{field: getattr(Layer("lstm"), field)}), kept)

    run.options = "all"
    return run


peepholes = _forgetting("peepholes", "w_c")
clip = _forgetting("clip")
cell_clip = _forgetting("cell_clip")
coupled_gate = _forgetting("coupled_gate")
forget_bias = _forgetting("forget_bias")
recurrent_bias = _forgetting("recurrent_bias", "b_h")
batch_first = _forgetting("batch_first")
hard_sigmoid_slope = _forgetting("hard_sigmoid_slope")
empty_rows = _forgetting("empty_rows")


def projection_size(layer, inputs):
    """It cuts h to the right width."""
    cuts = {n: np.eye(*a.shape) for n, a in inputs.items() if n.startswith("w_p")}
    return correct(layer, inputs | cuts)


def projects_16_units_at_most(layer, inputs):
    if "w_p" in inputs:
        inputs = inputs | {"w_p": inputs["w_p"] * (np.arange(layer.projection_size) < 16)}
    return correct(layer, inputs)


def zeroes_empty_rows_and_ignores_reverse(layer, inputs):
    return correct(replace(layer, empty_rows="zero", reverse=False), inputs)


def lacks_peepholes(layer, inputs):
    if layer.peepholes:
        raise NotImplementedError("no peepholes")
    return correct(layer, inputs)


projection_size.options = projects_16_units_at_most.options = "projection-size"
lacks_peepholes.options = ["peepholes", "forget-bias"]
