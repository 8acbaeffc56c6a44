"""The units that are paired: one direction of a checkpoint's layer, and one of a node."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ...data.conventions import TORCH_GATES, TORCH_PARAMETERS, TORCH_PROJECTION
from ...files.archive import open_archive
from ...files.stored import Entries
from ...files.torch_names import (
    cell_by_shapes,
    require_plain_parameters,
    torch_prefixes,
)
from ...files.value_types import read_values
from ...reference.stepwise.int8 import WEIGHTS, Weights
from ...spec.errors import BadInput
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays, Name, Role, Shape, having, suffixes
from ...spec.words import printable, some_of
from ..kernel_forms import with_gates_in

MATRICES = ("w_x", "w_h", "w_p")
TORCH_NAMES = TORCH_PARAMETERS | TORCH_PROJECTION
_OURS = {theirs: ours for ours, theirs in TORCH_NAMES.items()}


@dataclass(eq=False, kw_only=True)
class Direction:
    cell: str  # empty if the shapes suit none of PyTorch's
    reverse: bool
    parameters: Arrays  # by stem, with the gates in PyTorch's order

    @cached_property
    def form(self) -> tuple[str, dict[str, Shape]]:
        """What two directions must share before their values are worth comparing."""
        return self.cell, {s: a.shape for s, a in self.parameters.items() if s in MATRICES}


@dataclass(eq=False, kw_only=True)
class LayerDirection(Direction):
    module: str  # its prefix in the state dict
    level: int
    name: str  # such as encoder.gru[1] reverse


@dataclass(eq=False, kw_only=True)
class NodeDirection(Direction):
    layer: Layer
    steps: Arrays = field(default_factory=dict)  # between the values of a quantised matrix


def directions_of(layer: Layer, inputs: Arrays) -> Iterator[NodeDirection]:
    """A node's, with any quantised weights as the numbers that they stand for."""
    inputs = with_gates_in(TORCH_GATES[layer.cell], layer, inputs)
    for side, suffix in enumerate(suffixes(layer)[0]):
        tensors = having(layer, Role.PARAMETER).values()
        parameters = {t.stem: inputs[t.name] for t in tensors if t.suffix == suffix}
        steps = {}
        for stem in WEIGHTS if layer.int8 else ():
            weights = Weights.among(parameters, stem)
            parameters = {s: a for s, a in parameters.items() if not s.startswith(stem)}
            parameters[stem], steps[stem] = weights.real, np.abs(weights.scale)
        reverse = layer.reverse or side > 0
        yield NodeDirection(
            cell=layer.cell, reverse=reverse, parameters=parameters, layer=layer, steps=steps
        )


def read_layers(path: str, modules: Sequence[str] = ()) -> list[LayerDirection]:
    """Every direction in the checkpoint, or those within these modules, in its own order."""
    try:
        with open_archive(path, skip_objects=True) as archive:
            prefixes = _chosen(archive.entries, modules)
            return [each for prefix in prefixes for each in _of_module(archive.entries, prefix)]
    except BadInput as problem:
        raise BadInput(f"--original {path}: {problem}") from None


def _chosen(entries: Entries, modules: Sequence[str]) -> list[str]:
    def first_place(prefix: str) -> int:
        return next(at for at, name in enumerate(entries) if name.startswith(prefix))

    prefixes = sorted(torch_prefixes(entries), key=first_place)
    if not prefixes:
        raise BadInput(
            "it has no RNN, LSTM or GRU, nor a cell of one: no entry is named like weight_hh_l0 "
            f"or weight_hh. It has {some_of(list(entries))}; give the model's state_dict"
        )
    starts = tuple(module.removesuffix(".") + "." for module in modules)
    for module, start in zip(modules, starts, strict=True):
        if not any(prefix.startswith(start) for prefix in prefixes):
            has = some_of([_label(prefix) for prefix in prefixes])
            raise BadInput(f"--module {module} holds no recurrent layer; it has {has}")
    return [prefix for prefix in prefixes if prefix.startswith(starts or "")]


def _label(prefix: str, cell: str = "") -> str:
    """A bare layer's state dict has no prefix."""
    return printable(prefix.removesuffix(".")) or cell.upper() or "one without a name"


def _of_module(entries: Entries, prefix: str) -> Iterator[LayerDirection]:
    require_plain_parameters(entries, prefix)
    cell = cell_by_shapes(entries, prefix) or ""
    places: dict[tuple[int, bool], Arrays] = {} if cell else {(0, False): {}}
    for label, entry in entries.items() if cell else ():
        theirs, level, reverse = Name.parse(label.removeprefix(prefix))
        if label.startswith(prefix) and theirs in _OURS:
            entry.require_numbers()
            # A view, so that weights which the checkpoint stores once stay in one place.
            places.setdefault((level or 0, reverse), {})[_OURS[theirs]] = read_values(entry, True).T
    stacked = any(level for level, _ in places)
    for (level, reverse), parameters in sorted(places.items()):
        name = _label(prefix, cell) + (f"[{level}]" if stacked else "")
        name += " reverse" if reverse else ""
        if cell and not _is_whole(cell, parameters):
            raise BadInput(
                f"{name} lacks weight_ih or weight_hh, or its shapes clash; give a whole state_dict"
            )
        yield LayerDirection(
            cell=cell, reverse=reverse, parameters=parameters, module=prefix, level=level, name=name
        )


def _is_whole(cell: str, parameters: Arrays) -> bool:
    shapes = {stem: array.shape for stem, array in parameters.items()}
    if not all(len(shapes.get(stem, ())) == 2 and all(shapes[stem]) for stem in WEIGHTS):
        return False
    (outputs, blocks), gates = shapes["w_h"], len(TORCH_GATES[cell]) or 1
    wanted = {"w_x": (shapes["w_x"][0], blocks), "b": (blocks,), "b_h": (blocks,)}
    projected = cell == "lstm" and "w_p" in shapes
    units = blocks // gates if projected else outputs
    wanted |= {"w_h": (outputs, gates * units)} | ({"w_p": (units, outputs)} if projected else {})
    return shapes.items() <= wanted.items()


def gate_blocks(direction: Direction, stem: str) -> Array:
    """A parameter as (gates, rows, units). A bias has one row, and is zero if it is absent."""
    gates = 1 if stem == "w_p" else len(TORCH_GATES[direction.cell]) or 1
    absent = np.zeros(direction.parameters["w_h"].shape[1])
    array = np.atleast_2d(direction.parameters.get(stem, absent))
    return array.reshape(len(array), gates, -1).swapaxes(0, 1)
