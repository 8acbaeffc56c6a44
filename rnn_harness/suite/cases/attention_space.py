"""The plan of linear attention's generated cases: which of their values meet.

Most of its faults need more than one chunk, so the options and the hard data come with 65 steps.
"""

from itertools import combinations
from typing import TYPE_CHECKING

from ...spec.case import LAYOUTS
from .attention_scenarios import STEPS_WITHOUT_S0
from .covering import Meeting
from .factors import Group, Plan, Value

if TYPE_CHECKING:
    from .generated import Space

_EDGES, _LONG = ("steps-63", "steps-64", "steps-65", "steps-129"), "steps-1025"
_STEPS = "|".join(_EDGES)
_KEYS, _VALUES = "keys-64|keys-100|keys-128", "values-64|values-100|values-128"
_SHARING = "value-heads-4", "query-heads-4"
_HEADS = "|".join((*_SHARING, "value-heads-6", "query-heads-6"))
_RAGGED = "lengths", "empty-row"
_SMALL = {"sequence_size": STEPS_WITHOUT_S0, "batch_size": 3, "data_set": ("scaled",)}
_SMALL |= {"heads": 2, "key_size": 12, "value_size": 10}
_VARIANTS = (
    *("long-memory", "strong-decay", "resets", "open-gates", "repeated-keys", "repeated-steps"),
    *("large-beta", "large-state", "outliers", "positive", "constant"),
)
_DATA = [Value("extreme", {"data_set": ("extreme",)}, late=True)]
_DATA += [Value(name, {"data_variant": (name,)}, late=True) for name in _VARIANTS]


def _pairs(space: "Space") -> list[Meeting]:
    context, data = space.group(Group.CONTEXT), space.group(Group.DATA)
    # The other backward phases ask for the same results as `all`.
    alike, long = space.numbers("bwd", "wu"), space.numbers(_LONG)
    most = space.values.keys() - {*data, *alike, *long}
    if space.opted:
        quick = most - set(space.slow)
        return [(space.opt_in, [*quick, *space.numbers("steps-65")])]
    many_rows, slow = space.numbers("rows-33"), set(space.slow)
    return [
        (most - slow, most - slow),
        (most & slow, most - set(many_rows)),
        (many_rows, space.numbers("steps-65")),
        (alike, context),
        (long, [*most.intersection(context), *space.numbers("packed", "lengths")]),
        (data, space.numbers("steps-65", "packed", "lengths", "no-s0", "final-gradients")),
    ]


def _triples(space: "Space") -> list[Meeting]:
    kinds, types, *_ = space.numbered
    phases, two_chunks = space.numbers("fwd", "all"), space.numbers("steps-65")
    context = [*kinds, *types, *phases]
    if space.opted:
        return [(space.opt_in, types, phases), (space.opt_in, two_chunks, phases)]
    options, sizes = space.group(Group.OPTION), space.group(Group.SIZE)
    sizes.remove(space.labelled[_LONG])
    main = [n for n in options if space.values[n].label and not space.values[n].minor]
    main += space.numbers(*_SHARING, "fused")
    packed = space.numbers("packed")
    return [
        (options + sizes, types, phases),
        (main + space.group(Group.DATA), two_chunks, context),
        (main + space.numbers(*_EDGES), kinds, phases),
        (packed, space.numbers(*_RAGGED), space.numbers(*_EDGES)),
        (space.numbers("keys-64"), space.numbers("values-64"), two_chunks + phases),
        (space.numbers("keys-128"), space.numbers("values-128"), two_chunks + phases),
    ]


PLAN = Plan(
    small=_SMALL,
    slow=(*_EDGES, _LONG),
    round_sizes=(
        ("keys-64", "values-64"),
        ("keys-128", "values-128"),
        ("steps-64", "keys-64", "values-64"),
        ("steps-64", "keys-128", "values-128"),
    ),
    aligned=(),
    layouts=LAYOUTS,
    data=lambda cell: _DATA,
    pairs=_pairs,
    triples=_triples,
    too_costly="1,025 steps with many rows, or with wide or shared heads",
    costly=(
        f"{_LONG} rows-33|{_KEYS}|{_VALUES}|{_HEADS}|heads-3",
        f"rows-33 {_STEPS}|{_KEYS}|{_VALUES}",
        f"rows-33 {_STEPS} {_HEADS}|{_KEYS}|{_VALUES}",
        *map(" ".join, combinations((_STEPS, _KEYS, _VALUES, _HEADS), 3)),
    ),
    extra=(f"half|float|bfloat16 all {_LONG}",),
    undecidable={
        # Such a rule soon has only rounding errors left to correct.
        "a delta rule with no decay, on repeated keys in bfloat16 or backwards on constant data": [
            "linear-attention-delta bfloat16 repeated-keys",
            "linear-attention-delta bwd|wu|all constant",
        ]
    },
)
