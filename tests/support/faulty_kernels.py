"""One small faulty kernel for each kind of fault that real recurrent kernels have had.

Each changes one thing in examples/numpy_kernel.py, which is their correct twin.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
from numpy_kernel import NumpyKernel

correct = NumpyKernel()


class ReversesThePadding(NumpyKernel):
    def schedule(self, backwards):
        steps = super().schedule(False)
        if not backwards:
            return steps
        return [(t, valid) for (t, _), (_, valid) in zip(steps[::-1], steps, strict=True)]


class KeepsTheFirstWeights(NumpyKernel):
    def __init__(self):
        self.cache = {}

    def read(self, inputs):
        weights = self.cache.setdefault(self.layer, inputs["w_h"])
        return super().read(inputs | {"w_h": weights})


def upper_bias_gradient_is_zero(layer, inputs):
    return {n: a * 0 if n.startswith("db_l") else a for n, a in correct(layer, inputs).items()}


def needs_both_states(layer, inputs):
    if layer.cell == "lstm" and "c0" not in inputs:
        inputs = {name: array for name, array in inputs.items() if name != "h0"}
    return correct(layer, inputs)


def ignores_reverse(layer, inputs):
    return correct(replace(layer, reverse=False), inputs)


def assumes_the_gate_order(layer, inputs):
    return correct(replace(layer, cell_order=()), inputs)


class SkipsTheRecurrentBiasAtFirst(NumpyKernel):
    def gru(self, xw, states, w):
        if "h0" not in self.given and not states[0].any():
            w = {name: value for name, value in w.items() if name != "b_h"}
        return super().gru(xw, states, w)


def assumes_contiguous_dy(layer, inputs):
    if "dy" in inputs:
        inputs = inputs | {"dy": inputs["dy"].ravel(order="K").reshape(inputs["dy"].shape)}
    return correct(layer, inputs)


class AlwaysResetsAfter(NumpyKernel):
    def resets_after(self):
        return True


def ignores_the_activation(layer, inputs):
    return correct(replace(layer, activation="tanh"), inputs)


class NaiveSigmoid(NumpyKernel):
    def activate(self, name, z):
        return np.exp(z) / (1 + np.exp(z)) if name == "sigmoid" else super().activate(name, z)


def launch_fails_on_many_rows(layer, inputs):
    if layer.sequence_size * layer.batch_size > 65536:
        inputs = inputs | {"x": np.zeros_like(inputs["x"])}
    return correct(layer, inputs)


class DropsTheVectorTail(NumpyKernel):
    def matmul(self, a, b, start=0):
        whole = len(b) - len(b) % 16 or len(b)
        return super().matmul(a[:, :whole], b[:whole], start)


def forgets_the_activation_when_bidirectional(layer, inputs):
    return correct(replace(layer, activation="tanh") if layer.bidirectional else layer, inputs)


def has_a_broken_path_for_eight_rows(layer, inputs):
    return correct(layer, inputs | {"h0": inputs["h0"] * 0} if layer.batch_size == 8 else inputs)


def has_a_tail_and_a_reverse_fault(layer, inputs):
    outputs = correct(replace(layer, reverse=layer.reverse and "lengths" not in inputs), inputs)
    if layer.output_size > 16 and layer.output_size % 8 == 1:
        outputs["h"][..., -1] = 0
    return outputs


class SumsInHalf(NumpyKernel):
    def matmul(self, a, b, start=0):
        if self.layer.data_type != "half" or len(b) > 200:
            return super().matmul(a, b, start)
        terms = (a.T[:, :, None] * b[:, None, :]).astype(np.float16)
        return np.cumsum(terms, axis=0, dtype=np.float16)[-1].astype(np.float32) + start


reverses_the_padding = ReversesThePadding()
keeps_the_first_weights = KeepsTheFirstWeights()
skips_the_recurrent_bias = SkipsTheRecurrentBiasAtFirst()
always_resets_after = AlwaysResetsAfter()
naive_sigmoid = NaiveSigmoid()
drops_the_vector_tail = DropsTheVectorTail()
sums_in_half = SumsInHalf()
