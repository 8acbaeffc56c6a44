"""The data sets: seeded inputs for a layer, rounded to its data type."""

import math
from collections.abc import Callable, Collection, Iterator

import numpy as np

from ..device.ir.formats import BFLOAT16, round_nearest
from ..poplibs.stream import Stream
from ..poplibs.tools import TOOLS
from ..spec.case import DENSE_DATA_SETS, Case
from ..spec.cells.declaration import INPUTS, Family
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Array, Arrays, Role, inputs_of, type_of
from . import integer
from .attention import normalise_keys, spread_decays
from .int8 import quantise_weights, to_integers
from .layouts import LAY_OUT
from .packing import given_inputs, valid_steps
from .variants import TWISTS

_PAST_THE_CLIP, _LARGEST_DRAWN = 1.5, 1000
_EXTREMES = np.array([200, 1, 30])
_FINISHERS: dict[Family, Callable[[Layer, Arrays, str, int, Arrays], None]] = {
    Family.STEPWISE: lambda layer, drawn, *_: quantise_weights(layer, drawn),
    Family.ATTENTION: lambda layer, drawn, *_: normalise_keys(layer, drawn),
    Family.INTEGER: integer.quantise,
}


def data_of(case: Case) -> Iterator[tuple[str, Arrays]]:
    for data in case.data_sets:
        yield data, generate(case.layer, data, case.data_seed, case.data_variant)


def generate(
    layer: Layer,
    name: str,
    seed: int,
    variants: Collection[str] = (),
    parameters: Arrays | None = None,
) -> Arrays:
    """The inputs as a kernel receives them.

    `parameters` are those that the caller will use instead. Integers are drawn for their scales.
    """
    if name == "poplibs":
        drawn = TOOLS[layer.cell].draw(layer, Stream(seed))
    else:
        stream = DENSE_DATA_SETS.index("scaled" if name == "sparse" else name)
        drawn = _scaled(layer, Stream([seed, stream]))
    drawn = {n: drawn[n] for n in (*inputs_of(layer), "lengths") if n in drawn}
    spread_decays(layer, drawn)
    if name == "cancelling":
        _cancel(layer, drawn)
    elif name == "extreme":
        _to_extremes(layer, drawn)
    if layer.variable_time_steps:
        drawn["lengths"] = np.array(layer.lengths)
    for variant, twist in TWISTS.items():
        if variant in variants:
            twist(layer, drawn)
    if name == "sparse":
        _thin_gradients(layer, drawn)
    if name != "poplibs":
        _reach_clips(layer, drawn)
    _FINISHERS[cell_of(layer).family](layer, drawn, name, seed, parameters or {})
    present = ((n, tensor) for n, tensor in inputs_of(layer).items() if n in drawn)
    inputs = {n: to_data_type(drawn[n], type_of(layer, tensor)) for n, tensor in present}
    if layer.has_lengths:
        inputs["lengths"] = drawn["lengths"]
    inputs = given_inputs(layer, inputs)
    for layout in LAY_OUT.keys() & variants:
        inputs = LAY_OUT[layout](layer, inputs)
    return inputs


