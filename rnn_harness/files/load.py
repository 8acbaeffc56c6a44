"""Checks a file's arrays against their layer, and puts them in the form that kernels receive.

Names, shapes and sizes come first. Values are read last, and only those that the run needs.
"""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..data.datasets import generate, to_data_type
from ..data.non_finite import non_finite_doubt
from ..data.outputs import accept_outputs
from ..data.packing import form_of
from ..host.resources import check_host_memory
from ..spec.case import DATA_SETS, Case
from ..spec.cells import CELLS, DEFAULT_CELL, cell_named, is_users, label_of
from ..spec.command import PROGRAM
from ..spec.errors import BadInput
from ..spec.findings import Finding, KernelFailure
from ..spec.layer import Layer, cell_of, layer_options
from ..spec.options import flag_of
from ..spec.own_cells.widths import sample_layer
from ..spec.tensors import (
    Array,
    Arrays,
    Role,
    Tensor,
    having,
    inputs_of,
    outputs_of,
    tensors_of,
    type_of,
)
from .archive import Archive, open_archive
from .dump import checksum
from .entry_names import (
    UnnamedResult,
    adopt,
    check_names,
    listing,
    of_one_module,
    widest,
    without_references,
)
from .nesting import candidates, in_tuples, is_numbered, like_gradients, require_named_results
from .settings import checked_settings, layer_for, whole_numbers
from .stored import Entries, Stored
from .torch_names import TORCH_SETTINGS, from_torch_names, is_torch_parameter, with_both_gradients
from .torch_packing import unpacked
from .value_types import fit, is_widened_bfloat16, narrow_types, read_values, type_of_storage


class Request(NamedTuple):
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


class Rival(NamedTuple):
    """Another way to read the file, in case its results fail."""

    request: Request
    finding: Finding  # what to say if they pass that way
    as_likely: bool = False  # if so, they then have no verdict


class Loaded(NamedTuple):
    layer: Layer
    inputs: Arrays  # empty if nothing runs
    outputs: Arrays  # empty if the file has none
    warnings: list[Finding]
    doubt: Finding | None = None  # why the run cannot earn a pass
    generated: bool = False  # the inputs are a dump of one of our data sets
    described: bool = False  # the file states its layer, so no layout had to be assumed
    unknown: Arrays = {}  # noqa: RUF012 (entries that may be outputs)
    leftovers: Arrays = {}  # noqa: RUF012 (a dump's own optional results, beside another kernel's)
    rivals: tuple[Rival, ...] = ()
    # To read the weight gradients of a file that says phase bwd. A kernel may return them unasked.
    with_gradients: Request | None = None


class _Plan(NamedTuple):
    """All that the names and shapes decide."""

    layer: Layer
    entries: Entries  # under our names
    saved: dict[str, Any]
    judged: bool
    warnings: list[Finding]
    others: Entries  # those that have none of our names
    guessed: list[str]  # tuples of states that were taken for the final ones


def load(request: Request) -> Loaded:
    with open_archive(request.path) as archive:
        plan = _plan_or_hint(archive, request)
        if not request.runs_nothing:
            check_host_memory(Case(plan.layer))
        return _read(archive, request, plan)


def _plan_or_hint(archive: Archive, request: Request) -> _Plan:
    try:
        return _plan(archive, request)
    except (BadInput, KernelFailure) as problem:
        turned = None
        with suppress(BadInput, KernelFailure):
            turned = _plan(archive, request.with_flags(batch_first=True))
        if not turned or (isinstance(problem, UnnamedResult) and problem.label in turned.others):
            raise
    raise BadInput("its shapes agree only if the sequences are (B, S, ...); add --batch-first")


def _plan(archive: Archive, request: Request, two_biases: bool = True) -> _Plan:
    saved, flags, warnings = checked_settings(archive.settings), request.flags, []
    cell = _cell_for(request.path, saved.get("cell", request.cell), request.cell)
    entries, others = of_one_module(archive.entries, cell, request.module)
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
    return _Plan(layer, entries, saved, judged, warnings, others, guessed)


def _cell_for(path: str, saved: str, typed: str) -> str:
    """A file may name any code, so only what the command line names is ever imported."""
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
    """PyTorch gives even a single layer's states a leading axis."""
    return entries | {
        name: entries[name].changed(tensor.shape, lambda array: array[0])
        for name, tensor in tensors_of(widest(layer)).items()
        if tensor.role in (Role.INITIAL, Role.FINAL)
        if name in entries and entries[name].shape == (1, *tensor.shape)
    }


def _row_bounds(layer: Layer, entries: Entries) -> Arrays:
    if "offsets" in entries:
        return {"offsets": whole_numbers(entries, "offsets", "B+1")}
    if "lengths" in entries:
        return {"lengths": np.minimum(whole_numbers(entries, "lengths", "B"), layer.sequence_size)}
    given = layer.variable_time_steps and not layer.packed
    return {"lengths": np.array(layer.lengths)} if given else {}


