"""From the values of flags to a case, and from a case back to a command that repeats it."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .case import Case, DeviceOptions, KernelOptions
from .errors import BadInput
from .flags import CASE_FLAGS, DEVICE_FLAGS, KERNEL_FLAGS, LAYER_FLAGS, VERDICT_FLAGS, Flag
from .layer import Layer
from .values import spell

PROGRAM = "rnn-harness"
_ALWAYS_SPELT = ("sequence-size", "batch-size", "input-size", "output-size", "data-type", "seed")


def among(flags: Iterable[Flag], given: Mapping[str, Any]) -> dict[str, Any]:
    return {flag.field: given[flag.field] for flag in flags if flag.field in given}


def case_from(cell: str, given: Mapping[str, Any], layer: Layer | None = None) -> Case:
    """`given` holds the flags that were typed, by field name. `layer` replaces the layer's."""
    if layer is None:
        if "sequence_size" not in given:
            raise BadInput("the option '--sequence-size' is required but missing")
        fields = among(LAYER_FLAGS, given)
        layer = Layer(cell, **(_rnn_defaults(fields) if cell == "rnn" else fields))
    user, device = KernelOptions(**among(KERNEL_FLAGS, given)), among(DEVICE_FLAGS, given)
    if user.name:
        refuse_device_flags(device)
    return Case(layer, DeviceOptions(**device), user=user, **among(VERDICT_FLAGS, given))


def refuse_device_flags(fields: Iterable[str]) -> None:
    for field in fields:
        raise BadInput(
            f"--{field.replace('_', '-')} is for the simulated device, not your own kernel; drop it"
        )


def _rnn_defaults(fields: dict[str, Any]) -> dict[str, Any]:
    """Upstream's RNN has input weights only on request, or when it has a backward pass."""
    if fields.pop("apply_feedforward_weights", False):
        if "no_input_weights" in fields:
            raise BadInput(
                "--apply-feedforward-weights and --no-input-weights exclude each other; drop one"
            )
        if "input_size" not in fields:
            raise BadInput("--input-size must be set if --apply-feedforward-weights is set")
    elif fields.get("phase", "fwd") == "fwd":
        fields["no_input_weights"] = True
    return {"input_size": 1, **fields}


def overridden_flags(case: Case, given: Mapping[str, Any]) -> list[str]:
    """Warnings for flags whose value the layer had to replace."""
    layer, warnings = case.layer, []
    if given.get("partials_type", layer.partials_type) != layer.partials_type:
        warnings.append(f"--partials-type has no effect: {layer.data_type} has float partials")
    if given.get("input_size", layer.input_size) != layer.input_size:
        remedy = "" if "no_input_weights" in given else " without --apply-feedforward-weights"
        warnings.append(f"--input-size has no effect{remedy}: x has width {layer.input_size}")
    return warnings


def _settings(case: Case) -> Iterator[tuple[Flag, Any, bool]]:
    """Each flag of the cell, its value, and whether that differs from the default."""
    layer = case.layer
    plain = Case(Layer(layer.cell, data_type=layer.data_type))
    by_request = layer.cell == "rnn" and layer.phase == "fwd"
    for flag in CASE_FLAGS:
        if layer.cell not in flag.cells:
            continue
        if flag.name == "apply-feedforward-weights":
            yield flag, True, by_request and not layer.no_input_weights
        elif flag.name == "no-input-weights":
            yield flag, True, layer.no_input_weights and not by_request
        elif not (flag.name == "input-size" and layer.no_input_weights):
            value, default = (getattr(_owner(each, flag), flag.field) for each in (case, plain))
            yield flag, value, value != default


def _owner(case: Case, flag: Flag) -> Any:
    return next(
        part for part in (case.layer, case.device, case.user, case) if hasattr(part, flag.field)
    )


def arguments(case: Case) -> list[str]:
    words = [case.layer.cell]
    for flag, value, changed in _settings(case):
        if flag.name == "seed" and not case.runs_nothing:
            value = case.data_seed
        if not changed and (flag.name not in _ALWAYS_SPELT or value is None):
            continue
        words += spell_flag(flag, value)
    for earlier in case.after:
        words += ["--after", shlex.join(arguments(earlier))]
    return words


def spell_flag(flag: Flag, value: Any) -> list[str]:
    words = []
    for item in value if flag.repeatable else [value]:
        words += [f"--{flag.name}", *([spell(item)] if flag.type else [])]
    return words


def command_line(case: Case) -> str:
    return shlex.join([PROGRAM, *arguments(case)])


def idle_flags(case: Case) -> list[str]:
    """Warnings for flags that change nothing in this case."""
    return [
        f"--{flag.name} has no effect: {reason}"
        for flag, _, changed in _settings(case)
        if changed and (reason := flag.idle(case))
    ]
