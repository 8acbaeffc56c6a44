"""A release's files still open, and what reads the files that it wrote can read today's."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.promises import observe
from tests.promises.observe import pinned, runnable

pytestmark = pytest.mark.usefixtures("one_job_here")


def losses(saved, today, path=""):
    """Where `today` lacks a key of `saved`, or has a value of another type."""
    if saved is None or (isinstance(saved, float) and type(today) is int):
        return []
    if type(saved) is not type(today):
        return [f"{path} is {type(today).__name__}, not {type(saved).__name__}"]
    if isinstance(saved, dict):
        found = [f"{path}.{key} is missing" for key in saved if key not in today]
        shared = [key for key in saved if key in today]
        return found + [x for k in shared for x in losses(saved[k], today[k], f"{path}.{k}")]
    if isinstance(saved, list) and today:  # each item needs one like it, anywhere in the list
        closest = [min((losses(s, t, f"{path}[]") for t in today), key=len) for s in saved]
        return [loss for found in closest for loss in found]
    if isinstance(saved, list) and any(isinstance(item, dict) for item in saved):
        return [f"{path} is empty"]
    return []


def form(array):
    return array.shape, array.dtype.kind if array.dtype.kind == "U" else array.dtype


def test_saved_files_get_the_same_verdicts(cli, release):
    lines = runnable(pinned("verdicts.json"))
    assert lines
    for line, released in lines.items():
        today = observe.verdicts(cli, line)
        assert {name: today.get(name) for name in released} == released, line


def test_reports_keep_their_keys_and_types(cli, release):
    for path, line in runnable(pinned("reports.json")).items():
        cli(line)
        saved, today = pinned(f"reports/{Path(path).name}"), pinned(path)
        assert losses(saved, today) == [], path
        for key in ("format", "verdict"):
            assert today.get(key) == saved.get(key), path


def test_dumps_keep_their_entries(cli, release):
    for path, line in runnable(pinned("dumps.json")).items():
        if path.endswith(".npz"):
            cli(f"{line} --dump today.npz")
            with np.load(path) as saved, np.load("today.npz") as today:
                # This GRU resets before its product, so the device never forms x·w_x.
                kept = set(saved) - ({"xw"} if path == "dumps/failing.npz" else set())
                assert kept <= set(today), path
                assert {n: form(today[n]) for n in kept} == {n: form(saved[n]) for n in kept}
                before, now = (json.loads(str(dump["layer"])) for dump in (saved, today))
                assert observe.comparable(before).items() <= now.items(), path


def test_a_program_is_handed_the_same_folder(cli, release):
    line = pinned("dumps.json")["dumps/folder"]
    assert cli(line, "--kernel-command", observe.KEEP_FOLDER).code == 3
    assert pinned("dumps/folder/layer.json").items() <= pinned("handed/layer.json").items()
    for name in set(pinned("handed.json")) - {"layer.json"}:
        assert form(np.load(f"handed/{name}")) == form(np.load(f"dumps/folder/{name}")), name
