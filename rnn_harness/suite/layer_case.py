"""All that running/ and failures/ know about a case of a Layer.

They read a case's name, kernel, earlier calls and spare seeds themselves. For the rest they call
the public functions here, so another kind of case needs its own version of these and no more.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from ..checking.check import Outcome, check_device, check_kernel
from ..data.datasets import data_of
from ..kernels.interface import Kernel
from ..kernels.simulated import SimulatedDevice
from ..spec.case import Case
from ..spec.errors import BadInput
from ..spec.findings import Finding, Findings
from ..spec.layer import Layer, cell_of, layer_options
from ..spec.options import Effect
from ..spec.streams import UNCUT
from ..spec.tensors import outputs_of
from ..spec.values import spell
from . import layer_cuts

Symptom = tuple[str, str]  # failures with the same one fail in the same way
_STEPS, _FINALS, _DX = ("steps", "forward"), ("finals", "forward"), ("steps", "backward")


class Trait(NamedTuple):
    """One way in which a case differs from the plainest."""

    flag: str
    value: str = ""  # empty for a switch, and where the value hardly matters

    def __str__(self) -> str:
        return f"--{self.flag} {self.value}".strip()


EARLIER_CALLS = Trait("after")
# These only come along with an option, so no failure is blamed on them.
INCIDENTAL = {Trait("data-variant", name) for name in ("damped", "junk-padding")}


def check(case: Case, kernel: Kernel | None, diagnose: bool) -> Outcome:
    """Judges the kernel on the case; with None, the simulated device."""
    if kernel is None:
        outcome = check_device(case, SimulatedDevice(case), diagnose=diagnose)
    else:
        outcome = check_kernel(case, kernel, diagnose=diagnose)
    # A convention holds for the whole suite, so it is no news that one case has no use for it.
    idle = {("idle", o.name) for o in layer_options(case.layer.cell).values() if o.declares}
    found = outcome.findings
    found.warnings = [warning for warning in found.warnings if warning.key not in idle]
    return outcome


def call_unjudged(case: Case, kernel: Kernel) -> None:
    kernel(case.layer, next(data_of(case))[1])


def symptom_of(found: Findings) -> Symptom:
    """Returns the stage at which the first wrong result is computed, or else the error."""
    if not found.first_failure:
        return found.reason.key if found.reason else ("", "")
    tensor = outputs_of(found.case.layer)[found.first_failure.tensor]
    if not tensor.backward:
        return _STEPS if tensor.per_step else _FINALS
    if tensor.slot.nature:  # each has its own formula, and often its own kernel
        return "gradient", tensor.stem
    return _DX if tensor.per_step and tensor.slot.axes else ("sum", tensor.stem)


def may_show_as(symptom: Symptom, case: Case, seen: Symptom, gradients: bool = True) -> bool:
    """Whether a fault with this symptom could be `seen` so in a case that withholds some results.

    Under last-only output, a wrong h shows only in h_last. Without dx, a wrong gradient shows in
    whichever others there are; that counts only with `gradients`.
    """
    if symptom == _DX and seen[0] == "sum":
        return gradients and case.layer.ignore_input_gradient
    withheld = (symptom, seen) == (_STEPS, _FINALS) and not case.layer.output_all_sequence
    return withheld or symptom == seen


def traits_of(case: Case, with_form: bool = False) -> list[Trait]:
    layer, options, traits = case.layer, layer_options(case.layer.cell), []
    fields = list(_unusual_settings(layer, with_form))
    for field in _form_fields(layer) if with_form else ():  # a kernel may lack the default form too
        if isinstance(getattr(layer, field), str) and not options[field].idle(case):
            fields.append(field)
    fields += [f for f, of in _sharers(layer).items() if getattr(layer, f) > getattr(layer, of)]
    for field in dict.fromkeys(fields):
        value, option = getattr(layer, field), options[field]
        matters = option.type.metavar and isinstance(value, str | bool)
        traits.append(Trait(option.name, spell(value) if matters else ""))
    traits += [Trait("omit", name) for name in layer.omit]
    return traits + [Trait("data-variant", name) for name in case.data_variant]


def suspects(case: Case) -> frozenset[Trait]:
    """Returns all that a fault could need of the case, but sizes: its traits, and those implied."""
    implied = {
        Trait("reverse"): case.layer.bidirectional,
        Trait("variable-time-steps"): case.layer.has_lengths,
        EARLIER_CALLS: case.after or len(case.data_sets) > 1,
    }
    implied |= {Trait(*feature): True for feature in layer_cuts.features(case.layer)}
    return frozenset([*traits_of(case), *(trait for trait in implied if implied[trait])])


def needs_of(shrunk: Case, original: Case) -> list[Finding]:
    """Returns the options, data, phase and earlier calls without which the shrunk case passes."""
    needs = [Finding("with-flag", str(trait)) for trait in traits_of(shrunk)]
    needs += layer_cuts.needs_of(shrunk.layer)
    data, *more = shrunk.data_sets
    if not more and data != "scaled" and "scaled" in original.data_sets:
        needs.append(Finding("with-flag", f"--data-set {data}"))
    if shrunk.layer.phase != "fwd":
        needs.append(Finding("with-backward"))
    if EARLIER_CALLS in suspects(shrunk):
        needs.append(Finding("with-earlier-calls"))
    return needs


def activations_of(case: Case) -> tuple[str, ...]:
    return case.layer.activation, case.layer.recurrent_activation


def code_path_of(case: Case) -> tuple[Any, ...]:
    """Returns the cell, the type and the form. A kernel may have separate code for each."""
    layer = case.layer
    return layer.cell, layer.data_type, *(getattr(layer, field) for field in _form_fields(layer))


def on_code_path(case: Case, of: Case) -> Case | None:
    """Returns the case with another's cell, type and form, or None if there is no such case."""
    fields = ["cell", "data_type", "accumulators_type", "cell_order"]
    fields += (*_form_fields(of.layer), *_form_fields(case.layer))
    return changed(case, **{field: getattr(of.layer, field) for field in fields})


