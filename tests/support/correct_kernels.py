"""Correct kernels, each with one habit of real ones that the budget has to allow for."""

from dataclasses import replace

import numpy as np

from benchmarks.kernels import Narrow
from examples.numpy_kernel import NumpyKernel


def in_half(value):
    return np.asarray(value).astype(np.float16).astype(np.float32)


def cut_short(value, bits):
    """Keeps this many of float's 23 fraction bits."""
    mask = np.uint32(2**32 - 2 ** (23 - bits))
    return (np.array(value, np.float32).view(np.uint32) & mask).view(np.float32)


def with_traces(kernel):
    """The kernel, also returning `dz` and an LSTM's `c`. For one layer that runs forwards."""

    def call(layer, inputs):
        step, cells, dz = getattr(type(kernel), layer.cell), [], []

        def recorded(*arguments):
            states, back = step(kernel, *arguments)
            cells.extend(states[1:])

            def recorded_back(*grads):
                results = back(*grads)
                dz.insert(0, results[0])
                return results

            return states, recorded_back

        setattr(kernel, layer.cell, recorded)
        outputs = kernel(layer, inputs)
        return outputs | {name: np.stack(each) for name, each in (("c", cells), ("dz", dz)) if each}

    return call


def with_xw(kernel):
    """The kernel, also returning its first matmul with no bias added."""

    def call(layer, inputs):
        outputs, given = kernel(layer, inputs), kernel.read(inputs)
        return outputs | {"xw": np.stack([kernel.matmul(x, given["w_x"]) for x in given["x"]])}

    return call


# Formats


class Flushing(Narrow):
    """Takes subnormal numbers for zero, both those that it reads and those that it makes."""

    def read(self, inputs):
        return {name: self.store(array) for name, array in super().read(inputs).items()}

    def store(self, value):
        smallest = 2.0**-14 if self.layer.data_type == "half" else 2.0**-126
        return super().store(np.where(np.abs(value) < smallest, 0, value))


class Saturating(NumpyKernel):
    """Keeps wide states, and clamps what it reads and returns to a little below half's maximum."""

    def __call__(self, layer, inputs):
        return self.clamped(super().__call__(layer, self.clamped(inputs)))

    def clamped(self, arrays):
        return {name: in_half(np.clip(array, -64000, 64000)) for name, array in arrays.items()}


class Tf32(NumpyKernel):
    def matmul(self, a, b, start=0):
        return super().matmul(cut_short(a, 10), cut_short(b, 10), start)


# Sums


class HalfPartials(Narrow):
    """A plain loop of fused multiply-adds in half."""

    def partial(self, value):
        return in_half(value)

    def matmul(self, a, b, start=0):
        total = 0
        for column, row in zip(a.T, b, strict=True):
            total = self.partial(total + np.outer(column, row))
        return self.store(total + start)


class StochasticPartials(HalfPartials):
    def __init__(self):
        self.random = np.random.RandomState(0)

    def partial(self, value):
        last_place = 2.0 ** np.maximum(np.frexp(value)[1] - 11, -24)
        return np.floor(value / last_place + self.random.random(value.shape)) * last_place


class HalfTree(Narrow):
    """Adds neighbours in half, and then their sums. The number of terms is a power of two."""

    def matmul(self, a, b, start=0):
        terms = a.T[:, :, None] * b[:, None, :]
        while len(terms) > 1:
            terms = in_half(terms[::2] + terms[1::2])
        return self.store(terms[0] + start)


class HalfAccumulators(NumpyKernel):
    def accumulate(self, so_far, more):
        return in_half(so_far + more)


class FloatAccumulators(Narrow):
    """Stores each step's share of a weight gradient in the data type, and adds those in float."""

    def accumulate(self, so_far, more):
        return so_far + more


class BiasLast(Narrow):
    """An RNN's forward pass as (x·w_x + h·w_h) + b."""

    def read(self, inputs):
        given = super().read(inputs)
        self.bias = given.pop("b")
        return given

    def activate(self, name, z):
        return super().activate(name, self.store(z + self.bias))


