"""Works out the layer that a set of arrays belongs to."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from ..reference.stepwise.int8 import QUANTISERS, SCALE, WEIGHTS
from ..spec.cells import cell_named
from ..spec.cells.declaration import INPUTS, UNITS, UNPROJECTED, CellSpec
from ..spec.cells.integer import FULL
from ..spec.errors import BadInput
from ..spec.layer import MAX_SIZE, Layer, layer_options, omittable
from ..spec.options import flag_of
from ..spec.own_cells.outline import size_of
from ..spec.tensors import Array, Name, Role
from ..spec.values import spell
from .stored import Entries


def checked_settings(saved: Mapping[str, Any]) -> dict[str, Any]:
    """A file's description of its layer, which someone may have edited."""
    defaults = {field.name: field.default for field in fields(Layer)}
    for name, value in saved.items():
        if name not in defaults:
            raise BadInput(f"the layer's description has no setting {name!r}; remove it")
        default = defaults[name]
        kinds: Any = {tuple: list, float: (int, float), type(None): (str, type(None))}
        item = int if name in ("variable_time_steps", "cuts") else str
        if not isinstance(value, kinds.get(type(default), type(default))) or (
            isinstance(value, list) and not all(isinstance(each, item) for each in value)
        ):
            raise BadInput(
                f"the layer's description has {name} = {value!r}; expected the like of {default!r}"
            )
    return {name: tuple(v) if isinstance(v, list) else v for name, v in saved.items()}


def layer_for(
    cell: str, arrays: Entries, flags: Mapping[str, Any], saved: Mapping[str, Any]
) -> Layer:
    """The arrays decide what they can; then come the flags, and then the file's own settings."""
    settings = {**saved, **flags, "cell": cell}
    if "data_type" in flags and saved.get("accumulators_type") == saved.get("data_type"):
        settings["accumulators_type"] = flags.get("accumulators_type", "")
    declared = cell_named(cell)
    first = declared.sequences[0].stem
    if declared.belongs_to("projecting"):
        facts = _from_weights(declared, arrays, settings, flags)
    elif declared.settings_from:
        facts = declared.settings_from({name: array.shape for name, array in arrays.items()})
    else:
        facts = _from_shapes(declared, arrays)
    if "int8" in layer_options(cell):
        facts |= _from_scales(arrays, settings)
    if first in arrays:
        facts |= _from_sequences(declared, arrays, settings, flags)
    elif "sequence_size" not in settings:
        raise BadInput(
            f"it has weights but no {first}; give --sequence-size, and inputs will be drawn"
        )
    for name, fact in facts.items():
        if flags.get(name, fact) != fact:
            raise BadInput(
                f"{flag_of(name)} is {spell(flags[name])}, but the arrays give {spell(fact)}; "
                "drop the flag"
            )
    output, final = declared.output.stem, Role.FINAL.stem(declared.states[0])
    settings.setdefault("phase", _phase(declared, arrays, output in arrays or final in arrays))
    if "output_all_sequence" in layer_options(cell):
        settings.setdefault("output_all_sequence", output in arrays or final not in arrays)
    settings["omit"] = ()
    layer = Layer(**settings | facts)
    absent = set(omittable(layer)) - arrays.keys()
    if first not in arrays:  # the states will be drawn with it
        absent -= set(Role.INITIAL.stems(declared))
    return replace(layer, omit=(*absent, *flags.get("omit", ())))


def _axes(arrays: Entries, name: str, axes: str) -> tuple[int, ...]:
    if name not in arrays:
        raise BadInput(
            f"it has no {name}; it has {', '.join(arrays)}. "
            "Expected names such as x, w_x, w_h, b and h0, or PyTorch's"
        )
    if len(arrays[name].shape) != axes.count(",") + 1:
        raise BadInput(f"{name} has shape {arrays[name].shape}; expected ({axes})")
    return arrays[name].shape


