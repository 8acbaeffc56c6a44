"""The help is short, its examples work, and it lists no value that its command refuses."""

import re
import shlex

import pytest

from rnn_harness.cli import model_command
from rnn_harness.cli.outputs import Outputs
from rnn_harness.cli.spelling import COMMANDS
from rnn_harness.kernels.simulated import blueprint
from tests.support.paths import ROOT

OWN_CELL = shlex.quote(f"{ROOT}/examples/cells/min_gru.py:min_gru")
EVERY_COMMAND = [*COMMANDS.values(), pytest.param(OWN_CELL, id="own-cell")]
# What a flag needs beside it. The error says so.
COMPANIONS = {
    "--data-set cancelling": "--input-size 2",
    **dict.fromkeys(("--int8", "--weight-type", "--weight-scales"), "--kernel mine.py:run"),
    "--other-stream": "--kernel mine.py:run",
}
CASES = """
rnn --seq-len 2
lstm --seq-len 2 --phase bwd --dtype float
gru --seq-len 2 --phase wu --dtype bfloat16
linear-attention --seq-len 2 --phase all
"""


class Accepted(Exception):
    pass


@pytest.fixture
def refusal(cli, monkeypatch, tmp_path):
    """Takes a line as far as its first run, and returns the error, if there is one."""

    def begin(self, cases, *_):
        for case in (case for case in cases if not case.user.name):
            blueprint(case, case.layer.lengths if case.layer.packed else None, False)
        raise Accepted

    def before_reading_the_model(*_, **__):
        raise Accepted

    monkeypatch.chdir(tmp_path)
    (tmp_path / "cases.txt").write_text(CASES)
    monkeypatch.setattr(Outputs, "begin", begin)
    monkeypatch.setattr(model_command.Format, "open", before_reading_the_model)

    def attempt(line):
        try:
            result = cli(line)
        except Accepted:
            return ""
        return result.code and result.err

    return attempt


@pytest.fixture(autouse=True)
def narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def test_the_overview_is_one_screen_with_every_command(cli):
    overview = cli("--help")
    lines = overview.out.splitlines()
    assert overview.code == 0 and len(lines) <= 24 and max(map(len, lines)) < 80
    commands = overview.out.partition("Commands:")[2].partition("Examples:")[0]
    assert all(name in commands for name in COMMANDS.values())
    assert {cli(word) for word in ("-h", "help", "--h", "--he", "--hel")} == {overview}
    assert cli("--help-all").out.splitlines()[1:] == cli("rnn --help-all").out.splitlines()[1:]


@pytest.mark.parametrize("command", EVERY_COMMAND)
def test_a_commands_help_is_short_and_leads_to_the_rest(cli, command):
    short = cli(f"{command} --help")
    assert short.code == 0 and len(short.out.splitlines()) <= 44
    assert "\n  --help-all " in short.out and "\n  --timeout " not in short.out
    assert short == cli(f"{command} -h") == cli(f"help {command}")


@pytest.mark.parametrize("command", ["", *EVERY_COMMAND])
def test_every_example_is_accepted(cli, refusal, command):
    examples = re.findall(r"^  rnn-harness (.*)", cli(f"{command} --help").out, re.MULTILINE)
    assert len(examples) >= 2
    for example in examples:
        if "--load" in example:  # which reads its file first
            assert refusal(example).startswith("error: --load results.npz: ")
        else:
            assert not refusal(example), example


def listed_values(text):
    """Each flag with each choice: those beside it, or else the list in its description."""
    for flag, kind, words in re.findall(r"^  (--[\w-]+) (\S+)((?:.|\n   )*)", text, re.MULTILINE):
        words = re.sub(r"-\n +", "-", words)
        if kind == "NAME=on|off":
            continue
        if "|" in kind:
            yield from ((flag, value) for value in kind.split("|") if "FILE" not in value)
        elif kind == "NAME" and (listed := re.search(r"([\w-]+,\s+){2,}[\w-]+(?=\.)", words)):
            yield from ((flag, value) for value in re.split(r",\s+", listed[0]))


@pytest.mark.parametrize(
    ("command", "rest"),
    [
        *((cell, "--seq-len 2 --phase all") for cell in ("rnn", "lstm", "linear-attention")),
        ("gru", "--seq-len 2 --phase all --reset-after"),
        pytest.param(OWN_CELL, "--seq-len 2 --kernel mine.py:run", id="own-cell"),
        *((f"train --cell {cell}", "--seq-len 2") for cell in ("rnn", "lstm", "gru")),
        ("suite", "cases.txt"),
        ("model", "model.onnx"),
    ],
)
def test_every_listed_value_is_accepted(cli, refusal, command, rest):
    values = list(listed_values(cli(f"{command} --help-all").out))
    assert len(values) > 10
    for flag, value in values:
        typed, others = f"{flag} {value}", rest
        if flag in ("--phase", "--int8"):
            others = others.replace("--phase all", "")
        if flag == "--int8":  # which the file's lines cannot have
            others = others.replace("cases.txt", "")
        others += " --compile-only" * (flag == "--device-type" and command == "model")
        needs = COMPANIONS.get(typed) or COMPANIONS.get(flag, "")
        needs = "" if needs in others else needs
        line = f"{command.partition(' --cell')[0] if flag == '--cell' else command} {typed}"
        assert not refusal(f"{line} {others} {needs}"), line


def test_train_offers_no_fault_or_repetition_that_it_refuses(cli):
    assert "Default scaled.\n" in cli("train --help-all").out
    assert "reverse-dy" in cli("--inject-fault list").out
    assert "reverse-dy" not in cli("train --inject-fault list").out
