"""A parameter's gradient, summed over all steps and rows, and the errors that line up in it."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from .drift import BlockSums, block_lengths
from .number import Array, Number
from .precision import SIGMAS
from .products import Matrix, matrix_product

_RUNS_OVER_TIME, _SHORTEST_RUN = 4, 16
_LASTING = 0.5  # of σ, in an error that lasts as long as the sign of dz
_ROWS_COMPARED = 256
_LARGE_PRIME = 2654435761  # its multiples scatter over the rows


class Terms:
    """A gradient dz at every step, with what the sums of all the parameters that use it share."""

    def __init__(self, dz: Number, hidden: bool, drift: BlockSums | None) -> None:
        """`hidden` says that dz is the reference's own, not restarted from the kernel's."""
        self.shape, self.precision, self.drift = dz.value.shape, dz.precision, drift
        runs = _RUNS_OVER_TIME if dz.value[..., 0].size >= _RUNS_OVER_TIME * _SHORTEST_RUN else 1
        self.dz, self.steps = Matrix(dz, runs), len(dz.value)
        self.lines_up = hidden and self.precision and self.dz.variance is not None

    def summed(self, x: Number | None = None) -> Number:
        """A weight's gradient, Σ xᵀ·dz over every axis but the last. A bias has no `x`."""
        a = Matrix(x or Number(np.ones((*self.shape[:-1], 1)), None, self.precision)).T
        floors = [self._lasting(a), self._repeated(a)] if self.lines_up else []
        if self.precision and self.precision.activation_error:
            floors.append(self._leaning(a))
        total = matrix_product(a, self.dz, self.steps, floors)
        if self.precision and np.isnan(total.value).any():
            # A kernel may skip a gate that it never uses, and so not multiply a NaN by its zeros.
            return total.unjudged(np.isnan(total.value) & ~self.dz.value.any(axis=0))
        return total

    def _leaning(self, a: Matrix) -> Array:
        """A floor for the variance: a declared error may lean the same way in every term."""
        x, dz = a.number, self.dz.number
        linear = x.size() @ np.sqrt(dz.budget) + np.sqrt(x.budget) @ dz.size()
        return np.asarray(np.square(linear / SIGMAS))

    def _lasting(self, a: Matrix) -> Array:
        """A floor for the variance: an error that lasts for a block of steps meets its mean x."""
        x = a.rough.T.reshape(self.steps, -1, len(a.value))
        floor, ones = np.zeros((), x.dtype), np.ones((self.steps, 1, 1), x.dtype)
        blocks = zip(_by_block(x), _by_block(ones), self._errors_by_block, strict=True)
        for sums, counts, errors in blocks:
            means = np.square(sums / counts).reshape(-1, len(a.value))
            floor = np.fmax(floor, means.T @ errors)
        return floor

    @cached_property
    def _errors_by_block(self) -> list[Array]:
        """The variance of dz's sum over each block, for each length of block.

        The samples show how long the errors of the backward pass last. Those that it reads from the
        forward pass scale dz, so they may last as long as its sign does.
        """
        signed, width = np.sqrt(self.dz.number.budget), self.shape[-1]
        np.copysign(signed, self.dz.rough, out=signed)
        blocks = _by_block(signed.reshape(self.steps, -1, width))
        errors = [np.square(_LASTING * sums).reshape(-1, width) for sums in blocks]
        for own, sampled in zip(errors, self.drift.variances if self.drift else (), strict=False):
            np.fmax(own, np.reshape(sampled, own.shape), out=own)
        return errors

    def _repeated(self, a: Matrix) -> Array:
        """A floor for the variance: equal values of dz, as a constant dy gives, have equal errors.

        Those add linearly, at a quarter of their size, so that 4σ is their whole sum.
        """
        if not self._copies.any():
            return np.zeros((), a.rough.dtype)
        copies = a.number.rough(self._copies)
        return np.asarray(a.square @ self.dz.number.budget * copies / SIGMAS**2)

    @cached_property
    def _copies(self) -> Array:
        """How often each value recurs in each column, or 0 if most do not."""
        dz = self.dz.value
        rows = np.arange(min(len(dz), _ROWS_COMPARED)) * _LARGE_PRIME % len(dz)
        some = np.sort(dz[rows].astype(np.float32), axis=0)
        again = np.count_nonzero((some[1:] == some[:-1]) & (some[1:] != 0), axis=0)
        # If m values recur equally often, all but m of these rows are repeats.
        return np.where(2 * again > len(some), len(dz) / (len(some) - again), 0)


def _by_block(sums: Array) -> Iterator[Array]:
    """The sums over blocks of steps, for each length. numpy's reduceat is ten times slower."""
    for shorter, length in pairwise([1, *block_lengths(len(sums))]):
        count = length // shorter
        whole = len(sums) // count * count
        parts = sums[:whole].reshape(-1, count, *sums.shape[1:]), sums[None, whole:]
        yield (sums := np.concatenate([part.sum(axis=1) for part in parts if part.size]))
