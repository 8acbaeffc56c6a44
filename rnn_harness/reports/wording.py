"""Lines about a case and its findings, shared by every kind of output."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby

from .. import __version__
from ..poplibs.tools import TOOLS
from ..spec.case import Case
from ..spec.cells.declaration import Family
from ..spec.cells.integer import FULL
from ..spec.findings import DeviceSummary, Findings, FromFloat, Index, LayerlessCase
from ..spec.layer import Layer, cell_of, layer_options
from ..spec.values import spell
from ..verdict.rules import rules_of
from .fit_wording import describe_fitting
from .sentences import word

_MOST_RUNS_LISTED = 16
_NEARLY_ALL = 0.9  # of a budget
TIES = "In int8, up to 100% of the budget is no near miss: one tie uses its whole allowance"
_COUNTED = {
    "pass": "passed",
    "fail": "failed",
    "does-not-fit": "did not fit",
    "expected failure": "failed as expected",
    "unexpected pass": "passed against expectation",
}
_SIZES = {
    "S": "sequence_size",
    "B": "batch_size",
    "I": "input_size",
    "O": "output_size",
    "P": "projection_size",
    "K": "key_size",
    "V": "value_size",
}


def printable(text: str) -> str:
    """Spells control characters out, so that a kernel's message cannot drive a terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)


def _sizes(layer: Layer) -> str:
    own = {symbol: field for symbol, field in _SIZES.items() if field in layer_options(layer.cell)}
    return " ".join(f"{s}={size}" for s, field in own.items() if (size := getattr(layer, field)))


def _stepwise(layer: Layer) -> list[str]:
    return [_sizes(layer), layer.activation] if layer.activation else [_sizes(layer)]


def _attention(layer: Layer) -> list[str]:
    heads = f"heads={layer.query_heads},{layer.heads},{layer.value_heads}"
    decay = f" by {layer.decay}" if "gated" in layer.update_rule else ""
    return [f"{_sizes(layer)} {heads}", layer.update_rule + decay]


_DESCRIBERS = {Family.STEPWISE: _stepwise, Family.ATTENTION: _attention, Family.INTEGER: _stepwise}


def describe_layer(layer: Layer) -> list[str]:
    """Its sizes, and then the main choice in its equations, if it has one."""
    return _DESCRIBERS[cell_of(layer).family](layer)


def describe_case(case: Case | LayerlessCase, subject: str = "") -> str:
    if case.layer is None:
        return word(case.heading)
    layer = case.layer
    kind = "full" if layer.int8 == FULL else "dynamic"
    types = f"{kind} {layer.weight_type}" if layer.int8 else layer.data_type
    cuts = f"cuts {spell(layer.cuts)}, " if layer.cuts else ""
    return (
        f"{layer.cell} {', '.join(describe_layer(layer))}, {types}, phase {layer.phase}, {cuts}"
        f"on {subject or case.user.name or case.device.device_type}"
    )


def group_of(case: Case | LayerlessCase) -> str:
    return case.group if case.layer is None else case.layer.cell


def measure_of(case: Case | LayerlessCase) -> str:
    return "tolerance" if case.layer is not None and case.by_tolerance else "budget"


def axes_of(found: Findings, tensor: str) -> tuple[str, ...]:
    """A word for each of the tensor's axes, if all have one."""
    if found.case.layer is None:
        return found.axes.get(tensor, ())
    rules = rules_of(found.case.layer).get(tensor)
    return rules.axes if rules else ()


def describe_device(device: DeviceSummary) -> str:
    tiles = "tile" if device.tiles_used == 1 else "tiles"
    return (
        f"{device.fit.replace('-', ' ')}: {device.tiles_used:,} {tiles}, "
        f"{device.max_tile_bytes:,} bytes on the fullest, {device.cycles:,} cycles"
    )


def describe_from_float(distance: FromFloat) -> str:
    if distance.step and distance.saturation is not None:
        sizes = distance.kernel, distance.quantiser, distance.saturation
        kernel, faultless, saturation = (size / distance.step for size in sizes)
        return (
            f"Apart from the verdict: {distance.tensor} lies up to {distance.kernel:.2g} from the "
            f"float layer's, or {kernel:.1f} steps, on {distance.data} data. Saturation alone "
            f"gives {saturation:.1f} steps, and with rounding {faultless:.1f}"
        )
    return (
        f"Apart from the verdict: {distance.tensor} lies up to {distance.kernel:.2g} from the "
        f"float layer's, on {distance.data} data. Quantising x and h alone gives "
        f"{distance.quantiser:.2g}"
    )


