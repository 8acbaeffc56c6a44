"""What gets installed."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.paths import ROOT

INSTALLED_AS = {
    "rnn_harness": "rnn_harness",
    "device": "rnn_harness/device",
    "reference": "rnn_harness/reference",
}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy without the two symlinks, which a source archive may lose."""
    pytest.importorskip("setuptools", minversion="70.1")
    source = tmp_path_factory.mktemp("source")
    for folder in INSTALLED_AS:
        left_out = shutil.ignore_patterns("__pycache__", "device", "reference")
        shutil.copytree(ROOT / folder, source / folder, ignore=left_out)
    for path in (ROOT / "pyproject.toml", ROOT / "README.md", *ROOT.glob("LICEN*")):
        shutil.copy(path, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as archive:
        yield source, archive


def test_the_wheel_holds_every_source_file_in_one_package(wheel):
    source, archive = wheel
    expected = {
        f"{package}/{path.relative_to(source / folder).as_posix()}"
        for folder, package in INSTALLED_AS.items()
        for path in (source / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_the_wheel_has_the_command_and_three_dependencies(wheel):
    _, archive = wheel
    text = {Path(name).name: archive.read(name).decode() for name in archive.namelist()}
    assert "rnn-harness = rnn_harness.cli.main:main" in text["entry_points.txt"]
    required = [
        line.split()[1].split(">")[0]
        for line in text["METADATA"].splitlines()
        if line.startswith("Requires-Dist") and "extra" not in line
    ]
    assert required == ["click", "numpy", "rich"]


def test_the_main_job_runs_from_the_wheel_outside_the_checkout(wheel, tmp_path):
    wheel[1].extractall(tmp_path)
    command = [sys.executable, "-m", "rnn_harness", "--sequence-size", "4", "--phase", "all"]
    variables = os.environ | {"PYTHONPATH": str(tmp_path), "PYTHONVERBOSE": "1"}
    result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert result.stdout.endswith("PASS\n")
    assert str(tmp_path / "rnn_harness" / "device" / "compiler" / "planner.py") in result.stderr
