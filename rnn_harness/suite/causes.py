"""Sorts failures by their cause, and shrinks one of each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..spec.case import Case
from ..spec.errors import BadInput
from ..spec.findings import Failure, Finding, Findings
from ..spec.layer import Layer
from ..spec.tensors import Name, outputs_of
from ..verdict.check import Outcome
from ..verdict.figures import Figures, figures_of
from .shrink import SIZES, changed, form_fields, shrink, unusual_settings
from .trial import Bench

_MOST_CAUSES_SHRUNK = 25
_MOST_TIMEOUTS = 4  # while shrinking one hang: each costs the whole --timeout
_STEPS, _FINALS = ("steps", "forward"), ("finals", "forward")
Symptom = tuple[str, str]


class Failed(NamedTuple):
    position: int
    case: Case
    symptom: Symptom
    first_failure: Failure | None
    reason: Finding | None


class Cause(NamedTuple):
    positions: list[int]  # of the cases that it explains; the first is the one that was shrunk
    first: Findings  # of that case, now with its diagnosis
    smallest: Findings
    figures: Figures


def symptom_of(found: Findings) -> Symptom:
    """What it means to fail in the same way: first at the same stage, or with the same error."""
    if not found.first_failure:
        return found.reason.key if found.reason else ("", "")
    tensor = outputs_of(found.case.layer)[found.first_failure.tensor]
    if not tensor.backward:
        return _STEPS if tensor.per_step else _FINALS
    return ("steps", "backward") if tensor.per_step and tensor.slot.axes else ("sum", tensor.stem)


def _mistakes(found: Findings) -> set[tuple[str, str]]:
    """Whichever level or direction they are in."""
    return {(mistake.kind, Name.parse(mistake.subject).stem) for mistake in found.mistakes}


def _traits(case: Case) -> set[str]:
    """The ways in which a case differs from the plainest one."""
    layer = case.layer
    traits = {*unusual_settings(layer), *layer.omit, *case.data_variant}
    traits |= {"reverse"} if layer.bidirectional else set()
    traits |= {"stacked"} if layer.num_layers > 1 else set()
    return traits | ({"earlier calls"} if case.after or len(case.data_sets) > 1 else set())


def _family(layer: Layer) -> tuple[Any, ...]:
    return layer.cell, layer.data_type, *(getattr(layer, field) for field in form_fields(layer))


def _cost(failed: Failed) -> tuple[int, int]:
    return len(_traits(failed.case)), failed.position


def find_causes(bench: Bench, failures: Sequence[Failed]) -> Iterator[Cause]:
    """Shrinking shows what a failure needs. Others that have all of that share its cause."""
    remaining, count = sorted(failures, key=_cost), 0
    while remaining:
        leader, *others = remaining
        count += 1
        inquiry = _Inquiry(bench, leader)
        others = [other for other in others if other.case.user == leader.case.user]
        if count <= _MOST_CAUSES_SHRUNK:
            smallest = inquiry.smallest()
            members = [other for other in others if inquiry.explains(smallest, other)]
        else:
            smallest, members = leader.case, [o for o in others if o.symptom == leader.symptom]
        positions = [leader.position, *sorted(member.position for member in members)]
        first = inquiry.first
        yield Cause(positions, first.findings, inquiry.outcomes[smallest], figures_of(first))
        taken = set(positions)
        remaining = [failed for failed in remaining if failed.position not in taken]


class _Inquiry:
    def __init__(self, bench: Bench, leader: Failed) -> None:
        self.bench, self.leader = bench, leader
        self.first: Outcome = bench.run(leader.case, fresh=True, diagnose=True)
        self.outcomes = {leader.case: self.first.findings}
        self.timeouts = 0
        self.families: dict[tuple[Any, ...], bool] = {_family(leader.case.layer): True}
        self.same_mistake: dict[frozenset[str], bool] = {}  # by traits

    def smallest(self) -> Case:
        case, found = self.leader.case, self.first.findings
        if found.verdict == "fail":
            smallest = shrink(case, self._fails_alike)
            if self.timeouts or self.bench.run(smallest, fresh=True).findings.verdict == "fail":
                return smallest
        # Shrinking would mislead, so say what was seen the first time.
        found.first_failure = self.leader.first_failure
        found.warnings += [*filter(None, [self.leader.reason]), Finding("comes-and-goes")]
        return case

    def _fails_alike(self, case: Case) -> bool:
        if self.timeouts >= _MOST_TIMEOUTS:
            return False
        try:
            found = self.bench.run(case, fresh=True, diagnose=True).findings
        except BadInput:  # a planted fault that no longer applies
            return False
        self.timeouts += found.ended_by("timeout")
        self.outcomes[case] = found
        if found.verdict != "fail" or symptom_of(found) != self.leader.symptom:
            return False
        # A tiny case may defy diagnosis, but it must not point to another mistake.
        ours, theirs = _mistakes(found), _mistakes(self.first.findings)
        return not ours or not theirs or bool(ours & theirs)

    def explains(self, smallest: Case, other: Failed) -> bool:
        # With last-only output, a wrong h can show only in h_last.
        layer, symptoms = other.case.layer, (self.leader.symptom, other.symptom)
        hidden = symptoms == (_STEPS, _FINALS) and not layer.output_all_sequence
        alike = hidden or other.symptom == self.leader.symptom
        if not alike or not _traits(smallest) <= _traits(other.case):
            return False
        too_small = any(getattr(layer, size) < getattr(smallest.layer, size) for size in SIZES)
        if too_small and not self._has_the_same_mistake(other.case):
            return False
        family = _family(layer)
        if family not in self.families:
            self.families[family] = not self.first.findings.first_failure or self._fails_in(layer)
        return self.families[family]

    def _has_the_same_mistake(self, case: Case) -> bool:
        """Sizes can stand in for each other, so a case that lacks one gets a closer look."""
        traits = frozenset(_traits(case))
        if traits not in self.same_mistake:
            ours = _mistakes(self.first.findings)
            theirs = _mistakes(self.bench.run(case, fresh=True, diagnose=True).findings)
            no_new_suspect = not theirs and traits <= _traits(self.leader.case)
            self.same_mistake[traits] = bool(ours & theirs) or no_new_suspect
        return self.same_mistake[traits]

    def _fails_in(self, layer: Layer) -> bool:
        """Whether the same case fails alike for another cell or type."""
        names = ("cell", "data_type", "accumulators_type", "cell_order")
        forms = (*form_fields(layer), *form_fields(self.leader.case.layer))
        moved = changed(
            self.leader.case, **{name: getattr(layer, name) for name in (*names, *forms)}
        )
        return moved is not None and self._fails_alike(replace(moved, name=""))
