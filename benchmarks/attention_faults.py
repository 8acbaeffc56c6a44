"""Planted faults for linear attention, re-enacted from public bug reports.

Each changes one decision of a correct kernel in attention_kernels.py. The labels are
model-labelled.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from benchmarks.attention_kernels import Chunked, StepLoop, rounded
from rnn_harness.spec.case import Case
from rnn_harness.spec.layer import Layer

SMALL = {"sequence_size": 70, "batch_size": 2, "heads": 2, "key_size": 16, "value_size": 16}


class Fault(NamedTuple):
    name: str
    kernel: Callable  # makes a fresh one
    settings: dict  # of Layer, besides SMALL
    variants: tuple[str, ...] = ()
    diagnosis: str = ""  # words of the right one; empty if none is known

    def case(self, data_type, **changes):
        settings = SMALL | self.settings | changes
        return Case(
            Layer("linear-attention", data_type=data_type, **settings), data_variant=self.variants
        )


def narrow_type(layer):
    """The 16 bits that a kernel for this data type would reach for."""
    return "bfloat16" if layer.data_type == "bfloat16" else "half"


def scaled_gradient(value, factor):
    return value.detach() + (value * factor - (value * factor).detach())


class Misreads(Chunked):
    """Changes some inputs, as (S, B, heads, ...), before it computes rightly."""

    def __init__(self, **changes):
        super().__init__()
        self.changes = changes

    def results(self, **inputs):
        return super().results(**inputs | {n: f(inputs[n]) for n, f in self.changes.items()})


def misreads(**changes):
    return partial(Misreads, **changes)


def times(factor, *place):
    def change(value):
        mask = torch.ones_like(value)
        mask[place] = factor
        return value * mask

    return change


# Chunk and sequence edges


class LosesState(Chunked):
    def chunk(self, q, k, v, g, beta, s):
        return super().chunk(q, k, v, g, beta, s * (self.index == 0))


class CarriesUndecayed(Chunked):
    def carried(self, s, sums):
        return s


class CarriesOneStepShort(Chunked):
    def carried(self, s, sums):
        return super().carried(s, sums[:, :, :-1] if sums.shape[2] > 1 else sums * 0)


class ThirdChunkIsStale(Chunked):
    """Two buffers hold the states, and one is never written again."""

    def chunk(self, q, k, v, g, beta, s):
        self.first_state = s if self.index == 0 else self.first_state
        return super().chunk(q, k, v, g, beta, self.first_state if self.index == 2 else s)


class SkipsPartialChunk(Chunked):
    def chunk(self, q, k, v, g, beta, s):
        y, after = super().chunk(q, k, v, g, beta, s)
        return (y, after) if q.shape[2] == self.size else (y * 0, s)


class StateLacksPartialChunk(Chunked):
    def chunk(self, q, k, v, g, beta, s):
        y, after = super().chunk(q, k, v, g, beta, s)
        return y, after if q.shape[2] == self.size else s


class DeadRowsUnmasked(Chunked):
    def valid(self):
        ends = -(-self.lengths // self.size) * self.size
        return torch.tensor(np.arange(self.layer.sequence_size) < ends[:, None])

    def results(self, **inputs):
        results = super().results(**inputs)
        return results | {"y": results["y"] * super().valid().T[..., None, None]}


class IgnoresLengths(Chunked):
    def valid(self):
        return torch.ones_like(super().valid())


class SumsOverHeads(Chunked):
    def summed(self, g):
        return g.cumsum(1)


class SumsRunOn(Chunked):
    """The running sum of g does not start again with each chunk."""

    def summed(self, g):
        self.sums = super().summed(g) + (self.sums[:, :, -1:] if self.index else 0)
        return self.sums


class DecaysFromChunkStart(Chunked):
    """A packed sequence that starts inside a chunk also meets the decay of the steps before it."""

    def sweep(self, q, k, v, g, beta, s):
        packed = torch.cat([g[row, :, :length] for row, length in enumerate(self.lengths)], 1)
        starts = np.cumsum(self.lengths) - self.lengths
        before = torch.stack([packed[:, at - at % self.size : at].sum(1) for at in starts])
        return super().sweep(q, k, v, g, beta, s * before.exp()[..., None])


class CarriesFromChunkStart(Chunked):
    """As DecaysFromChunkStart, but only the state that is passed to the next chunk is decayed."""

    def sweep(self, q, k, v, g, beta, s):
        packed = torch.cat([g[row, :, :length] for row, length in enumerate(self.lengths)], 1)
        rows = []
        for row, at in enumerate(np.cumsum(self.lengths) - self.lengths):
            self.first = -at % self.size
            outlasts = int(self.lengths[row] > self.first)
            self.before = outlasts * packed[:, at - at % self.size : at].sum(1, keepdim=True)
            now = (None if each is None else each[row : row + 1] for each in (q, k, v, g, beta, s))
            rows.append(super().sweep(*now))
        return tuple(map(torch.cat, zip(*rows, strict=True)))

    def carried(self, s, sums):
        return super().carried(s, sums if self.index else sums + self.before)


class Leaks(Chunked):
    def sweep(self, q, k, v, g, beta, s):
        outputs, states = [], [s[:1]]
        for row in range(len(s)):
            now = (None if each is None else each[row : row + 1] for each in (q, k, v, g, beta))
            y, after = super().sweep(*now, states[-1])
            outputs.append(y)
            states.append(after)
        return torch.cat(outputs), torch.cat(states[1:])


class LosesStateInPackedTime(StepLoop):
    def sweep(self, q, k, v, g, beta, s):
        time = (np.cumsum(self.lengths) - self.lengths)[:, None] + np.arange(q.shape[2])
        edges = torch.tensor(time % 64 == 0) & self.valid()
        edges[:, 0] = False
        return super().sweep(q, k, v, torch.where(edges[:, None, :, None], -200, g), beta, s)


class ZeroesEmptyRows(Chunked):
    def initial(self, s0):
        return s0 * torch.tensor(self.lengths > 0)[:, None, None, None]


# The carried state


class DropsLoneState(Chunked):
    def initial(self, s0):
        return s0 * (len(s0) > 1)


class ReturnsTransposed(Chunked):
    def results(self, **inputs):
        results = super().results(**inputs)
        return results | {"s_last": results["s_last"].mT.reshape(results["s_last"].shape)}


# Range


class SplitsExp(Chunked):
    def between(self, sums):
        later = torch.ones(sums.shape[2], sums.shape[2]).tril()[..., None]
        return torch.where(later > 0, sums.exp()[:, :, :, None] * (-sums).exp()[:, :, None], 0)


class MasksAfterExp(Chunked):
    def between(self, sums):
        later = torch.ones(sums.shape[2], sums.shape[2]).tril()[..., None]
        return (sums[:, :, :, None] - sums[:, :, None]).exp() * later


class MasksByTheSign(Chunked):
    """Takes a difference of 0 between two steps for the wrong side of the diagonal."""

    def between(self, sums):
        same = torch.eye(sums.shape[2], dtype=torch.bool)[..., None]
        return super().between(sums) * (same | (sums[:, :, :, None] < sums[:, :, None]))


# Heads and strides


class TilesHeads(Chunked):
    def shared(self, array):
        heads = max(self.layer.query_heads, self.layer.value_heads)
        return array.repeat(1, heads // array.shape[1], 1, 1)


class IgnoresStrides(Chunked):
    def __call__(self, layer, inputs):
        v = inputs["v"]
        dense = as_strided(v, strides=np.empty_like(v, order="C").strides)
        return super().__call__(layer, inputs | {"v": dense})


class IgnoresBatchFirst(Chunked):
    def results(self, s0, **sequences):
        def misread(each):
            return each.transpose(0, 1).reshape(each.shape)

        results = super().results(s0=s0, **{n: misread(each) for n, each in sequences.items()})
        steps, rows, *rest = results["y"].shape
        return results | {"y": results["y"].reshape(rows, steps, *rest).transpose(0, 1)}


# Precision


class NarrowState(StepLoop):
    def __init__(self, type_name=None):
        self.type_name = type_name

    def kept(self, s):
        return rounded(s, self.type_name or narrow_type(self.layer))


class NarrowBetweenChunks(Chunked):
    def kept(self, s):
        return rounded(s, "bfloat16")


class NarrowSums(Chunked):
    def summed(self, g):
        return rounded(super().summed(g), narrow_type(self.layer))


class NarrowDecay(StepLoop):
    def step(self, q, k, v, g, beta, s):
        return super().step(q, k, v, rounded(g.exp(), "bfloat16").log(), beta, s)


class NarrowOperands(Chunked):
    def inner(self, value):
        return rounded(value, "bfloat16")


# Formula


class Scales(Chunked):
    def __init__(self, scale):
        super().__init__()
        self.scale = lambda: scale(self.layer)


class DecaysAfterUpdate(StepLoop):
    def step(self, q, k, v, g, beta, s):
        s = super().step(q, k, v, g * 0, beta, s)[1] * g.exp().mT
        return q @ s, s


class CorrectsUndecayed(StepLoop):
    def step(self, q, k, v, g, beta, s):
        s = s * g.exp().mT + k.mT * (beta * (v - k @ s))
        return q @ s, s


class ReadsEarly(StepLoop):
    def step(self, q, k, v, g, beta, s):
        return q @ (s * g.exp().mT), super().step(q, k, v, g, beta, s)[1]


class TakesFactor(StepLoop):
    def step(self, q, k, v, g, beta, s):
        return super().step(q, k, v, g * 0, beta, s * g.mT)


class NoCorrection(Chunked):
    def chunk(self, q, k, v, g, beta, s):
        return super().chunk(q, k, v * beta, g, None, s)


# The backward pass


class IgnoresFinalGradient(Chunked):
    def results(self, **inputs):
        results = super().results(**inputs)
        return results | {"s_last": scaled_gradient(results["s_last"], 0)}


class CutsGradient(Chunked):
    def chunk(self, q, k, v, g, beta, s):
        return super().chunk(q, k, v, g, beta, s.detach() if self.index else s)


class GradientLacksGate(Chunked):
    def carried(self, s, sums):
        return super().carried(s.detach(), sums) + (s - s.detach())


class DgLacksCarry(Chunked):
    def carried(self, s, sums):
        return super().carried(s, sums.detach())


class SumsOneSharer(Chunked):
    """The heads that share a key overwrite its gradient."""

    def shared(self, array):
        repeated = super().shared(array)
        group = repeated.shape[1] // array.shape[1]
        last = torch.arange(repeated.shape[1]) % group == group - 1
        return scaled_gradient(repeated, last[:, None, None])


_PACKED = {"batch_size": 3, "packed": True, "variable_time_steps": (21, 70, 5)}
_RAGGED = {"variable_time_steps": (70, 21)}
_LONG = {"sequence_size": 140}
# A narrow state drifts only for as long as it remembers, which a delta rule does for 2K steps.
_SLOW = {"sequence_size": 300, "batch_size": 1, "key_size": 128}
_BACK = {"phase": "all"}
_ALL = slice(None)
_WEAK = ("long-memory",)

# fmt: off
FAULTS = [
    # Chunk and sequence edges
    Fault("state lost between chunks", LosesState, _LONG, (), "is lost every 64 steps"),
    Fault("state not decayed between chunks", CarriesUndecayed, {}, (),
        "is not decayed on its way across each chunk of 64 steps"),
    Fault("a chunk's decay lacks its last step", CarriesOneStepShort, {}, (), "chunk of 64"),
    Fault("third chunk starts from a stale state", ThirdChunkIsStale, _LONG, (), "step 128"),
    Fault("partial chunk skipped", SkipsPartialChunk, {}, (), "last, partial chunk"),
    Fault("final state lacks the partial chunk", StateLacksPartialChunk, {}, (),
        "leaves out the last, partial chunk"),
    Fault("dead rows of the last chunk unmasked", DeadRowsUnmasked, _RAGGED, (),
        "runs on through the padding to the end of a chunk of 64"),
    Fault("lengths ignored", IgnoresLengths, _RAGGED, (), "the lengths are ignored"),
    Fault("decay summed over the wrong axis", SumsOverHeads, {}),
    Fault("decay's sum runs on across chunks", SumsRunOn, {}, (), "chunk of 64"),
    Fault("decay from the chunk's start", DecaysFromChunkStart, _PACKED, (),
        "starts inside a chunk of"),
    Fault("state passed on with the chunk's decay", CarriesFromChunkStart,
        _PACKED | {"variable_time_steps": (58, 70, 5)}, (), "of 64 packed steps, and outlasts it"),
    Fault("state leaks between sequences", Leaks, _PACKED | {"omit": ("s0",)}, (),
        "the state leaks between sequences"),
    Fault("state lost at packed chunks' edges", LosesStateInPackedTime, _PACKED, (),
        "steps of the packed sequence"),
    Fault("no decay at one chunk's edge", misreads(g=times(0, 64)), {}, (), "chunk of 64"),
    Fault("last step's beta lost", misreads(beta=times(0, -1)), {}, (), "only in step 69"),
    Fault("empty row's state zeroed", ZeroesEmptyRows, {"variable_time_steps": (70, 0)}, (),
        "--empty-rows zero"),
    # The carried state
    Fault("initial state dropped for one row", DropsLoneState, {"batch_size": 1}, (),
        "s0 is ignored"),
    Fault("first row's initial state", misreads(s0=lambda s: s[:1].expand_as(s)), {}, (),
        "every row takes the first row's s0"),
    Fault("next row's initial state", misreads(s0=lambda s: s.roll(-1, 0)), {"batch_size": 3}, (),
        "s0 is taken from another row"),
    Fault("initial state transposed", misreads(s0=lambda s: s.mT), {}, (), "s0 is transposed"),
    Fault("initial state stored as (V, K)",
        misreads(s0=lambda s: s.reshape(s.mT.shape).mT), {"value_size": 24}, (),
        "s0 is read as if it were stored transposed"),
    Fault("final state transposed", ReturnsTransposed, {}, (), "s_last is transposed"),
    # Range
    Fault("exp split in two", SplitsExp, {}, ("strong-decay",), "exp(a - b) is split"),
    Fault("mask applied after exp", MasksAfterExp, {}, ("resets", "strong-decay"),
        "exp(a - b) is split"),
    Fault("gate of exactly 1 masked", MasksByTheSign, {}, ("open-gates",)),
    Fault("decay clamped at -5", misreads(g=lambda g: g.clamp(min=-5)), {}, ("resets",)),
    Fault("beta clamped at 1", misreads(beta=lambda beta: beta.clamp(max=1)), {}, ("large-beta",),
        "beta is clamped"),
    # Heads and strides
    Fault("key heads tiled", TilesHeads, {"value_heads": 4}, (), "repeated in the wrong order"),
    Fault("key and value heads tiled", TilesHeads, {"query_heads": 4}, (),
        "repeated in the wrong order"),
    Fault("first head's decay for all", misreads(g=lambda g: g[:, :, :1].expand_as(g)), {}, (),
        "every head takes the first head's g"),
    Fault("fused view read as contiguous", IgnoresStrides, {}, ("fused",),
        "the strides of v are ignored"),
    Fault("batch-first ignored", IgnoresBatchFirst, {"batch_first": True}, (),
        "--batch-first is ignored"),
    Fault("one value lost", misreads(v=times(0, 40, 0, 1, 5)), {}, (), "only in head 1"),
    Fault("one query element lost", misreads(q=times(0, 37, _ALL, _ALL, -1)), {}, (),
        "only in step 37"),
    # Precision
    Fault("state in 16 bits", NarrowState, _SLOW, _WEAK, "the state is kept in"),
    Fault("state in bfloat16", partial(NarrowState, "bfloat16"), _SLOW, _WEAK,
        "the state is kept in bfloat16"),
    Fault("state in bfloat16 between chunks", NarrowBetweenChunks, _SLOW, _WEAK,
        "the state is kept in bfloat16"),
    Fault("running decay in 16 bits", NarrowSums, {}, ("resets",)),
    Fault("decay factor in bfloat16", NarrowDecay, _SLOW, _WEAK),
    Fault("operands in bfloat16", NarrowOperands, {}, (), "--operand-type bfloat16"),
    # Formula
    Fault("scale missing", partial(Scales, lambda layer: 1), {}, (),
        "the scale 1/sqrt(K) is missing"),
    Fault("scale 1/K", partial(Scales, lambda layer: 1 / layer.key_size), {}, (),
        "the scale is 1/K"),
    Fault("scale 1/sqrt(V)", partial(Scales, lambda layer: layer.value_size**-0.5),
        {"value_size": 24}, (), "the scale is 1/sqrt(V)"),
    Fault("scale 3% off", misreads(q=times(1.03)), {}, (), "a constant factor of 1.03"),
    Fault("decay after the update", DecaysAfterUpdate, {}, (), "on the wrong side of the update"),
    Fault("correction reads the undecayed state", CorrectsUndecayed, {}, (),
        "reads the state before its decay"),
    Fault("output read before the update", ReadsEarly, {}, (), "before the step's update"),
    Fault("no delta correction", NoCorrection, {}, (), "is not subtracted"),
    Fault("beta ignored", misreads(beta=lambda beta: beta * 0 + 1), {}, (), "beta is ignored"),
    Fault("g ignored", misreads(g=times(0)), {"decay": "key"}, (), "g is ignored"),
    Fault("decay a step late", misreads(g=lambda g: times(0, 0)(g.roll(1, 0))), {}, (),
        "g is a step out of place"),
    Fault("decay to base 2", misreads(g=times(np.log(2))), {}, (), "to base 2"),
    Fault("g taken as the factor", TakesFactor, {}, (), "not as its logarithm"),
    Fault("decay 5% weak", misreads(g=times(0.95)), {}),
    Fault("queries normalised", misreads(q=partial(torch.nn.functional.normalize, dim=-1)), {}, (),
        "q is normalised"),
    # The backward pass
    Fault("ds_last ignored", IgnoresFinalGradient, _BACK | {"final_state_gradients": True}, (),
        "ds_last is ignored"),
    Fault("gradient cut between chunks", CutsGradient, _BACK, (), "is cut every 64 steps"),
    Fault("state's gradient lacks the gate", GradientLacksGate, _BACK | _LONG, (), "chunk of 64"),
    Fault("dg lacks the carried state's term", DgLacksCarry, _BACK | _LONG, (), "chunk of 64"),
    Fault("dq lacks the scale", misreads(q=lambda q: scaled_gradient(q, 4)), _BACK, (),
        "dq is multiplied by a constant factor of 4"),
    Fault("dbeta has the wrong sign", misreads(beta=lambda beta: scaled_gradient(beta, -1)), _BACK,
        (), "dbeta is multiplied by a constant factor of -1"),
    Fault("shared key's gradient overwritten", SumsOneSharer, _BACK | {"value_heads": 4}, (),
        "dq is not summed over the heads that share it"),
]
# fmt: on
