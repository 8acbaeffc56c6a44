"""Adapts a layer to what every runtime expects: padded sequences, and input weights."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...data.packing import as_given, padded_inputs
from ...spec.layer import Layer
from ...spec.tensors import Arrays, inputs_of
from ..support import Support

# The options that both PyTorch and ONNX have, or that the adapters make up for.
USUAL_OPTIONS = (
    *("cell_order", "no_input_weights", "omit", "variable_time_steps", "with_real_time_steps"),
    *("packed", "reverse", "bidirectional", "num_layers", "output_all_sequence"),
    *("ignore_input_gradient", "final_state_gradients", "data_type", "recurrent_bias"),
    *("batch_first", "empty_rows", "weight_type", "weight_scales"),
)


def run_plain(
    support: Support, run: Callable[[Layer, Arrays], Arrays], layer: Layer, inputs: Arrays
) -> Arrays:
    """Batch-first sequences stay so: that layout is the runtime's to get right."""
    support.require(layer)
    batch_first = layer.batch_first and not layer.packed
    plain_layer = replace(layer, packed=False, batch_first=batch_first, no_input_weights=False)
    plain = padded_inputs(layer, inputs) if layer.packed else dict(inputs)
    if layer.no_input_weights:
        if not np.isfinite(plain["x"]).all():  # an identity matrix would spread it over the row
            raise NotImplementedError("a NaN in x needs input weights; drop --no-input-weights")
        identity = np.eye(layer.gate_width, dtype=plain["x"].dtype)
        plain |= dict.fromkeys(inputs_of(plain_layer).keys() - inputs_of(layer).keys(), identity)
    outputs = run(plain_layer, plain)
    return as_given(layer, outputs, inputs) if layer.packed else outputs
