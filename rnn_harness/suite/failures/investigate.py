"""Looks into one failing case: how small it can get, what it needs, and what else it explains."""

from functools import partial
from typing import NamedTuple

from ...spec.case import Case
from ...spec.errors import BadInput
from ...spec.findings import Failure, Finding, Findings
from ...spec.tensors import Name
from .. import layer_case
from ..layer_case import INCIDENTAL, Symptom, Trait, may_show_as, suspects, symptom_of
from ..running.runner import KernelRunner
from .shrink import shrink

_MOST_TIMEOUTS = 4  # while shrinking one hang: each costs the whole --timeout
# The kinds of mistake that hold whatever value the option has.
_SETTINGS = ("setting", "option-ignored", "activation", "gate-activation", "default-activations")
Mistakes = set[tuple[str, str]]


class Failed(NamedTuple):
    position: int
    case: Case
    symptom: Symptom
    first_failure: Failure | None
    reason: Finding | None

    @classmethod
    def of(cls, position: int, found: Findings) -> "Failed":
        return cls(position, found.case, symptom_of(found), found.first_failure, found.reason)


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
        self.first = runner.run(leader.case, fresh=strict, diagnose=True)
        self.smallest, self.shrunk = self.first.findings, False
        self._timeouts = 0
        self._code_paths = {layer_case.code_path_of(leader.case): True}  # whether each fails alike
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

    def _shrinks_to(self, keep: Mistakes, case: Case) -> bool:
        found = self._failing_alike(case, diagnose=bool(keep))
        if found and (not keep or keep & _mistakes(found)):
            self.smallest = found
        return self.smallest is found

    def _failing_alike(self, case: Case | None, diagnose: bool = False) -> Findings | None:
        if case is None or self._timeouts >= _MOST_TIMEOUTS:
            return None
        try:
            found = self.runner.run(case, fresh=self.strict, diagnose=diagnose).findings
        except BadInput:  # a planted fault that no longer applies
            return None
        self._timeouts += found.ended_by("timeout")
        leader = self.leader
        alike = may_show_as(symptom_of(found), leader.case, leader.symptom, gradients=False)
        return found if found.verdict == "fail" and alike else None

    def _blames_a_setting(self) -> bool:
        return any(mistake.kind in _SETTINGS for mistake in self.smallest.mistakes)

    def signature(self) -> object:
        """Two investigations that end with the same signature have found the same cause."""
        case, mistakes = self.smallest.case, self.smallest.mistakes
        if not mistakes:
            return case
        activations = () if self._blames_a_setting() else layer_case.activations_of(case)
        return case.user, sorted(map(_key, mistakes)), activations

    def needs(self) -> list[Finding]:
        """Returns the sizes and the options without which the shrunk case passes."""
        case, found = self.smallest.case, []
        for field, size in layer_case.sizes_of(case).items():
            if size > 1 and not self._timeouts:
                beyond = any(map(self._failing_alike, layer_case.resized(case, field, size + 1)))
                kind, bound = ("more-than", size - 1) if beyond else ("exactly", size)
                found.append(Finding(kind, field, size=bound, noun=layer_case.noun_of(case, field)))
        return found + layer_case.needs_of(case, self.leader.case)

    def explains(self, other: Failed) -> bool:
        """Whether `other` has the shrunk case's symptom and all that it needs. In doubt, no."""
        smallest, theirs = self.smallest.case, suspects(other.case)
        if not (self.shrunk and may_show_as(symptom_of(self.smallest), other.case, other.symptom)):
            return False
        lacking = suspects(smallest) - theirs - INCIDENTAL
        if {trait.flag for trait in lacking} - {trait.flag for trait in theirs}:
            return False
        if lacking and not self._blames_a_setting():
            return False  # the same slip in two activations is two faults
        # Another value of an option, or a size in place of another, gets a closer look.
        doubtful = lacking or layer_case.larger_sizes(smallest, than=other.case)
        if doubtful and not self._has_the_same_mistake(other.case):
            return False
        if (path := layer_case.code_path_of(other.case)) not in self._code_paths:
            self._code_paths[path] = not self.smallest.first_failure or self._fails_on(other.case)
        return self._code_paths[path]

    def _has_the_same_mistake(self, case: Case) -> bool:
        traits = suspects(case)
        if traits not in self._same_mistake:
            theirs = _mistakes(self.runner.run(case, fresh=self.strict, diagnose=True).findings)
            between = suspects(self.smallest.case) <= traits <= suspects(self.leader.case)
            same = bool(theirs & _mistakes(self.smallest))
            self._same_mistake[traits] = same or (between and not theirs)
        return self._same_mistake[traits]

    def _fails_on(self, other: Case) -> bool:
        """Whether the leader fails alike on the other case's code path."""
        moved = layer_case.on_code_path(self.leader.case, of=other)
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
