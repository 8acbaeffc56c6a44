"""Small ONNX files, in the forms that exporters write."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

STEPS, ROWS, WIDTH, UNITS = 5, 2, 3, 4
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def value(name, shape=None, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


X = value("x", ["steps", "rows", WIDTH])
FLAG = value("flag", [], TensorProto.BOOL)


def weights(operator="LSTM", sides=1):
    rows = GATES[operator] * UNITS
    shapes = {"W": (rows, WIDTH), "R": (rows, UNITS), "B": (2 * rows,)}
    return {name: random(sides, *shape) for name, shape in shapes.items()}


def cell(operator="LSTM", inputs="x W R B", outputs="y", name="cell", **attributes):
    """A dash stands for an input or output that is left out."""
    operands, results = ([n.strip("-") for n in names.split()] for names in (inputs, outputs))
    return make_node(operator, operands, results, name, **{"hidden_size": UNITS} | attributes)


def graph(nodes, inputs=(), outputs=("y",), stored=None):
    return helper.make_graph(
        nodes,
        "graph",
        inputs,
        [value(each) if isinstance(each, str) else each for each in outputs],
        [numpy_helper.from_array(np.asarray(a), name) for name, a in (stored or {}).items()],
    )


def branches(then, otherwise, output="y"):
    """Each is a node, whose first output is the If's."""
    made = [graph([node], outputs=node.output[:1]) for node in (then, otherwise)]
    return make_node("If", ["flag"], [output], then_branch=made[0], else_branch=made[1])


def save(path, nodes, inputs=(X,), stored=None, opset=17, functions=(), outputs=("y",), **how):
    domains = {node.domain for node in nodes} - {""}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(d, 1) for d in domains)]
    main = graph(nodes, inputs, outputs, weights() if stored is None else stored)
    version = 3 if opset < 9 else 10
    model = helper.make_model(main, opset_imports=opsets, functions=functions, ir_version=version)
    onnx.save(model, path, **how)
    return path
