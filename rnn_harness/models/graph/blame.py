"""Says where a graph goes wrong: the runtime runs again, and shows every value that it can."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import Any

from ...spec.findings import Finding, Findings, KernelFailure, NoVerdict
from ..narrow_types import looks_rounded, narrower_types
from ..recording import Recording
from .comparing import Comparer, Frame, Runtime, assessed, played
from .evaluation import Sighting, Unsuited
from .recurrence import Recurrence
from .sampling import Value
from .structure import Nature, walk

NOT_SHOWN = NotImplementedError, NoVerdict, KernelFailure, Unsuited
_FRAMES_TO_ADVISE = 4


def diagnose(
    found: Findings,
    recurrence: Recurrence,
    comparer: Comparer,
    runtime: Runtime,
    recording: Recording,
    wrong: tuple[Frame, Sighting],
    declarations: Mapping[str, Any],
) -> None:
    frame, sighting = wrong
    seen = _every_value(recurrence, comparer, runtime, recording, frame)
    culprits = [each for each in seen if each.wrong]
    operators = list(dict.fromkeys(each.operator for each in culprits if each.operator))
    if operators:
        first, turn = operators[0], culprits[0].turn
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
    # Fewer digits show in most matmuls, or else in none. A fault is in a few operators.
    products = {s.operator for s in seen if s.operator and s.operator.nature is Nature.PRODUCT}
    spread = 2 * len(products.intersection(operators)) > len(products) or not operators
    for narrow in narrower_types(declarations.get("data_type", "float")):
        if looks_rounded(sighting.expected.value, sighting.actual, narrow, spread):
            wider = Comparer(recurrence.graph, {**declarations, "data_type": narrow})
            if _passes(wider, runtime, recording, frame):
                found.mistakes.append(Finding("computed-in", narrow))
                return


def _every_value(
    recurrence: Recurrence, comparer: Comparer, runtime: Runtime, recording: Recording, frame: Frame
) -> list[Sighting]:
    """Each operator is then judged on the runtime's own operands."""
    graph, values = recurrence.graph, comparer.exact(frame.feeds).values
    varying = recurrence.flow.after(graph.inputs)
    watched = [
        name
        for operator, _ in walk(graph)
        for name in operator.outputs
        if name in varying and isinstance(value := values.get(name), Value) and value.type
    ]
    try:
        *_, call = islice(played(runtime, recording, watched), frame.number + 1)
        sightings = comparer.frame(*call, watched).evaluation.sightings
    except NOT_SHOWN:
        return []
    inner = [each for each in sightings if each.operator]
    return inner if any(each.name not in graph.outputs for each in inner) else []


def _passes(comparer: Comparer, runtime: Runtime, recording: Recording, frame: Frame) -> bool:
    """Whether the wrong frame and the next few do."""
    calls = islice(
        played(runtime, recording, frame.watched), frame.number, frame.number + _FRAMES_TO_ADVISE
    )
    try:
        frames = [frame._replace(evaluation=comparer.frame(*frame[:4]).evaluation)]
        frames += [comparer.frame(*call, frame.watched) for call in islice(calls, 1, None)]
    except NOT_SHOWN:
        return False
    return not assessed("", frames).wrong
