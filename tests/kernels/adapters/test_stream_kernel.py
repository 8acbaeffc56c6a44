"""How a stream is fed, what it must return, and what a pass of it has to show."""

import shlex
import shutil
import weakref
from dataclasses import replace
from unittest import SkipTest

import numpy as np
import pytest

from benchmarks import stream_kernels as libraries
from benchmarks.streams import CELLS, MIN_GRU
from examples import numpy_kernel
from rnn_harness import BadInput, Layer, assert_correct, stream_kernel, suite_cases, verify
from rnn_harness.kernels.lookup import find_kernel
from tests.support.paths import ROOT

GRU = Layer("gru", 9, 2, 7, 9, "float")
STREAMS = ROOT / "tests/support/streams.py"


def changing(change, library=libraries.ReturnsStates):
    """A correct stream, but that `change(block, outputs)` gives each block's result."""

    def opened(layer, inputs):
        feed = library()(layer, inputs)
        return lambda block: change(block, feed(block))

    return stream_kernel(opened)


def calls_for(**settings):
    calls, streams = [], []

    def opened(layer, inputs):
        assert layer == GRU and "x" not in inputs
        number, own = len(streams), libraries.Library()(layer, inputs)

        def feed(block):
            calls.append((number, len(block["x"])))
            return own(block)

        calls.append(f"open beside {sum(alive() is not None for alive, _ in streams)}")
        streams.append((weakref.ref(feed), inputs))
        return feed

    assert_correct(stream_kernel(opened), replace(GRU, **settings), data_sets=["scaled"])
    return calls, [inputs for _, inputs in streams]


@pytest.mark.parametrize(
    ("cuts", "sizes"),
    [((), [2, 1, 5, 1]), ((4,), [4, 4, 1]), ((0, 6, 1), [0, 6, 1, 1, 1]), ((5, 4, 0), [5, 4, 0])],
)
def test_the_blocks_follow_the_cuts(cuts, sizes):
    assert calls_for(cuts=cuts)[0] == ["open beside 0", *((0, size) for size in sizes)]


def test_another_stream_runs_first_or_in_turns():
    first, second = ["open beside 0", (0, 5)], [(1, 5), (0, 4), (1, 4)]
    calls, (other, ours) = calls_for(cuts=(5,), other_stream="closed")
    assert calls == [*first, (0, 4), "open beside 0", (1, 5), (1, 4)]
    assert not np.array_equal(other["w_h"], ours["w_h"])
    for other_stream, judged in (("older", 1), ("newer", 0)):
        calls, given = calls_for(cuts=(5,), other_stream=other_stream, same_weights=True)
        assert calls == [*first, "open beside 1", *second]
        assert np.array_equal(given[judged]["h0"], ours["h0"])
        assert np.array_equal(given[1 - judged]["w_h"], ours["w_h"])
        assert not np.array_equal(given[1 - judged]["h0"], ours["h0"])


@pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
@pytest.mark.parametrize("steps", [2, 5])
def test_any_cell_is_cut_by_default(cell, steps):
    kernel = find_kernel(f"{MIN_GRU}:kernel") if "min_gru" in cell else None
    layer = Layer(cell, steps, 2, data_type="float")
    assert_correct(stream_kernel(libraries.ReturnsStates(kernel)), layer)
    assert verify(stream_kernel(libraries.NeverSaves(kernel)), layer).verdict == "fail"


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"sequence_size": 1}, "use --sequence-size 2"), ({"cuts": (0, 9, 0)}, "lower --cuts")],
)
def test_one_block_earns_no_pass(settings, words):
    report = verify(stream_kernel(libraries.NeverSaves()), replace(GRU, **settings))
    assert report.verdict == "inconclusive" and words in report.message
    with pytest.raises(AssertionError):
        assert_correct(stream_kernel(libraries.NeverSaves()), replace(GRU, **settings))


def test_a_state_that_changes_nothing_earns_no_pass(cli, tmp_path):
    x, w_x = np.random.default_rng(0).uniform(-1, 1, (2, 1, 8, 8)).astype(np.float32)
    np.savez(tmp_path / "in.npz", x=np.stack([*x, *-x]), w_x=w_x[0], w_h=0 * w_x[0])
    result = cli(f"rnn --kernel {STREAMS}:never_saves --json - --load", tmp_path / "in.npz")
    assert result.code == 3 and "the state makes no difference" in result.json["message"]


def test_an_ordinary_case_of_one_step_is_skipped():
    (case,) = suite_cases(name="gru/float/fwd/one-step")
    with pytest.raises(SkipTest, match="one block"):
        assert_correct(stream_kernel(libraries.Library()), case)


