"""Decides which of a file's entries belong to the layer, and lists the rest."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from difflib import get_close_matches

import numpy as np

from ..spec.cells import cell_named
from ..spec.cells.declaration import CellSpec
from ..spec.errors import BadInput
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Array, Name, Role, Shape, having, inputs_of, outputs_of, tensors_of
from .stored import FLOATS, Entries, Stored
from .torch_names import (
    TORCH_SETTINGS,
    cell_by_shapes,
    is_torch_parameter,
    require_plain_parameters,
    torch_prefixes,
)
from .torch_packing import PACKING

_ROOT = "."  # how --module names a layer whose entries have no prefix
_GRADIENT = ".grad"
_REFERENCE = "ref_"
REFERENCE = re.compile(r"(ref|reference|expected)[._]")  # someone else's results
# The usual names of a module's parameters and buffers, and of what an optimiser keeps for each.
_PARAMETER = re.compile(r"(^|_)(weight|bias|running|exp_avg|square_avg|momentum)(_|$)")
_LEAST_LIKENESS = 0.75
_MOST_LISTED = 24


class UnnamedResult(BadInput):
    def __init__(self, label: str, inputs: list[str], outputs: list[str], meant: str = "") -> None:
        hint = f" (did you mean {meant}?)" if meant else ""
        super().__init__(
            f"it has an array named {label!r}{hint}, which looks like one of the layer's; remove "
            f"it, or name it as one of the inputs {', '.join(inputs)} "
            f"or the outputs {', '.join(outputs)}"
        )
        self.label = label


def widest(layer: Layer) -> Layer:
    """The same layer with every input and output that it can have."""
    return replace(
        layer, phase="all", omit=(), output_all_sequence=True, ignore_input_gradient=False
    )


def is_parameter(label: str) -> bool:
    return bool(_PARAMETER.search(label.removesuffix(_GRADIENT).rpartition(".")[2]))


def _is_of(cell: CellSpec, name: str) -> bool:
    """Whether some layer of this cell has such a tensor."""
    stems = {stem for role in Role for back in (False, True) for stem in role.stems(cell, back)}
    return Name.parse(name).stem in {*stems, "lengths", "offsets", *PACKING}


def of_one_module(
    entries: Entries, cell_name: str, module: str | None, int8: str | None = None
) -> tuple[Entries, Entries]:
    """The chosen module's entries, under names without its prefix; and all the others."""
    cell, from_torch = cell_named(cell_name, int8), cell_name in TORCH_SETTINGS
    prefix = _chosen_prefix(entries, cell, from_torch, module)
    if from_torch:
        require_plain_parameters(entries, prefix)
    ours: Entries = {}
    others: Entries = {}
    grouped = _grouped(entries, cell, prefix)
    for label, entry in entries.items():
        name = grouped.get(label) or label.removeprefix(prefix)
        if from_torch and is_torch_parameter(name):
            belongs = label.startswith(prefix)
        elif _is_of(cell, stem := name.removesuffix(_GRADIENT)):
            belongs = label.startswith(prefix) or prefix + label not in entries
            if stem != name:
                name = "dy" if stem == cell.output.stem else f"d{stem}"
        else:
            belongs = False
        if belongs:
            adopt(ours, name, entry)
        else:
            others[label] = entry
    return ours, others


def _grouped(entries: Entries, cell: CellSpec, prefix: str) -> dict[str, str]:
    """Our name for each tensor of the run that lies in a dict of such, as `outputs.h` does."""
    weights, initial = Role.PARAMETER.stems(cell), set(Role.INITIAL.stems(cell))
    # A module may call a buffer by any other of our names.
    distinctive = {cell.sequences[0].stem, cell.output.stem, "dy", *Role.FINAL.stems(cell)}
    distinctive |= {Role.SEQUENCE.stem(cell.sequences[0], True), *Role.PARAMETER.stems(cell, True)}
    groups: dict[str, dict[str, str]] = {}
    modules = set()
    for label in entries:
        group, dot, last = label.removesuffix(_GRADIENT).rpartition(".")
        if is_parameter(last) or Name.parse(last).stem in weights:
            modules.add(group + dot)
        elif dot and _is_of(cell, last) and not REFERENCE.match(label):
            groups.setdefault(group + dot, {})[label] = label.removeprefix(group + dot)
    found: dict[str, str] = {}
    for group, names in groups.items():
        holds_a_module = any(module.startswith(group) for module in modules)
        in_another = any(group.startswith(m) for m in modules if not prefix.startswith(m))
        if in_another or (holds_a_module and not prefix.startswith(group)):
            continue
        only_states = initial.issuperset(names.values()) and not holds_a_module
        if only_states or distinctive.intersection(names.values()):
            found |= names
    return found


