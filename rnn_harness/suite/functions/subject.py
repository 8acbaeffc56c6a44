"""Runs a user's three functions for a case: makes the arguments, twists them, and judges."""

import inspect
import math
import random
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from numbers import Integral

import numpy as np
import torch

from ...checking.check import Outcome, When
from ...functions.arguments import Args, Tensors, copied, drawn, leaves, named_tensors
from ...functions.check import check_function
from ...kernels.interface import describe_exception
from ...spec.errors import BadInput, ReferenceRaised, Unfollowable
from ...spec.findings import Finding, Findings
from ...spec.function_case import CALLS, INCOMING, FunctionCase, Functions, settings
from .kernel_calls import FurtherCall, KernelCalls
from .sizing import NO_DTYPE, Signature, Sizes, Survey
from .surveying import survey_of
from .twists import holds_floats, laid_out, scaled
from .worker import ARGS, JUDGING, REFERENCE

_DTYPES = {"float": torch.float32, "half": torch.float16, "bfloat16": torch.bfloat16}


class _Declined(NotImplementedError):
    """By `args`, and not by the kernel."""


class Subject:
    """`announce` hears whose code is about to run, so that a crash or a hang is blamed on it."""

    def __init__(
        self, functions: Functions, announce: Callable[[str], None] = lambda stage: None
    ) -> None:
        self.kernel, self.reference, self.args = functions
        self.announce = announce
        self._undiagnosed: Outcome | None = None

    def signature(self) -> Signature:
        sizes, fixed, data_types, default_type = {}, [], list[str](), None
        parameters = inspect.signature(self.args).parameters if callable(self.args) else {}
        for name, parameter in parameters.items():
            default = parameter.default
            if name == "dtype":
                data_types = sorted(_DTYPES, key=lambda each: _DTYPES[each] != default)
                default_type = (
                    data_types[0] if default in (*_DTYPES.values(), parameter.empty) else None
                )
            elif isinstance(default, Integral) and not isinstance(default, bool):
                sizes[name] = int(default)
            elif default is not parameter.empty:
                fixed.append(name)
            elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise BadInput(f"args has no default for {name}; give it one, such as {name}=8")
        return Signature(sizes, data_types, default_type, fixed)

    def survey(self, sizes: Sizes, data_type: str | None, most_work: float) -> Survey:
        """With no limit to the work, it describes the arguments too."""
        case = FunctionCase(settings(sizes), data_type)
        at = f", with {' '.join(map(str, case.size))}" if sizes else ""
        try:
            args = self._arguments(case)
            redrawn = self._arguments(replace(case, seed=1)) if most_work == math.inf else None
            self.announce(REFERENCE)
            return survey_of(self.reference, args, redrawn, most_work)
        except _Declined as problem:
            return Survey(problem=f"args raised NotImplementedError{problem}{at}")
        except BadInput as problem:
            return Survey(problem=f"{problem}{at}")
        except (Exception, SystemExit) as problem:
            return Survey(problem=f"the reference raised {describe_exception(problem)}{at}")

    def check(self, case: FunctionCase, diagnose: When) -> Outcome:
        """The findings hold the case as it ran. A diagnosis for "later" comes from `search`."""
        signature, stand_in = self.signature(), case.stand_in
        unsaid = {name: size for name, size in signature.sizes.items() if name not in case.sizes}
        size, data_type = case.size + settings(unsaid), case.data_type or signature.default_type
        case = replace(case, size=size, data_type=data_type, stand_in=None)
        outcome = self._check(case, diagnose)
        if stand_in and outcome.findings.unsupported:
            size, most_work = stand_in
            other = replace(case, size=size)
            survey = self.survey(other.sizes, case.data_type, most_work)
            if not survey.problem and survey.work <= most_work:
                return self._check(other, diagnose)
        return outcome

    def search(self) -> Findings:
        """The findings of the latest failure, with the diagnosis that was left for later."""
        outcome, self._undiagnosed = self._undiagnosed, None
        assert outcome
        if outcome.search:
            self.announce(JUDGING)
            outcome.search()
        return outcome.findings

    def _check(self, case: FunctionCase, diagnose: When) -> Outcome:
        outcome = Outcome(Findings(case, "inconclusive", ""))
        try:
            outcome = self._judge(case, diagnose)
        except _Declined as problem:
            outcome.findings.reason = Finding("args-declined", str(problem))
        except BadInput as problem:
            if isinstance(problem, Unfollowable) or not case.tentative:
                raise
            # A reference need not take every size and layout. `args` has a way to say so.
            kind = "no-reference" if isinstance(problem, ReferenceRaised) else "not-set-up"
            outcome.findings.reason = Finding(kind, problem=str(problem))
        found = outcome.findings
        if found.verdict == "pass" and not found.backward:
            case = replace(case, phase="fwd")
        found.case, found.command = case, case.command
        self._undiagnosed = outcome if diagnose == "later" else None
        return replace(outcome, search=None)  # which cannot leave this process

    def _judge(self, case: FunctionCase, diagnose: When) -> Outcome:
        args = self._arguments(case)
        after, then = (self._further_calls(getattr(case, flag)) for flag in CALLS)
        self.announce(REFERENCE)
        return check_function(
            self.kernel,
            self.reference,
            args,
            seed=case.seed,
            gradients=case.phase != "fwd",
            diagnose=diagnose,
            repeat=case.user.repeat,
            declared=case.declared,
            hooks=KernelCalls(after, then, case.incoming_layout, self.announce),
        )

    def _further_calls(self, cases: tuple[FunctionCase, ...]) -> list[FurtherCall]:
        calls = []
        for case in cases:
            with suppress(_Declined):  # then the kernel never had that call
                calls.append(FurtherCall(case, self._arguments(case)))
        return calls

    def _arguments(self, case: FunctionCase) -> Args:
        self.announce(ARGS)
        signature, given = self.signature(), dict[str, object](case.sizes)
        _require_known("--size", given, signature.sizes, "sizes of args")
        if case.data_type:
            if not signature.data_types:
                raise BadInput(NO_DTYPE)
            given["dtype"] = _DTYPES[case.data_type]
        try:
            with _other_generators_seeded(case.seed):
                args = drawn(self.args, case.seed, **given)
        except NotImplementedError as problem:
            raise _Declined(f": {problem}".removesuffix(": ")) from None
        usual = case.data_type in (None, *signature.data_types[:1])
        if not (usual or given["dtype"] in _types_in(args)):
            raise _Declined(f": it makes nothing of type {case.data_type}")
        return _twisted(case, args, named_tensors(self.reference, args))


