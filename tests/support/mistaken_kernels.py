"""One kernel for each mistake that a diagnosis has to name. Each changes one thing in
examples/numpy_kernel.py, and so returns only what PyTorch does."""

from dataclasses import replace

import numpy as np

from examples.numpy_kernel import NumpyKernel
from rnn_harness.data.datasets import to_data_type

correct = NumpyKernel()


def reading(change, *stems):
    """Reads the inputs whose names start with one of the stems wrongly."""

    def kernel(layer, inputs):
        return correct(
            layer, {n: change(a) if n.startswith(stems) else a for n, a in inputs.items()}
        )

    return kernel


def writing(change, name):
    def kernel(layer, inputs):
        outputs = correct(layer, inputs)
        return outputs | {name: change(outputs[name])}

    return kernel


# States


class KeepsTheState:
    def __init__(self, *states):
        self.states, self.kept = states, {}

    def __call__(self, layer, inputs):
        outputs = correct(layer, inputs | self.kept)
        self.kept = {f"{name}0": outputs[f"{name}_last"] for name in self.states}
        return outputs


class Stepwise(NumpyKernel):
    """Lets a subclass wrap each step, and tells it the time and the number of steps taken."""

    def schedule(self, backwards):
        for self.turn, (self.time, valid) in enumerate(super().schedule(backwards)):
            yield self.time, valid

    def rnn(self, *arguments):
        return self.step(super().rnn, *arguments)

    def lstm(self, *arguments):
        return self.step(super().lstm, *arguments)

    def gru(self, *arguments):
        return self.step(super().gru, *arguments)


def narrowed(data_type):
    return lambda state: to_data_type(state, data_type).astype(np.float32)


class AtSeams(Stepwise):
    """Changes the states between chunks, before or after it has stored the output."""

    def __init__(self, every, change, states="hc", stored=False):
        self.every, self.change, self.states, self.stored = every, change, states, stored

    def changed(self, states):
        named = zip(self.layer.states, states, strict=True)
        return [self.change(state) if name in self.states else state for name, state in named]

    def step(self, cell, xw, states, w):
        if not self.stored and self.turn and self.turn % self.every == 0:
            states = self.changed(states)
        new, back = cell(xw, states, w)
        return self.changed(new) if self.stored and (self.turn + 1) % self.every == 0 else new, back


class CutsTheGradient(Stepwise):
    def __init__(self, every):
        self.every = every

    def step(self, cell, *arguments):
        new, back = cell(*arguments)

        def cut(*gradients):
            dz, earlier, found = back(*gradients)
            return dz, [0 * gradient for gradient in earlier], found

        return new, cut if self.turn and self.turn % self.every == 0 else back


class UpdatesInPlace(Stepwise):
    def __init__(self, block=1):
        self.block = block

    def step(self, cell, xw, states, w):
        states = [state.copy() for state in states]
        for start in range(0, self.layer.output_size, self.block):
            new, back = cell(xw, states, w)
            for state, fresh in zip(states, new, strict=True):
                state[:, start : start + self.block] = fresh[:, start : start + self.block]
        return states, back


class TakesAnothersState(NumpyKernel):
    def __init__(self, entry):
        self.entry = entry

    def state(self, name, index):
        return super().state(name, self.entry(index) if name.endswith("0") else index)


class AddsTheBiasOutsideTheReset(NumpyKernel):
    def gru(self, xw, states, w):
        return super().gru(xw + w["b_h"], states, w | {"b_h": 0 * w["b_h"]})


# Layouts


def interleaved(h):
    return np.stack(np.split(h, 2, axis=-1), axis=-1).reshape(h.shape)


class InterleavesEveryLayer(NumpyKernel):
    def direction(self, x, index, suffix):
        return super().direction(interleaved(x) if index > 1 else x, index, suffix)

    def network(self):
        results = super().network()
        return results | {"h": interleaved(results["h"])}


def as_if_contiguous(array):
    return np.lib.stride_tricks.as_strided(
        array, array.shape, np.empty_like(array, order="C").strides
    )


def in_memory_order(array):
    return array.ravel(order="K").reshape(array.shape)


def takes_batch_first(layer, inputs):
    turned = replace(layer, sequence_size=layer.batch_size, batch_size=layer.sequence_size)
    return {"h": correct(turned, inputs | {"x": inputs["x"].swapaxes(0, 1)})["h"].swapaxes(0, 1)}


# Blocks


def zero_from(index):
    def change(array):
        array = array.copy()
        array[index] = 0
        return array

    return change


class HandlesOneBlockOfUnits(Stepwise):
    def __init__(self, size):
        self.blank = zero_from(np.s_[:, size:])

    def step(self, cell, xw, states, w):
        new, back = cell(xw, [self.blank(state) for state in states], w)
        return [self.blank(state) for state in new], back


class StopsAfter(NumpyKernel):
    def __init__(self, steps):
        self.steps = steps

    def schedule(self, backwards):
        return [(t, valid) for t, valid in super().schedule(backwards) if t < self.steps]


def ignores_lengths_from(row):
    def kernel(layer, inputs):
        lengths = inputs["lengths"].copy()
        lengths[row:] = layer.sequence_size
        return correct(layer, inputs | {"lengths": lengths})

    return kernel


class ReversesInChunks(NumpyKernel):
    def __init__(self, size, inside=True):
        self.size, self.inside = size, inside

    def schedule(self, backwards):
        steps = super().schedule(False)
        chunks = [steps[start : start + self.size] for start in range(0, len(steps), self.size)]
        order = [step for chunk in chunks for step in chunk[::-1]]
        return steps if not backwards else order if self.inside else order[::-1]


def sums_the_first_rows(rows):
    def kernel(layer, inputs):
        partial = reading(zero_from(np.s_[:, rows:]), "dy")(layer, inputs)
        return correct(layer, inputs) | {"dw_h": partial["dw_h"]}

    return kernel


# Near misses


class InexactActivations(NumpyKernel):
    def __init__(self, factor=1.0, ripple=0.0):
        self.factor, self.ripple = np.float32(factor), np.float32(ripple)

    def activate(self, name, z):
        return super().activate(name, z) * self.factor + self.ripple * np.sin(50 * z)


class NarrowsTheOperands(NumpyKernel):
    def __init__(self, data_type):
        self.narrow = narrowed(data_type)

    def matmul(self, a, b, start=0):
        return super().matmul(self.narrow(a), self.narrow(b), start)


class NarrowsTheSums(InexactActivations):
    def accumulate(self, so_far, more):
        return narrowed("half")(so_far + more)


class SumsInHalf(NumpyKernel):
    def matmul(self, a, b, start=0):
        total = np.float16(0)
        for column, row in zip(a.T, b, strict=True):
            total = (total + np.outer(column, row)).astype(np.float16)
        return total.astype(np.float32) + start


class FlushesSubnormals(NumpyKernel):
    def store(self, value):
        return np.where(np.abs(value) < 2.0**-14, 0, value)
