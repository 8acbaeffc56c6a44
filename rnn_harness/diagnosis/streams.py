"""Mistakes in what a stream keeps between calls, for any cell.

A faulty library is replayed on the kernel's own calls, block by block, with the exact reference.
That gives values alone, so it borrows the declared layer's budget.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from ..data.datasets import to_data_type
from ..kernels.adapters.stream_kernel import other_inputs
from ..spec.findings import Finding, Kind
from ..spec.layer import Layer, cell_of
from ..spec.streams import INTERLEAVED, UNCUT, schedule
from ..spec.tensors import Array, Arrays, Role, Shape, having
from ..verdict.expected import padded_results
from ..verdict.judge import LOADED
from .evidence import Evidence
from .guesses.chunk_edges import NARROWER
from .hypothesis import Hypothesis, alone_and_together

# No two mistakes agree on these blocks, as some do on blocks of one step or two.
TELLING_BLOCKS = (3, 4, 1, 2, 5)
_BUDGETS = 8  # a replay never restarts from the kernel's state, so their rounding drifts apart
_MOST_LEFT = 0.1  # of the largest error
_TIE = 1.5  # times what the best replay leaves

# After so many of a block's steps the state is saved, unless it is reset.
Saving = Callable[[int], int | Literal["zero", "initial"]]
# Opening sets the state always, to zero, where one is given, for the first stream, or never.
Opening = Literal["always", "zero", "given", "once", "never"]
_FORGETFUL: tuple[Opening, ...] = ("given", "once", "never")
States = dict[str, Array | None]  # by the initial state's name; None for zeros


class Library(NamedTuple):
    """How a library treats some of the states. It keeps the others rightly."""

    states: tuple[str, ...]
    saves: Saving = lambda steps: steps
    opens: Opening = "always"
    shares_states: bool = False
    shares_weights: bool = False
    saved_type: str = ""  # if it is narrower than the layer's


def stream_mistakes(evidence: Evidence, own: Evidence) -> list[Finding]:
    """The mistakes that explain the `evidence` best, and the user's `own` case too."""
    layer = own.case.layer
    if not layer.cuts or not own.kind.per_step:
        return []
    replay = _Replay(evidence)
    groups = alone_and_together(layer.states)
    # Some of these libraries ignore the initial state too. If that alone fits, it is all we know.
    if any(replay.left_by(Library(states, opens="zero")) is not None for states in groups):
        return []
    guesses = (guess for states in groups for guess in _guesses(layer, states))
    fits = [(left, *guess) for guess in guesses if (left := replay.left_by(guess[1])) is not None]
    least = min((left for left, _, _ in fits), default=0)
    confirming = replay if own is evidence or not fits else _Replay(own)
    return [
        Finding(kind, " ".join(library.states), tensors=library.states, type=library.saved_type)
        for left, kind, library in fits
        if left <= _TIE * least and confirming.left_by(library) is not None
    ]


def _guesses(layer: Layer, states: tuple[str, ...]) -> Iterator[tuple[Kind, Library]]:
    library = Library(states)
    yield "state-unsaved", library._replace(saves=lambda steps: 0)
    if any(tensor.slot.stem in states for tensor in having(layer, Role.INITIAL).values()):
        yield "state-cleared", library._replace(saves=lambda steps: "zero")
        yield "state-cleared", library._replace(saves=lambda steps: "zero", opens="zero")
    if 0 in layer.cuts:
        yield "empty-block-resets", library._replace(saves=lambda steps: steps or "zero")
        yield "empty-block-resets", library._replace(saves=lambda steps: steps or "initial")
    # A library often has one path for a single step, and another for a block.
    yield "step-unsaved", library._replace(saves=lambda steps: steps if steps > 1 else 0)
    yield "block-unsaved", library._replace(saves=lambda steps: steps if steps == 1 else 0)
    for narrow in () if layer.int8 else NARROWER[layer.data_type]:
        yield "saved-narrow", library._replace(saved_type=narrow)
    yield "first-frame-saved", library._replace(saves=lambda steps: min(steps, 1))
    yield "early-frame-saved", library._replace(saves=lambda steps: max(steps - 1, 0))
    yield from (("state-left-over", library._replace(opens=way)) for way in _FORGETFUL)
    if layer.other_stream not in INTERLEAVED:
        return
    shared = library._replace(shares_states=True)
    own_weights = not layer.same_weights and bool(having(layer, Role.PARAMETER))
    ways: tuple[Opening, ...] = ("always", "zero", *_FORGETFUL)
    for way in ways:
        yield "state-shared", shared._replace(opens=way)
        if own_weights:
            yield "all-shared", shared._replace(opens=way, shares_weights=True)
    if own_weights and states == layer.states:
        yield "weights-shared", Library((), shares_weights=True)


