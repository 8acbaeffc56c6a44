"""A function's suite for the Python API, which hands over the functions and not their names."""

import sys
from contextlib import closing
from dataclasses import replace
from typing import Any

from ...spec.errors import BadInput
from ...spec.findings import Findings
from ...spec.function_case import FunctionCase, FunctionOptions, Functions
from ..cases.selection import Filters
from ..running.runner import is_undecided
from .loading import find_functions
from .planning import plan
from .subject import Subject
from .worker import FunctionWorker


def function_cases(reference: Any, args: Any, filters: Filters, seed: int) -> list[FunctionCase]:
    common = FunctionCase(seed=seed, functions=Functions(None, reference, args))
    return plan(Subject(find_functions(None, reference, args)), common, filters).cases


def judge_case(given: Functions, case: FunctionCase, timeout: float | None) -> Findings:
    """The case supplies what is not given. A kernel that is a name runs in its own process."""
    assert case.functions
    pairs = zip(given, case.functions, strict=True)
    functions = Functions(*(own if each is None else each for each, own in pairs))
    kernel, reference, args = map(_spec_of, functions)
    user = FunctionOptions(kernel, reference=reference, args=args)
    case = replace(case, user=user if timeout is None else replace(user, timeout=timeout))
    if not isinstance(functions.kernel, str):
        if timeout is not None:
            raise BadInput("a timeout needs a separate process; name the kernel as 'file.py:name'")
        return _first_verdict(Subject(find_functions(*functions)), case)
    if not (reference and args):
        raise BadInput(
            "another process cannot find this reference and args; name them as 'file.py:name' "
            "too, or pass the kernel itself"
        )
    with closing(FunctionWorker(case.user)) as worker:
        return _first_verdict(worker, replace(case, functions=None))


def _first_verdict(source: Subject | FunctionWorker, case: FunctionCase) -> Findings:
    for attempt in case.attempts:
        if not is_undecided(found := source.check(attempt, diagnose=True).findings):
            break
    return found


def _spec_of(given: Any) -> str | None:
    """The name under which a command finds that very object, if there is one."""
    if isinstance(given, str):
        return given
    name = getattr(given, "__qualname__", "")
    module = sys.modules.get(getattr(given, "__module__", ""))
    if not (module and getattr(module, "__file__", None) and vars(module).get(name) is given):
        return None
    in_package = getattr(sys.modules.get(module.__package__ or ""), "__file__", None)
    return f"{module.__spec__.name if in_package and module.__spec__ else module.__file__}:{name}"
