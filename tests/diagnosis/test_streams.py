"""A stream's mistakes are named, and only where they hold."""

from dataclasses import replace

import pytest

from benchmarks import stream_kernels as libraries
from benchmarks.streams import OF_A_STREAM
from examples import numpy_kernel
from rnn_harness import Layer, stream_kernel, verify

LSTM = Layer("lstm", 5, 2, 7, 9, "half")
ATTENTION = Layer("linear-attention", 5, 2, key_size=8, value_size=6, data_type="float")
STATELESS = {"omit": ("h0", "c0")}


def diagnosis(library, layer):
    report = verify(stream_kernel(library), layer)
    assert report.verdict == "fail"
    return [line for line in report.diagnosis if any(words in line for words in OF_A_STREAM)]


@pytest.mark.parametrize(
    ("library", "layer", "settings"),
    [
        (libraries.NeverSaves, LSTM, {"num_layers": 2}),
        (libraries.NeverSaves, ATTENTION, {"omit": ("s0",)}),
        (libraries.ClearsItsState, LSTM, {}),
        (libraries.ResetsWhenEmpty, LSTM, {"cuts": (2, 0, 3)}),
        # On so few steps, each of these looks like another mistake.
        (libraries.SavesTheFirstFrame, LSTM, {"sequence_size": 3}),
        (libraries.SavesAFrameEarly, LSTM, {"cuts": (1,)}),
        (libraries.SavesOnlyBlocks, LSTM, {"cuts": (1,)}),
        (libraries.SavesOnlySteps, LSTM, {"sequence_size": 3}),
        (libraries.SharesItsState, ATTENTION, {"other_stream": "newer"}),
        (libraries.SharesItsWeights, LSTM, {"other_stream": "newer"}),
        (libraries.StateInTheModel, LSTM, {"other_stream": "newer", "same_weights": True}),
        (libraries.NeverResets, LSTM, STATELESS),  # from the first data set
        (libraries.NeverResets, LSTM, STATELESS | {"other_stream": "older"}),
        (libraries.NeverResets, ATTENTION, {"other_stream": "closed", "omit": ("s0",)}),
    ],
)
def test_each_mistake_is_named_alone(library, layer, settings):
    (line,) = diagnosis(library(), replace(layer, **settings))
    assert libraries.FAULTY[library] in line


def test_the_line_says_what_is_lost_or_shared():
    assert "(c) is lost" in diagnosis(libraries.SavesOnlyItsFirstState(), LSTM)[0]
    (line,) = diagnosis(libraries.AllStatic(), replace(LSTM, other_stream="newer"))
    assert line.endswith("(h, c) is shared between streams, and so are the weights")


class SavesInHalf(libraries.Library):
    def save(self, stream, block, finals):
        stream["state"] = {n: a.astype("float16").astype(a.dtype) for n, a in finals.items()}


def test_a_state_that_is_saved_in_half_is_no_near_miss():
    report = verify(stream_kernel(SavesInHalf()), replace(LSTM, data_type="float"))
    assert report.diagnosis == ["matches if the state (h, c) is narrowed to half between calls"]


class StaticAndNeverReset(libraries.Library):
    def open(self, stream):
        stream["state"] = self.static(stream)


def test_one_static_state_is_shared_or_left_over_as_the_case_shows():
    layer = Layer("rnn", 2, 1, 4, 4, "float", omit=("h0",))
    assert "left over" in diagnosis(StaticAndNeverReset(), layer)[0]
    (line,) = diagnosis(StaticAndNeverReset(), replace(layer, other_stream="newer"))
    assert "shared between streams" in line


def without_feedback(layer, inputs):
    return numpy_kernel.run(layer, inputs | {"w_h": 0 * inputs["w_h"]})


class AlmostClears(libraries.Library):
    def save(self, stream, block, finals):
        stream["state"] = {name: state / 30 for name, state in finals.items()}


class LosesALongBlock(libraries.Library):
    def save(self, stream, block, finals):
        super().save(stream, block, finals if libraries.steps_in(block) < 8 else {})


@pytest.mark.parametrize(
    ("library", "layer"),
    [
        (LosesALongBlock(), replace(LSTM, sequence_size=9, cuts=(8,))),
        (AlmostClears(), replace(LSTM, data_type="float")),
        (libraries.IgnoresItsInitialState(), replace(LSTM, other_stream="newer", cuts=(5,))),
        # On single steps alone, this is the same as a lost state.
        (libraries.Library(without_feedback), Layer("rnn", 5, 2, 7, 9, cuts=(1,), omit=("h0",))),
    ],
)
def test_other_mistakes_are_not_taken_for_a_streams(library, layer):
    assert diagnosis(library, layer) == []