def _check_shapes(layer: Layer, entries: Entries, judged: bool) -> None:
    bounds = _row_bounds(layer, entries)
    for name, tensor in inputs_of(layer).items():
        if name in entries and entries[name].shape != (shape := form_of(layer, tensor, bounds)):
            label = entries[name].label
            known_as = name if label == name else f"{name}, from {label},"
            raise BadInput(f"{known_as} has shape {entries[name].shape}; expected {shape}")
    if judged:
        if missing := _to_draw(layer, entries):
            raise BadInput(f"it has outputs but no {missing[0]}, so they cannot be judged; add it")
        accept_outputs(layer, bounds, {name: entry.stand_in() for name, entry in entries.items()})


def _read(archive: Archive, request: Request, plan: _Plan) -> Loaded:
    layer, entries, saved, judged, warnings, others, guessed = plan
    taken = [name for name in inputs_of(layer) if name in entries]
    results = [name for name in outputs_of(layer) if name in entries and judged]
    used = {*taken, *results, "lengths", "offsets"}
    if unused := [entry.label for name, entry in entries.items() if name not in used]:
        warnings.append(Finding("unused", names=list(dict.fromkeys(unused))))
    values = {n: _values(layer, n, entries[n]) for n in taken if not request.runs_nothing}
    bounds = _row_bounds(layer, entries)
    outputs = {name: entries[name].read() for name in results}
    outputs = accept_outputs(layer, bounds, outputs)[0] if judged else {}

    rivals = [
        Rival(request._replace(states_first=True), Finding("passes-as-first", name), True)
        for name in guessed[:1]
    ]
    if not (archive.settings or layer.packed or layer.batch_first):
        rivals.append(Rival(request.with_flags(batch_first=True), Finding("passes-batch-first")))
    if "data_type" not in {*saved, *request.flags}:
        data_type, narrower = _data_type(archive, plan, values, outputs)
        for other, as_likely in narrower.items():
            finding = Finding("passes-narrower", other)
            rivals.append(Rival(request.with_flags(data_type=other), finding, as_likely))
        if data_type != layer.data_type:
            layer = layer_for(layer.cell, entries, request.flags, saved | {"data_type": data_type})
            warnings.append(Finding("type-inferred", data_type))
    if request.runs_nothing:
        return Loaded(layer, {}, {}, warnings)

    inputs = bounds | _rounded(layer, values, warnings)
    if missing := _to_draw(layer, inputs):
        seed = cell_of(layer).seed if request.seed is None else request.seed
        drawn = generate(layer, "scaled", seed)
        if missing[0] == cell_of(layer).sequences[0].stem:
            missing = [name for name in drawn if name not in inputs]
        inputs |= {name: drawn[name] for name in missing}
        warnings.append(Finding("drawn", names=missing))
    whole = None
    if judged and saved.get("phase") == layer.phase == "bwd" and "phase" not in request.flags:
        gradients = having(replace(layer, phase="all"), Role.PARAMETER, backward=True)
        whole = request.with_flags(phase="all") if entries.keys() >= gradients.keys() else None
    loaded = Loaded(
        layer,
        inputs,
        outputs,
        warnings,
        _left_unjudged(plan, (whole or request).flags) if judged else None,
        archive.data_set in DATA_SETS,
        bool(archive.settings),
        _unknown(layer, others) if judged else {},
        rivals=tuple(rivals),
        with_gradients=whole,
    )
    sums = archive.checksums
    untouched = [name for name in outputs if name in sums and checksum(outputs[name]) == sums[name]]
    return _without_leftovers(loaded, untouched)


def _unknown(layer: Layer, others: Entries) -> Arrays:
    """They are offered beside the outputs, as a kernel's would be. Only their shapes matter."""
    possible = candidates(others).items()
    return {label: entry.stand_in() for label, entry in possible if label not in outputs_of(layer)}


def _left_unjudged(plan: _Plan, flags: Mapping[str, Any]) -> Finding | None:
    """Results that the layer does not have, although no one asked to leave them out."""
    layer, wide = plan.layer, widest(plan.layer)
    omitted = {*plan.saved.get("omit", ()), *flags.get("omit", ())}
    waived = outputs_of(
        replace(
            layer,
            phase=wide.phase if "phase" in flags else layer.phase,
            ignore_input_gradient=False,
            omit=tuple(name for name in layer.omit if name not in omitted),
        )
    )
    lacking = {n: t for n, t in outputs_of(wide).items() if n not in waived}
    labels = [plan.entries[name].label for name in lacking if name in plan.entries]
    sent_back = any(t.backward and n in plan.entries for n, t in inputs_of(wide).items())
    shapes = {tuple(sorted(t.shape)) for t in lacking.values() if t.required}
    gradients = {label: plan.others[label] for label in like_gradients(layer, plan.others)}
    for label, entry in (candidates(plan.others) | gradients).items():
        if tuple(sorted(entry.shape)) in shapes and (sent_back or "grad" in label.lower()):
            labels.append(label)
    return Finding("left-unjudged", names=listing(labels)) if labels else None


