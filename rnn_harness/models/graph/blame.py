"""Says where a graph goes wrong: the runtime runs again, and shows every value that it can."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from ...spec.findings import Finding, Findings
from ..narrow_types import looks_rounded, narrower_types
from .comparing import NOT_SHOWN, Comparer, Frame, Stream, assessed
from .evaluation import Sighting
from .structure import Nature, Operator

_FRAMES_TO_ADVISE = 6  # besides the wrong one


def diagnose(
    found: Findings, comparer: Comparer, stream: Stream, frame: Frame, sighting: Sighting
) -> None:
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
    # Fewer digits show in most matmuls, or else only between operators. A fault is in a few.
    products = [s for s in seen if s.operator and s.operator.nature is Nature.PRODUCT]
    products = [each for each in products if each.expected.value.any()]
    for narrow in narrower_types(comparer.declarations.get("data_type", "float")):
        wider = Comparer(comparer.recurrence, {**comparer.declarations, "data_type": narrow})
        votes = [s.wrong and looks_rounded(s.expected.value, s.actual, narrow) for s in products]
        rounded = 2 * sum(votes) > len(votes) or looks_rounded(
            sighting.expected.value, sighting.actual, narrow, on_grid=bool(operators)
        )
        if rounded and _passes(wider, stream, frame):
            found.mistakes.append(Finding("computed-in", narrow))
            return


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
