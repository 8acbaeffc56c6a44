"""The vanilla RNN."""

from functools import cache

from ..tape import tracing
from ..tape.tape import Cell
from .parts import Value, projected


@cache
def rnn(activation: str) -> Cell:
    f = tracing.activation(activation)

    def step(x: Value, h: Value, w_h: Value, w_x: Value = None, b: Value = 0) -> dict[str, Value]:
        xw = projected(x, w_x)
        z = xw + h @ w_h + b
        return {"xw": xw, "z": z, "h": f(z)}

    return Cell(step, traces={"xw": ("xw",), "dz": ("dz",)})
