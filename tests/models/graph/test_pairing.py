"""Which states are found, from names, shapes and dataflow alone."""

import pytest

pytest.importorskip("onnxruntime")

import numpy as np
import onnx

from benchmarks import graph_models as models
from benchmarks.graph_models import GRU, LSTM, UNITS, WIDTH, matrices, model, nodes_of
from rnn_harness.models.graph.recurrence import find_recurrence
from rnn_harness.models.onnx.source import open_source
from rnn_harness.spec.errors import BadInput

ALIKE = "float[1,O] x, float[1,O] h, float[1,O] c"


@pytest.fixture
def found(tmp_path):
    def find(made, *stated):
        onnx.save(made, tmp_path / "m.onnx")
        return find_recurrence(open_source(str(tmp_path / "m.onnx")).graph, stated)

    return find


def nameless(made):
    """The model with inputs and outputs that are only numbered, and their old names."""
    ports = (*made.graph.input, *made.graph.output)
    names = {port.name: str(number) for number, port in enumerate(ports)}
    for node in nodes_of(made.graph):
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for port in ports:
        port.name = names[port.name]
    return made, {number: name for name, number in names.items()}


def with_ports(inputs, outputs, body, **weights):
    return model(f"({inputs}) => ({outputs}) {{{body}}}", **weights)


def state_first():
    made = models.enhancer()
    made.graph.input.append(made.graph.input.pop(0))
    return made


def last_frame():
    """The state is a copy of the frame, and the result has that shape too."""
    body = "j = Concat <axis=1> (x, old)  y = MatMul(j, W)  old_out = Identity(x)"
    ports = "float[1,I] x, float[1,I] old", "float[1,I] y, float[1,I] old_out"
    return with_ports(*ports, body, W=(2 * WIDTH, WIDTH))


def fused_lstm():
    inputs = "float[1,1,I] x, float[1,1,O] c, float[1,1,O] h"
    body = "all, h_out, c_out = LSTM <hidden_size=O> (x, W, R, , , h, c)"
    shapes = {"W": (1, 4 * UNITS, WIDTH), "R": (1, 4 * UNITS, UNITS)}
    return with_ports(inputs, "float[1,1,O] h_out, float[1,1,O] c_out", body, **shapes)


@pytest.mark.parametrize(
    "make",
    [
        *(each for each in models.MODELS if each not in (models.loop, models.scan)),
        state_first,
        last_frame,
        fused_lstm,
    ],
)
def test_the_dataflow_pairs_states_that_have_no_names(make, found):
    made, names = nameless(make())
    pairs, doubts = found(made).pairing
    expected = {name: name.removesuffix("_out") for name in names.values() if "_out" in name}
    assert {names[o]: names[i] for o, i in pairs.items()} == expected
    assert bool(doubts) == (make in (state_first, models.fused_then_spelled_out))


def test_a_frame_of_the_states_shape_is_a_doubt_that_names_or_a_flag_settle(found):
    def make():
        return with_ports(ALIKE, "float[1,O] c_out, float[1,O] h_out", LSTM, **matrices(4, UNITS))

    assert found(make()).pairing == ({"h_out": "h", "c_out": "c"}, [])
    pairs, (doubt,) = found(nameless(make())[0]).pairing
    assert (pairs, doubt.subject, doubt.details) == ({"4": "1", "3": "2"}, "4", {"input": "0"})
    assert found(make(), "h_out=x").pairing == ({"h_out": "x"}, [])
    assert not found(make(), "none").states


def test_a_frame_is_no_state_even_if_its_names_match(found):
    body = f"x = Identity(audio_in)  {GRU}  y = MatMul(h_out, D)  audio_out = Add(x, y)"
    inputs = "float[1,I] audio_in, float[1,O] h, float[1,3] speaker"
    outputs = "float[1,I] audio_out, float[1,O] h_out"
    made = with_ports(inputs, outputs, body, **matrices(3), D=(UNITS, WIDTH))
    assert found(made).pairing.pairs == {"h_out": "h"}


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[1,O] x_in", "z = MatMul(x_in, R)  x_out = Tanh(z)"),
        ("float[1,O] a, float[1,O] b", "z = MatMul(a, R)  x_out = Mul(z, b)"),
        ("float[1,O] a, float[1,O] b", "y = MatMul(a, R)  z = MatMul(b, R)  x_out = Mul(y, z)"),
        ("float[1,O] a, float[1,I] b", "z = MatMul(b, W)  y = Add(a, z)  x_out = Tanh(y)"),
        ("float[1,O] a, float[1,O] x_in", "x_out = Add(x_in, a)"),
    ],
)
def test_a_feed_forward_model_or_a_total_has_no_state(inputs, body, found):
    recurrence = found(with_ports(inputs, "float[1,O] x_out", body, **matrices(1)))
    assert (recurrence.states, recurrence.pairing.pairs) == ([], {})


def test_an_open_axis_is_not_taken_for_any_size(found):
    body = "z = MatMul(style, R)  y = Mul(z, x)  audio = Unknown(y)".replace("Un", "own.Un")
    made = with_ports("float[1,1] x, float[1,O] style", "float[1,T] audio", body, **matrices(1))
    assert not found(made).states


def test_a_counter_is_fed_back_and_is_no_recurrence(found):
    inputs = "float[1,I] x, float[1,O] h, int64 offset"
    body = f"{GRU} new_offset = Add(offset, one)"
    made = with_ports(inputs, "float[1,O] h_out, int64 new_offset", body, **matrices(3), one=1)
    recurrence = found(made)
    assert recurrence.pairing.pairs == {"h_out": "h", "new_offset": "offset"}
    assert [state.old for state in recurrence.states] == ["h"]


def test_only_the_state_counts_among_what_a_loop_carries(found):
    assert [state.old for state in found(models.loop()).states] == ["h"]
    totals = model(
        """(float[T,O] xs) => (float[O] total) {
            total = Scan(zeros, xs) <num_scan_inputs=1, body=b (float[O] so_far, float[O] x)
            => (float[O] more) { y = Tanh(x)  more = Add(so_far, y) }>
        }""",
        zeros=np.zeros(UNITS, "f"),
    )
    assert not found(totals).states


def test_a_cell_is_told_from_a_cache_and_from_a_fused_node(found):
    kinds = [found(make()) for make in (models.gru, models.convolution_cache, fused_lstm)]
    assert [(bool(each.cells), each.spelled_out) for each in kinds] == [
        (True, True),
        (False, True),
        (False, False),
    ]


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        (["h=h_out"], "the model returns h_out, c_out, and takes x, h, c"),
        (["h_out=x"], r"h_out \(float32, shape \(N, 8\)\) cannot feed x"),
        (["h_out=h", "c_out=h"], "names h twice"),
    ],
)
def test_pairs_that_cannot_be(stated, words, found):
    with pytest.raises(BadInput, match=words):
        found(models.lstm(), *stated)
