"""The fully integer LSTM's data: drawn values as integers, with their scales and zero points."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..poplibs.stream import Stream
from ..reference.integer.lstm import CELL_EXPONENTS
from ..spec.errors import BadInput
from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, Role, having, inputs_of


class _Recipe(NamedTuple):
    x_gain: float  # of the weights, over those of a float layer
    h_gain: float
    x_range: float  # the width of all 256 steps
    h_range: float
    cell_exponents: tuple[int, ...]  # taken in turn by the seed
    one_sided: bool = False  # x's zero point is at one end, as after a ReLU


_RECIPES = {
    # Weights as large as trained ones: a wrong scale then moves h by more than the tables do. A
    # coarse c shows how its products are rounded.
    "scaled": _Recipe(2.5, 4, 2, 2, (-11, -9, -10)),
    # Each part of the sums saturates, and so do c and h.
    "extreme": _Recipe(2.5, 12, 8, 1.4, (-15, -14, -13, -12), one_sided=True),
}
_GAINS = {"input": 1.15, "forget": 1.0, "cell": 0.7, "output": 0.85}  # so that the scales differ
_PEEPHOLE_GAINS = 0.7, 0.5, 1.0
_OFF_CENTRE = 9, 24  # the least and the most, of a zero point
_PAST_THE_CLIP = 3


def quantise(layer: Layer, drawn: Arrays, data: str, seed: int, given: Arrays) -> None:
    """Turns the drawn values into integers. With `given` parameters, x is made to suit those."""
    recipe = _RECIPES[data]
    if given:
        drawn |= {name: given[name] for name in having(layer, Role.PARAMETER)}
        drawn["x"] *= _fitting_amplitude(layer, drawn, recipe)
    else:
        _draw_scales(layer, drawn, data, seed)
        _quantise_parameters(layer, drawn, recipe)
    if "c0" in drawn and (data == "extreme" or layer.cell_clip):
        far = np.inf if data == "extreme" else _PAST_THE_CLIP * layer.cell_clip
        drawn["c0"][..., ::4] = np.copysign(far, drawn["c0"][..., ::4])
    for name, tensor in inputs_of(layer).items():
        if tensor.role is not Role.PARAMETER:
            scale, zero_point = scale_of(layer, drawn, tensor.slot.stem)
            limits = np.iinfo(tensor.slot.integer)
            drawn[name] = np.clip(np.rint(drawn[name] / scale) + zero_point, limits.min, limits.max)


def _draw_scales(layer: Layer, drawn: Arrays, data: str, seed: int) -> None:
    recipe, stream = _RECIPES[data], Stream([seed, *data.encode()])
    ranges = {"x": recipe.x_range, "h": recipe.h_range, "hidden": recipe.h_range}
    for turn, (stem, width) in enumerate(ranges.items()):
        drawn[f"{stem}_scale"] = (width / 255 * stream.uniform((1,), 0.9, 1.1)).astype(np.float32)
        sign = (-1) ** (seed + turn)
        drawn[f"{stem}_zero_point"] = sign * np.rint(stream.uniform((1,), *_OFF_CENTRE))
    if recipe.one_sided:
        drawn["x_zero_point"] = np.where(drawn["x_zero_point"] < 0, -128, 127)
    exponents = recipe.cell_exponents
    if data == "extreme" and "c0" not in drawn:  # from zero, c reaches only a narrow range's end
        exponents = exponents[:2]
    exponent = exponents[seed % len(exponents)]
    # On extreme data the clip may lie beyond int16, as it does in real models.
    if layer.cell_clip and data == "scaled":
        exponent = max(exponent, math.ceil(math.log2(_PAST_THE_CLIP * layer.cell_clip)) - 15)
    drawn["c_scale"] = np.array([2.0 ** min(exponent, CELL_EXPONENTS[-1])])


def _quantise_parameters(layer: Layer, drawn: Arrays, recipe: _Recipe) -> None:
    by_gate = np.repeat([_GAINS[gate] for gate in layer.cell_order], layer.output_size)
    gains = {"w_x": recipe.x_gain * by_gate, "w_h": recipe.h_gain * by_gate}
    gains |= {"w_c": np.array(_PEEPHOLE_GAINS)[:, None], "w_p": np.ones(1)}
    for stem in gains.keys() & drawn.keys():
        weights, tensor = drawn[stem] * gains[stem], inputs_of(layer)[stem]
        (count,) = inputs_of(layer)[f"{stem}_scale"].shape
        blocks = np.split(weights, count, axis=-1 if tensor.matrix else 0)
        largest = np.array([np.abs(block).max() or 1 for block in blocks])
        drawn[f"{stem}_scale"] = (largest / np.iinfo(tensor.slot.integer).max).astype(np.float32)
        drawn[stem] = np.rint(weights / scale_of(layer, drawn, stem)[0])
    if "b" in drawn:
        drawn["b"] = np.rint(drawn["b"] / scale_of(layer, drawn, "b")[0]).clip(-(2**30), 2**30)


def _fitting_amplitude(layer: Layer, given: Arrays, recipe: _Recipe) -> float:
    """The size of x at which these weights give sums like the drawn weights', if int8 has it."""
    norm = np.sqrt(np.square(real(layer, given, "w_x")).sum(axis=0).mean())
    scale, zero_point = scale_of(layer, given, "x")
    reach = (128 + np.abs(zero_point)) * scale
    return float(np.clip(recipe.x_gain / (norm or 1), scale, reach).item())


def scale_of(layer: Layer, inputs: Arrays, stem: str) -> tuple[Array, Array]:
    """A tensor's scale and zero point, in shapes that broadcast against it."""
    if stem == "b":
        return scale_of(layer, inputs, "w_x")[0] * inputs["x_scale"], np.zeros(1)
    scale = inputs[f"{stem}_scale"].astype(np.float64)
    if stem in ("w_x", "w_h"):
        scale = np.repeat(scale, layer.output_size)
    zero_point = inputs.get(f"{stem}_zero_point", np.zeros(1)).astype(np.float64)
    return scale[:, None] if stem == "w_c" else scale, zero_point


def real(layer: Layer, tensors: Arrays, name: str, stem: str = "") -> Array:
    """What a tensor's integers stand for. `stem` says whose scale it has, if not its own."""
    scale, zero_point = scale_of(layer, tensors, stem or name)
    return np.asarray((tensors[name] - zero_point) * scale)


def dequantised(layer: Layer, inputs: Arrays) -> tuple[Layer, Arrays]:
    """The float layer whose inputs are those that the integers stand for."""
    plain = replace(layer, int8=None)
    present = ((name, t) for name, t in inputs_of(plain).items() if name in inputs)
    return plain, {name: real(layer, inputs, name, t.slot.stem) for name, t in present}


def require_valid(layer: Layer, inputs: Arrays) -> None:
    """Refuses values that their tensors cannot have. Only an integer layer declares any."""
    for name, tensor in inputs_of(layer).items():
        slot, values = tensor.slot, inputs.get(name, np.zeros(0))
        if slot.valid and not (right := slot.valid.test(values)).all():
            raise BadInput(f"{name} must be {slot.valid.expected}, not {values[~right][0]:g}")
        with np.errstate(invalid="ignore"):
            if slot.integer and not np.array_equal(values.astype(slot.integer), values):
                raise BadInput(f"{name} must hold {slot.integer} integers; quantise it")
