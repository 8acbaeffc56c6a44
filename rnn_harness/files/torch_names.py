"""Parameters that were saved under PyTorch's names, as in a state_dict, and their gradients."""

import re
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from ..data.conventions import TORCH_GATES, TORCH_PARAMETERS, TORCH_PROJECTION, reorder
from ..spec.errors import BadInput
from ..spec.tensors import Array, Name
from .stored import Entries, Stored
from .value_types import read_values

_OURS = {theirs: ours for ours, theirs in (TORCH_PARAMETERS | TORCH_PROJECTION).items()}
_OWN = rf"(?P<own>(?:{'|'.join(_OURS)})(?:_l\d{{1,9}})?+(?:_reverse)?+)"
_PLAIN = re.compile(rf"(?P<prefix>.*\.)?{_OWN}(?P<gradient>[._]grad)?")
# The pieces from which a hook or a parametrisation computes a parameter.
_PIECES = (
    re.compile(rf"(?P<prefix>.*\.)?parametrizations\.{_OWN}\..+"),
    re.compile(rf"(?P<prefix>.*\.)?{_OWN}_(?!grad$).+"),
)
_PIECE_ENDINGS = {
    "pruning": ("_mask",),
    "spectral_norm": ("_u",),
    "weight_norm": ("_g", ".original1"),
}

# What PyTorch's modules do, unless a flag says otherwise.
TORCH_SETTINGS: dict[str, dict[str, object]] = {
    "rnn": {"activation": "tanh"},
    "lstm": {},
    "gru": {"reset_after": True},
}


def _piece(name: str) -> re.Match[str] | None:
    return _PIECES[0].fullmatch(name) or _PIECES[1].fullmatch(name)


def is_torch_parameter(name: str) -> bool:
    """Whether a name without a prefix is PyTorch's for a parameter or its gradient."""
    return bool((match := _PLAIN.fullmatch(name)) and not match["prefix"])


def torch_prefixes(names: Iterable[str]) -> set[str]:
    """Each recurrent module's prefix, but not a wrapper's that holds a piece of a weight."""
    plain: set[str] = set()
    pieced: set[str] = set()
    for name in names:
        if match := _PLAIN.fullmatch(name) or _piece(name):
            (plain if match.re is _PLAIN else pieced).add(match["prefix"] or "")
    return plain | {p for p in pieced if not any(child.startswith(p) for child in plain)}


def require_plain_parameters(entries: Entries, prefix: str) -> None:
    """Refuses a weight that is stored in pieces: a file does not say how they are joined."""
    pieces: dict[str, list[str]] = {}
    for name in entries:
        if (match := _piece(name)) and prefix.startswith(match["prefix"] or ""):
            pieces.setdefault(match["own"], []).append(name)
    for own, names in pieces.items():
        if prefix + own not in entries:
            kinds = (
                k for k, ends in _PIECE_ENDINGS.items() if any(n.endswith(ends) for n in names)
            )
            raise BadInput(
                f"{prefix}{own} is stored as the pieces of {next(kinds, 'a parametrisation')} "
                f"({', '.join(names)}); add the weights that result, module.{own}, under that name"
            )


def cell_by_shapes(entries: Entries, prefix: str) -> str | None:
    """The kind of PyTorch module that has such recurrent weights."""
    shapes = {
        stem: entries[name].shape
        for stem in ("weight_hh", "weight_hr")
        for name in (prefix + stem, f"{prefix}{stem}_l0")
        if name in entries and len(entries[name].shape) == 2
    }
    if "weight_hh" not in shapes:
        return None
    rows, units = shapes["weight_hh"][0], shapes.get("weight_hr", shapes["weight_hh"])[1]
    return next((c for c, gates in TORCH_GATES.items() if (len(gates) or 1) * units == rows), None)


def from_torch_names(
    entries: Entries, cell: str, cell_order: Sequence[str], two_biases: bool
) -> Entries:
    """The entries under our names, and in our layout."""
    matches = {name: match for name in entries if (match := _PLAIN.fullmatch(name))}
    ours = {name: entry for name, entry in entries.items() if name not in matches}
    if (likely := cell_by_shapes(entries, "")) not in (cell, None):
        raise BadInput(
            f"its weights have the shapes of {likely}, not {cell} (rnn has 1 gate block, gru 3 "
            f"and lstm 4); use the {likely} command"
        )
    projected = any(name.startswith("weight_hr") for name in matches)
    for name, match in matches.items():
        entry, (theirs, level, reverse) = entries[name], Name.parse(match["own"])
        entry.require_numbers()
        _check_shape(entry, theirs, cell, projected)
        gates = () if theirs in TORCH_PROJECTION.values() else TORCH_GATES[cell]
        stem = f"d{_OURS[theirs]}" if match["gradient"] else _OURS[theirs]
        target = str(Name(stem, level or None, reverse))
        if target in ours:
            raise BadInput(
                f"it has both {entry.label} and {ours[target].label}, which are the same; keep one"
            )
        in_our_order = partial(reorder, have=gates, want=cell_order)
        turned = entry.changed(entry.shape[::-1], np.transpose)
        ours[target] = turned.changed(turned.shape, in_our_order)
    return ours if two_biases else _with_one_bias(ours, entries)


def _second_biases(entries: Entries) -> dict[str, str]:
    """The name of each second bias, with that of its first."""
    names = (name for name in map(Name.parse, entries) if name.stem == "b_h")
    return {str(name): str(name._replace(stem="b")) for name in names}


def with_both_gradients(entries: Entries) -> Entries:
    """Where the two biases only appear as their sum, a `db` is the gradient of each."""
    shared = {
        f"d{second}": entries[f"d{first}"]
        for second, first in _second_biases(entries).items()
        if f"d{first}" in entries and entries[f"d{first}"].label == f"d{first}"
    }
    return shared | entries


def _with_one_bias(entries: Entries, original: Entries) -> Entries:
    ours = dict(entries)
    for second, first in _second_biases(entries).items():
        if second not in original:  # else it was saved as ours, and is meant to stay apart
            bias = ours.pop(second)
            ours[first] = _sum(ours[first], bias) if first in ours else bias
    return ours


def _sum(first: Stored, second: Stored) -> Stored:
    if first.shape != second.shape:
        raise BadInput(f"{second.label} has shape {second.shape}; expected {first.shape}")

    def read() -> Array:
        with np.errstate(invalid="ignore"):
            return np.asarray(read_values(first, True) + read_values(second, True).astype("f8"))

    return first._replace(label=f"{first.label} + {second.label}", reader=read)


def _check_shape(entry: Stored, stem: str, cell: str, projected: bool) -> None:
    count = len(TORCH_GATES[cell]) or 1
    recurrent = "(G*O, P)" if projected else "(G*O, O)"
    axes = {"weight_ih": "(G*O, I)", "weight_hh": recurrent, "weight_hr": "(P, O)"}
    expected, shape, rank = axes.get(stem, "(G*O,)"), entry.shape, 2 if stem in axes else 1
    whole = len(shape) == rank and (stem == "weight_hr" or shape[0] % count == 0)
    if whole and (expected != "(G*O, O)" or shape[0] == count * shape[1]):
        return
    hint = " (rnn has 1 gate block, gru 3 and lstm 4)"
    if whole and cell == "lstm" and shape[0] > count * shape[1]:
        hint = ". If the module has a proj_size, add its weight_hr"
    raise BadInput(
        f"{entry.label} has shape {shape}; expected {expected} with G = {count} for the {cell} "
        f"command{hint}"
    )
