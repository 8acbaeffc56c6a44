"""All that running/ and failures/ know about a case of a function. It is layer_case's twin."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..checking.check import Outcome
from ..spec.findings import Finding, Findings
from ..spec.function_case import CALLS, FunctionCase, Setting, settings
from .functions.worker import FunctionWorker
from .layer_case import EARLIER_CALLS, Symptom, Trait, _without

_LATER_CALLS = Trait("then")


def check(case: FunctionCase, kernel: FunctionWorker, diagnose: bool) -> Outcome:
    return kernel.check(case, diagnose)


def symptom_of(found: Findings) -> Symptom:
    """Returns the first wrong tensor, or else the error."""
    if found.first_failure:
        return "wrong", found.first_failure.tensor
    return found.reason.key if found.reason else ("", "")


def may_show_as(
    symptom: Symptom, case: FunctionCase, seen: Symptom, gradients: bool = True
) -> bool:
    return symptom == seen


def traits_of(case: FunctionCase, with_form: bool = False) -> list[Trait]:
    twists = {"layout": case.layout, "scale": case.scale}
    return [Trait(flag, str(each)) for flag in twists for each in twists[flag]]


def suspects(case: FunctionCase) -> frozenset[Trait]:
    """Returns all that a fault could need of the case, but sizes. A kernel that mistakes one of an
    argument's layouts mistakes most, so those count as one; and so do scales that go one way."""
    traits = [Trait("layout", each.name) for each in case.layout]
    traits += [Trait("scale-up" if s.value > 1 else "scale-down", s.name) for s in case.scale]
    return frozenset([*traits, *(Trait(flag) for flag in CALLS if getattr(case, flag))])


def needs_of(shrunk: FunctionCase, original: FunctionCase) -> list[Finding]:
    """Returns the layouts, scales, phase and further calls without which the shrunk case passes."""
    needs = [Finding("with-flag", str(trait)) for trait in traits_of(shrunk)]
    if shrunk.phase != "fwd":
        needs.append(Finding("with-backward"))
    if EARLIER_CALLS in suspects(shrunk):
        needs.append(Finding("with-earlier-calls"))
    if _LATER_CALLS in suspects(shrunk):
        needs.append(Finding("with-later-calls"))
    return needs


def activations_of(case: FunctionCase) -> tuple[str, ...]:
    return ()


def code_path_of(case: FunctionCase) -> tuple[Any, ...]:
    """Returns the type, and the sizes that are 1. A kernel may have separate code for each."""
    return case.data_type, *(each.name for each in case.size if each.value == 1)


def on_code_path(case: FunctionCase, of: FunctionCase) -> FunctionCase:
    """Returns the case with another's type, and with sizes of 1 just where that has them."""
    theirs = of.sizes
    sizes = {name: 1 if theirs.get(name) == 1 else max(n, 2) for name, n in case.sizes.items()}
    sizes |= {name: size for name, size in case.sizes.items() if size < 1}
    return changed(case, data_type=of.data_type, size=settings(sizes))


def sizes_of(case: FunctionCase) -> dict[str, int]:
    """Returns the sizes by name. A suite's cases have the steps first, which cost most."""
    return {name: size for name, size in case.sizes.items() if size > 0}


def larger_sizes(case: FunctionCase, than: FunctionCase) -> set[str]:
    return {name for name, size in case.sizes.items() if size > than.sizes.get(name, size)}


def noun_of(case: FunctionCase, size: str) -> str:
    return size


def changed(case: FunctionCase, **changes: Any) -> FunctionCase:
    """Returns the case with other settings. Another call that had the same setting, or the same
    value of one size, follows, since a cache may be keyed by it."""

    def following(call: FunctionCase) -> FunctionCase:
        own = {n: value for n, value in changes.items() if getattr(call, n) == getattr(case, n)}
        moved = dict(zip(case.size, changes.get("size", case.size), strict=True))
        own["size"] = tuple(moved.get(each, each) for each in call.size)
        return replace(call, **own)

    calls: dict[str, Any] = {flag: tuple(map(following, getattr(case, flag))) for flag in CALLS}
    return replace(case, **changes, **calls)


def resized(case: FunctionCase, size: str, value: int) -> Iterator[FunctionCase]:
    """Yields the case at that size; and with those that equalled it too, as `args` may demand.

    A size reaches 1 only from nearby, since 1 often has code of its own, with faults of its own.
    """
    was = case.sizes[size]
    if value == 1 and was > 3:
        return
    yield changed(case, size=settings(case.sizes | {size: value}))
    if value < was:
        tied = (Setting(each.name, value) if each.value == was else each for each in case.size)
        yield changed(case, size=tuple(tied))


def simpler(case: FunctionCase) -> Iterator[FunctionCase]:
    """Yields the case with fewer calls, layouts or scales, or without its backward pass."""
    yield from (replace(case, after=calls) for calls in _without(case.after))
    yield from (replace(case, then=calls) for calls in _without(case.then))
    yield from (changed(case, layout=rest) for rest in _without(case.layout))
    yield from (changed(case, scale=rest) for rest in _without(case.scale))
    if case.phase != "fwd" and not case.incoming_layout:
        yield changed(case, phase="fwd")
