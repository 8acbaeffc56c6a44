"""Looks into one failing case: how small it can get, what it needs, and what else it explains."""

from functools import partial
from typing import Any, NamedTuple

from ...checking.check import Outcome
from ...spec.case import Case
from ...spec.errors import BadInput
from ...spec.findings import Failure, Finding, Findings
from ...spec.layer import Layer, layer_options
from ...spec.tensors import Name, outputs_of
from ..cases.traits import Trait, form_fields, traits_of
from ..running.runner import KernelRunner
from .shrink import changed, resized, shrink, sizes_of

_MOST_TIMEOUTS = 4  # while shrinking one hang: each costs the whole --timeout
_STEPS, _FINALS = ("steps", "forward"), ("finals", "forward")
INCIDENTAL = {Trait("data-variant", name) for name in ("damped", "junk-padding")}
_ACTIVATIONS = ("activation", "recurrent_activation")
# The kinds of mistake that hold whatever value the option has.
_SETTINGS = ("setting", "option-ignored", "activation", "gate-activation", "default-activations")
EARLIER_CALLS = Trait("after")
Symptom = tuple[str, str]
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


def symptom_of(found: Findings) -> Symptom:
    """What it means to fail in the same way: first at the same stage, or with the same error."""
    if not found.first_failure:
        return found.reason.key if found.reason else ("", "")
    tensor = outputs_of(found.case.layer)[found.first_failure.tensor]
    if not tensor.backward:
        return _STEPS if tensor.per_step else _FINALS
    if tensor.slot.nature:  # each has its own formula, and often its own kernel
        return "gradient", tensor.stem
    return ("steps", "backward") if tensor.per_step and tensor.slot.axes else ("sum", tensor.stem)


def suspects(case: Case) -> frozenset[Trait]:
    """All that it has which a fault could need, sizes apart."""
    traits = set(traits_of(case))
    traits |= {Trait("reverse")} if case.layer.bidirectional else set()
    traits |= {Trait("variable-time-steps")} if case.layer.has_lengths else set()
    return frozenset(traits | ({EARLIER_CALLS} if case.after or len(case.data_sets) > 1 else set()))


def _key(mistake: Finding) -> tuple[str, str]:
    """Whichever level or direction it is in."""
    if mistake.kind == "setting":  # its subject is only the value, which other options have too
        return mistake.kind, f"{mistake.details['flag']} {mistake.subject}"
    return mistake.kind, Name.parse(mistake.subject).stem


def _mistakes(found: Findings) -> Mistakes:
    return set(map(_key, found.mistakes))


def _family(layer: Layer) -> tuple[Any, ...]:
    return layer.cell, layer.data_type, *(getattr(layer, field) for field in form_fields(layer))


