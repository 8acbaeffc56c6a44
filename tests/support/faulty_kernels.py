"""One small faulty kernel for each kind of fault that real recurrent kernels have had.

Each changes one thing in examples/numpy_kernel.py, which is their correct twin.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import as_strided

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


# These need an option together with a size, a type or a layout.


def handles_128_units(layer, inputs):
    w_h = inputs["w_h"].copy()
    w_h[128:] = 0
    return correct(layer, inputs | {"w_h": w_h})


def reads_32_lengths(layer, inputs):
    if "lengths" in inputs:
        first = np.arange(layer.batch_size) < 32
        inputs = inputs | {"lengths": np.where(first, inputs["lengths"], layer.sequence_size)}
    return correct(layer, inputs)


def keeps_lengths_in_10_bits(layer, inputs):
    if "lengths" in inputs:
        inputs = inputs | {"lengths": np.minimum(inputs["lengths"], 1024)}
    return correct(layer, inputs)


def aligned_path_drops_a_final_gradient(layer, inputs):
    aligned = not (layer.batch_size % 8 or layer.input_size % 16 or layer.output_size % 16)
    return correct(layer, {n: a for n, a in inputs.items() if n != "dh_last" or not aligned})


def wide_stack_reuses_a_bias(layer, inputs):
    if layer.input_size > 256 and layer.data_type == "half" and "b_l1" in inputs:
        inputs = inputs | {"b_l1": inputs["b"]}
    return correct(layer, inputs)


class ReversesChunksOf64(NumpyKernel):
    def schedule(self, backwards):
        steps = super().schedule(False)
        chunks = (steps[at : at + 64][::-1] for at in range(0, len(steps), 64))
        return [step for chunk in chunks for step in chunk] if backwards else steps


class Bfloat16LacksASlope(NumpyKernel):
    def through(self, name, z, y, dy):
        faulty = (self.layer.data_type, name) == ("bfloat16", "relu")
        return dy if faulty else super().through(name, z, y, dy)


def _from_its_pointer(array):
    return as_strided(array, array.shape, np.empty(array.shape, array.dtype).strides).copy()


def trusts_a_last_stride_of_1(layer, inputs):
    x = inputs["x"]
    pitched = x.strides[-1] == x.itemsize and x.strides[0] > x.strides[1] > 0
    return correct(layer, inputs | {"x": _from_its_pointer(x) if pitched else x})


def copies_all_but_a_broadcast_dy(layer, inputs):
    if "dy" in inputs and not any(inputs["dy"].strides):
        inputs = inputs | {"dy": _from_its_pointer(inputs["dy"])}
    return correct(layer, inputs)


def needs_both_final_gradients(layer, inputs):
    return correct(
        layer, {n: a for n, a in inputs.items() if n != "dc_last" or "dh_last" in inputs}
    )


class TwoWrongActivations(NumpyKernel):
    def activate(self, name, z):
        y = super().activate(name, z)
        return {"relu": y + np.float32(0.1) * (z < 0), "gelu_erf": y + y * y}.get(name, y)


class Races(NumpyKernel):
    calls = 0

    def __call__(self, layer, inputs):
        self.calls += 1
        outputs = super().__call__(layer, inputs)
        return outputs | {"h": outputs["h"] + (self.calls % 100 == 0)}


def only_forward_in_float(kernel):
    """As most kernels are: it takes a small part of the options."""

    def run(layer, inputs):
        plain = (layer.activation, layer.recurrent_activation) == ("tanh", "sigmoid")
        if (layer.phase, layer.data_type, layer.num_layers) != ("fwd", "float", 1) or not plain:
            raise NotImplementedError
        if layer.bidirectional or layer.omit or (layer.reverse and layer.has_lengths):
            raise NotImplementedError
        return kernel(layer, inputs)

    return run


partial_and_correct = only_forward_in_float(correct)
partial_and_reads_32_lengths = only_forward_in_float(reads_32_lengths)
reverses_chunks_of_64 = ReversesChunksOf64()
bfloat16_lacks_a_slope = Bfloat16LacksASlope()
two_wrong_activations = TwoWrongActivations()
races = Races()
reverses_the_padding = ReversesThePadding()
keeps_the_first_weights = KeepsTheFirstWeights()
skips_the_recurrent_bias = SkipsTheRecurrentBiasAtFirst()
always_resets_after = AlwaysResetsAfter()
naive_sigmoid = NaiveSigmoid()
drops_the_vector_tail = DropsTheVectorTail()
sums_in_half = SumsInHalf()
