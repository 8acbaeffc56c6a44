"""Files that are cut, foreign, or lie."""

import struct
from functools import partial

import numpy as np
import pytest

from rnn_harness.spec.errors import BadInput
from tests.support.tflite_files import (
    Builder,
    Graph,
    edited,
    flatbuffer,
    fused,
    loop,
    one_step,
    schema,
    stateful,
)

# isort: split
from rnn_harness.kernels.adapters.litert_graph import quantized


@pytest.fixture
def refusal(model, tmp_path):
    def refuse(content):
        (path := tmp_path / "model.tflite").write_bytes(content)
        result = model(path)
        assert (result.code, len(result.err.splitlines())) == (2, 1)
        return result.err

    return refuse


def tensor(model, name):
    return next(t for graph in model.subgraphs for t in graph.tensors if t.name == name.encode())


def setting(name, **fields):
    return lambda model: vars(tensor(model, name)).update(fields)


def operator(at=0, **fields):
    return lambda model: vars(model.subgraphs[0].operators[at]).update(fields)


def dense(rows=1, type="float32"):
    """One FULLY_CONNECTED, behind a quantiser if it is an integer one."""
    b = Builder()
    x = b.tensor(1, 5, name="x")
    y = b.dense(x if type == "float32" else b.each("QUANTIZE", x), 3)
    graph, y.name = Graph([x], b.operators, [y]), "y"
    x.signature, y.signature = ((rows, 5), (rows, 3)) if rows < 0 else ((), ())
    for each in (*b.operators[-1].operands[:1], y) if type != "float32" else ():
        each.type, each.quantization = type, quantized(0.1)
    return graph


def without_operand(at):
    def change(model):
        lstm = model.subgraphs[0].operators[0]
        lstm.inputs = [-1 if place == at else each for place, each in enumerate(lstm.inputs)]

    return change


@pytest.mark.parametrize(
    ("build", "change", "words"),
    [
        (fused, setting("w_x cell", shape=[8, 6]), "160 bytes for float32 (8, 6)"),
        (fused, setting("w_x cell", shape=[5, 8]), "has shape (5, 8), not (8, 5)"),
        (fused, setting("x", shape=[1, 16, 7]), "x has shape (1, 16, 7), not (1, 16, 5)"),
        (fused, setting("x", shape=[1, 2**30, 5]), "over 268,435,456 elements"),
        (fused, setting("x", shape=[1, -16, 5]), "x has shape (1, -16, 5)"),
        (fused, setting("x", shapeSignature=[1, 3, 5]), "but signature"),
        (fused, setting("y", shape=[1, 17, 8]), "y has shape (1, 17, 8)"),
        (fused, setting("c", shape=[2, 8]), "c has shape (2, 8)"),
        (fused, setting("b cell", buffer=999), "buffer 999"),
        (fused, setting("b cell", buffer=0), "has no value"),
        (fused, setting("x", type=99), "type 99"),
        (fused, operator(opcodeIndex=7), "operator code 7"),
        (fused, operator(outputs=[-2]), "tensor -2"),
        (fused, operator(outputs=[0]), "x gets two values"),
        (fused, without_operand(6), "w_h of the gate forget is missing"),
        (fused, lambda m: vars(m.buffers[1]).update(offset=64, size=2**40), "points outside"),
        (one_step, setting("x", shape=[1, 7]), "FULLY_CONNECTED cannot take x (1, 7)"),
        (one_step, setting("c", shape=[1, 9]), "MUL cannot take"),
        (one_step, setting("new_h", shape=[2, 8]), "where MUL has (1, 8)"),
        (one_step, operator(3, builtinOptions=schema.SplitOptionsT(0)), "SPLIT has the wrong"),
        (stateful, setting("t4", shape=[3, 8]), "has shape"),
        (stateful, setting("first t2", shape=[8, 1]), "has shape"),
        (partial(dense, type="int8"), setting("y", shape=[1, 4]), "FULLY_CONNECTED has (1, 3)"),
        (partial(dense, type="int8"), setting("x", shape=[1, 4]), "QUANTIZE has (1, 4)"),
        (partial(dense, -1), setting("y", shape=[1, 4], shapeSignature=[-1, 4]), "has (-1, 3)"),
        (loop, setting("t3", shape=[1, 9]), "where WHILE has (1, 8)"),
        (loop, setting("cond t2", shape=[1, 9]), "where WHILE has (1, 8)"),
        (loop, setting("body t5", shape=[1, 10]), "where GATHER has (1, 5)"),
        (loop, setting("cond t5", type=0), "no bool"),
        (loop, setting("x", shape=[7, 1, 5]), "where WHILE has (7, 1, 5)"),
        (loop, operator(builtinOptions=schema.WhileOptionsT(1, 0)), "calls itself"),
        (loop, operator(builtinOptions=schema.WhileOptionsT(1, 1)), "WHILE has the wrong number"),
        (loop, operator(builtinOptions=schema.WhileOptionsT(1, 9)), "graph 9"),
    ],
)
def test_a_lie_is_named(refusal, build, change, words):
    assert words in refusal(edited(flatbuffer(build()), change))


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "not a TFLite model"), (b"version https://git-lfs.github.com/spec/v1", "Git LFS")],
)
def test_a_foreign_file_is_refused(refusal, content, words):
    assert words in refusal(content)


def test_a_file_without_a_recurrence_lists_its_operators(refusal):
    b = Builder()
    y = b.dense(x := b.tensor(1, 5), 3)
    assert "it has 1 FULLY_CONNECTED" in refusal(flatbuffer(Graph([x], b.operators, [y])))


def test_parts_that_share_their_bytes_cannot_multiply_the_work(refusal):
    def repeat(model):
        first, packs = model.subgraphs[0].tensors[0], {}
        first.name, pack = b"x" * 10_000, first.Pack
        first.Pack = lambda builder: packs.get(0) or packs.setdefault(0, pack(builder))
        model.subgraphs[0].tensors += [first] * 100

    assert "more than its bytes can hold" in refusal(edited(flatbuffer(fused()), repeat))


def test_weights_may_follow_the_flatbuffer(model, tmp_path):
    def move(record):
        moved.append(record.buffers[1].data)
        record.buffers[1] = schema.BufferT(None, 10_000, moved[0].size)

    moved, path = [], tmp_path / "any.name"
    path.write_bytes(edited(flatbuffer(fused()), move).ljust(10_000) + moved[0].tobytes())
    assert model(path).code == 0


@pytest.mark.parametrize("build", [lambda: fused(int8="full"), loop, stateful])
def test_damage_anywhere_is_bad_input_or_harmless(tmp_path, build):
    from rnn_harness.models.tflite.source import open_source

    whole, path, random = flatbuffer(build()), tmp_path / "model.tflite", np.random.default_rng(0)
    for end in range(0, len(whole) - 32, 199):
        path.write_bytes(whole[:end])
        with pytest.raises(BadInput):
            open_source(str(path))
    refused = 0
    for at in random.integers(0, len(whole) // 4, 40) * 4:
        word = struct.pack("<i", random.choice([-1, 0, 3, 2**31 - 1]))
        path.write_bytes(whole[:at] + word + whole[at + 4 :])
        try:
            open_source(str(path))
        except BadInput:
            refused += 1
    assert refused
