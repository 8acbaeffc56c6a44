"""Runtimes for whole graphs: ONNX Runtime on a model that is first changed, rightly or wrongly."""

from functools import lru_cache

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, shape_inference

import rnn_harness
from benchmarks.graph_models import graphs_of, nodes_of
from rnn_harness.kernels.adapters.onnx_runtimes import runtime

PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "GRU", "LSTM")
_TYPES = ("half", "bfloat16")


def rewriting(*changes):
    """A kernel that applies these functions to each model, once."""

    @lru_cache(maxsize=1)
    def rewritten(content):
        model = onnx.load_model_from_string(content)
        for change in changes:
            change(model)
        return model

    return rnn_harness.onnx_kernel(
        lambda model, feeds: runtime.evaluate(rewritten(model.SerializeToString()), feeds)
    )


def computing_in(data_type, only=None, results=True):
    """Rounds the float operands, and perhaps results, of every operator or of `only` these."""

    def change(model):
        typed = list(graphs_of(shape_inference.infer_shapes(model).graph))
        floats = {t.name for g in typed for t in g.initializer if t.data_type == TensorProto.FLOAT}
        values = (value for g in typed for value in (*g.input, *g.value_info, *g.output))
        floats |= {v.name for v in values if v.type.tensor_type.elem_type == TensorProto.FLOAT}
        numbers = iter(range(10**9))

        model.graph.initializer.append(numpy_helper.from_array(np.float32(2**16 + 1), "splitter"))

        def rounding(source, result):
            one, other = (f"narrow {next(numbers)}" for _ in range(2))
            if data_type == "half":
                yield helper.make_node("Cast", [source], [one], to=TensorProto.FLOAT16)
                yield helper.make_node("Cast", [one], [result], to=TensorProto.FLOAT)
            else:  # Veltkamp's split, since older operator sets have no bfloat16
                yield helper.make_node("Mul", [source, "splitter"], [one])
                yield helper.make_node("Sub", [one, source], [other])
                yield helper.make_node("Sub", [one, other], [result])

        for graph in reversed(list(graphs_of(model.graph))):
            nodes = []
            for node in graph.node:
                after, chosen = [], node.op_type in (only or [node.op_type])
                for at, name in enumerate(node.input):
                    if chosen and name in floats:
                        node.input[at] = f"operand {next(numbers)}"
                        nodes += rounding(name, node.input[at])
                for at, name in enumerate(node.output):
                    if chosen and results and name in floats:
                        node.output[at] = f"result {next(numbers)}"
                        after += rounding(node.output[at], name)
                nodes += [node, *after]
            del graph.node[:]
            graph.node.extend(nodes)

    return change


def hard_sigmoids(model):
    for node in nodes_of(model.graph):
        if node.op_type == "Sigmoid":
            node.op_type = "HardSigmoid"


def _scaled_result(kinds, factor):
    """The first operator of these kinds is off by a factor."""

    def change(model):
        for graph in graphs_of(model.graph):
            for at, node in enumerate(graph.node):
                if node.op_type in kinds:
                    place = max(at for at, name in enumerate(node.output) if name)
                    name, node.output[place] = node.output[place], "unscaled"
                    graph.node.insert(at + 1, helper.make_node("Mul", ["unscaled", "by"], [name]))
                    model.graph.initializer.append(
                        numpy_helper.from_array(np.float32(factor), "by")
                    )
                    return

    return change


def forgetting(model):
    """Every state, a loop's too, is read as zero. Each has a later value with a longer name."""
    graphs = list(graphs_of(model.graph))
    outputs = {value.name for graph in graphs for value in graph.output}
    for graph in graphs:
        for name in (value.name for value in graph.input if f"{value.name}_out" in outputs):
            for node in nodes_of(graph):
                node.input[:] = [f"no {name}" if each == name else each for each in node.input]
            graph.node.insert(0, helper.make_node("Sub", [name, name], [f"no {name}"]))


def one_element_off(model, feeds):
    """By a hundredth, in the last output of the model's own."""
    results = runtime.evaluate(model, feeds)
    own = [at for at, each in enumerate(model.graph.output) if "rnn-harness" not in each.name]
    results[own[-1]].flat[-1] += 0.01
    return results


half, bfloat16 = (rewriting(computing_in(name)) for name in _TYPES)
half_products, bfloat16_products = (rewriting(computing_in(name, PRODUCTS)) for name in _TYPES)

hard_sigmoid = rewriting(hard_sigmoids)
forgets = rewriting(forgetting)
product_slightly_off = rewriting(_scaled_result(PRODUCTS, 1.001))
one_element = rnn_harness.onnx_kernel(one_element_off)
half_hard_sigmoid = rewriting(hard_sigmoids, computing_in("half"))
half_product_off = rewriting(_scaled_result(PRODUCTS, 1.03), computing_in("half"))
bfloat16_hard_sigmoid = rewriting(hard_sigmoids, computing_in("bfloat16"))
bfloat16_forgets = rewriting(forgetting, computing_in("bfloat16"))
