"""The budget's rules for a user's cell whose states are kept wide, or taken many steps at once.

Each rule stands in for the operation of one node of the tape.
"""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..budget.number import Array, Number
from ..budget.operations import OPERATIONS
from ..budget.precision import LIMITS, Precision
from ..tape.carried_states import Carry, carrying, decays, is_exp, source_of
from ..tape.nodes import Node

Operation = Callable[..., Any]  # as in OPERATIONS
Rules = dict[Node, Operation]

LONGEST_SUM = 1024  # steps over which a kernel may sum the logarithms of its decays
_WORST_DECAY = 2.0**-7  # a relative error; a kernel whose sums lose more needs shorter ones
_CANCELLING = 2  # roundings of the terms whose difference is a decay's gradient
_WIDE = ("sum", "product", "maximum", "through")  # a blend rounds as its gate does
_COMPUTING = (*_WIDE, "blend", "contrast", "function", "slope", "wins", "reduce", "matmul")


class Sizes(NamedTuple):
    """The sizes, over the whole sequence, that the rules for scans depend on."""

    sums: Mapping[Node, Array]  # for each product with a decay: how large Σ log(decay) gets
    fresh: float  # the mean square of what a step adds to a state


def rounded(number: Number) -> Number:
    """The number with one more rounding in the data type. An exact zero stays exact."""
    result = number.stored(number.value, number.variance).off_by(number.bound)
    result.additions = number.additions
    return result.where((number.value != 0) | (number.budget != 0))


def for_wide_states(passes: Collection[Collection[Carry]], every: list[Node]) -> Rules:
    """The products and sums that carry a state round in its type, as does an exp that decays it.

    As any other operand, the state rounds to the data type: fast kernels feed matmuls in 16 bits.
    `passes` holds the carries of the forward pass and of the backward one, and `every` their nodes.
    """
    carried = set[Node]().union(*map(carrying, passes))
    exps = set(filter(is_exp, map(source_of, decays(carried).values())))
    wide = exps | {node for node in carried if node.op in _WIDE}
    held = wide | {carry.before for carries in passes for carry in carries}
    rules: Rules = {}
    for node in (node for node in every if node.op in _COMPUTING):
        if node not in wide:
            narrowed = [source_of(each) in held for each in node.operands]
        else:  # a fast kernel feeds what it adds through a matmul in the data type
            narrowed = [node.op == "sum" and each not in carried for each in node.operands]
        if node in wide or any(narrowed):
            operation = OPERATIONS[node.op]
            operation = partial(_in_state_type, operation) if node in wide else operation
            rules[node] = partial(_on_narrowed, operation, narrowed)
    return rules


def errs_with_its_input(carries: Collection[Carry]) -> bool:
    """Whether no narrow gate scales these wide states, so that only what is added to them errs."""
    factors = map(source_of, decays(carrying(carries)).values())
    return all(is_exp(factor) or not factor.operands for factor in factors)


def _on_narrowed(operation: Operation, which: list[bool], detail: Any, *operands: Number) -> Any:
    pairs = zip(operands, which, strict=True)
    return operation(detail, *(rounded(each) if narrow else each for each, narrow in pairs))


def _in_state_type(operation: Operation, detail: Any, *operands: Number) -> Number:
    precision = operands[0].precision
    assert precision
    wide = precision._replace(data=precision.state._replace(tiny=precision.data.tiny))
    return _under(precision, operation(detail, *(_under(wide, each) for each in operands)))


def _under(precision: Precision, number: Number) -> Number:
    errors = number.variance, number.bound
    variance, bound = (e if e is None else e.astype(precision.budget_type) for e in errors)
    return Number(number.value, variance, precision, number.additions, bound)


def for_scans(
    rules: Rules, passes: Collection[Collection[Carry]], every: list[Node], sizes: Sizes
) -> Rules:
    """Adds what a chunked kernel or a parallel scan loses, and a step loop does not."""
    ahead, *back = map(carrying, passes)
    behind, scaled = set[Node]().union(*back), decays(ahead)
    sums = {source_of(factor): sizes.sums[node] for node, factor in scaled.items()}
    errors: dict[Node, Callable[..., Array | float]] = {}
    for node in every:
        sources = [source_of(each) for each in node.operands]
        if node in scaled or (node.op == "sum" and node in ahead):
            # A scan over logarithms has the same error in what a step adds.
            if known := [sizes.sums[each] for each in (node, *node.operands) if each in scaled]:
                errors[node] = partial(_of_summed_decays, known[0])
        elif node.op == "product" and node in behind and sources[1] in sums:
            errors[node] = partial(_of_summed_decays, sums[sources[1]])
        elif node.op in ("product", "contrast") and sources[0] in behind:
            if states := [at for at, each in enumerate(sources) if each in ahead]:
                errors[node] = _CancellingTerms(sizes.fresh, states[0])
        elif node.op == "through" and node.operands[1].op == "slope":
            result = source_of(node.operands[1].operands[1])
            if is_exp(result) and result in sums:
                errors[node] = _of_running_total
    rules = dict(rules)
    for node, error in errors.items():
        rules[node] = partial(_with_error, rules.get(node, OPERATIONS[node.op]), error)
    for node in every:
        if node.op in ("product", "contrast") and source_of(node.operands[0]) in behind:
            rules[node] = partial(_unless_skipped, rules.get(node, OPERATIONS[node.op]))
    return rules


def _unless_skipped(operation: Operation, detail: Any, gradient: Number, *others: Number) -> Number:
    """A kernel need not multiply a NaN by the zeros of a gradient that it was not given."""
    result: Number = operation(detail, gradient, *others)
    return result.unjudged(np.isnan(result.value) & (gradient.value == 0))


def _with_error(
    operation: Operation, error: Callable[..., Array | float], detail: Any, *operands: Number
) -> Number:
    result: Number = operation(detail, *operands)
    variance = result.budget + result.rough(np.fmax(error(result, *operands), 0))
    return Number(result.value, variance, result.precision, result.additions, result.bound)


def _of_summed_decays(sums: Array, result: Number, *operands: Number) -> Array:
    """A decay may come from the difference of two running sums of logarithms, in float."""
    error = np.minimum(2 * LIMITS["float"].roundoff * sums, _WORST_DECAY)
    return np.asarray(np.square(error * result.value))


class _CancellingTerms:
    """The variance of a decay's gradient: two roundings of the largest usual term so far.

    Kernels take it as q·dq - k·dk. Those terms' errors reach earlier steps, where it may be small.
    """

    def __init__(self, fresh: float, state: int) -> None:
        """`state` is the position of the state among the product's operands."""
        self.fresh, self.state, self.largest = fresh, state, 0.0

    def __call__(self, result: Number, *operands: Number) -> float:
        assert result.precision
        gradients, states = (mean_squares(operands[at].value) for at in (0, self.state))
        self.largest = max(self.largest, (gradients * (states + self.fresh)).max())
        return (_CANCELLING * result.precision.data.roundoff) ** 2 * self.largest


def _of_running_total(result: Number, gradient: Number, slope: Number) -> Array:
    """The gradient of log(decay) is a running total of q·dq - k·dk: no decay shrinks its error."""
    return _CANCELLING * gradient.budget


def mean_squares(array: Array) -> Array:
    """The mean square of each step's finite values."""
    squares = np.square(array.reshape(len(array), -1))
    return np.asarray(np.sum(squares, axis=1, where=squares < np.inf) / squares.shape[1])
