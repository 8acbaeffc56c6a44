"""Looks into one failing case: how small it can get, what it needs, and what else it explains."""

from functools import partial
from typing import NamedTuple

from ...spec.errors import BadInput
from ...spec.findings import Failure, Finding, Findings
from ...spec.function_case import AnyCase
from ...spec.tensors import Name
from ..case_kinds import kind_of
from ..layer_case import INCIDENTAL, Symptom, Trait
from ..running.runner import KernelRunner
from .shrink import shrink

_MOST_TIMEOUTS = 4  # while shrinking one hang: each costs the whole --timeout
# The kinds of mistake that hold whatever value the option has.
_SETTINGS = ("setting", "option-ignored", "activation", "gate-activation", "default-activations")
Mistakes = set[tuple[str, str]]


class Failed(NamedTuple):
    position: int
    case: AnyCase
    symptom: Symptom
    first_failure: Failure | None
    reason: Finding | None

    @classmethod
    def of(cls, position: int, found: Findings) -> "Failed":
        symptom = kind_of(found.case).symptom_of(found)
        return cls(position, found.case, symptom, found.first_failure, found.reason)


def _key(mistake: Finding) -> tuple[str, str]:
    """Identifies a mistake, whichever level or direction it is in."""
    if mistake.kind == "setting":  # its subject is only the value, which other options have too
        return mistake.kind, f"{mistake.details['flag']} {mistake.subject}"
    return mistake.kind, Name.parse(mistake.subject).stem


def _mistakes(found: Findings) -> Mistakes:
    return set(map(_key, found.mistakes))


