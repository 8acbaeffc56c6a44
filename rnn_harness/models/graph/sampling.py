"""Applies one operator to an exact value and its samples, by the reference's rules of noise."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ...data.datasets import all_rounded_to
from ...reference.budget.number import Number
from ...reference.budget.precision import LIMITS, SIGMAS
from ...reference.sampled.formats import precision_of
from ...reference.sampled.noise import Kind, Noise
from ...reference.sampled.spread import Spread
from ...spec.findings import Finding
from ...spec.tensors import Array
from ..narrow_types import TYPES
from .structure import Nature, Operator, is_float

_OF_NOISE = "operand_type", "activation_error", "flush_subnormals"
DECLARED = ("data_type", "partials_type", *_OF_NOISE)  # that count here
_KINDS = {
    Nature.PLAIN: Kind.ROUNDS,
    Nature.ACTIVATION: Kind.BOUNDED,
    Nature.SUM: Kind.CONTRACTS,
    Nature.PRODUCT: Kind.CONTRACTS,
    Nature.LAYER: Kind.ROUNDS,
}
_FEW = 8  # elements. Sums on so few constants are about sizes and counts, and have to come out even


class Unknown(Exception):
    """Stands for a value that has no reference, since this operator's results have none."""

    def __init__(self, operator: Operator, why: Finding) -> None:
        self.finding = Finding("unevaluated", operator.name, operator=operator.kind, why=why)


@dataclass(eq=False)
class Value:
    # Along a first axis: the exact value, and then each sample's unless they are all the same.
    # A list, if it is no tensor.
    samples: Any
    type: str = ""  # in the file, if it is a float
    rounded: dict[Hashable, Any] = field(default_factory=dict)  # a constant, as each reader gets it

    @classmethod
    def of(cls, array: Array) -> "Value":
        if not is_float(array.dtype):
            return cls(array[None])
        return cls(array.astype(np.float64)[None], _type_of(array))

    @property
    def exact(self) -> Any:
        return _sample(self.samples, 0)


