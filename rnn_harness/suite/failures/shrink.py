"""Finds the smallest case that still fails in the same way.

Smaller means: fewer earlier calls, data sets and options, and a simpler form; then fewer steps,
rows and units; and then the same for each earlier call.
"""

from collections.abc import Callable
from functools import partial

from ...spec.function_case import AnyCase
from ..case_kinds import kind_of, with_earlier_calls

# A fault comes and goes with a size, so all the small ones are tried, and then the usual edges.
_FIRST_TRIED = (*range(1, 10), *(2**power + past for power in range(4, 11) for past in (0, 1)))
_MOST_CALLS_SHRUNK = 4


def shrink(case: AnyCase, still_fails: Callable[[AnyCase], bool]) -> AnyCase:
    kind, tried = kind_of(case), {case}

    def accepts(candidate: AnyCase | None) -> bool:
        nonlocal case
        if candidate is None or candidate in tried:
            return False
        tried.add(candidate)
        if not still_fails(candidate):
            return False
        case = candidate
        return True

    def accepts_size(size: str, value: int) -> bool:
        return any(map(accepts, kind.resized(case, size, value)))

    def accepts_call(at: int, call: AnyCase) -> bool:
        return accepts(with_earlier_calls(case, (*case.after[:at], call, *case.after[at + 1 :])))

    while True:
        before = case
        # A quick cut in the size that costs most makes every later try cheap.
        for size, value in list(kind.sizes_of(case).items())[:1]:
            any(accepts_size(size, n) for n in (2, 3, 9) if n < value)
        while any(map(accepts, kind.simpler(case))):
            pass
        for size in kind.sizes_of(case):  # one may take another down with it
            _minimise(partial(accepts_size, size), kind.sizes_of(case).get(size, 0))
        if case == before and len(case.after) <= _MOST_CALLS_SHRUNK:
            for at in range(len(case.after)):
                shrink(case.after[at], partial(accepts_call, at))
        if case == before:
            return case


def _minimise(accepts: Callable[[int], bool], fails: int) -> None:
    passes = 0
    for value in (value for value in _FIRST_TRIED if value < fails):
        if accepts(value):
            fails = value
            break
        passes = value
    while fails - passes > 1:
        middle = (passes + fails) // 2
        passes, fails = (passes, middle) if accepts(middle) else (middle, fails)
