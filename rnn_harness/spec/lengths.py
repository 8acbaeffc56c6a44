"""The lengths that generated cases give their rows."""

from .cells.declaration import CellSpec


def _ragged(cell: CellSpec, steps: int, rows: int) -> tuple[int, ...]:
    """Unsorted lengths: one row lacks the last step, one is full, and one ends inside a chunk."""
    others = (1 + 37 * row % steps for row in range(rows))
    return (*(max(1, steps - 1), steps, *others)[: rows - 1], max(1, 4 * steps // 7))


RAGGED = {
    "lengths": _ragged,
    "empty-row": lambda *sizes: (*_ragged(*sizes)[1:], 0),
    "short-rows": lambda cell, steps, rows: (max(1, steps - 2),),
}
