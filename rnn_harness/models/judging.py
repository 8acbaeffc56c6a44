"""Judges one node on each of its calls, or says whether it fits the device."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ..data.host import check_host_memory
from ..data.non_finite import non_finite_doubt, non_finite_in
from ..data.packing import form_of
from ..kernels.adapters.onnx_nodes import read_node
from ..kernels.interface import Kernel, OwnNode
from ..kernels.program import Program
from ..kernels.savings import note_savings
from ..kernels.simulated import SimulatedDevice
from ..kernels.worker import Worker
from ..spec.case import Case
from ..spec.command import overridden_flags
from ..spec.errors import BadInput
from ..spec.findings import Finding, Findings
from ..spec.layer import Layer, layer_options
from ..spec.tensors import Arrays, Role, having, inputs_of
from ..verdict.check import Outcome, check_device, check_kernel
from ..verdict.judge import Progress, hidden_from_replay, overall
from .alone import model_around, with_every_step
from .graphs import Model
from .reading import brief
from .results import NodeFacts, worst_of
from .sites import OPERATORS
from .subjects import MALFORMED, Subject


class Setup(NamedTuple):
    """What is the same for every node."""

    model: Model
    case: Case  # with the kernel's and the device's options
    declarations: Mapping[str, Any]  # fields of Layer
    kernel: Worker | Program | None  # None for --compile-only
    command: Callable[[str], str]  # that repeats the node of this name


class _Unreadable(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def judge_node(setup: Setup, subject: Subject, on_progress: Progress) -> tuple[NodeFacts, Outcome]:
    site, obstacle, outcome = subject.site, subject.obstacle, None
    try:
        if not obstacle:
            outcome = (_judged if setup.kernel else _compiled)(setup, subject, on_progress)
    except _Unreadable as problem:
        obstacle = problem.finding
    inside = tuple(owner.op_type for owner in site.owners)
    facts = NodeFacts(site.node.op_type, inside, subject.data, len(subject.calls), bool(outcome))
    if not outcome:
        stand_in = Layer(OPERATORS.get(site.node.op_type, "rnn"))
        case = replace(setup.case, layer=stand_in, name=site.name)
        outcome = Outcome(Findings(case, "inconclusive", "", reason=obstacle))
    found = outcome.findings
    found.command = setup.command(site.name)
    found.warn(subject.warnings)
    if facts.read:
        found.warn(overridden_flags(found.case, setup.declarations))
        for field in setup.declarations.keys() - layer_options(found.case.layer.cell).keys():
            flag = field.replace("_", "-")
            found.warn([Finding("idle", flag, reason=f"it is not for {facts.operator} nodes")])
    return facts, outcome


def _read(setup: Setup, subject: Subject, call: Arrays) -> tuple[Case, Arrays]:
    site = subject.site
    try:
        layer, inputs = read_node(with_every_step(site.node), subject.constants | call)
    except NotImplementedError as problem:
        raise _Unreadable(Finding("inexpressible", str(problem))) from None
    except MALFORMED as problem:
        raise _misfit(subject, call, brief(problem)) from None
    for name, tensor in inputs_of(layer).items():
        if name in inputs and inputs[name].shape != (shape := form_of(layer, tensor, inputs)):
            raise _misfit(subject, call, f"{name} has shape {inputs[name].shape}, not {shape}")
    own = {f: v for f, v in setup.declarations.items() if f in layer_options(layer.cell)}
    return replace(setup.case, layer=replace(layer, **own), name=site.name), inputs


def _misfit(subject: Subject, call: Arrays, problem: str) -> Exception:
    if subject.data == "drawn":
        return _Unreadable(Finding("malformed", problem))
    shapes = ", ".join(f"{name} {array.shape}" for name, array in call.items())
    return BadInput(
        f"with these --inputs, node {subject.site.name} gets {shapes}, which do not suit it "
        f"({problem}); mend their shapes"
    )


def _judged(setup: Setup, subject: Subject, on_progress: Progress) -> Outcome:
    """Calls count as data sets do: none may fail, and each tensor has to pass in one."""
    calls, tensors, warnings, seconds = subject.calls, [], [], 0.0
    passed, stepped_on, distances = 0, False, []
    telling: tuple[tuple[bool, float], Outcome] | None = None
    for number, call in _with_data(subject):
        case, inputs = _read(setup, subject, call)
        check_host_memory(case)
        kernel = _kernel_for(setup, subject, call, case.layer)
        outcome = check_kernel(case, kernel, lambda share: on_progress(share / len(calls)), inputs)
        found = _labelled(outcome.findings, subject.data)
        seconds += found.seconds
        if doubt := _doubt(case.layer, inputs, outcome.run.outputs if outcome.run else {}):
            found.doubt(doubt)
        elif found.ended_by("undecided"):
            _advise(subject, found, inputs)
        if found.verdict == "fail" or found.unsupported:
            if found.reason and found.unsupported:  # a suite would skip it
                found.reason = Finding("refused", _without_advice(found.reason.subject))
            found.seconds = seconds
            found.warn([Finding("in-call", call=number, calls=len(calls))] * (len(calls) > 1))
            return outcome
        if not doubt:
            tensors += found.tensors
            stepped_on |= _uses_state(case.layer, inputs)
        warnings += found.warnings
        distances += [found.from_float] if found.from_float else []
        passed += found.verdict == "pass"
        rank = found.verdict == "pass", worst_of(found) or 0
        if not telling or rank > telling[0]:
            telling = rank, outcome
    assert telling
    found = telling[1].findings
    found.seconds = seconds
    found.warn(warnings)
    found.from_float = max(distances, key=lambda distance: distance.kernel, default=None)
    if tensors and overall(found.case.layer, tensors)[0] == "pass":
        found.verdict, found.reason, still_open = "pass", None, len(calls) - passed
        found.warn([Finding("first-step-only")] * (not stepped_on))
        found.warn([Finding("open-calls", count=still_open, calls=len(calls))] * bool(still_open))
    return telling[1]


def _without_advice(refusal: str) -> str:
    """An adapter tells a layer's command to drop a flag, which a node cannot."""
    return refusal.removesuffix("; drop it").rstrip(". \n")


