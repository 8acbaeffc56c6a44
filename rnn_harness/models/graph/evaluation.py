"""Runs a graph in float64: once exactly, and alongside that a few times with rounding noise.

Where the runtime shows a value, that is noted with its budget, and what follows restarts from it.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from ...reference.budget.number import Number
from ...spec.errors import BadInput
from ...spec.findings import Finding, KernelFailure
from ...spec.tensors import Array, Arrays
from ..obstacles import brief
from .sampling import Sampler, Unknown, Value
from .structure import Block, Branch, Graph, Loop, Operator

MOST_EVALUATED = 100_000  # operators in one call, with every turn of its loops

Known = Value | Unknown
Operands = Sequence[Known | None]


class Unsuited(Exception):
    """An operator does not take the operands that these inputs lead to."""


class Sighting(NamedTuple):
    """A value of the runtime's, and what it should be."""

    name: str
    operator: Operator | None  # None for an output of the model
    turn: int | None  # of the innermost loop around it
    expected: Number
    actual: Array
    operands: Sequence[Array | None] = ()  # exact, if the operator multiplies by a matrix

    @property
    def wrong(self) -> bool:
        return bool(self.exceeded_by(self.actual))

    def exceeded_by(self, values: Array) -> bool:
        threshold = self.expected.threshold
        with np.errstate(all="ignore"):
            within = np.abs(values - self.expected.value) <= threshold
        return not (within | np.isinf(threshold)).all()


@dataclass
class Evaluation:
    """Of one call."""

    values: dict[str, Known] = field(default_factory=dict)  # in a loop, those of its last turn
    sightings: list[Sighting] = field(default_factory=list)  # in the order of computation
    ran: set[Operator] = field(default_factory=set)
    work: int = 0  # operators, with every turn


class Evaluator:
    def __init__(self, graph: Graph, sampler: Sampler, constants: dict[str, Value]) -> None:
        """Evaluators of one graph may share `constants`, which they fill."""
        self.graph, self.sampler, self.constants = graph, sampler, constants
        # Each operator's last operands and results, so that constants are folded only once.
        self.last: dict[Operator, tuple[Operands, Sequence[Known]]] = {}

    def __call__(
        self,
        feeds: Arrays,
        shown: Mapping[str, Array] = {},
        watched: Sequence[str] = (),
        wiped: Sequence[str] = (),
    ) -> Evaluation:
        """`shown` has the runtime's results. The inputs and carried values in `wiped` become 0."""
        inner = {name: np.ravel(shown[name]) for name in watched if name in shown}
        call = _Call(self, inner, set(wiped))
        with np.errstate(all="ignore"):
            call.bind(list(feeds), [self.sampler.entered(a, name) for name, a in feeds.items()])
            results = call.run(self.graph, None)
            for name, value in zip(self.graph.outputs, results, strict=True):
                if name in shown and isinstance(value, Value):
                    call.sight_output(name, value, shown[name])
        for name, values in inner.items():
            if call.in_step and call.read[name] != values.size:
                raise KernelFailure(Finding("other-turns", name))
        return call.found


