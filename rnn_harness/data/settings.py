"""Works out the layer that a set of arrays belongs to."""

import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from ..spec.errors import BadInput
from ..spec.layer import GATES, Layer
from ..spec.tensors import Array, Arrays
from ..spec.values import spell

_GRADIENTS_IN = ("dy", "dh_last", "dc_last")


def checked_settings(saved: Mapping[str, Any]) -> dict[str, Any]:
    """A file's description of its layer, which someone may have edited."""
    defaults = {field.name: field.default for field in fields(Layer)}
    for name, value in saved.items():
        if name not in defaults:
            raise BadInput(f"the layer's description has no setting {name!r}; remove it")
        default = defaults[name]
        kinds: Any = {tuple: list, float: (int, float), type(None): (str, type(None))}
        item = int if name == "variable_time_steps" else str
        if not isinstance(value, kinds.get(type(default), type(default))) or (
            isinstance(value, list) and not all(isinstance(each, item) for each in value)
        ):
            raise BadInput(
                f"the layer's description has {name} = {value!r}; expected the like of {default!r}"
            )
    return {
        name: tuple(value) if isinstance(value, list) else value for name, value in saved.items()
    }


def layer_for(
    cell: str, arrays: Arrays, flags: Mapping[str, Any], saved: Mapping[str, Any]
) -> Layer:
    """The arrays decide what they can; then come the flags, and then the file's own settings."""
    settings = {**saved, **flags, "cell": cell}
    if "data_type" in flags and saved.get("accumulators_type") == saved.get("data_type"):
        settings["accumulators_type"] = flags.get("accumulators_type", "")
    facts = _from_weights(cell, arrays, settings)
    if "x" in arrays:
        facts |= _from_sequences(cell, arrays, settings, flags)
    elif "sequence_size" not in settings:
        raise BadInput("it has weights but no x; give --sequence-size, and inputs will be drawn")
    for name, fact in facts.items():
        if name != "omit" and flags.get(name, fact) != fact:
            raise BadInput(
                f"--{name.replace('_', '-')} is {spell(flags[name])}, but the arrays give "
                f"{spell(fact)}; drop the flag"
            )
    facts["omit"] = (*facts["omit"], *flags.get("omit", ()))
    settings.setdefault("phase", _phase(arrays))
    settings.setdefault("output_all_sequence", "h" in arrays or "h_last" not in arrays)
    return Layer(**settings | facts)


def _axes(arrays: Arrays, name: str, axes: str) -> tuple[int, ...]:
    if name not in arrays:
        raise BadInput(
            f"it has no {name}; it has {', '.join(arrays)}. "
            "Expected names such as x, w_x, w_h, b and h0, or PyTorch's"
        )
    if arrays[name].ndim != axes.count(",") + 1:
        raise BadInput(f"{name} has shape {arrays[name].shape}; expected ({axes})")
    return arrays[name].shape


def _from_weights(cell: str, arrays: Arrays, settings: Mapping[str, Any]) -> dict[str, Any]:
    width, blocks = _axes(arrays, "w_h", "O, G*O")
    gates = len(GATES[cell]) or 1
    if blocks != gates * width:
        raise BadInput(
            f"w_h has shape {(width, blocks)}; expected {(width, gates * width)} for the {cell} "
            "command (rnn has 1 gate block, gru 3 and lstm 4)"
        )
    levels = [int(match[1]) for name in arrays if (match := re.fullmatch(r"w_h_l(\d+)", name))]
    facts: dict[str, Any] = {
        "output_size": width,
        "num_layers": 1 + max(levels, default=0),
        "bidirectional": "w_h_reverse" in arrays,
        "no_input_weights": "w_x" not in arrays,
    }
    if "w_x" in arrays:
        facts["input_size"] = _axes(arrays, "w_x", "I, G*O")[0]
    if cell == "gru" and "b_h" in arrays:
        facts["reset_after"] = True
    optional = ["b", *(["b_h"] if settings.get("reset_after") else [])]
    if "x" in arrays:
        optional += ["h0", "c0"] if cell == "lstm" else ["h0"]
    return facts | {"omit": [name for name in optional if name not in arrays]}


def _from_sequences(
    cell: str, arrays: Arrays, settings: Mapping[str, Any], flags: Mapping[str, Any]
) -> dict[str, Any]:
    facts: dict[str, Any] = {"packed": "offsets" in arrays, "with_real_time_steps": False}
    if cell == "gru":
        facts["with_attention"] = "attention" in arrays
    if "offsets" in arrays:
        offsets, rows = _whole_numbers(arrays, "offsets", "B+1"), _axes(arrays, "x", "rows, I")[0]
        lengths = np.diff(offsets)
        if not lengths.size or offsets[0] != 0 or offsets[-1] != rows or lengths.min() < 0:
            raise BadInput(f"offsets must rise from 0 to {rows}, the number of rows of x")
        steps, batch = max(int(lengths.max()), settings.get("sequence_size", 1)), len(lengths)
    else:
        steps, batch, _ = _axes(arrays, "x", "S, B, I")
        lengths = (
            _whole_numbers(arrays, "lengths", "B") if "lengths" in arrays else np.zeros(0, int)
        )
        if "lengths" in arrays and len(lengths) != batch:
            raise BadInput(f"lengths has shape {lengths.shape}; expected {(batch,)}")
    facts |= {"sequence_size": steps, "batch_size": batch}
    given = flags.get("variable_time_steps")
    if given and not lengths.size:
        return facts
    same = (
        given
        and len(given) in (1, batch)
        and (np.minimum(given, steps) == np.minimum(lengths, steps)).all()
    )
    if flags.get("with_real_time_steps") and lengths.size:  # the flag of the run that was saved
        del facts["with_real_time_steps"]
        return facts | {"variable_time_steps": ()}
    return facts | {"variable_time_steps": given if same else tuple(lengths.tolist())}


def _whole_numbers(arrays: Arrays, name: str, axes: str) -> Array:
    _axes(arrays, name, axes)
    array = arrays[name]
    if not (np.isfinite(array).all() and (array >= 0).all() and (array % 1 == 0).all()):
        raise BadInput(f"{name} must hold whole numbers from 0 up")
    return np.asarray(np.minimum(array.astype(np.float64), 2**32), np.int64)


def _phase(arrays: Arrays) -> str:
    """Gradients that are in the file should not go unjudged for want of a flag."""
    if "dw_h" in arrays:
        return "all"
    if "dx" in arrays or "dh0" in arrays:
        return "bwd"
    only_inputs = "h" not in arrays and "h_last" not in arrays
    return "all" if only_inputs and any(name in arrays for name in _GRADIENTS_IN) else "fwd"