def _with_data(subject: Subject) -> list[tuple[int, Arrays]]:
    """The calls that have steps and rows, with their numbers. No layer is smaller."""
    numbered = enumerate(subject.calls, 1)
    if calls := [(n, call) for n, call in numbered if all(a.size for a in call.values())]:
        return calls
    raise _Unreadable(Finding("no-steps"))


def _doubt(layer: Layer, inputs: Arrays, outputs: Arrays) -> Finding | None:
    """Why any kernel would pass this call."""
    return non_finite_doubt(layer, inputs, outputs) if any(layer.lengths) else Finding("no-steps")


def _uses_state(layer: Layer, inputs: Arrays) -> bool:
    initial = (inputs[name] for name in having(layer, Role.INITIAL) if name in inputs)
    return max(layer.lengths) > 1 or any(state.any() for state in initial)


def _advise(subject: Subject, found: Findings, inputs: Arrays) -> None:
    """Most of a layer's remedies are flags that a node lacks, or outputs that ONNX does."""
    assert found.reason
    if hidden_from_replay(found.case.layer, [tensor.name for tensor in found.tensors]):
        return
    wild = non_finite_in(inputs)
    found.reason.details["remedies"] = [
        *[Finding("finite-inputs", tensors=wild)] * bool(wild),
        Finding("other-inputs" if subject.data == "real" else "other-data"),
    ]


def _kernel_for(setup: Setup, subject: Subject, call: Arrays, layer: Layer) -> Kernel:
    assert setup.kernel
    if not isinstance(setup.kernel, Worker):
        return setup.kernel
    node = subject.site.node
    twin = with_every_step(node)
    nodes = [node] if twin is node else [twin, node]
    models = [model_around(setup.model, each, subject.constants, call, layer) for each in nodes]
    return partial(setup.kernel, own=OwnNode(models, call))


def _labelled(found: Findings, data: str) -> Findings:
    found.tensors = [tensor._replace(data=data) for tensor in found.tensors]
    found.first_failure = found.first_failure and found.first_failure._replace(data=data)
    found.from_float = found.from_float and found.from_float._replace(data=data)
    return found


def _compiled(setup: Setup, subject: Subject, on_progress: Progress) -> Outcome:
    """The call that fits worst."""
    outcomes = []
    for case in dict.fromkeys(_read(setup, subject, call)[0] for _, call in _with_data(subject)):
        try:
            outcomes.append(check_device(case, SimulatedDevice(case)))
        except BadInput as problem:
            raise _Unreadable(Finding("not-on-device", str(problem).partition(";")[0])) from None
    worst = max(
        outcomes, key=lambda o: o.findings.device.max_tile_bytes if o.findings.device else 0
    )
    note_savings(worst.findings)  # its command is still the layer's, which has those flags
    _advise_sizes(subject, worst.findings)
    on_progress(1)
    return worst


def _advise_sizes(subject: Subject, found: Findings) -> None:
    """The file fixes a node's widths, so only its steps and rows can be lowered."""
    nearly = [
        warning.details["problem"] for warning in found.warnings if warning.kind == "marginal"
    ]
    for problem in (found.reason, *nearly):
        if not problem or problem.kind != "too-full":
            continue
        if subject.data == "real":
            problem.details.update(lower=[Finding("its-steps")], width=Finding("its-rows"))
        else:
            problem.details.update(lower=["--sequence-size"], width="--batch-size")
