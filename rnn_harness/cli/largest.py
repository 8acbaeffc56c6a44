"""The flag --largest, which the layer commands and train share."""

from collections.abc import Callable

from ..fit.largest import Sizes, find_largest
from ..fit.savings import Compile
from ..spec.case import Case
from ..spec.cells import cell_named
from ..spec.errors import BadInput, refuse_first
from ..spec.findings import Finding, Findings, Largest
from ..spec.layer import layer_options
from ..spec.options import Effect, Option
from ..spec.values import FLAG_NAME
from .outputs import Given
from .spelling import SYNONYMS

LARGEST = Option(
    "largest",
    FLAG_NAME,
    "With --compile-only: find the largest batch, sequence or width that fits. Any size's flag "
    "may be named.",
)


def seek_largest(
    cell: str,
    given: Given,
    case_of: Callable[[Given], Case],
    compile: Compile,
    command_of: Callable[[Case], str],
) -> tuple[Given, Largest | None]:
    """The flags with the largest size that fits, or else the least; and the search's result."""
    if LARGEST.field not in given:
        return given, None
    flag = _size_named(cell, given[LARGEST.field])
    _refuse_conflicts(flag, given)
    least = stride = 1
    if flag.multiple_of:
        least = stride = given.get(flag.multiple_of, layer_options(cell)[flag.multiple_of].default)
    elif flag.field == "sequence_size":
        least = given.get("shards", 1)
    sizes = Sizes(f"--{flag.name}", lambda n: case_of({**given, flag.field: n}), least, stride)
    smallest = sizes.case_at(least)
    if flag.field == "input_size" and smallest.layer.no_input_weights:
        remedy = "drop --no-input-weights"
        if "no_input_weights" not in given:
            remedy = "add --apply-feedforward-weights"
        raise BadInput(f"--largest input-size needs input weights; {remedy}")
    if flag.multiple_of:
        sizes.case_at(2 * least)  # refused now if another size keeps this one at its least
    largest = find_largest(sizes, compile, command_of, given.keys())
    return {**given, flag.field: largest.size or least}, largest


def note_largest(found: Findings, largest: Largest, typed: Given) -> None:
    found.largest = largest
    # The largest size is nearly always marginal, and advice to lower it would be noise.
    found.warnings = [warning for warning in found.warnings if warning.kind != "marginal"]
    if (name := largest.flag.removeprefix("--")).replace("-", "_") in typed:
        found.warnings.append(Finding("idle", name, reason="--largest seeks it"))


def _size_named(cell: str, word: str) -> Option:
    flags = {flag.name: flag for flag in layer_options(cell, Effect.SIZE).values()}
    width = cell_named(cell).widths[-1].replace("_", "-")
    short = {"batch": "batch-size", "sequence": "sequence-size", "width": width}
    short = {alias: name for alias, name in short.items() if name in flags}
    name = word.removeprefix("--").replace("_", "-")
    if (name := short.get(name) or SYNONYMS.get(name, name).replace("_", "-")) not in flags:
        raise BadInput(f"--largest must be one of {', '.join([*short, *flags])}; not {word!r}")
    return flags[name]


def _refuse_conflicts(flag: Option, given: Given) -> None:
    conflicts = {
        "--largest seeks a size, and --load fixes them; drop one": "load" in given,
        "--largest runs nothing; add --compile-only": (
            not given.keys() & {"compile_only", "ignore_data"}
        ),
        "--largest has no limit to find, since Cpu is one unlimited tile; drop --device-type": (
            given.get("device_type") == "Cpu"
        ),
        "--largest batch-size needs one length for all rows in --variable-time-steps": (
            flag.field == "batch_size" and len(given.get("variable_time_steps", ())) > 1
        ),
        "--largest heads needs --value-heads and --query-heads to follow it; drop them": (
            flag.field == "heads" and (given.get("value_heads") or given.get("query_heads"))
        ),
    }
    refuse_first(conflicts)
