"""The line with which `make test` ends if it skipped anything."""

import subprocess
import sys

from tests.support.paths import ROOT
from tests.support.skips import skips_in_one_line

SKIPPING = """
import pytest

def test_a_module(): pytest.importorskip("absent_module.part")
def test_a_program(): pytest.skip("needs a C compiler")
def test_nothing_is_lacking(): assert True
"""


def test_each_need_is_named_once_with_its_remedy():
    reasons = ["paddle is not installed", "could not import 'pty': no termios", "uses /proc"]
    reasons += 2 * ["could not import 'torch': No module named 'torch'", "needs chromium"]
    assert skips_in_one_line(reasons) == (
        'Skipped for lack of: packages (pip install paddlepaddle torch); "uses /proc"; '
        "a Unix system; Chromium (apt install chromium)"
    )


def test_the_line_tells_of_the_skips_that_happened(tmp_path):
    (tmp_path / "test_skipping.py").write_text(SKIPPING)
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", tmp_path]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    assert "1 passed, 2 skipped" in lines[-1]
    assert lines[-2] == (
        "Skipped for lack of: packages (pip install absent_module); a C compiler (apt install gcc)"
    )
