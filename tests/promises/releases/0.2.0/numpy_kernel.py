"""A whole kernel in plain numpy: every cell, forward and backward, with lengths and options.

    rnn-harness suite --kernel examples/numpy_kernel.py:run

It computes in float32. The tests and benchmarks subclass it, to change the arithmetic or to plant
a fault, so each decision has a small method of its own.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rnn_harness import Layer

Array = Any
Tensors = dict[str, Array]
Activation = tuple[Callable[[Array], Array], Callable[[Array, Array], Array]]  # f(z), f'(z, y)

PEEPHOLES = ("input", "forget", "output")  # the rows of w_c
PARTNER = {"forget": "input", "input": "forget"}  # of a coupled gate

_erf = np.vectorize(math.erf, otypes=[np.float32])


def _sigmoid(z: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(z / 2)


def _cdf(z: Array) -> Array:
    return (1 + _erf(z / 2**0.5)) / 2


def _hard_sigmoid(slope: float) -> Activation:
    return (
        lambda z: np.clip(slope * z + 0.5, 0, 1),
        lambda z, y: np.float32(slope) * (np.abs(z) < 0.5 / slope),
    )


ACTIVATIONS: dict[str, Activation] = {
    "identity": (lambda z: z, lambda z, y: np.ones_like(z)),
    "tanh": (np.tanh, lambda z, y: 1 - y * y),
    "sigmoid": (_sigmoid, lambda z, y: y * (1 - y)),
    "relu": (lambda z: np.maximum(z, 0), lambda z, y: np.float32(1) * (y > 0)),
    "hard_sigmoid": _hard_sigmoid(0.2),
    "gelu_erf": (
        lambda z: z * _cdf(z),
        lambda z, y: _cdf(z) + z * np.exp(-z * z / 2) / math.tau**0.5,
    ),
}


class NumpyKernel:
    options = ("all",)  # a suite then tries the options that older kernels do not know

    def __call__(self, layer: Layer, inputs: Tensors) -> Tensors:
        known = {layer.activation, layer.recurrent_activation} <= ACTIVATIONS.keys()
        if not known or layer.packed or layer.with_attention or not layer.origin_mode:
            raise NotImplementedError("this activation, packing, attention or origin mode")
        if layer.int8:
            raise NotImplementedError("quantised weights; see examples/int8.py")
        self.layer = layer
        self.given = self.turned(self.read(inputs), ("x", "dy"))
        with np.errstate(all="ignore"):
            return self.turned(self.network(), ("h", "dx"))

    # Arithmetic

    def read(self, inputs: Tensors) -> Tensors:
        return {n: a if n == "lengths" else a.astype(np.float32) for n, a in inputs.items()}

    def store(self, value: Array) -> Array:
        """Every intermediate result passes through here."""
        return value

    def matmul(self, a: Array, b: Array, start: Array = 0) -> Array:
        return self.store(self.store(a @ b) + start)

    def function(self, name: str) -> Activation:
        hard = name == "hard_sigmoid"
        return _hard_sigmoid(self.layer.hard_sigmoid_slope) if hard else ACTIVATIONS[name]

    def activate(self, name: str, z: Array) -> Array:
        return self.store(self.function(name)[0](z))

    def through(self, name: str, z: Array, y: Array, dy: Array) -> Array:
        return self.store(self.store(dy) * self.store(self.function(name)[1](z, y)))

    def clip(self, value: Array, limit: float) -> Array:
        return self.store(np.clip(value, -limit, limit)) if limit else value

    def through_clip(self, value: Array, limit: float, gradient: Array) -> Array:
        return np.where(np.abs(value) > limit, 0, gradient) if limit else gradient

    def gate(self, name: str, z: Array) -> Array:
        return self.activate(name, self.clip(z, self.layer.clip))

    def through_gate(self, name: str, z: Array, y: Array, dy: Array) -> Array:
        dz = self.through(name, self.clip(z, self.layer.clip), y, dy)
        return self.through_clip(z, self.layer.clip, dz)

    def plus(self, value: Array, more: Array | None) -> Array:
        return value if more is None else self.store(value + more)

    def accumulate(self, so_far: Array, more: Array) -> Array:
        return self.store(so_far + more)

    # Layout

    def turned(self, tensors: Tensors, sequences: tuple[str, ...]) -> Tensors:
        """From batch-first to time-major, or back."""
        names = tensors.keys() & sequences if self.layer.batch_first else ()
        return tensors | {name: tensors[name].swapaxes(0, 1) for name in names}

    def split(self, blocks: Array) -> Tensors:
        order = self.layer.cell_order
        return dict(zip(order, np.split(blocks, len(order), axis=-1), strict=True))

    def join(self, gates: Tensors) -> Array:
        return np.concatenate([gates[name] for name in self.layer.cell_order], axis=-1)

    def state(self, name: str, index: int) -> Array:
        layer = self.layer
        projected = layer.projection_size and name in ("h0", "dh_last")
        shape = (layer.batch_size, layer.projection_size if projected else layer.output_size)
        if name not in self.given:
            return np.zeros(shape, np.float32)
        state = self.given[name].reshape(-1, *shape)[index]
        if layer.empty_rows == "zero" and "lengths" in self.given:
            return np.where(self.given["lengths"][:, None] > 0, state, 0)
        return state

    def schedule(self, backwards: bool) -> list[tuple[int, Array]]:
        """The steps in order, each with a mask of its valid rows."""
        steps = self.layer.sequence_size
        lengths = self.given.get("lengths", np.full(self.layer.batch_size, steps))
        return [(t, (t < lengths)[:, None]) for t in range(steps)][:: -1 if backwards else 1]

    # One step. Each returns the new states, and a function that runs the step backwards.

    def rnn(self, xw: Array, states: list[Array], w: Tensors) -> tuple[list[Array], Any]:
        f, (h,) = self.layer.activation, states
        z = self.matmul(h, w["w_h"], self.plus(xw, w.get("b_h")))
        new = self.gate(f, z)

        def back(dh: Array) -> tuple[Array, list[Array], Tensors]:
            dz = self.through_gate(f, z, new, dh)
            return dz, [self.matmul(dz, w["w_h"].T)], {"w_h": self.matmul(h.T, dz)}

        return [new], back

    def lstm(self, xw: Array, states: list[Array], w: Tensors) -> tuple[list[Array], Any]:
        layer, (h, c), store = self.layer, states, self.store
        f, g, coupled = layer.activation, layer.recurrent_activation, layer.coupled_gate
        peepholes = dict(zip(PEEPHOLES, w["w_c"], strict=True)) if "w_c" in w else {}
        z = self.split(self.matmul(h, w["w_h"], self.plus(xw, w.get("b_h"))))
        z["forget"] = self.plus(z["forget"], layer.forget_bias or None)
        kinds, y = {name: f if name == "cell" else g for name in z}, {}

        def open_gate(name: str, seen: Array) -> None:
            if name in peepholes:
                z[name] = store(z[name] + store(peepholes[name] * seen))
            y[name] = self.gate(kinds[name], z[name])

        for name in ("forget", "input", "cell"):
            open_gate(name, c)
        if coupled:
            y[coupled] = store(1 - y[PARTNER[coupled]])
        unclipped = store(store(y["forget"] * c) + store(y["input"] * y["cell"]))
        new_c = self.clip(unclipped, layer.cell_clip)
        open_gate("output", new_c)
        squashed = self.activate(f, new_c)
        m = store(y["output"] * squashed)

        def back(dh: Array, dc: Array) -> tuple[Array, list[Array], Tensors]:
            dm = self.matmul(dh, w["w_p"].T) if "w_p" in w else dh
            dz = {"output": self.through_gate(g, z["output"], y["output"], dm * squashed)}
            dc = store(dc + self.through(f, new_c, squashed, dm * y["output"]))
            if peepholes:
                dc = store(dc + store(dz["output"] * peepholes["output"]))
            dc = self.through_clip(unclipped, layer.cell_clip, dc)
            dy = {"forget": dc * c, "input": dc * y["cell"], "cell": dc * y["input"]}
            if coupled:
                dy[PARTNER[coupled]] = dy[PARTNER[coupled]] - dy.pop(coupled)
                dz[coupled] = np.zeros_like(dc)
            dz |= {name: self.through_gate(kinds[name], z[name], y[name], dy[name]) for name in dy}
            dc, blocks = store(dc * y["forget"]), self.join(dz)
            found = {"w_h": self.matmul(h.T, blocks)}
            if peepholes:
                dc = store(dc + sum(store(dz[name] * peepholes[name]) for name in PEEPHOLES[:2]))
                terms = [dz["input"] * c, dz["forget"] * c, dz["output"] * new_c]
                found["w_c"] = store(np.sum(terms, axis=1))
            if "w_p" in w:
                found["w_p"] = self.matmul(m.T, dh)
            return blocks, [self.matmul(blocks, w["w_h"].T), dc], found

        return [self.matmul(m, w["w_p"]) if "w_p" in w else m, new_c], back

    def gru(self, xw: Array, states: list[Array], w: Tensors) -> tuple[list[Array], Any]:
        f, g, (h,), store = (
            self.layer.activation,
            self.layer.recurrent_activation,
            states,
            self.store,
        )
        x, weights, after = self.split(xw), self.split(w["w_h"]), self.resets_after()
        bias = self.split(w.get("b_h", np.zeros(xw.shape[-1], np.float32)))
        z_r, z_u = (self.matmul(h, weights[k], store(x[k] + bias[k])) for k in ("reset", "update"))
        r, u = self.gate(g, z_r), self.gate(g, z_u)
        operand = h if after else store(r * h)
        product = self.matmul(operand, weights["cell"], bias["cell"])
        z_n = store(x["cell"] + (store(r * product) if after else product))
        n = self.gate(f, z_n)

        def back(dh: Array) -> tuple[Array, list[Array], Tensors]:
            dz_n = self.through_gate(f, z_n, n, dh * store(1 - u))
            d_product = store(dz_n * r) if after else dz_n
            d_operand = self.matmul(d_product, weights["cell"].T)
            dz = {
                "reset": self.through_gate(g, z_r, r, dz_n * product if after else d_operand * h),
                "update": self.through_gate(g, z_u, u, dh * store(h - n)),
            }
            earlier = store(store(dh * u) + (d_operand if after else store(d_operand * r)))
            for gate in dz:
                earlier = self.matmul(dz[gate], weights[gate].T, earlier)
            dw_h = {gate: self.matmul(h.T, dz[gate]) for gate in dz}
            found = {
                "w_h": self.join(dw_h | {"cell": self.matmul(operand.T, d_product)}),
                "b_h": store(self.join(dz | {"cell": d_product}).sum(axis=0)),
            }
            return self.join(dz | {"cell": dz_n}), [earlier], found

        return [store(n + store(u * store(h - n)))], back

    def resets_after(self) -> bool:
        return self.layer.reset_after

    # Time, directions and layers

    def direction(self, x: Array, index: int, suffix: str) -> tuple[Array, list[Array], Any]:
        layer = self.layer
        w = {
            n: self.given[n + suffix]
            for n in ("w_x", "w_h", "b", "b_h", "w_c", "w_p")
            if n + suffix in self.given
        }
        states = [self.state(f"{name}0", index) for name in layer.states]
        outputs, tape = np.zeros((len(x), *states[0].shape), np.float32), []
        for t, valid in self.schedule(layer.reverse or suffix.endswith("_reverse")):
            now, bias = np.where(valid, x[t], 0), w.get("b", 0)
            xw = self.matmul(now, w["w_x"], bias) if "w_x" in w else self.store(now + bias)
            new, back = getattr(self, layer.cell)(xw, [np.where(valid, s, 0) for s in states], w)
            states = [np.where(valid, a, b) for a, b in zip(new, states, strict=True)]
            outputs[t] = np.where(valid, new[0], 0)
            tape.append((t, valid, now, back))

        def backward(dy: Array) -> tuple[Array, list[Array], Tensors]:
            grads = [self.state(f"d{name}_last", index) for name in layer.states]
            dx, sums = np.zeros_like(x), {name: np.zeros_like(value) for name, value in w.items()}
            for t, valid, now, back in reversed(tape):
                incoming = [self.store(grads[0] + dy[t]), *grads[1:]]
                dz, earlier, found = back(*(np.where(valid, grad, 0) for grad in incoming))
                grads = [np.where(valid, a, b) for a, b in zip(earlier, grads, strict=True)]
                dx[t] = self.matmul(dz, w["w_x"].T) if "w_x" in w else dz
                found |= {"w_x": self.matmul(now.T, dz), "b": self.store(dz.sum(axis=0))}
                found.setdefault("b_h", found["b"])
                sums = {name: self.accumulate(sums[name], found[name]) for name in sums}
            return dx, grads, {f"d{name}{suffix}": value for name, value in sums.items()}

        return outputs, states, backward

    def network(self) -> Tensors:
        layer, x, levels, finals = self.layer, self.given["x"], [], []
        for level in range(layer.num_layers):
            suffixes = [
                (f"_l{level}" if level else "") + d for d in ("", "_reverse")[: layer.directions]
            ]
            runs = [self.direction(x, len(finals) + i, suffix) for i, suffix in enumerate(suffixes)]
            x = np.concatenate([output for output, _, _ in runs], axis=-1)
            finals += [states for _, states, _ in runs]
            levels.append([backward for _, _, backward in runs])
        results = {"h": x} | self.stacked("{}_last", finals)
        if layer.phase == "fwd":
            return results
        dy, initials = self.given.get("dy", np.zeros_like(x)), []
        for level in reversed(levels):
            shares = np.split(dy, len(level), axis=-1)
            runs = [backward(share) for backward, share in zip(level, shares, strict=True)]
            dy = self.store(sum(dx for dx, _, _ in runs))
            initials[:0] = [grads for _, grads, _ in runs]
            for _, _, gradients in runs:
                results |= gradients
        return results | {"dx": dy} | self.stacked("d{}0", initials)

    def stacked(self, pattern: str, states: list[list[Array]]) -> Tensors:
        return {
            pattern.format(name): np.stack(each) if len(each) > 1 else each[0]
            for name, each in zip(self.layer.states, zip(*states, strict=True), strict=True)
        }


run = NumpyKernel()
