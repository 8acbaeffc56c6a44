"""A parameter's gradient, summed over all steps and rows, and the errors that line up in it."""

import numpy as np

from .drift import BlockSums, block_lengths
from .number import Array, Number
from .precision import SIGMAS
from .products import Matrix, matrix_product

_RUNS_OVER_TIME, _SHORTEST_RUN = 4, 16
_LASTING = 0.5  # of σ, in an error that lasts as long as the sign of dz
_ROWS_COMPARED = 256
_LARGE_PRIME = 2654435761  # its multiples scatter over the rows


def sum_over_time(dz: Number, x: Number | None, hidden: bool, drift: BlockSums | None) -> Number:
    """A weight's gradient, Σ xᵀ·dz over every axis but the last. A bias has no `x`.

    `hidden` says that dz is the reference's own, not restarted from the kernel's.
    """
    x = x or Number(np.ones((*dz.value.shape[:-1], 1)), None, dz.precision)
    runs = _RUNS_OVER_TIME if dz.value[..., 0].size >= _RUNS_OVER_TIME * _SHORTEST_RUN else 1
    a, b, steps = Matrix(x).T, Matrix(dz, runs), len(dz.value)
    floors = []
    if hidden and dz.precision and b.variance is not None:
        floors = [_lasting(a, b, steps, drift), _repeated(a, b)]
    if dz.precision and dz.precision.activation_error:
        floors.append(_leaning(a, b))
    total = matrix_product(a, b, steps, floors)
    if dz.precision and np.isnan(total.value).any():
        # A kernel may skip a gate that it never uses, and so not multiply a NaN by its zeros.
        return total.unjudged(np.isnan(total.value) & ~b.value.any(axis=0))
    return total


def _leaning(a: Matrix, b: Matrix) -> Array:
    """A floor for the variance: a declared error may lean the same way in every term."""
    x, dz = a.number, b.number
    linear = x.size() @ np.sqrt(dz.budget) + np.sqrt(x.budget) @ dz.size()
    return np.asarray(np.square(linear / SIGMAS))


def _lasting(a: Matrix, b: Matrix, steps: int, drift: BlockSums | None) -> Array:
    """A floor for the variance: an error that lasts for a block of steps meets the block's mean x.

    The samples show how long those of the backward pass last. Those that it reads from the forward
    pass scale dz, so they may last as long as its sign does.
    """
    x = a.rough.T.reshape(steps, -1, len(a.value))
    signed = np.copysign(np.sqrt(b.number.budget), b.rough).reshape(steps, -1, b.value.shape[1])
    floor, counts, shorter = np.zeros((), x.dtype), np.ones((steps, 1, 1), x.dtype), 1
    for at, length in enumerate(block_lengths(steps)):
        x, signed, counts = (_summed(each, length // shorter) for each in (x, signed, counts))
        means, errors, shorter = np.square(x / counts), np.square(_LASTING * signed), length
        if drift:
            errors = np.fmax(errors, np.reshape(drift.variances[at], errors.shape))
        floor = np.fmax(floor, np.tensordot(means, errors, axes=((0, 1), (0, 1))))
    return floor


def _summed(blocks: Array, count: int) -> Array:
    """The sum of each `count` blocks. numpy's reduceat is ten times slower along a first axis."""
    return np.stack([blocks[at : at + count].sum(axis=0) for at in range(0, len(blocks), count)])


def _repeated(a: Matrix, b: Matrix) -> Array:
    """A floor for the variance: equal values of dz, as a constant dy gives, have equal errors.

    Those add linearly, at a quarter of their size, so that 4σ is their whole sum.
    """
    rows = np.arange(min(len(b.value), _ROWS_COMPARED)) * _LARGE_PRIME % len(b.value)
    some = np.sort(b.value[rows].astype(np.float32), axis=0)
    again = np.count_nonzero((some[1:] == some[:-1]) & (some[1:] != 0), axis=0)
    # If m values recur equally often, all but m of these rows are repeats.
    copies = np.where(2 * again > len(some), len(b.value) / (len(some) - again), 0)
    if not copies.any():
        return np.zeros((), a.rough.dtype)
    return np.asarray(a.square @ b.number.budget * a.number.rough(copies) / SIGMAS**2)
