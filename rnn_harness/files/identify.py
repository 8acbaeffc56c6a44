"""Decides, from a file's names and shapes alone, which layer it holds and what each entry is."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..data.output_checks import accept_outputs
from ..data.packing import form_of
from ..spec.cells import CELLS, DEFAULT_CELL, cell_named, is_users, label_of
from ..spec.cells.integer import FULL
from ..spec.command import PROGRAM
from ..spec.errors import BadInput
from ..spec.findings import Finding, KernelFailure
from ..spec.layer import Layer
from ..spec.own_cells.widths import sample_layer
from ..spec.tensors import Arrays, Role, inputs_of, outputs_of, tensors_of
from .archive import Archive
from .entry_names import (
    UnnamedResult,
    adopt,
    check_names,
    listing,
    of_one_module,
    widest,
    without_references,
)
from .infer_layer import checked_settings, layer_for, whole_numbers
from .nesting import in_tuples, is_numbered, require_named_results
from .stored import Entries
from .torch_names import TORCH_SETTINGS, from_torch_names, is_torch_parameter, with_both_gradients
from .torch_packing import unpacked

_ONLY_FULLY_INTEGER = {"w_h_scale", "c_scale"}  # no other layer has both


class Request(NamedTuple):
    """What --load asks for: a file, and how to read it."""

    path: str
    cell: str
    flags: Mapping[str, Any]  # those of the layer that were typed
    module: str | None = None
    seed: int | None = None
    judge_outputs: bool = True  # if the file has any
    runs_nothing: bool = False
    states_first: bool = False  # a tuple of states that does not say holds the initial ones

    def with_flags(self, **flags: Any) -> "Request":
        return self._replace(flags={**self.flags, **flags})


class Plan(NamedTuple):
    """What a file's names and shapes decide, before any value is read."""

    layer: Layer
    entries: Entries  # under our names
    saved: dict[str, Any]
    judged: bool
    warnings: list[Finding]
    others: Entries  # those that have none of our names
    guessed: list[str]  # tuples of states that were taken for the final ones


def plan_for(archive: Archive, request: Request) -> Plan:
    """Raises BadInput, which advises --batch-first if that would mend the shapes."""
    try:
        return _plan(archive, request)
    except (BadInput, KernelFailure) as problem:
        turned = None
        with suppress(BadInput, KernelFailure):
            turned = _plan(archive, request.with_flags(batch_first=True))
        if not turned or (isinstance(problem, UnnamedResult) and problem.label in turned.others):
            raise
    raise BadInput("its shapes agree only if the sequences are (B, S, ...); add --batch-first")


def _plan(archive: Archive, request: Request, two_biases: bool = True) -> Plan:
    saved, flags, warnings = checked_settings(archive.settings), request.flags, []
    cell = _cell_for(request.path, saved.get("cell", request.cell), request.cell)
    if archive.entries.keys() >= _ONLY_FULLY_INTEGER and FULL in cell_named(cell).by_int8:
        saved = {**saved, "int8": FULL}
        if flags.get("int8", FULL) != FULL:
            raise BadInput(f"its scales are those of --int8 {FULL}; drop the flag")
    int8 = {**saved, **flags}.get("int8")
    entries, others = of_one_module(archive.entries, cell, request.module, int8)
    if archive.data_set:
        others = without_references(others, cell)
    if not entries:
        raise BadInput(
            f"it has no tensor of the {cell}; it has {', '.join(listing(others)) or 'no other'}. "
            "Expected names such as x, w_x and w_h, or PyTorch's, such as weight_hh_l0"
        )
    for entry in entries.values():
        entry.require_numbers()
    from_torch = cell in TORCH_SETTINGS and any(map(is_torch_parameter, entries))
    if from_torch:
        saved = {**TORCH_SETTINGS[cell], **saved}
    chosen = {**saved, **flags}
    if chosen.get("int8"):
        saved = {"data_type": "float", **saved}
    always_two = chosen.get("reset_after") or chosen.get("recurrent_bias")
    if from_torch:
        order = sample_layer(cell, cell_order=chosen.get("cell_order", ())).cell_order
        entries = from_torch_names(entries, cell, order, bool(two_biases or always_two))
        if two_biases and not always_two:
            entries = with_both_gradients(entries)
        if not (entries.keys() & {"w_x", "x"} or chosen.get("no_input_weights")):
            raise BadInput("it has no weight_ih, which every PyTorch module has; add it")

    def laid_out(named: Entries) -> tuple[Layer, Entries]:
        if "batch_sizes" in named:
            named = unpacked(named, cell_named(cell), chosen.get("batch_first", False))
        return layer_for(cell, named, flags, saved), named

    first, guessed = entries.get(cell_named(cell).sequences[0].stem), list[str]()
    if first and any(map(is_numbered, others)):
        names, guessed = in_tuples(
            laid_out(entries)[0], entries, first, others, request.states_first
        )
        for label, name in names.items():
            adopt(entries, name, others.pop(label))
    layer, entries = laid_out(entries)
    judged = request.judge_outputs and not entries.keys().isdisjoint(outputs_of(widest(layer)))
    # PyTorch's results are those of two biases. A kernel gets their sum, unless it asks for both.
    one_will_do = not judged or "b" in layer.omit
    if from_torch and two_biases and not always_two and one_will_do:
        return _plan(archive, request, two_biases=False)

    check_names(layer, entries, others)
    if request.judge_outputs:
        require_named_results(layer, entries, first, others, judged)
    entries = _without_single_axes(layer, entries)
    _check_shapes(layer, entries, judged)
    if modules := [name for name in others if "." in name]:
        warnings.append(Finding("other-modules", names=listing(modules)))
    if extras := [name for name in others if "." not in name]:
        warnings.append(Finding("other-entries", names=extras))
    if flags.get("recurrent_bias") and "b_h" in layer.omit:
        warnings.append(Finding("idle", "recurrent-bias", reason="the file has no b_h"))
    if flags.get("reduce_range") and layer.int8:
        warnings.append(Finding("idle", "reduce-range", reason="the weights are the file's"))
    return Plan(layer, entries, saved, judged, warnings, others, guessed)


