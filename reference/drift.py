"""How far a hidden gradient may have drifted on its way back through time.

Errors line up with the directions that the recurrence stretches most, and can outlast the
gradient itself. A budget kept element by element cannot see that. So a few seeded samples of
rounding noise are sent back through the same equations, and their size floors the budget.
"""

import numpy as np

from .budget.number import Array, Number
from .cells.cell import Cell, Numbers

_SAMPLES = 4
_ROUNDINGS = 4  # the noise of one step, in roundoffs: a step has a dozen or more operations


class Drift:
    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.random = np.random.RandomState(0)
        self.errors: dict[str, Array] = {}

    def floored(self, grads: Numbers, alive: Array | None) -> Numbers:
        """The gradients that enter a step, with this step's noise added to their drift."""
        result = {}
        for name, gradient in grads.items():
            assert gradient.precision
            size = np.sqrt(_at_least_the_rows_mean(np.square(gradient.value)))
            scale = _ROUNDINGS * gradient.precision.data.roundoff * size
            noise = self.random.standard_normal((_SAMPLES, *gradient.value.shape[1:]))
            errors = self.errors.get(name, 0) + scale * noise
            self.errors[name] = errors if alive is None else np.where(alive, errors, 0)
            floor = _at_least_the_rows_mean(np.square(self.errors[name]).mean(axis=0))
            variance = np.fmax(gradient.budget, gradient.rough(floor))
            result[name] = Number(gradient.value, variance, gradient.precision)
        return result

    def step_back(self, now: Numbers) -> None:
        plain = {name: Number(number.value, None, None) for name, number in now.items()}
        errors = {name: Number(array, None, None) for name, array in self.errors.items()}
        earlier = self.cell.backward(plain, errors, lambda name, expected, columns=None: expected)
        self.errors = {name: earlier[name].value for name in errors}


def _at_least_the_rows_mean(squares: Array) -> Array:
    """So few samples can make one element look quiet by chance; its row is a steadier guide."""
    return np.asarray(np.maximum(squares, squares.mean(axis=-1, keepdims=True)))
