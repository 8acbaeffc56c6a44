"""State dicts with PyTorch's names, and a converter to ONNX into which faults can be planted."""

import numpy as np
from onnx.helper import make_node

from tests.support.onnx_files import GATES, UNITS, WIDTH, cell

TO_ONNX = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 3, 1, 2]}  # PyTorch's blocks, in ONNX's order


def state_dict(operator, prefix="rnn.", suffixes=("_l0",), width=WIDTH, seed=0):
    rng, rows = np.random.default_rng(seed), GATES[operator] * UNITS
    shapes = {"weight_ih": (rows, width), "weight_hh": (rows, UNITS)}
    shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
    return {
        f"{prefix}{stem}{suffix}": rng.uniform(-0.6, 0.6, shape).astype(np.float32)
        for suffix in suffixes
        for stem, shape in shapes.items()
    }


def operands(operator, state, prefix="rnn.", suffixes=("_l0",), order=None):
    """W, R, and the two halves of B, each with an axis of directions."""

    def stacked(stem):
        sides = (np.split(state[prefix + stem + s], GATES[operator]) for s in suffixes)
        return np.stack([np.concatenate([b[g] for g in order or TO_ONNX[operator]]) for b in sides])

    stems = {"W": "weight_ih", "R": "weight_hh", "Wb": "bias_ih", "Rb": "bias_hh"}
    return {role: stacked(stem) for role, stem in stems.items()}


def converted(operator, parts, x="x", y="y", name="cell", **attributes):
    """The nodes from x to y, which has the shape (S, B, units) if there is one direction."""
    stored = {f"{name}W": parts["W"], f"{name}R": parts["R"]}
    if "Wb" in parts:
        stored[f"{name}B"] = np.concatenate([parts["Wb"], parts["Rb"]], axis=1)
    attributes = {"linear_before_reset": 1} | attributes if operator == "GRU" else attributes
    if len(parts["W"]) == 2:
        attributes["direction"] = "bidirectional"
        return [cell(operator, " ".join([x, *stored]), y, name, **attributes)], stored
    node = cell(operator, " ".join([x, *stored]), f"{name}Y", name, **attributes)
    squeeze = make_node("Squeeze", [f"{name}Y", f"{name}axis"], [y])
    return [node, squeeze], stored | {f"{name}axis": np.array([1])}
