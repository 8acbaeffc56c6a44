"""Linear attention's generated cases: which of their values meet.

Most of its faults need more than one chunk, so the options and the hard data come with 65 steps.
"""

from itertools import combinations

from ...spec.tensors import Array
from .attention_scenarios import STEPS_WITHOUT_S0
from .covering import wanted
from .factors import Group
from .generated import Space

_EDGES, _LONG = ("steps-63", "steps-64", "steps-65", "steps-129"), "steps-1025"
_STEPS, _KEYS, _VALUES = (
    "|".join(_EDGES),
    "keys-64|keys-100|keys-128",
    "values-64|values-100|values-128",
)
_SHARING = "value-heads-4", "query-heads-4"
_HEADS = "|".join((*_SHARING, "value-heads-6", "query-heads-6"))
_RAGGED = "lengths", "empty-row"
_SMALL = {"sequence_size": STEPS_WITHOUT_S0, "batch_size": 3, "data_set": ("scaled",)}
_SMALL |= {"heads": 2, "key_size": 12, "value_size": 10}
_UNDECIDABLE = {
    # It soon has only rounding errors left to correct.
    "a delta rule with no decay, on repeated keys in bfloat16 or backwards on constant data": [
        "linear-attention-delta bfloat16 repeated-keys",
        "linear-attention-delta bwd|wu|all constant",
    ]
}


class AttentionSpace(Space):
    small = _SMALL
    slow_sizes = (*_EDGES, _LONG)
    round_sizes = (
        ("keys-64", "values-64"),
        ("keys-128", "values-128"),
        ("steps-64", "keys-64", "values-64"),
        ("steps-64", "keys-128", "values-128"),
    )
    # These are tables as in limits.py.
    costly = (
        f"{_LONG} rows-33|{_KEYS}|{_VALUES}|{_HEADS}|heads-3",
        f"rows-33 {_STEPS}|{_KEYS}|{_VALUES}",
        f"rows-33 {_STEPS} {_HEADS}|{_KEYS}|{_VALUES}",
        *map(" ".join, combinations((_STEPS, _KEYS, _VALUES, _HEADS), 3)),
    )
    too_costly = "1,025 steps with many rows, or with wide or shared heads"
    hard = long_narrow_sums = ()
    extra = (f"half|float|bfloat16 all {_LONG}",)
    undecidable = _UNDECIDABLE

    def _numbers(self, *labels: str) -> list[int]:
        return [self.labelled[label] for label in labels]

    def pairs(self) -> Array:
        context, data = self.group(Group.CONTEXT), self.group(Group.DATA)
        # The other backward phases ask for the same results as `all`.
        alike, long = self._numbers("bwd", "wu"), self._numbers(_LONG)
        most = self.values.keys() - {*data, *alike, *long}
        if self.opted:
            quick = most - set(self.slow)
            return wanted(self.rules, [(self.opt_in, [*quick, *self._numbers("steps-65")])])
        many_rows, slow = self._numbers("rows-33"), set(self.slow)
        groups = [
            (most - slow, most - slow),
            (most & slow, most - set(many_rows)),
            (many_rows, self._numbers("steps-65")),
            (alike, context),
            (long, [*most.intersection(context), *self._numbers("packed", "lengths")]),
            (data, self._numbers("steps-65", "packed", "lengths", "no-s0", "final-gradients")),
        ]
        return wanted(self.rules, groups)

    def wanted(self) -> Array:
        kinds, types, *_ = self.numbered
        phases, two_chunks = self._numbers("fwd", "all"), self._numbers("steps-65")
        context = [*kinds, *types, *phases]
        if self.opted:
            triples = [(self.opt_in, types, phases), (self.opt_in, two_chunks, phases)]
            return self.pairs() | wanted(self.rules, triples)
        options, sizes = self.group(Group.OPTION), self.group(Group.SIZE)
        sizes.remove(self.labelled[_LONG])
        main = [n for n in options if self.values[n].label and not self.values[n].minor]
        main += self._numbers(*_SHARING, "fused")
        packed = self._numbers("packed")
        triples = [
            (options + sizes, types, phases),
            (main + self.group(Group.DATA), two_chunks, context),
            (main + self._numbers(*_EDGES), kinds, phases),
            (packed, self._numbers(*_RAGGED), self._numbers(*_EDGES)),
            (self._numbers("keys-64"), self._numbers("values-64"), two_chunks + phases),
            (self._numbers("keys-128"), self._numbers("values-128"), two_chunks + phases),
        ]
        return self.pairs() | wanted(self.rules, triples)
