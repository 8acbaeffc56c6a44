"""plain_kernel.py with one piece of its text replaced. planted.toml lists the mistakes."""

import inspect
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import plain_kernel
from rnn_harness import Layer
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
    right: str = ""
    wrong: str = ""
    words: str = ""  # of the right diagnosis

    def layer(self, data_type, **settings):
        sizes = {"sequence_size": 6, "batch_size": 3, "input_size": 10, "output_size": 8}
        return Layer(**CELLS[self.cell], data_type=data_type, **sizes | {"phase": "all"} | settings)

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


GROUPS = {
    group: [Planted(*entry) for entry in entries]
    for group, entries in tomllib.loads(
        Path(__file__).with_suffix(".toml").read_text("utf-8")
    ).items()
}
