"""The LSTM. Its weights and bias have a block of columns for each gate, in the cell order."""

from functools import cache

from ..tape import tracing
from ..tape.tape import Cell
from .parts import Value, by_gate, projected


@cache
def lstm(activation: str, recurrent_activation: str, cell_order: tuple[str, ...]) -> Cell:
    f, g = tracing.activation(activation), tracing.activation(recurrent_activation)

    def step(
        x: Value, h: Value, c: Value, w_h: Value, w_x: Value = None, b: Value = 0
    ) -> dict[str, Value]:
        xw = projected(x, w_x)
        blocks = xw + h @ w_h + b
        z = by_gate(blocks, cell_order)
        forget, input, cell, output = g(z["forget"]), g(z["input"]), f(z["cell"]), g(z["output"])
        c = forget * c + input * cell
        squashed = f(c)
        h = output * squashed
        gates = {"forget": forget, "input": input, "cell": cell, "output": output}
        inner = {"xw": xw, "z": blocks, **{f"z_{gate}": z[gate] for gate in z}}
        return {**inner, **gates, "c": c, "squashed": squashed, "h": h}

    return Cell(step, ("h", "c"), traces={"xw": ("xw",), "gates": cell_order, "dz": ("dz",)})
