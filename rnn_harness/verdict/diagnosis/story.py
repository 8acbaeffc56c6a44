"""What a kernel may really have computed."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

from ...reference.sweep import Sweep
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays


class Story(NamedTuple):
    """A padded run, and the equations to judge it by."""

    layer: Layer
    data: str
    inputs: Arrays
    outputs: Arrays
    previous: "Story | None" = None  # the call before, in the same process
    sweep: type[Sweep] = Sweep

    def with_layer(self, **changes: Any) -> "Story":
        return self._replace(layer=replace(self.layer, **changes))

    def with_inputs(self, stems: Collection[str], change: Callable[[Array], Array]) -> "Story":
        """Change the named inputs, in every layer and direction."""
        changed = {n: change(a) for n, a in self.inputs.items() if stem_of(n) in stems}
        return self._replace(inputs=self.inputs | changed)

    def with_outputs(self, names: Collection[str], change: Callable[[Array], Array]) -> "Story":
        changed = {n: change(a) for n, a in self.outputs.items() if n in names}
        return self._replace(outputs=self.outputs | changed)


class Mistake(NamedTuple):
    text: str  # completes "matches if ..."
    retell: Callable[[Story], Story]
    typical_on: tuple[str, ...] = ()  # for a wider budget: the data sets that have to use it


def stem_of(name: str) -> str:
    """A tensor's name without its layer and direction."""
    stem, _, level = name.removesuffix("_reverse").rpartition("_l")
    return stem if level.isdigit() else name.removesuffix("_reverse")


def blocks_transposed(weights: Array) -> Array:
    """Each square gate block transposed, where the blocks are square."""
    rows, columns = weights.shape
    if columns % rows:
        return weights
    return weights.reshape(rows, -1, rows).transpose(2, 1, 0).reshape(rows, columns)
