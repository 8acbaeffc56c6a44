"""The GRU. With x·w_x + b cut into blocks x_reset, x_update and x_cell, and w_h likewise:

r = g(x_reset + h·U_reset)
u = g(x_update + h·U_update)·(1 - attention)
n = f(x_cell + (r·h)·U_cell),  or with reset-after  f(x_cell + r·(h·U_cell))
h = u·h + (1 - u)·n,           or without origin mode  (1 - u)·h + u·n

With reset-after, each h·U has a bias of its own, from b_h.
"""

from collections.abc import Mapping

import numpy as np

from ..budget.number import Number, blend, total
from ..budget.products import Matrix, row_sum, sum_over_time, times
from .cell import Cell, Check, Equations, Numbers


class Gru(Cell):
    def __init__(self, equations: Equations, weights: Mapping[str, Number]) -> None:
        super().__init__(equations, weights)
        self.u = {
            name: Matrix(block.map(np.ascontiguousarray))
            for name, block in self.by_gate(weights["w_h"]).items()
        }
        self.operands = ("h_before", "reset" if equations.reset_after else "inner")
        self.b_x = self.by_gate(self.b) if self.b else {}
        self.b_h = self.by_gate(weights["b_h"]) if "b_h" in weights else {}

    def forward(self, now: Numbers, check: Check) -> Numbers:
        h, x, b_x, b_h = now["h_before"], self.by_gate(now["xw"]), self.b_x, self.b_h
        z_r, z_u = (
            total(x[gate], times(h, self.u[gate]), b_x.get(gate), b_h.get(gate))
            for gate in ("reset", "update")
        )
        r, update = self.g(z_r), self.g(z_u)
        if self.equations.reset_after:
            inner = total(times(h, self.u["cell"]), b_h.get("cell"))
            z_n = total(x["cell"], r * inner, b_x.get("cell"))
        else:
            inner = r * h
            z_n = total(x["cell"], times(inner, self.u["cell"]), b_x.get("cell"))
        n = self.f(z_n)
        u = (1 - now["attention"]) * update if "attention" in now else update
        h = check("h", blend(u, h, n) if self.equations.origin_mode else blend(u, n, h))
        gates = {"reset": r, "update": update, "cell": n}
        return {**gates, "z_r": z_r, "z_u": z_u, "z_n": z_n, "inner": inner, "u": u, "h": h}

    def backward(self, now: Numbers, grads: Numbers, check: Check) -> Numbers:
        dh, h, r, u, n = grads["h"], now["h_before"], now["reset"], now["u"], now["cell"]
        if self.equations.origin_mode:
            kept, dn, du = dh * u, dh * (1 - u), dh * (h - n)
        else:
            kept, dn, du = dh * (1 - u), dh * u, dh * (n - h)
        if dh.precision:  # a kernel may form dh·h and dh·n apart, and either may overflow
            apart = (dh.size() + dh.threshold) * np.maximum(h.size(), n.size())
            du = du.unjudged(apart > dh.precision.data.largest)
        results = {}
        if "attention" in now:
            results["dattention"] = -row_sum(du * now["update"])
            du = du * (1 - now["attention"])

        dz_n = self.f.backward(now["z_n"], n, dn)
        width, block = n.value.shape[-1], self.equations.cell_order.index("cell")
        checked_dz_n = check("dz", dz_n, slice(block * width, (block + 1) * width))
        if self.equations.reset_after:
            dr, through_n = checked_dz_n * now["inner"], times(checked_dz_n * r, self.u["cell"].T)
        else:
            d_inner = times(checked_dz_n, self.u["cell"].T)
            dr, through_n = d_inner * h, d_inner * r
        dz_r = self.g.backward(now["z_r"], r, dr)
        dz_u = self.g.backward(now["z_u"], now["update"], du)
        dz = check("dz", self.in_order({"reset": dz_r, "update": dz_u, "cell": dz_n}))
        blocks = self.by_gate(dz)
        through_gates = (times(blocks[gate], self.u[gate].T) for gate in ("reset", "update"))
        return results | {"dz": dz, "h": total(kept, through_n, *through_gates)}

    def recurrent_gradients(self, steps: Numbers, dz: Number, hidden: bool) -> Numbers:
        h, blocks = steps["h_before"], self.by_gate(dz)
        if self.equations.reset_after:
            dz_h = self.in_order(blocks | {"cell": blocks["cell"] * steps["reset"]})
            biases = {"b_h": sum_over_time(None, dz_h, hidden)} if self.b_h else {}
            return {"w_h": sum_over_time(h, dz_h, hidden), **biases}
        # Resetting a state that is exactly zero, as an absent h0 is, rounds nothing.
        inner = steps["inner"].where((h.value != 0) | (h.budget != 0))
        inputs = {"reset": h, "update": h, "cell": inner}
        by_gate = {gate: sum_over_time(inputs[gate], blocks[gate], hidden) for gate in blocks}
        return {"w_h": self.in_order(by_gate)}
