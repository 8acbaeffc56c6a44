"""Recurrences that a kernel may have run in place of the declared one. They give values alone."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from ...data.packing import valid_steps
from ...spec.tensors import Array, Arrays
from ...verdict.expected import padded_results
from ..hypothesis import Hypothesis

Write = Callable[[Array], Array]  # what a step adds to the state, given the state that it corrects
Step = Callable[[Array, Array, Write], tuple[Array, Array]]  # the state that q reads, and the next
Carry = Callable[[Array, Array, Array], Array]  # from a chunk's first and last states, and its g


def results_of(hypothesis: Hypothesis) -> Arrays:
    if hypothesis.sweep:
        return hypothesis.sweep(hypothesis)
    return padded_results(hypothesis.layer, hypothesis.inputs)


def initial_state(hypothesis: Hypothesis) -> Array:
    layer = hypothesis.layer
    shape = layer.batch_size, layer.value_heads, layer.key_size, layer.value_size
    return hypothesis.inputs["s0"] if "s0" in hypothesis.inputs else np.zeros(shape)


def log_decays(hypothesis: Hypothesis) -> Array:
    """Returns g as (S, B, value heads, 1 or K), with zeros in the padding."""
    shape = hypothesis.inputs["v"].shape[:3]
    g = hypothesis.inputs.get("g", np.zeros(shape)).astype(np.float64).reshape(*shape, -1)
    return np.where(valid_steps(hypothesis.lengths, len(g))[..., None, None], g, 0)


def decay_after_update(s: Array, decay: Array, write: Write) -> tuple[Array, Array]:
    s = decay * (s + write(s))
    return s, s


def g_as_factor(s: Array, decay: Array, write: Write) -> tuple[Array, Array]:
    s = np.log(decay) * s
    s = s + write(s)
    return s, s


def decay_after_output(s: Array, decay: Array, write: Write) -> tuple[Array, Array]:
    s = s + write(s)
    return s, decay * s


def correct_undecayed(s: Array, decay: Array, write: Write) -> tuple[Array, Array]:
    s = decay * s + write(s)
    return s, s


def read_before_update(s: Array, decay: Array, write: Write) -> tuple[Array, Array]:
    return decay * s, decay * s + write(decay * s)


def read_before_decay(s: Array, decay: Array, write: Write) -> tuple[Array, Array]:
    return s, decay * s + write(decay * s)


def looped(step: Step, hypothesis: Hypothesis) -> Arrays:
    layer, inputs = hypothesis.layer, hypothesis.inputs
    s = initial_state(hypothesis).astype(np.float64)
    decays, outputs = np.exp(log_decays(hypothesis))[..., None], []
    keys = np.repeat(inputs["k"], layer.value_heads // layer.heads, axis=2)
    queries = np.repeat(inputs["q"], max(1, layer.value_heads // layer.query_heads), axis=2)
    for t, valid in enumerate(valid_steps(hypothesis.lengths, len(keys))[..., None, None, None]):

        def write(state: Array, t: int = t) -> Array:
            k, u = (each[t, :, :, None].astype(np.float64) for each in (keys, inputs["v"]))
            if "beta" in inputs:
                u = inputs["beta"][t, :, :, None, None] * (u - k @ state)
            return np.asarray(k.mT * u)

        read, after = step(s, decays[t], write)
        y = queries[t].reshape(*s.shape[:2], -1, layer.key_size) @ read
        outputs.append(np.where(valid, y, 0).reshape(len(s), -1, layer.value_size))
        s = np.where(valid, after, s)
    return {"y": np.stack(outputs) * layer.key_size**-0.5, "s_last": s}


def undecayed(first: Array, last: Array, g: Array) -> Array:
    return np.asarray(last + (1 - np.exp(g.sum(axis=0)))[..., None] * first)


def _chunks(hypothesis: Hypothesis, size: int) -> list[Hypothesis]:
    steps, rows = hypothesis.layer.sequence_size, list(range(hypothesis.layer.batch_size))
    whole = hypothesis.with_values({"lengths": hypothesis.lengths})._replace(sweep=None)
    whole = whole.with_layer(empty_rows="keep")  # a row that has ended hands its state on
    return [whole.cropped(rows, slice(*ends)) for ends in pairwise([*range(0, steps, size), steps])]


def in_chunks(size: int, carry: Carry, hypothesis: Hypothesis) -> Arrays:
    s, outputs = initial_state(hypothesis), []
    for chunk in _chunks(hypothesis, size):
        results = padded_results(chunk.layer, chunk.inputs | {"s0": s})
        outputs.append(results["y"])
        s = carry(s, results["s_last"], log_decays(chunk))
    return {"y": np.concatenate(outputs), "s_last": s}


def decayed_at(edges: Array, extra: Array, writes: bool, hypothesis: Hypothesis) -> Arrays:
    """Each row that is longer than its edge meets an `extra` decay there. That acts on what is
    left of s0, and with `writes` also on what the steps so far have written."""
    steps, s0, g = hypothesis.layer.sequence_size, initial_state(hypothesis), log_decays(hypothesis)
    results = padded_results(hypothesis.layer, hypothesis.inputs)
    for row in np.flatnonzero(hypothesis.lengths > edges).tolist():
        edge = int(edges[row])
        early, late = (hypothesis.cropped([row], each) for each in np.s_[0:edge, edge:steps])
        s = padded_results(early.layer, early.inputs)["s_last"]
        hit = s if writes else np.exp(g[:edge, row].sum(axis=0))[..., None] * s0[row]
        rest = padded_results(late.layer, late.inputs | {"s0": s + (extra[row] - 1) * hit})
        results["y"][edge:, row], results["s_last"][row] = rest["y"][:, 0], rest["s_last"][0]
    return results


def gradient_cut(size: int, hypothesis: Hypothesis) -> Arrays:
    """Each chunk's backward pass starts from zero, unless the row ends there."""
    s, parts = initial_state(hypothesis), []
    for index, chunk in enumerate(_chunks(hypothesis, size)):
        inputs = chunk.inputs | {"s0": s}
        if "ds_last" in inputs:
            ends = hypothesis.lengths <= (index + 1) * size
            inputs["ds_last"] = inputs["ds_last"] * ends[:, None, None, None]
        parts.append(padded_results(chunk.layer, inputs))
        s = parts[-1]["s_last"]
    sequences = parts[0].keys() - {"s_last", "ds0"}
    joined = {name: np.concatenate([part[name] for part in parts]) for name in sequences}
    return joined | {"ds0": parts[0]["ds0"]}


def whole_chunks_only(size: int, hypothesis: Hypothesis) -> Arrays:
    inputs = hypothesis.inputs | {"lengths": hypothesis.lengths // size * size}
    return {"s_last": padded_results(hypothesis.layer, inputs)["s_last"]}


def from_one_sharer(name: str, counted: Array, hypothesis: Hypothesis) -> Arrays:
    """Returns a gradient summed over only the `counted` heads, of those that share its input."""
    inputs, mask = dict(hypothesis.inputs), np.tile(counted, hypothesis.layer.heads)[:, None]
    if "dy" in inputs:
        inputs["dy"] = inputs["dy"] * mask
    if "ds_last" in inputs and hypothesis.layer.value_heads == len(mask):
        inputs["ds_last"] = inputs["ds_last"] * mask[..., None]
    return {name: padded_results(hypothesis.layer, inputs)[name]}