def _values(layer: Layer, name: str, entry: Stored) -> Array:
    """Where the layer takes integers, large ones are no cause for suspicion."""
    tensor = inputs_of(layer)[name]
    if type_of(layer, tensor) == layer.weight_type:
        return entry.read()
    return read_values(entry, tensor.role is Role.PARAMETER)


def _type_field(layer: Layer, tensor: Tensor) -> str:
    """The option that sets its type. A float layer's matrices have the data's."""
    field = tensor.slot.type_field
    return field if field in layer_options(layer.cell) else "data_type"


def _data_type(
    archive: Archive, plan: _Plan, values: Arrays, outputs: Arrays
) -> tuple[str, dict[str, bool]]:
    """The type that the file states; and narrower ones that it hints at, each with whether it is
    as likely. Only the forward results count: traces and sums of gradients are often kept wider.
    """
    layer, kinds = plan.layer, inputs_of(plan.layer)
    names = [n for n in kinds if n in plan.entries and _type_field(layer, kinds[n]) == "data_type"]
    main = [
        n for n, t in outputs_of(layer).items() if n in outputs and t.required and not t.backward
    ]
    inputs, results = [values[n] for n in names if n in values], [outputs[n] for n in main]
    stored = type_of_storage([plan.entries[name] for name in main or names])
    if stored != "float":
        return stored, {}
    if not archive.typed and is_widened_bfloat16(inputs + results):
        return "bfloat16", {}
    stated = narrow_types([plan.entries[name] for name in names]) if main else []
    if widened := [each for each in stated if fit(results, each)]:
        return widened[0], {}
    rounded = [each for each in ("half", "bfloat16") if main and fit(results, each)]
    hints = {each: not archive.typed and fit(inputs, each) for each in rounded}
    return "float", hints | dict.fromkeys(stated, True)


def _rounded(layer: Layer, values: Arrays, warnings: list[Finding]) -> Arrays:
    inputs: Arrays = {}
    changed: dict[tuple[str, str], list[str]] = {}
    for name, array in values.items():
        tensor = inputs_of(layer)[name]
        data_type, flag = type_of(layer, tensor), flag_of(_type_field(layer, tensor))
        inputs[name] = to_data_type(array, data_type)
        if (np.isinf(inputs[name]) & np.isfinite(array)).any():
            raise BadInput(f"{name} has values too large for {data_type}; use a wider {flag}")
        if not np.array_equal(inputs[name], array, equal_nan=True):
            changed.setdefault((data_type, flag), []).append(name)
    for (data_type, flag), names in changed.items():
        warnings.append(Finding("rounded", data_type, names=names, flag=flag))
    return inputs


def _to_draw(layer: Layer, present: Mapping[str, object]) -> list[str]:
    """Inputs without which the run would test nothing."""
    first, *others = inputs_of(layer).values()
    if first.name not in present:
        return [first.name]
    further = [t.name for t in others if not (t.backward or t.name in present)]
    incoming = [tensor.name for tensor in others if tensor.backward]
    return further + ([] if present.keys() & incoming else incoming[:1])


def _without_leftovers(loaded: Loaded, leftovers: list[str]) -> Loaded:
    """A dump in which only some outputs were replaced mixes the results of two kernels."""
    if not leftovers or len(leftovers) == len(loaded.outputs):
        loaded.warnings.extend([Finding("untouched")] * bool(leftovers))
        return loaded
    required = [name for name in leftovers if outputs_of(loaded.layer)[name].required]
    if optional := [name for name in leftovers if name not in required]:
        loaded.warnings.append(Finding("leftovers", names=optional))
    kept = {name: array for name, array in loaded.outputs.items() if name not in optional}
    results = {n: loaded.outputs[n] for n in optional if not outputs_of(loaded.layer)[n].trace}
    doubt = Finding("partly-replaced", tensors=required) if required else loaded.doubt
    return loaded._replace(outputs=kept, leftovers=results, doubt=doubt)


def doubt_of(loaded: Loaded, outputs: Arrays) -> Finding | None:
    """Why these results earn no pass, even if none is wrong."""
    judged = {} if loaded.generated else outputs  # --data-variant nan asks for just that
    return non_finite_doubt(loaded.layer, loaded.inputs, judged) or loaded.doubt
