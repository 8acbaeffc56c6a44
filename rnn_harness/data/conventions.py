"""How other runtimes lay a cell out. A cell that is not here is one that they lack."""

from collections.abc import Sequence

import numpy as np

from ..spec.tensors import Array

TORCH_GATES = {
    "rnn": (),
    "lstm": ("input", "forget", "cell", "output"),
    "gru": ("reset", "update", "cell"),
}
ONNX_GATES = {
    "rnn": (),
    "lstm": ("input", "output", "forget", "cell"),
    "gru": ("update", "reset", "cell"),
}
TORCH_PARAMETERS = {"w_x": "weight_ih", "w_h": "weight_hh", "b": "bias_ih", "b_h": "bias_hh"}
TORCH_PROJECTION = {"w_p": "weight_hr"}  # which has no gate blocks
PEEPHOLES = ("input", "forget", "output")  # the rows of our w_c
ONNX_PEEPHOLES = ("input", "output", "forget")


def reorder(array: Array, have: Sequence[str], want: Sequence[str]) -> Array:
    """Put the gate blocks on the last axis in another order."""
    if not have:
        return array
    blocks = dict(zip(have, np.split(array, len(have), axis=-1), strict=True))
    return np.concatenate([blocks[gate] for gate in want], axis=-1)
