"""Refuses a check that would not fit the host's memory, long before it gets there."""

from collections.abc import Iterable, Sequence

from ..host.resources import require_memory
from .arguments import Tensor
from .tape import Buffer, Pieces, Step, Tape, pieces_read

_VALUE_BYTES = 12  # in the exact replay, with half as much again for the gaps in the heap
_RESULT_BYTES = 100  # for each element of a result: its copies, its budget, and comparing them
_STEP_BYTES = 1500
_FIRST_LOOK, _GROWTH = 2**25, 1.25


def _require(needed: float) -> None:
    if needed > _FIRST_LOOK:
        require_memory(int(needed), "lower the arguments' sizes")


def require_room_for(arguments: Iterable[Tensor]) -> None:
    """The kernel and the reference each get a copy, and a gradient is a result."""
    _require(
        sum(
            2 * each.untyped_storage().nbytes()
            + each.numel() * (_RESULT_BYTES if each.requires_grad else _VALUE_BYTES)
            for each in arguments
        )
    )


def require_room_to_replay(tape: Tape, results: int) -> None:
    """`results` counts their elements."""
    _require(_VALUE_BYTES * tape.peak + _STEP_BYTES * len(tape.steps) + _RESULT_BYTES * results)


class Forecast:
    """Follows a recording. A loop's progress through its sequences tells how large it will get."""

    def __init__(self) -> None:
        self.values = 0  # that the reference holds now
        self._next_look, self._needed, self._steps, self._total = float(_FIRST_LOOK), 0, 0, 0.0
        self._pieces: Pieces = {}

    def update(self, steps: Sequence[Step]) -> None:
        needed = _VALUE_BYTES * self.values + _STEP_BYTES * len(steps)
        if needed < self._next_look:
            return
        pieces = pieces_read(steps[self._steps :])
        progress = max((self._progress(buffer, read) for buffer, read in pieces.items()), default=0)
        total = (needed - self._needed) / progress if progress else 0.0
        _require(max(needed, min(total, self._total)))  # one large tensor is no trend
        self._next_look, self._needed, self._steps = _GROWTH * needed, needed, len(steps)
        self._total, self._pieces = total, pieces

    def _progress(self, buffer: Buffer, read: dict[int, int]) -> float:
        """The share of the buffer that was read for the first time since the last look."""
        earlier = self._pieces.get(buffer)
        new = sum(size for offset, size in read.items() if earlier and offset not in earlier)
        return new / buffer.size
