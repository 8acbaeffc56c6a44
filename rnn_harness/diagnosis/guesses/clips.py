"""Mistakes with the two clips: one taken for the other, misplaced, or without its mask."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from ...reference.cells.lstm import PEEPHOLES
from ...reference.cells.parts import clip_at
from ...reference.tape.overrides import Computed, Leaving, Rule, Scope
from ...reference.tape.paths import Path
from ...reference.tape.tracing import Traced
from ...spec.findings import Finding
from ...spec.layer import Layer, layer_options
from ...spec.options import flag_of
from ..hypothesis import Guess, Hypothesis, alone_and_together, of_settings, of_tape
from .peepholes import peephole_term

Terms = Callable[[Hypothesis, str, Scope], list[Traced]]  # some of those in a gate's pre-activation


def clip_guesses(layer: Layer) -> Iterator[Guess]:
    """Where the data never reach the misplaced clip, "ignored" fits too, and says it better."""
    for guess in (*_before_terms(layer), *_of_the_cell(layer)):
        yield guess._replace(fallback=True)


def backward_clip_guesses(layer: Layer) -> Iterator[Guess]:
    used = [field for field in ("clip", "cell_clip") if getattr(layer, field)]
    for fields in alone_and_together(used):
        mistake = Finding("clip-mask", " and ".join(map(flag_of, fields)))
        yield Guess(mistake, partial(_without_masks, fields), fallback=len(fields) > 1)


def _clips(hypothesis: Hypothesis, field: str) -> list[Path]:
    clips = (path for path in hypothesis.tape.paths if path.function == "clip")
    return [path for path in clips if (path.node == "c") == (field == "cell_clip")]


def _without_masks(fields: tuple[str, ...], hypothesis: Hypothesis) -> Hypothesis:
    paths = (path for field in fields for path in _clips(hypothesis, field))
    return hypothesis.with_overrides(*(Rule(path, lambda way: way.gradient) for path in paths))


def _of_the_cell(layer: Layer) -> Iterator[Guess]:
    if "cell_clip" not in layer_options(layer.cell):
        return
    limits = {"clip": layer.clip, "cell_clip": layer.cell_clip}
    for (given, limit), (other, others_limit) in permutations(limits.items()):
        flag, others_flag = flag_of(given), flag_of(other)
        if limit:
            mistake = Finding("other-clip", flag, other=others_flag)
            yield of_settings(mistake, **{given: 0, other: limit})
        if limit and limit != others_limit:
            yield of_settings(Finding("both-clips", flag, other=others_flag), **{other: limit})
    if layer.clip and layer.cell_clip and layer.clip != layer.cell_clip:
        mistake = Finding("swapped", flag_of("clip"), other=flag_of("cell_clip"))
        yield of_settings(mistake, clip=layer.cell_clip, cell_clip=layer.clip)
    if layer.clip:
        yield of_tape(Finding("clip-squashed-too"), _on_the_way_to_the_activation(layer.clip))
    if layer.cell_clip:
        stored = Leaving("c", lambda c, _: clip_at(layer.cell_clip)(c))
        squashed = _on_the_way_to_the_activation(layer.cell_clip)
        yield Guess(Finding("clip-only-stored"), partial(_in_place_of_cell_clip, stored))
        yield Guess(Finding("clip-only-squashed"), partial(_in_place_of_cell_clip, squashed))


def _on_the_way_to_the_activation(limit: float) -> Computed:
    def squashed(right: Traced, scope: Scope) -> Traced:
        return Traced(right.node.on([clip_at(limit)(scope["c"]).node]))

    return Computed("squashed", squashed)


def _in_place_of_cell_clip(override: Computed | Leaving, hypothesis: Hypothesis) -> Hypothesis:
    return hypothesis.with_layer(cell_clip=0).with_overrides(override)


def _before_terms(layer: Layer) -> Iterator[Guess]:
    if layer.clip:
        yield Guess(Finding("clip-before-bias"), partial(_added_late, _biases))
    if layer.clip and layer.peepholes:
        yield Guess(Finding("clip-before-peepholes"), partial(_added_late, _peepholes))


def _biases(hypothesis: Hypothesis, gate: str, scope: Scope) -> list[Traced]:
    order = hypothesis.layer.cell_order
    # With the reset after the product, b_h is part of that product.
    stems = ("b",) if hypothesis.layer.reset_after else ("b", "b_h")
    biases: list[Any] = [scope[stem] for stem in stems if stem in hypothesis.inputs]
    if order:
        biases = [np.split(bias, len(order))[order.index(gate)] for bias in biases]
    return biases


def _peepholes(hypothesis: Hypothesis, gate: str, scope: Scope) -> list[Traced]:
    return [peephole_term(gate, scope)] if gate in PEEPHOLES else []


def _added_late(terms: Terms, hypothesis: Hypothesis) -> Hypothesis:
    def clipped(gate: str, right: Traced, scope: Scope) -> Any:
        late = sum(terms(hypothesis, gate, scope))
        return clip_at(hypothesis.layer.clip)(Traced(right.node.operands[0]) - late) + late

    gates = {path.operand: path.node for path in hypothesis.tape.paths if path.function}
    paths = _clips(hypothesis, "clip")
    changed = (Computed(path.node, partial(clipped, gates[path.node])) for path in paths)
    return hypothesis.with_overrides(*changed)