def _stack(stem: str, arrays: Entries) -> dict[str, Any]:
    """The levels and directions, from the suffixes that one parameter has."""
    places = [name for name in map(Name.parse, arrays) if name.stem == stem]
    return {
        "num_layers": 1 + max(name.level or 0 for name in places if not name.reverse),
        "bidirectional": Name(stem, None, True) in places,
    }


def _from_shapes(cell: CellSpec, arrays: Entries) -> dict[str, Any]:
    """Each size, from the first axis that leaves only that one open."""
    slots = {slot.stem: slot for slot in (*cell.sequences, *cell.parameters)}
    slots |= {Role.INITIAL.stem(slot): slot for slot in cell.states}
    seen = [
        pair
        for name, slot in slots.items()
        if name in arrays
        for pair in zip(slot.axes[::-1], arrays[name].shape[::-1], strict=False)
    ]
    sizes: dict[str, int] = {}
    named = {INPUTS.symbol: "input_size", UNITS.symbol: "output_size"}
    for axis, size in seen * 2:
        if len(symbols := [each for each in named.keys() - sizes if each in axis.symbol]) == 1:
            sizes[symbols[0]] = _solved(axis.symbol, size, symbols[0], sizes)
    facts = {named[symbol]: size for symbol, size in sizes.items()}
    stems = [slot.stem for slot in cell.parameters if slot.stem in arrays]
    return facts | (_stack(stems[0], arrays) if stems else {})


def _solved(axis: str, size: int, symbol: str, known: Mapping[str, int]) -> int:
    """The least value of the symbol at which the axis is that long."""
    values = range(min(size, MAX_SIZE))
    return bisect_left(values, size, lo=1, key=lambda n: size_of(axis, {**known, symbol: n}))


def _from_weights(
    cell: CellSpec, arrays: Entries, settings: Mapping[str, Any], flags: Mapping[str, Any]
) -> dict[str, Any]:
    """The sizes of a cell that starts from x·w_x + h·w_h, and may be given the first product."""
    (recurrent, *_), (entering, *_) = cell.weights_from(UNITS), cell.weights_from(INPUTS)
    axes = {slot.stem: ", ".join(axis.symbol for axis in slot.axes) for slot in cell.parameters}
    width, blocks = _axes(arrays, recurrent, axes[recurrent])
    facts, units = _stack(recurrent, arrays), width
    for slot in (slot for slot in cell.parameters if slot.switches and slot.stem in arrays):
        if slot.fan_in is UNPROJECTED:
            units, facts[slot.switches[0]] = _axes(arrays, slot.stem, "O, P")
        elif not any(map(settings.get, slot.switches)):
            facts[min(slot.switches, key=flags.__contains__)] = True  # one not typed as false
    if blocks != (expected := max(1, len(cell.gates)) * units):
        absent = (slot for slot in cell.parameters if slot.stem not in arrays)
        may_project = blocks > expected and any(slot.fan_in is UNPROJECTED for slot in absent)
        raise BadInput(
            f"{recurrent} has shape {(width, blocks)}; expected {(width, expected)} for the "
            f"{cell.name} command (rnn has 1 gate block, gru 3 and lstm 4)"
            + (". With a projection, add w_p" if may_project else "")
        )
    facts |= {"output_size": units, "no_input_weights": entering not in arrays}
    if entering in arrays:
        facts["input_size"] = _axes(arrays, entering, axes[entering])[0]
    return facts


def _from_scales(arrays: Entries, settings: Mapping[str, Any]) -> dict[str, Any]:
    """All of an int8 layer's settings but its quantiser, which no array shows."""
    matrix, scale = WEIGHTS[-1], SCALE.format(WEIGHTS[-1])
    if scale not in arrays and settings.get("int8"):
        raise BadInput(f"--int8 needs quantised weights; add {scale}, or drop the flag")
    if scale not in arrays or settings.get("int8") == FULL:
        return {}
    if not settings.get("int8"):
        raise BadInput(
            f"it has {scale}, so its weights are quantised; add --int8 {' or '.join(QUANTISERS)}"
        )
    facts = {"weight_scales": "channel" if math.prod(arrays[scale].shape) > 1 else "tensor"}
    stored = arrays[matrix].type
    return facts | ({"weight_type": stored} if stored in ("int8", "uint8") else {})


