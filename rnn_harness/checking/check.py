"""Runs a kernel on a case's data sets, and reaches the verdict."""

import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Literal

from ..data.datasets import data_of
from ..data.output_checks import accept_outputs
from ..data.packing import Run
from ..kernels.interface import Kernel
from ..kernels.simulated import Compiled, DoesNotFit, SimulatedDevice, note_fit
from ..reference.budget.number import Numbers
from ..spec.case import Case
from ..spec.command import command_line, idle_flags
from ..spec.findings import Finding, Findings, KernelFailure, NoVerdict
from ..spec.layer import Layer
from ..spec.tensors import Arrays
from ..verdict.decide import decide
from ..verdict.from_float import from_float
from ..verdict.judge import LOADED, Progress, judge, overall
from ..verdict.remedies import remedies_for
from ..verdict.tensor_verdicts import Judgement
from ..verdict.untested_options import untested
from .streams import untested_cuts, with_cuts

When = bool | Literal["later"]  # the kernel has to stay open until then


@dataclass
class Outcome:
    """The findings, and the run that tells most: the first that failed, else the last."""

    findings: Findings
    run: Run | None = None
    judgement: Judgement | None = None
    compiled: Compiled | None = None  # if the kernel was the simulated device
    sound: bool = False  # it passes, but for any doubts that the caller has
    search: Callable[[], None] | None = None  # adds the diagnosis, if that was left for later

    @property
    def outputs(self) -> Arrays:
        return self.run.outputs if self.run else {}

    def search_when(self, when: When, search: Callable[[], None]) -> None:
        if when == "later":
            self.search = search
        else:
            search()


Doubts = Callable[[Outcome], Iterable[Finding | None]]  # called once, just before the verdict


def check_kernel(
    case: Case,
    kernel: Kernel,
    on_progress: Progress = lambda share: None,
    loaded: Arrays | None = None,
    diagnose: When = True,
    offered: Collection[str] = (),
    doubts: Doubts = lambda outcome: (),
) -> Outcome:
    """`loaded` holds inputs to use in place of the data sets. `offered` names the results that
    someone will use, such as a node's: each has to be judged, whether or not the kernel returns it.
    `doubts` gives the caller's reasons why a faulty kernel could have passed.
    """
    case = with_cuts(case, kernel)
    found = Findings(case, "inconclusive", command_line(case), idle_flags(case))
    outcome, runs, started = Outcome(found), [], time.perf_counter()
    portion = 1 if loaded else 1 / len(case.data_sets)
    own_doubts, broken = [], False
    expected: list[Numbers] = []  # for each run; empty unless a diagnosis can use it
    try:
        earlier = _make_earlier_calls(case, kernel, keep=bool(diagnose))
        for data, inputs in [(LOADED, loaded)] if loaded else data_of(case):
            if not found.first_failure:
                outcome.run, outcome.judgement = Run(data, inputs, {}), None
            run, judgement = _judge_calls(
                found, kernel, data, inputs, lambda s: on_progress(s * portion)
            )
            runs.append(run)
            expected.append(judgement.expected if diagnose else {})
            judgement.expected = {}
            found.tensors += judgement.tensors
            if not found.first_failure:
                found.first_failure = judgement.first_failure
                found.mismatches = judgement.mismatches
                outcome.run, outcome.judgement = runs[-1], judgement
            del judgement  # its arrays would otherwise last through the next data set
    except (KernelFailure, NoVerdict) as problem:
        found.reason, broken = problem.finding, isinstance(problem, KernelFailure)
    except NotImplementedError as problem:
        found.reason = Finding("unsupported", f": {problem}".removesuffix(": "))
    else:
        verdict, still_open = overall(case.layer, found.tensors, offered)
        if still_open:
            remedies = remedies_for(found, still_open, runs)
            found.reason = Finding("undecided", tensors=still_open, remedies=remedies)
        own_doubts = [each for each in found.warnings if each.kind == "may-be-output"]
        found.warnings = [each for each in found.warnings if each.kind != "may-be-output"]
        if verdict == "pass":
            own_doubts = own_doubts or untested(found, runs)
            if uncut := untested_cuts(case, runs):
                own_doubts += uncut
                # The built-in cases were made for any kernel, so not each can judge a stream.
                found.case = replace(case, tentative=case.tentative or case.spare_seeds > 0)
            outcome.sound = not own_doubts
        found.from_float = outcome.run and from_float(case.layer, outcome.run)
    found.seconds = time.perf_counter() - started
    decide(found, [*own_doubts, *filter(None, doubts(outcome))], broken)
    if diagnose and found.first_failure and not case.by_tolerance:
        as_judged = replace(found, tensors=list(found.tensors))  # a caller may rename the data

        def search() -> None:
            from ..diagnosis.further_calls import advice_on  # which a passing run need not pay for

            advice = advice_on(as_judged, kernel, earlier, runs, expected)
            found.mistakes, found.near_miss, found.pattern = advice

        outcome.search_when(diagnose, search)
    return outcome


