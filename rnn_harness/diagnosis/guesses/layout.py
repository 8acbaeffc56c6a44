"""Mistakes about where elements lie: strides, the order of the axes, and that of the directions."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...data.packing import padded_inputs
from ...spec.cells.declaration import INPUTS
from ...spec.findings import Finding, Kind
from ...spec.layer import cell_of
from ...spec.tensors import Array, Role, having, inputs_of, tensors_of
from ..hypothesis import Change, Guess, Hypothesis, Revise, Symptom, of_tensors


def layout_guesses(symptom: Symptom) -> Iterator[Guess]:
    layer = symptom.layer
    yield from stride_guesses(symptom)
    if layer.batch_size > 1 and layer.sequence_size > 1:
        yield from _batch_major(symptom)
    if not symptom.tensor.backward:
        yield from _batch_first(symptom)
    if layer.bidirectional:
        yield from _directions(symptom)
    if layer.num_layers * layer.directions > 1:
        yield from _stacked_states(symptom)


# Strides


def stride_guesses(symptom: Symptom) -> Iterator[Guess]:
    """Strides ignored for one input, a role's inputs, a parameter in every layer, or all."""
    given, kinds = symptom.call.given, inputs_of(symptom.layer)
    # After a right forward pass, only the gradients that come in are still to be read.
    names = [n for n, t in kinds.items() if n in given and t.backward == symptom.tensor.backward]
    if "lengths" in given and not symptom.tensor.backward:
        names.append("lengths")
    tried = set()
    readings: dict[Kind, Change] = {
        "strides-ignored": _as_if_contiguous,
        "memory-order": _in_memory_order,
    }
    for kind, read in readings.items():
        spaced = (name for name in names if not given[name].flags.c_contiguous)
        misread = {name: read(given[name]).tobytes() for name in spaced}
        misread = {name: raw for name, raw in misread.items() if raw != given[name].tobytes()}
        groups: dict[object, list[str]] = {}
        for name in misread:
            kind_of = kinds.get(name)
            shared = (("stem", kind_of.stem), kind_of.role, "floats") if kind_of else ()
            for key in (name, *shared, "all"):
                groups.setdefault(key, []).append(name)
        for group in groups.values():
            # Without gaps, the two readings are the same.
            if (reading := tuple((name, hash(misread[name])) for name in group)) not in tried:
                tried.add(reading)
                mistake = Finding(kind, group[0] if len(group) == 1 else "", tensors=group)
                yield Guess(mistake, partial(_misread, group, read))


def _as_if_contiguous(array: Array) -> Array:
    """Returns the elements that follow the array's first in memory, and zeros past its buffer."""
    owner = array
    while isinstance(base := _base_of(owner), np.ndarray):
        owner = base
    memory = owner.ravel(order="K").view(array.dtype)
    start = (array.ctypes.data - owner.ctypes.data) // array.itemsize
    found = memory[start : start + array.size]
    return np.pad(found, (0, array.size - len(found))).reshape(array.shape)


def _base_of(array: Array) -> object:
    """A view with strides of its own choosing holds its base through a wrapper."""
    base = array.base
    return base if isinstance(base, np.ndarray) else getattr(base, "base", None)


def _in_memory_order(array: Array) -> Array:
    return array.ravel(order="K").reshape(array.shape)


def _misread(names: list[str], read: Change, hypothesis: Hypothesis) -> Hypothesis:
    names = [name for name in names if name in hypothesis.given]
    misread = {name: read(hypothesis.given[name]) for name in names}
    padded = padded_inputs(hypothesis.layer, hypothesis.given | misread)
    if "lengths" in names:  # what lies in the gaps may exceed the sequence
        padded["lengths"] = np.clip(padded["lengths"], 0, hypothesis.layer.sequence_size)
    return hypothesis.with_values({name: padded[name] for name in names})


# Batch and time


def _ends(symptom: Symptom) -> tuple[str, str]:
    """The sequence that this pass takes in, and the one that it gives out."""
    cell, backward = cell_of(symptom.layer), symptom.tensor.backward
    x, h = Role.SEQUENCE.stem(cell.sequences[0], backward), Role.OUTPUT.stem(cell.output, backward)
    return (h, x) if backward else (x, h)


