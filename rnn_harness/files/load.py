"""Reads the values that a run needs from a file, in the form that kernels receive."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..data.datasets import all_rounded_to, generate, to_data_type
from ..data.integer import require_valid
from ..data.non_finite import non_finite_doubt
from ..data.output_checks import accept_outputs
from ..host.resources import check_host_memory
from ..spec.case import DATA_SETS, Case
from ..spec.errors import BadInput
from ..spec.findings import Finding
from ..spec.layer import Layer, cell_of, layer_options
from ..spec.options import flag_of
from ..spec.tensors import Array, Arrays, Role, Tensor, having, inputs_of, outputs_of, type_of
from .archive import Archive, open_archive
from .dump import checksum
from .entry_names import listing, widest
from .identify import Plan, Request, inputs_to_draw, plan_for, row_bounds
from .infer_layer import layer_for
from .nesting import candidates, like_gradients
from .stored import Entries, Stored
from .value_types import is_widened_bfloat16, narrow_types, read_values, type_of_storage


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


def load(request: Request) -> Loaded:
    with open_archive(request.path) as archive:
        plan = plan_for(archive, request)
        if not request.runs_nothing:
            check_host_memory(Case(plan.layer))
        return _read(archive, request, plan)


def _read(archive: Archive, request: Request, plan: Plan) -> Loaded:
    layer, entries, saved, judged, warnings, others, guessed = plan
    taken = [name for name in inputs_of(layer) if name in entries]
    results = [name for name in outputs_of(layer) if name in entries and judged]
    used = {*taken, *results, "lengths", "offsets"}
    if unused := [entry.label for name, entry in entries.items() if name not in used]:
        warnings.append(Finding("unused", names=list(dict.fromkeys(unused))))
    values = {n: _values(layer, n, entries[n]) for n in taken if not request.runs_nothing}
    bounds = row_bounds(layer, entries)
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

    require_valid(layer, values)
    inputs = bounds | _rounded(layer, values, warnings)
    if missing := inputs_to_draw(layer, inputs):
        seed = cell_of(layer).seed if request.seed is None else request.seed
        drawn = generate(layer, "scaled", seed, parameters=inputs)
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
    """Stand-ins for the unknown entries, to be offered beside the outputs as a kernel's are."""
    possible = candidates(others).items()
    return {label: entry.stand_in() for label, entry in possible if label not in outputs_of(layer)}


def _left_unjudged(plan: Plan, flags: Mapping[str, Any]) -> Finding | None:
    """A doubt if the file has results that the run skips, although no flag asked for that."""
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
    """Reads an input. Large integers are refused, unless the layer takes integers there."""
    tensor = inputs_of(layer)[name]
    if "int" in type_of(layer, tensor):
        return entry.read()
    return read_values(entry, tensor.role is Role.PARAMETER)


def _type_field(layer: Layer, tensor: Tensor) -> str:
    """The option that sets a tensor's type. A float layer's matrices have the data's."""
    field = tensor.slot.type_field
    return field if field in layer_options(layer.cell) else "data_type"


def _data_type(
    archive: Archive, plan: Plan, values: Arrays, outputs: Arrays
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
    if widened := [each for each in stated if all_rounded_to(results, each)]:
        return widened[0], {}
    rounded = [each for each in ("half", "bfloat16") if main and all_rounded_to(results, each)]
    hints = {each: not archive.typed and all_rounded_to(inputs, each) for each in rounded}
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


def _without_leftovers(loaded: Loaded, leftovers: list[str]) -> Loaded:
    """Sets apart a dump's untouched outputs, which are not the new kernel's results."""
    if not leftovers or len(leftovers) == len(loaded.outputs):
        if leftovers:
            loaded.warnings.append(Finding("untouched"))
        return loaded
    required = [name for name in leftovers if outputs_of(loaded.layer)[name].required]
    if optional := [name for name in leftovers if name not in required]:
        loaded.warnings.append(Finding("leftovers", names=optional))
    kept = {name: array for name, array in loaded.outputs.items() if name not in optional}
    results = {n: loaded.outputs[n] for n in optional if not outputs_of(loaded.layer)[n].trace}
    doubt = Finding("partly-replaced", tensors=required) if required else loaded.doubt
    return loaded._replace(outputs=kept, leftovers=results, doubt=doubt)


def doubt_of(loaded: Loaded, outputs: Arrays) -> Finding | None:
    """Why these results earn no pass even if none is wrong, or None."""
    judged = {} if loaded.generated else outputs  # --data-variant nan asks for just that
    return non_finite_doubt(loaded.layer, loaded.inputs, judged) or loaded.doubt
