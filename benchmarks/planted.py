"""Mistakes for plain_kernel.py: in which function, the right text, and the wrong one."""

import inspect
from typing import NamedTuple

import numpy as np

from benchmarks import plain_kernel
from rnn_harness.data.datasets import to_data_type
from rnn_harness.spec.tensors import inputs_of

CELLS = {
    "rnn": {"cell": "rnn", "activation": "tanh"},
    "lstm": {"cell": "lstm"},
    "gru": {"cell": "gru", "origin_mode": False},
    "gru_after": {"cell": "gru", "origin_mode": False, "reset_after": True},
}


class Planted(NamedTuple):
    cell: str
    right: str
    wrong: str
    words: str = ""  # of the right diagnosis

    def __call__(self, layer, inputs):
        """As a kernel, which returns what PyTorch does."""
        parts = (getattr(plain_kernel, n) for n in ("sigmoid", "dsigmoid", "dtanh", self.cell))
        source, names = "\n".join(map(inspect.getsource, parts)), dict(vars(plain_kernel))
        assert source.count(self.right) == 1 or not self.right, self
        exec(source.replace(self.right, self.wrong), names)
        given = {
            n: np.float32(inputs.get(n, np.zeros(t.shape))) for n, t in inputs_of(layer).items()
        }
        with np.errstate(all="ignore"):
            outputs = names[self.cell](**given)
            return {name: to_data_type(array, layer.data_type) for name, array in outputs.items()}


# fmt: off
KNOWN = [Planted(*each) for each in (
    ("rnn", "dtanh(h[t + 1])", "dtanh(h[t])"),
    ("rnn", "dtanh(h[t + 1])", "dtanh(z[t])"),
    ("rnn", "dtanh(h[t + 1])", "dsigmoid(h[t + 1])"),
    ("rnn", "1 - y * y", "1 - y"),
    ("rnn", "dy[t] + carry", "dy[t]"),
    ("rnn", "carry = dz @", "carry = dh @"),
    ("rnn", "db += dz", "db += dh"),
    ("rnn", "dw_x +=", "dw_x ="),
    ("rnn", "steps - 1, -1, -1", "steps - 1, 0, -1"),
    ("rnn", "+ h[t] @ w_h", "- h[t] @ w_h"),
    ("lstm", "dc * c[t]", "dc * c[t + 1]"),
    ("lstm", "dc_carry = dc * f", "dc_carry = dc"),
    ("lstm", "dc_carry + dh", "dh"),
    ("lstm", "dh * o * dtanh", "dh * dtanh"),
    ("lstm", "o * dtanh(tc)", "o"),
    ("lstm", "dtanh(tc)", "dtanh(c[t + 1])"),
    ("lstm", "tc = np.tanh(c[t + 1])", "tc = np.tanh(c[t])"),
    ("lstm", "dtanh(g)", "dsigmoid(g)"),
    ("lstm", "dsigmoid(i)", "dsigmoid(f)"),
    ("lstm", "dh * tc", "dh * c[t + 1]"),
    ("lstm", "dc * g *", "dc * i *"),
    ("lstm", "y * (1 - y)", "sigmoid(y) * (1 - sigmoid(y))"),
    ("lstm", "dw_h += h[t]", "dw_h += h[t + 1]"),
    ("lstm", "o * np.tanh(c[t + 1])", "o * np.tanh(c[t])"),
    ("lstm", "o * np.tanh(c[t + 1])", "o * c[t + 1]"),
    ("lstm", "f * c[t] + i * g", "c[t] + i * g"),
    ("gru", "(n - old)", "(old - n)"),
    ("gru", "(n - old)", "n"),
    ("gru", "dh * u *", "dh * (1 - u) *"),
    ("gru", "dh * (1 - u) + drh * r", "drh * r"),
    ("gru", "+ drh * r", "+ drh"),
    ("gru", "carry += dzr", "carry = dzr"),
    ("gru", "(r * old).T", "old.T"),
    ("gru", "old = h[t]", "old = h[t + 1]"),
    ("gru", "dsigmoid(r)", "r"),
    ("gru", "(r * h[t]) @ wn", "h[t] @ wn"),
    ("gru", "(1 - u) * h[t] + u * n", "h[t] + u * n"),
    ("gru_after", "dzn * r]", "dzn]"),
    ("gru_after", "dzn * hn", "dzn * h[t]"),
    ("gru_after", "db_h += dzh", "db_h += dz"),
    ("gru_after", "h[t].T @ dzh", "h[t].T @ dz"),
    ("gru_after", "dh * (1 - u) + dzh", "dh * u + dzh"),
    ("gru_after", "u * dtanh(n)", "u"),
    ("gru_after", "xn + r * hn", "xn - r * hn"),
)]
# These were first run once the proposals were written.
HELD_BACK = [Planted(*each) for each in (
    ("rnn", "1 - y * y", "1 + y * y"),
    ("rnn", "carry = dz @", "carry = carry + dz @"),
    ("rnn", "dx[t] = dz @", "dx[t] = dh @"),
    ("rnn", "dh = dy[t] + carry", "dh = dy[t] - carry"),
    ("rnn", "dz = dh * dtanh(h[t + 1])", "dz = dy[t] * dtanh(h[t + 1]) + carry"),
    ("rnn", "x[t].T @ dz", "x[max(t - 1, 0)].T @ dz"),
    ("lstm", "dc_carry = dc * f", "dc_carry = dc * i"),
    ("lstm", "dc_carry = dc * f", "dc_carry = dc_carry * f"),
    ("lstm", "dc * c[t]", "dc * (c[t] if t else 0)"),
    ("lstm", "dsigmoid(o)", "dsigmoid(zo)"),
    ("lstm", "dzo = dh *", "dzo = dc *"),
    ("lstm", "f, i, g, o = gates[t]\n", "i, f, g, o = gates[t]\n"),
    ("lstm", "tc = np.tanh(c[t + 1])", "tc = c[t + 1]"),
    ("lstm", "dc * i * dtanh(g)", "dc * dtanh(g)"),
    ("lstm", "db += dz.sum(0)", "db += dz[-1]"),
    ("lstm", "np.tanh(zg)", "sigmoid(zg)"),
    ("lstm", "f * c[t] + i * g", "f * c[t] + (1 - f) * g"),
    ("gru", "drh * old *", "drh *"),
    ("gru", "drh * old *", "dzn * old *"),
    ("gru", " + dzu @ wu.T", ""),
    ("gru", "dsigmoid(u)", "dtanh(u)"),
    ("gru", "(n - old)", "(n - h[t + 1])"),
    ("gru", "y * (1 - y)", "y * (y - 1)"),
    ("gru", "drh = dzn @ wn.T", "drh = dzn @ wn"),
    ("gru", "xu + h[t] @ wu", "xu"),
    ("gru_after", "dzh @ w_h.T", "dz @ w_h.T"),
    ("gru_after", "dx[t] = dz @", "dx[t] = dzh @"),
    ("gru_after", "dzn * hn", "dzn * r * hn"),
    ("gru_after", "dh * (1 - u) + dzh", "dh + dzh"),
    ("gru_after", "dsigmoid(r)", "dsigmoid(u)"),
    ("gru_after", "u * (n - h[t])\n", "u * (n + h[t])\n"),
    ("gru_after", "xn + r * hn", "r * (xn + hn)"),
)]
# fmt: on
