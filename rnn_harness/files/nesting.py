"""Finds a layer's tensors in tuples, as a module returns them, and results that have no name."""

import math
import re
from itertools import groupby

from ..spec.layer import Layer, cell_of
from ..spec.tensors import Role, Shape, Tensor, having, inputs_of, outputs_of, tensors_of
from .entry_names import REFERENCE, UnnamedResult, is_parameter, widest
from .stored import FLOATS, Entries, Stored

_INDICES = re.compile(r"(^|\.)\d+(\.\d+)*$")
_SAYS_FIRST = re.compile(r"(^|[._])(hx|init|initial|in|inputs?|args|start|prev)($|[._])|[a-z]_?0$")
_SAYS_LAST = re.compile(r"final|last|out|new|next|result|_n$")
_SAYS_RESULT = re.compile(r"(^|[._])(out|outputs?|results?)($|[._])")
_SAYS_OUTPUT = re.compile(r"(.*[._])?(out|outputs?|results?)")
_SAYS_HOLDER = re.compile(r"(\w+_)?(out|outputs?|results?|states?|hidden|grads?)")


def is_numbered(label: str) -> bool:
    """Whether a label ends in an index, as the parts of a tuple do."""
    return bool(_INDICES.search(label))


def _container(label: str) -> str:
    return _INDICES.sub("", label)


def candidates(others: Entries) -> Entries:
    """The entries that may be results, rather than another module's parameters."""
    return {
        label: entry
        for label, entry in others.items()
        if entry.type in FLOATS and entry.shape
        if not (is_parameter(label) or REFERENCE.match(label))
    }


def like_gradients(layer: Layer, others: Entries) -> list[str]:
    """The labels that say "grad", and have the shape of one of the layer's weights."""
    shapes = {tuple(sorted(t.shape)) for t in inputs_of(layer).values() if t.matrix}
    gradients = (
        label for label in others if "grad" in label.lower() and not REFERENCE.match(label)
    )
    return [label for label in gradients if tuple(sorted(others[label].shape)) in shapes]


def _shapes(layer: Layer, tensor: Tensor, first: Stored) -> set[Shape]:
    """The shapes that a tensor may have in the file, given the layout of its first input."""
    if tensor.per_step:
        outer = first.shape[: -len(cell_of(layer).sequences[0].axes)]
        return {(*outer, *tensor.shape[2:])}
    return {tensor.shape, (1, *tensor.shape)}


def in_tuples(
    layer: Layer, entries: Entries, first: Stored, others: Entries, states_first: bool
) -> tuple[dict[str, str], list[str]]:
    """Our name for each label that lies as in (h, (h_n, c_n)) or (h_n, c_n); and the tuples whose
    states were guessed to be the last, or with `states_first` the first.
    """
    cell, tensors = cell_of(layer), tensors_of(widest(layer))
    output = [cell.output.stem]
    finals, initial = Role.FINAL.stems(cell), Role.INITIAL.stems(cell)
    numbered = (label for label in candidates(others) if is_numbered(label))
    tuples = {name: list(labels) for name, labels in groupby(numbered, _container)}

    def lies_as(labels: list[str], names: list[str]) -> bool:
        return len(labels) == len(names) and all(
            others[label].shape in _shapes(layer, tensors[name], first)
            for label, name in zip(labels, names, strict=True)
        )

    found: dict[str, str] = {}
    for name, labels in tuples.items():
        for names in (output + finals, output) if not _SAYS_FIRST.search(name.lower()) else ():
            found |= dict(zip(labels, names, strict=True)) if lies_as(labels, names) else {}
    known, guessed = {*entries, *found.values()}, []
    for name, labels in tuples.items():
        if not lies_as(labels, finals):
            continue
        if _SAYS_FIRST.search(name.lower()):
            found |= zip(labels, initial, strict=True)
        elif _SAYS_LAST.search(name.lower()):
            found |= zip(labels, finals, strict=True)
        elif known.issuperset(finals) and known.isdisjoint(initial):
            found |= zip(labels, initial, strict=True)
        elif known.issuperset(output):  # without that, nothing could show a wrong guess
            found |= zip(labels, initial if states_first else finals, strict=True)
            guessed.append(name)
    return found, guessed


def require_named_results(
    layer: Layer, entries: Entries, first: Stored | None, others: Entries, judged: bool
) -> None:
    """Refuses what looks like a result but has no name, or the device would answer for it."""
    kinds = outputs_of(widest(layer))
    absent = [n for n, t in kinds.items() if not (t.trace or t.backward or n in entries)]
    finals = [tensor for tensor in kinds.values() if tensor.role is Role.FINAL]
    stacked = {(len(finals), *one, *t.shape) for t in finals[1:] for one in ((), (1,))}
    suspects = _like_results(layer, first, candidates(others), by_name=not judged)
    if judged:  # accept_outputs sees to the rest
        suspects = [n for n in suspects if is_numbered(n) or others[n].shape in stacked]
    elif first:  # lists of numbers are no arrays, and gradients may go by their parameters' names
        suspects += like_gradients(layer, others)
        suspects += [n for n in others if is_numbered(n) and _SAYS_OUTPUT.fullmatch(_container(n))]
    pickled = [n for n, e in others.items() if e.type == "object" and _SAYS_HOLDER.fullmatch(n)]
    for label in (*suspects, *pickled) if absent or not judged else ():
        if label in pickled:
            others[label].require_numbers()
        inputs = [*having(layer, Role.SEQUENCE), *Role.INITIAL.stems(cell_of(layer))]
        raise UnnamedResult(label, inputs, absent)


def _like_results(
    layer: Layer, first: Stored | None, possible: Entries, by_name: bool
) -> list[str]:
    """The labels of what looks like an output or a state, in whatever layout."""
    cell, kinds = cell_of(layer), outputs_of(widest(layer))
    output, inner = kinds[cell.output.stem], len(cell.output.axes)
    finals = [tensor for tensor in kinds.values() if tensor.role is Role.FINAL]
    width = inputs_of(layer)[cell.sequences[0].stem].shape[2:]

    def is_result(label: str, shape: Shape) -> bool:
        name = _container(label).lower()
        if is_numbered(label) and name.rpartition(".")[2] in kinds:
            return True
        as_wide = len(shape) > inner and shape[-inner:] == output.shape[2:]
        if by_name and as_wide and _SAYS_RESULT.search(name):
            return True
        if not first:  # so only an entry that looks like it can give the steps and rows
            inputs = (e.shape for other, e in possible.items() if other != label)
            return as_wide and (*shape[:-inner], *width) in inputs and len(shape) == 2 + inner
        (whole,) = _shapes(layer, output, first)
        rows = {layer.batch_size, *whole[:-inner]}  # the file may be batch-first
        states = {(n, *t.row_shape) for t in finals for n in rows}
        same_axes = sorted(n for n in shape if n > 1) == sorted(n for n in whole if n > 1)
        flattened = by_name and math.prod(shape) == math.prod(whole)
        return (
            flattened
            or (same_axes and len(shape) > 1)
            or any(shape[-len(s) :] == s for s in states)
        )

    return [label for label, entry in possible.items() if is_result(label, entry.shape)]
