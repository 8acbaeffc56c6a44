"""ONNX Runtime's own LinearAttention kernel, which is in the domain com.microsoft.

`pip install onnx onnxruntime`. `--kernel onnxruntime` runs the standard operator instead.
"""

import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as errors

import rnn_harness

DOMAIN = "com.microsoft"


def evaluate(model, feeds):
    (node,) = model.graph.node
    if node.op_type != "LinearAttention":
        raise NotImplementedError(f"this kernel has no {node.op_type}")
    node.domain = DOMAIN
    attributes = {each.name: each for each in node.attribute}
    if "v_num_heads" in attributes:  # here the keys' heads follow from their width
        attributes["kv_num_heads"].i = attributes["v_num_heads"].i
        node.attribute.remove(attributes["v_num_heads"])
    opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid(DOMAIN, 1)]
    model = onnx.helper.make_model(model.graph, opset_imports=opsets, ir_version=10)
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString())
    except errors.NotImplemented as problem:  # it has no kernel for the type
        raise NotImplementedError(problem) from problem
    return session.run(None, feeds)


run = rnn_harness.onnx_kernel(evaluate)
