"""The cells in examples/cells/, as the reference sees them."""

import numpy as np

from benchmarks.users_cells import cell_name
from rnn_harness import Layer
from rnn_harness.data.datasets import generate
from rnn_harness.verdict.expected import equations_of

CELLS = {"min-gru": "min_gru", "layer-norm-lstm": "layer_norm_lstm", "selective-scan": "mamba"}
INPUTS, UNITS = 6, 8


def problem(name, steps=5, rows=3, data_type="float", seed=0):
    """The equations, and inputs in float64 that the data type can hold."""
    units = {} if name == "selective-scan" else {"output_size": UNITS}
    settings = {"data_type": data_type, "phase": "all", "final_state_gradients": True}
    layer = Layer(cell_name(CELLS[name]), steps, rows, INPUTS, **units, **settings)
    inputs = generate(layer, "scaled", seed)
    return equations_of(layer), {name: array.astype(np.float64) for name, array in inputs.items()}
