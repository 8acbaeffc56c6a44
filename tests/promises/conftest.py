"""The fixture that runs a test in a copy of a release's saved files."""

import shutil
import sys

import pytest

from tests.promises.observe import RELEASES


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path_factory, monkeypatch):
    """A copy of what pin_release.py saved from one release, as the working directory."""
    # Always in one place, since a process remembers where a user's cell of each name lies.
    folder = tmp_path_factory.getbasetemp() / f"release-{request.param.name}"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(request.param, folder)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))  # a cell's folder joins it
    for module in folder.glob("*.py"):  # examples/ has today's modules of the same names
        monkeypatch.setitem(sys.modules, module.stem, None)
        del sys.modules[module.stem]
    return folder
