"""From the values of flags to a case, and from a case back to a command that repeats it."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from .case import Case, DeviceOptions, KernelOptions
from .cells import cell_named
from .errors import BadInput
from .findings import Finding
from .layer import Layer, cell_of, layer_options
from .options import Effect, Option, among, flag_of, options_of
from .values import SWITCH

PROGRAM = "rnn-harness"
DATA_FLAGS, KERNEL_FLAGS = options_of(Case), options_of(KernelOptions)
APPLY = Option(
    "apply-feedforward-weights",
    SWITCH._replace(expected="true (its opposite is --no-input-weights)", allows=bool),
    "Multiply the input by the input weights. Every phase but fwd does so anyway.",
)


@cache
def layer_flags(cell: str) -> tuple[Option, ...]:
    steps, *others = layer_options(cell).values()
    required = steps._replace(help=f"{steps.help} Required.", default=None)
    flags = (required, *others)
    return (*flags, APPLY) if cell_named(cell).weights_on_request else flags


@cache
def device_flags(cell: str) -> tuple[Option, ...]:
    return tuple(o for o in options_of(DeviceOptions) if cell_named(cell).belongs_to(o.of))


def case_flags(cell: str) -> tuple[Option, ...]:
    return layer_flags(cell) + DATA_FLAGS + KERNEL_FLAGS + device_flags(cell)


def case_from(cell: str, given: Mapping[str, Any], layer: Layer | None = None) -> Case:
    """`given` holds the flags that were typed, by field name. `layer` replaces the layer's."""
    user = KernelOptions(**among(KERNEL_FLAGS, given))
    layer, device = layer or _layer_from(cell, given), among(device_flags(cell), given)
    if user.name:
        refuse_device_flags(device)
    return Case(layer, DeviceOptions(**device), user=user, **among(DATA_FLAGS, given))


def _layer_from(cell: str, given: Mapping[str, Any]) -> Layer:
    if "sequence_size" not in given:
        raise BadInput("the option '--sequence-size' is required but missing")
    fields = {name: given.get(name, each.default) for name, each in layer_options(cell).items()}
    if given.get("int8") and "data_type" not in given:
        fields["data_type"] = "float"
    if APPLY.field in given:
        if given.get("no_input_weights"):
            raise BadInput(f"--{APPLY.name} and --no-input-weights exclude each other; drop one")
        if "input_size" not in given:
            raise BadInput(f"--input-size must be set if --{APPLY.name} is set")
    elif cell_named(cell).weights_on_request and fields["phase"] == "fwd":
        fields["no_input_weights"] = given.get("no_input_weights", True)
    return Layer(cell, **fields)


def refuse_device_flags(fields: Iterable[str]) -> None:
    for flag in map(flag_of, fields):
        raise BadInput(f"{flag} is for the simulated device, not your own kernel; drop it")


def overridden_flags(case: Case, given: Mapping[str, Any]) -> list[Finding]:
    """Warnings for flags whose value the layer had to replace."""
    layer, found = case.layer, []
    if given.get("partials_type", layer.partials_type) != layer.partials_type:
        found.append(Finding("float-partials", layer.data_type))
    if given.get("input_size", layer.input_size) != layer.input_size:
        asked = "no_input_weights" in given
        found.append(Finding("projected" if asked else "unweighted", width=layer.input_size))
    return found


def _settings(case: Case) -> Iterator[tuple[Option, Any, bool]]:
    """Each flag of the cell, its value, and whether that differs from the default."""
    layer = case.layer
    on_request = cell_of(layer).weights_on_request and layer.phase == "fwd"
    for each in layer_options(layer.cell).values():
        value = getattr(layer, each.field)
        if each.field == "no_input_weights" and on_request:
            yield APPLY, True, not value
        elif each.field in ("accumulators_type", "state_type") and not each.default:
            yield each, value, value != layer.data_type
        elif not (each.field == "input_size" and layer.no_input_weights):
            yield each, value, value != each.default
    parts = (case, DATA_FLAGS), (case.user, KERNEL_FLAGS), (case.device, device_flags(layer.cell))
    for part, options in parts:
        for each in options:
            yield each, (value := getattr(part, each.field)), value != each.default


def arguments(case: Case) -> list[str]:
    words = [case.layer.cell]
    for each, value, changed in _settings(case):
        if each.field == "seed" and not case.runs_nothing:
            value, changed = case.data_seed, True
        if changed or each.effect is Effect.SIZE or each.field == "data_type":
            words += each.words(value)
    for earlier in case.after:
        words += ["--after", shlex.join(arguments(earlier))]
    return words


def command_line(case: Case) -> str:
    return shlex.join([PROGRAM, *arguments(case)])


def idle_flags(case: Case) -> list[Finding]:
    """Warnings for flags that change nothing in this case."""
    return [
        Finding("idle", each.name, reason=reason)
        for each, _, changed in _settings(case)
        if changed and (reason := each.idle(case))
    ]
