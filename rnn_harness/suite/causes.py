"""Sorts failures by their cause, and shrinks one of each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..reports.report import Failure, Report
from ..spec.case import Case
from ..spec.errors import BadInput
from ..spec.layer import Layer
from ..verdict.check import Outcome
from ..verdict.diagnosis.story import stem_of
from ..verdict.figures import Figures, figures_of
from .shrink import OPTIONS, SIZES, changed, plain_setting, shrink
from .trial import Bench

_MOST_CAUSES_SHRUNK = 25
_MOST_TIMEOUTS = 4  # while shrinking one hang: each costs the whole --timeout
_COMES_AND_GOES = "it passed when repeated, so the kernel is not deterministic"
_SAME_STAGE = {"xw": "h", "gates": "h", "c": "h", "c_last": "h_last", "dz": "dx"}


class Failed(NamedTuple):
    position: int
    case: Case
    symptom: str
    first_failure: Failure | None


class Cause(NamedTuple):
    positions: list[int]  # of the cases that it explains; the first is the one that was shrunk
    first: Report  # of that case, now with its diagnosis
    smallest: Report
    figures: Figures


def symptom_of(report: Report) -> str:
    """What it means to fail in the same way: the same first wrong tensor, or the same error."""
    if report.first_failure:
        stem = stem_of(report.first_failure.tensor)
        return _SAME_STAGE.get(stem, stem)
    return _without_numbers(report.message)


def _without_numbers(text: str) -> str:
    return re.sub(r"\d+", "#", text.partition("; there are only")[0])


def _mistakes(report: Report) -> set[str]:
    named = (line for line in report.diagnosis if line.startswith("matches if"))
    return {_without_numbers(line.partition(":")[0]) for line in named}  # details follow a colon


def _traits(case: Case) -> set[str]:
    """The ways in which a case differs from the plainest one."""
    layer = case.layer
    traits = {option for option in OPTIONS if getattr(layer, option) != plain_setting(case, option)}
    traits |= {*layer.omit, *case.data_variant}
    traits |= {"reverse"} if layer.bidirectional else set()
    traits |= {"stacked"} if layer.num_layers > 1 else set()
    return traits | ({"earlier calls"} if case.after or len(case.data_sets) > 1 else set())


def _family(layer: Layer) -> tuple[str, bool, str]:
    return layer.cell, layer.reset_after, layer.data_type


def _cost(failed: Failed) -> tuple[int, int]:
    return len(_traits(failed.case)), failed.position


def find_causes(failures: Sequence[Failed]) -> Iterator[Cause]:
    """Shrinking shows what a failure needs. Others that have all of that share its cause."""
    remaining, found = sorted(failures, key=_cost), 0
    with Bench() as bench:
        while remaining:
            leader, *others = remaining
            found += 1
            inquiry = _Inquiry(bench, leader)
            others = [other for other in others if other.case.user == leader.case.user]
            if found <= _MOST_CAUSES_SHRUNK:
                smallest = inquiry.smallest()
                members = [other for other in others if inquiry.explains(smallest, other)]
            else:
                smallest, members = leader.case, [o for o in others if o.symptom == leader.symptom]
            positions = [leader.position, *sorted(member.position for member in members)]
            report = inquiry.outcomes[smallest]
            yield Cause(
                positions, inquiry.first.report, report, figures_of(leader.case, inquiry.first)
            )
            taken = set(positions)
            remaining = [failed for failed in remaining if failed.position not in taken]


class _Inquiry:
    def __init__(self, bench: Bench, leader: Failed) -> None:
        self.bench, self.leader = bench, leader
        self.first: Outcome = bench.run(leader.case, fresh=True, diagnose=True)
        self.outcomes = {leader.case: self.first.report}
        self.timeouts = 0
        self.families: dict[tuple[str, bool, str], bool] = {_family(leader.case.layer): True}
        self.same_mistake: dict[frozenset[str], bool] = {}  # by traits

    def smallest(self) -> Case:
        case, report = self.leader.case, self.first.report
        if report.verdict == "fail":
            smallest = shrink(case, self._fails_alike)
            if self.timeouts or self.bench.run(smallest, fresh=True).report.verdict == "fail":
                return smallest
        # Shrinking would mislead, so say what was seen the first time.
        report.first_failure = self.leader.first_failure
        seen = "" if report.first_failure else f"{self.leader.symptom}; "
        report.warnings.append(seen + _COMES_AND_GOES)
        return case

    def _fails_alike(self, case: Case) -> bool:
        if self.timeouts >= _MOST_TIMEOUTS:
            return False
        try:
            report = self.bench.run(case, fresh=True, diagnose=True).report
        except BadInput:  # a planted fault that no longer applies
            return False
        self.timeouts += "timed out" in report.message
        self.outcomes[case] = report
        if report.verdict != "fail" or symptom_of(report) != self.leader.symptom:
            return False
        # A tiny case may defy diagnosis, but it must not point to another mistake.
        ours, theirs = _mistakes(report), _mistakes(self.first.report)
        return not ours or not theirs or bool(ours & theirs)

    def explains(self, smallest: Case, other: Failed) -> bool:
        # With last-only output, a wrong h can show only in h_last.
        layer, symptoms = other.case.layer, (self.leader.symptom, other.symptom)
        hidden = symptoms == ("h", "h_last") and not layer.output_all_sequence
        alike = hidden or other.symptom == self.leader.symptom
        if not alike or not _traits(smallest) <= _traits(other.case):
            return False
        too_small = any(getattr(layer, size) < getattr(smallest.layer, size) for size in SIZES)
        if too_small and not self._has_the_same_mistake(other.case):
            return False
        family = _family(layer)
        if family not in self.families:
            self.families[family] = not self.first.report.first_failure or self._fails_in(layer)
        return self.families[family]

    def _has_the_same_mistake(self, case: Case) -> bool:
        """Sizes can stand in for each other, so a case that lacks one gets a closer look."""
        traits = frozenset(_traits(case))
        if traits not in self.same_mistake:
            ours = _mistakes(self.first.report)
            theirs = _mistakes(self.bench.run(case, fresh=True, diagnose=True).report)
            no_new_suspect = not theirs and traits <= _traits(self.leader.case)
            self.same_mistake[traits] = bool(ours & theirs) or no_new_suspect
        return self.same_mistake[traits]

    def _fails_in(self, layer: Layer) -> bool:
        """Whether the same case fails alike for another cell or type."""
        names = ("cell", "reset_after", "data_type", "accumulators_type", "cell_order")
        moved = changed(self.leader.case, **{name: getattr(layer, name) for name in names})
        return moved is not None and self._fails_alike(replace(moved, name=""))
