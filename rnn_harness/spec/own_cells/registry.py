"""The users' cells that this process knows. Much is cached by name, so a name keeps its cell."""

import os
import sys
from contextlib import redirect_stdout
from itertools import count

from ..cells import CELL, label_of
from ..cells.declaration import CellSpec
from ..errors import BadInput
from ..importing import import_place
from . import public
from .outline import Outline, declared
from .vetting import Vetting, described

_KNOWN: dict[str, CellSpec] = {}
_VETTINGS: dict[str, Vetting] = {}  # a kernel's process has none
_NAMES: dict[public.Cell, str] = {}  # of those that came as objects


def users_cell(name: str) -> CellSpec:
    if name not in _KNOWN:
        _register(name, *_imported(name))
    return _KNOWN[name]


def _register(name: str, cell: public.Cell, file: str = "") -> None:
    _VETTINGS[name] = vetting = Vetting(cell, name)
    _KNOWN[name] = declared(vetting.outline, vetting.step, file)


def vet(name: str, inputs: int, units: int, rows: int = 0) -> None:
    """Refuses a step that cannot run at these sizes. With `rows`, it runs on plain arrays too."""
    if vetting := _VETTINGS.get(name):
        vetting.trace(inputs, units)
        if _KNOWN[name].outline is not vetting.outline:
            _KNOWN[name] = declared(vetting.outline, vetting.step, _KNOWN[name].file)
        if rows:
            vetting.check_rows(inputs, units, rows)


def adopt(outline: Outline) -> None:
    """Makes a cell known in a kernel's process, without importing its code."""
    if outline.name not in _KNOWN:
        _KNOWN[outline.name] = declared(outline)


def users_name(cell: object) -> str:
    if isinstance(cell, str):
        return _resolved(cell)
    if not isinstance(cell, public.Cell):
        raise CELL.refusal(cell)
    if cell not in _NAMES:
        # As the command line would name it, or with a placeholder where it could not.
        variable = next((name for name, value in cell._globals.items() if value is cell), None)
        file = (cell._globals.get("__file__") if variable else None) or "FILE.py"
        stem = f"{file}:{variable or 'NAME'}"
        names = (f"{stem}#{n}" if n > 1 else stem for n in count(1))  # it may be redefined
        name = next(name for name in names if name not in _KNOWN)
        _register(name, cell)
        _NAMES[cell] = name
    return _NAMES[cell]


def _resolved(name: str) -> str:
    """The name, made absolute if a change of folder has made it lead to another file."""
    place, _, variable = name.rpartition(":")
    known, file = _KNOWN.get(name), os.path.abspath(place)
    moved = known and known.file not in ("", file) and place.endswith(".py")
    return f"{file}:{variable}" if moved and os.path.isfile(file) else name


def _imported(name: str) -> tuple[public.Cell, str]:
    place, _, variable = name.rpartition(":")
    if not place or not variable:
        raise BadInput(f"name a cell as file.py:name or module:name, not {name!r}")
    if place.endswith(".py") and not os.path.isfile(place):
        raise BadInput(f"there is no file {place}, for the cell {name}; check the path")
    try:
        with redirect_stdout(sys.stderr):  # stdout may be for a report
            module = import_place(place)
    except (Exception, SystemExit) as problem:
        raise BadInput(f"cannot import {place}: {described(problem)}") from None
    cells = {n: value for n, value in vars(module).items() if isinstance(value, public.Cell)}
    if not (cell := cells.get(label_of(name))):
        others = f"it has {', '.join(cells)}" if cells else "make one with rnn_harness.Cell"
        raise BadInput(f"{place} has no Cell named {variable}; {others}")
    return cell, os.path.abspath(module.__file__ or place)
