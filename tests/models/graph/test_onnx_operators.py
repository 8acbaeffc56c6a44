"""Our own evaluations of ONNX's operators, held to ONNX Runtime's."""

import pytest

pytest.importorskip("onnxruntime")

import numpy as np
import onnx
from onnx.helper import make_node

from rnn_harness.models.graph.evaluation import Evaluator
from rnn_harness.models.graph.sampling import Sampler
from rnn_harness.models.onnx.running import evaluate
from rnn_harness.models.onnx.source import open_source
from tests.support.onnx_files import (
    ROWS,
    STEPS,
    UNITS,
    WIDTH,
    cell,
    graph,
    random,
    save,
    value,
    weights,
)

IMAGE = random(2, 4, 7, 6)
KERNEL = {"w": random(4, 2, 3, 2), "b": random(4)}
SPARSE = {"group": 2, "strides": [2, 3], "dilations": [2, 1]}
STATISTICS = {name: abs(random(4, seed=seed)) for seed, name in enumerate("sbmv")}
SEQUENCE = random(STEPS, ROWS, WIDTH)
SUM = graph(
    [make_node("Add", ["a", "b"], ["c"]), make_node("Neg", ["c"], ["d"])],
    [value("a"), value("b")],
    ["c", "d"],
)
AXES = {
    f"scan_{side}_{what}": [1] for side in ("input", "output") for what in ("axes", "directions")
}
HEADS = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear", "scale": 0.3}


@pytest.mark.parametrize(
    ("node", "x", "stored"),
    [
        (make_node("Conv", "xwb", "y", pads=[1, 0, 2, 3], **SPARSE), IMAGE, KERNEL),
        (
            make_node("Conv", "xw", "y", group=2, auto_pad="SAME_LOWER", strides=[2, 1]),
            IMAGE,
            KERNEL,
        ),
        (make_node("Conv", "xw", "y", group=2, auto_pad="SAME_UPPER"), IMAGE, KERNEL),
        (
            make_node(
                "ConvTranspose", "xwb", "y", pads=[1, 0, 2, 1], output_padding=[1, 2], **SPARSE
            ),
            IMAGE,
            KERNEL,
        ),
        (make_node("BatchNormalization", "xsbmv", "y", momentum=0.9), IMAGE, STATISTICS),
        (make_node("ScatterND", "xiu", "y"), IMAGE, {"i": [[1, -1], [0, 2]], "u": random(2, 7, 6)}),
        (make_node("Softmax", "x", "y", axis=2), IMAGE, {}),
        (make_node("LogSoftmax", "x", "y"), IMAGE, {}),
        (
            make_node("Scan", "sx", "zy", body=SUM, num_scan_inputs=1, **AXES),
            SEQUENCE,
            {"s": random(STEPS, WIDTH)},
        ),
        (
            cell(inputs="x W R B n", outputs="y h c", direction="bidirectional", clip=0.3),
            SEQUENCE,
            weights(sides=2) | {"n": np.int32([5, 2])},
        ),
        (
            cell("GRU", "x W R B - s", "y h", linear_before_reset=1, direction="reverse"),
            SEQUENCE,
            weights("GRU") | {"s": random(1, ROWS, UNITS)},
        ),
        (
            make_node("LinearAttention", "xxx", "yz", domain="com.microsoft", **HEADS),
            random(2, 5, 8),
            {},
        ),
    ],
    ids=lambda each: getattr(each, "op_type", ""),
)
def test_exact_values_and_samples(node, x, stored, tmp_path):
    path = save(tmp_path / "m.onnx", [node], [value("x", x.shape)], stored, 11, outputs=node.output)
    theirs = evaluate(onnx.load(path), "", {"x": x})
    ours = Evaluator(open_source(str(path)).graph, Sampler({}, 4), {})({"x": x}).values
    for name, expected in theirs.items():
        assert len(ours[name].samples) == 5
        for sample in ours[name].samples:
            np.testing.assert_allclose(sample, expected, atol=1e-4)
