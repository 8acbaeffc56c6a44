"""Hypotheses about what a kernel really computed, and the guesses that lead to them."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import is_
from typing import Any, Literal, NamedTuple

import numpy as np

from ..reference.stepwise.network import first_tape, free_running
from ..reference.tape.overrides import Override
from ..reference.tape.tape import Tape
from ..spec.cells.declaration import UNITS
from ..spec.findings import Finding
from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, Name, Role, Tensor, having, tensors_of
from ..verdict.expected import equations_of

Change = Callable[[Array], Array]
Damage = Literal["zero", "initial", "half", "bfloat16", "no-gradient"]


@lru_cache(maxsize=256, typed=True)
def changed(layer: Layer, **changes: Any) -> Layer:
    """A new layer checks all its options, which would take a fifth of a small search."""
    return replace(layer, **changes)


class Edges(NamedTuple):
    """The edges of chunks of time, and the damage that some states suffer there."""

    after: Array  # (S, B, directions): marks the steps that an edge follows
    states: tuple[str, ...]
    damage: Damage
    shown: bool = False  # whether the step's own result is damaged too


class Chunks(NamedTuple):
    """The reverse direction turns only the chunks round, or only the steps inside each."""

    size: int
    inside: bool


class Hypothesis(NamedTuple):
    """One call of the kernel, in padded form, and the equations to judge it by."""

    layer: Layer
    data: str
    inputs: Arrays
    outputs: Arrays
    given: Arrays  # the inputs as the kernel got them: packed, and with their strides
    call: int  # its place among the kernel's calls
    previous: "Hypothesis | None" = None  # the call before, in the same process
    unwritten: Array | None = None  # elements of the wrong tensor that are not held against it
    # These change the equations from within; overrides.py carries them out.
    overrides: tuple[Override, ...] = ()
    edges: Edges | None = None
    chunks: Chunks | None = None
    in_place: int = 0  # the number of units that are updated at once
    quantiser: Mapping[str, Any] = {}  # the fields in which it differs from the declared one
    sweep: "Callable[[Hypothesis], Arrays] | None" = None  # runs a cell that has no tape

    @property
    def lengths(self) -> Array:
        full = np.full(self.layer.batch_size, self.layer.sequence_size)
        return self.inputs.get("lengths", full)

    @property
    def reversed_sweeps(self) -> Array:
        """For each entry of a stacked state, whether its sweep runs backwards in time."""
        layer = self.layer
        return np.arange(layer.num_layers * layer.directions) % layer.directions + layer.reverse > 0

    @property
    def tape(self) -> Tape:
        """The step's tape, with the names and paths that overrides can use."""
        return first_tape(equations_of(self.layer), self.inputs)

    def free_running(self, overrides: Sequence[Override] = ()) -> Arrays:
        """Returns the layer's results in float64, with no budget and only these overrides."""
        return free_running(equations_of(self.layer), self.inputs, overrides)

    def with_overrides(self, *overrides: Override) -> "Hypothesis":
        return self._replace(overrides=self.overrides + overrides)

    def overrides_only(self, call: "Hypothesis") -> bool:
        """Whether it is that call, but for its overrides."""
        return all(map(is_, self._replace(overrides=call.overrides), call))

    def earlier(self) -> "Iterator[Hypothesis]":
        """Yields the kernel's earlier calls, the latest first."""
        hypothesis = self.previous
        while hypothesis:
            yield hypothesis
            hypothesis = hypothesis.previous

    def with_layer(self, **changes: Any) -> "Hypothesis":
        return self._replace(layer=changed(self.layer, **changes))

    def as_far_as(self, tensor: Tensor) -> "Hypothesis":
        """Leaves out the phases after the tensor's."""
        if not tensor.backward and self.layer.phase != "fwd":
            return self.with_layer(phase="fwd")
        spare = tensor.backward and tensor.role is not Role.PARAMETER
        summed = spare and having(self.layer, Role.PARAMETER, backward=True)
        return self.with_layer(phase="bwd") if summed else self

    def with_values(self, inputs: Arrays) -> "Hypothesis":
        """Adds or replaces these inputs."""
        return self._replace(inputs=self.inputs | inputs)

    def with_tensors(self, names: Collection[str], change: Change) -> "Hypothesis":
        """Changes the named outputs, and the named inputs in every layer and direction."""
        inputs = {n: change(a) for n, a in self.inputs.items() if Name.parse(n).stem in names}
        outputs = {n: change(a) for n, a in self.outputs.items() if n in names}
        return self._replace(inputs=self.inputs | inputs, outputs=self.outputs | outputs)

    def cropped(self, rows: list[int], window: slice) -> "Hypothesis":
        """Returns the call with only these rows and steps. Its initial states stay as they were."""
        steps, kinds = window.stop - window.start, tensors_of(changed(self.layer, omit=()))

        def crop(name: str, array: Array) -> Array:
            if name in kinds and kinds[name].per_step:
                return array[window, rows]
            if name in kinds and kinds[name].role in (Role.INITIAL, Role.FINAL):
                return array.take(rows, kinds[name].row_axis)
            return np.clip(array[rows] - window.start, 0, steps) if name == "lengths" else array

        small = self.with_layer(batch_size=len(rows), sequence_size=steps, variable_time_steps=())
        return small._replace(
            inputs={name: crop(name, array) for name, array in self.inputs.items()},
            outputs={name: crop(name, array) for name, array in self.outputs.items()},
            edges=self.edges and self.edges._replace(after=self.edges.after[window, rows]),
        )

    def some_rows(self, share: float, first: int | None = None) -> "Hypothesis":
        """Returns at least this share of the rows: the `first`, and then the longest."""
        layer = self.layer
        rows = sorted(
            range(layer.batch_size), key=lambda row: (row != first, -int(self.lengths[row]))
        )
        kept = rows[: math.ceil(share * len(rows))]
        return self if kept == rows else self.cropped(kept, slice(0, layer.sequence_size))


