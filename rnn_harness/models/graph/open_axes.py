"""Tells which of the axes that a file leaves open count rows, and which steps or samples."""

from collections.abc import Mapping, Sequence

from ...spec.tensors import Arrays, Shape
from .structure import Graph

ROWS, WIDTH = "rows", "width"
_ROW_NAMES = "b", "n", "rows"  # or any with "batch"

Axes = Mapping[str, Sequence[int | str]]  # for each input: every axis' size, or else ROWS or WIDTH


def likely_axes(graph: Graph, states: Sequence[str], seen: Arrays) -> Axes:
    """Of the inputs that are no states. `seen` is a real frame, if there is one."""
    shapes = (graph.ports[name].shape or () for name in states)
    shared = [axis for shape in shapes for axis in shape if not isinstance(axis, int)]
    found: dict[str, Sequence[int | str]] = {}
    for name in (name for name in graph.inputs if name not in states):
        if (shape := graph.ports[name].shape) is None:
            found[name] = seen[name].shape if name in seen else [WIDTH]
            continue
        labels = {at: str(a).lower() for at, a in enumerate(shape) if not isinstance(a, int)}
        rows = [at for at, label in labels.items() if label in _ROW_NAMES or "batch" in label]
        rows = rows or [at for at in labels if shape[at] and shape[at] in shared]
        if not rows and (len(labels) > 1 or shared or 0 in labels):
            rows = list(labels)[:1]
        found[name] = [
            axis if isinstance(axis, int) else ROWS if at in rows else WIDTH
            for at, axis in enumerate(shape)
        ]
    return found


def swapped(axes: Axes) -> Axes:
    """With the other reading of each input that may be a sequence."""
    other: dict[int | str, str] = {ROWS: WIDTH, WIDTH: ROWS}
    return {
        name: [other.get(axis, axis) for axis in own] if len(own) > 2 or WIDTH in own else own
        for name, own in axes.items()
    }


def shapes_of(axes: Axes, rows: int, width: int) -> dict[str, Shape]:
    sizes: dict[int | str, int] = {ROWS: rows, WIDTH: width}
    return {name: tuple(sizes.get(a) or int(a) for a in own) for name, own in axes.items()}
