"""Judges a graph frame after frame, each time from the state that the runtime itself returned."""

import math
import time
from collections.abc import Iterable, Iterator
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
from .blame import diagnose
from .comparing import NOT_SHOWN, Comparer, Frame, Stream, assessed
from .coverage import Coverage
from .drawing import Drawer
from .evaluation import Unsuited
from .recurrence import Recurrence
from .sampling import DECLARED

_FRAMES_AT_ONCE = 8  # a tensor has to pass in some such span, and may fail in any
_FRAMES_SHOWN = 8  # in which every operator is judged
_GAPS = "not-drawn", "unevaluated", "undecided", "not-run", "not-decided", "unfelt", "graph-refused"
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
    case, started, broken = GraphCase(name, _heading(recurrence, setup)), time.perf_counter(), False
    found = Findings(case, "inconclusive", setup.command(name))
    judge = _Judge(source, recurrence, setup, found)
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
    if setup.declarations.get("partials_type") == "half" and not judge.has_half:
        found.warn([Finding("float-partials", setup.declarations.get("data_type", "float"))])
    rests_on = {"pass": judge.coverage.data, "fail": [judge.data]}.get(found.verdict, [])
    data, calls = (REAL, len(real.frames)) if real else (DRAWN, judge.calls)
    facts = NodeFacts("graph", (), data, calls, tuple(rests_on), False, cell=bool(recurrence.cells))
    return facts, judge.outcome


def is_gap(found: Findings) -> bool:
    """Whether it is a graph that has no verdict, though the runtime did nothing wrong."""
    open = isinstance(found.case, GraphCase) and found.verdict == "inconclusive"
    return open and any(map(found.ended_by, _GAPS))


def _heading(recurrence: Recurrence, setup: Setup) -> Finding:
    loops = dict.fromkeys(state.loop.kind for state in recurrence.states if state.loop)
    ways = ["stream"] if any(not state.loop for state in recurrence.states) else []
    declared = [setup.declarations["data_type"]] if "data_type" in setup.declarations else []
    parts = [" and ".join([*ways, *loops]), f"{len(recurrence.operators)} operators", *declared]
    return Finding("graph", parts=parts)


