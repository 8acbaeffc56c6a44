"""Finds the looser declarations under which the whole run passes.

A near miss names no cause, since a wider budget excuses any error that is small enough. So it is
given only if no mistake fits, and the errors look like those of what is declared.
"""

from bisect import bisect_left
from typing import Any

import numpy as np

from ..spec.findings import Finding
from ..spec.layer import Layer, cell_of, layer_options
from ..spec.tensors import Role
from ..verdict.leaning_errors import leans_of
from ..verdict.rules import rules_of
from .evidence import Evidence

Declarations = dict[str, Any]
_ERROR, _FLUSH = "activation_error", "flush_subnormals"
# Beyond the last of these, an activation is another function, and the miss is not near.
_ROUND_ERRORS = (*(float(f"{m}e{e}") for e in range(-7, -2) for m in (1, 2, 3, 5)), 0.01)
_LEAST_USED = 0.1  # of the wider budget, by the first wrong tensor
_SPREAD = 0.02  # of the worst error's share: what a quarter of the elements have to reach
_SLIGHT_ERROR = 0.004  # of the largest value
_MOST_ALIGNED = 0.6  # the correlation of rounding errors with the values


def only_subnormals(evidence: Evidence) -> Finding | None:
    """Comes before any guess, since flushed values also look like a lost state or gradient.

    It hides no other mistake: the declaration leaves the budgets of all larger values as they are.
    """
    values = looser(evidence.case.layer).get(_FLUSH)
    way = values and _least(evidence, _FLUSH, values)
    return near_miss_of(evidence, [way] if way else [])


def find_near_miss(evidence: Evidence) -> Finding | None:
    options = looser(evidence.case.layer)
    widest = {field: values[-1] for field, values in options.items()}
    if not widest or _fails(evidence, widest):
        return None
    singles = (_least(evidence, field, values) for field, values in options.items())
    ways = [way for way in singles if way and plausible(evidence, way)]
    if not ways:
        ways = [way for way in [_together(evidence, options)] if way and plausible(evidence, way)]
    return near_miss_of(evidence, ways)


def near_miss_of(evidence: Evidence, ways: list[Declarations]) -> Finding | None:
    known = layer_options(evidence.case.layer.cell)
    flags = [
        Finding("flags", words=[word for f, value in way.items() for word in known[f].words(value)])
        for way in ways
    ]
    return Finding("near-miss", ways=flags) if flags else None


def looser(layer: Layer) -> dict[str, list[Any]]:
    """Returns each option's values that are looser than the declared one, the tightest first."""
    half = layer.data_type == "half"
    as_narrow = ("float", "half", "bfloat16").index(layer.data_type)  # TF32 has half's digits
    accumulators, operands = ["float", "half", "bfloat16"], [None, "tf32", "bfloat16"]
    narrower_sums = accumulators[accumulators.index(layer.accumulators_type) + 1 :]
    wide_state = cell_of(layer).outline and layer.state_type == "float" != layer.data_type
    options: dict[str, list[Any]] = {
        _ERROR: [error for error in _ROUND_ERRORS if error > layer.activation_error],
        "state_type": [layer.data_type] if wide_state else [],
        "operand_type": operands[max(operands.index(layer.operand_type), as_narrow) + 1 :],
        "partials_type": ["half"] if half and layer.partials_type != "half" else [],
        "accumulators_type": narrower_sums if layer.phase in ("wu", "all") else [],
        "rounding": ["stochastic"] if layer.rounding != "stochastic" else [],
        _FLUSH: [True] if half and not layer.flush_subnormals else [],
    }
    if layer.int8:  # whose sums are exact
        options = {_ERROR: options[_ERROR]}
    return {field: values for field, values in options.items() if values}


def _fails(evidence: Evidence, declarations: Declarations) -> bool:
    return evidence.verdict_with(**declarations) == "fail"


def _least(evidence: Evidence, field: str, values: list[Any]) -> Declarations | None:
    """Returns the option's tightest value under which nothing fails, if the run then passes."""
    at = bisect_left(values, True, key=lambda value: not _fails(evidence, {field: value}))
    if at == len(values) or evidence.verdict_with(**{field: values[at]}) != "pass":
        return None
    return {field: values[at]}


def _together(evidence: Evidence, options: dict[str, list[Any]]) -> Declarations | None:
    """Starts from every option at its loosest, and drops or tightens each as far as it can.

    Returns them if two are left. More than two excuse almost any small mistake.
    """
    needed = {field: values[-1] for field, values in options.items()}
    for field in sorted(options, key=lambda field: field != "operand_type"):  # the widest first
        others = {name: value for name, value in needed.items() if name != field}
        tries = [others, *(others | {field: value} for value in options[field])]
        at = bisect_left(tries, True, hi=len(tries) - 1, key=lambda t: not _fails(evidence, t))
        needed = tries[at]
    return needed if len(needed) == 2 and evidence.verdict_with(**needed) == "pass" else None


def plausible(evidence: Evidence, declarations: Declarations) -> bool:
    """Whether the errors look like what is declared: neither far smaller, nor in a few places."""
    if _ERROR in declarations and evidence.kind.role is Role.PARAMETER:
        return False  # every activation has passed by then
    # A slight error of an activation may be a factor, and a narrow state may stop a weak decay.
    slight = not evidence.kind.backward and evidence.symptom.error < _SLIGHT_ERROR
    may_lean = "state_type" in declarations or (slight and list(declarations) == [_ERROR])
    if not may_lean and errors_follow_values(evidence):
        return False
    judged = (evidence.judged(call.with_layer(**declarations)) for call in evidence.calls)
    shares = (comparison.share[expected != 0] for expected, comparison in judged)
    used = next((share for share in shares if share.max(initial=0) >= _LEAST_USED), None)
    return used is not None and bool(np.quantile(used, 0.75) >= _SPREAD * used.max())


def errors_follow_values(evidence: Evidence) -> bool:
    """Whether the errors lean or follow the values, as a wrong factor's do, in any gate's block."""
    layer, (expected, actual) = evidence.case.layer, evidence.expected(evidence.symptom.call)
    blocks = max(len(layer.cell_order), 1) if actual.shape[-1] == layer.gate_width else 1
    if any(lean.too_far for lean in leans_of(rules_of(layer)[evidence.tensor], expected, actual)):
        return True
    values, errors = (np.split(a, blocks, -1) for a in (expected.value, actual - expected.value))
    return any(
        np.nansum(v * e) ** 2 > _MOST_ALIGNED**2 * np.nansum(v * v) * np.nansum(e * e)
        for v, e in zip(values, errors, strict=True)
    )