def _batch_major(symptom: Symptom) -> Iterator[Guess]:
    steps, rows = symptom.layer.sequence_size, symptom.layer.batch_size

    def swap(sequence: Array) -> Array:
        return sequence.reshape(rows, steps, -1).swapaxes(0, 1)

    def swap_back(sequence: Array) -> Array:
        return sequence.swapaxes(0, 1).reshape(steps, rows, -1)

    source, result = _ends(symptom)
    for names in ([source], [source, result], [result]):
        for change in (swap,) if steps == rows else (swap, swap_back):
            # Swapping back reads a batch-first sequence's memory as if it were time-major.
            ignored = symptom.layer.batch_first and (change is swap_back or steps == rows)
            mistake = Finding("time-major" if ignored else "batch-major", " and ".join(names))
            yield of_tensors(mistake, names, change)


def _batch_first(symptom: Symptom) -> Iterator[Guess]:
    """Batch and time taken for each other, if no input fixes the rows. _batch_major has S = B."""
    layer, kinds = symptom.layer, tensors_of(symptom.layer)
    by_row = {"lengths", *having(layer, Role.INITIAL)} & symptom.call.inputs.keys()
    if by_row or not symptom.tensor.per_step or layer.sequence_size == layer.batch_size:
        return
    sequences = [name for name, kind in kinds.items() if kind.per_step]

    def turned(call: Hypothesis) -> Hypothesis:
        call = call._replace(outputs={n: a for n, a in call.outputs.items() if n in sequences})
        call = call.with_layer(sequence_size=layer.batch_size, batch_size=layer.sequence_size)
        return call.with_tensors(sequences, lambda sequence: sequence.swapaxes(0, 1))

    yield Guess(Finding("batch-first-ignored" if layer.batch_first else "batch-first"), turned)


# Directions and layers


def _directions(symptom: Symptom) -> Iterator[Guess]:
    layer = symptom.layer
    name = Role.OUTPUT.stem(cell_of(layer).output, symptom.tensor.backward)
    sizes = {"S": layer.sequence_size, "B": layer.batch_size, "D": 2, "O": layer._output_width}

    def laid_out_as(axes: str) -> Revise:
        def undo(h: Array) -> Array:
            found = h.reshape([sizes[axis] for axis in axes])
            return found.transpose([axes.index(axis) for axis in sizes]).reshape(h.shape)

        return lambda call: call.with_tensors([name], undo)

    if not symptom.tensor.backward:
        swap = partial(np.roll, shift=layer._output_width, axis=-1)
        yield of_tensors(Finding("directions-swapped"), [name], swap)
    yield Guess(Finding("interleaved", name), laid_out_as("SBOD"))
    for axes in ("SDBO", "DSBO"):
        yield Guess(Finding("directions-apart", name, axes=list(axes)), laid_out_as(axes))
    if layer.num_layers > 1 and not symptom.tensor.backward:
        yield Guess(Finding("interleaved", "what each layer passes on"), _fed_interleaved)
        mistake = Finding("interleaved", f"every layer's {name}")
        yield Guess(mistake, lambda hypothesis: _fed_interleaved(laid_out_as("SBOD")(hypothesis)))


def _fed_interleaved(hypothesis: Hypothesis) -> Hypothesis:
    """Interleaved inputs to an upper layer are the same as reordered rows of its weights."""
    parameters = having(hypothesis.layer, Role.PARAMETER).items()
    fed = (n for n, t in parameters if t.level and t.matrix and t.slot.fan_in is INPUTS)
    upper = {name: hypothesis.inputs[name] for name in fed}
    met = {name: np.concatenate([w[0::2], w[1::2]]) for name, w in upper.items()}
    return hypothesis.with_values(met)


def _stacked_states(symptom: Symptom) -> Iterator[Guess]:
    hypothesis, tensor, layer = symptom.call, symptom.tensor, symptom.layer
    kinds = tensors_of(layer).items()
    ends = (Role.INITIAL, Role.FINAL)
    states = [n for n, t in kinds if t.role in ends and t.backward == tensor.backward]
    taken = [name for name in states if name in hypothesis.inputs]
    returned = [name for name in states if name in hypothesis.outputs]

    def batch_first(state: Array) -> Array:
        return state.reshape(layer.batch_size, len(state), *state.shape[2:]).swapaxes(0, 1)

    def by_direction(state: Array) -> Array:
        return state.reshape(2, layer.num_layers, -1).swapaxes(0, 1).reshape(state.shape)

    # Taking them in is judged by the first tensor, and giving them out by the states themselves.
    groups = [taken, returned, taken + returned] if tensor.role in ends else [taken]
    for names in filter(None, groups) if layer.batch_size > 1 else ():
        kind = "batch-first-states" if layer.batch_first else "states-batch-first"
        yield of_tensors(Finding(kind, tensors=names), names, batch_first)
    if tensor.role in ends and layer.bidirectional and layer.num_layers > 1:
        yield of_tensors(Finding("states-by-direction", tensor.name), [tensor.name], by_direction)
