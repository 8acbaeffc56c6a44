"""A reference's operators in the order in which they ran.

Values belong to buffers, as tensors' do to storages. So views and updates in place need no rules.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import torch

from ..reference.budget.precision import Limits
from ..reference.sampled.noise import Kind
from .arguments import Tensor
from .operators import Operator, aten, operator_of

OPERAND = object()  # holds a tensor's place among a step's arguments
_PADDED = {"aten::select_backward": torch.select, "aten::slice_backward": aten.slice}
_ADDITIONS = "aten::add", "aten::addcmul", "aten::lerp"
_COPIES = "aten::clone", "aten::copy_"


@dataclass(eq=False, slots=True)
class Buffer:
    dtype: Any  # of the parts, if it is complex
    limits: Limits | None  # if it holds floats
    size: int
    first: int  # the positions of the steps between which it lives
    last: int = 0
    initial: Tensor = None  # its values, if no step makes them
    inexact: bool = False  # rounding can reach it, unlike counts, positions and masks of those
    rounded_on_entry: bool = False  # so it was from the start
    written: bool = False  # in place
    outside: bool = False  # the reference reaches it by itself, as a closure does


class View(NamedTuple):
    buffer: Buffer
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    dtype: Any
    conjugated: bool = False
    negated: bool = False

    @property
    def whole(self) -> bool:
        """Whether it shows each of its buffer's values once, as it is."""
        plain = not (self.conjugated or self.negated or self.dtype.is_complex or 0 in self.stride)
        return plain and math.prod(self.shape) == self.buffer.size


@dataclass(eq=False, slots=True)
class Step:
    operator: Operator | None  # None hands the operand's memory on to the result
    operands: Sequence[View]
    results: Sequence[View | None]  # for each tensor that it returns, unless that is an operand
    args: Sequence[Any] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    changed: Sequence[View] = ()  # the results and the operands that it writes
    kind: Kind = Kind.MOVES
    site: int = 0
    slope: bool = False  # it is the backward pass of what may be a decay
    normalised: bool = False  # it is the backward pass of a softmax
    last_uses: tuple[Buffer, ...] = ()


@dataclass
class Tape:
    steps: list[Step] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    jumps: bool = False  # rounding could flip a comparison
    overflows: bool = False  # on the way, although its results may be finite
    types: set[Any] = field(default_factory=set)  # of the values that rounding can reach
    peak: int = 0  # the most values that a replay holds at once

    @property
    def activates(self) -> bool:
        return any(step.kind in (Kind.ACTIVATION, Kind.BOUNDED) for step in self.steps)

    @property
    def adds_in_16_bits(self) -> bool:
        sums = (s.changed[0] for s in self.steps if s.operator and s.operator.name in _ADDITIONS)
        return any(view.buffer.limits and view.dtype.itemsize == 2 for view in sums)

    def finish(self) -> None:
        """Plans a replay's memory. What was looked at after the last step stays to the end."""
        steps, growth = self.steps, [0] * (len(self.steps) + 2)
        for buffer in self.buffers:
            growth[buffer.first] += buffer.size
            growth[buffer.last + 1] -= buffer.size
            if buffer.last < len(steps):
                steps[buffer.last].last_uses += (buffer,)
        self.peak, self.steps = max(accumulate(growth)), list(_without_copies(steps))
        self.types = {buffer.dtype for buffer in self.buffers if buffer.inexact}


Pieces = dict[Buffer, dict[int, int]]  # the number of values that were read at each offset


def pieces_read(steps: Sequence[Step]) -> Pieces:
    pieces: Pieces = {}
    for view in (view for step in steps for view in step.operands):
        if (size := math.prod(view.shape)) < view.buffer.size:
            pieces.setdefault(view.buffer, {})[view.offset] = size
    return pieces


def _without_copies(steps: list[Step]) -> Iterator[Step]:
    """Autograd copies a whole sequence for each step that a loop reads or writes.

    That takes quadratic time, and would round every element at every step. A replay touches only
    the step's own part.
    """
    following, merged = [*steps[1:], None], None
    for step, after in zip(steps, following, strict=False):
        if step is merged or not step.operator:
            continue
        if step.operator.name in _COPIES and _can_take(step, step.operands[-1]):
            step.operator, step.operands = None, step.operands[-1:]
            yield step
        elif step.operator.name in _PADDED and after and (added := _added_in(step, after)):
            yield from added
            merged = after
        else:
            yield step


def _can_take(step: Step, source: View) -> bool:
    """Whether the step's result could live in the source's memory."""
    (result,) = step.changed
    alike = source[1:] == result[1:] and source.whole and result.whole
    return alike and source.buffer in step.last_uses and source.buffer is not result.buffer


def _added_in(padding: Step, addition: Step) -> list[Step]:
    """For a part that is padded with zeros and then added to a total, an addition in place."""
    assert padding.operator and addition.operator
    (padded,), operands = padding.changed, addition.operands
    totals = [view for view in operands if view.buffer is not padded.buffer]
    plain = addition.operator.function is aten.add.Tensor and not addition.kwargs
    if not (plain and len(totals) == 1 and padded in operands and _can_take(addition, totals[0])):
        return []
    (result,), (part,) = addition.changed, padding.operands
    alone = padded.buffer in addition.last_uses and part.buffer is not totals[0].buffer
    if not alone or padded.shape != result.shape:
        return []
    whole = torch.empty_strided(result.shape, result.stride, device="meta")
    place = _PADDED[padding.operator.name](whole, *padding.args[2:])
    view = View(result.buffer, place.shape, place.stride(), place.storage_offset(), result.dtype)
    add = Step(
        operator_of(aten.add_.Tensor), (view, part), (None,), (OPERAND, OPERAND), {}, (view,)
    )
    add.kind, add.site = addition.kind, addition.site
    add.last_uses = padding.last_uses + addition.last_uses
    return [Step(None, totals, (), changed=(result,)), add]
