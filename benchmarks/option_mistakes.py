"""One kernel for each usual mistake with a layer option, and the table of them all.

Each changes one thing in examples/numpy_kernel.py, and takes no arguments.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from examples.numpy_kernel import PEEPHOLES, NumpyKernel


class Misreads(NumpyKernel):
    """Computes another layer than it was asked for."""

    def settings(self, layer):
        return {}

    def __call__(self, layer, inputs):
        self.asked = layer
        return super().__call__(replace(layer, **self.settings(layer)), inputs)


def assuming(name, **settings):
    """Returns a kernel that always has these settings, if the cell has such options."""

    def own_settings(self, layer):
        try:
            replace(layer, **settings)
        except ValueError:
            return {}
        return settings

    return type(name, (Misreads,), {"settings": own_settings, "__module__": __name__})


def never_reading(name, stem):
    """Returns a kernel that ignores this input, and gives zeros for its gradient."""

    def read(self, inputs):
        self.unread = {n: a for n, a in inputs.items() if n.startswith(stem)}
        if self.layer.reset_after:  # whose b_h is no option
            self.unread = {}
        return NumpyKernel.read(self, {n: a for n, a in inputs.items() if n not in self.unread})

    def network(self):
        return NumpyKernel.network(self) | {f"d{n}": 0 * a for n, a in self.unread.items()}

    return type(name, (NumpyKernel,), {"read": read, "network": network, "__module__": __name__})


IgnoresPeepholes = never_reading("IgnoresPeepholes", "w_c")
IgnoresTheProjection = never_reading("IgnoresTheProjection", "w_p")
DropsTheSecondBias = never_reading("DropsTheSecondBias", "b_h")
IgnoresTheClip = assuming("IgnoresTheClip", clip=0)
IgnoresTheCellClip = assuming("IgnoresTheCellClip", cell_clip=0)
IgnoresTheCoupling = assuming("IgnoresTheCoupling", coupled_gate=None)
IgnoresTheForgetBias = assuming("IgnoresTheForgetBias", forget_bias=0)
IgnoresBatchFirst = assuming("IgnoresBatchFirst", batch_first=False)
HasTheSlopeOfOnnx = assuming("HasTheSlopeOfOnnx", hard_sigmoid_slope=0.2)
HasTheSlopeOfKeras = assuming("HasTheSlopeOfKeras", hard_sigmoid_slope=1 / 6)
HasTheHardGatesOfKeras = assuming(
    "HasTheHardGatesOfKeras", recurrent_activation="hard_sigmoid", hard_sigmoid_slope=1 / 6
)
AlwaysHasAForgetBiasOf1 = assuming("AlwaysHasAForgetBiasOf1", forget_bias=1)
KeepsEmptyRows = assuming("KeepsEmptyRows", empty_rows="keep")
ZeroesEmptyRows = assuming("ZeroesEmptyRows", empty_rows="zero")


class Watchful(Misreads):
    """Knows the step's old cell and weights, and which gate it is opening."""

    def lstm(self, xw, states, w):
        self.old_cell, self.weights = states[1], w
        self.waiting = ["forget", "input", "cell", "output"]
        return super().lstm(xw, states, w)

    def gate(self, name, z):
        if self.layer.cell != "lstm":
            return super().gate(name, z)
        return self.lstm_gate(self.waiting.pop(0), name, z)

    def lstm_gate(self, gate, activation, z):
        return NumpyKernel.gate(self, activation, z)

    def clip(self, value, limit):
        clipped = super().clip(value, limit)
        if self.layer.cell == "lstm" and self.waiting == ["output"]:  # the last such call
            self.unclipped, self.new_cell = value, clipped
        return clipped

    def activate(self, name, z):
        squashes = self.layer.cell == "lstm" and z is getattr(self, "new_cell", None)
        return super().activate(name, self.squashed(z) if squashes and not self.waiting else z)

    def squashed(self, cell):
        return cell

    def peephole(self, gate, cell):
        has_one = gate in PEEPHOLES and "w_c" in self.weights
        return self.weights["w_c"][PEEPHOLES.index(gate)] * cell if has_one else 0


