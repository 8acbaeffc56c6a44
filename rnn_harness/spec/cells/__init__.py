"""The cells, by name."""

from ..options import Option
from ..values import choice
from .classic import GRU, LSTM, RNN
from .declaration import Cell

CELLS: dict[str, Cell] = {cell.name: cell for cell in (RNN, LSTM, GRU)}
DEFAULT_CELL = RNN.name  # of a command line that names none
CELL = Option("cell", choice(tuple(CELLS)), "")


def cell_named(name: str) -> Cell:
    CELL.check(name)
    return CELLS[name]
