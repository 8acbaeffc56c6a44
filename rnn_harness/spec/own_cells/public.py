"""How a user writes a cell down."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...reference.budget.activations import ACTIVATIONS
from ...reference.budget.number import Number
from ...reference.tape import tracing
from ..errors import BadInput


class Cell:
    """Public API. A recurrent cell, from one forward step. docs/guide/cell.md describes it.

    `step` takes `x`, the further `inputs`, the `states` and the `parameters` as keywords, and
    returns a dict with the new states and the `output`. Each name comes with its shape, such as
    "I, 4*O", without the axes of steps and rows. The output is the first state, unless it is given.
    `ranges` holds the least and the greatest value to draw for a name.
    """

    def __init__(
        self,
        step: Callable[..., Mapping[str, Any]],
        *,
        states: Mapping[str, str],
        parameters: Mapping[str, str] | None = None,
        inputs: Mapping[str, str] | None = None,
        output: Mapping[str, str] | None = None,
        ranges: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        # All this is checked on first use, when whatever the step calls has been defined.
        self._step, self._ranges = step, ranges or {}
        self._shapes = {
            "states": states,
            "parameters": parameters or {},
            "inputs": inputs or {},
            "output": output or {},
        }
        caller = sys._getframe(1)
        self._globals = caller.f_globals
        self._where = f"{caller.f_code.co_filename}, line {caller.f_lineno}"

    @staticmethod
    def activation(name: str) -> Callable[[Any], Any]:
        """A function that numpy lacks, such as sigmoid. It works on plain arrays too."""
        if name not in ACTIVATIONS:
            raise BadInput(f"no activation is named {name!r}; choose from {', '.join(ACTIVATIONS)}")

        def function(z: Any) -> Any:
            if isinstance(z, tracing.Traced):
                return tracing.activation(name)(z)
            exact = ACTIVATIONS[name](Number(np.asarray(z, np.float64), None, None)).value
            return exact.astype(np.result_type(np.asarray(z), 0.0))

        return function
