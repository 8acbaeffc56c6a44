"""Judges a kernel on hand-made inputs, through the command line and the public API alone."""

import json
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from rnn_harness import Layer, verify
from rnn_harness.cli.main import run

FIRST_ROW = np.s_[..., 0, :]
FIRST_UNIT = np.s_[..., 0]
LINEAR = {"activation": "identity", "recurrent_activation": "identity"}


def small_layer(cell="rnn", **settings):
    """One step. One row, or one unit, can go unjudged and still leave 90% checked."""
    sizes = {"sequence_size": 1, "batch_size": 16, "input_size": 16, "output_size": 16}
    return Layer(cell, **sizes | {"activation": "relu" if cell == "rnn" else ""} | settings)


def bare_layer(cell="rnn", **settings):
    """With no input weights and no bias: `x` goes straight into the gates."""
    return small_layer(cell, **{"no_input_weights": True, "omit": ("b",)} | settings)


def inputs_for(layer, **values):
    """The `scaled` data set, to edit in place, with `values` broadcast over the named arrays."""
    inputs = {}

    def keep(layer, given):
        inputs.update(given)
        raise NotImplementedError

    verify(keep, layer, data_sets="scaled")
    for name, value in values.items():
        inputs[name][...] = value
    return inputs


def gate(layer, blocks, name):
    """A view of one gate's block."""
    return np.split(blocks, len(layer.cell_order), axis=-1)[layer.cell_order.index(name)]


def uniform(low, high, *shape):
    return np.random.RandomState(0).uniform(low, high, shape)


class Judged:
    """A JSON report, whose tensors can be looked up by name."""

    def __init__(self, report):
        self.verdict, self.warnings = report["verdict"], report["warnings"]
        self.message = report["message"]
        self.tensors = {tensor["name"]: tensor for tensor in report["tensors"]}

    def __getitem__(self, name):
        return self.tensors[name]["verdict"]

    def __repr__(self):
        return repr({n: (t["verdict"], t["worst"], t["checked"]) for n, t in self.tensors.items()})


def judged(kernel, layer, inputs):
    with TemporaryDirectory() as folder:
        arrays, report = Path(folder, "run.npz"), Path(folder, "report.json")
        np.savez(arrays, layer=json.dumps(asdict(layer)), **inputs, **kernel(layer, inputs))
        run([layer.cell, "--load", str(arrays), "--json", str(report)])
        return Judged(json.loads(report.read_text()))


def assert_passes(kernel, layer, inputs, *names):
    """Nothing fails, and the named tensors pass; by default, the whole run does."""
    report = judged(kernel, layer, inputs)
    assert report.verdict != "fail" if names else report.verdict == "pass", report
    assert all(report[name] == "pass" for name in names), report


def assert_admitted(report, *names):
    """Nothing fails, though the named tensors err and have finite budgets, however wide."""
    tensors = (
        report.tensors
        if isinstance(report, Judged)
        else {t.name: t._asdict() for t in report.tensors}
    )
    assert report.verdict != "fail", report
    assert all(0.01 < tensors[name]["worst"] <= 1 for name in names), report


def changed(kernel, **changes):
    """The kernel, with a function applied to each named output. None withholds the output."""

    def call(layer, inputs):
        outputs = kernel(layer, inputs)
        for name, change in changes.items():
            array = outputs.pop(name)
            if change:
                outputs[name] = change(array)
        return outputs

    return call


def setting(index, value):
    """A change that overwrites some elements."""

    def change(array):
        array = array.copy()
        array[index] = value
        return array

    return change


def lossy_sum(layer, big, *small, **values):
    """Inputs whose first row sums big, small..., -big into every gate, and so loses the small.

    It takes half partials. The other rows are ordinary, and no state feeds back.
    """
    inputs = inputs_for(layer, w_x=1, w_h=0, **values)
    terms = [big, *small, -big]
    inputs["x"][FIRST_ROW] = np.pad(terms, (0, layer.input_size - len(terms)))
    return inputs