# Peepholes


class ReadsPeepholesAsOnnx(NumpyKernel):
    order = ("input", "output", "forget")

    def read(self, inputs):
        rows = [self.order.index(gate) for gate in PEEPHOLES]
        return super().read({n: a[rows] if n.startswith("w_c") else a for n, a in inputs.items()})


class ReadsPeepholesInTheCellOrder(ReadsPeepholesAsOnnx):
    order = ("forget", "input", "output")


class WritesPeepholeGradientsAsOnnx(NumpyKernel):
    def network(self):
        results = super().network()
        return {n: a[[0, 2, 1]] if n.startswith("dw_c") else a for n, a in results.items()}


class PeepsAtTheOldCell(Watchful):
    def seen(self):
        return self.old_cell

    def lstm_gate(self, gate, activation, z):
        if gate == "output":
            z = z + self.peephole(gate, self.seen() - self.new_cell)
        return super().lstm_gate(gate, activation, z)


class PeepsAtTheUnclippedCell(PeepsAtTheOldCell):
    def seen(self):
        return self.unclipped


class SendsNothingBackThroughPeepholes(NumpyKernel):
    gates = PEEPHOLES

    def lstm(self, xw, states, w):
        if "w_c" not in w:
            return super().lstm(xw, states, w)
        w = w | {"w_c": w["w_c"].copy()}
        results = super().lstm(xw, states, w)
        w["w_c"][[PEEPHOLES.index(gate) for gate in self.gates]] = 0  # for the step back
        return results


class SendsNothingBackThroughTheOutputPeephole(SendsNothingBackThroughPeepholes):
    gates = ("output",)


# Clips


class ClipsTheCellInstead(Misreads):
    def settings(self, layer):
        return {"clip": 0, "cell_clip": layer.clip} if layer.clip and "c" in layer.states else {}


class ClipsTheCellToo(Misreads):
    def settings(self, layer):
        return {"cell_clip": layer.clip} if layer.clip and "c" in layer.states else {}


class ClipsThePreActivationsInstead(Misreads):
    def settings(self, layer):
        return {"clip": layer.cell_clip, "cell_clip": 0} if layer.cell_clip else {}


class SwapsTheClips(Misreads):
    def settings(self, layer):
        return {"clip": layer.cell_clip, "cell_clip": layer.clip} if "c" in layer.states else {}


class ClipsBeforeTheBias(Watchful):
    def late(self, gate):
        return sum(self.split(self.weights[n])[gate] for n in ("b", "b_h") if n in self.weights)

    def lstm_gate(self, gate, activation, z):
        late = self.late(gate)
        return self.activate(activation, NumpyKernel.clip(self, z - late, self.layer.clip) + late)


class ClipsBeforeThePeephole(ClipsBeforeTheBias):
    def late(self, gate):
        return self.peephole(gate, self.new_cell if gate == "output" else self.old_cell)


class ClipsTheCellOnlyForItsActivation(Watchful):
    def settings(self, layer):
        return {"cell_clip": 0}

    def squashed(self, cell):
        return NumpyKernel.clip(self, cell, self.asked.cell_clip)


class ClipsEveryActivationsInput(Watchful):
    def squashed(self, cell):
        return NumpyKernel.clip(self, cell, self.layer.clip)


class ClipsTheCellOnlyAsItIsStored(Misreads):
    def settings(self, layer):
        return {"cell_clip": 0}

    def lstm(self, xw, states, w):
        (h, c), back = super().lstm(xw, states, w)
        return [h, self.clip(c, self.asked.cell_clip)], back


class LacksTheClipsMask(NumpyKernel):
    def through_gate(self, name, z, y, dy):
        return self.through(name, self.clip(z, self.layer.clip), y, dy)


