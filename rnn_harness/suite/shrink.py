"""Finds the smallest case that still fails in the same way."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ..spec.case import Case
from ..spec.errors import BadInput
from ..spec.layer import Layer, cell_of, layer_options
from ..spec.options import Effect

# Smaller means: fewer earlier calls, data sets and options; then fewer steps, rows and units.
SIZES = ("num_layers", "sequence_size", "batch_size", "output_size", "input_size")
_SMALL_SIZES = 9  # every size up to this is tried, since a vector tail comes and goes with size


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
        return accepts(resized(case, size, value))

    while True:
        before = case
        while any(accepts(candidate) for candidate in _simpler(case)):
            pass
        for size in SIZES:
            _minimise(partial(accepts_size, size), getattr(case.layer, size))
        if case == before:
            return case


def _minimise(accepts: Callable[[int], bool], current: int) -> None:
    if any(accepts(value) for value in range(1, min(current, _SMALL_SIZES + 1))):
        return
    passes, fails = _SMALL_SIZES, current
    while fails - passes > 1:
        middle = (passes + fails) // 2
        passes, fails = (passes, middle) if accepts(middle) else (middle, fails)


def changed(case: Case, **changes: Any) -> Case | None:
    """The case with other layer settings, or None if they make no sense.

    An earlier call that had the same setting follows, since a cache may be keyed by it.
    """
    with suppress(BadInput):
        after = []
        for earlier in case.after:
            shared = {
                n: v
                for n, v in changes.items()
                if getattr(earlier.layer, n) == getattr(case.layer, n)
            }
            after.append(changed(earlier, **shared) or earlier)
        return replace(case, layer=replace(case.layer, **changes), after=tuple(after))
    return None


def resized(case: Case, size: str, value: int) -> Case | None:
    lengths = case.layer.variable_time_steps
    if size == "batch_size":
        lengths = lengths[:value]
    elif size == "sequence_size":
        lengths = tuple(min(length, value) for length in lengths)
    return changed(case, **{size: value}, variable_time_steps=lengths)


def unusual_settings(layer: Layer) -> dict[str, Any]:
    """Where it differs from the simplest layer of its form, and what that one has there."""
    options = layer_options(layer.cell, Effect.EQUATIONS, Effect.TENSORS, Effect.DATA)
    apart = {"data_type", "phase", "omit", *SIZES, *form_fields(layer)}
    plain = {
        name: o.plain or o.default for name, o in reversed([*options.items()]) if name not in apart
    }
    return {name: value for name, value in plain.items() if getattr(layer, name) != value}


def form_fields(layer: Layer) -> list[str]:
    return [field for settings in cell_of(layer).forms.values() for field in settings]


def _without(items: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    """The items with a half, a quarter... and finally a single one left out."""
    run = len(items)
    while run:
        yield from (items[:start] + items[start + run :] for start in range(0, len(items), run))
        run //= 2


def _simpler(case: Case) -> Iterator[Case | None]:
    layer = case.layer
    yield from (replace(case, after=after) for after in _without(case.after))
    yield from (replace(case, data_set=names) for names in _without(case.data_sets) if names)
    yield from (replace(case, data_variant=names) for names in _without(case.data_variant))
    if layer.phase != "fwd":
        yield changed(case, phase="fwd")
    if layer.phase in ("wu", "all"):
        yield changed(case, phase="bwd")
    yield from (changed(case, **{name: plain}) for name, plain in unusual_settings(layer).items())
    if layer.bidirectional:
        yield changed(case, bidirectional=False, reverse=True)
    yield from (changed(case, omit=omit) for omit in _without(layer.omit))
    lengths = layer.variable_time_steps
    if len(lengths) > 1:  # the row that matters need not be the first
        for rest in filter(None, _without(lengths)):
            yield changed(case, batch_size=len(rest), variable_time_steps=rest)
    for row, length in enumerate(lengths[:_SMALL_SIZES]):
        for shorter in range(1, min(length, 3)):
            yield changed(case, variable_time_steps=(*lengths[:row], shorter, *lengths[row + 1 :]))
