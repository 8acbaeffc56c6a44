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
from tests.support.paths import ROOT

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

POPLIBS = Path(os.environ.get("POPLIBS_DATA", ROOT.parent / "shared" / "poplibs"))


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capfd):
    """Runs a command line in this process. Extra arguments, such as paths, are not split."""

    def invoke(line, *extra):
        capfd.readouterr()
        code = run([*shlex.split(line), *map(str, extra)])
        return Result(code, *capfd.readouterr())

    return invoke


@pytest.fixture(scope="session")
def poplibs():
    if not POPLIBS.is_dir():
        pytest.skip("poplibs' test data is absent; set POPLIBS_DATA to its folder")
    return POPLIBS
