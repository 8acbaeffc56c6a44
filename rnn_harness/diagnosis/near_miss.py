"""Finds the looser declarations under which the whole run passes.

A near miss names no cause, since a wider budget excuses any error that is small enough. So it is
given only if no mistake fits, and the errors look like those of what is declared.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from ..reference.budget.precision import LIMITS
from ..spec.findings import Finding
from ..spec.layer import Layer, cell_of, layer_options
from ..spec.tensors import Role
from .evidence import Evidence
from .objections import Declarations, Objection

Options = dict[str, list[Any]]  # the looser values of each, the tightest first
First = Callable[[list[Declarations]], int]  # the first of ever looser tries that does not fail
_ERROR, _FLUSH = "activation_error", "flush_subnormals"
# Beyond the last of these, an activation is another function, and the miss is not near.
_ROUND_ERRORS = (*(float(f"{m}e{e}") for e in range(-7, -2) for m in (1, 2, 3, 5)), 0.01)
_UNSEEN_FORWARD = 8  # roundoffs: a larger error of an activation would fail the forward pass
_LEAST_USED = 0.1  # of the wider budget, by the first wrong tensor
_SPREAD = 0.02  # of the worst error's share: what a quarter of the elements have to reach
_SLIGHT_ERROR = 0.004  # of the largest value


def only_subnormals(evidence: Evidence) -> Finding | None:
    """Comes before any guess, since flushed values also look like a lost state or gradient.

    It hides no other mistake: the declaration leaves the budgets of all larger values as they are.
    """
    way = {_FLUSH: True}
    passes = _FLUSH in looser(evidence.case.layer) and evidence.verdict_with(**way) == "pass"
    return near_miss_of(evidence, [way] if passes else [])


def find_near_miss(evidence: Evidence) -> Finding | None:
    options = _options(evidence)
    ways = [
        way
        for field, values in options.items()
        if not is_hopeless(evidence)
        for way in _alone(evidence, field, values)
    ]
    pairs = [set(pair) for pair in combinations(options, 2) if _may_explain(evidence, pair)]
    if pairs and not (ways or is_hopeless(evidence)):
        ways = list(_confirmed(evidence, options, partial(_together, options, pairs)))
    return near_miss_of(evidence, ways)


def is_hopeless(evidence: Evidence) -> bool:
    """Whether even the loosest declarations leave the symptom. That may take a whole budget, so it
    is looked into only for a large error that the screen cannot judge, or has let through."""
    tests, widest = evidence.objections, _widest(_options(evidence))
    gross_sum = evidence.kind.role is Role.PARAMETER and evidence.symptom.error > _SLIGHT_ERROR
    doubtful = gross_sum or bool(tests.symptom.refuted)
    return doubtful and (tests.screen(widest) or tests.symptom(widest))


def single_ways(evidence: Evidence, options: Options) -> list[Declarations]:
    """Returns each option that is enough by itself, with its tightest value."""
    return [way for field, values in options.items() for way in _alone(evidence, field, values)]


def _alone(evidence: Evidence, field: str, values: list[Any]) -> Iterator[Declarations]:
    if _may_explain(evidence, [field]):
        yield from _confirmed(evidence, {field: values}, partial(_least, field, values))


def _options(evidence: Evidence) -> Options:
    layer = evidence.case.layer
    options = looser(layer)
    if evidence.kind.backward:  # the forward pass has shown how exact the activations are
        unseen = _UNSEEN_FORWARD * (LIMITS[layer.data_type].roundoff + layer.activation_error)
        errors = [error for error in options.pop(_ERROR, ()) if error <= unseen]
        if errors and evidence.kind.role is not Role.PARAMETER:  # by then, all have passed
            options = {_ERROR: errors, **options}
    return options


def _widest(options: Options) -> Declarations:
    return {field: values[-1] for field, values in options.items()}


def near_miss_of(evidence: Evidence, ways: list[Declarations]) -> Finding | None:
    known = layer_options(evidence.case.layer.cell)
    flags = [
        Finding("flags", words=[word for f, value in way.items() for word in known[f].words(value)])
        for way in ways
    ]
    return Finding("near-miss", ways=flags) if flags else None


def looser(layer: Layer) -> Options:
    """Returns each option's values that are looser than the declared one."""
    half = layer.data_type == "half"
    as_narrow = ("float", "half", "bfloat16").index(layer.data_type)  # TF32 has half's digits
    accumulators, operands = ["float", "half", "bfloat16"], [None, "tf32", "bfloat16"]
    narrower_sums = accumulators[accumulators.index(layer.accumulators_type) + 1 :]
    wide_state = cell_of(layer).outline and layer.state_type == "float" != layer.data_type
    options: Options = {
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


def _confirmed(
    evidence: Evidence, options: Options, choose: Callable[[First], Declarations | None]
) -> Iterator[Declarations]:
    """Yields what `choose` would find if it put each try to every objection, if that is a way.

    Only its result is put to them all. It heeds the screen, and each that has refuted a result.
    """
    tests, widest = evidence.objections, _widest(options)
    screen, symptom = tests.screen, tests.symptom
    heeded = [symptom] if symptom.refuted else []

    def first(tries: list[Declarations]) -> int:
        at = bisect_left(tries, True, key=lambda way: not screen(way))
        for objects in reversed(heeded):
            at = _first_from(at, tries, objects)
        return at

    while not any(objects(widest) for objects in (screen, *heeded)):
        if (way := choose(first)) is None:
            return
        # More than two excuse almost any small mistake. Yet an objection may lead to fewer.
        eligible = len(way) <= 2 and _may_explain(evidence, way)
        if eligible and not (symptom(way) or plausible(evidence, way)):
            return
        refuting = next((t for t in (symptom, *tests.calls, *tests.runs) if t(way)), None)
        if eligible and not refuting and evidence.verdict_with(**way) == "pass":
            yield way
        if not refuting or refuting in heeded:
            return
        heeded.append(refuting)


def _first_from(start: int, tries: list[Declarations], objects: Objection) -> int:
    """Finds the first try that survives, in strides that double, since it is likely to be near."""
    low = high = start
    while high < len(tries) and objects(tries[high]):
        low, high = high + 1, high + max(high - start, 1)
    return bisect_left(tries, True, low, min(high, len(tries)), key=lambda way: not objects(way))


def _least(field: str, values: list[Any], first: First) -> Declarations | None:
    """Returns the option's tightest value under which nothing fails."""
    tries = [{field: value} for value in values]
    return next(iter(tries[first(tries) :]), None)


def _together(options: Options, pairs: list[set[str]], first: First) -> Declarations:
    """Starts from every option at its loosest, and drops or tightens each as far as it can.

    It stops once those that it keeps outgrow the `pairs`.
    """
    needed, kept = _widest(options), set[str]()
    for field in sorted(options, key=lambda field: field != "operand_type"):  # the widest first
        others = {name: value for name, value in needed.items() if name != field}
        if first([others]) == 0:
            needed = others
            continue
        kept.add(field)
        if not any(kept <= pair for pair in pairs):
            break
        tries = [others | {field: value} for value in options[field]]
        needed = tries[first(tries[:-1])]
    return needed


def _may_explain(evidence: Evidence, fields: Collection[str]) -> bool:
    """Whether these options, with any values, could leave errors of this kind."""
    # A slight error of an activation may be a factor, and a narrow state may stop a weak decay.
    slight = not evidence.kind.backward and evidence.symptom.error < _SLIGHT_ERROR
    may_lean = "state_type" in fields or (slight and list(fields) == [_ERROR])
    return may_lean or not evidence.errors_follow_values


def plausible(evidence: Evidence, declarations: Declarations) -> bool:
    """Whether the errors look like what is declared: neither far smaller, nor in a few places."""
    for call in evidence.calls:
        share = evidence.compared(call.with_layer(**declarations)).share
        if share.max() >= _LEAST_USED:
            used = share[evidence.declared(call)[evidence.tensor].value != 0]
            if used.max(initial=0) >= _LEAST_USED:
                return bool(np.quantile(used, 0.75) >= _SPREAD * used.max())
    return False