class Sampler:
    """With no samples, it is exact. Without `keep`, it spends time to save memory."""

    def __init__(self, declarations: Mapping[str, Any], count: int, keep: bool = True) -> None:
        others = {name: declarations[name] for name in _OF_NOISE if name in declarations}
        least = TYPES.index(declarations.get("data_type", "float"))
        self._types = {name: TYPES[max(at, least)] for at, name in enumerate(TYPES)}
        self._noises = {
            own: Noise(precision_of(used, used, **others), seed, count)
            for seed, (own, used) in enumerate(self._types.items())
        }
        self._half_partials = declarations.get("partials_type") == "half"
        self._count, self._keep, self._random = count, keep, np.random.default_rng(count)

    def entered(self, array: Array, site: str, type: str = "") -> Value:
        """An input, or a value of the runtime's, of which that may hold a wider copy."""
        value = Value.of(array)
        if not (value.type and self._count):
            return value
        type = type or value.type
        return Value(self._with(value.samples, self._noises[type].entered, site), type)

    def budget(self, value: Value) -> Number:
        spread = Spread(value.exact)
        spread.add(value.samples[1:] if len(value.samples) > 1 else value.samples)
        if value.type:
            return spread.number(self._noises[value.type].precision)
        return spread.number(precision_of("double"), firm_zeros=True)

    def applied(self, operator: Operator, operands: Sequence[Value | None]) -> list[Value]:
        nature, present = operator.nature, list(filter(None, operands))
        floats = [value.type for value in present if value.type]
        type = operator.result_type or next(iter(floats), "")
        sizes = nature in (Nature.PLAIN, Nature.JUMP) and all(
            len(value.samples) == 1 and np.size(value.exact) <= _FEW for value in present
        )
        noisy = bool(self._count) and nature not in (Nature.SHAPE, Nature.MOVE) and not sizes
        stacks = [
            self._operand(operator, at, value, type) if value and noisy else value and value.samples
            for at, value in enumerate(operands)
        ]
        results = [_gathered(operator, each, type) for each in _computed(operator, stacks)]
        kind = _KINDS.get(nature) if noisy else None
        if self._count and floats and TYPES.index(type) > TYPES.index(floats[0]):
            kind = kind or Kind.ROUNDS  # a cast to fewer digits
        for at, result in enumerate(results):
            if kind and result.type:
                rounded = partial(self._noises[result.type].result, kind)
                result.samples = self._with(result.samples, rounded, (operator, at))
        if noisy and floats:
            variances = self._variances(operator, [v and v.exact for v in operands], type)
            for result, variance in zip(results, variances, strict=False):
                result.samples[1:] += np.sqrt(variance) * self._signs(variance.shape)
        return results

    def _variances(self, operator: Operator, operands: Sequence[Any], type: str) -> Sequence[Array]:
        """Of each result, from the roundings inside the operator."""
        precision = self._noises[type].precision
        half_partials = self._half_partials and self._types[type] == "half"
        if operator.variances:
            roundoff = max(precision.operand_roundoff, precision.data.roundoff)
            partials = LIMITS["half"] if half_partials else precision.partials
            precision = precision._replace(operand_roundoff=roundoff, partials=partials)
            return operator.variances(operands, precision)
        if not (half_partials and operator.nature is Nature.PRODUCT):
            return []

        def on(change: Callable[[Array], Array]) -> Array:
            assert operator.compute
            changed = (a if a is None or not is_float(a.dtype) else change(a) for a in operands)
            return np.asarray(np.abs(operator.compute(*changed)[0]))

        # Each addition rounds a running total, whose square is about (Σterms² + result²) / 2.
        squares = on(np.square) + on(np.asarray) ** 2
        return [on(np.ones_like) * LIMITS["half"].roundoff ** 2 * squares / 2]

    def _operand(self, operator: Operator, at: int, value: Value, type: str) -> Any:
        if not value.type or operator.variances:  # which allow for its weights' rounding
            return value.samples
        noise, stack, site = self._noises[type or value.type], value.samples, (operator, "in", at)
        if (self, site) in value.rounded:
            return value.rounded[self, site]
        if _KINDS.get(operator.nature) is Kind.CONTRACTS:
            stack = self._with(stack, noise.operand, site)
        elif len(stack) == 1 and not all_rounded_to([stack], self._types[type or value.type]):
            stack = self._with(stack, noise.entered, site)
        if operator.nature is Nature.JUMP and len(stack) > 1:
            # A runtime may fall on either side of a near tie, so some samples have to.
            reach = SIGMAS * np.sqrt(np.square(stack[1:] - stack[0]).mean(axis=0))
            stack = np.concatenate([stack[:1], stack[0] + reach * self._signs(reach.shape)])
        if len(value.samples) == 1 and self._keep:
            value.rounded[self, site] = stack
        return stack

    def _with(self, stack: Array, rounded: Any, site: Hashable) -> Array:
        """The exact value, and each sample after one more rounding."""
        samples = stack[1:] if len(stack) > 1 else np.repeat(stack, self._count, axis=0)
        return np.concatenate([stack[:1], rounded(samples, site) if samples.size else samples])

    def _signs(self, shape: tuple[int, ...]) -> Array:
        """For each element, as many samples go up as down."""
        signs = self._random.choice((-1.0, 1.0), (self._count // 2, *shape))
        return np.concatenate([signs, -signs])


def _type_of(array: Array) -> str:
    return {"float16": "half", "bfloat16": "bfloat16"}.get(array.dtype.name, "float")


def _sample(stack: Any, at: int) -> Any:
    at = min(at, len(stack) - 1)
    return stack[at] if isinstance(stack, list) else stack[at, ...]


def _computed(operator: Operator, stacks: Sequence[Any]) -> list[tuple[Any, ...]]:
    """For each result, that of every sample."""
    if not operator.compute:
        raise Unknown(operator, Finding("no-evaluation"))
    lengths = (len(stack) for stack in stacks if stack is not None)
    count = 1 if operator.nature is Nature.SHAPE else max(lengths, default=1)
    samples = [[s if s is None else _sample(s, at) for s in stacks] for at in range(count)]
    results: list[Sequence[Any]] = []
    try:
        if operator.together:
            results = operator.together(samples)
        for operands in samples[len(results) :]:
            results.append(operator.compute(*operands))
    except NotImplementedError as problem:
        raise Unknown(operator, Finding("untrusted", str(problem))) from None
    except Exception:
        if results:  # the exact operands suit it
            raise Unknown(operator, Finding("near-tie")) from None
        raise
    return list(zip(*results, strict=True))


def _gathered(operator: Operator, samples: tuple[Any, ...], type: str) -> Value:
    if not isinstance(first := samples[0], np.ndarray | np.generic):
        return Value(list(samples))
    if any(sample.shape != first.shape for sample in samples):
        raise Unknown(operator, Finding("near-tie"))
    if is_float(first.dtype):
        return Value(np.array(samples, np.float64), type or _type_of(np.asarray(first)))
    stack = np.array(samples)
    return Value(stack[:1] if (stack == stack[0]).all() else stack)
