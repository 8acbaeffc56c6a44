"""Tells a recurrent operator by its name, and lists the operators of a file that has none."""

import re
from collections import Counter

# Those that cannot be judged count too, so that no file passes without them. ONNX Runtime has
# AttnLSTM, GRUUnit, GatedDeltaNet, GatedDeltaNetStateReplay and Mamba2Verify; the rest are for
# custom ones.
_RECURRENT = re.compile(
    r"RNN|LSTM|GRU|SSM|LinearAttention$|Rnn|Lstm|Gru|(^|[_.])(rnn|lstm|gru)"
    "|(?i:delta_?(net|rule)|mamba|selective_?scan|wkv|retention|recurren)"
)
_OPERATORS_LISTED = 12


def names_a_recurrence(operator: str) -> bool:
    return bool(_RECURRENT.search(operator))


def listed(counts: Counter[str]) -> str:
    most = [f"{count} {name}" for name, count in counts.most_common(_OPERATORS_LISTED)]
    more = len(counts) - len(most)
    return ", ".join(most) + (f" and {more} more kinds" if more else "") or "no operators"
