"""Finds the smallest case that still fails in the same way.

Smaller means: fewer earlier calls, data sets and options, and a simpler form; then fewer steps,
rows and units; and then the same for each earlier call.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ...spec.case import Case
from ...spec.errors import BadInput
from ...spec.layer import Layer, cell_of, layer_options
from ...spec.options import Effect
from ..cases.traits import form_fields, sharers, unusual_settings

# A fault comes and goes with a size, so all the small ones are tried, and then the usual edges.
_FIRST_TRIED = (*range(1, 10), *(2**power + past for power in range(4, 11) for past in (0, 1)))
_MOST_CALLS_SHRUNK = 4


def sizes_of(layer: Layer) -> list[str]:
    """The fields, those whose shrinking saves most time first."""
    steps, rows, *widths = layer_options(layer.cell, Effect.SIZE)
    widths = [width for width in widths if width not in sharers(layer)]
    optional = (o.field for o in layer_options(layer.cell, Effect.TENSORS).values() if o.noun)
    return [
        steps,
        rows,
        *(w for w in reversed(widths) if w != "input_size" or not layer.no_input_weights),
        *(field for field in optional if getattr(layer, field)),
    ]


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
        any(accepts_size("sequence_size", n) for n in (2, 3, 9) if n < case.layer.sequence_size)
        while any(accepts(candidate) for candidate in _simpler(case)):
            pass
        for size in sizes_of(case.layer):
            _minimise(partial(accepts_size, size), getattr(case.layer, size))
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


def changed(case: Case, **changes: Any) -> Case | None:
    """The case with other layer settings, or None if they make no sense.

    An earlier call that had the same setting follows, since a cache may be keyed by it.
    """
    with suppress(BadInput):
        after = []
        for call in case.after:
            shared = [n for n in changes if getattr(call.layer, n) == getattr(case.layer, n)]
            own = {name: changes[name] for name in shared}
            lengths = own.get("variable_time_steps", call.layer.variable_time_steps)
            own["variable_time_steps"] = lengths[: own.get("batch_size")]
            after.append(changed(call, **own) or call)
        return replace(case, layer=replace(case.layer, **changes), after=tuple(after))
    return None


def resized(case: Case, size: str, value: int) -> Iterator[Case | None]:
    """In each way that its lengths can follow. Heads stay shared as they were."""
    layer = case.layer
    lengths, steps = layer.variable_time_steps, layer.sequence_size
    sizes = {size: value}
    for field in (field for field, of in sharers(layer).items() if of == size):
        sizes[field] = getattr(layer, field) // getattr(layer, size) * value
    ways = [lengths]
    if size == "batch_size" and len(lengths) > 1:
        ways = [(lengths * value)[:value], (lengths * value)[-value:]]
    elif size == "sequence_size":  # a short row may have to stay short, or a full one full
        ways = [tuple(min(length, value) for length in lengths)]
        ways.append(tuple(value if n >= steps else min(n, max(1, value - 1)) for n in lengths))
    return (changed(case, **sizes, variable_time_steps=way) for way in ways)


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
    if layer.phase != "fwd":
        yield changed(case, phase="fwd")
    if layer.phase in ("wu", "all"):
        yield changed(case, phase="bwd")
    yield from (replace(case, data_variant=names) for names in _without(case.data_variant))
    plain = unusual_settings(layer)
    for kept in _without(tuple(reversed(plain))):
        yield changed(case, **{name: plain[name] for name in plain if name not in kept})
    if layer.num_layers > 2:
        yield changed(case, num_layers=2)
    if layer.bidirectional:
        yield changed(case, bidirectional=False, reverse=True)
    yield from (changed(case, omit=omit) for omit in _without(layer.omit))
    yield from _simpler_lengths(case)
    for field, of in sharers(layer).items():
        for size in range(getattr(layer, of), getattr(layer, field), getattr(layer, of))[:3]:
            yield changed(case, **{field: size})
    yield from _simpler_forms(case)


def _simpler_forms(case: Case) -> Iterator[Case]:
    """Those that do without an input, or an axis of one. The simplest come first."""

    def axes(layer: Layer) -> set[tuple[str, str]]:
        present = (slot for slot in cell_of(layer).sequences if slot.when(layer))
        return {(slot.stem, axis.symbol) for slot in present for axis in slot.axes}

    layer, options = case.layer, layer_options(case.layer.cell)
    usual = {field: options[field].default for field in form_fields(layer)}
    others = (changed(case, **{**usual, **form}) for form in ({}, *cell_of(layer).forms.values()))
    simpler = (other for other in others if other and axes(other.layer) < axes(layer))
    yield from sorted(simpler, key=lambda other: len(axes(other.layer)))


def _simpler_lengths(case: Case) -> Iterator[Case | None]:
    layer, lengths = case.layer, case.layer.variable_time_steps
    if layer.with_real_time_steps or len(lengths) > 1:
        for length in sorted({1, layer.sequence_size - 1, *lengths[:2], *lengths[-2:]}):
            yield changed(case, with_real_time_steps=False, variable_time_steps=(length,))
    if len(lengths) > 9:  # each row would cost a few runs
        return
    for rest in filter(None, _without(lengths)):  # the row that matters need not be the first
        yield changed(case, batch_size=len(rest), variable_time_steps=rest)
    for row, length in enumerate(lengths):
        for shorter in range(1, min(length, 3)):
            yield changed(case, variable_time_steps=(*lengths[:row], shorter, *lengths[row + 1 :]))
