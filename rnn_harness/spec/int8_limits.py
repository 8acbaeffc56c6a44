"""Refuses what an int8 layer cannot have, by name."""

from typing import TYPE_CHECKING

from .cells.integer import FULL
from .errors import refuse_first
from .layer import INT8_FIELDS, layer_options
from .options import Effect, Option

if TYPE_CHECKING:
    from .case import Case

# A fully integer LSTM's options, besides its sizes and data. Any other has to keep its default.
FULL_OPTIONS = (
    *("int8", "data_type", "accumulators_type", "omit", "cell_order", "reverse", "batch_first"),
    *("cell_clip", "coupled_gate", "peepholes", "projection_size", "activation_error"),
)
_NOT_DYNAMIC = ("projection_size", "with_attention")


def lacks_option(int8: str | None, option: Option) -> bool:
    if int8 != FULL:
        return bool(int8) and option.field in _NOT_DYNAMIC
    free = option.effect in (Effect.SIZE, Effect.DATA) and option.field not in INT8_FIELDS
    return not (free or option.field in FULL_OPTIONS)


def check_int8(case: "Case") -> None:
    layer, options = case.layer, layer_options(case.layer.cell)
    lacks = {
        "has no backward pass, so it cannot train; use --phase fwd": layer.phase != "fwd",
        "needs --data-type float": layer.data_type != "float",
        "needs --reset-after true, as in PyTorch's GRU": (
            "reset_after" in options and not layer.reset_after
        ),
        "needs input weights; drop --no-input-weights": layer.no_input_weights,
        "cannot quantise a NaN; drop --data-variant nan": "nan" in case.data_variant,
        f"{FULL} is judged in steps; drop the tolerance": layer.int8 == FULL and case.by_tolerance,
    }
    for field, option in options.items():
        if (value := getattr(layer, field)) != option.default and lacks_option(layer.int8, option):
            lacks[f"{layer.int8} has no {' '.join(option.words(value))}; drop it"] = True
    refuse_first(lacks, "--int8 ")
