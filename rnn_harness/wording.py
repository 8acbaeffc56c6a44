"""Sentences about a case and its report, shared by every kind of output."""

from . import __version__
from .case import Case
from .layer import Layer
from .report import DeviceSummary, Index, Report
from .tensors import outputs_of

_MOST_TILES_LISTED = 64


def printable(text: str) -> str:
    """Control characters spelt out, so that a kernel's message cannot drive a terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)


def describe_case(case: Case, subject: str = "") -> str:
    layer = case.layer
    sizes = (
        f"S={layer.sequence_size} B={layer.batch_size} I={layer.input_size} O={layer.output_size}"
    )
    return (
        f"{layer.cell} {sizes}, {layer.activation}, {layer.data_type}, phase {layer.phase}, "
        f"on {subject or case.user.name or case.device.device_type}"
    )


def describe_device(device: DeviceSummary) -> str:
    return (
        f"{device.fit.replace('-', ' ')}: {device.tiles_used:,} tiles, {device.max_tile_bytes:,} "
        f"bytes on the fullest, {device.cycles:,} cycles"
    )


def place(layer: Layer, tensor: str, index: Index) -> str:
    """An element's position, in words where it has a step."""
    kind = outputs_of(layer).get(tensor)
    if kind and kind.per_step and not layer.packed:
        return ", ".join(f"{a} {i}" for a, i in zip(("step", "row", "unit"), index, strict=False))
    return str(list(index))


def describe_failure(report: Report) -> list[str]:
    """Why the report is not a pass, and how to see it again."""
    lines = []
    if failure := report.first_failure:
        step = "" if failure.step is None else f" at step {failure.step},"
        line = f"First wrong: {failure.tensor}{step} element {list(failure.index)}"
        line += f", on {failure.data} data"
        if failure.tile is not None:
            line += f", computed on tile {failure.tile}"
        if others := failure.other_tiles:
            listed = ", ".join(f"tile {tile}" for tile in others[:_MOST_TILES_LISTED])
            line += f" with results from {listed}{' and more' * (len(others) > _MOST_TILES_LISTED)}"
        lines.append(line)
    if report.message:
        lines.append(f"{report.verdict.replace('-', ' ').capitalize()}: {report.message}")
    lines += [f"Diagnosis: {finding}" for finding in report.diagnosis]
    if report.verdict == "fail":
        lines += [f"To repeat it with rnn-harness {__version__}:", f"  {report.command}"]
    return lines
