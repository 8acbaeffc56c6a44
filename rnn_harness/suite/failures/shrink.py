"""Finds the smallest case that still fails in the same way.

Smaller means: fewer earlier calls, data sets and options, and a simpler form; then fewer steps,
rows and units; and then the same for each earlier call.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ...spec.case import Case
from ..layer_case import resized, simpler, sizes_of

# A fault comes and goes with a size, so all the small ones are tried, and then the usual edges.
_FIRST_TRIED = (*range(1, 10), *(2**power + past for power in range(4, 11) for past in (0, 1)))
_MOST_CALLS_SHRUNK = 4


def shrink(case: Case, still_fails: Callable[[Case], bool]) -> Case:
    tried = {case}

    def accepts(candidate: Case | None) -> bool:
        nonlocal case
        if candidate is None or candidate in tried:
            return False
        tried.add(candidate)
        if not still_fails(candidate):
            return False
        case = candidate
        return True

    def accepts_size(size: str, value: int) -> bool:
        return any(map(accepts, resized(case, size, value)))

    def accepts_call(at: int, call: Case) -> bool:
        return accepts(replace(case, after=(*case.after[:at], call, *case.after[at + 1 :])))

    while True:
        before = case
        # A quick cut in the size that costs most makes every later try cheap.
        size, value = next(iter(sizes_of(case).items()))
        any(accepts_size(size, n) for n in (2, 3, 9) if n < value)
        while any(map(accepts, simpler(case))):
            pass
        for size, value in sizes_of(case).items():
            _minimise(partial(accepts_size, size), value)
        if case == before and len(case.after) <= _MOST_CALLS_SHRUNK:
            for at, call in enumerate(case.after):
                shrink(call, partial(accepts_call, at))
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
