"""Imports the file or the module that a user names, for a kernel or for a cell."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType


def import_place(place: str) -> ModuleType:
    """As when Python runs the file, or `python -m` the module, its neighbours can be imported."""
    if not place.endswith(".py"):
        sys.path.insert(0, os.getcwd())
        return importlib.import_module(place)
    path = Path(place)
    sys.path.insert(0, str(path.resolve().parent))
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_kernel"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