def adopt(entries: Entries, name: str, entry: Stored) -> None:
    entries[name] = _merged(entries[name], entry) if name in entries else entry


def _chosen_prefix(entries: Entries, cell: CellSpec, from_torch: bool, module: str | None) -> str:
    prefixes = torch_prefixes(entries) if from_torch else set()
    if not prefixes:
        always = (s for s in reversed(cell.parameters) if not (s.optional or s.switches))
        anchor = next(always, cell.sequences[0]).stem
        prefixes = {n.removesuffix(anchor) for n in entries if n.rpartition(".")[2] == anchor}
    by_name = {prefix.removesuffix(".") or _ROOT: prefix for prefix in sorted(prefixes)}
    if module in by_name:
        return by_name[module]
    if module is None and len(prefixes) <= 1:
        return min(prefixes, default="")
    kinds = ((name, cell_by_shapes(entries, prefix)) for name, prefix in by_name.items())
    listed = ", ".join(f"{name} ({kind})" if kind else name for name, kind in kinds) or "none"
    if module is None:
        raise BadInput(f"it has several recurrent modules: {listed}; choose one with --module")
    raise BadInput(f"it has no recurrent module {module}; it has {listed}")


def _merged(first: Stored, second: Stored) -> Stored:
    """One entry from two that name the same tensor, such as dx and x.grad. They must agree."""
    clash = BadInput(f"{first.label} and {second.label} name one tensor, but differ; keep one")
    if (1, *first.shape) == second.shape:  # PyTorch's leading axis of a state
        first, second = second, first
    if first.shape not in (second.shape, (1, *second.shape)):
        raise clash
    second.require_numbers()

    def agreed(array: Array) -> Array:
        if not np.array_equal(array.ravel(), second.read().ravel(), equal_nan=True):
            raise clash
        return array

    return first.changed(first.shape, agreed)


def without_references(others: Entries, cell_name: str) -> Entries:
    """Drops a dump's own float64 results, which are no part of the run."""
    cell = cell_named(cell_name)
    return {n: e for n, e in others.items() if not _is_of(cell, n.removeprefix(_REFERENCE))}


def check_names(layer: Layer, entries: Entries, others: Entries) -> None:
    inputs = [*inputs_of(widest(layer)), "offsets" if layer.packed else "lengths"]
    known = [*inputs, *outputs_of(widest(layer))]
    absent = [name for name in known if name not in entries]
    wrong = [name for name in entries if name not in known]
    for name in wrong or [n for n in others if _may_be_misnamed(layer, entries, absent, others[n])]:
        close = get_close_matches(name, absent, 1)
        raise UnnamedResult((others | entries)[name].label, inputs, known[len(inputs) :], *close)
    if missing := [name for name in having(layer, Role.PARAMETER) if name not in entries]:
        raise BadInput(
            f"it has no {missing[0]}; expected {', '.join(having(layer, Role.PARAMETER))}"
        )


def _may_be_misnamed(layer: Layer, entries: Entries, absent: list[str], entry: Stored) -> bool:
    """Whether an unknown entry looks like the layer's. Skipping it could hide a failure."""
    name = entry.label
    another_modules = "." in name or name in entries or torch_prefixes([name])
    if another_modules or name.startswith(_REFERENCE) or not entry.shape:
        return False
    if get_close_matches(name.lower(), absent, 1, _LEAST_LIKENESS):
        return True
    first = entries.get(cell_of(layer).sequences[0].stem)
    in_a_model = any("." in each.label for each in entries.values())  # which has more parameters
    shapes: set[Shape] = set()
    for tensor in tensors_of(widest(layer)).values():
        if tensor.role is Role.PARAMETER:
            shapes |= set() if in_a_model else {tensor.shape, tensor.shape[::-1]}
        elif first and tensor.per_step:
            shapes.add((*first.shape[: 1 if layer.packed else 2], *tensor.shape[2:]))
        elif first:
            shapes |= {tensor.shape, (1, *tensor.shape)}
    return entry.type in FLOATS and entry.shape in shapes


def listing(names: Collection[str]) -> list[str]:
    """The names, folded as in `decoder.* (375)` until they fit one line."""
    depth = max((name.count(".") for name in names), default=0)
    folded = list(names)
    while len(folded) > _MOST_LISTED and depth:
        folded, depth = _folded(names, depth), depth - 1
    return folded


def _folded(names: Iterable[str], depth: int) -> list[str]:
    heads = {name: ".".join(name.split(".")[:depth]) for name in names}
    counts = Counter(heads.values())
    spelt = (f"{h}.* ({counts[h]})" if counts[h] > 1 else name for name, h in heads.items())
    return list(dict.fromkeys(spelt))
