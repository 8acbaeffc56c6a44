"""Dynamic int8 kernels in float32 and integers, with faults to plant. They know no reference."""

from typing import NamedTuple

import numpy as np

F = np.float32


class Fault(NamedTuple):
    diagnosis: str  # words that name it
    needs: object = lambda layer: True


def _ragged(layer):
    return len(set(layer.lengths)) > 1


FAULTS = {
    "scale-128": Fault("w_x and w_h is multiplied by 127/128"),
    "h-scale-128": Fault("of w_h is multiplied by 129/128"),
    "one-channel-128": Fault(""),
    "int16-pairs": Fault(
        "int16",
        lambda layer: (
            (layer.int8, layer.weight_type) == ("onnxruntime", "int8") and not layer.reduce_range
        ),
    ),
    "weights-zero-point": Fault("zero point of w_x", lambda layer: layer.weight_type == "uint8"),
    "values-zero-point": Fault("zero point of x and h"),
    "one-scale": Fault("first channel's scale", lambda layer: layer.weight_scales == "channel"),
    "first-scales": Fault("first direction's scales", lambda layer: layer.bidirectional),
    "signedness": Fault("read as int8", lambda layer: layer.weight_type == "uint8"),
    "other-quantiser": Fault("the quantiser is"),
    "no-quantiser": Fault("not quantised"),
    "symmetric": Fault("symmetric"),
    "truncates": Fault("truncates"),
    "steps-256": Fault("256 steps"),
    "x-by-step": Fault("at each step"),
    "h-by-row": Fault("--range-rows 1", lambda layer: layer.batch_size > 1),
    "padding": Fault("towards the range", _ragged),
    "no-bias": Fault("the bias b is ignored"),
}


class Kernel:
    """With `in_float` it dequantises both operands first, and multiplies by 1 / scale."""

    def __init__(self, fault="", in_float=False):
        self.fault, self.in_float = fault, in_float

    def __call__(self, layer, inputs):
        if layer.peepholes or layer.clip:
            raise NotImplementedError
        torch = (layer.int8 == "torch") != (self.fault == "other-quantiser")
        self.steps = 256 if self.fault == "steps-256" else 127 if torch else 255
        self.least_scale, self.packs = F(6.1e-5 * torch), torch != (self.fault == "padding")
        x, outputs, finals = inputs["x"], {}, []
        lengths = inputs.get("lengths", np.full(layer.batch_size, layer.sequence_size))
        shape = layer.num_layers, layer.directions, layer.batch_size, layer.output_size
        initial = [inputs.get(f"{s}0", np.zeros(shape, F)).reshape(shape) for s in layer.states]
        for level in range(layer.num_layers):
            halves = []
            for side in range(layer.directions):
                suffix = f"_l{level}" * (level > 0) + "_reverse" * side
                states = [each[level, side] for each in initial]
                h, states = self.sweep(layer, inputs, suffix, x, states, lengths)
                halves.append(h)
                finals.append(states)
            x = np.concatenate(halves, axis=-1)
            outputs["h" if level + 1 == layer.num_layers else f"h_l{level}"] = x
        for name, states in zip(layer.states, zip(*finals, strict=True), strict=True):
            outputs[f"{name}_last"] = np.stack(states) if len(states) > 1 else states[0]
        return outputs

    def sweep(self, layer, inputs, suffix, x, states, lengths):
        backwards, rows = layer.reverse or "reverse" in suffix, np.arange(len(lengths))
        counted = np.arange(len(x))[:, None] < (lengths if self.packs else lengths.max())
        x = np.where(counted[..., None], x, 0)
        parts = np.split(x, len(x)) if self.fault == "x-by-step" else [x]
        xw = np.concatenate([self.product(part, inputs, "w_x", suffix) for part in parts])
        xw += 0 if self.fault == "no-bias" else inputs.get("b" + suffix, 0)
        h, seen = np.zeros((*x.shape[:2], layer.output_size), F), states[0]
        for turn in range(lengths.max())[:: -1 if backwards and self.packs else 1]:
            alive = turn < lengths
            time = lengths - 1 - turn if backwards and not self.packs else 0 * rows + turn
            seen = np.where(alive[:, None], states[0], 0) if self.packs else seen
            size = 1 if self.fault == "h-by-row" else layer.range_rows or len(rows)
            groups = (seen[at : at + size] for at in rows[::size])
            hw = np.concatenate([self.product(group, inputs, "w_h", suffix) for group in groups])
            new = step(layer, xw[time, rows], hw + inputs.get("b_h" + suffix, 0), *states)
            states = [np.where(alive[:, None], *pair) for pair in zip(new, states, strict=True)]
            seen = np.where(alive[:, None], new[0], 0)
            h[time[alive], rows[alive]] = seen[alive]
        return h, states

    def weights(self, inputs, stem, suffix):
        fault, integers = self.fault, inputs[stem + suffix]
        scale = inputs[f"{stem}_scale" + suffix.replace("_reverse" * (fault == "first-scales"), "")]
        scale = np.full(integers.shape[1], scale[0] if fault == "one-scale" else scale)
        scale *= F(127 / 128 if fault == "scale-128" else 1)
        scale *= F(129 / 128 if (fault, stem) == ("h-scale-128", "w_h") else 1)
        scale[-1] *= F(129 / 128 if fault == "one-channel-128" else 1)
        zero_point = inputs[f"{stem}_zero_point{suffix}"] * (fault != "weights-zero-point")
        integers = integers.astype(np.int8) if fault == "signedness" else integers
        return integers.astype(np.int32), scale, zero_point.astype(np.int32)

    def product(self, values, inputs, stem, suffix):
        fault, (integers, scales, zeros) = self.fault, self.weights(inputs, stem, suffix)
        real = (integers - zeros).astype(F) * scales
        if fault == "no-quantiser":
            return values @ real
        low, high, steps = values.min(initial=0), values.max(initial=0), self.steps
        if fault == "symmetric":
            low, high, steps = min(low, -high), max(high, -low), 254
        scale = max((high - low) / F(steps), self.least_scale) or F(1)
        zero = np.rint(-low / scale)
        if self.in_float:
            return ((np.rint(values * (1 / scale) + zero) - zero) * scale) @ real
        rounded = (np.trunc if fault == "truncates" else np.rint)(values / scale)
        unsigned = np.clip(rounded + zero, 0, steps).astype(np.int32)
        sums = (unsigned - int(zero) * (fault != "values-zero-point")) @ (integers - zeros)
        if fault == "int16-pairs":
            terms = unsigned[..., None] * integers
            pairs = np.add.reduceat(terms, np.arange(0, len(integers), 2), axis=-2)
            sums += (pairs.clip(-(2**15), 2**15 - 1) - pairs).sum(axis=-2)
        return sums.astype(F) * (scale * scales)


def sigmoid(z):
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-z))


def step(layer, xw, hw, h, c=None):
    order = layer.cell_order
    x, r = (dict(zip(order, np.split(z, len(order), -1), strict=True)) for z in (xw, hw))
    if c is None:
        reset, update = (sigmoid(x[gate] + r[gate]) for gate in ("reset", "update"))
        cell = np.tanh(x["cell"] + reset * r["cell"])
        return [cell + update * (h - cell)]
    i, f, o = (sigmoid(x[gate] + r[gate]) for gate in ("input", "forget", "output"))
    c = f * c + i * np.tanh(x["cell"] + r["cell"])
    return [o * np.tanh(c), c]
