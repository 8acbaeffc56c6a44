"""Every finding that the source can make has its words."""

import ast
from string import Formatter
from typing import get_args

from rnn_harness.reports.sentences import SENTENCES
from rnn_harness.spec.findings import Kind
from tests.support.paths import ROOT


def findings_in_the_source():
    for path in (ROOT / "rnn_harness").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Finding":
                yield node


def test_every_kind_has_a_sentence():
    assert SENTENCES.keys() == {kind for group in get_args(Kind) for kind in get_args(group)}


def test_each_finding_brings_what_its_sentence_needs():
    checked = 0
    for call in findings_in_the_source():
        given = {keyword.arg for keyword in call.keywords} | ({"0"} if call.args[1:] else set())
        for constant in ast.walk(call.args[0]):
            if getattr(constant, "value", None) in SENTENCES and None not in given:
                fields = {name for _, name, _, _ in Formatter().parse(SENTENCES[constant.value])}
                assert fields - {None} <= given, ast.unparse(call)
                checked += 1
    assert checked > 100