class Investigation:
    """Shrinks one failure, the leader, and tells which others share its cause.

    `strict` gives every run a fresh process, and not only the one that confirms the result.
    """

    def __init__(self, runner: KernelRunner, leader: Failed, strict: bool) -> None:
        self.runner, self.leader, self.strict = runner, leader, strict
        self.kind = kind_of(leader.case)
        self.first = runner.run(leader.case, fresh=strict, diagnose=True)
        self.smallest, self.shrunk = self.first.findings, False
        self._timeouts = 0
        self._declined: set[AnyCase] = set()
        self._code_paths = {self.kind.code_path_of(leader.case): True}  # whether each fails alike
        self._same_mistake: dict[frozenset[Trait], bool] = {}

    def shrink(self) -> bool:
        """Returns whether the shrunk case fails in a fresh process, as it must when it is pasted.

        That run gives the cause its diagnosis, so the two agree. If it has lost the mistake that
        the first case named, shrinking starts over, and keeps that mistake at every step.
        """
        first = self.first.findings
        if first.verdict != "fail":
            return False
        for keep in (set(), _mistakes(first)):
            self.smallest = first
            case = shrink(self.leader.case, partial(self._shrinks_to, keep))
            if self._timeouts:
                break
            self.smallest = self.runner.run(case, fresh=True, diagnose=True).findings
            if not first.mistakes or _mistakes(first) & _mistakes(self.smallest):
                break
        self.shrunk = self.smallest.verdict == "fail"
        return self.shrunk

    def _shrinks_to(self, keep: Mistakes, case: AnyCase) -> bool:
        found = self._failing_alike(case, diagnose=bool(keep))
        if found and (not keep or keep & _mistakes(found)):
            self.smallest = found
        return self.smallest is found

    def _failing_alike(self, case: AnyCase | None, diagnose: bool = False) -> Findings | None:
        if case is None or self._timeouts >= _MOST_TIMEOUTS:
            return None
        try:
            found = self.runner.run(case, fresh=self.strict, diagnose=diagnose).findings
        except BadInput:  # a planted fault that no longer applies
            return None
        self._timeouts += found.ended_by("timeout")
        self._declined |= {case} if found.unsupported else set()
        leader, symptom = self.leader, self.kind.symptom_of(found)
        alike = self.kind.may_show_as(symptom, leader.case, leader.symptom, gradients=False)
        return found if found.verdict == "fail" and alike else None

    def _blames_a_setting(self) -> bool:
        return any(mistake.kind in _SETTINGS for mistake in self.smallest.mistakes)

    def signature(self) -> object:
        """Two investigations that end with the same signature have found the same cause."""
        case, mistakes = self.smallest.case, self.smallest.mistakes
        if not mistakes:
            return case
        activations = () if self._blames_a_setting() else self.kind.activations_of(case)
        return case.user, sorted(map(_key, mistakes)), activations

    def needs(self) -> list[Finding]:
        """Returns the sizes and the options without which the shrunk case passes."""
        case, found = self.smallest.case, []
        for field, size in self.kind.sizes_of(case).items():
            # Nothing is known of a smaller size that was never taken.
            smaller = set(self.kind.resized(case, field, size - 1)) if size > 1 else set()
            if not (smaller <= self._declined or self._timeouts):
                beyond = any(map(self._failing_alike, self.kind.resized(case, field, size + 1)))
                kind, bound = ("more-than", size - 1) if beyond else ("exactly", size)
                found.append(Finding(kind, field, size=bound, noun=self.kind.noun_of(case, field)))
        return found + self.kind.needs_of(case, self.leader.case)

    def explains(self, other: Failed) -> bool:
        """Whether `other` has the shrunk case's symptom and all that it needs. In doubt, no."""
        smallest, theirs = self.smallest.case, self.kind.suspects(other.case)
        symptom = self.kind.symptom_of(self.smallest)
        if not (self.shrunk and self.kind.may_show_as(symptom, other.case, other.symptom)):
            return False
        lacking = self.kind.suspects(smallest) - theirs - INCIDENTAL
        if {trait.flag for trait in lacking} - {trait.flag for trait in theirs}:
            return False
        if lacking and not self._blames_a_setting():
            return False  # the same slip in two activations is two faults
        # Another value of an option, or a size in place of another, gets a closer look.
        doubtful = lacking or self.kind.larger_sizes(smallest, than=other.case)
        if doubtful and not self._has_the_same_mistake(other.case):
            return False
        if (path := self.kind.code_path_of(other.case)) not in self._code_paths:
            self._code_paths[path] = not self.smallest.first_failure or self._fails_on(other.case)
        return self._code_paths[path]

    def _has_the_same_mistake(self, case: AnyCase) -> bool:
        traits = self.kind.suspects(case)
        if traits not in self._same_mistake:
            theirs = _mistakes(self.runner.run(case, fresh=self.strict, diagnose=True).findings)
            least, most = (
                self.kind.suspects(each) for each in (self.smallest.case, self.leader.case)
            )
            # Most of a function's mistakes have no name, so having none makes no two alike.
            between = case.layer is not None and least <= traits <= most
            same = bool(theirs & _mistakes(self.smallest))
            self._same_mistake[traits] = same or (between and not theirs)
        return self._same_mistake[traits]

    def _fails_on(self, other: AnyCase) -> bool:
        """Whether the leader fails alike on the other case's code path."""
        moved = self.kind.on_code_path(self.leader.case, of=other)
        if not (found := self._failing_alike(moved, diagnose=bool(self.smallest.mistakes))):
            return False
        return not found.mistakes or bool(_mistakes(found) & _mistakes(self.smallest))


def investigate(runner: KernelRunner, leader: Failed, shrinking: bool) -> Investigation:
    """Where a fresh process costs an import, this first tries to shrink within one process."""
    costly = not runner.refreshes_cheaply(leader.case)
    for strict in (False, True) if shrinking and costly else (True,):
        investigation = Investigation(runner, leader, strict)
        if shrinking and investigation.shrink():
            return investigation
    found = investigation.smallest = investigation.first.findings
    if shrinking or found.verdict != "fail":  # shrinking would mislead, so say what was seen first
        found.first_failure = leader.first_failure
        found.warnings += [*filter(None, [leader.reason]), Finding("comes-and-goes")]
    return investigation
