"""Which 16-bit type a runtime's wrong result is evidence for."""

import numpy as np
import pytest

from rnn_harness.data.datasets import to_data_type
from rnn_harness.models.narrow_types import WrongResult


@pytest.mark.parametrize("data_type", ["half", "bfloat16"])
def test_a_rounded_result_shows_only_its_own_type(data_type):
    x = np.linspace(0.1, 0.9, 32)
    rounded = to_data_type(np.tanh(x), data_type).astype(np.float32)
    wrong = WrongResult(lambda operands: np.tanh(operands["x"]), {"x": x}, rounded)
    assert [each for each in ("half", "bfloat16") if wrong.shows(each)] == [data_type]


def test_the_exact_result_is_worked_out_once():
    x, calls = np.linspace(0.1, 0.9, 32), []

    def function(operands):
        calls.append(operands["x"] is x)
        return np.tanh(operands["x"])

    wrong = WrongResult(function, {"x": x}, np.tanh(x).astype(np.float32))
    assert not any([wrong.shows("half"), wrong.shows("bfloat16"), wrong.is_scaled])
    assert sum(calls) == 1