class LacksTheCellClipsMask(NumpyKernel):
    def through_clip(self, value, limit, gradient):
        return gradient

    def through_gate(self, name, z, y, dy):
        return super().through_clip(z, self.layer.clip, super().through_gate(name, z, y, dy))


# Gates


class CouplesTheOtherGate(Misreads):
    def settings(self, layer):
        return {"coupled_gate": {"forget": "input", "input": "forget"}.get(layer.coupled_gate)}


class AddsTheForgetBiasAfterTheSigmoid(Watchful):
    def settings(self, layer):
        return {"forget_bias": 0}

    def lstm_gate(self, gate, activation, z):
        bias = self.asked.forget_bias if gate == "forget" else 0
        return super().lstm_gate(gate, activation, z) + bias


class AddsTheForgetBiasToTheInputGate(Watchful):
    def settings(self, layer):
        return {"forget_bias": 0}

    def lstm_gate(self, gate, activation, z):
        bias = self.asked.forget_bias if gate == "input" else 0
        return super().lstm_gate(gate, activation, z + bias)


class GoesBackWithTheSlopeOfOnnx(NumpyKernel):
    def through(self, name, z, y, dy):
        if name == "hard_sigmoid":
            return dy * np.float32(0.2) * (np.abs(z) < 2.5)
        return super().through(name, z, y, dy)


# Layouts


class TransposesASquareProjection(NumpyKernel):
    def read(self, inputs):
        square = self.layer.projection_size == self.layer.output_size
        turned = {n: a.T for n, a in inputs.items() if n.startswith("w_p") and square}
        return super().read(inputs | turned)


class HasBatchFirstStates(NumpyKernel):
    """It keeps their shapes, as a kernel that writes to given buffers does."""

    def read(self, inputs):
        stacked = {n: a for n, a in inputs.items() if n in ("h0", "c0") and a.ndim == 3}
        turned = {n: a.reshape(a.shape[1], len(a), -1).swapaxes(0, 1) for n, a in stacked.items()}
        return super().read(inputs | turned if self.layer.batch_first else inputs)

    def stacked(self, pattern, states):
        found = super().stacked(pattern, states)
        if not self.layer.batch_first or len(states) == 1:
            return found
        return {name: a.swapaxes(0, 1).reshape(a.shape) for name, a in found.items()}


class OptionMistake(NamedTuple):
    kernel: type[NumpyKernel]
    settings: dict[str, Any]  # of a Layer that shows it, on top of SIZES
    words: str  # in its diagnosis


SIZES = {"cell": "lstm", "sequence_size": 6, "batch_size": 3, "input_size": 10, "output_size": 12}
_PEEPS, _CLIP, _CELL_CLIP = {"peepholes": True}, {"clip": 0.7}, {"cell_clip": 0.5}
_BACK, _SQUARE = {"phase": "all"}, {"projection_size": 12, "output_size": 12}
_HARD = {"recurrent_activation": "hard_sigmoid"}
_KERAS = _HARD | {"hard_sigmoid_slope": 1 / 6}
_EMPTY = {"batch_size": 3, "variable_time_steps": (6, 0, 4)}
_BATCH_FIRST = {"batch_first": True, "sequence_size": 4, "batch_size": 4}

