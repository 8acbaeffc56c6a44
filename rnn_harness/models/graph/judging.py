"""Judges a graph frame after frame, each time from the state that the runtime itself returned."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from typing import NamedTuple

from ...checking.check import Outcome
from ...data.packing import Run
from ...kernels.process.worker import Worker
from ...spec.errors import BadInput
from ...spec.findings import Finding, Findings, Judged, KernelFailure, NoVerdict
from ...verdict.decide import decide
from ...verdict.judge import Progress
from ..formats import Source
from ..obstacles import Obstacle
from ..recording import Recording
from ..results import DRAWN, REAL, NodeFacts
from ..subject import DrawingFlags, Setup
from .blame import NOT_SHOWN, diagnose
from .comparing import Comparer, Frame, assessed, played
from .coverage import Coverage
from .drawing import Drawer
from .evaluation import Unsuited
from .recurrence import Recurrence
from .sampling import DECLARED

_FRAMES_AT_ONCE = 8  # a tensor has to pass in some such span, and may fail in any
_MOST_TELLING = "unchecked", "inconclusive", "pass", "fail"


class GraphCase(NamedTuple):
    name: str
    heading: Finding
    layer: None = None
    group: str = "graph"


def judge_graph(
    name: str,
    source: Source,
    recurrence: Recurrence,
    setup: Setup,
    real: Recording | None,
    drawing: DrawingFlags,
    on_progress: Progress,
) -> tuple[NodeFacts, Outcome]:
    """No frame may fail, real or drawn. Either kind can earn the pass."""
    found = Findings(
        GraphCase(name, _heading(recurrence, setup)), "inconclusive", setup.command(name)
    )
    judge, started, broken = (
        _Judge(source, recurrence, setup, Outcome(found)),
        time.perf_counter(),
        False,
    )
    try:
        judge.everything(real, drawing, on_progress)
    except Obstacle as problem:
        found.reason = problem.finding
    except (KernelFailure, NoVerdict) as problem:
        found.reason, broken = problem.finding, isinstance(problem, KernelFailure)
    except NotImplementedError as problem:
        found.reason = Finding("graph-refused", f": {problem}".rstrip(":. \n"))
    found.seconds = time.perf_counter() - started
    decide(found, broken=broken)
    for unused in sorted(setup.declarations.keys() - DECLARED):
        found.warn([Finding("idle", unused.replace("_", "-"), reason="it is not for a graph")])
    rests_on = {"pass": judge.coverage.data, "fail": [judge.data]}.get(found.verdict, [])
    data, calls = (REAL, len(real.frames)) if real else (DRAWN, judge.calls)
    facts = NodeFacts("graph", (), data, calls, tuple(rests_on), False, cell=bool(recurrence.cells))
    return facts, judge.outcome


def _heading(recurrence: Recurrence, setup: Setup) -> Finding:
    loops = dict.fromkeys(state.loop.kind for state in recurrence.states if state.loop)
    ways = ["stream"] if any(not state.loop for state in recurrence.states) else []
    declared = [setup.declarations["data_type"]] if "data_type" in setup.declarations else []
    parts = [" and ".join([*ways, *loops]), f"{len(recurrence.operators)} operators", *declared]
    return Finding("graph", parts=parts)


@dataclass
class _Judge:
    source: Source
    recurrence: Recurrence
    setup: Setup
    outcome: Outcome
    data: str = DRAWN  # that is being judged
    calls: int = 0
    _worst: dict[tuple[str, str], Judged] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.found = self.outcome.findings
        self.comparer = Comparer(self.recurrence.graph, self.setup.declarations)
        self.coverage = Coverage(self.recurrence, self.comparer)

    def everything(
        self, real: Recording | None, flags: DrawingFlags, on_progress: Progress
    ) -> None:
        kernel = self.setup.kernel
        if not kernel:
            raise Obstacle(Finding("graph-not-on-device"))
        if not (isinstance(kernel, Worker) and self.source.can_run(kernel)):
            raise Obstacle(Finding("takes-layers"))
        declared = self.setup.declarations.get("data_type", "")
        self.runtime = partial(self.source.stream, kernel, declared)
        recordings = [(REAL, real)] if real else []
        drawer = Drawer(
            self.recurrence, self.comparer.exact, flags, real.frames[0] | real.start if real else {}
        )
        self.found.warn(list(drawer.warnings()))
        try:
            recordings += [(DRAWN, each) for each in drawer.recordings()]
        except Obstacle as problem:
            if not real:
                raise
            if not self._runs(real):  # then --inputs are not to blame
                raise Obstacle(Finding("never-runs", problem.finding.subject)) from None
            self.found.warn([problem.finding])
        frames = sum(len(recording.frames) for _, recording in recordings)
        for self.data, recording in recordings:
            self._judge(recording, lambda share: on_progress(share / frames))
            if self.found.first_failure:
                return
        self.found.reason, warnings = self.coverage.gaps()
        self.found.warn(warnings)

    def _runs(self, recording: Recording) -> bool:
        with suppress(Unsuited):
            return bool(self.comparer.exact(recording.frames[0] | recording.start))
        return False

    def _judge(self, recording: Recording, on_progress: Progress) -> None:
        """The file runs as it is. Then its loops show their states, so that each turn restarts."""
        self.calls += len(recording.frames)
        loops = any(state.loop for state in self.recurrence.states)
        portion = 1 / self.setup.case.user.repeat / (1 + loops)
        advance = lambda share: on_progress(share * portion)  # noqa: E731
        try:
            self.comparer.exact(recording.frames[0] | recording.start)
            self.coverage.begin(self.data)
            self._play(recording, (), advance)
            if loops and not self.found.first_failure:
                self._play(recording, self._showable(recording), advance)
        except Unsuited as problem:
            if self.data == DRAWN:
                raise Obstacle(Finding("not-drawn", str(problem))) from None
            raise BadInput(
                f"the model does not run on these --inputs: {problem}; mend them"
            ) from None

    def _showable(self, recording: Recording) -> list[str]:
        """The loops' states at every turn; or else at the end, if the runtime can show no more."""
        states = [state for state in self.recurrence.states if state.loop and state.final]
        finals = [state.final for state in states]
        for watched in ([*(state.new for state in states), *finals], finals):
            try:
                self.comparer.frame(*next(played(self.runtime, recording, watched)), watched)
                return watched
            except NOT_SHOWN:
                continue
        return []

    def _play(self, recording: Recording, watched: Sequence[str], on_progress: Progress) -> None:
        size = min(_FRAMES_AT_ONCE, max(1, len(recording.frames) // 4))
        for frames in _spans(self._frames(recording, watched, on_progress), size):
            judgement, wrong = assessed(self.data, frames)
            self._note(judgement.tensors)
            self.found.warn(judgement.warnings)
            if wrong or not self.outcome.run:
                self.outcome.run = _run_of(self.data, wrong[0] if wrong else frames[-1])
                self.outcome.judgement = judgement
            if wrong:
                self.found.first_failure = judgement.first_failure
                self.found.mismatches = judgement.mismatches
                break
            self.coverage.record(frames, judgement.tensors)
        else:
            return
        declared = self.setup.declarations
        diagnose(
            self.found, self.recurrence, self.comparer, self.runtime, recording, wrong, declared
        )

    def _frames(
        self, recording: Recording, watched: Sequence[str], on_progress: Progress
    ) -> Iterator[Frame]:
        seen, repeat = set(), self.setup.case.user.repeat
        for _ in range(repeat):
            for number, feeds, shown in played(self.runtime, recording, watched):
                arrays = (*feeds.values(), *shown.values()) if repeat > 1 else ()
                bits = number, *(blake2b(array.tobytes()).digest() for array in arrays)
                if bits not in seen:  # the same bits have the same verdict
                    seen.add(bits)
                    yield self.comparer.frame(number, feeds, shown, watched)
                on_progress(1)

    def _note(self, tensors: Collection[Judged]) -> None:
        for tensor in tensors:
            rivals = tensor, self._worst.get((tensor.name, tensor.data), tensor)
            self._worst[tensor.name, tensor.data] = max(
                rivals, key=lambda t: (_MOST_TELLING.index(t.verdict), t.worst or 0)
            )
        self.found.tensors = list(self._worst.values())


def _spans(frames: Iterator[Frame], size: int) -> Iterator[list[Frame]]:
    """A wrong frame ends its span, since the runtime may not survive its own state."""
    span = []
    for frame in frames:
        span.append(frame)
        if len(span) == size or any(each.wrong for each in frame.evaluation.sightings):
            yield span
            span = []
    if span:
        yield span


def _run_of(data: str, frame: Frame) -> Run:
    """What --dump saves."""
    outputs = {f"out_{name}": array for name, array in frame.shown.items()}
    exact = {
        f"ref_{s.name}": s.expected.value for s in frame.evaluation.sightings if s.turn is None
    }
    return Run(data, frame.feeds, outputs | exact)
