"""Catches a state that is declared wider than the data, but comes back with the data's digits."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ..budget.number import Array, Number
from ..tape.carried_states import carrying, source_of
from ..tape.tape import Tape

_LEAST_VALUES = 24  # distinct ones; even a sum of two narrow values has more digits half the time


def _computed_wide(tape: Tape) -> Iterator[str]:
    """The states that accumulate, such as an LSTM's c; or else all that the step computes."""
    sources = {name: source_of(carry.after) for name, carry in tape.carries.items()}
    computed = {n: node for n, node in sources.items() if node.op not in ("given", "place")}
    lasting = carrying(tape.carries.values()) & {*computed.values()}
    return (name for name, node in computed.items() if node in lasting or not lasting)


def _on_grid(array: Array, digits: int) -> Array:
    return np.asarray(np.ldexp(np.frexp(array)[0], digits) % 1 == 0)


def narrowed_finals(
    tape: Tape,
    expected: Mapping[str, Number],
    outputs: Mapping[str, Array],
    without_memory: Callable[[], Mapping[str, Array]],
) -> Iterator[tuple[str, Number]]:
    """Each final state that lies on the data's grid, with a budget of one wide rounding.

    A narrow gate's error can hide a narrow state in the budget, but not in its digits. Only
    elements that owe something to the state before count, since what a step adds may be narrow.
    """
    for name in (f"{state}_last" for state in _computed_wide(tape)):
        number, actual = expected[name], outputs.get(name)
        assert number.precision
        digits, wide = number.precision.narrow_digits, number.precision.state.roundoff
        if actual is None or not _on_grid(actual[np.isfinite(actual)].astype(float), digits).all():
            continue
        telling = np.abs(number.value - without_memory()[name]) > number.size() / 2 ** (digits - 2)
        telling &= np.isfinite(number.budget) & (number.size() > number.precision.vanished)
        telling &= ~_on_grid(number.value, digits)
        if len(np.unique(actual[telling])) >= _LEAST_VALUES:
            variance = np.where(telling, wide**2 * number.square(), number.budget)
            yield name, Number(number.value, variance, number.precision)
