"""For a float file that a runtime computes in 16 bits: the declaration, and the advice to give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..checking.check import Outcome
from ..data.datasets import all_rounded_to, to_data_type
from ..data.packing import Run
from ..spec.findings import Finding
from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, inputs_of, type_of
from ..verdict.expected import exact_results
from ..verdict.judge import judge

TYPES = ("float", "half", "bfloat16")  # ever coarser
_ENOUGH_VALUES, _MOST_VALUES = 8, 256  # that nothing fits by chance; and that are fitted
_UNEXPLAINED = 1 / 3  # of the errors, at most, once the operands are rounded
_MOST_CHOICES = 27  # all those of a matmul with a bias
_MOST_ALIGNED = 0.6  # the correlation of rounding errors with the values
_ITS_SYMPTOMS = "narrow-storage", "narrow-operands", "narrow-weights", "state-narrow"


def narrower_types(data_type: str) -> tuple[str, ...]:
    return TYPES[TYPES.index(data_type) + 1 :]


def narrowed(layer: Layer, inputs: Arrays, data_type: str) -> tuple[Layer, Arrays]:
    """The layer and its inputs in that type, unless they are quantised or as narrow already."""
    if layer.int8 or data_type not in narrower_types(layer.data_type):
        return layer, inputs
    layer = replace(layer, data_type=data_type, accumulators_type=data_type)
    types = {n: type_of(layer, tensor) for n, tensor in inputs_of(layer).items() if n in inputs}
    return layer, inputs | {name: to_data_type(inputs[name], own) for name, own in types.items()}


def grid_of(arrays: Sequence[Array]) -> str | None:
    """The type whose digits alone some of them have, in too many values for that to be chance."""
    for data_type in ("bfloat16", "half"):  # half's grid holds bfloat16's
        rounded = (each[np.isfinite(each)] for each in arrays if all_rounded_to([each], data_type))
        if len(np.unique(np.concatenate([[], *rounded]))) >= _ENOUGH_VALUES:
            return data_type
    return None


@dataclass(frozen=True)
class WrongResult:
    """A runtime's result, with the exact function and the operands that it stands for."""

    function: Callable[[Mapping[Any, Any]], Array]
    operands: Mapping[Any, Any]
    actual: Array

    def shows(self, data_type: str) -> bool:
        """Whether it is rounded to that type, or its errors are those of operands that are.

        That a wider budget admits the errors shows nothing, since it admits any small fault.
        """
        if (grid := grid_of([self.actual])) in (data_type, "bfloat16"):
            return grid == data_type
        expected = self._expected
        (places,) = np.isfinite(errors := self.actual.ravel() - expected).nonzero()
        if np.count_nonzero(errors[places]) < _ENOUGH_VALUES:
            return False
        places = places[errors[places] != 0][:_MOST_VALUES]
        rests = errors[None, places]  # for the best choices of roundings so far
        for key, operand in self.operands.items():
            if operand is not None and operand.dtype.kind == "f":
                results = [self._with({key: each}) for each in _roundings(operand, data_type)]
                effects = (np.stack([expected, *results]) - expected)[:, None, places]
                rests = (rests - effects).reshape(-1, len(places))
                rests = rests[np.linalg.norm(rests, axis=1).argsort()[:_MOST_CHOICES]]
        return bool(np.linalg.norm(rests[0]) < _UNEXPLAINED * np.linalg.norm(errors[places]))

    @property
    def is_scaled(self) -> bool:
        """Whether its errors follow the first operand's part in it, as a wrong factor's do."""
        key, first = next(iter(self.operands.items()))
        expected = self._expected
        part, errors = self._with({key: 2 * first}) - expected, self.actual.ravel() - expected
        most = _MOST_ALIGNED * np.linalg.norm(part) * np.linalg.norm(errors)
        return bool(abs(part @ errors) > most)

    @cached_property
    def _expected(self) -> Array:
        return self._with({})

    @np.errstate(all="ignore")
    def _with(self, changed: Mapping[Any, Array]) -> Array:
        return np.ravel(self.function({**self.operands, **changed}))


def _roundings(array: Array, data_type: str) -> list[Array]:
    """To the nearest; and for bfloat16 by dropping bits, as some of OpenVINO's conversions do."""
    ways = [to_data_type(array, data_type)]
    if data_type == "bfloat16":
        ways.append((array.astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32))
    return [each.astype(array.dtype) for each in ways]


def advise_a_type(outcome: Outcome) -> None:
    """Names the type in which a node's wrong results would be right, if no mistake fits them."""
    found, run = outcome.findings, outcome.run
    if not (run and found.first_failure) or found.case.layer.int8:
        return
    if any(mistake.kind not in _ITS_SYMPTOMS for mistake in found.mistakes):
        return
    layer, name = found.case.layer, found.first_failure.tensor
    wrong = WrongResult(
        lambda inputs: exact_results(layer, dict(inputs))[name], run.inputs, run.outputs[name]
    )
    for data_type in narrower_types(layer.data_type):
        if wrong.shows(data_type):
            narrow, inputs = narrowed(layer, run.inputs, data_type)
            case = replace(found.case, layer=narrow)
            if not judge(case, Run(run.data, inputs, run.outputs)).first_failure:
                found.mistakes, found.near_miss = [Finding("computed-in", data_type)], None
                found.pattern = None
                return
