"""The tests that looser declarations have to survive. Each may cost a whole budget."""

from collections.abc import Callable
from typing import Any, NamedTuple

Declarations = dict[str, Any]
_EVER_LOOSER = ("nearest", "stochastic", "float", "tf32", "half", "bfloat16")


class Objection:
    """Whether something fails under declarations. It is tested only if earlier answers leave
    that open: what fails also fails under tighter ones, and what passes also under looser ones."""

    def __init__(self, test: Callable[[Declarations], bool]) -> None:
        self._test = test
        self.refuted: list[Declarations] = []
        self._allowed: list[Declarations] = []

    def __call__(self, way: Declarations) -> bool:
        if any(_within(way, each) for each in self.refuted):
            return True
        if any(_within(each, way) for each in self._allowed):
            return False
        fails = self._test(way)
        (self.refuted if fails else self._allowed).append(way)
        return fails


class Objections(NamedTuple):
    """The cheapest come first."""

    screen: Objection
    symptom: Objection  # the wrong tensor, in the symptom's call
    calls: list[Objection]  # and in each other one
    runs: list[Objection]  # all the tensors of a run


def _within(tight: Declarations, loose: Declarations) -> bool:
    return all(field in loose and _rank(tight[field]) <= _rank(loose[field]) for field in tight)


def _rank(value: str | float) -> float:
    return _EVER_LOOSER.index(value) if isinstance(value, str) else value
