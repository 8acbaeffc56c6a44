"""The vanilla RNN."""

from functools import cache

from ..tape import tracing
from ..tape.tape import Step
from .parts import Value, clip_at, projected


@cache
def rnn(activation: str, clip: float) -> Step:
    f, clipped = tracing.activation(activation), clip_at(clip)

    def step(
        x: Value, h: Value, w_h: Value, w_x: Value = None, b: Value = 0, b_h: Value = 0
    ) -> dict[str, Value]:
        xw = projected(x, w_x)
        z = xw + h @ w_h + b + b_h
        return {"xw": xw, "z": z, "h": f(clipped(z))}

    return Step(step, traces={"xw": ("xw",), "dz": ("dz",)})