class Inquiry:
    """`strict` gives every run a fresh process, and not only the one that confirms the result."""

    def __init__(self, runner: KernelRunner, leader: Failed, strict: bool) -> None:
        self.runner, self.leader, self.strict = runner, leader, strict
        self.first: Outcome = runner.run(leader.case, fresh=strict, diagnose=True)
        self.smallest = self.first.findings
        self.timeouts = 0
        self.families: dict[tuple[Any, ...], bool] = {_family(leader.case.layer): True}
        self.same_mistake: dict[frozenset[Trait], bool] = {}

    @property
    def mistakes(self) -> list[Finding]:
        return self.smallest.mistakes

    def shrunk(self) -> bool:
        """Whether the smallest case then fails in a fresh process, as it will when it is pasted.

        That run gives the cause its diagnosis, so the two agree. If it has lost the mistake that
        the first case named, shrinking starts over, and keeps that mistake at every step.
        """
        first = self.first.findings
        if first.verdict != "fail":
            return False
        for keep in (set(), _mistakes(first)):
            self.smallest = first
            case = shrink(self.leader.case, partial(self._shrinks_to, keep))
            if self.timeouts:
                return True
            self.smallest = self.runner.run(case, fresh=True, diagnose=True).findings
            if not first.mistakes or _mistakes(first) & _mistakes(self.smallest):
                break
        return self.smallest.verdict == "fail"

    def _shrinks_to(self, keep: Mistakes, case: Case) -> bool:
        found = self._failing_alike(case, diagnose=bool(keep))
        if found and (not keep or keep & _mistakes(found)):
            self.smallest = found
        return self.smallest is found

    def _failing_alike(self, case: Case | None, diagnose: bool = False) -> Findings | None:
        if case is None or self.timeouts >= _MOST_TIMEOUTS:
            return None
        try:
            found = self.runner.run(case, fresh=self.strict, diagnose=diagnose).findings
        except BadInput:  # a planted fault that no longer applies
            return None
        self.timeouts += found.ended_by("timeout")
        symptoms = self.leader.symptom, symptom_of(found)
        # Under last-only output a wrong h may have shown only in h_last.
        withheld = symptoms == (_FINALS, _STEPS) and not self.leader.case.layer.output_all_sequence
        alike = withheld or symptoms[0] == symptoms[1]
        return found if found.verdict == "fail" and alike else None

    def signature(self) -> object:
        """Two inquiries that end with the same one have found the same cause."""
        case = self.smallest.case
        if not self.mistakes:
            return case
        settings = [mistake.kind in _SETTINGS for mistake in self.mistakes]
        activations = [] if any(settings) else [getattr(case.layer, f) for f in _ACTIVATIONS]
        return case.user, sorted(map(_key, self.mistakes)), activations

    def needs(self) -> list[Finding]:
        """Shrinking could take none of these away."""
        case, found = self.smallest.case, []
        for field in sizes_of(case.layer):
            if (size := getattr(case.layer, field)) > 1 and not self.timeouts:
                beyond = any(map(self._failing_alike, resized(case, field, size + 1)))
                noun = layer_options(case.layer.cell)[field].noun
                found.append(
                    Finding(
                        "more-than" if beyond else "exactly", field, size=size - beyond, noun=noun
                    )
                )
        found += [Finding("with-flag", str(trait)) for trait in traits_of(case)]
        found += [
            Finding("with-flag", f"--data-set {d}")
            for d in case.data_sets
            if d != "scaled" and "scaled" in self.leader.case.data_sets and len(case.data_sets) == 1
        ]
        found += [Finding("with-backward")] * (case.layer.phase != "fwd")
        return found + [Finding("with-earlier-calls")] * (EARLIER_CALLS in suspects(case))

    def explains(self, other: Failed) -> bool:
        smallest, layer = self.smallest.case, other.case.layer
        symptoms = symptom_of(self.smallest), other.symptom
        withheld = symptoms == (_STEPS, _FINALS) and not layer.output_all_sequence
        # Without dx, a wrong gradient shows in whichever others there are.
        withheld |= (
            symptoms[0] == ("steps", "backward")
            and layer.ignore_input_gradient
            and symptoms[1][0] == "sum"
        )
        lacking = suspects(smallest) - suspects(other.case) - INCIDENTAL
        # Another value of an option, or a size in place of another, gets a closer look.
        other_values = {trait.flag for trait in lacking} <= {t.flag for t in suspects(other.case)}
        if not (withheld or symptoms[0] == symptoms[1]) or not other_values:
            return False
        if lacking and not any(mistake.kind in _SETTINGS for mistake in self.mistakes):
            return False  # the same slip in two activations is two faults
        small = any(
            getattr(layer, n) < getattr(smallest.layer, n) for n in sizes_of(smallest.layer)
        )
        if (lacking or small) and not self._has_the_same_mistake(other.case):
            return False
        family = _family(layer)
        if family not in self.families:
            self.families[family] = not self.smallest.first_failure or self._fails_in(layer)
        return self.families[family]

    def _has_the_same_mistake(self, case: Case) -> bool:
        traits = suspects(case)
        if traits not in self.same_mistake:
            theirs = _mistakes(self.runner.run(case, fresh=self.strict, diagnose=True).findings)
            no_new_suspect = not theirs and suspects(self.smallest.case) <= traits <= suspects(
                self.leader.case
            )
            self.same_mistake[traits] = bool(theirs & _mistakes(self.smallest)) or no_new_suspect
        return self.same_mistake[traits]

    def _fails_in(self, layer: Layer) -> bool:
        """Whether the same case fails alike for another cell or type."""
        names = ["cell", "data_type", "accumulators_type", "cell_order"]
        names += (*form_fields(layer), *form_fields(self.leader.case.layer))
        moved = changed(self.leader.case, **{name: getattr(layer, name) for name in names})
        if not (found := self._failing_alike(moved, diagnose=bool(self.mistakes))):
            return False
        return not found.mistakes or bool(_mistakes(found) & _mistakes(self.smallest))
