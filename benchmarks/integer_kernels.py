"""Fully integer LSTM kernels of several makes, with faults to plant. They know no reference."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks import fixed_point as fp
from rnn_harness import Layer, stream_kernel


class Make(NamedTuple):
    rescale: Callable
    shift: Callable  # of the cell's products
    sigmoid: Callable
    tanh: Callable
    saturates_h_part: bool = False
    one_rounding: bool = False  # of the cell's two products
    least_cell: int = -32768


MAKES = {
    "like LiteRT": Make(fp.rescale_twice, fp.ties_away, fp.newton_sigmoid, fp.newton_tanh),
    "like TFLite Micro": Make(
        fp.rescale_twice, fp.ties_away, fp.table_sigmoid, fp.table_tanh, saturates_h_part=True
    ),
    "like CMSIS-NN, single rounding": Make(
        fp.rescale_once, fp.ties_up, fp.table_sigmoid, fp.table_tanh, True, least_cell=-32767
    ),
    "gemmlowp, single rounding": Make(
        fp.rescale_once, fp.ties_up, fp.newton_sigmoid, fp.newton_tanh
    ),
    "float factors, exact tables": Make(
        fp.rescale_in_float, fp.ties_even, fp.exact_sigmoid, fp.exact_tanh, one_rounding=True
    ),
}


class Fault(NamedTuple):
    diagnosis: str = ""  # words that name it, if the diagnosis has a guess for it
    needs: Callable[[Layer], object] = lambda layer: True


FAULTS = {
    "w_x-scale-1%": Fault(),
    "w_h-scale-1%": Fault(),
    "one-gate's-w_x-scale-1%": Fault(),
    "one-gate's-w_h-scale-1%": Fault(),
    "h-scale-1%": Fault(),
    "one-element-3-steps": Fault(),
    "x-zero-point-ignored": Fault("the zero point of x is ignored"),
    "x-zero-point-sign": Fault("the zero point of x has the wrong sign"),
    "h-zero-point-not-subtracted": Fault("the zero point of h is ignored where h is read"),
    "h-zero-point-sign": Fault("the zero point of h has the wrong sign where h is written"),
    "first-gate's-scale": Fault("every gate takes"),
    "output-takes-cell's-scale": Fault("the output gate takes the cell gate's"),
    "w_h-takes-w_x's-scales": Fault("w_h takes the scales of w_x"),
    "x-part-unsaturated": Fault("x·w_x + b is not saturated"),
    "sums-wrap": Fault("the gates' sums wrap"),
    "c-wraps": Fault("c wraps", lambda layer: not (layer.cell_clip or layer.coupled_gate)),
    "h-wraps": Fault("h wraps"),
    "h-truncates": Fault("truncates"),
    "c-truncates": Fault("truncates"),
    "state-wiped": Fault("wiped", lambda layer: not layer.omit),
    "c-wiped-every-4": Fault("is lost every 4 steps"),
    "h-starts-at-raw-0": Fault("integer 0", lambda layer: "h0" in layer.omit),
    "c-scale-fixed": Fault("c_scale"),
    "bias-in-h-part": Fault("", lambda layer: "b" not in layer.omit),
    "tail-dropped": Fault("tail of the inner dimension"),
    "nearest-table-entry": Fault(),
    "clip-ignored": Fault("--cell-clip is ignored", lambda layer: layer.cell_clip),
    "old-cell-peephole": Fault("", lambda layer: layer.peepholes),
    "hidden-zero-point-ignored": Fault("zero point of hidden", lambda layer: layer.projection_size),
}


class Kernel:
    """With `shows` it also returns c at every step, and the final states."""

    def __init__(self, make="like LiteRT", fault="", shows=False):
        self.make, self.fault, self.shows = MAKES.get(make, make), fault, shows

    def __call__(self, layer, inputs):
        given = {n: a if a.dtype.kind == "f" else a.astype(np.int64) for n, a in inputs.items()}
        self._misread(layer, given)
        rows, fault = layer.batch_size, self.fault
        x = given["x"].swapaxes(0, 1) if layer.batch_first else given["x"]
        start = given["h_zero_point"] * (fault != "h-starts-at-raw-0")
        h = given.get("h0", np.zeros((rows, len(given["w_h"])), int) + start)
        c = given.get("c0", np.zeros((rows, layer.output_size), int))
        states = {}
        for turn, step in enumerate(range(len(x))[:: -1 if layer.reverse else 1]):
            c = c * (fault != "c-wiped-every-4" or turn % 4 > 0 or turn == 0)
            states[step] = h, c = self._step(layer, given, x[step], h, c)
        hs, cs = (np.stack([states[step][at] for step in range(len(x))]) for at in (0, 1))
        if fault == "one-element-3-steps":
            at = np.random.default_rng(abs(int(x.sum()))).integers(hs.size)
            hs.flat[at] += 3 if hs.flat[at] < 0 else -3
        if layer.batch_first:
            hs, cs = hs.swapaxes(0, 1), cs.swapaxes(0, 1)
        shown = {
            "c": cs.astype(np.int16),
            "h_last": h.astype(np.int8),
            "c_last": c.astype(np.int16),
        }
        return {"h": hs.astype(np.int8)} | (shown if self.shows else {})

    def _misread(self, layer, given):
        order, off = layer.cell_order, np.float32(1.01)
        # The seed picks the gate, through the data.
        used = [gate for gate in order if gate != layer.coupled_gate]
        picked = np.array(order) == used[int(given["w_h"].sum()) % len(used)]
        copied = [order.index("cell" if gate == "output" else gate) for gate in order]
        name, change = {
            "w_x-scale-1%": ("w_x_scale", lambda scale: scale * off),
            "w_h-scale-1%": ("w_h_scale", lambda scale: scale / off),
            "one-gate's-w_x-scale-1%": ("w_x_scale", lambda scale: scale * off**picked),
            "one-gate's-w_h-scale-1%": ("w_h_scale", lambda scale: scale * off**picked),
            "h-scale-1%": ("h_scale", lambda scale: scale * off),
            "x-zero-point-ignored": ("x_zero_point", np.zeros_like),
            "x-zero-point-sign": ("x_zero_point", np.negative),
            "first-gate's-scale": ("w_x_scale", lambda scale: scale[[0] * 4]),
            "output-takes-cell's-scale": ("w_h_scale", lambda scale: scale[copied]),
            "w_h-takes-w_x's-scales": ("w_h_scale", lambda _: given["w_x_scale"]),
            "c-scale-fixed": ("c_scale", lambda _: np.float32([2**-11])),
            "tail-dropped": ("w_x", lambda w: np.vstack([w[:-1], 0 * w[-1:]])),
            "hidden-zero-point-ignored": ("hidden_zero_point", np.zeros_like),
        }.get(self.fault, ("x", np.asarray))
        if self.fault == "hidden-zero-point-ignored":
            given["hidden_zero_point_read"] = change(given[name])
        else:
            given[name] = change(given[name])
        for name in ("h0", "c0") if self.fault == "state-wiped" else ():
            del given[name]

    def _sums(self, layer, given, x, h):
        make, fault = self.make, self.fault
        narrow = fp.wrap if fault == "sums-wrap" else fp.saturate
        h = h - given["h_zero_point"] * (fault != "h-zero-point-not-subtracted")
        x_factor, h_factor = (
            np.repeat(given[f"w_{n}_scale"] * given[f"{n}_scale"] * 4096, layer.output_size)
            for n in "xh"
        )
        x_sum, h_sum = (x - given["x_zero_point"]) @ given["w_x"], h @ given["w_h"]
        x_bias, h_bias = (0, given["b"]) if fault == "bias-in-h-part" else (given.get("b", 0), 0)
        x_part = make.rescale(x_sum + x_bias, x_factor)
        h_part = make.rescale(h_sum + h_bias, h_factor)
        x_part = x_part if fault == "x-part-unsaturated" else narrow(x_part, 16)
        sums = narrow(x_part + (narrow(h_part, 16) if make.saturates_h_part else h_part), 16)
        sums = fp.saturate((sums + 64) // 128 * 128, 16) if fault == "nearest-table-entry" else sums
        return dict(zip(layer.cell_order, np.split(sums, 4, axis=-1), strict=True))

    def _step(self, layer, given, x, h, c):
        make, fault, z = self.make, self.fault, self._sums(layer, given, x, h)
        bits = -int(np.log2(given["c_scale"][0]))

        def gate(name, row, cell):
            if layer.peepholes:
                factor = given["w_c_scale"][row] * given["c_scale"][0] * 4096
                return make.sigmoid(
                    fp.saturate(z[name] + make.rescale(given["w_c"][row] * cell, factor), 16)
                )
            return make.sigmoid(z[name])

        i, f = gate("input", 0, c), gate("forget", 1, c)
        i = fp.ONE - f if layer.coupled_gate == "input" else i
        f = fp.ONE - i if layer.coupled_gate == "forget" else f
        kept, added = f * c, i * make.tanh(z["cell"])
        shift = fp.floor if fault == "c-truncates" else make.shift
        if make.one_rounding:
            new = shift((kept << 15 - bits) + added, 30 - bits)
        else:
            new = shift(kept, 15) + shift(added, 30 - bits)
        new = fp.wrap(new, 16) if fault == "c-wraps" else np.clip(new, make.least_cell, 32767)
        if layer.cell_clip and fault != "clip-ignored":
            limit = min(int(layer.cell_clip * 2**bits), 32767)
            new = np.clip(new, -limit, limit)
        o = gate("output", 2, c if fault == "old-cell-peephole" else new)
        return self._output(layer, given, o * make.tanh(new, bits)), new

    def _output(self, layer, given, sums):
        rescale, fault, factor = self.make.rescale, self.fault, np.float32(2**-30)
        if layer.projection_size:
            hidden = rescale(sums, factor / given["hidden_scale"]) + given["hidden_zero_point"]
            zero = given.get("hidden_zero_point_read", given["hidden_zero_point"])
            sums = (fp.saturate(hidden, 8) - zero) @ given["w_p"]
            factor = given["w_p_scale"] * given["hidden_scale"]
        if fault == "h-truncates":
            h = fp.rescale_once(sums, factor / given["h_scale"], fp.floor)
        else:
            h = rescale(sums, factor / given["h_scale"])
        h = h + given["h_zero_point"] * (-1 if fault == "h-zero-point-sign" else 1)
        return fp.wrap(h, 8) if fault == "h-wraps" else fp.saturate(h, 8)


def streaming(kernel, saves=("h", "c")):
    """The kernel as a library that keeps its own state. What it does not save is wiped."""

    def opened(layer, inputs):
        def feed(block):
            if not len(block["x"]):
                return {}
            results = kernel(replace(layer, sequence_size=len(block["x"])), inputs | block)
            for name in "hc":
                inputs.pop(f"{name}0", None)
            inputs.update({f"{name}0": results[f"{name}_last"] for name in saves})
            return {"h": results["h"]}

        return feed

    return stream_kernel(opened)


correct, showing = Kernel(), Kernel(shows=True)
