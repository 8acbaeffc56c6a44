"""The LSTM. With z = x·w_x + h·w_h + b, cut into four blocks in the cell order:

c = g(z_forget)·c + g(z_input)·f(z_cell)
h = g(z_output)·f(c)
"""

from ..budget.number import total
from ..budget.products import times
from .cell import Cell, Check, Numbers


class Lstm(Cell):
    states = ("h", "c")

    def forward(self, now: Numbers, check: Check) -> Numbers:
        f, g = self.f, self.g
        pre = total(now["xw"], times(now["h_before"], self.w_h), self.b)
        z = self.by_gate(pre)
        forget, input, cell, output = g(z["forget"]), g(z["input"]), f(z["cell"]), g(z["output"])
        c = check("c", forget * now["c_before"] + input * cell)
        squashed = f(c)
        h = check("h", output * squashed)
        gates = {"forget": forget, "input": input, "cell": cell, "output": output}
        return {**gates, "z": pre, "c": c, "squashed": squashed, "h": h}

    def backward(self, now: Numbers, grads: Numbers, check: Check) -> Numbers:
        f, g, z, dh = self.f, self.g, self.by_gate(now["z"]), grads["h"]
        dc = grads["c"] + f.backward(now["c"], now["squashed"], dh * now["output"])
        blocks = {
            "forget": g.backward(z["forget"], now["forget"], dc * now["c_before"]),
            "input": g.backward(z["input"], now["input"], dc * now["cell"]),
            "cell": f.backward(z["cell"], now["cell"], dc * now["input"]),
            "output": g.backward(z["output"], now["output"], dh * now["squashed"]),
        }
        dz = check("dz", self.in_order(blocks))
        return {"dz": dz, "h": times(dz, self.w_h.T), "c": dc * now["forget"]}
