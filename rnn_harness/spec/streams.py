"""How a stream is fed: the blocks of its sequence, and its turns beside a second stream."""

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from ..reference.stepwise.int8 import QUANTISERS

if TYPE_CHECKING:
    from .layer import Layer

STREAM = "stream"  # among a kernel's `options`, it says that the kernel follows the cuts
INTERLEAVED = ("older", "newer")
OTHER_STREAMS = ("none", "closed", *INTERLEAVED)
UNCUT: dict[str, Any] = {"cuts": (), "other_stream": "none", "same_weights": False}

# The settings that every stream has, and what any other value would ask of it.
_FIXED = {
    "phase": ("fwd", "backward pass"),
    "reverse": (False, "reverse direction"),
    "bidirectional": (False, "reverse direction"),
    "variable_time_steps": ((), "lengths"),
    "with_real_time_steps": (False, "lengths"),
    "packed": (False, "packed sequences"),
    "batch_first": (False, "batch-first blocks"),
    "output_all_sequence": (True, "last-only output"),
}
FIXED: dict[str, Any] = {field: value for field, (value, _) in _FIXED.items()}

Cuts = tuple[int, ...]


class Turn(NamedTuple):
    """One call. A stream is opened just before its first, and dropped after its last."""

    judged: bool  # False for the other stream's
    span: slice
    first: bool
    last: bool

    @property
    def steps(self) -> int:
        return int(self.span.stop - self.span.start)


def obstacle(layer: "Layer") -> str:
    """What the layer has and a stream cannot, if anything."""
    if layer.int8 in QUANTISERS:
        return "dynamic int8, whose range comes from the whole sequence"
    return next((what for f, (value, what) in _FIXED.items() if getattr(layer, f) != value), "")


def stream_fields(layer: "Layer") -> list[str]:
    """The layer's settings that only a stream can follow."""
    return [field for field, value in UNCUT.items() if getattr(layer, field) != value]


def default_cuts(steps: int) -> Cuts:
    """Two steps, one, a long block and one more, as far as there are steps for them."""
    return cuts_for((2, 1, steps - 4, 1) if steps > 4 else (2, 1) if steps > 2 else (1,), steps)


def blocks_of(layer: "Layer") -> Cuts:
    """The number of steps in each block."""
    return _expanded(layer.cuts or default_cuts(layer.sequence_size), layer.sequence_size)


def cuts_for(cuts: Sequence[int], steps: int) -> Cuts:
    """The shortest list that cuts so many steps as this one does."""
    blocks = _expanded(cuts, steps)
    starts = (blocks[:count] for count in range(1, len(blocks) + 1))
    return next(start for start in starts if any(start) and _expanded(start, steps) == blocks)


def _expanded(cuts: Sequence[int], steps: int) -> Cuts:
    blocks: list[int] = []
    for size in cuts:
        if size and not steps:
            break
        blocks.append(min(size, steps))
        steps -= blocks[-1]
    size = next(filter(None, reversed(cuts)))
    return *blocks, *(min(size, left) for left in range(steps, 0, -size))


def schedule(layer: "Layer") -> list[Turn]:
    """Every call, in order. The other stream is cut like the judged one."""
    spans = [slice(*ends) for ends in pairwise(accumulate(blocks_of(layer), initial=0))]
    ours = [Turn(True, span, at == 0, at == len(spans) - 1) for at, span in enumerate(spans)]
    other = [turn._replace(judged=False) for turn in ours if layer.other_stream != "none"]
    if layer.other_stream not in INTERLEAVED:
        return other + ours
    in_order = (other, ours) if layer.other_stream == "older" else (ours, other)
    return list(chain.from_iterable(zip(*in_order, strict=True)))