def _cell_for(path: str, saved: str, typed: str) -> str:
    """The cell to use. A file may name any code, so only a typed cell is ever imported."""
    if saved == typed or (saved in CELLS and typed == DEFAULT_CELL):  # or no command word at all
        return saved
    if not (saved in CELLS or is_users(saved)):
        raise BadInput(f"the layer's description has cell = {saved!r}; expected {', '.join(CELLS)}")
    if not is_users(saved):
        raise BadInput(f"it was saved for {saved}, not {typed}; use that command")
    if is_users(typed) and label_of(saved) == label_of(typed):  # its file may have moved
        return typed
    raise BadInput(
        f"it was saved for {saved}, not {typed}; if you trust that code, run: "
        + shlex.join([PROGRAM, saved, "--load", path])
    )


def _without_single_axes(layer: Layer, entries: Entries) -> Entries:
    """Drops the leading axis that PyTorch gives even a single layer's states."""
    return entries | {
        name: entries[name].changed(tensor.shape, lambda array: array[0])
        for name, tensor in tensors_of(widest(layer)).items()
        if tensor.role in (Role.INITIAL, Role.FINAL)
        if name in entries and entries[name].shape == (1, *tensor.shape)
    }


def row_bounds(layer: Layer, entries: Entries) -> Arrays:
    if "offsets" in entries:
        return {"offsets": whole_numbers(entries, "offsets", "B+1")}
    if "lengths" in entries:
        return {"lengths": np.minimum(whole_numbers(entries, "lengths", "B"), layer.sequence_size)}
    given = layer.variable_time_steps and not layer.packed
    return {"lengths": np.array(layer.lengths)} if given else {}


def _check_shapes(layer: Layer, entries: Entries, judged: bool) -> None:
    bounds = row_bounds(layer, entries)
    for name, tensor in inputs_of(layer).items():
        if name in entries and entries[name].shape != (shape := form_of(layer, tensor, bounds)):
            label = entries[name].label
            known_as = name if label == name else f"{name}, from {label},"
            raise BadInput(f"{known_as} has shape {entries[name].shape}; expected {shape}")
    if judged:
        if missing := inputs_to_draw(layer, entries):
            raise BadInput(f"it has outputs but no {missing[0]}, so they cannot be judged; add it")
        accept_outputs(layer, bounds, {name: entry.stand_in() for name, entry in entries.items()})


def inputs_to_draw(layer: Layer, present: Mapping[str, object]) -> list[str]:
    """The absent inputs without which the run would test nothing."""
    first, *others = inputs_of(layer).values()
    if first.name not in present:
        return [first.name]
    further = [t.name for t in others if not (t.backward or t.name in present)]
    incoming = [tensor.name for tensor in others if tensor.backward]
    return further + ([] if present.keys() & incoming else incoming[:1])
