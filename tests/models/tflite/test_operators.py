"""The float64 operators, each against LiteRT's own."""

import numpy as np
import pytest

from tests.support.tflite_files import Builder, Graph, schema

# isort: split
from rnn_harness.kernels.adapters.litert_graph import quantized
from rnn_harness.kernels.adapters.litert_kernel import Session, reference
from rnn_harness.models.tflite.operators import _TABLE, evaluator

RANDOM = np.random.default_rng(0)
SAME, VALID = schema.Padding.SAME, schema.Padding.VALID


def floats(*shape):
    return RANDOM.uniform(-8, 8, shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int32)


def options(table, **fields):
    return getattr(schema, f"{table}OptionsT")(**fields)


X, ROW, IMAGE, AXIS = floats(2, 3, 4), floats(4), floats(2, 7, 6, 2), np.array(-1, np.int32)
WINDOW = {"strideH": 2, "strideW": 1}
POOL = options("Pool2D", padding=SAME, filterHeight=2, filterWidth=4, **WINDOW)
UNARY = "NEG ABS SQUARE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 LOGISTIC TANH EXP ELU HARD_SWISH"
BINARY = "ADD SUB MUL DIV SQUARED_DIFFERENCE MAXIMUM MINIMUM PRELU"
ORDERS = "LESS LESS_EQUAL EQUAL GREATER GREATER_EQUAL NOT_EQUAL"
CASES = [
    *((kind, [X], None) for kind in (*UNARY.split(), "LOG_SOFTMAX", "ZEROS_LIKE")),
    *((kind, [abs(X)], None) for kind in ("SQRT", "RSQRT", "LOG")),
    *((kind, [X, ROW], None) for kind in BINARY.split()),
    *((kind, [X.round(), X[0].round()], None) for kind in ORDERS.split()),
    *((kind, [X > 0, ROW > 0], None) for kind in ("LOGICAL_AND", "LOGICAL_OR")),
    *(
        (kind, [X, ints(-1, 0)], options("Reducer", keepDims=kind == "SUM"))
        for kind in ("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN")
    ),
    *((kind, [X > -3, AXIS], options("Reducer")) for kind in ("REDUCE_ANY", "REDUCE_ALL")),
    *((kind, [IMAGE], POOL) for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D")),
    ("DIV", [ints(7, -7), ints(2, 2)], None),
    ("POW", [abs(X), ROW / 4], None),
    ("LOGICAL_NOT", [X > 0], None),
    ("LEAKY_RELU", [X], options("LeakyRelu", alpha=0.25)),
    *(("GELU", [X / 2], options("Gelu", approximate=each)) for each in (False, True)),
    ("SOFTMAX", [X], options("Softmax", beta=0.5)),
    ("SHAPE", [X], options("Shape", outType=schema.TensorType.INT32)),
    ("CAST", [X > 0], None),
    ("DEQUANTIZE", [X.astype(np.float16)], None),
    ("DEQUANTIZE", [(9 * X).astype(np.int8)], None),
    ("TRANSPOSE", [X, ints(2, 0, 1)], None),
    ("SLICE", [X, ints(0, 1, 1), ints(-1, 1, 2)], None),
    ("TILE", [X, ints(1, 2, 3)], None),
    ("PAD", [X, ints((0, 0), (1, 2), (0, 1))], None),
    ("PADV2", [X, ints((0, 0), (1, 2), (0, 1)), floats(1)], None),
    ("EXPAND_DIMS", [X, AXIS], None),
    ("REVERSE_V2", [X, ints(1)], None),
    ("EMBEDDING_LOOKUP", [ints(1, 0, 1), X], None),
    ("BROADCAST_TO", [ROW, ints(3, 4)], None),
    ("FILL", [ints(2, 3), floats()], None),
    ("SELECT", [np.array([True, False]), X, -X], None),
    ("SELECT_V2", [ROW > 0, X, ROW], None),
    ("DYNAMIC_UPDATE_SLICE", [X, floats(1, 2, 4), ints(1, 5, 0)], None),
    ("RESHAPE", [X, ints(-1, 6)], None),
    ("RESHAPE", [X], options("Reshape", newShape=[4, 6])),
    ("SQUEEZE", [floats(1, 3, 1)], options("Squeeze", squeezeDims=[-1])),
    ("GATHER", [X, ints(2, 0)], options("Gather", axis=1)),
    ("CONCATENATION", [X, -X], options("Concatenation", axis=-2)),
    ("PACK", [X, -X], options("Pack", valuesCount=2, axis=-1)),
    ("UNPACK", [X], options("Unpack", num=3, axis=1)),
    ("SPLIT", [AXIS, X], options("Split", numSplits=2)),
    ("SPLIT_V", [X, ints(-1, 1), AXIS], options("SplitV", numSplits=2)),
    *(
        (
            "STRIDED_SLICE",
            [X, ints(1, -1, 1), ints(2, 0, 3), ints(1, -1, 2)],
            options("StridedSlice", **masks),
        )
        for masks in (
            {"shrinkAxisMask": 1, "endMask": 2, "beginMask": 4},
            {"ellipsisMask": 1, "newAxisMask": 2},
        )
    ),
    ("FULLY_CONNECTED", [X, floats(5, 6), None], options("FullyConnected")),
    ("FULLY_CONNECTED", [X, floats(5, 4), floats(5)], options("FullyConnected", keepNumDims=True)),
    ("BATCH_MATMUL", [X, floats(5, 3)], options("BatchMatMul", adjX=True, adjY=True)),
    ("CONV_2D", [IMAGE, floats(3, 2, 4, 2), floats(3)], options("Conv2D", padding=SAME, **WINDOW)),
    (
        "DEPTHWISE_CONV_2D",
        [IMAGE, floats(1, 2, 3, 4), floats(4)],
        options("DepthwiseConv2D", padding=VALID, depthMultiplier=2, dilationWFactor=2, **WINDOW),
    ),
]


def test_every_operator_has_a_case():
    assert {kind for kind, _, _ in CASES} == _TABLE.keys()


@pytest.mark.parametrize(("kind", "operands", "settings"), CASES, ids=[each[0] for each in CASES])
def test_an_operator_agrees_with_litert(kind, operands, settings):
    b, count = Builder(), getattr(settings, "num", getattr(settings, "numSplits", 1))
    b.add(kind, operands, [b.tensor() for _ in range(count)], settings)
    (operator,) = b.operators
    operator.version = 2 if kind == "BROADCAST_TO" else 1
    if operands[0].dtype == np.int8:
        operator.inputs[0].quantization = quantized(0.5, 3)
    wide = [a.astype(float) if a is not None and a.dtype.kind == "f" else a for a in operands]
    ours = evaluator(operator).compute(*wide)
    for tensor, result in zip(operator.outputs, ours, strict=True):
        tensor.type, tensor.shape = result.dtype.name.replace("float64", "float32"), result.shape
    names = [each.name for each in operator.outputs]
    theirs = Session(reference, Graph([], [operator], operator.outputs)).run({}, names)
    for name, result in zip(names, ours, strict=True):
        assert theirs[name].shape == result.shape
        assert np.allclose(theirs[name], result, rtol=1e-4, atol=1e-4)