@contextmanager
def _other_generators_seeded(seed: int) -> Iterator[None]:
    """`args` may draw from numpy's or Python's too, and a command has to repeat its case."""
    python, numpy = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _types_in(args: Args) -> set[object]:
    """Those of its tensors, and any that it hands to the functions by itself."""
    found = (leaf.dtype if torch.is_tensor(leaf) else leaf for _, leaf in leaves("", args))
    return {each.to_real() for each in found if isinstance(each, torch.dtype)}


def _twisted(case: FunctionCase, args: Args, tensors: Tensors) -> Args:
    floats = [name for name, tensor in tensors.items() if holds_floats(tensor)]
    layouts = [each for each in case.layout if each.name != INCOMING]
    _require_known("--scale", (each.name for each in case.scale), floats, "float arguments")
    _require_known("--layout", (each.name for each in layouts), tensors, "tensor arguments")
    new: dict[int, object] = {}  # by id, as one tensor may have two names
    for twist, twists in ((scaled, case.scale), (laid_out, layouts)):
        for each in twists:
            tensor = tensors[each.name]
            new[id(tensor)] = twist(new.get(id(tensor), tensor), each.value)
    return copied(args, new) if new else args


def _require_known(flag: str, names: Iterable[str], known: Collection[str], what: str) -> None:
    for name in (name for name in names if name not in known):
        raise BadInput(
            f"{flag} {name!r} is none of the {what}: {', '.join(known) or 'it has none'}"
        )
