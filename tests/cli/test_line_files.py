"""Suite files as people write them, and their cases in JUnit."""

from xml.etree import ElementTree

import pytest

from rnn_harness.cli.line_files import read_lines


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("a \\\n  b\nc", [(1, "a   b"), (3, "c")]),
        ("\na \\ \r\nb \\  # why\r\n# c \\\r\nd", [(2, "a b d")]),
        ("a # comment \\\nb", [(1, "a"), (2, "b")]),
        ("a\\\\\nb", [(1, "a\\\\"), (2, "b")]),
        ("a \\\n\nb \\", [(1, "a"), (3, "b")]),
    ],
)
def test_a_backslash_continues_a_line(tmp_path, text, lines):
    (tmp_path / "file").write_bytes(text.encode())
    assert list(read_lines(str(tmp_path / "file"))) == lines


def test_junit_cases_have_a_name_of_their_own_a_class_and_a_time(cli, tmp_path):
    (tmp_path / "file").write_text("--seq 2\n--seq \\\n 2\ngru --seq 2\n--seq 2")
    cases = ElementTree.fromstring(cli("suite --jobs 1 --junit -", tmp_path / "file").out)[0]
    assert [(case.get("classname"), case.get("name")) for case in cases] == [
        ("rnn-harness.rnn", "--seq 2"),
        ("rnn-harness.rnn", "--seq 2 #2"),
        ("rnn-harness.gru", "gru --seq 2"),
        ("rnn-harness.rnn", "--seq 2 #3"),
    ]
    assert sum(float(case.get("time")) for case in cases) > 0
