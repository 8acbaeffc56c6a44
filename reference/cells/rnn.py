"""The vanilla RNN:  h = f(x·w_x + h·w_h + b)."""

from ..budget.number import total
from ..budget.products import times
from .cell import Cell, Check, Numbers


class Rnn(Cell):
    def forward(self, now: Numbers, check: Check) -> Numbers:
        z = total(now["xw"], times(now["h_before"], self.w_h), self.b)
        return {"z": z, "h": check("h", self.f(z))}

    def backward(self, now: Numbers, grads: Numbers, check: Check) -> Numbers:
        dz = check("dz", self.f.backward(now["z"], now["h"], grads["h"]))
        return {"dz": dz, "h": times(dz, self.w_h.T)}
