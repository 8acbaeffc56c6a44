"""Converting between our layout and other runtimes'."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...data.packing import pack, padded_inputs
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays, outputs_of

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


def reorder(array: Array, have: Sequence[str], want: Sequence[str]) -> Array:
    """Put the gate blocks on the last axis in another order."""
    if not have:
        return array
    blocks = dict(zip(have, np.split(array, len(have), axis=-1), strict=True))
    return np.concatenate([blocks[gate] for gate in want], axis=-1)


def torch_suffix(suffix: str) -> str:
    """PyTorch numbers its first layer too."""
    return suffix if suffix.startswith("_l") else f"_l0{suffix}"


def refuse(runtime: str, lacks: Mapping[str, bool]) -> None:
    """`lacks` maps each remedy to whether the case needs it."""
    if remedies := [remedy for remedy, needed in lacks.items() if needed]:
        raise NotImplementedError(f"{runtime} needs {' and '.join(remedies)}")


def run_plain(run: Callable[[Layer, Arrays], Arrays], layer: Layer, inputs: Arrays) -> Arrays:
    """Call `run` with padded sequences and with input weights, which every runtime expects."""
    plain = padded_inputs(inputs, layer.sequence_size)
    if layer.no_input_weights:
        if not np.isfinite(plain["x"]).all():  # an identity matrix would spread it over the row
            raise NotImplementedError("a NaN in x needs input weights; drop --no-input-weights")
        identity = np.eye(layer.gate_width, dtype=plain["x"].dtype)
        plain |= dict.fromkeys(("w_x", "w_x_reverse")[: layer.directions], identity)
    outputs = run(replace(layer, packed=False, no_input_weights=False), plain)
    if not layer.packed:
        return outputs
    sequences = [name for name, kind in outputs_of(layer).items() if kind.per_step]
    return pack(outputs, sequences, plain["lengths"])
