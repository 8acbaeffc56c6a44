"""The cells, by name. A user's cell is named by where it is, as in file.py:name."""

from ..options import Option
from ..values import ValueType, spellings_of
from .attention import LINEAR_ATTENTION
from .classic import GRU, LSTM, RNN
from .declaration import CellSpec

CELLS: dict[str, CellSpec] = {cell.name: cell for cell in (RNN, LSTM, GRU, LINEAR_ATTENTION)}
DEFAULT_CELL = RNN.name  # of a command line that names none


def is_users(word: object) -> bool:
    return isinstance(word, str) and ":" in word and not word.startswith("-")


def names_a_cell(word: str) -> bool:
    return word in CELLS or is_users(word)


def label_of(name: str) -> str:
    """A cell's name without its file, and without the #N that a redefined cell gets."""
    return name.rpartition(":")[2].partition("#")[0]


CELL = Option(
    "cell",
    ValueType(
        f"{'|'.join(CELLS)}|FILE.py:NAME",
        f"one of {', '.join(CELLS)}, or your own as file.py:name",
        allows=names_a_cell,
        spellings=spellings_of(CELLS),
    ),
    "",
)


def cell_named(name: str, int8: str | None = None) -> CellSpec:
    if name in CELLS:
        return CELLS[name].by_int8.get(int8 or "", CELLS[name])
    CELL.check(name)
    from ..own_cells.registry import users_cell  # our own cells need not pay for the import

    return users_cell(name)


def name_of(cell: object) -> str:
    """The name of whatever the Python API takes for a cell: a name, or a `Cell`."""
    if isinstance(cell, str) and not is_users(cell):
        return cell
    from ..own_cells.registry import users_name

    return users_name(cell)
