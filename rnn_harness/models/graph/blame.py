"""Says where a graph goes wrong: the runtime runs again, and shows every value that it can."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from ...diagnosis.near_miss import looser
from ...spec.findings import Finding, Findings
from ...spec.layer import Layer
from ...spec.options import flag_of
from ..narrow_types import TYPES, WrongResult, grid_of, narrower_types
from .comparing import NOT_SHOWN, Comparer, Frame, Stream, assessed
from .evaluation import Sighting
from .structure import Nature, Operator

_FRAMES_TO_ADVISE = 6  # besides the wrong one


def diagnose(found: Findings, comparer: Comparer, stream: Stream, frame: Frame) -> None:
    seen = _every_value(comparer, stream, frame)
    culprits = [each for each in seen if each.wrong]
    blamed = (_behind(comparer, each.operator, seen) for each in culprits if each.operator)
    operators = list(dict.fromkeys(blamed))
    if operators:
        turn = culprits[0].turn
        first = operators[0]
        kinds = Counter(each.kind for each in operators).most_common(4)
        found.pattern = Finding(
            "first-operator",
            first.name,
            operator=first.kind,
            frame=frame.number,
            turn="" if turn is None else Finding("in-turn", turn=turn),
            wrong=len(operators),
            shown=len({each.operator for each in seen}),
            kinds=[f"{count} {kind}" for kind, count in kinds],
        )
    else:
        found.pattern = Finding("no-operator" if seen else "not-shown", frame=frame.number)
    quantised = any("quantize" in each.kind.lower() for each in comparer.recurrence.operators)
    if quantised and (not operators or operators[0].nature is Nature.PRODUCT):
        found.warn([Finding("integer-sums")])
    for advice, changes in _advice(comparer.declarations, frame, seen):
        wider = Comparer(comparer.recurrence, {**comparer.declarations, **changes})
        if _passes(wider, stream, frame):
            if advice.kind == "near-miss":
                found.near_miss = advice
            else:
                found.mistakes.append(advice)
            return


def _advice(
    declared: Mapping[str, Any], frame: Frame, seen: Sequence[Sighting]
) -> Iterator[tuple[Finding, Mapping[str, Any]]]:
    """The looser declarations for which the wrong values are evidence, the tightest first."""

    def near_miss(**changes: Any) -> tuple[Finding, Mapping[str, Any]]:
        words = [f"{flag_of(field)} {value}" for field, value in changes.items()]
        return Finding("near-miss", ways=[Finding("flags", words=words)]), changes

    culprits = [each for each in seen if each.wrong]
    wrong = culprits or [each for each in frame.evaluation.sightings if each.wrong]
    products = [_as_result(each) for each in culprits if each.operands]
    grid = grid_of([each.actual for each in wrong])
    possible = [grid] if grid == "bfloat16" else TYPES[1:]
    types = [t for t in possible if t == grid or any(each.shows(t) for each in products)]
    own = declared.get("data_type", "float")
    for narrow in (each for each in narrower_types(own) if each in types):
        yield Finding("computed-in", narrow), {"data_type": narrow}
    if types == ["half"] and products and not any(each.is_scaled for each in products):
        yield near_miss(data_type="half", partials_type="half")
    # An approximation's errors may each be small enough, and still add up in a later sum.
    suspects = culprits or sorted(seen, key=_share)[-1:]
    if suspects and all(s.operator and s.operator.nature is Nature.ACTIVATION for s in suspects):
        worst = max(np.abs(each.actual - each.expected.value).max() for each in suspects)
        for error in [e for e in looser(Layer())["activation_error"] if e >= worst][:2]:
            yield near_miss(activation_error=error)


@np.errstate(all="ignore")
def _share(sighting: Sighting) -> float:
    """Its worst error, as a share of the budget."""
    shares = np.abs(sighting.actual - sighting.expected.value) / sighting.expected.threshold
    return float(np.nan_to_num(shares).max())


def _as_result(sighting: Sighting) -> WrongResult:
    def function(operands: Mapping[int, Any]) -> Any:
        operator = sighting.operator
        assert operator and operator.compute
        return operator.compute(*operands.values())[operator.outputs.index(sighting.name)]

    return WrongResult(function, dict(enumerate(sighting.operands)), sighting.actual)


def _behind(comparer: Comparer, operator: Operator, seen: Sequence[Sighting]) -> Operator:
    """Only floats are shown, so an integer product goes wrong where it is converted to one."""
    shown = {each.name for each in seen}
    hidden = comparer.recurrence.flow.entering
    for name in (name for name in operator.inputs if name not in shown):
        if product := next((edge.operator for edge in hidden.get(name, ()) if edge.mixes), None):
            return product
    return operator


def _every_value(comparer: Comparer, stream: Stream, frame: Frame) -> list[Sighting]:
    """Each operator is then judged on the runtime's own operands."""
    try:
        stream = stream._replace(watched=comparer.inner_values(frame.feeds)[0])
        call = next(islice(stream.calls(), frame.number, None))
        sightings = comparer.frame(*call, stream.watched).evaluation.sightings
    except NOT_SHOWN:
        return []
    inner = [each for each in sightings if each.operator]
    outputs = comparer.recurrence.graph.outputs
    return inner if any(each.name not in outputs for each in inner) else []


def _passes(comparer: Comparer, stream: Stream, frame: Frame) -> bool:
    """Whether the wrong frame does, also with every value shown, and a few others do."""
    stride = math.ceil(len(stream.recording.frames) / _FRAMES_TO_ADVISE)
    try:
        if assessed("", [comparer.frame(*frame[:4])]).wrong:
            return False
        for call in islice(stream.calls(), stride - 1, None, stride):
            if assessed("", [comparer.frame(*call, stream.watched)]).wrong:
                return False
    except NOT_SHOWN:
        return False
    return not any(each.wrong for each in _every_value(comparer, stream, frame))