def to_data_type(array: Array, data_type: str) -> Array:
    """Half as float16; float and bfloat16 as float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        if "int" in data_type:
            return to_integers(array, data_type)
        if data_type == "bfloat16":
            return round_nearest(np.array(array, np.float64, order="C"), BFLOAT16)
        return np.array(array, np.float16 if data_type == "half" else np.float32, order="C")


def all_rounded_to(arrays: Collection[Array], data_type: str) -> bool:
    return all(np.array_equal(to_data_type(a, data_type), a, equal_nan=True) for a in arrays)


def _scaled(layer: Layer, stream: Stream) -> Arrays:
    """Inputs within ±1 and weights within ±√(3 / fan-in), which keeps every gate sensitive."""
    drawn = {}
    for name, tensor in inputs_of(layer).items():
        only_result = tensor.slot is cell_of(layer).states[0] and not layer.output_all_sequence
        if tensor.role is not Role.FINAL or layer.final_state_gradients or only_result:
            limit = math.sqrt(3 / (tensor.fan_in or 3))
            span = None if tensor.backward else tensor.slot.span
            drawn[name] = stream.uniform(tensor.shape, *span or (-limit, limit))
    if layer.with_real_time_steps:
        drawn["lengths"] = stream.lengths(layer.batch_size, layer.sequence_size)
    return drawn


def _to_extremes(layer: Layer, drawn: Arrays) -> None:
    """Reveals an exp that overflows. Huge, ordinary and large steps take turns in each row."""
    cell = cell_of(layer)
    marked = [slot for slot in cell.sequences if slot.extreme and slot.when(layer)]
    slots = marked or cell.sequences[:1]
    places = np.add.outer(np.arange(layer.sequence_size), np.arange(layer.batch_size))
    for at, slot in enumerate(slots):
        sequence = drawn[slot.stem]
        # The inputs are out of step, or their products would overflow wherever one is huge.
        factor = _EXTREMES[(places + at) % 3].reshape(places.shape + (1,) * (sequence.ndim - 2))
        if cell.outline and slot.span:
            np.copyto(sequence, _nearer_end(sequence, *slot.span), where=factor > 1)
            continue
        if at:  # it may have too few elements to be sure of a large draw
            np.copyto(sequence, (sequence + np.sign(sequence)) / 2, where=factor > 1)
        sequence *= factor


def _nearer_end(values: Array, low: float, high: float) -> Array:
    """Moves each value just inside its range's nearer end, where rounding leaves it."""
    middle = (low + high) / 2
    inner = min(low + abs(low) / 128, middle), max(high - abs(high) / 128, middle)
    return np.where(values < middle, *inner)


def _reach_clips(layer: Layer, drawn: Arrays) -> None:
    """Every fourth unit starts from well past the clip. The others stay sensitive."""
    for name, tensor in inputs_of(layer).items():
        limit = getattr(layer, tensor.slot.reaches) if tensor.slot.reaches else 0
        if limit and name in drawn and not tensor.backward:
            some = drawn[name][..., ::4]
            some += np.copysign(min(_PAST_THE_CLIP * limit, _LARGEST_DRAWN), some)


def _cancel(layer: Layer, drawn: Arrays) -> None:
    """Two terms of ±128 that cancel: a narrow accumulator loses the digits between them."""
    drawn[cell_of(layer).sequences[0].stem][..., [0, -1]] = 8
    for name, tensor in inputs_of(layer).items():
        if tensor.slot.fan_in is INPUTS and not (tensor.level or tensor.slot.span):
            weights = np.moveaxis(drawn[name], tensor.slot.axes.index(INPUTS), 0)
            weights[0], weights[-1] = 16, -16


def _edge_positions(count: int) -> list[int]:
    """The first, the last, and both sides of an edge between blocks of any power of two."""
    edge = 1 << max(count * 2 // 3, 1).bit_length() - 1
    return [at for at in (0, edge - 1, edge, count - 1) if 0 <= at < count]


def _thin_gradients(layer: Layer, drawn: Arrays) -> None:
    """Gradients arrive at four steps of four rows, so a sum that loses one of them is far off."""
    lengths = drawn.get("lengths", np.full(layer.batch_size, layer.sequence_size))
    rows = np.flatnonzero(lengths)
    kept = np.zeros((layer.sequence_size, layer.batch_size), bool)
    for row in rows[_edge_positions(len(rows))]:
        kept[_edge_positions(int(lengths[row])), row] = True
    for name, tensor in inputs_of(layer).items():
        if tensor.backward and name in drawn:
            if tensor.per_step:  # the padding keeps its junk
                drawn[name][valid_steps(lengths, layer.sequence_size) & ~kept] = 0
            else:
                np.moveaxis(drawn[name], tensor.row_axis, 0)[~kept.any(axis=0)] = 0
