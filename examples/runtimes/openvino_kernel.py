"""OpenVINO's CPU plugin. `pip install onnx`, and `pip install --no-deps openvino`."""

import openvino

import rnn_harness

# What it says of a model that it does not support. Any other error is no refusal.
REFUSALS = ("Unsupported activation function", "Unknown activation function", "No conversion rule")


def infer(model, feeds):
    core = openvino.Core()
    # Left to itself, it computes float in bfloat16 on a CPU that has it.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
    dtype = feeds["X"].dtype
    if dtype.name != "bfloat16":
        return compiled(feeds).to_tuple()
    # Its Python API passes the bits of a bfloat16 in a float16, both ways.
    bits = {
        name: openvino.Tensor(a.view("float16"), a.shape, openvino.Type.bf16)
        if a.dtype == dtype
        else a
        for name, a in feeds.items()
    }
    return [result.view(dtype) for result in compiled(bits).to_tuple()]


def evaluate(model, feeds):
    try:
        return infer(model, feeds)
    except RuntimeError as problem:
        if any(refusal in str(problem) for refusal in REFUSALS):
            raise NotImplementedError(problem) from problem
        raise


run = rnn_harness.onnx_kernel(evaluate)
