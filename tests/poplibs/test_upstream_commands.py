"""The command lines of poplibs' own test suite."""

import pytest

from rnn_harness.cli.syntax import read_flags
from rnn_harness.poplibs.tools import upstream_flags
from rnn_harness.spec.command import case_flags, case_from

SAMPLE_STRIDE = 23


def lines_of(poplibs, cell):
    text = (poplibs / "commands" / f"{cell}_layer.txt").read_text()
    return [line.split() for line in text.splitlines()]


def test_all_333_lines_are_understood(poplibs):
    cases = [
        case_from(cell, read_flags(words, case_flags(cell), upstream_flags(cell)))
        for cell in ("rnn", "lstm", "gru")
        for words in lines_of(poplibs, cell)
    ]
    assert len(cases) == 333


@pytest.mark.parametrize("verdict", ["budget", "tolerance"])
@pytest.mark.parametrize("line", range(3))
def test_the_rnn_lines_pass(cli, poplibs, line, verdict):
    result = cli(f"--verdict {verdict}", *lines_of(poplibs, "rnn")[line])
    assert result.code == 0, result.err


@pytest.mark.parametrize("line", range(0, 330, SAMPLE_STRIDE))
def test_a_sample_of_the_gated_lines_passes(cli, poplibs, line):
    lines = [(cell, *words) for cell in ("lstm", "gru") for words in lines_of(poplibs, cell)]
    result = cli("", *lines[line])
    assert result.code == 0, result.err