class _Judge:
    def __init__(
        self, source: Source, recurrence: Recurrence, setup: Setup, found: Findings
    ) -> None:
        self._source, self._recurrence, self._setup, self._found = source, recurrence, setup, found
        self._comparer = Comparer(recurrence, setup.declarations)
        self._worst: dict[tuple[str, str], Judged] = {}
        self.outcome, self.coverage = Outcome(found), Coverage(recurrence, self._comparer)
        self.data, self.calls = DRAWN, 0  # that is being judged; and so far

    def everything(
        self, real: Recording | None, flags: DrawingFlags, on_progress: Progress
    ) -> None:
        found, kernel = self._found, self._setup.kernel
        if not kernel:
            raise Obstacle(Finding("graph-not-on-device"))
        if not (isinstance(kernel, Worker) and self._source.can_run(kernel)):
            raise Obstacle(Finding("takes-layers"))
        start = partial(self._source.start, kernel, self._setup.declarations.get("data_type", ""))
        recordings = self._recordings(real, flags)
        frames = sum(len(recording.frames) for _, recording in recordings)
        for self.data, recording in recordings:
            try:
                self._judge(Stream(start, recording), lambda share: on_progress(share / frames))
            except Unsuited as problem:
                if self.data == DRAWN:
                    raise Obstacle(Finding("not-drawn", str(problem))) from None
                raise BadInput(
                    f"the model does not run on these --inputs: {problem}; mend them"
                ) from None
            if found.first_failure:
                return
        found.reason, warnings = self.coverage.gaps()
        found.warn(warnings)

    def _recordings(
        self, real: Recording | None, flags: DrawingFlags
    ) -> list[tuple[str, Recording]]:
        recordings = [(REAL, real)] if real else []
        try:
            drawer = Drawer(
                self._recurrence, self._comparer.exact, flags, real.first if real else {}
            )
            self._found.warn(list(drawer.warnings()))
            recordings += [(DRAWN, each) for each in drawer.recordings()]
        except Obstacle as problem:
            if not real:
                raise
            try:
                self._comparer.exact(real.first)
            except Unsuited:  # then --inputs are not to blame
                raise Obstacle(Finding("never-runs", problem.finding.subject)) from None
            self._found.warn([problem.finding])
        data, first = recordings[0]
        if data == DRAWN and first.pairs and len(recordings) == 1:
            # A second start shows a runtime that goes on from a state of its own.
            recordings.append((data, first._replace(frames=first.frames[:1])))
        return recordings

    def _judge(self, stream: Stream, on_progress: Progress) -> None:
        """The file runs as it is, and then again with values inside it shown, to restart from.

        Each turn of a loop needs that. In 16 bits so does each operator, since the budget of a
        whole graph would hide a small fault in one of them.
        """
        self.calls += len(stream.recording.frames)
        self.coverage.begin(self.data)
        inner, coarse = self._comparer.inner_values(stream.recording.first)
        carried = [state for state in self._recurrence.states if state.loop and state.final]
        finals = [state.final for state in carried]
        choices = [inner if coarse else [], [*(state.new for state in carried), *finals], finals]
        portion = 1 / self._setup.case.user.repeat / (2 if any(choices) else 1)
        self._play(stream, lambda share: on_progress(share * portion))
        if self._found.first_failure:
            return
        for shown in (stream._replace(watched=names) for names in choices if names):
            try:
                self._comparer.frame(*next(iter(shown.calls())), shown.watched)
            except NOT_SHOWN:
                continue
            self._play(shown, lambda share: on_progress(share * portion))
            return

    def _play(self, stream: Stream, on_progress: Progress) -> None:
        found, count = self._found, len(stream.recording.frames)
        stride = math.ceil(count / _FRAMES_SHOWN) if stream.watched and not self._has_loops else 1
        size = min(_FRAMES_AT_ONCE, max(1, count // stride // 4))
        for frames in _spans(self._frames(stream, stride, on_progress), size):
            judgement, wrong = assessed(self.data, frames)
            tensors = judgement.tensors
            self._note(tensors if wrong else self.coverage.record(frames, tensors))
            found.warn(judgement.warnings)
            if wrong or not stream.watched:
                self.outcome.run = _run_of(self.data, wrong or frames[-1])
                self.outcome.judgement = judgement
            if wrong:
                found.first_failure, found.mismatches = (
                    judgement.first_failure,
                    judgement.mismatches,
                )
                break
        else:
            return
        self._setup.run_search(found, partial(diagnose, found, self._comparer, stream, wrong))

    @property
    def has_half(self) -> bool:
        types = (str(port.dtype) for port in self._recurrence.graph.ports.values())
        return self._setup.declarations.get("data_type") == "half" or "float16" in types

    @property
    def _has_loops(self) -> bool:
        return any(state.loop for state in self._recurrence.states)

    def _frames(self, stream: Stream, stride: int, on_progress: Progress) -> Iterator[Frame]:
        seen, repeat = set(), self._setup.case.user.repeat
        for _ in range(repeat):
            for number, feeds, shown in stream.calls():
                arrays = (*feeds.values(), *shown.values()) if repeat > 1 else ()
                bits = number, *(blake2b(array.tobytes()).digest() for array in arrays)
                if bits not in seen and (number + 1) % stride == 0:  # same bits, same verdict
                    seen.add(bits)
                    yield self._comparer.frame(number, feeds, shown, stream.watched)
                on_progress(1)

    def _note(self, tensors: Iterable[Judged]) -> None:
        """Keeps the most telling result of each output and state, and of any wrong value."""
        states = (state.new for state in self._recurrence.states)
        reported = {*self._recurrence.graph.outputs, *states}
        for tensor in (t for t in tensors if t.name in reported or t.verdict == "fail"):
            rivals = tensor, self._worst.get((tensor.name, tensor.data), tensor)
            self._worst[tensor.name, tensor.data] = max(
                rivals, key=lambda t: (_MOST_TELLING.index(t.verdict), t.worst or 0)
            )
        self._found.tensors = list(self._worst.values())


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
    own = [each for each in frame.evaluation.sightings if each.turn is None]
    outputs = {f"out_{each.name}": each.actual for each in own}
    return Run(data, frame.feeds, outputs | {f"ref_{s.name}": s.expected.value for s in own})