class OtherGru(Narrow):
    """Steps by h + (1 - u)·(n - h), and takes the update gate's gradient as dh·h - dh·n."""

    def activate(self, name, z):
        self.gates.append(super().activate(name, z))
        return self.gates[-1]

    def gru(self, xw, states, w):
        self.gates, store = [], self.store
        _, back = super().gru(xw, states, w)
        (h,), (_, u, n) = states, self.gates

        def other_back(dh):
            self.update, self.du = u, store(dh * h) - store(dh * n)
            return back(dh)

        return [store(h + store(store(1 - u) * store(n - h)))], other_back

    def through(self, name, z, y, dy):
        return super().through(name, z, y, self.du if y is self.update else dy)


# Activations


class TanhFromSigmoid(Narrow):
    def activate(self, name, z):
        return self.store(2 * self.store(1 / (1 + np.exp(-2 * z))) - 1)


class Composed(Narrow):
    """Builds its sigmoid from three rounded operations, and its tanh from that."""

    def activate(self, name, z):
        if name == "tanh":
            return self.store(2 * self.activate("sigmoid", 2 * z) - 1)
        return self.store(1 / self.store(1 + self.store(np.exp(-z))))


class OffBy(NumpyKernel):
    """Every activation is too high, by this many times the error that the layer declares."""

    def __init__(self, times):
        self.times = times

    def activate(self, name, z):
        return super().activate(name, z) + np.float32(self.times * self.layer.activation_error)


class TanhFromTwoExps(Narrow):
    def activate(self, name, z):
        up, down = self.store(np.exp(z)), self.store(np.exp(-z))
        return self.store(self.store(up - down) * self.store(1 / self.store(up + down)))


class Tabled(NumpyKernel):
    """Its activations are rounded to a fixed point, with an error of up to `error`."""

    def __init__(self, error):
        self.step = 2 * error

    def activate(self, name, z):
        return np.round(super().activate(name, z.astype(np.float64)) / self.step) * self.step


class SigmoidSlopeFromZ(Narrow):
    """The sigmoid is accurate to the last place, but its slope is (1 - tanh²(z/2)) / 4."""

    def activate(self, name, z):
        return self.store(1 / (1 + np.exp(-z)))

    def through(self, name, z, y, dy):
        return self.store(dy * self.store(1 - self.store(np.tanh(z / 2)) ** 2) / 4)


class TwoSigmoids(NumpyKernel):
    """Its sigmoid is low by two of half's last places at 1, and its slope is σ(z)·σ(-z)."""

    def activate(self, name, z):
        return super().activate(name, z) * (1 - 2.0**-9)

    def through(self, name, z, y, dy):
        return dy * y * self.activate(name, -z)


class SlopeFromSign(HalfTree):
    """relu's slope is the sign of its output, which keeps a NaN."""

    def through(self, name, z, y, dy):
        return dy * np.sign(y)


class Selecting(Narrow):
    """Selects the gradient of relu and hard_sigmoid, and counts a corner as part of the slope."""

    def through(self, name, z, y, dy):
        if name == "relu":
            return np.where(z >= 0, dy, 0)
        if name == "hard_sigmoid":
            return np.where(np.abs(z) <= 2.5, self.store(0.2 * dy), 0)
        return super().through(name, z, y, dy)


class _OwnActivation(NumpyKernel):
    """A forward pass with an `activation` that the example lacks."""

    def __call__(self, layer, inputs):
        return super().__call__(replace(layer, activation="tanh"), inputs)

    def activate(self, name, z):
        return self.activation(z) if name == "tanh" else super().activate(name, z)


class Swish(_OwnActivation, Narrow):
    """Its gate is 1 - sigmoid(-z)."""

    def activation(self, z):
        return self.store(z * self.store(1 - self.store(1 / self.store(1 + np.exp(z)))))


class Softmax(_OwnActivation, HalfPartials):
    def activation(self, z):
        weights = self.store(np.exp(self.store(z - z.max(axis=-1, keepdims=True))))
        return self.store(weights / self.matmul(weights, np.ones((z.shape[-1], 1), np.float32)))
