"""Refuses what an int8 layer cannot have, by name."""

from typing import TYPE_CHECKING

from .cells.integer import FULL
from .errors import refuse_first
from .layer import INT8_FIELDS, Layer, layer_options
from .options import Effect

if TYPE_CHECKING:
    from .case import Case

# A fully integer LSTM's options, besides its sizes and data. Any other has to keep its default.
FULL_OPTIONS = (
    *("int8", "data_type", "accumulators_type", "omit", "cell_order", "reverse", "batch_first"),
    *("cell_clip", "coupled_gate", "peepholes", "projection_size", "activation_error"),
)


def check_int8(case: "Case") -> None:
    layer = case.layer
    lacks = {
        "has no backward pass, so it cannot train; use --phase fwd": layer.phase != "fwd",
        "needs --data-type float": layer.data_type != "float",
        "cannot quantise a NaN; drop --data-variant nan": "nan" in case.data_variant,
    }
    refuse_first(lacks | (_full(case) if layer.int8 == FULL else _dynamic(layer)), "--int8 ")


def _dynamic(layer: Layer) -> dict[str, bool]:
    return {
        "needs --reset-after true, as in PyTorch's GRU": (
            "reset_after" in layer_options(layer.cell) and not layer.reset_after
        ),
        "needs input weights; drop --no-input-weights": layer.no_input_weights,
        "has no --projection-size; drop it": bool(layer.projection_size),
        "has no --with-attention; drop it": layer.with_attention,
    }


def _full(case: "Case") -> dict[str, bool]:
    lacks = {f"{FULL} is judged in steps, and not by a tolerance; drop that": case.by_tolerance}
    for field, option in layer_options(case.layer.cell).items():
        value, free = getattr(case.layer, field), option.effect in (Effect.SIZE, Effect.DATA)
        if field not in FULL_OPTIONS and (field in INT8_FIELDS or not free):
            flag = " ".join(option.words(value))
            lacks[f"{FULL} has no {flag}; drop it"] = value != option.default
    return lacks