Revise = Callable[[Hypothesis], Hypothesis]


class Symptom(NamedTuple):
    """How the first wrong tensor is wrong, in one call."""

    call: Hypothesis  # as declared
    tensor: Tensor
    expected: Array
    share: Array  # error / budget
    error: float  # the largest, as a share of the largest expected value

    @property
    def layer(self) -> Layer:
        return self.call.layer

    @property
    def actual(self) -> Array:
        return self.call.outputs[self.tensor.name]

    @property
    def wrong(self) -> Array:
        return self.share > 1

    @property
    def worst_row(self) -> int:
        return worst_row(self.share, self.tensor)


def worst_row(share: Array, tensor: Tensor) -> int:
    by_row = np.moveaxis(share, tensor.row_axis, 0)
    return int(by_row.reshape(len(by_row), -1).max(axis=1).argmax())


class Guess(NamedTuple):
    """A mistake. `apply` turns a call as declared into the hypothesis that the kernel made it."""

    mistake: Finding
    apply: Revise
    typical_on: tuple[str, ...] = ()  # for a wider budget: the data sets that have to use it
    fallback: bool = False  # it is named only if no plainer guess explains as much


def of_settings(mistake: Finding, **changes: Any) -> Guess:
    return Guess(mistake, lambda hypothesis: hypothesis.with_layer(**changes))


def of_tape(mistake: Finding, *overrides: Override) -> Guess:
    return Guess(mistake, lambda hypothesis: hypothesis.with_overrides(*overrides))


def of_tensors(mistake: Finding, names: Collection[str], change: Change) -> Guess:
    """`change` gives an input as the kernel read it, or undoes what it did to an output."""
    return Guess(mistake, lambda hypothesis: hypothesis.with_tensors(names, change))


def of_fields(mistake: Finding, **changes: Any) -> Guess:
    return Guess(mistake, lambda hypothesis: hypothesis._replace(**changes))


def same_arrays(ours: Arrays, theirs: Arrays, names: Iterable[str]) -> bool:
    return all(ours[n] is theirs[n] or np.array_equal(ours[n], theirs[n]) for n in names)


def rms(array: Array) -> float:
    return float(np.sqrt(np.mean(np.square(array, dtype=np.float64))))


def alone_and_together(names: Collection[str]) -> list[tuple[str, ...]]:
    alone: list[tuple[str, ...]] = [(name,) for name in names]
    return [*alone, tuple(names)] if len(names) > 1 else alone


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
