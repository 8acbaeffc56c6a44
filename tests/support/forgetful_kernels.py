"""Kernels that declare the newer options, and forget or lack some."""

from dataclasses import replace

import numpy as np

from examples.numpy_kernel import run as correct
from rnn_harness import Layer
from rnn_harness.suite.cases.opt_in_options import OPT_IN

TENSORS = {"peepholes": "w_c", "recurrent_bias": "b_h"}


def _forgetting(*fields):
    def run(layer, inputs):
        plain = {field: getattr(Layer("lstm"), field) for field in fields}
        stems = tuple(stem for field, stem in TENSORS.items() if field in fields)
        kept = {name: array for name, array in inputs.items() if not name.startswith(stems)}
        if plain.pop("projection_size", None) is not None and "w_p" in kept:
            kept["w_p"] = np.eye(*kept["w_p"].shape)  # h is only cut to the right width
        return correct(replace(layer, **plain), kept)

    run.options = "all"
    return run


peepholes = _forgetting("peepholes")
empty_rows = _forgetting("empty_rows")
everything = _forgetting(*OPT_IN)


def projects_16_units_at_most(layer, inputs):
    if "w_p" in inputs:
        inputs = inputs | {"w_p": inputs["w_p"] * (np.arange(layer.projection_size) < 16)}
    return correct(layer, inputs)


def zeroes_empty_rows_and_ignores_reverse(layer, inputs):
    return correct(replace(layer, empty_rows="zero", reverse=False), inputs)


def forgets_peepholes_beside_a_projection(layer, inputs):
    return (peepholes if layer.projection_size else correct)(layer, inputs)


def lacks_peepholes(layer, inputs):
    if layer.peepholes:
        raise NotImplementedError("no peepholes")
    return correct(layer, inputs)


projects_16_units_at_most.options = "projection-size"
lacks_peepholes.options = ["peepholes", "forget-bias"]
