"""Small TFLite models. Importing this skips the test if LiteRT is not installed."""

import numpy as np
import pytest

from rnn_harness import Layer
from rnn_harness.data.datasets import generate

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

from rnn_harness.kernels.adapters.litert_graph import (  # noqa: E402
    Graph,
    Operator,
    Tensor,
    constant,
    flatbuffer,
    packed,
)
from rnn_harness.kernels.adapters.litert_layers import graph_of  # noqa: E402

INPUTS, UNITS = 5, 8


def saved(path, graph):
    path.write_bytes(flatbuffer(graph))
    return path


def edited(model, change):
    """The bytes of a model, after a change to the schema's record of it."""
    record = schema.ModelT.InitFromPackedBuf(model)
    change(record)
    return packed(record)


def fused(steps=16, rows=1, **settings):
    """One LSTM operator, batch-first as the converter writes it."""
    settings = {"batch_first": True, "cell_clip": 2.0} | settings
    layer = Layer("lstm", steps, rows, INPUTS, UNITS, "float", **settings)
    return graph_of(layer, generate(layer, "scaled", 1))


class Builder:
    """Collects operators. An array among the operands becomes a constant."""

    def __init__(self, prefix=""):
        self.prefix, self.operators, self.count = prefix, [], 0
        self.random = np.random.default_rng(0)

    def name(self):
        self.count += 1
        return f"{self.prefix}t{self.count}"

    def tensor(self, *shape, type="float32", name=None):
        return Tensor(name or self.name(), type, shape)

    def like(self, tensor):
        return self.tensor(*tensor.shape, type=tensor.type)

    def weights(self, *shape):
        return self.random.uniform(-0.6, 0.6, shape).astype(np.float32)

    def add(self, kind, operands, results, options=None, **fields):
        operands = [
            constant(self.name(), np.asarray(each))
            if isinstance(each, np.ndarray | np.generic)
            else each
            for each in operands
        ]
        self.operators.append(Operator(kind, operands, results, options, **fields))
        return results[0] if len(results) == 1 else results

    def each(self, kind, first, *others):
        return self.add(kind, [first, *others], [self.like(first)])

    def dense(self, x, units):
        weights, result = self.weights(units, x.shape[-1]), self.tensor(x.shape[0], units)
        options = schema.FullyConnectedOptionsT()
        return self.add("FULLY_CONNECTED", [x, weights, self.weights(units)], [result], options)

    def lstm_step(self, x, h, c):
        sums = self.each("ADD", self.dense(x, 4 * UNITS), self.dense(h, 4 * UNITS))
        parts = [self.like(h) for _ in range(4)]
        i, f, g, o = self.add("SPLIT", [np.int32(1), sums], parts, schema.SplitOptionsT(4))
        i, f, o = (self.each("LOGISTIC", each) for each in (i, f, o))
        c = self.each("ADD", self.each("MUL", f, c), self.each("MUL", i, self.each("TANH", g)))
        return self.each("MUL", o, self.each("TANH", c)), c


def one_step():
    """A spelled-out LSTM whose states are inputs and outputs."""
    b = Builder()
    x, h, c = b.tensor(1, INPUTS, name="x"), *(b.tensor(1, UNITS, name=n) for n in "hc")
    new_h, new_c = b.lstm_step(x, h, c)
    new_h.name, new_c.name = "new_h", "new_c"
    return Graph([x, h, c], b.operators, [new_h, new_c])


def stateful(start=0.0):
    """The same, with its states in resource variables, as Keras writes stateful=True."""
    b, first = Builder(), Builder("first ")

    def handle(builder, name):
        options = schema.VarHandleOptionsT(b"", name)
        return builder.add("VAR_HANDLE", [], [builder.tensor(type="resource")], options)

    for name in (b"h", b"c"):
        first.add("ASSIGN_VARIABLE", [handle(first, name), np.full((1, UNITS), start, "f4")], [])
    called = {"initSubgraphIndex": [Graph([], first.operators, [])]}
    b.add("CALL_ONCE", [], [], schema.CallOnceOptionsT(), called=called)
    x, handles = b.tensor(1, INPUTS, name="x"), [handle(b, name) for name in (b"h", b"c")]
    states = b.lstm_step(x, *(b.add("READ_VARIABLE", [v], [b.tensor(1, UNITS)]) for v in handles))
    for variable, state in zip(handles, states, strict=True):
        b.add("ASSIGN_VARIABLE", [variable, state], [])
    return Graph([x], b.operators, [b.dense(states[0], 3)])


def loop(steps=6):
    """The same in a WHILE, as Keras writes a layer that returns only its last step."""
    b, test, body = Builder(), Builder("cond "), Builder("body ")
    x, zeros = b.tensor(steps, 1, INPUTS, name="x"), np.zeros((1, UNITS), "f4")
    carried = [b.tensor(type="int32"), b.tensor(1, UNITS), b.tensor(1, UNITS), b.like(x)]

    tested = list(map(test.like, carried))
    go = test.add("LESS", [tested[0], np.int32(steps)], [test.tensor(type="bool")])
    turn, h, c, xs = inputs = list(map(body.like, carried))
    step = body.add("GATHER", [xs, turn], [body.tensor(1, INPUTS)], schema.GatherOptionsT())
    outputs = [body.each("ADD", turn, np.int32(1)), *body.lstm_step(step, h, c), xs]
    called = {
        "condSubgraphIndex": [Graph(tested, test.operators, [go])],
        "bodySubgraphIndex": [Graph(inputs, body.operators, outputs)],
    }
    b.add("WHILE", [np.int32(0), zeros, zeros, x], carried, schema.WhileOptionsT(), called=called)
    return Graph([x], b.operators, [b.dense(carried[1], 3)])
