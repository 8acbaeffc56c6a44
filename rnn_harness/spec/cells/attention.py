"""Linear attention, as ONNX's operator has it: each head's state maps keys to values."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ...reference.attention.layer import Attention
from ..errors import BadInput
from .declaration import TYPED_STATES, Axis, CellSpec, Family, Nature, Slot

if TYPE_CHECKING:
    from ..layer import Layer

UPDATE_RULES = ("linear", "gated", "delta", "gated_delta")

KEYS = Axis("K", lambda layer, level: layer.key_size)
VALUES = Axis("V", lambda layer, level: layer.value_size)
HEADS = Axis("heads", lambda layer, level: layer.heads)
QUERY_HEADS = Axis("query heads", lambda layer, level: layer.query_heads)
VALUE_HEADS = Axis("value heads", lambda layer, level: layer.value_heads)
_OUTPUT_HEADS = Axis("output heads", lambda layer, level: max(layer.query_heads, layer.value_heads))


def _decay(by: str, *axes: Axis) -> Slot:
    return Slot(
        "g",
        (VALUE_HEADS, *axes),
        needs=lambda layer, level: "gated" in layer.update_rule and layer.decay == by,
        span=(-1, 0),
        nature=Nature.DECAY,
        extreme=True,  # it is what meets an exp
    )


_SEQUENCES = (
    Slot("q", (QUERY_HEADS, KEYS), nature=Nature.QUERY),
    Slot("k", (HEADS, KEYS), nature=Nature.KEY),
    Slot("v", (VALUE_HEADS, VALUES), nature=Nature.VALUE),
    _decay("head"),
    _decay("key", KEYS),
    Slot(
        "beta",
        (VALUE_HEADS,),
        needs=lambda layer, level: "delta" in layer.update_rule,
        span=(0, 1),
        nature=Nature.RATE,
    ),
)


def _settings_from(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    for name in "qkv":
        if len(shapes.get(name, ())) < 3:
            found = f"{name} has shape {shapes[name]}" if name in shapes else f"it has no {name}"
            raise BadInput(
                f"{found}; expected q and k as (S, B, heads, K), and v as (S, B, heads, V)"
            )
    rule = "_".join(word for word, name in (("gated", "g"), ("delta", "beta")) if name in shapes)
    settings: dict[str, Any] = {"update_rule": rule or "linear", "query_heads": shapes["q"][-2]}
    settings["heads"], settings["key_size"] = shapes["k"][-2:]
    settings["value_heads"], settings["value_size"] = shapes["v"][-2:]
    if "g" in shapes:
        settings["decay"] = "key" if len(shapes["g"]) == len(shapes["v"]) else "head"
    return settings


def _needs_decay(layer: "Layer") -> str:
    return "" if "gated" in layer.update_rule else "a gated --update-rule"


LINEAR_ATTENTION = CellSpec(
    "linear-attention",
    "linear attention",
    option_groups=(TYPED_STATES,),
    sequences=_SEQUENCES,
    parameters=(),
    lacks=("same_weights",),
    states=(Slot("s", (VALUE_HEADS, KEYS, VALUES), optional=True, type_field="state_type"),),
    output=Slot("y", (_OUTPUT_HEADS, VALUES)),
    equations=Attention,
    family=Family.ATTENTION,
    own={
        "sequence_size": {"tried": {f"steps-{n}": n for n in (1, 63, 64, 65, 129, 1025)}},
        "batch_size": {"tried": {f"rows-{n}": n for n in (1, 33)}},
        "phase": {"help": "Any phase but fwd adds every gradient."},
        "omit": {"help": "Leave out s0, the initial state."},
        "accumulators_type": {"idle": lambda case: "there are no weights"},
        "activation_error": {"idle": lambda case: "there is no activation"},
    },
    variant_needs={
        **dict.fromkeys(("long-memory", "strong-decay", "resets", "open-gates"), _needs_decay),
        **dict.fromkeys(("repeated-keys", "repeated-steps", "outliers", "fused"), lambda _: ""),
        "large-beta": lambda layer: "" if "delta" in layer.update_rule else "a delta --update-rule",
        "large-state": lambda layer: "an s0" if layer.omit else "",
        "nan": lambda _: "a cell that takes one step at a time",
    },
    unlisted=(
        *("accumulators_type", "activation_error", "available_memory_proportion"),
        *("steps_per_wu", "disable_wu_partial_interleaving"),
    ),
    widths=("value_heads", "query_heads", "heads", "key_size", "value_size"),
    restarts=False,
    forms={
        "by-key": {"decay": "key"},
        "gated": {"update_rule": "gated"},
        "gated-by-key": {"update_rule": "gated", "decay": "key"},
        "delta": {"update_rule": "delta"},
        "linear": {"update_rule": "linear"},
    },
    opt_in=True,
    settings_from=_settings_from,
)
