"""Parameters that were saved under PyTorch's names, as in a state_dict."""

import re
from collections.abc import Sequence

import numpy as np

from ..spec.errors import BadInput
from ..spec.tensors import Arrays, Name
from .conventions import TORCH_GATES, TORCH_PARAMETERS, TORCH_PROJECTION, reorder

_NAME = re.compile(r"(.*\.)?((weight|bias)_(ih|hh|(?<=weight_)hr)(?:_l\d{1,9})?(?:_reverse)?)")
_OURS = {theirs: ours for ours, theirs in (TORCH_PARAMETERS | TORCH_PROJECTION).items()}

# What PyTorch's modules do, unless a flag says otherwise.
TORCH_SETTINGS: dict[str, dict[str, object]] = {
    "rnn": {"activation": "tanh"},
    "lstm": {},
    "gru": {"reset_after": True},
}


def uses_torch_names(arrays: Arrays) -> bool:
    return any(_NAME.fullmatch(name) for name in arrays)


def other_modules(arrays: Arrays) -> list[str]:
    """The names that belong to a model's other modules, if this is a whole state_dict."""
    prefixes = {match[1] or "" for name in arrays if (match := _NAME.fullmatch(name))}
    if len(prefixes) > 1:
        raise BadInput(
            f"it has several recurrent modules ({', '.join(sorted(prefixes))}); save one"
        )
    if not prefixes:
        return []
    (prefix,) = prefixes
    return [name for name in arrays if "." in name and not (prefix and name.startswith(prefix))]


def from_torch_names(
    arrays: Arrays, cell: str, cell_order: Sequence[str], two_biases: bool
) -> Arrays:
    """The arrays under our names."""
    matches = {name: match for name in arrays if (match := _NAME.fullmatch(name))}
    ours = {name: array for name, array in arrays.items() if name not in matches}
    gates = TORCH_GATES[cell]
    projected = any(match[4] == "hr" for match in matches.values())
    converted: Arrays = {}
    for name, match in matches.items():
        array, (_, own, kind, side) = arrays[name], match.groups("")
        _check_shape(name, array.shape, kind, side, cell, projected)
        theirs, level, reverse = Name.parse(own)
        stem = _OURS[theirs]
        if stem == "b_h" and not two_biases:
            stem = "b"  # the two biases only ever appear as their sum
        target = str(Name(stem, level or None, reverse))
        if target in ours:
            raise BadInput(
                f"it has both {name} and {target}, which are the same parameter; keep one"
            )
        array = reorder(array.astype(np.float64).T, () if side == "hr" else gates, cell_order)
        if target in converted and converted[target].shape != array.shape:
            raise BadInput(f"{name} has shape {array.shape}; expected {converted[target].shape}")
        converted[target] = converted.get(target, 0) + array
    return ours | converted


def _check_shape(
    name: str, shape: tuple[int, ...], kind: str, side: str, cell: str, projected: bool
) -> None:
    count = len(TORCH_GATES[cell]) or 1
    axes = {"ih": "(G*O, I)", "hh": "(G*O, P)" if projected else "(G*O, O)", "hr": "(P, O)"}
    expected = "(G*O,)" if kind == "bias" else axes[side]
    wrong = len(shape) != (1 if kind == "bias" else 2) or (side != "hr" and shape[0] % count)
    if wrong or (expected == "(G*O, O)" and shape[0] != count * shape[1]):
        raise BadInput(
            f"{name} has shape {shape}; expected {expected} with G = {count} for the {cell} "
            "command (rnn has 1 gate block, gru 3 and lstm 4)"
        )