def _from_sequences(
    cell: CellSpec, arrays: Entries, settings: Mapping[str, Any], flags: Mapping[str, Any]
) -> dict[str, Any]:
    first = cell.sequences[0].stem
    own = ", ".join(axis.symbol for axis in cell.sequences[0].axes)
    facts: dict[str, Any] = {"packed": "offsets" in arrays, "with_real_time_steps": False}
    facts |= {name: slot.stem in arrays for slot in cell.sequences for name in slot.switches}
    if "offsets" in arrays:
        offsets = whole_numbers(arrays, "offsets", "B+1")
        rows = _axes(arrays, first, f"rows, {own}")[0]
        lengths = np.diff(offsets)
        if not lengths.size or offsets[0] != 0 or offsets[-1] != rows or lengths.min() < 0:
            raise BadInput(f"offsets must rise from 0 to {rows}, the number of rows of {first}")
        steps, batch = max(int(lengths.max()), settings.get("sequence_size", 1)), len(lengths)
    else:
        if len(shape := arrays[first].shape) == 1 + len(cell.sequences[0].axes):
            raise BadInput(
                f"{first} has shape {shape}; expected (S, B, {own}). For a PackedSequence's data, "
                "add its batch_sizes and sorted_indices; for one step or one row, add that axis"
            )
        if settings.get("batch_first"):
            batch, steps, *_ = _axes(arrays, first, f"B, S, {own}")
        else:
            steps, batch, *_ = _axes(arrays, first, f"S, B, {own}")
        lengths = whole_numbers(arrays, "lengths", "B") if "lengths" in arrays else np.zeros(0, int)
        if "lengths" in arrays and len(lengths) != batch:
            raise BadInput(f"lengths has shape {lengths.shape}; expected {(batch,)}")
    facts |= {"sequence_size": steps, "batch_size": batch}
    given = flags.get("variable_time_steps", ())
    if given and not lengths.size:
        return facts
    if flags.get("with_real_time_steps") and lengths.size:  # the flag of the run that was saved
        del facts["with_real_time_steps"]
        return facts | {"variable_time_steps": ()}
    comparable = given and len(given) in (1, batch)
    same = comparable and (np.minimum(given, steps) == np.minimum(lengths, steps)).all()
    return facts | {"variable_time_steps": given if same else tuple(lengths.tolist())}


def whole_numbers(arrays: Entries, name: str, axes: str) -> Array:
    _axes(arrays, name, axes)
    if arrays[name].shape[0] > MAX_SIZE + 1:
        raise BadInput(f"{name} has shape {arrays[name].shape}; the limit is {MAX_SIZE:,} rows")
    array = arrays[name].read()
    if not (np.isfinite(array).all() and (array >= 0).all() and (array % 1 == 0).all()):
        raise BadInput(f"{name} must hold whole numbers from 0 up")
    return np.asarray(np.minimum(array.astype(np.float64), 2**32), np.int64)


def _phase(cell: CellSpec, arrays: Entries, has_results: bool) -> str:
    """The phase that the file's gradients imply, so that none goes unjudged for want of a flag."""
    stems = {Name.parse(name).stem for name in arrays}
    if stems.intersection(Role.PARAMETER.stems(cell, True)):
        return "all"
    if arrays.keys() & {*Role.SEQUENCE.stems(cell, True), *Role.INITIAL.stems(cell, True)}:
        return "bwd"
    incoming = "dy", *Role.FINAL.stems(cell, True)
    return "all" if arrays.keys() & incoming and not has_results else "fwd"
