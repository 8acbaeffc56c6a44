import shutil
from pathlib import Path

import pytest

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("releases/*/api.json"))
assert RELEASES, "no release is pinned"


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    """A copy of what pin_release.py saved from one release, as the working directory."""
    folder = shutil.copytree(request.param, tmp_path / "release")
    monkeypatch.chdir(folder)
    return folder
