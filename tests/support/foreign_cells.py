"""Cells that the harness does not ship, written as a user would write them."""

import numpy as np

from rnn_harness.data.datasets import to_data_type
from rnn_harness.reference.network import Equations
from rnn_harness.reference.tape.tape import Cell
from rnn_harness.reference.tape.tracing import activation

sigmoid, softplus = activation("sigmoid"), activation("softplus")
INPUTS, UNITS, MODES = 6, 8, 4


def min_gru(x, h, w_z, w_h):
    update = sigmoid(x @ w_z)
    return {"update": update, "h": (1 - update) * h + update * (x @ w_h)}


def normalised(z, gain):
    centred = z - z.mean(axis=-1, keepdims=True)
    return gain * centred / np.sqrt(np.mean(centred**2, axis=-1, keepdims=True) + 1e-5)


def layer_norm_lstm(x, h, c, w_x, w_h, b, gain_z, gain_c):
    z = normalised(np.concatenate([x, h], axis=-1) @ np.concatenate([w_x, w_h]), gain_z) + b
    i, f, g, o = np.split(z, 4, axis=-1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return {"c": c, "h": sigmoid(o) * np.tanh(normalised(c, gain_c))}


def selective_scan(x, s, w_dt, w_b, w_c, log_a, d):
    dt = softplus(x @ w_dt)[:, :, None]
    s = np.exp(dt * -np.exp(log_a)) * s + dt * (x @ w_b)[:, None, :] * x[..., None]
    return {"s": s, "y": (s * (x @ w_c)[:, None]).sum(axis=-1) + d * x}


# Each cell, and the shapes of its states and its parameters.
CELLS = {
    "min-gru": (Cell(min_gru), [(UNITS,)], {"w_z": (INPUTS, UNITS), "w_h": (INPUTS, UNITS)}),
    "layer-norm-lstm": (
        Cell(layer_norm_lstm, ("h", "c")),
        [(UNITS,), (UNITS,)],
        {"w_x": (INPUTS, 4 * UNITS), "w_h": (UNITS, 4 * UNITS), "b": (4 * UNITS,)}
        | {"gain_z": (4 * UNITS,), "gain_c": (UNITS,)},
    ),
    "selective-scan": (
        Cell(selective_scan, ("s",), "y"),
        [(INPUTS, MODES)],
        {"w_dt": (INPUTS, INPUTS), "w_b": (INPUTS, MODES), "w_c": (INPUTS, MODES)}
        | {"log_a": (INPUTS, MODES), "d": (INPUTS,)},
    ),
}


def problem(name, steps=5, rows=3, data_type="float", seed=0):
    """The equations, and inputs in float64 that the data type can hold."""
    cell, states, parameters = CELLS[name]
    shapes = {"x": (steps, rows, INPUTS), "dy": (steps, rows, states[0][0]), **parameters}
    for state, shape in zip(cell.states, states, strict=True):
        shapes |= dict.fromkeys((f"{state}0", f"d{state}_last"), (rows, *shape))
    random = np.random.RandomState(seed)
    drawn = {name: random.uniform(-1, 1, shape) for name, shape in shapes.items()}
    inputs = {name: to_data_type(a, data_type).astype(np.float64) for name, a in drawn.items()}
    return Equations(cell, "all", tuple(states), tuple(parameters)), inputs
