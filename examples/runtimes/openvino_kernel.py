"""OpenVINO's CPU plugin. `pip install onnx`, and `pip install --no-deps openvino`."""

from functools import cache, lru_cache

import openvino

import rnn_harness

# What it says of a model that it does not support. Any other error is no refusal.
REFUSALS = ("Unsupported activation function", "Unknown activation function", "No conversion rule")
HINTS = {"half": "f16", "float16": "f16", "bfloat16": "bf16"}


def precision(model, feeds):
    """The case's type. Left to itself, OpenVINO computes float in bfloat16 on a CPU that has it."""
    declared = [each.value for each in model.metadata_props if each.key == "rnn_harness.data_type"]
    names = declared or [array.dtype.name for array in feeds.values()]
    return next((HINTS[name] for name in names if name in HINTS), "f32")


@lru_cache(maxsize=1)  # a stream brings the same model with every frame
def compiled(content, hint):
    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": hint, "INFERENCE_NUM_THREADS": 1}
    made = core.compile_model(core.read_model(content), "CPU", settings)
    if (used := made.get_property("INFERENCE_PRECISION_HINT").get_type_name()) != hint:
        say_once(f"This CPU has no {hint}, so OpenVINO computes in {used}.")
    return made


say_once = cache(print)


def infer(model, feeds):
    made = compiled(model.SerializeToString(), precision(model, feeds))
    narrow = {name: a for name, a in feeds.items() if a.dtype.name == "bfloat16"}
    # Its Python API passes the bits of a bfloat16 in a float16, both ways.
    bits = {
        name: openvino.Tensor(a.view("float16"), a.shape, openvino.Type.bf16)
        for name, a in narrow.items()
    }
    dtype = next((a.dtype for a in narrow.values()), None)
    return [
        result.view(dtype) if port.element_type == openvino.Type.bf16 else result
        for port, result in zip(made.outputs, made(feeds | bits).to_tuple(), strict=True)
    ]


def evaluate(model, feeds):
    try:
        return infer(model, feeds)
    except RuntimeError as problem:
        if any(refusal in str(problem) for refusal in REFUSALS):
            raise NotImplementedError(problem) from problem
        raise


run = rnn_harness.onnx_kernel(evaluate)
