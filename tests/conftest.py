"""Fixtures and settings for all the tests, and the line that sums up the skipped ones."""

import gc
import json
import os
import shlex
from pathlib import Path
from typing import NamedTuple

# The tests run in parallel already, and their matrices are too small to share out.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import settings

from rnn_harness.cli.main import run
from rnn_harness.diagnosis import further_calls
from rnn_harness.diagnosis.search import Diagnosis
from rnn_harness.suite.cases.generated import Space
from tests.support.in_process import pool_of
from tests.support.paths import ROOT
from tests.support.skips import skips_in_one_line

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

POPLIBS = Path(os.environ.get("POPLIBS_DATA", ROOT.parent / "shared" / "poplibs"))


def pytest_collection_finish():
    """The imported modules last, and walking them at every collection slows the tests."""
    gc.freeze()


def pytest_terminal_summary(terminalreporter):
    if skipped := terminalreporter.stats.get("skipped"):
        reasons = (report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
        terminalreporter.write_line(skips_in_one_line(reasons), yellow=True)


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(scope="session", autouse=True)
def shared_covering_arrays():
    """An array takes seconds to build, and depends only on the cell and the options requested."""

    def shared(build):
        built = {}

        def get(space):
            key = space.key, id(space.cell)
            if key not in built:
                built[key] = build(space), space.cell  # while the cell lives, no other has its id
            return built[key][0]

        return property(get)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rules", "rows"):
            patch.setattr(Space, name, shared(getattr(Space, name).func))
        yield


@pytest.fixture
def cli(capfd):
    """Runs a command line in this process. Extra arguments, such as paths, are not split."""

    def invoke(line, *extra):
        capfd.readouterr()
        code = run([*shlex.split(line), *map(str, extra)])
        return Result(code, *capfd.readouterr())

    return invoke


@pytest.fixture
def no_diagnosis(monkeypatch):
    """For tests that read only the verdict of a failure: the search takes most of its time."""
    monkeypatch.setattr(further_calls, "explain", lambda *_: Diagnosis([]))


@pytest.fixture
def one_job_here(monkeypatch):
    """For tests of what a suite finds: unless --jobs is above 1, it judges in this process."""
    monkeypatch.setattr("rnn_harness.cli.suite_command.usable_cores", lambda: 1)
    monkeypatch.setattr("rnn_harness.cli.suite_command.Pool", pool_of)


@pytest.fixture(scope="session")
def poplibs():
    if not POPLIBS.is_dir():
        pytest.skip("poplibs' test data is absent; set POPLIBS_DATA to its folder")
    return POPLIBS
