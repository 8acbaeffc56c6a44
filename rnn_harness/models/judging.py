"""Judges one node on its real calls and on drawn ones, or says whether it fits the device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

from ..checking.check import Outcome, check_device, check_kernel
from ..data.non_finite import non_finite_doubt, non_finite_in
from ..fit.savings import note_savings
from ..host.resources import check_host_memory
from ..kernels.simulated import SUPPORT, SimulatedDevice
from ..spec.command import overridden_flags
from ..spec.errors import BadInput
from ..spec.findings import Finding, Findings, Judged
from ..spec.layer import Layer, layer_options
from ..spec.tensors import Arrays, Role, having
from ..suite.results import worst_of
from ..verdict.judge import Progress
from .kernel_forms import form_warnings, offers
from .narrow_types import advise_a_type
from .obstacles import Obstacle
from .results import DRAWN, REAL, NodeFacts
from .subject import Setup, Subject, Trial

_UNSEEN = ("unseen", "unseen-scale")
_Decided = tuple[Outcome, tuple[str, ...]]  # with the kinds of data that its verdict rests on


def judge_node(setup: Setup, subject: Subject, on_progress: Progress) -> tuple[NodeFacts, Outcome]:
    obstacle, outcome = subject.obstacle, None
    rests_on: tuple[str, ...] = ()
    try:
        if not obstacle:
            outcome, rests_on = (_judged if setup.kernel else _fitted)(setup, subject, on_progress)
    except Obstacle as problem:
        obstacle = problem.finding
    data, calls = _main_calls(subject)
    facts = NodeFacts(subject.operator, subject.inside, data, len(calls), rests_on, bool(outcome))
    if not outcome:
        case = replace(setup.case, layer=Layer(subject.cell), name=subject.name)
        outcome = Outcome(Findings(case, "inconclusive", "", reason=obstacle))
    found = outcome.findings
    found.command = setup.command(subject.name)
    found.warn(subject.warnings)
    if facts.read:
        found.warn(overridden_flags(found.case, setup.declarations))
        found.warn(list(form_warnings(found, setup.form)))
        if setup.declarations.get("data_type") not in (None, found.case.layer.data_type):
            found.warn([Finding("idle", "data-type", reason="the node is that narrow already")])
        for name in setup.declarations.keys() - layer_options(found.case.layer.cell).keys():
            flag = name.replace("_", "-")
            found.warn([Finding("idle", flag, reason=f"it is not for {facts.operator} nodes")])
    return facts, outcome


def _main_calls(subject: Subject) -> tuple[str, list[Arrays]]:
    return (REAL, subject.real) if subject.real else (DRAWN, subject.drawn[:1])


@contextmanager
def _blaming_inputs(subject: Subject, data: str, call: Arrays) -> Iterator[None]:
    """A real call that does not suit its node is a mistake in --inputs."""
    try:
        yield
    except Obstacle as problem:
        if data == DRAWN or problem.finding.kind != "malformed":
            raise
        shapes = ", ".join(f"{name} {array.shape}" for name, array in call.items())
        raise BadInput(
            f"with these --inputs, node {subject.name} gets {shapes}, which do not suit it "
            f"({problem.finding.subject}); mend their shapes"
        ) from None


def _has_data(call: Arrays) -> bool:
    """Whether the call has steps and rows, as a Layer must."""
    return all(array.size for array in call.values())


def _fitted(setup: Setup, subject: Subject, on_progress: Progress) -> _Decided:
    """Returns the fit of the call that fills the simulated device most."""
    (data, calls), layers = _main_calls(subject), []
    for call in filter(_has_data, calls):
        with _blaming_inputs(subject, data, call):
            layers.append(subject.layer_of(setup, call))
    if not layers:
        raise Obstacle(Finding("no-steps"))
    outcomes = []
    for layer in dict.fromkeys(layers):
        case = replace(setup.case, layer=layer, name=subject.name)
        try:
            SUPPORT.require(layer)
        except NotImplementedError as problem:
            raise Obstacle(Finding("not-on-device", str(problem))) from None
        outcomes.append(check_device(case, SimulatedDevice(case)))
    outcome = max(outcomes, key=lambda o: d.max_tile_bytes if (d := o.findings.device) else 0)
    note_savings(outcome.findings)  # its command is still the layer's, which has those flags
    _advise_sizes(outcome.findings, data == REAL)
    on_progress(1)
    return outcome, (data,)


@dataclass
class _Tally:
    """What one kind of data has shown."""

    shown: Outcome | None = None  # the call that ended it, or else the pass nearest its budget
    ended: bool = False  # by a failure, or by a call that the kernel did not answer
    passed: int = 0  # calls
    used_state: bool = False  # in one of those
    findings: list[Findings] = field(default_factory=list)


def _judged(setup: Setup, subject: Subject, on_progress: Progress) -> _Decided:
    """No call may fail, and the drawn ones have to pass: real values can hide any fault.

    Zeros hide a weight, and a stream's first frame hides the recurrence.
    """
    calls = len(subject.real) + len(subject.drawn)
    advance = lambda share: on_progress(share / calls)  # noqa: E731
    for call in filter(_has_data, subject.drawn):  # the file is to blame before --inputs are
        subject.layer_of(setup, call)
    real = _tallied(setup, subject, REAL, subject.real, advance)
    advised = any(each.mistakes or each.near_miss for each in real.findings)
    drawn = _Tally()
    if advised or not real.ended:
        drawn = _tallied(setup, subject, DRAWN, subject.drawn, advance)
    if advised and drawn.findings:
        _confirm_advice(real.findings[-1], drawn.findings[-1])
    rests_on: tuple[str, ...]
    if real.ended:
        outcome, rests_on = real.shown, (REAL,)
    elif drawn.passed == len(subject.drawn) and real.passed:
        outcome, rests_on = real.shown, (REAL, DRAWN)
    else:
        outcome, rests_on = drawn.shown, (DRAWN,)
    if not outcome:
        raise Obstacle(Finding("no-steps"))
    found, everything = outcome.findings, real.findings + drawn.findings
    found.seconds = sum(each.seconds for each in everything)
    if found.verdict != "pass":
        if real.passed and not real.ended:
            found.warn([Finding("real-calls-pass")])
        return outcome, rests_on if found.verdict == "fail" else ()

    passes = [each for each in everything if each.verdict == "pass"]
    # A caution about one call is void if another needs none.
    tallies = [tally for tally in (real, drawn) if tally.passed]
    unseen = [{w.key for w in each.warnings} for each in passes]
    warnings = [w for each in passes for w in each.warnings]
    found.warnings = []
    found.warn([w for w in warnings if w.kind not in _UNSEEN or all(w.key in u for u in unseen)])
    found.tensors = _worst_tensors([tensor for each in passes for tensor in each.tensors])
    distances = [each.from_float for each in tallies[0].findings if each.from_float]
    found.from_float = max(distances, key=lambda distance: distance.kernel, default=None)
    if not (real.used_state or drawn.used_state):
        found.warn([Finding("first-step-only")])
    if still_open := len(subject.real) - real.passed:
        reasons = (each.reason for each in real.findings if each.reason)
        details = {"count": still_open, "calls": len(subject.real)}
        found.warn([Finding("open-calls", cause=next(reasons, Finding("no-steps")), **details)])
    return outcome, rests_on


def _confirm_advice(real: Findings, drawn: Findings) -> None:
    """Keeps only the mistakes that drawn data show too: real ones can make several alike."""
    if drawn.first_failure:
        named = {mistake.key for mistake in drawn.mistakes}
        real.mistakes = [mistake for mistake in real.mistakes if mistake.key in named]
        real.near_miss = real.near_miss if real.near_miss == drawn.near_miss else None


def _tallied(
    setup: Setup, subject: Subject, data: str, calls: Sequence[Arrays], on_progress: Progress
) -> _Tally:
    tally = _Tally()
    for number, call in enumerate(calls, 1):
        if not _has_data(call):
            continue
        outcomes: list[Outcome] = []
        with _blaming_inputs(subject, data, call):
            for trial in subject.trials_of(setup, call):
                progress = (lambda share: None) if outcomes else on_progress
                outcomes.append(_accepted(setup, subject, data, trial, progress))
                if (found := outcomes[-1].findings).verdict != "pass":
                    break
        tally.findings += [each.findings for each in outcomes]
        if found.verdict == "pass":
            tally.passed += 1
            tally.used_state |= _uses_state(trial.layer, trial.inputs)
            rivals = filter(None, (tally.shown, outcomes[0]))
            tally.shown = max(rivals, key=lambda each: worst_of(each.findings) or 0)
        elif data == DRAWN or not _data_are_to_blame(found):
            if data == REAL and len(calls) > 1:
                found.warn([Finding("in-call", call=number, calls=len(calls))])
            tally.shown, tally.ended = outcomes[-1], True
            break
    return tally


def _data_are_to_blame(found: Findings) -> bool:
    kinds = "undecided", "no-steps", "only-nan", "non-finite-parameters", "unseen-weights"
    return found.verdict != "fail" and any(map(found.ended_by, kinds)) and not _lacks_outputs(found)


def _lacks_outputs(found: Findings) -> bool:
    remedies = found.reason.details.get("remedies", ()) if found.reason else ()
    return [each.kind for each in remedies] == ["return"]


def _accepted(
    setup: Setup, subject: Subject, data: str, trial: Trial, on_progress: Progress
) -> Outcome:
    """The outcome in the first form that the kernel takes, or else its first refusal."""
    tries = (_tried(setup, subject, data, each, on_progress) for each in offers(trial, setup.form))
    first = next(tries)
    taken = (each for each in chain([first], tries) if not each.findings.ended_by("refused"))
    return next(taken, first)


def _tried(
    setup: Setup, subject: Subject, data: str, trial: Trial, on_progress: Progress
) -> Outcome:
    layer, inputs = trial.layer, trial.inputs
    case = replace(setup.case, layer=layer, name=subject.name)
    check_host_memory(case)
    doubts = partial(_doubts, layer, inputs)
    outcome = check_kernel(case, trial.kernel, on_progress, inputs, "later", trial.offered, doubts)
    found = outcome.findings
    found.tensors = [tensor._replace(data=data) for tensor in found.tensors]
    found.first_failure = found.first_failure and found.first_failure._replace(data=data)
    found.from_float = found.from_float and found.from_float._replace(data=data)
    if outcome.search:
        setup.run_search(found, outcome.search)
        outcome.search = None  # it holds the call's budgets
    if found.ended_by("undecided") and not _lacks_outputs(found):
        _advise(found, data, inputs)
    if found.reason and found.unsupported:  # a suite would skip it
        found.reason = Finding("refused", found.reason.subject.rstrip(". \n"))
    advise_a_type(outcome)
    if trial.note and found.verdict != "pass":
        found.warn([trial.note])
    elif trial.note and trial.note.kind == "as-states":
        found.tensors = [t._replace(name="states") for t in found.tensors if t.name == "y"]
    return outcome


def _worst_tensors(tensors: Sequence[Judged]) -> list[Judged]:
    """The judged tensor nearest its budget, for each name and kind of data."""
    groups: dict[tuple[str, str], list[Judged]] = {}
    for tensor in tensors:
        groups.setdefault((tensor.name, tensor.data), []).append(tensor)
    return [
        max(each, key=lambda t: (t.verdict == "pass", t.worst or 0)) for each in groups.values()
    ]


def _doubts(layer: Layer, inputs: Arrays, outcome: Outcome) -> list[Finding | None]:
    """The reason why any kernel would pass this call, if there is one."""
    if not any(layer.lengths):
        return [Finding("no-steps")]
    return [non_finite_doubt(layer, inputs, outcome.outputs)]


def _uses_state(layer: Layer, inputs: Arrays) -> bool:
    initial = (inputs[name] for name in having(layer, Role.INITIAL) if name in inputs)
    return max(layer.lengths) > 1 or any(state.any() for state in initial)


def _advise(found: Findings, data: str, inputs: Arrays) -> None:
    """Replaces a layer's remedies, most of which are flags or outputs that a node lacks."""
    assert found.reason
    details = found.reason.details
    wild = non_finite_in(inputs)
    details["remedies"] = [Finding("finite-inputs", tensors=wild)] if wild else []
    details["remedies"].append(Finding("other-inputs" if data == REAL else "other-data"))


def _advise_sizes(found: Findings, real: bool) -> None:
    """The file fixes a node's widths, so only its steps and rows can be lowered."""
    nearly = [each.details["problem"] for each in found.warnings if each.kind == "marginal"]
    for problem in (found.reason, *nearly):
        if not problem or problem.kind != "too-full":
            continue
        if real:
            problem.details.update(lower=[Finding("its-steps")], width=Finding("its-rows"))
        else:
            problem.details.update(lower=["--sequence-size"], width="--batch-size")
