"""Fully integer layers, their inputs, and verdicts on hand-made ones."""

from rnn_harness import Layer
from rnn_harness.checking.check import check_kernel
from rnn_harness.data.datasets import generate
from rnn_harness.reports.report import report_of
from rnn_harness.spec.case import Case


def integer_layer(steps=8, rows=3, inputs=12, units=16, **options):
    return Layer("lstm", steps, rows, inputs, units, "float", int8="full", **options)


def drawn(layer, data="scaled", seed=5489, variants=(), **values):
    """A data set, with `values` broadcast over the named arrays."""
    inputs = generate(layer, data, seed, variants)
    for name, value in values.items():
        inputs[name][...] = value
    return inputs


def report_on(kernel, layer, inputs):
    return report_of(check_kernel(Case(layer), kernel, loaded=inputs, diagnose=False).findings)
