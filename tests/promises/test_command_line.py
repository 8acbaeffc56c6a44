"""Command lines written for a release keep their meaning and their exit codes."""

import os
import re
import shlex
import subprocess
import sys

from tests.promises import observe
from tests.promises.observe import for_each_pinned, pinned, runnable
from tests.support.paths import ROOT


def commands(folder):
    return list(pinned(folder / "prefixes.json.xz"))


def settings(command):
    """Each flag with its value, in any order."""
    return set(" ".join(shlex.split(command, comments=True)).split(" --"))


@for_each_pinned("group", lambda folder: pinned(folder / "lines.json.xz"))
def test_lines_are_accepted_and_understood_as_before(cli, release, group):
    for line, released in runnable(pinned("lines.json.xz")[group]).items():
        today = observe.outcome(cli, line)
        assert today["code"] == released["code"], line
        for before, now in zip(released["commands"], today["commands"], strict=True):
            if " --random " not in line:  # which cases are drawn changes as options are added
                assert settings(before) <= settings(now), line


@for_each_pinned("command", lambda f: [c for c in commands(f) if pinned(f / "prefixes.json.xz")[c]])
def test_prefixes_stand_for_the_same_flags(cli, release, command):
    prefixes = pinned("prefixes.json.xz")[command]
    in_full = {flag: observe.complaint(cli, command, flag) for flag in set(prefixes.values())}
    assert len(set(in_full.values())) > len(in_full) / 2, "the errors must tell the flags apart"
    for prefix, flag in prefixes.items():
        assert observe.complaint(cli, command, prefix) == in_full[flag], f"--{prefix}"


@for_each_pinned("command", commands)
def test_the_full_help_lists_every_flag(cli, release, command):
    typed = re.findall(r" (--[\w-]+)", " ".join(pinned("lines.json.xz")[command]))
    listed = re.findall(r"^  (--[\w-]+)", cli(f"{command} --help-all").out, re.MULTILINE)
    assert set(typed) - set(listed) <= {"--help"}


def exit_code(*words, **streams):
    command = [sys.executable, "-m", "rnn_harness", "--sequence-size", "2", *words]
    return subprocess.run(command, cwd=ROOT, timeout=60, **streams).returncode


def test_a_cancelled_run_exits_130():
    assert exit_code("--kernel-command", "sh -c 'sleep 0.2; kill $PPID; exec sleep 5'") == 130


def test_a_closed_pipe_exits_141():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        assert exit_code("--json", "-", stdout=pipe) == 141
