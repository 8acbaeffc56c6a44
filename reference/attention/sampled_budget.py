"""The budget: σ is how far seeded samples of the chunked form stray from the plain recurrence.

The form is chunked because a fast kernel rounds other things than a step loop does: matmul
operands, an inverted triangle, and the state at each chunk's start.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..budget.number import Array
from ..budget.precision import Precision
from .arrays import STATES, Arrays, Steps, gathered
from .chunked import Chunk
from .noise import Noise

SAMPLES, _SHIFTS = 8, 4
_LEAST_CHUNK = 16  # a shorter one rounds no less, and its states would fill the memory
_KEPT_BYTES = 80  # of chunks, for each element of q and y: about what the rest of a check takes
_FEW, _NEIGHBOURS = 8, 4  # a step of so few values borrows from so many steps on each side
_MOST_BORROWED = 25  # times a step's own variance; past that, a neighbour just has larger values


class Problem(NamedTuple):
    steps: Steps
    alive: Array  # 1 for each valid step, as a sequence of width 1
    s0: Array
    dy: Array | None  # None if there is no backward pass
    ds_last: Array


def variances(
    problem: Problem, exact: Arrays, precision: Precision, on_steps: Callable[[float], None]
) -> Arrays:
    """The variance of each exact result, with NaN where a sample overflowed."""
    length = problem.alive.shape[-2]
    size = 1 << (min(length, max(_LEAST_CHUNK, precision.chunk_size)) - 1).bit_length()
    precision = precision._replace(chunk_size=size)
    # A kernel's chunks may start anywhere, so the samples' do too.
    shifts = range(0, size, max(1, size // _SHIFTS))
    squares = {name: np.zeros(value.shape, precision.budget_type) for name, value in exact.items()}
    # Each pass's chunks push out the last's one by one, and so reuse their pages of memory.
    recent: deque[tuple[Chunk, int]] = deque(maxlen=-(-length // size) + 1)
    for shift in shifts:
        noise = Noise(precision, SAMPLES // len(shifts), shift, problem.s0.shape)
        for span, samples in _sampled(problem, noise, shift, recent):
            for name in samples.keys() & exact.keys():
                errors = samples[name] - exact[name][..., span, :].astype(noise.type, copy=False)
                errors = errors.astype(precision.budget_type, copy=False)
                squares[name][..., span, :] += np.square(errors, out=errors).sum(axis=0)
            on_steps(0 if span.stop is None else (span.stop - span.start) / len(shifts))
    recent.clear()
    if "dg" in exact:
        floor = noise.roundoff**2 * _cancelling(problem.steps, exact, size)
        squares["dg"] = np.maximum(squares["dg"], SAMPLES * floor)
    # A delta rule corrects the state, so the error that a chunk's edge adds shows for a few steps.
    reach = 0 if problem.steps.beta is None else shifts.step
    return {
        name: _of_state(each / SAMPLES)
        if name in STATES
        else _of_sequence(each / SAMPLES, problem.alive, reach)
        for name, each in squares.items()
    }


def _sampled(
    problem: Problem, noise: Noise, shift: int, recent: deque[tuple[Chunk, int]]
) -> Iterator[tuple[slice, Arrays]]:
    """The samples of each chunk's results, with its steps; a state comes with all its rows.

    The backward pass takes the last chunks from `recent`, and computes the others again.
    """
    steps, alive, size = problem.steps, problem.alive, noise.precision.chunk_size
    length = alive.shape[-2]
    g = steps.g + alive * noise.decays(steps.g, _recent_sums(np.abs(steps.g), size))
    room = 0 if problem.dy is None else _KEPT_BYTES * (steps.q.size + problem.dy.size)

    def padded(sequence: Array, start: int) -> Array:
        part = sequence[..., max(start, 0) : start + size, :]
        type = g.dtype if sequence is g else noise.type
        if part.shape[-2] == size:
            return part.astype(type, copy=False)
        whole = np.zeros((*part.shape[:-2], size, part.shape[-1]), type)
        whole[..., max(-start, 0) :, :][..., : part.shape[-2], :] = part
        return whole

    def chunk(start: int, s: Array) -> tuple[Chunk, int]:
        noise.site = 0
        q, k, v = (padded(each, start) for each in steps[:3])
        beta = None if steps.beta is None else padded(steps.beta, start)
        return Chunk(Steps(q, k, v, padded(g, start), beta), s, noise), noise.site

    def extent(start: int) -> tuple[slice, slice, Array]:
        span = slice(max(start, 0), min(start + size, length))
        count = padded(alive, start).sum(axis=-2, keepdims=True)
        return span, slice(span.start - start, span.stop - start), count

    s, entering = problem.s0.astype(noise.type), []
    for start in range(-shift, length, size):
        entering += [] if problem.dy is None else [(start, s)]
        (now, site), (span, inside, count) = chunk(start, s), extent(start)
        recent.appendleft((now, site))
        while len(recent) * now.nbytes > room:
            recent.pop()
        s = noise.state(now.after, count, now.writes_alike())
        yield span, {"y": now.output()[..., inside, :]}
    yield slice(None), {"s_last": s}
    if problem.dy is None:
        return
    ds, kept = problem.ds_last.astype(noise.type), iter(recent)
    while entering:
        start, s = entering.pop()
        now, noise.site = next(kept, None) or chunk(start, s)
        (span, inside, count), dy = extent(start), padded(problem.dy, start)
        gradients, ds = now.backward(dy, ds)
        ds = noise.state(ds, count, now.reads_alike(dy))
        named = gradients.part(inside)._asdict().items()
        yield span, {f"d{name}": each for name, each in named if each is not None}
    yield slice(None), {"ds0": ds}


def _cancelling(steps: Steps, exact: Arrays, size: int) -> Array:
    """Kernels get dg as Σ q·dq - Σ k·dk to the chunk's end. This is the square of those sums' size.

    Where the steps are alike, the error is one number that so few samples may all underrate.
    """
    terms = steps.q * exact["dq"], steps.k * exact["dk"]
    sums = (_recent_sums(each[..., ::-1, :], size)[..., ::-1, :] for each in terms)
    return np.asarray(sum(2 * gathered(np.square(each), steps.g) for each in sums))


def _recent_sums(sequence: Array, steps: int) -> Array:
    """For each step: the sum over itself and those before it, so many in all."""
    running = np.cumsum(sequence, axis=-2)
    running[..., steps:, :] -= running[..., :-steps, :].copy()
    return running


def _of_state(variance: Array) -> Array:
    """Raises each variance to the mean of its row, since so few samples may underrate it."""
    axes = (-1,) if variance.shape[-1] >= _FEW else (-2, -1)
    return np.asarray(np.maximum(variance, variance.mean(axes, keepdims=True)))


def _of_sequence(variance: Array, alive: Array, reach: int) -> Array:
    """As `_of_state`, and to the largest within `reach`, since any step may be a chunk's edge."""
    own = np.where(alive, variance.mean(axis=-1, keepdims=True), 0)
    floor = own
    if variance.shape[-1] < _FEW:
        sums, counts = (_windows(each, _NEIGHBOURS).sum(axis=-1) for each in (own, alive))
        floor = np.maximum(own, sums / np.maximum(counts, 1))
    floor = np.clip(_windows(own, reach).max(axis=-1), floor, _MOST_BORROWED * floor)
    return np.asarray(np.maximum(variance, floor))


def _windows(sequence: Array, reach: int) -> Array:
    """Each step with those around it, on a new last axis."""
    padded = np.pad(sequence, [(0, 0)] * 3 + [(reach, reach), (0, 0)])
    return np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1, axis=-2)
