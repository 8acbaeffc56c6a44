"""What a kernel may really have computed."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

from ...reference.sweep import Sweep
from ...spec.findings import Finding
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays, Name

Change = Callable[[Array], Array]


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

    def with_inputs(self, stems: Collection[str], change: Change) -> "Story":
        """Change the named inputs, in every layer and direction."""
        changed = {n: change(a) for n, a in self.inputs.items() if Name.parse(n).stem in stems}
        return self._replace(inputs=self.inputs | changed)

    def with_outputs(self, names: Collection[str], change: Change) -> "Story":
        changed = {n: change(a) for n, a in self.outputs.items() if n in names}
        return self._replace(outputs=self.outputs | changed)


class Guess(NamedTuple):
    mistake: Finding
    retell: Callable[[Story], Story]
    typical_on: tuple[str, ...] = ()  # for a wider budget: the data sets that have to use it


def of_settings(mistake: Finding, **changes: Any) -> Guess:
    return Guess(mistake, lambda story: story.with_layer(**changes))


def of_inputs(mistake: Finding, stems: Collection[str], change: Change) -> Guess:
    return Guess(mistake, lambda story: story.with_inputs(stems, change))


def of_output(mistake: Finding, name: str, undo: Change) -> Guess:
    return Guess(mistake, lambda story: story.with_outputs([name], undo))


def blocks_transposed(weights: Array) -> Array:
    """Each square gate block transposed, where the blocks are square."""
    rows, columns = weights.shape
    if columns % rows:
        return weights
    return weights.reshape(rows, -1, rows).transpose(2, 1, 0).reshape(rows, columns)
