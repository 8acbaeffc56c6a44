"""The LSTM. Its weights and biases have a block of columns for each gate, in the cell order."""

from functools import cache

from ..tape.tape import Step
from .parts import Value, activations, by_gate, clip_at, projected

PEEPHOLES = ("input", "forget", "output")  # the rows of w_c


@cache
def lstm(
    activation: str,
    recurrent_activation: str,
    cell_order: tuple[str, ...],
    clip: float,
    cell_clip: float,
    coupled_gate: str | None,
    forget_bias: float,
    hard_sigmoid_slope: float,
) -> Step:
    f, g = activations((activation, recurrent_activation), hard_sigmoid_slope)
    clipped, cell_clipped = clip_at(clip), clip_at(cell_clip)

    def step(
        x: Value,
        h: Value,
        c: Value,
        w_h: Value = None,
        w_x: Value = None,
        b: Value = 0,
        b_h: Value = 0,
        w_c: Value = None,
        w_p: Value = None,
        hw: Value = None,  # the product, in place of w_h
    ) -> dict[str, Value]:
        def peep(gate: str, seen: Value) -> Value:
            return 0 if w_c is None else w_c[PEEPHOLES.index(gate)] * seen

        xw = projected(x, w_x)
        blocks = xw + (h @ w_h if hw is None else hw) + b + b_h
        z = by_gate(blocks, cell_order)
        forget = g(clipped(z["forget"] + peep("forget", c) + forget_bias))
        input = g(clipped(z["input"] + peep("input", c)))
        if coupled_gate == "forget":
            forget = 1 - input
        elif coupled_gate == "input":
            input = 1 - forget
        cell = f(clipped(z["cell"]))
        c = cell_clipped(forget * c + input * cell)
        output = g(clipped(z["output"] + peep("output", c)))
        squashed = f(c)
        h = projected(output * squashed, w_p)
        gates = {"forget": forget, "input": input, "cell": cell, "output": output}
        inner = {"xw": xw, "z": blocks, **{f"z_{gate}": z[gate] for gate in z}}
        return {**inner, **gates, "c": c, "squashed": squashed, "h": h}

    return Step(step, ("h", "c"), traces={"xw": ("xw",), "gates": cell_order, "dz": ("dz",)})
