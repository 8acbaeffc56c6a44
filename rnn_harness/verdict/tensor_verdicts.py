"""From the comparisons of one call's outputs to each one's verdict, and the first wrong element."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ..poplibs.mismatches import MISMATCHES_SHOWN, mismatch_line
from ..reference.budget.number import Numbers
from ..reference.budget.precision import SIGMAS
from ..spec.findings import Failure, Finding, Index, Judged, TensorVerdict
from ..spec.tensors import Array, Arrays
from .compare import CHECKED_SHARE, Comparison
from .leaning_errors import Lean
from .rules import Rules

_NOTABLE_LEAN = 0.02  # of the budget
Compared = Iterable[tuple[str, Array, Comparison]]  # with each output's name and expected values


@dataclass
class Judgement:
    tensors: list[Judged] = field(default_factory=list)
    first_failure: Failure | None = None
    mismatches: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    shares: Arrays = field(default_factory=dict)  # error / budget, in padded form
    expected: Numbers = field(default_factory=dict)  # of a failed call, for its diagnosis


def assess(rules: Mapping[str, Rules], data: str, outputs: Arrays, compared: Compared) -> Judgement:
    """`data` names the data set. An output that has rules and no comparison is unchecked."""
    judgement = Judgement()
    failures: list[tuple[tuple[int, int], Failure]] = []
    for name, expected, comparison in compared:
        own, tensor = rules[name], _tensor_verdict(rules[name], name, data, comparison)
        judgement.tensors.append(tensor)
        judgement.shares[name] = comparison.share
        judgement.warnings += _note_lean(own, name, data, comparison.lean)
        if not tensor.wrong:
            continue
        earliest = _in_order_of_computation(own, comparison.share > 1, MISMATCHES_SHOWN)
        for _, index in earliest:
            values = float(expected[index]), float(outputs[name][index])
            judgement.mismatches.append(mismatch_line(name, name, index, *values))
        if tensor.wrong >= MISMATCHES_SHOWN:
            more = Finding("more-mismatches", count=tensor.wrong, shown=MISMATCHES_SHOWN)
            judgement.mismatches.append(more)
        turn, index = earliest[0]
        step = index[0] if own.per_step else None
        failures.append(((own.stage, turn), Failure(name, data, step, index)))
    absent = (name for name in rules if name not in judgement.shares and not rules[name].trace)
    judgement.tensors += [TensorVerdict(name, data, "unchecked") for name in absent]
    if failures:
        judgement.first_failure = min(failures, key=lambda pair: pair[0])[1]
    return judgement


def _tensor_verdict(rules: Rules, name: str, data: str, comparison: Comparison) -> Judged:
    share, checked, overflow, _ = comparison
    worst = tuple(map(int, np.unravel_index(share.argmax(), share.shape)))
    tensor: Judged = TensorVerdict(name, data, "pass", float(share[worst]), worst, checked)
    if overflow is not None:
        ((_, first),) = _in_order_of_computation(rules, overflow, 1)
        doubt = Finding("overflow-from", step=first[0]) if rules.per_step else Finding("overflow")
        tensor = tensor._replace(note=doubt)
    if share[worst] > 1:
        return tensor._replace(verdict="fail", wrong=int(np.count_nonzero(share > 1)))
    if checked is None:
        return tensor._replace(verdict="inconclusive", note=Finding("vanished"))
    if checked < (1 if rules.most_steps else CHECKED_SHARE):
        return tensor._replace(verdict="inconclusive", note=tensor.note or Finding("wide-budget"))
    return tensor


def _in_order_of_computation(rules: Rules, marked: Array, limit: int) -> list[tuple[int, Index]]:
    """The first marked elements, each with the number of steps that were computed before it."""
    if not rules.per_step:
        return [(0, tuple(index)) for index in np.argwhere(marked)[:limit].tolist()]
    downwards = np.full(marked.shape[1:], rules.reverse)
    if rules.bidirectional:
        downwards[..., marked.shape[-1] // 2 :] ^= True
    by_turn = np.where(downwards, marked[::-1], marked)
    found: list[tuple[int, Index]] = []
    for turn in np.flatnonzero(by_turn.reshape(len(marked), -1).any(axis=1))[:limit].tolist():
        for place in np.argwhere(by_turn[turn])[: limit - len(found)].tolist():
            step = len(marked) - 1 - turn if downwards[tuple(place)] else turn
            found.append((turn, (step, *place)))
    return found


def _note_lean(rules: Rules, name: str, data: str, lean: Lean | None) -> list[Finding]:
    """Explains a lean that fails. On ordinary data, warns of one that rounding could give."""
    if not lean:
        return []
    way, budget = "away from" if lean.fitted > 0 else "towards", SIGMAS * lean.sigma
    if lean.too_far:
        return [Finding("leans", name, way=way, size=abs(lean.fitted))]
    if data == "scaled" and rules.warns_of_lean and lean.certain > _NOTABLE_LEAN * budget:
        return [Finding("biased", name, way=way, share=abs(lean.fitted) / budget)]
    return []
