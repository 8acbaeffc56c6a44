"""A node's failure is on the screen before its search starts, and outlasts that search."""

from importlib import import_module

import pytest

pytest.importorskip("onnxruntime")

import onnx

from benchmarks import graph_models
from tests.support.onnx_files import cell, save

NODES_SEARCH = "rnn_harness.diagnosis.further_calls.advice_on"
GRAPHS_SEARCH = "rnn_harness.models.graph.judging.diagnose"


@pytest.fixture
def two_nodes(tmp_path):
    """The first is wrong, and the second right."""
    nodes = [cell(direction="forward", name="wrong"), cell(outputs="a", name="plain")]
    path = save(tmp_path / "m.onnx", nodes, outputs=["y", "a"])
    return path, "--kernel", "tests.support.onnx_runtimes:misreads_forward"


@pytest.fixture
def graph(tmp_path):
    onnx.save(graph_models.gru(), path := tmp_path / "m.onnx")
    return path, "--kernel", "benchmarks.graph_runtimes:hard_sigmoid"


@pytest.mark.parametrize(
    ("file", "search", "name"),
    [("two_nodes", NODES_SEARCH, "wrong"), ("graph", GRAPHS_SEARCH, "graph")],
)
def test_a_failure_is_shown_before_its_search(
    model, capfd, monkeypatch, request, file, search, name
):
    module, _, function = search.rpartition(".")
    before, original = [], getattr(import_module(module), function)

    def watched(*evidence):
        before.append(capfd.readouterr().err)
        return original(*evidence)

    monkeypatch.setattr(search, watched)
    result = model(*request.getfixturevalue(file))
    assert before[0] == "".join(before) == f"{name}: FAIL; searching for the cause\n"
    assert result.code == 1 and result.json["cases"][0]["diagnosis"]


@pytest.mark.parametrize(
    ("stop", "code", "verdicts", "words"),
    [
        (KeyboardInterrupt, 130, ["fail"], "was interrupted"),
        (MemoryError, 1, ["fail", "pass"], "ran out of memory"),
    ],
)
def test_a_stopped_search_keeps_the_failure(
    model, monkeypatch, two_nodes, stop, code, verdicts, words
):
    def stopped(*_):
        raise stop

    monkeypatch.setattr(NODES_SEARCH, stopped)
    result = model(*two_nodes)
    assert (result.code, [case["verdict"] for case in result.json["cases"]]) == (code, verdicts)
    assert f"the search {words}" in result.err
