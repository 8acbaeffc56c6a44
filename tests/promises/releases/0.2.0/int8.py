"""A dynamic int8 LSTM with ONNX Runtime's quantiser, and the same with a classic mistake.

rnn-harness lstm --sequence-size 8 --int8 onnxruntime --kernel examples/int8.py:correct
rnn-harness lstm --sequence-size 8 --int8 onnxruntime --weight-scales channel \\
    --kernel examples/int8.py:one_scale
"""

from typing import Any

import numpy as np

from rnn_harness import Layer

Tensors = dict[str, Any]
_MATRICES = {f"{w}{part}" for w in ("w_x", "w_h") for part in ("", "_scale", "_zero_point")}


def product(values: Any, inputs: Tensors, name: str) -> Any:
    """Quantises the values over their own range, and multiplies in integers."""
    low, high = values.min(initial=0), values.max(initial=0)
    scale = (high - low) / np.float32(255) or np.float32(1)
    zero_point = np.rint(-low / scale)
    unsigned = np.clip(np.rint(values / scale) + zero_point, 0, 255)
    weights = inputs[name].astype(np.int32) - inputs[f"{name}_zero_point"]
    sums = (unsigned - zero_point).astype(np.int32) @ weights
    return sums.astype(np.float32) * (scale * inputs[f"{name}_scale"])


def correct(layer: Layer, inputs: Tensors) -> Tensors:
    kind = layer.int8, layer.activation, layer.recurrent_activation
    options = layer.reverse, layer.batch_first, layer.clip, layer.cell_clip
    options += layer.coupled_gate, layer.forget_bias
    plain = kind == ("onnxruntime", "tanh", "sigmoid") and not any(options)
    if not plain or inputs.keys() - {"b_h"} != {"x", "b", "h0", "c0", *_MATRICES}:
        raise NotImplementedError("only a plain LSTM with --int8 onnxruntime")
    h, c, outputs = inputs["h0"], inputs["c0"], []
    bias = inputs["b"] + inputs.get("b_h", 0)  # a model file's node has two
    for xw in product(inputs["x"], inputs, "w_x"):
        blocks = np.split(xw + product(h, inputs, "w_h") + bias, 4, axis=1)
        z = dict(zip(layer.cell_order, blocks, strict=True))
        i, f, o = (0.5 + 0.5 * np.tanh(z[gate] / 2) for gate in ("input", "forget", "output"))
        c = f * c + i * np.tanh(z["cell"])
        h = o * np.tanh(c)
        outputs.append(h)
    return {"h": np.stack(outputs), "h_last": h, "c_last": c}


def one_scale(layer: Layer, inputs: Tensors) -> Tensors:
    """Written when each matrix had one scale, and still reading only the first."""
    return correct(layer, inputs | {n: inputs[n][0] for n in inputs if n.endswith("_scale")})
