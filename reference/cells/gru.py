"""The GRU. Its weights and biases have a block of columns for each gate, in the cell order."""

from functools import cache

from ..tape.tape import Step
from .parts import Value, activations, by_gate, clip_at, projected


@cache
def gru(
    activation: str,
    recurrent_activation: str,
    cell_order: tuple[str, ...],
    reset_after: bool,
    origin_mode: bool,
    clip: float,
    hard_sigmoid_slope: float,
) -> Step:
    f, g = activations((activation, recurrent_activation), hard_sigmoid_slope)
    clipped = clip_at(clip)

    def step(
        x: Value,
        h: Value,
        w_h: Value = None,
        w_x: Value = None,
        b: Value = None,
        b_h: Value = None,
        attention: Value = None,
        hw: Value = None,  # the product, in place of w_h
    ) -> dict[str, Value]:
        def from_h(gate: str) -> Value:
            return h @ w[gate] if hw is None else by_gate(hw, cell_order)[gate]

        xw = projected(x, w_x)
        x, w, b, b_h = (by_gate(blocks, cell_order) for blocks in (xw, w_h, b, b_h))
        z = {k: x[k] + b[k] + from_h(k) + b_h[k] for k in ("reset", "update")}
        reset, update = g(clipped(z["reset"])), g(clipped(z["update"]))
        if reset_after:
            z["cell"] = x["cell"] + b["cell"] + reset * (from_h("cell") + b_h["cell"])
        else:
            z["cell"] = x["cell"] + b["cell"] + (reset * h) @ w["cell"] + b_h["cell"]
        cell = f(clipped(z["cell"]))
        u = update if attention is None else (1 - attention[:, None]) * update
        h = u * h + (1 - u) * cell if origin_mode else (1 - u) * h + u * cell
        gates = {"reset": reset, "update": update, "cell": cell}
        return {"xw": xw, **{f"z_{gate}": z[gate] for gate in z}, **gates, "h": h}

    dz = tuple(f"dz_{gate}" for gate in cell_order)
    return Step(step, traces={"xw": ("xw",), "gates": cell_order, "dz": dz})