def sizes_of(case: Case) -> dict[str, int]:
    """Returns the sizes by field, those whose shrinking saves most time first."""
    layer = case.layer
    steps, rows, *widths = layer_options(layer.cell, Effect.SIZE)
    derived = {*_sharers(layer), *(["input_size"] if layer.no_input_weights else [])}
    if layer.cuts and layer.sequence_size == 2:  # the fewest that a stream can have
        derived.add(steps)
    optional = (o.field for o in layer_options(layer.cell, Effect.TENSORS).values() if o.noun)
    fields = steps, rows, *reversed(widths), *optional
    return {field: n for field in fields if field not in derived and (n := getattr(layer, field))}


def larger_sizes(case: Case, than: Case) -> set[str]:
    return {field for field, size in sizes_of(case).items() if size > getattr(than.layer, field)}


def noun_of(case: Case, size: str) -> str:
    return layer_options(case.layer.cell)[size].noun


def changed(case: Case, **changes: Any) -> Case | None:
    """Returns the case with other settings, or None if they make no sense.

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
    """Yields the case at that size, in each way that its lengths can follow. Heads stay shared."""
    layer = case.layer
    lengths, steps = layer.variable_time_steps, layer.sequence_size
    sizes = {size: value}
    for field in (field for field, of in _sharers(layer).items() if of == size):
        sizes[field] = getattr(layer, field) // getattr(layer, size) * value
    ways = [lengths]
    if size == "batch_size" and len(lengths) > 1:
        ways = [(lengths * value)[:value], (lengths * value)[-value:]]
    elif size == "sequence_size":  # a short row may have to stay short, or a full one full
        ways = [tuple(min(length, value) for length in lengths)]
        ways.append(tuple(value if n >= steps else min(n, max(1, value - 1)) for n in lengths))
    if size == "sequence_size" and layer.cuts:
        return (changed(case, **sizes, cuts=cuts) for cuts in layer_cuts.resized(layer, value))
    return (changed(case, **sizes, variable_time_steps=way) for way in ways)


def simpler(case: Case) -> Iterator[Case | None]:
    """Yields the case with fewer earlier calls, data sets or options, or in a simpler form."""
    layer = case.layer
    yield from (replace(case, after=after) for after in _without(case.after))
    yield from (replace(case, data_set=names) for names in _without(case.data_sets) if names)
    if layer.phase != "fwd":
        yield changed(case, phase="fwd")
    if layer.phase in ("wu", "all"):
        yield changed(case, phase="bwd")
    yield from (replace(case, data_variant=names) for names in _without(case.data_variant))
    plain = _unusual_settings(layer)
    for kept in _without(tuple(reversed(plain))):
        yield changed(case, **{name: plain[name] for name in plain if name not in kept})
    if layer.num_layers > 2:
        yield changed(case, num_layers=2)
    if layer.bidirectional:
        yield changed(case, bidirectional=False, reverse=True)
    yield from (changed(case, omit=omit) for omit in _without(layer.omit))
    yield from _simpler_lengths(case)
    yield from (changed(case, **each) for each in layer_cuts.simpler(layer, _without(layer.cuts)))
    for field, of in _sharers(layer).items():
        for size in range(getattr(layer, of), getattr(layer, field), getattr(layer, of))[:3]:
            yield changed(case, **{field: size})
    yield from _simpler_forms(case)


def _without(items: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    """Yields the items with a half, a quarter... and finally a single one left out."""
    run = len(items)
    while run:
        yield from (items[:start] + items[start + run :] for start in range(0, len(items), run))
        run //= 2


def _simpler_forms(case: Case) -> Iterator[Case]:
    """Yields the forms that do without an input, or an axis of one, the simplest first."""

    def axes(layer: Layer) -> set[tuple[str, str]]:
        present = (slot for slot in cell_of(layer).sequences if slot.when(layer))
        return {(slot.stem, axis.symbol) for slot in present for axis in slot.axes}

    layer, options = case.layer, layer_options(case.layer.cell)
    usual = {field: options[field].default for field in _form_fields(layer)}
    others = (changed(case, **{**usual, **form}) for form in ({}, *cell_of(layer).forms.values()))
    lesser = (other for other in others if other and axes(other.layer) < axes(layer))
    yield from sorted(lesser, key=lambda other: len(axes(other.layer)))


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


def _form_fields(layer: Layer) -> list[str]:
    return list({field: None for settings in cell_of(layer).forms.values() for field in settings})


def _sharers(layer: Layer) -> dict[str, str]:
    """Maps each size that is a multiple of another, such as the value heads, to that other."""
    sizes = layer_options(layer.cell, Effect.SIZE)
    return {field: option.instead_of for field, option in sizes.items() if option.instead_of}


def _unusual_settings(layer: Layer, with_form: bool = False) -> dict[str, Any]:
    """Returns the simplest layer's value for each field in which this layer differs from it."""
    options = layer_options(layer.cell, Effect.EQUATIONS, Effect.TENSORS, Effect.DATA)
    apart = {"data_type", "phase", "omit", *UNCUT, *([] if with_form else _form_fields(layer))}
    apart |= {name for name, option in options.items() if option.declares}
    plain = {name: o.plain or o.default for name, o in options.items() if name not in apart}
    return {name: value for name, value in plain.items() if getattr(layer, name) != value}
