"""The usual mistakes in linear attention."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ...data.packing import valid_steps
from ...spec.findings import Finding, Kind
from ...spec.tensors import Array, Arrays, tensors_of
from ..guesses.layout import stride_guesses
from ..hypothesis import Change, Guess, Hypothesis, Symptom, of_fields, of_settings, of_tensors
from . import wrong_recurrences
from .pattern import chunk_sizes, packed_starts
from .wrong_recurrences import initial_state, log_decays, results_of

_FORGETS = -1e4  # a g that leaves nothing of the state
_MOST_ROWS_MATCHED = 64  # matching them costs a step of all rows for each


def attention_guesses(symptom: Symptom) -> Iterator[Guess]:
    hypothesis = symptom.call
    yield from stride_guesses(symptom)
    if symptom.tensor.backward:
        yield from _backward(symptom)
        return
    for topic in (_initial_state, _rows, _chunks, _heads, _scale, _formula):
        yield from topic(hypothesis)
    if hypothesis.layer.batch_first and "offsets" not in hypothesis.given:
        yield Guess(Finding("time-major", "every sequence"), _time_major)
    if not symptom.tensor.per_step:
        yield _transposed_output("s_last")
        for size in chunk_sizes(hypothesis.layer):
            mistake = Finding("partial-chunk-lost", "s_last", sizes=[size])
            yield of_fields(mistake, sweep=partial(wrong_recurrences.whole_chunks_only, size))


def _without(names: set[str], hypothesis: Hypothesis) -> Hypothesis:
    kept = {name: array for name, array in hypothesis.inputs.items() if name not in names}
    return hypothesis._replace(inputs=kept)


def _wide(array: Array) -> Array:
    return array.astype(np.float64)


def _times(factor: float, array: Array) -> Array:
    return _wide(array) * factor


def _first(axis: int, array: Array) -> Array:
    return np.broadcast_to(array.take([0], axis), array.shape)


def _stored_transposed(state: Array) -> Array:
    return state.reshape(state.mT.shape).mT


def _transposed_input(hypothesis: Hypothesis, name: str) -> Guess:
    square = hypothesis.layer.key_size == hypothesis.layer.value_size
    mistake = Finding("transposed" if square else "stored-transposed", name, origin="")
    return of_tensors(mistake, [name], _stored_transposed)


def _transposed_output(name: str) -> Guess:
    return of_tensors(Finding("transposed", name, origin=""), [name], _stored_transposed)


def _initial_state(hypothesis: Hypothesis) -> Iterator[Guess]:
    rows = hypothesis.layer.batch_size
    if hypothesis.previous:
        yield Guess(Finding("state-kept", sources=["s_last"], tensors=["s0"]), _kept_from_before)
    if rows > 1:
        for added in (False, True) if "s0" in hypothesis.inputs else (False,):
            yield Guess(Finding("state-leaks"), partial(_leaking, added))
    if "s0" not in hypothesis.inputs:
        return
    yield Guess(Finding("ignored", "s0"), partial(_without, {"s0"}))
    yield _transposed_input(hypothesis, "s0")
    if rows > 1:
        yield of_tensors(Finding("first-rows-state", tensors=["s0"]), ["s0"], partial(_first, 0))
        if sources := _rows_read(hypothesis):
            mistake = Finding("other-rows-state", "s0", rows=sources)
            yield of_tensors(mistake, ["s0"], lambda s0: s0[sources])._replace(fallback=True)


def _rows_read(hypothesis: Hypothesis) -> list[int]:
    """Returns, for each row, the row whose initial state best explains its first output."""
    rows, s0 = list(range(hypothesis.layer.batch_size)), hypothesis.inputs["s0"]
    if len(rows) > _MOST_ROWS_MATCHED:
        return []
    first, errors = hypothesis.cropped(rows, slice(0, 1)), []
    for source in rows:
        y = results_of(first.with_values({"s0": s0[[source] * len(rows)]}))["y"]
        errors.append(np.square(y - first.outputs["y"]).sum(axis=(0, 2, 3)))
    closest = np.where(hypothesis.lengths > 0, np.argmin(errors, axis=0), rows).tolist()
    return list(closest) if closest != rows else []


def _kept_from_before(hypothesis: Hypothesis) -> Hypothesis:
    state = hypothesis.previous.outputs.get("s_last") if hypothesis.previous else None
    if state is None or state.shape != initial_state(hypothesis).shape:
        return hypothesis
    return hypothesis.with_values({"s0": state})


def _leaking(added: bool, hypothesis: Hypothesis) -> Hypothesis:
    """Each row starts from the final state of the row before, or from that plus its own."""
    s0, whole = _wide(initial_state(hypothesis)), slice(0, hypothesis.layer.sequence_size)
    for row in range(len(s0) - 1):
        if "s_last" in hypothesis.outputs:
            before = hypothesis.outputs["s_last"][row]
        else:
            alone = hypothesis.with_values({"s0": s0}).cropped([row], whole)
            before = results_of(alone)["s_last"][0]
        s0[row + 1] = before + s0[row + 1] if added else before
    return hypothesis.with_values({"s0": s0})


def _rows(hypothesis: Hypothesis) -> Iterator[Guess]:
    layer = hypothesis.layer
    if not hypothesis.lengths.all():
        kept = layer.empty_rows == "keep"
        mistake = Finding("empty-zeroed" if kept else "empty-kept")
        yield of_settings(mistake, empty_rows="zero" if kept else "keep")
    if "lengths" not in hypothesis.given:
        return
    yield Guess(Finding("lengths-ignored"), partial(_without, {"lengths"}))
    first = of_tensors(Finding("first-length"), ["lengths"], partial(_first, 0))
    yield first._replace(fallback=True)
    yield Guess(Finding("through-padding"), partial(_running_on, layer.sequence_size))
    for size in chunk_sizes(layer):
        yield Guess(Finding("dead-steps", sizes=[size]), partial(_running_on, size), fallback=True)


def _running_on(size: int, hypothesis: Hypothesis) -> Hypothesis:
    """Each row runs on to the end of its chunk, though its output is zero in the padding."""
    steps = hypothesis.layer.sequence_size
    q = np.where(valid_steps(hypothesis.lengths, steps)[..., None, None], hypothesis.inputs["q"], 0)
    lengths = np.minimum(-(-hypothesis.lengths // size) * size, steps)
    return hypothesis.with_values({"q": q, "lengths": lengths})


def _chunks(hypothesis: Hypothesis) -> Iterator[Guess]:
    packed, gated = "offsets" in hypothesis.given, "g" in hypothesis.inputs
    for size in chunk_sizes(hypothesis.layer):
        lost: dict[str, Any] = {"tensors": ["s"], "sizes": [size]}
        yield Guess(Finding("state-lost", **lost), partial(_lost, size, False))
        if packed:
            mistake = Finding("state-lost-packed", **lost)
            yield Guess(mistake, partial(_lost, size, True), fallback=True)
        if gated:
            sweep = partial(wrong_recurrences.in_chunks, size, wrong_recurrences.undecayed)
            yield of_fields(Finding("carry-undecayed", sizes=[size]), sweep=sweep)
    packed_steps = int(hypothesis.lengths.sum())
    for size in chunk_sizes(hypothesis.layer, packed_steps) if packed and gated else ():
        yield Guess(Finding("decay-from-chunk", sizes=[size]), partial(_decayed_early, size))
        for writes in (False, True):
            mistake = Finding("carry-from-chunk", sizes=[size])
            yield Guess(mistake, partial(_passed_on_decayed, size, writes))


def _lost(size: int, packed: bool, hypothesis: Hypothesis) -> Hypothesis:
    g = log_decays(hypothesis)
    time = np.arange(len(g))[:, None]
    edges = ((time + packed_starts(hypothesis) if packed else time) % size == 0) & (time > 0)
    rule = "gated_delta" if "beta" in hypothesis.inputs else "gated"
    g = np.where(edges[..., None, None], _FORGETS, g)
    return hypothesis.with_layer(update_rule=rule).with_values({"g": g})


def _decay_before(size: int, hypothesis: Hypothesis) -> Array:
    """Returns the decay from the start of the packed chunk in which each row begins, to the row."""
    g = _wide(hypothesis.given["g"])
    g = g.reshape(*g.shape[:2], -1, 1)
    starts = packed_starts(hypothesis)
    return np.exp([g[start - start % size : start].sum(axis=0) for start in starts])


def _decayed_early(size: int, hypothesis: Hypothesis) -> Hypothesis:
    s0 = initial_state(hypothesis) * _decay_before(size, hypothesis)
    return hypothesis.with_values({"s0": s0})


def _passed_on_decayed(size: int, writes: bool, hypothesis: Hypothesis) -> Hypothesis:
    """The decay before a row acts only on the state that the row passes to the next chunk."""
    edges, extra = size - packed_starts(hypothesis) % size, _decay_before(size, hypothesis)

    def sweep(part: Hypothesis) -> Arrays:
        # A few steps of one row no longer show where that row lies among the packed ones.
        whole = part.layer == hypothesis.layer
        return wrong_recurrences.decayed_at(edges, extra, writes, hypothesis) if whole else {}

    return hypothesis._replace(sweep=sweep)


def _heads(hypothesis: Hypothesis) -> Iterator[Guess]:
    layer = hypothesis.layer
    count = max(layer.query_heads, layer.value_heads)
    if 1 < layer.heads < count:
        tiled = [head % layer.heads for head in range(count)]
        mistake = Finding("heads-tiled", found=tiled, right=sorted(tiled))
        yield Guess(mistake, partial(_shared_as, tiled))
    for name in ("g", "beta") if layer.value_heads > 1 else ():
        if name in hypothesis.inputs:
            yield of_tensors(Finding("first-heads", name), [name], partial(_first, 2))


def _shared_as(order: list[int], hypothesis: Hypothesis) -> Hypothesis:
    inputs, kinds = dict(hypothesis.inputs), tensors_of(hypothesis.layer)
    for name in inputs.keys() & kinds.keys():
        axis = 2 if kinds[name].per_step else 1
        if inputs[name].shape[axis] < len(order):
            inputs[name] = inputs[name].take(order, axis)
    return hypothesis._replace(inputs=inputs)


def _time_major(hypothesis: Hypothesis) -> Hypothesis:
    def misread(sequence: Array) -> Array:
        return sequence.swapaxes(0, 1).reshape(sequence.shape)

    names = [name for name, kind in tensors_of(hypothesis.layer).items() if kind.per_step]
    return hypothesis.with_tensors(names, misread)


def _scale(hypothesis: Hypothesis) -> Iterator[Guess]:
    keys, values = hypothesis.layer.key_size, hypothesis.layer.value_size
    scales = {
        values**-0.5: Finding("other-scale", "1/sqrt(V)"),
        1 / keys: Finding("other-scale", "1/K"),
        1.0: Finding("scale-missing"),
    }
    for scale, mistake in scales.items():
        yield of_tensors(mistake, ["q"], partial(_times, scale * math.sqrt(keys)))
    for name in "qk":
        yield of_tensors(Finding("normalised", name), [name], _normalised)


def _normalised(array: Array) -> Array:
    lengths = np.linalg.norm(_wide(array), axis=-1, keepdims=True)
    return np.asarray(array / np.where(lengths, lengths, 1))


def _shifted(by: int, g: Array) -> Array:
    return np.pad(g, [(1, 1)] + [(0, 0)] * (g.ndim - 1))[1 - by :][: len(g)]


def _formula(hypothesis: Hypothesis) -> Iterator[Guess]:
    gated, delta = "g" in hypothesis.inputs, "beta" in hypothesis.inputs
    steps: list[tuple[Kind, wrong_recurrences.Step, bool]] = [
        ("read-early", wrong_recurrences.read_before_update, True),
        ("read-early", wrong_recurrences.read_before_decay, gated),
        ("decay-side", wrong_recurrences.decay_after_update, gated),
        ("decay-side", wrong_recurrences.decay_after_output, gated),
        ("decay-as-factor", wrong_recurrences.g_as_factor, gated),
        ("corrects-undecayed", wrong_recurrences.correct_undecayed, gated and delta),
    ]
    for kind, step, possible in steps:
        if possible:
            yield of_fields(Finding(kind), sweep=partial(wrong_recurrences.looped, step))
    if gated:
        changes: list[tuple[Finding, Change]] = [
            (Finding("ignored", "g"), np.zeros_like),
            (Finding("decay-base-2"), partial(_times, math.log(2))),
            (Finding("decay-shifted", "after"), partial(_shifted, -1)),
            (Finding("decay-shifted", "before"), partial(_shifted, 1)),
        ]
        yield from (of_tensors(mistake, ["g"], change) for mistake, change in changes)
    if delta:
        yield of_tensors(Finding("ignored", "beta"), ["beta"], np.ones_like)
        yield of_tensors(Finding("beta-clamped"), ["beta"], lambda beta: np.minimum(beta, 1))
        yield Guess(Finding("no-correction"), _uncorrected)
        for rule in ("linear", "gated") if gated else ("linear",):
            unused = {"beta"} if rule == "gated" else {"g", "beta"}
            yield Guess(Finding("setting", rule, flag="update-rule"), partial(_without, unused))


def _uncorrected(hypothesis: Hypothesis) -> Hypothesis:
    v = _wide(hypothesis.inputs["v"]) * hypothesis.inputs["beta"][..., None]
    return _without({"beta"}, hypothesis.with_values({"v": v}))


def _backward(symptom: Symptom) -> Iterator[Guess]:
    hypothesis = symptom.call
    if "ds_last" in hypothesis.inputs:
        yield Guess(Finding("ignored", "ds_last"), partial(_without, {"ds_last"}))
        yield _transposed_input(hypothesis, "ds_last")
    name, layer = symptom.tensor.name, hypothesis.layer
    group = max(layer.query_heads, layer.value_heads) // layer.heads
    if name in ("dq", "dk", "dv") and group > 1 and symptom.tensor.shape[2] == layer.heads:
        for end, sharer in ("first", 0), ("last", group - 1):
            sweep = partial(wrong_recurrences.from_one_sharer, name, np.arange(group) == sharer)
            yield of_fields(Finding("one-sharer", name, end=end), sweep=sweep)
    if not symptom.tensor.per_step:
        yield _transposed_output("ds0")
        return
    if "s0" in hypothesis.inputs:
        yield Guess(Finding("initial-unread", state="s"), partial(_without, {"s0"}))
    # A cut spares each row's last chunk, and shows in the one before.
    wrong = symptom.share.reshape(*symptom.share.shape[:2], -1).max(axis=-1) > 1
    time = np.arange(len(wrong))[:, None]
    for size in chunk_sizes(hypothesis.layer):
        last = (hypothesis.lengths - 1) // size * size
        if wrong[time >= last - size].any() and not wrong[time >= last].any():
            mistake = Finding("gradient-cut", tensors=["ds"], sizes=[size])
            yield of_fields(mistake, sweep=partial(wrong_recurrences.gradient_cut, size))