class _Replay:
    """Compares libraries with the kernel, on the data that do not amplify rounding errors."""

    def __init__(self, evidence: Evidence) -> None:
        self.output = cell_of(evidence.case.layer).output.stem
        latest = max(evidence.calls, key=lambda call: call.call)
        self.history = [latest, *latest.earlier()][::-1]
        self.budgets: dict[int, float] = {}
        self.error = 0.0
        for call in (call for call in evidence.calls if call.data in ("scaled", LOADED)):
            budget = evidence.declared(call)[self.output].threshold
            self.budgets[call.call] = _BUDGETS * budget[np.isfinite(budget)].max(initial=0)
            exact = padded_results(call.layer, call.inputs)[self.output]
            self.error = max(self.error, _distance(call.outputs[self.output], exact))

    def left_by(self, library: Library) -> float | None:
        """The largest error that the library leaves unexplained, or None if it does not fit."""
        statics: dict[tuple[Shape, ...], States] = {}  # a state of another shape lies elsewhere
        left, most, drifted = 0.0, _MOST_LEFT * self.error, False
        for call in self.history:
            judged = call.call in self.budgets
            if not (judged or library.opens in _FORGETFUL):
                continue
            drifted |= not judged  # what other data leave behind is known only roughly
            limit = most if drifted else min(self.budgets[call.call], most)
            shapes = tuple(final.shape for final in having(call.layer, Role.FINAL).values())
            for span, results in _replayed(library, call, statics.setdefault(shapes, {})):
                if judged:
                    distance = _distance(call.outputs[self.output][span], results[self.output])
                    if distance > limit:
                        return None
                    left = max(left, distance)
        return left if 0 < most < np.inf else None


def _distance(actual: Array, expected: Array) -> float:
    errors = np.abs(actual - expected.astype(np.float64))[np.isfinite(expected)]
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(initial=0))


def _replayed(library: Library, call: Hypothesis, static: States) -> Iterator[tuple[slice, Arrays]]:
    """Yields the results of the judged stream's blocks. `static` has what was saved last."""
    layer = call.layer
    given = {True: call.inputs, False: other_inputs(layer, call.inputs)}
    sequences, parameters = having(layer, Role.SEQUENCE), having(layer, Role.PARAMETER)
    finals = {Role.INITIAL.stem(t.slot): t for t in having(layer, Role.FINAL).values()}
    faulty = [name for name, final in finals.items() if final.slot.stem in library.states]
    kept: dict[bool, States] = {}
    for turn in schedule(layer):
        inputs = given[turn.judged]
        if turn.first:
            newest, kept[turn.judged] = inputs, {name: inputs.get(name) for name in finals}
            kept[turn.judged] |= {n: _opening(library.opens, n, inputs, static) for n in faulty}
            static |= kept[turn.judged]
        states = kept[turn.judged]
        states |= {name: static[name] for name in faulty if library.shares_states}
        start = {name: (newest if library.shares_weights else inputs)[name] for name in parameters}
        start |= {name: state for name, state in states.items() if state is not None}
        block = {name: inputs[name][turn.span] for name in sequences}
        saved = library.saves(turn.steps)
        counts = {n for n in (turn.steps, saved) if isinstance(n, int) and n}
        after = {count: _run(layer, start, block, count) for count in counts}
        for name, final in finals.items():
            point = saved if name in faulty else turn.steps
            if isinstance(point, str):
                states[name] = inputs.get(name) if point == "initial" else None
            elif point:
                states[name] = state = after[point][final.name]
                if library.saved_type and name in faulty:
                    states[name] = to_data_type(state, library.saved_type)
        static |= states
        if turn.judged and turn.steps:
            yield turn.span, after[turn.steps]


def _opening(way: Opening, name: str, inputs: Arrays, static: States) -> Array | None:
    stale = {"given": name not in inputs, "once": name in static, "never": True}.get(way)
    return static.get(name) if stale else None if way == "zero" else inputs.get(name)


def _run(layer: Layer, start: Arrays, block: Arrays, steps: int) -> Arrays:
    return padded_results(_of_steps(layer, steps), start | {n: a[:steps] for n, a in block.items()})


@lru_cache(maxsize=16)
def _of_steps(layer: Layer, steps: int) -> Layer:
    return replace(layer, sequence_size=steps, **UNCUT)
