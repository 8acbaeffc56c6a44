"""Plays a recording on the runtime, and compares each frame with the reference."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...poplibs.mismatches import mismatch_line
from ...reference.budget.number import Number
from ...reference.sampled.spread import ALL_SAMPLES, FIRST_SAMPLES
from ...spec.findings import Failure, Finding, Index, KernelFailure, NoVerdict
from ...spec.tensors import Arrays, Shape
from ...verdict.compare import compare_by
from ...verdict.rules import Rules
from ...verdict.tensor_verdicts import Judgement, assess
from ..formats import Run
from ..recording import Recording
from .evaluation import Evaluation, Evaluator, Unsuited
from .recurrence import Recurrence
from .sampling import Sampler, Value
from .structure import walk

# A runtime need not be able to run a model that shows its inner values.
NOT_SHOWN = NotImplementedError, NoVerdict, KernelFailure, Unsuited
_RULES = Rules(per_step=True, drifts=True, counts_zeros=False, must_agree=True)


class Stream(NamedTuple):
    start: Callable[[Sequence[str]], Run]
    recording: Recording
    watched: Sequence[str] = ()  # inner values, which the runtime is asked to show

    def calls(self) -> Iterator[tuple[int, Arrays, Arrays]]:
        """Each one's number, inputs and results, in a fresh run."""
        for number, (feeds, shown) in enumerate(self.recording.play(self.start(self.watched))):
            yield number, feeds, shown


class Frame(NamedTuple):
    number: int
    feeds: Arrays
    shown: Arrays  # by the runtime
    watched: Sequence[str]
    evaluation: Evaluation  # with no values, but for those that are unknown


class Comparer:
    """Holds the reference for one set of declarations."""

    def __init__(self, recurrence: Recurrence, declarations: Mapping[str, Any]) -> None:
        self.recurrence, self.declarations, graph = recurrence, declarations, recurrence.graph
        constants: dict[str, Value] = {}
        self.exact, self._first, self._all = (
            Evaluator(graph, Sampler(declarations, count, keep=count < ALL_SAMPLES), constants)
            for count in (0, FIRST_SAMPLES, ALL_SAMPLES)
        )

    def frame(self, number: int, feeds: Arrays, shown: Arrays, watched: Sequence[str]) -> Frame:
        for name, array in shown.items():
            if array.dtype.kind not in "fiub":
                raise KernelFailure(Finding("wrong-type", name, type=str(array.dtype)))
        evaluation = self._first(feeds, shown, watched)
        if any(sighting.wrong for sighting in evaluation.sightings):
            evaluation = self._all(feeds, shown, watched)
        evaluation.values = {n: v for n, v in evaluation.values.items() if not isinstance(v, Value)}
        return Frame(number, feeds, shown, watched, evaluation)

    def inner_values(self, feeds: Arrays) -> tuple[list[str], bool]:
        """The floats that this call computes from its inputs, and whether any has 16 bits."""
        graph, values = self.recurrence.graph, self.exact(feeds).values
        varying = self.recurrence.flow.after(graph.inputs)
        names = (
            name for operator, _ in walk(graph) for name in operator.outputs if name in varying
        )
        types = {n: v.type for n in names if isinstance(v := values.get(n), Value) and v.type}
        used = {*types.values(), self.declarations.get("data_type", "float")}
        return list(types), used != {"float"}

    def notices(self, frame: Frame, wiped: Sequence[str]) -> bool:
        """Whether a runtime that took these values for zero would have failed in this frame."""
        own = frame.evaluation.sightings
        try:
            wrong = self.exact(frame.feeds, frame.shown, frame.watched, wiped).sightings
        except Exception:  # zero does not even suit the model
            return True
        return len(wrong) != len(own) or any(
            a.actual.shape != b.actual.shape or a.exceeded_by(b.expected.value)
            for a, b in zip(own, wrong, strict=True)
        )


class Assessed(NamedTuple):
    """Of some frames. An index starts with the frame, and then in a loop with the turn."""

    judgement: Judgement
    wrong: Frame | None  # the first


def assessed(data: str, frames: Sequence[Frame]) -> Assessed:
    groups: defaultdict[tuple[str, Shape], list[tuple[Frame, int]]] = defaultdict(list)
    for frame in frames:
        for order, sighting in enumerate(frame.evaluation.sightings):
            groups[sighting.name, sighting.actual.shape].append((frame, order))
    whole, failures = Judgement(), []
    for (name, _), places in groups.items():
        sightings = [frame.evaluation.sightings[order] for frame, order in places]
        actual = np.stack([each.actual for each in sightings])
        expected = Number(
            np.stack([each.expected.value for each in sightings]),
            np.stack([each.expected.budget for each in sightings]),
            sightings[0].expected.precision,
        )
        comparison = compare_by(_RULES, expected, actual)
        own = assess({name: _RULES}, data, {name: actual}, [(name, expected.value, comparison)])
        whole.tensors += [t._replace(index=_placed(places, t.index or ())) for t in own.tensors]
        whole.warnings += own.warnings
        whole.shares |= own.shares
        if own.first_failure:
            index = own.first_failure.index
            frame, order = places[index[0]]
            values = float(expected.value[index]), float(actual[index])
            failures.append((frame.number, order, _placed(places, index), values, frame))
    if not failures:
        return Assessed(whole, None)
    number, order, index, values, frame = min(failures, key=lambda failure: failure[:2])
    sighting = frame.evaluation.sightings[order]
    whole.first_failure = Failure(sighting.name, data, number, index)
    whole.mismatches = [mismatch_line(sighting.name, sighting.name, index, *values)]
    return Assessed(whole, frame)


def _placed(places: Sequence[tuple[Frame, int]], index: Index) -> Index:
    frame, order = places[index[0]]
    turn = frame.evaluation.sightings[order].turn
    return frame.number, *([] if turn is None else [turn]), *index[1:]