def shows_a_tie(found: Findings) -> bool:
    """Whether a pass would be taken for a near miss, without `TIES`."""
    int8 = bool(found.case.layer and found.case.layer.int8)
    passed = found.verdict == "pass" and int8 and not found.case.by_tolerance
    return passed and any((tensor.worst or 0) >= _NEARLY_ALL for tensor in found.tensors)


def place(axes: Sequence[str], index: Index) -> str:
    """An element's position, in words if its tensor's axes have any."""
    if axes:
        return ", ".join(f"{axis} {i}" for axis, i in zip(axes, index, strict=False))
    return str(list(index))


def percentage(share: float | None) -> str:
    if share is None:
        return ""
    if not math.isfinite(share):
        return "inf"
    if share < 10:
        return f"{share:.0%}"
    return f"{share:,.0f}x" if share < 1e6 else f"{share:.1e}x"


def describe_counts(counts: Mapping[str, int], planned: int) -> str:
    parts = [f"{count} {_COUNTED.get(status, status)}" for status, count in counts.items()]
    if (unfinished := planned - sum(counts.values())) > 0:
        parts.append(f"{unfinished} not run")
    return f"{planned} {'case' if planned == 1 else 'cases'}: {', '.join(parts)}"


def _list_tiles(tiles: Sequence[int]) -> str:
    """Ascending tile numbers, with long runs shortened."""
    parts = []
    for _, pairs in groupby(enumerate(tiles), key=lambda pair: pair[1] - pair[0]):
        run = [tile for _, tile in pairs]
        parts += [f"tiles {run[0]} to {run[-1]}"] if len(run) > 3 else [f"tile {t}" for t in run]
    listed = ", ".join(parts[:_MOST_RUNS_LISTED])
    return f"{listed} and more" if len(parts) > _MOST_RUNS_LISTED else listed


def diagnosis_of(found: Findings) -> list[str]:
    return [word(each) for each in (*found.mistakes, found.near_miss, found.pattern) if each]


def describe_findings(found: Findings) -> list[str]:
    """Why the run is not a pass."""
    lines = []
    if failure := found.first_failure:
        step = "" if failure.step is None else f" at step {failure.step},"
        line = f"First wrong: {failure.tensor}{step} element {list(failure.index)}"
        line += f", on {failure.data} data"
        if failure.tile is not None:
            line += f", computed on tile {failure.tile}"
        if others := failure.other_tiles:
            line += f" with results from {_list_tiles(others)}"
        lines.append(line)
    if found.reason:
        lines.append(f"{found.verdict.replace('-', ' ').capitalize()}: {word(found.reason)}")
    lines += [f"Diagnosis: {finding}" for finding in diagnosis_of(found)]
    return lines + describe_fitting(found)


def describe_failure(found: Findings) -> list[str]:
    """The findings, and how to see a failure again."""
    lines = describe_findings(found)
    if found.verdict == "fail" and found.command:
        lines += [f"To repeat it with rnn-harness {__version__}:", f"  {found.command}"]
    return lines


def as_upstream(found: Findings) -> bool:
    """Whether to print poplibs' lines for wrong elements, as its users' scripts read them."""
    return found.device is not None and found.case.layer.cell in TOOLS


def describe_briefly(found: Findings) -> list[str]:
    """The failure with its first wrong value, in place of upstream's lines."""
    lines, failure = describe_failure(found), found.first_failure
    values = (each.details for each in found.mismatches if each.kind == "mismatch")
    if failure and (first := next((v for v in values if v["tensor"] == failure.tensor), None)):
        actual, expected = first["actual"], first["expected"]
        digits = 9 if f"{actual:.4g}" == f"{expected:.4g}" else 5
        lines.insert(1, f"  It is {actual:.{digits}g}, and should be {expected:.{digits}g}")
    return lines


def details_of(found: Findings) -> list[str]:
    """The lines of a failed test's message."""
    if as_upstream(found):
        return [*describe_failure(found), *map(word, found.mismatches[:5])]
    return describe_briefly(found)