# fmt: off
OPTION_MISTAKES = [OptionMistake(*row) for row in (
    (IgnoresPeepholes, _PEEPS, "--peepholes is ignored"),
    (IgnoresTheProjection, _SQUARE, "--projection-size is ignored"),
    (DropsTheSecondBias, {"recurrent_bias": True}, "--recurrent-bias is ignored"),
    (DropsTheSecondBias, {"cell": "gru", "recurrent_bias": True}, "--recurrent-bias is ignored"),
    (IgnoresTheClip, _CLIP, "--clip is ignored"),
    (IgnoresTheClip, _CLIP | {"cell": "rnn"}, "--clip is ignored"),
    (IgnoresTheCellClip, _CELL_CLIP, "--cell-clip is ignored"),
    (IgnoresTheCoupling, {"coupled_gate": "forget"}, "--coupled-gate is ignored"),
    (IgnoresTheForgetBias, {"forget_bias": 1.0}, "--forget-bias is ignored"),
    (IgnoresBatchFirst, _BATCH_FIRST, "--batch-first is ignored"),
    (HasTheSlopeOfOnnx, _KERAS, "(--hard-sigmoid-slope 0.2)"),
    (HasTheSlopeOfKeras, _HARD, "(--hard-sigmoid-slope 1/6)"),
    (HasTheHardGatesOfKeras, {}, "hard_sigmoid --hard-sigmoid-slope 1/6)"),
    (KeepsEmptyRows, _EMPTY | {"empty_rows": "zero"}, "(--empty-rows keep)"),
    (ZeroesEmptyRows, _EMPTY, "(--empty-rows zero)"),
    (ReadsPeepholesAsOnnx, _PEEPS, "--peepholes are read as input,output,forget"),
    (ReadsPeepholesInTheCellOrder, _PEEPS, "--peepholes are read as forget,input,output"),
    (WritesPeepholeGradientsAsOnnx, _PEEPS | _BACK, "--peepholes are written to dw_c as input,out"),
    (PeepsAtTheOldCell, _PEEPS, "the output gate of --peepholes sees the old cell"),
    (PeepsAtTheUnclippedCell, _PEEPS | _CELL_CLIP, "sees the cell before --cell-clip"),
    (SendsNothingBackThroughPeepholes, _PEEPS | _BACK, "--peepholes (input, forget, output)"),
    (SendsNothingBackThroughTheOutputPeephole, _PEEPS | _BACK, "--peepholes (output)"),
    (ClipsTheCellInstead, _CLIP, "--clip is taken for --cell-clip"),
    (ClipsTheCellToo, _CLIP, "--clip also serves as --cell-clip"),
    (ClipsThePreActivationsInstead, _CELL_CLIP, "--cell-clip is taken for --clip"),
    (SwapsTheClips, {"clip": 1.0} | _CELL_CLIP, "--clip and --cell-clip are swapped"),
    (ClipsBeforeTheBias, _CLIP, "--clip comes before the bias"),
    (ClipsBeforeThePeephole, _CLIP | _PEEPS, "--clip comes before the peepholes"),
    (ClipsTheCellOnlyForItsActivation, _CELL_CLIP, "--cell-clip acts only on the cell's way into"),
    (ClipsEveryActivationsInput, _CLIP, "--clip also acts on the cell's way into"),
    (ClipsTheCellOnlyAsItIsStored, _CELL_CLIP, "--cell-clip acts only on the stored cell"),
    (LacksTheClipsMask, _CLIP | _BACK, "leaves out the mask of --clip"),
    (LacksTheClipsMask, _CLIP | _BACK | {"cell": "gru"}, "leaves out the mask of --clip"),
    (LacksTheCellClipsMask, _CELL_CLIP | _BACK, "leaves out the mask of --cell-clip"),
    (CouplesTheOtherGate, {"coupled_gate": "forget"}, "(--coupled-gate input)"),
    (CouplesTheOtherGate, {"coupled_gate": "input"}, "(--coupled-gate forget)"),
    (AddsTheForgetBiasAfterTheSigmoid, {"forget_bias": 1.0}, "--forget-bias is added after"),
    (AddsTheForgetBiasToTheInputGate, {"forget_bias": 1.0}, "--forget-bias is added to the input"),
    (AlwaysHasAForgetBiasOf1, {}, "(--forget-bias 1)"),
    (GoesBackWithTheSlopeOfOnnx, _KERAS | _BACK, "the backward pass has --hard-sigmoid-slope 0.2"),
    (TransposesASquareProjection, _SQUARE, "w_p (--projection-size) is transposed"),
    (HasBatchFirstStates, _BATCH_FIRST | {"num_layers": 2}, "--batch-first is applied to the sta"),
)]
# fmt: on
