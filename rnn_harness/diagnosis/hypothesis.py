"""What a kernel may really have computed."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ..reference.stepwise.network import first_tape
from ..reference.tape.overrides import Override
from ..reference.tape.tape import Tape
from ..spec.cells.declaration import UNITS
from ..spec.findings import Finding
from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, Name, Tensor
from ..verdict.expected import equations_of

Change = Callable[[Array], Array]
Fate = Literal["zero", "initial", "half", "bfloat16", "no-gradient"]


class Seams(NamedTuple):
    """What befalls some states between one step and the next."""

    after: Array  # (S, B, directions): marks the steps that a seam follows
    states: tuple[str, ...]
    fate: Fate
    shown: bool = False  # the step's own result has met that fate too


class Chunks(NamedTuple):
    """The reverse direction turns only the chunks round, or only the steps inside each."""

    size: int
    inside: bool


class Hypothesis(NamedTuple):
    """A padded run, and the equations to judge it by."""

    layer: Layer
    data: str
    inputs: Arrays
    outputs: Arrays
    given: Arrays  # the inputs as the kernel got them: packed, and with their strides
    call: int  # its place among the kernel's calls
    previous: "Hypothesis | None" = None  # the call before, in the same process
    unwritten: Array | None = None  # elements of the wrong tensor that are not held against it
    # These change the equations from within; insides.py carries them out.
    overrides: tuple[Override, ...] = ()
    seams: Seams | None = None
    chunks: Chunks | None = None
    in_place: int = 0  # the number of units that are updated at once
    quantiser: Mapping[str, Any] = {}  # the fields in which it differs from the declared one
    sweep: "Callable[[Hypothesis], Arrays] | None" = (
        None  # gives the values, for a cell without a tape
    )

    @property
    def lengths(self) -> Array:
        full = np.full(self.layer.batch_size, self.layer.sequence_size)
        return self.inputs.get("lengths", full)

    @property
    def tape(self) -> Tape:
        """With the names and paths that overrides can use."""
        return first_tape(equations_of(self.layer), self.inputs)

    def with_overrides(self, *overrides: Override) -> "Hypothesis":
        return self._replace(overrides=self.overrides + overrides)

    def earlier(self) -> "Iterator[Hypothesis]":
        """The calls before, the latest first."""
        hypothesis = self.previous
        while hypothesis:
            yield hypothesis
            hypothesis = hypothesis.previous

    def with_layer(self, **changes: Any) -> "Hypothesis":
        return self._replace(layer=replace(self.layer, **changes))

    def with_inputs(self, stems: Collection[str], change: Change) -> "Hypothesis":
        """Change the named inputs, in every layer and direction."""
        changed = {n: change(a) for n, a in self.inputs.items() if Name.parse(n).stem in stems}
        return self._replace(inputs=self.inputs | changed)

    def with_outputs(self, names: Collection[str], change: Change) -> "Hypothesis":
        changed = {n: change(a) for n, a in self.outputs.items() if n in names}
        return self._replace(outputs=self.outputs | changed)


Retell = Callable[[Hypothesis], Hypothesis]


class Clue(NamedTuple):
    """The first wrong tensor, in the run that shows most about it."""

    hypothesis: Hypothesis
    tensor: Tensor
    share: Array  # error / budget
    error: float  # the largest, as a share of the largest expected value

    @property
    def wrong(self) -> Array:
        return self.share > 1


class Guess(NamedTuple):
    mistake: Finding
    apply: Retell
    typical_on: tuple[str, ...] = ()  # for a wider budget: the data sets that have to use it
    intricate: bool = False  # it is named only if no plainer guess explains as much


def of_settings(mistake: Finding, **changes: Any) -> Guess:
    return Guess(mistake, lambda hypothesis: hypothesis.with_layer(**changes))


def of_inputs(mistake: Finding, stems: Collection[str], change: Change) -> Guess:
    return Guess(mistake, lambda hypothesis: hypothesis.with_inputs(stems, change))


def of_tape(mistake: Finding, *overrides: Override) -> Guess:
    return Guess(mistake, lambda hypothesis: hypothesis.with_overrides(*overrides))


def of_output(mistake: Finding, name: str, undo: Change) -> Guess:
    return Guess(mistake, lambda hypothesis: hypothesis.with_outputs([name], undo))


def of_hypothesis(mistake: Finding, **changes: Any) -> Guess:
    return Guess(mistake, lambda hypothesis: hypothesis._replace(**changes))


def alone_and_together(names: Collection[str]) -> list[tuple[str, ...]]:
    return [*((name,) for name in names), *[tuple(names)] * (len(names) > 1)]


def block_sizes(size: int, least: int = 16) -> list[int]:
    """The powers of two that a kernel's block may have, and that `size` exceeds."""
    return [2**power for power in range((size - 1).bit_length()) if 2**power >= least]


def periods(steps: int) -> list[int]:
    """The likely lengths of a chunk of time: any, if trying them all is cheap."""
    return list(range(2, steps)) if steps <= 16 else block_sizes(steps, 2)


def has_square_blocks(layer: Layer, weights: Tensor) -> bool:
    """Whether the matrix is square, or each gate's block of it is."""
    rows, columns = weights.shape
    return rows == columns or (rows == layer.output_size and weights.slot.axes[1] is not UNITS)


def blocks_transposed(weights: Array) -> Array:
    """Each square gate block transposed, where the blocks are square."""
    rows, columns = weights.shape
    if columns % rows:
        return weights
    return weights.reshape(rows, -1, rows).transpose(2, 1, 0).reshape(rows, columns)
