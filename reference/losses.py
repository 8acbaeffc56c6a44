"""The losses, their hand-derived gradients, and the SGD update, over Numbers.

Logits have the classes on their last axis, and labels have the other axes. A row counts if its
label is not negative. Losses are kept in float; everything else is stored in the data type.

Logits and probabilities arrive here as the kernel's own, so each element is either known exactly
or unjudged. A function of one need only pass its variance on.
"""

import numpy as np

from .budget.number import Array, Number
from .budget.precision import SIGMAS, Precision

EPSILON = 1e-7


def softmax(z: Number, stable: bool) -> Number:
    """p = exp(z) / Σexp(z).

    The activation of this name allows an absolute error, which would swamp the small
    probabilities that a logarithm needs. Here errors are relative.
    """
    shifted = z.value - z.value.max(axis=-1, keepdims=True)
    p = np.exp(shifted) / np.exp(shifted).sum(axis=-1, keepdims=True)
    if not z.precision:
        return Number(p)
    exact = np.exp(shifted if stable else z.value)
    from_shift = np.square(z.precision.data.roundoff * shifted * exact) if stable else None
    weights = z.stored(exact, from_shift)
    # δp = ((1 - p)·δe - p·Σ(the other δe)) / Σe, over the least that Σe could be.
    sigma = np.sqrt(weights.budget)
    all_sigma = sigma.sum(axis=-1, keepdims=True)
    least_sum = weights.value.sum(axis=-1, keepdims=True) - SIGMAS * all_sigma
    spread = ((1 - p) * sigma + p * (all_sigma - sigma)) / least_sum
    lost = ~(least_sum > 0) | np.isinf(z.budget).any(axis=-1, keepdims=True)
    result = z.stored(p, np.square(np.where(lost, 0, spread)))
    return result.unjudged(np.broadcast_to(lost, p.shape))


def _one_hot(p: Number, labels: Array) -> Array:
    return np.asarray(labels[..., None] == np.arange(p.value.shape[-1]))


def _at_label(p: Number, labels: Array) -> Number:
    return p.map(lambda array: np.take_along_axis(array, np.maximum(labels, 0)[..., None], -1))


def nll(p: Number, labels: Array) -> Number:
    """Each row's -log(p + ε)."""
    chosen = _at_label(p, labels)
    return p.stored(-np.log(chosen.value + EPSILON), chosen.variance)[..., 0].where(labels >= 0)


def nll_gradient(p: Number, labels: Array, factor: Number) -> Number:
    """The gradient at the probabilities: -factor / (p + ε) at each label."""
    chosen = _at_label(p, labels)
    inverse = Number(-1 / (chosen.value + EPSILON), chosen.variance, p.precision)
    return (inverse * factor).where(_one_hot(p, labels))


def softmax_gradient(p: Number, dp: Number, labels: Array) -> Number:
    """The gradient at the logits: p·(dp - Σp·dp), where only the label's term is not zero."""
    along = _at_label(p, labels) * _at_label(dp, labels)
    return (p * (dp - along)).where((labels >= 0)[..., None])


def softmax_nll_gradient(p: Number, labels: Array, factor: Number) -> Number:
    """Both gradients at once: factor·(p - one-hot), in which ε has no part."""
    difference = p.stored(p.value - _one_hot(p, labels), p.variance)
    return (difference * factor).where((labels >= 0)[..., None])


def l1_gradient(x: Number, factor: Number) -> Number:
    gradient = Number(np.sign(x.value), None, x.precision) * factor
    return gradient.where(x.value != 0).unjudged(np.isinf(x.budget))


def widened(x: Number, wide: Precision, factor: float) -> Number:
    """factor·x, stored with the precision `wide`. An exact zero stays one."""
    product = Number(x.value, x.variance, wide) * Number(np.array([factor]), None, wide)
    return product.where((x.budget != 0) | (x.value * factor != 0))


def sum_of(terms: Number) -> Number:
    """The sum of all elements, added in a tree. Their errors may be alike, so add linearly."""
    value, size = terms.value.sum().reshape(1), np.abs(terms.value).sum().reshape(1)
    if not terms.precision:
        return Number(value)
    inherited = np.square(np.sqrt(terms.budget).sum().reshape(1))
    fresh = np.log2(2 * terms.value.size) * np.square(terms.precision.data.roundoff * size)
    return terms.stored(value, inherited, fresh).where((size != 0) | (inherited != 0))


def sgd(weight: Number, gradient: Number, rate: float) -> Number:
    """weight - rate·gradient. A kernel may store the product before it subtracts."""
    return weight - Number(np.array([rate]), None, weight.precision) * gradient
