"""Paths are checked before the run, and no file is left half written."""

import json
import os
import threading

import numpy as np
import pytest

from rnn_harness.device.engines.interpreter import Engine

LINE = "--sequence-size 2"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "flags",
    [
        "--json missing/report.json",
        "--json .",
        "--json file/report.json",
        pytest.param(f"--json {'x' * 300}", id="long name"),
        "--dump missing/run.npz",
        "--dump -",
        "--dump same --json ./same",
        "--dump run.npz --compile-only",
        "--profile-dir file",
        "--profile-dir . --json profile.json",
    ],
)
def test_an_unusable_path_is_refused_before_the_run(cli, tmp_path, monkeypatch, flags):
    (tmp_path / "file").touch()
    monkeypatch.delattr(Engine, "run")
    code, out, err = cli(f"{LINE} {flags}")
    assert (code, out) == (2, "")
    assert err.startswith("error: ") and err.count("\n") == 1
    assert os.listdir() == ["file"]


@pytest.mark.parametrize(
    ("problem", "code"), [(KeyboardInterrupt(), 130), (OSError(28, "No space left"), 2)]
)
def test_a_write_cut_short_leaves_the_old_file(cli, tmp_path, monkeypatch, problem, code):
    def write_a_little(file, **arrays):
        file.write(b"PK")
        raise problem

    (tmp_path / "run.npz").write_text("old")
    monkeypatch.setattr(np, "savez", write_a_little)
    assert cli(f"{LINE} --dump run.npz").code == code
    assert os.listdir() == ["run.npz"]
    assert (tmp_path / "run.npz").read_text() == "old"


def test_a_link_is_followed_and_kept(cli, tmp_path):
    os.symlink("real.json", "link.json")
    cli(f"{LINE} --json link.json")
    assert os.path.islink("link.json")
    assert json.loads((tmp_path / "real.json").read_text())["verdict"] == "pass"


def test_a_replaced_file_keeps_its_permissions(cli, tmp_path):
    (tmp_path / "report.json").touch(mode=0o600)
    cli(f"{LINE} --json report.json")
    assert (tmp_path / "report.json").stat().st_mode & 0o777 == 0o600


def test_a_named_pipe_is_written_in_place(cli, tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)
    reader.start()
    cli(f"{LINE} --json pipe")
    assert pipe.is_fifo()
    reader.join()
    assert json.loads(received[0])["verdict"] == "pass"