@pytest.mark.parametrize(
    "settings",
    [
        {"phase": "bwd"},
        {"reverse": True},
        {"bidirectional": True},
        {"variable_time_steps": (3, 9)},
        {"packed": True},
        {"batch_first": True},
        {"output_all_sequence": False},
        {"int8": "torch", "reset_after": True},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_what_a_stream_cannot_have_is_declined(settings):
    report = verify(stream_kernel(lambda layer, inputs: 1 / 0), replace(GRU, **settings))
    assert report.unsupported and "a stream has no" in report.message


def test_a_reused_buffer_and_a_stack_pass():
    assert_correct(
        stream_kernel(libraries.ReusesItsBuffer()), replace(GRU, cuts=(1,), num_layers=2)
    )


def test_final_states_are_judged_after_the_last_block():
    report = assert_correct(changing(lambda _, outputs: outputs), replace(GRU, cuts=(5, 4, 0)))
    assert {t.verdict for t in report.tensors if t.name == "h_last"} == {"pass"}
    report = verify(changing(lambda _, outputs: outputs | {"h_last": outputs["h"][0]}), GRU)
    assert report.verdict == "pass"  # the last block has one step
    wrong = changing(lambda _, outputs: outputs | {"h_last": outputs["h"][0]})
    assert verify(wrong, replace(GRU, cuts=(3,))).first_failure.tensor == "h_last"


def modifies(block, outputs):
    block["x"] *= 2
    return outputs


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (modifies, "changed its input x"),
        (lambda _, out: {"h": out["h"][-1:]}, "has shape (1, 2, 9); expected (2, 2, 9)"),
        (lambda _, out: {"h": out["h"].squeeze()}, "has shape (2, 9); expected (1, 2, 9)"),
        (lambda _, out: out if len(out["h"]) > 1 else {}, "not for one of 1 steps"),
        (lambda _, out: {"y": out["h"]}, "requires the outputs h"),
        (lambda _, out: out["h"], "return a dict"),
        (lambda _, out: {"h": np.ma.masked_less(out["h"], 0)}, "has a mask"),
    ],
)
def test_each_block_keeps_the_rules_of_a_call(change, words):
    report = verify(changing(change), GRU)
    assert report.verdict == "fail" and words in report.message


def test_outputs_that_come_a_block_late_fail():
    pending = []

    def late(block, outputs):
        pending.extend(outputs["h"])
        return {"h": np.array([pending.pop(0) for _ in range({2: 1, 1: 2}[len(block["x"])])])}

    assert "a block's h has shape" in verify(changing(late), replace(GRU, sequence_size=3)).message


def test_opening_has_to_return_a_function():
    assert "returned dict" in verify(stream_kernel(lambda layer, inputs: inputs), GRU).message
    with pytest.raises(BadInput, match="takes a function"):
        stream_kernel("opened")


def test_an_initial_state_is_never_ignored():
    one_row = replace(GRU, batch_size=1)
    report = verify(stream_kernel(libraries.ForAudio()), one_row)
    assert report.unsupported and report.message.endswith("it opens with --omit h0")
    assert "--omit" not in verify(stream_kernel(libraries.ForAudio()), GRU).message
    assert_correct(stream_kernel(libraries.ForAudio()), replace(one_row, omit=("h0",)))
    report = verify(stream_kernel(libraries.IgnoresItsInitialState()), GRU)
    assert report.diagnosis == ["matches if h0 is ignored"]


@pytest.mark.parametrize("flags", ["--cuts 2", "--other-stream older", "--same-weights"])
def test_the_device_refuses_a_streams_flags(cli, flags):
    for command in ("gru", "gru --compile-only", "train --cell gru"):
        result = cli(f"{command} --sequence-size 4 {flags}")
        assert result.code == 2 and "is for a stream" in result.err


def test_other_kernels_refuse_them_too(cli):
    with pytest.raises(BadInput, match="--cuts is for a kernel from stream_kernel"):
        verify(numpy_kernel.run, replace(GRU, cuts=(1,)))
    after = "--after '--sequence-size 4 --other-stream newer'"
    assert cli(f"gru --sequence-size 4 --kernel-command true {after}").code == 2


def test_senseless_and_idle_cuts_are_named():
    with pytest.raises(BadInput, match="not all of them 0"):
        replace(GRU, cuts=(0,))
    with pytest.raises(BadInput, match="--cuts is for a stream, which has no reverse"):
        verify(stream_kernel(libraries.Library()), replace(GRU, cuts=(2,), reverse=True))
    layer = replace(GRU, cuts=(5, 4, 2), same_weights=True)
    warnings = assert_correct(stream_kernel(libraries.Library()), layer).warnings
    assert [warning.split()[0] for warning in warnings] == ["--cuts", "--same-weights"]


def test_the_cuts_repeat_from_the_command_and_from_a_dump(cli, tmp_path):
    dump = tmp_path / "run.npz"
    first = cli(f"gru --sequence-size 7 --kernel {STREAMS}:never_saves --json - --dump", dump).json
    assert "--cuts '{2,1,3}'" in first["command"]
    again = cli(shlex.join([*shlex.split(first["command"])[1:], "--json", "-"])).json
    loaded = cli("gru --json - --load", dump).json
    assert first["first_failure"] == again["first_failure"] and first["first_failure"]["step"] == 2
    assert loaded["first_failure"]["step"] == 2 and loaded["diagnosis"] == first["diagnosis"]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler, cc")
def test_the_example_in_c_passes_every_scenario_of_a_stream():
    run = find_kernel(f"{ROOT}/examples/streaming_gru.py:run")
    names = [f"/fwd/{name}" for name in ("plain", "no-bias", "uneven", "empty-b", "inter", "after")]
    for case in suite_cases(cell="gru", data_type="float", name=names, options="stream"):
        if case.layer.num_layers == 1:
            assert verify(run, case).verdict == "pass", case
