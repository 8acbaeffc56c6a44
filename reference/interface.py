"""What every kind of reference offers. Arrays go by the names of a kernel's tensors."""

from collections.abc import Callable, Mapping
from typing import Protocol

from .budget.number import Array, Numbers
from .budget.precision import Precision


class Reference(Protocol):
    def exact(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Every result in float64, computed from the inputs alone."""

    def expectations(
        self,
        inputs: Mapping[str, Array],
        precision: Precision,
        outputs: Mapping[str, Array] = {},
        on_progress: Callable[[float], None] = lambda share: None,
    ) -> Numbers:
        """The value and the error budget of each of a kernel's `outputs`, and perhaps of more.

        A reference may restart each step from the kernel's own outputs, so that rounding cannot
        build up. `on_progress` takes the share of the work that was just finished.
        """