def _judge_calls(
    found: Findings, kernel: Kernel, data: str, inputs: Arrays, on_progress: Progress
) -> tuple[Run, Judgement]:
    """Calls the kernel --repeat times. Returns the first call that fails, or else the first."""
    case, calls = found.case, found.case.user.repeat
    seen: set[tuple[bytes, ...]] = set()
    for call in range(1, calls + 1):
        outputs, strangers = accept_outputs(case.layer, inputs, kernel(case.layer, inputs))
        bits = tuple(blake2b(a.tobytes()).digest() for a in outputs.values()) if calls > 1 else ()
        if bits in seen:  # the same bits have the same verdict
            on_progress(1 / calls)
            continue
        seen.add(bits)
        run = Run(data, inputs, outputs)
        judgement = judge(case, run, lambda share: on_progress(share / calls))
        found.warn(judgement.warnings + strangers)
        if call == 1 or judgement.first_failure:
            telling = run, judgement
        if judgement.first_failure:
            if call > 1:
                found.warn([Finding("wrong-call", data, call=call, calls=calls)])
            break
    return telling


def _make_earlier_calls(case: Case, kernel: Kernel, keep: bool) -> list[tuple[Layer, Run]]:
    """Returns the calls whose leftovers a diagnosis could recognise, if asked to keep them."""
    kept = []
    for earlier in case.after:
        layer = earlier.layer
        for data, inputs in data_of(earlier):
            with suppress(NotImplementedError):
                returned = kernel(layer, inputs)
                if keep and _widths(layer) == _widths(case.layer):
                    with suppress(KernelFailure):  # these calls are not judged
                        outputs, _ = accept_outputs(layer, inputs, returned)
                        kept.append((layer, Run(data, inputs, outputs)))
    return kept


def _widths(layer: Layer) -> tuple[int, int]:
    return layer.output_size, layer.projection_size


def check_device(
    case: Case,
    device: SimulatedDevice,
    on_progress: Progress = lambda share: None,
    loaded: Arrays | None = None,
    diagnose: When = True,
    doubts: Doubts = lambda outcome: (),
) -> Outcome:
    """Like `check_kernel`, and adds whether the layer fits, and the tile of a wrong element."""
    outcome = Outcome(Findings(case, "compiled", command_line(case), idle_flags(case)))
    if not case.runs_nothing:
        portion = 0.5 if loaded else 0.5 / len(case.data_sets)
        device.on_progress = lambda share: on_progress(share * portion)
        with suppress(DoesNotFit):
            outcome = check_kernel(
                case, device, lambda share: on_progress(share / 2), loaded, diagnose, doubts=doubts
            )
        device.on_progress = lambda share: None  # a later search has an indicator of its own
    found = outcome.findings
    if failure := found.first_failure:
        assert outcome.run
        device.prepare(outcome.run.inputs)
        tile, others = device.origin(failure.tensor, failure.index)
        found.first_failure = failure._replace(tile=tile, other_tiles=others)
    _, program, memory = outcome.compiled = device.compiled
    found.warn(device.idle_flags())
    note_fit(found, program, memory)
    if not outcome.run:  # so there is no pass to doubt
        found.warnings += filter(None, doubts(outcome))
    return outcome
