"""Every finding that the source can make has its words."""

import ast
from functools import cache
from string import Formatter

from rnn_harness.reports.sentences import SENTENCES, TOPICS
from tests.support.paths import ROOT


@cache
def nodes_of_the_source():
    paths = (ROOT / "rnn_harness").rglob("*.py")
    trees = (ast.parse(path.read_text()) for path in paths if path.parent.name != "sentences")
    return [node for tree in trees for node in ast.walk(tree)]


def calls_of(*names):
    calls = (node for node in nodes_of_the_source() if isinstance(node, ast.Call))
    return [call for call in calls if getattr(call.func, "id", "") in names]


def kinds_in(argument):
    if isinstance(argument, ast.IfExp):
        return kinds_in(argument.body) + kinds_in(argument.orelse)
    return [argument.value] if isinstance(argument, ast.Constant) else []


def test_no_kind_is_declared_twice():
    assert len(SENTENCES) == sum(len(topic.SENTENCES) for topic in TOPICS)


def test_every_kind_has_a_sentence():
    kinds = {kind for call in calls_of("Finding", "proposal") for kind in kinds_in(call.args[0])}
    assert len(kinds) > 200
    assert kinds <= SENTENCES.keys()


def test_every_sentence_is_used():
    spelt = {node.value for node in nodes_of_the_source() if isinstance(node, ast.Constant)}
    assert SENTENCES.keys() <= spelt


def test_each_finding_brings_what_its_sentence_needs():
    checked = 0
    for call in calls_of("Finding"):
        given = {keyword.arg for keyword in call.keywords} | ({"0"} if call.args[1:] else set())
        for kind in kinds_in(call.args[0]) if None not in given else ():
            fields = {name for _, name, _, _ in Formatter().parse(SENTENCES[kind])}
            assert fields - {None} <= given, ast.unparse(call)
            checked += 1
    assert checked > 100
