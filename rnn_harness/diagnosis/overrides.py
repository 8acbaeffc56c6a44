"""Carries out the parts of a hypothesis that change the reference's equations from within."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ..data.datasets import to_data_type
from ..reference.budget.number import Number
from ..reference.stepwise.network import Equations, turn_round
from ..reference.tape.overrides import (
    Gradient,
    Leaving,
    Override,
    Reversal,
    Scope,
    Value,
    rebudgeted,
    selected,
)
from ..reference.tape.tape import Step
from ..reference.tape.tracing import Traced, traced
from ..spec.tensors import Array
from ..verdict.expected import equations_of
from .hypothesis import Chunks, Damage, Edges, Hypothesis


def overridden_equations(hypothesis: Hypothesis) -> tuple[Equations, Sequence[Override]]:
    equations, overrides = equations_of(hypothesis.layer), list(hypothesis.overrides)
    if hypothesis.edges:
        overrides += _at_edges(hypothesis, hypothesis.edges)
    if hypothesis.chunks:
        overrides.append(_in_chunks(hypothesis, hypothesis.chunks))
    if hypothesis.in_place:
        equations = equations._replace(cell=_in_place(equations.cell, hypothesis.in_place))
    if quantiser := equations.quantiser:
        equations = equations._replace(quantiser=quantiser._replace(**hypothesis.quantiser))
    return equations, overrides


def _at_edges(hypothesis: Hypothesis, edges: Edges) -> Iterator[Override]:
    sides = range(hypothesis.layer.directions)
    ahead = np.stack([_ahead(hypothesis, edges, side) for side in sides], -1)
    for name in edges.states:
        before = Gradient if edges.damage == "no-gradient" else Value
        yield before(f"{name}_before", partial(_damaged, name, edges.damage, ahead))
        if edges.shown:
            yield Leaving(name, partial(_damaged, name, edges.damage, edges.after))


def _ahead(hypothesis: Hypothesis, edges: Edges, direction: int) -> Array:
    """Marks the steps that follow an edge."""
    after = edges.after[..., direction]
    if not (direction or hypothesis.layer.reverse):
        return np.concatenate([np.zeros_like(after[:1]), after[:-1]])
    # In reverse, a short row's first step comes after its padding.
    first = (after & (np.arange(len(after))[:, None] == hypothesis.lengths)).any(axis=0)
    turned = turn_round(after, hypothesis.lengths)
    return turn_round(np.concatenate([first[None], turned[:-1]]), hypothesis.lengths)


def _damaged(name: str, damage: Damage, marks: Array, state: Traced, scope: Scope) -> Traced:
    spared = scope.where(lambda at: ~marks[at.time, at.row, at.direction], state)
    if damage in ("zero", "no-gradient"):
        return selected(spared, state)
    if damage == "initial":
        return selected(spared, state, scope[f"{name}_initial"])
    return selected(spared, state, rebudgeted(state, partial(_narrowed, data_type=damage)))


def _narrowed(state: Number, data_type: str) -> Number:
    """Rounds the state. Merely widening its budget would excuse any small error.

    Only where the budget spans a tie may the kernel have rounded either way.
    """
    low, high = (
        to_data_type(state.value + side * state.threshold, data_type).astype(np.float64)
        for side in (-1, 1)
    )
    doubt = state.rough(np.square((high - low) / 2)) if state.precision else None
    rounded = Number((low + high) / 2, doubt, state.precision)
    return rounded.where(np.isfinite(high - low), state)


def _in_chunks(hypothesis: Hypothesis, chunks: Chunks) -> Reversal:
    time = np.arange(hypothesis.layer.sequence_size)[:, None]
    chunk, within = np.divmod(time, chunks.size)
    turn = (chunk * chunks.size - within) * (1 if chunks.inside else -1)
    turn = np.where(time < hypothesis.lengths, turn, np.inf)
    return Reversal(np.argsort(turn, axis=0, kind="stable"))


@lru_cache(maxsize=4)
def _in_place(cell: Step, block: int) -> Step:
    """Returns a step in which each block of units sees the new state of the blocks before it."""

    def step(**given: Traced) -> dict[str, Any]:
        state = cell.states[0]
        units, found = given[state].shape[-1], dict(cell.step(**given))

        def up_to(start: int, old: Traced, new: Traced) -> Traced:
            return selected(traced(np.arange(old.shape[-1]) % units < start), old, new)

        for start in range(block, units, block):
            later = cell.step(**given | {state: up_to(start, found[state], given[state])})
            found = {name: up_to(start, found[name], later[name]) for name in found}
        return found

    return replace(cell, step=step)
