"""Checks one function on one set of arguments, from the reference's run to the diagnosis."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch

from ..checking.check import Outcome, When
from ..data.packing import Run
from ..spec.declarations import Declarations
from ..spec.errors import ReferenceDeclined
from ..spec.findings import Finding, Findings, Judged, KernelFailure, doubts
from ..verdict.decide import decide, over_data_sets
from .arguments import Args, Function, named_tensors, seeded
from .budget import Budget
from .calls import Hooks
from .expected import Expected
from .judging import DATA, Answer, Judge, answer_of
from .memory import require_room_for
from .results import gradient_name, type_name

_NOTHING_DECLARED, _NO_HOOKS = Declarations(), Hooks()


class OneCall(NamedTuple):
    """The case of a check on ready arguments."""

    kernel: str
    reference: str
    layer: None = None
    group: str = "function"
    tentative: bool = False

    @property
    def heading(self) -> Finding:
        return Finding("against", self.kernel, reference=self.reference)


@contextmanager
def _uncollected() -> Iterator[None]:
    """A tape has no cycles, but so many objects that the collector would walk all of PyTorch's."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()


@_uncollected()  # around the whole call, so that the tape is gone when the collector wakes
def check_function(
    kernel: Function,
    reference: Function,
    args: Args,
    *,
    seed: int = 0,
    gradients: bool = True,
    diagnose: When = True,
    repeat: int = 1,
    declared: Declarations = _NOTHING_DECLARED,
    hooks: Hooks = _NO_HOOKS,
    may_decline: bool = True,
) -> Outcome:
    """Without `gradients`, both run under no_grad. The kernel is called `repeat` times.

    Raises BadInput if the reference raises, cannot be followed, or needs too much memory. If it
    `may_decline`, its NotImplementedError counts as the kernel's does.
    """
    found = Findings(OneCall(_name_of(kernel), _name_of(reference)), "inconclusive", "")
    outcome, started = Outcome(found), time.perf_counter()
    require_room_for(named_tensors(reference, args).values())
    own_doubts, broken = [], False
    with _with_gradients(seed):
        try:
            expected = Expected(reference, args, gradients, seed, hooks)
            judge, found.backward = Judge(Budget(expected, declared)), expected.backward
            ask = partial(answer_of, kernel, expected, hooks)
            for call in range(1, repeat + 1):
                answer = ask(args, expected.incoming)
                _note(outcome, judge, answer)
                if found.first_failure and call > 1:
                    found.warn([Finding("wrong-call", DATA, call=call, calls=repeat)])
                if found.first_failure or found.reason:
                    break
        except KernelFailure as problem:
            found.reason, broken = problem.finding, True
        except NotImplementedError as problem:
            if isinstance(problem, ReferenceDeclined) and not may_decline:
                raise
            found.reason = Finding("unsupported", f": {problem}".removesuffix(": "))
        else:
            own_doubts = _unjudged_gradients(expected, answer) + _unjudged_states(judge, answer)
            found.warn(_cautions(kernel, expected, answer))
            if found.first_failure:
                judge.budget.require_repeatable()
        found.seconds = time.perf_counter() - started
        outcome.sound = not (found.first_failure or found.reason or own_doubts)
        decide(found, own_doubts, broken)
    if diagnose and found.first_failure and not broken:

        def search() -> None:
            from .diagnosis import add_advice

            with _uncollected(), _with_gradients(seed):
                add_advice(outcome, judge, answer, ask, declared)

        outcome.search_when(diagnose, search)
    return outcome


@contextmanager
def _with_gradients(seed: int) -> Iterator[None]:
    with seeded(seed), torch.inference_mode(False), torch.enable_grad():
        yield


def _name_of(function: Function) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _note(outcome: Outcome, judge: Judge, answer: Answer) -> None:
    found, (judgement, rules) = outcome.findings, judge.judge(answer)
    outcome.run, outcome.judgement = Run(DATA, {}, answer.arrays), judgement
    found.tensors, found.first_failure = judgement.tensors, judgement.first_failure
    found.mismatches = judgement.mismatches
    found.warn(judgement.warnings)
    verdict, still_open = over_data_sets(rules, found.tensors)
    forward = [n for name, n in judge.budget.numbers.items() if name not in found.backward]
    if verdict == "pass" and not (any(n.value.any() for n in forward) if forward else rules):
        still_open = list(rules) or ["anything"]  # a kernel that does nothing would pass too
    if still_open:
        remedies = [
            _remedy(each, judge.expected) for each in found.tensors if each.name in still_open
        ]
        kinds = {remedy.kind: remedy for remedy in remedies or [Finding("some-result")]}
        found.reason = Finding("undecided", tensors=still_open, remedies=list(kinds.values()))


def _remedy(tensor: Judged, expected: Expected) -> Finding:
    if doubts(tensor, "overflow"):
        return Finding("finite-results")
    if doubts(tensor, "wide-budget"):
        return Finding("careful-reference" if expected.tape.adds_in_16_bits else "easier-case")
    return Finding("larger-results")


def _unjudged_gradients(expected: Expected, answer: Answer) -> list[Finding]:
    reference = expected.call
    if not reference.differentiable:
        asked = any(source not in reference.own for source in reference.gradients)
        if asked or (reference.gradients and answer.call.differentiable):
            return [Finding("no-gradients", tensors=list(reference.gradients)[:5])]
        return []
    unmatched = [
        source
        for source, gradient in reference.gradients.items()
        if gradient is not None and source not in answer.pairs and source not in expected.local
    ]
    return [Finding("no-counterpart", tensors=unmatched[:5])] if unmatched else []


def _unjudged_states(judge: Judge, answer: Answer) -> list[Finding]:
    """What only the reference's module stores. A cached constant, say, is no state."""
    call = judge.expected.call
    alone = [n for n in judge.expected.exact if n in call.own and n not in answer.arrays]
    if alone and (any(name in call.given for name in alone) or judge.budget.remembers()):
        return [Finding("no-state", tensors=alone[:5])]
    return []


def _cautions(kernel: Function, expected: Expected, answer: Answer) -> list[Finding]:
    call = answer.call
    cautions = [Finding("own-reference")] if kernel == expected.reference else []
    for name, dtype in answer.types.items():
        if dtype != (wanted := expected.tensors[name].dtype):
            types = type_name(dtype), type_name(wanted)
            cautions.append(Finding("other-type", name, found=types[0], wanted=types[1]))
    alone = [
        gradient_name(call, source)
        for source in call.gradients
        if source not in answer.pairs.values()
        if isinstance(call.originals[source], torch.nn.Parameter)
    ]
    # What it adds to an argument may be a workspace, or a state that nobody asked for.
    alone += [n for n in call.held() if n not in expected.tensors and n not in call.own]
    return cautions + ([Finding("one-sided", tensors=alone[:5])] if alone else [])
