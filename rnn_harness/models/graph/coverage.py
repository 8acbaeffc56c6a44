"""Keeps track of what a graph's frames have shown. A pass covers nothing else."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...spec.findings import Finding, Judged, doubts
from ..results import REAL
from .comparing import Comparer, Frame
from .recurrence import Recurrence, State
from .sampling import Unknown
from .structure import Branch, Nature, Operator, is_float, walk

_MOST_TRIES = 6  # frames in which to look for an input's effect


@dataclass
class _Recorded:
    """Of one recording."""

    data: str
    ran: set[Operator] = field(default_factory=set)
    sighted: set[str] = field(default_factory=set)
    passed: set[str] = field(default_factory=set)
    frames: set[int] = field(default_factory=set)
    decided: set[int] = field(default_factory=set)  # the frames in which something passed


class Coverage:
    def __init__(self, recurrence: Recurrence, comparer: Comparer) -> None:
        self._recurrence, self._comparer, graph = recurrence, comparer, recurrence.graph
        self._recordings: list[_Recorded] = []
        self._unknown: dict[str, Finding] = {}
        states = [state.old for state in recurrence.states]
        paired = recurrence.pairing.pairs.values()
        floats = [n for n in graph.inputs if n not in paired and is_float(graph.ports[n].dtype)]
        # Each state, and the frame as a whole, until it is seen to matter.
        self._unfelt = [[name] for name in states] + ([floats] if floats else [])
        self._tries = 0

    def begin(self, data: str) -> None:
        self._recordings.append(_Recorded(data))
        self._tries = 0

    def record(self, frames: Sequence[Frame], tensors: Sequence[Judged]) -> Sequence[Judged]:
        """Returns the tensors, without any pass that restarted from a value that has none."""
        recorded = self._recordings[-1]
        if frames[0].watched:
            open = (t.name for t in tensors if t.verdict != "pass" and not doubts(t, "vanished"))
            after, note = self._recurrence.flow.after(open), Finding("wide-budget")
            tensors = [
                t._replace(verdict="inconclusive", note=t.note or note) if t.name in after else t
                for t in tensors
            ]
        for frame in frames:
            recorded.ran |= frame.evaluation.ran
            for name, value in frame.evaluation.values.items():
                if isinstance(value, Unknown):
                    self._unknown.setdefault(name, value.finding)
        recorded.sighted |= {tensor.name for tensor in tensors}
        recorded.passed |= {tensor.name for tensor in tensors if tensor.verdict == "pass"}
        recorded.frames |= (numbers := {frame.number for frame in frames})
        recorded.decided |= numbers if any(each.verdict == "pass" for each in tensors) else set()
        for frame in frames[:-3:-1] if self._tries < _MOST_TRIES or frames[0].watched else ():
            self._tries += 1
            self._unfelt = [
                each for each in self._unfelt if not self._comparer.notices(frame, each)
            ]
        return tensors

    @property
    def data(self) -> list[str]:
        """The kinds of data on which the states passed."""
        return list(dict.fromkeys(each.data for each in self._recordings if self._decides(each)))

    def gaps(self) -> tuple[Finding | None, list[Finding]]:
        """Why there is no pass, if there is none; and what a pass leaves out."""
        passed = {name for each in self._recordings for name in each.passed}
        required = dict.fromkeys(n for each in self._recordings for n in self._required(each))
        if open := [name for name in required if name not in passed]:
            unknown = next((self._unknown[name] for name in open if name in self._unknown), None)
            return unknown or Finding(
                "undecided", tensors=open, remedies=[Finding("real-frames")]
            ), []
        ran = {operator for each in self._recordings for operator in each.ran}
        judged = {
            operator for each in filter(self._decides, self._recordings) for operator in each.ran
        }
        warnings = []
        for operator, by_values in self._unjudged(judged):
            gap = Finding("not-decided" if operator in ran else "not-run", operator.name)
            if by_values or operator in ran or not judged:
                return gap, []
            warnings = [Finding("other-shapes", operator.name)]
        unrun = {
            state.old for state in self._recurrence.states if state.loop and state.loop not in ran
        }
        if unfelt := [name for names in self._unfelt for name in names if name not in unrun]:
            return Finding("unfelt", names=unfelt), []
        if others := [name for name in self._recurrence.graph.outputs if name not in passed]:
            why = next((self._unknown[name] for name in others if name in self._unknown), None)
            warnings.append(
                Finding("other-outputs", names=others, why=why or Finding("wide-budget"))
            )
        for real in (each for each in self._recordings if each.data == REAL):
            if count := len(real.frames - real.decided if self._decides(real) else real.frames):
                cause = Finding("open-frames")
                warnings.append(
                    Finding("open-calls", count=count, calls=len(real.frames), cause=cause)
                )
        return None, warnings

    def _decides(self, recorded: _Recorded) -> bool:
        required = self._required(recorded)
        return bool(required) and recorded.passed.issuperset(required)

    def _required(self, recorded: _Recorded) -> list[str]:
        states = self._recurrence.states
        witnesses = [name for state in states for name in self._witnesses(state, recorded)]
        return witnesses + self._recurrence.readouts

    def _witnesses(self, state: State, recorded: _Recorded) -> list[str]:
        """The state itself; or as near to it as the runtime shows a loop's."""
        if state.loop and state.loop not in recorded.ran:
            return []
        if not state.loop or state.new in recorded.sighted or state.new in self._unknown:
            return [state.new]
        if state.final in recorded.sighted:
            return [state.final]
        reached = self._recurrence.flow.after([state.new])
        return [name for name in self._recurrence.graph.outputs if name in reached] or [state.new]

    def _unjudged(self, judged: set[Operator]) -> Iterator[tuple[Operator, bool]]:
        """The states' arithmetic that no pass covers, and whether values decide if it runs."""
        graph, needed = self._recurrence.graph, set(self._recurrence.operators) - judged
        varying = self._recurrence.flow.after(graph.inputs)
        for operator, owners in walk(graph):
            if operator in needed and operator.nature not in (Nature.MOVE, Nature.SHAPE):
                # The innermost branch or loop that did run has kept it from running.
                gate = next((each for each in reversed(owners) if each in judged), None)
                yield operator, not isinstance(gate, Branch) or gate.inputs[0] in varying
