"""A forward LSTM in a few lines, and the same with a classic mistake.

rnn-harness lstm --sequence-size 8 --kernel examples/lstm.py:correct
rnn-harness lstm --sequence-size 8 --kernel examples/lstm.py:ported
"""

from typing import Any

import numpy as np

from rnn_harness import Layer

Tensors = dict[str, Any]


def lstm(layer: Layer, inputs: Tensors, order: tuple[str, ...]) -> Tensors:
    plain = (layer.phase, layer.activation, layer.recurrent_activation) == (
        "fwd",
        "tanh",
        "sigmoid",
    )
    options = layer.reverse, layer.batch_first, layer.clip, layer.cell_clip
    options += layer.coupled_gate, layer.forget_bias
    if not plain or any(options) or inputs.keys() != {"x", "w_x", "w_h", "b", "h0", "c0"}:
        raise NotImplementedError("only a plain forward LSTM")
    x, w_x, w_h, b, h, c = (
        inputs[n].astype(np.float32) for n in ("x", "w_x", "w_h", "b", "h0", "c0")
    )
    outputs = []
    for step in x:
        z = dict(zip(order, np.split(step @ w_x + h @ w_h + b, 4, axis=1), strict=True))
        i, f, o = (0.5 + 0.5 * np.tanh(z[gate] / 2) for gate in ("input", "forget", "output"))
        c = f * c + i * np.tanh(z["cell"])
        h = o * np.tanh(c)
        outputs.append(h)
    return {"h": np.stack(outputs), "h_last": h, "c_last": c}


def correct(layer: Layer, inputs: Tensors) -> Tensors:
    return lstm(layer, inputs, layer.cell_order)


def ported(layer: Layer, inputs: Tensors) -> Tensors:
    """Written against ONNX, and still assuming its gate order."""
    return lstm(layer, inputs, ("input", "output", "forget", "cell"))
