"""A kernel's entries that name no output arrive as their shapes alone."""

import pickle
import shlex
import sys
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from rnn_harness import Layer
from rnn_harness.kernels.process.program import Program
from rnn_harness.kernels.process.worker import Worker
from rnn_harness.kernels.unknown_outputs import stand_ins

STATE = np.zeros((2, 3))
LOOP = [STATE]
LOOP.append(LOOP)


def shapes(arrays):
    return {name: array.shape for name, array in arrays.items()}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (STATE, {"s": (2, 3)}),
        (STATE.tolist(), {"s": (2, 3)}),
        ((STATE, STATE), {"s": (2, 2, 3), "s[0]": (2, 3), "s[1]": (2, 3)}),
        ({"ms": 1.2, "last": [None, STATE]}, {"s['last'][1]": (2, 3)}),
        (SimpleNamespace(c=STATE), {"s.c": (2, 3)}),
        (LOOP, {"s[0]": (2, 3)}),
        *((other, {"s": (0,)}) for other in ("text", {"ms": 1.2}, ["a"], [], print, 3)),
    ],
)
def test_each_array_in_an_entry_keeps_its_shape(value, expected):
    assert shapes(stand_ins("s", value)) == expected


def test_a_tensor_that_numpy_cannot_read_has_a_shape_too():
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(2, 3, dtype=torch.bfloat16, requires_grad=True)
    assert shapes(stand_ins("s", [tensor])) == {"s": (1, 2, 3), "s[0]": (2, 3)}


def test_nothing_big_is_sent():
    found = stand_ins("s", [np.zeros((1000, 1000))] * 1000)
    assert found["s"].shape == (1000, 1000, 1000) and len(pickle.dumps(found)) < 1000


def test_the_shapes_come_from_a_worker_and_a_program(tmp_path):
    (file := tmp_path / "k.py").write_text("""
import sys, numpy as np
run = lambda layer, inputs: {"s": np.ones((2, 3))}
if __name__ == "__main__":
    np.save(sys.argv[1] + "/s", np.ones((2, 3)))
""")
    for kernel in Worker(f"{file}:run", 60), Program(shlex.join([sys.executable, str(file)]), 60):
        with closing(kernel):
            assert shapes(kernel(Layer(), {})) == {"s": (2, 3)}