class _Call:
    def __init__(self, evaluator: Evaluator, shown: Arrays, wiped: set[str]) -> None:
        self.evaluator, self.sampler = evaluator, evaluator.sampler
        self.shown, self.wiped, self.read = shown, wiped, Counter[str]()
        self.found = Evaluation()
        self.in_step = True  # no value is unknown, so we have computed all that the runtime has

    def bind(self, names: Sequence[str], values: Sequence[Known]) -> None:
        for name, value in zip(names, values, strict=True):
            if name in self.wiped and isinstance(value, Value):
                value = Value(np.zeros_like(value.samples), value.type)
            self.found.values[name] = value

    def run(self, block: Block, turn: int | None) -> list[Known]:
        self._spend(len(block.operators) + 1)
        for operator in block.operators:
            operands = [self._value(name) if name else None for name in operator.inputs]
            self.found.ran.add(operator)
            results = self._results(operator, operands, turn)
            for name, value in zip(operator.outputs, results, strict=False):
                if name in self.shown and isinstance(value, Value):
                    value = self._restarted(name, operator, operands, turn, value)
                elif name in self.shown:  # its later turns can no longer be placed
                    del self.shown[name]
                self.found.values[name] = value
        return list(map(self._value, block.outputs))

    def sight_output(self, name: str, value: Value, actual: Array) -> None:
        if actual.shape != (shape := np.shape(value.exact)):
            raise KernelFailure(
                Finding("wrong-shape", name, found=actual.shape, shape=shape, hint="")
            )
        if name not in self.shown:
            self._sight(name, None, (), None, value, actual)

    def _sight(
        self,
        name: str,
        operator: Operator | None,
        operands: Operands,
        turn: int | None,
        value: Value,
        actual: Array,
    ) -> None:
        if actual.size:
            expected, actual = self.sampler.budget(value), np.atleast_1d(actual).astype(np.float64)
            mixes = operator and operator.nature.mixes
            exact = [v.exact if v else None for v in map(_known, operands)] if mixes else []
            self.found.sightings.append(Sighting(name, operator, turn, expected, actual, exact))

    def _restarted(
        self, name: str, operator: Operator, operands: Operands, turn: int | None, value: Value
    ) -> Value:
        start = self.read[name]
        self.read[name] += value.exact.size
        if (actual := self.shown[name][start : self.read[name]]).size < value.exact.size:
            raise KernelFailure(Finding("other-turns", name))
        actual = actual.reshape(value.exact.shape)
        self._sight(name, operator, operands, turn, value, actual)
        return self.sampler.entered(actual, name, value.type)

    def _value(self, name: str) -> Known:
        constants, graph = self.evaluator.constants, self.evaluator.graph
        if name in self.found.values:
            return self.found.values[name]
        if name not in graph.constants:
            raise Unsuited(f"nothing computes {name}")
        if name not in constants:
            constants[name] = Value.of(graph.constants[name]())
        return constants[name]

    def _spend(self, operators: int, ahead: float = 0) -> None:
        self.found.work += operators
        if self.found.work + ahead > MOST_EVALUATED:
            raise BadInput(
                f"one call of the graph runs more than the limit, {MOST_EVALUATED:,} operators "
                "with every turn of its loops; give it fewer steps, or try --fused-only"
            )

    def _results(self, operator: Operator, operands: Operands, turn: int | None) -> Sequence[Known]:
        try:
            if isinstance(operator, Loop):
                return self._loop(operator, operands)
            if isinstance(operator, Branch):
                return self.run(operator.blocks[0 if _sure(operator, operands[0]) else 1], turn)
            earlier, results = self.evaluator.last.get(operator, (None, ()))
            if earlier != operands:
                results = self.sampler.applied(operator, list(map(_known, operands)))
                self.evaluator.last[operator] = operands, results
            return results
        except Unknown as unknown:
            self.in_step = False
            return [unknown] * len(operator.outputs)
        except (Unsuited, BadInput, KernelFailure, MemoryError):
            raise
        except Exception as problem:
            raise Unsuited(f"{operator.name} ({operator.kind}): {brief(problem)}") from None

    def _loop(self, loop: Loop, operands: Operands) -> list[Known]:
        most, go, *carried = operands
        limit = np.inf if most is None else _sure(loop, most)
        go, kept, further = go or Value.of(np.array(True)), len(carried), []
        states: list[Known] = list(filter(None, carried))
        for turn in count():
            if turn >= limit or not _sure(loop, go):
                break
            spent = self.found.work
            self.bind(loop.body.inputs, [Value.of(np.array(turn, np.int64)), go, *states])
            go, *results = self.run(loop.body, turn)
            states = results[:kept]
            further.append(results[kept:])
            if not turn and loop.only_counts and _sure(loop, go):
                self._spend(0, min(limit - turn - 1, MOST_EVALUATED) * (self.found.work - spent))
        empty = [Unknown(loop, Finding("no-turn"))] * (len(loop.outputs) - kept)
        return [*states, *(list(_stacked(further)) if further else empty)]


def _known(value: Known | None) -> Value | None:
    if isinstance(value, Unknown):
        raise value.with_traceback(None)
    return value


def _sure(operator: Operator, value: Known | None) -> Any:
    """A condition or a count, on which every sample has to agree."""
    known = _known(value)
    assert known
    if len(known.samples) > 1:
        raise Unknown(operator, Finding("near-tie"))
    return known.exact.item()


def _stacked(turns: Sequence[Sequence[Known]]) -> Iterator[Known]:
    for results in zip(*turns, strict=True):
        if unknown := next((each for each in results if isinstance(each, Unknown)), None):
            yield unknown
        else:
            samples = np.broadcast_arrays(*(each.samples for each in results))
            yield Value(np.stack(samples, axis=1), results[0].type)
