"""Names a slip within the step, from among those that the cell's own tape proposes.

A slip is worded in the step's own names, and may describe an equivalent of the line at fault.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...data.datasets import generate
from ...reference.tape.tape import Misfit
from ...spec.findings import Finding
from ...spec.tensors import Arrays, Role, inputs_of, outputs_of
from ..evidence import Evidence
from ..hypothesis import Guess, Hypothesis, Symptom, of_tape
from .backward import backward_slips
from .forward import forward_slips
from .shortlist import shortlist
from .step_graph import Proposal, StepGraph

_LEAST_ERROR = 0.004  # of the largest value: a smaller one is a matter of precision
_LEAST_WRONG = 6  # elements; among hundreds of proposals, one may fit fewer by chance
_MOST_JUDGED, _MOST_ALTERNATIVES = 8, 3


def proposed_mistakes(evidence: Evidence) -> list[Guess]:
    """Returns one slip, or a few that the outputs cannot tell apart."""
    symptom = evidence.symptom
    if symptom.error < _LEAST_ERROR or np.count_nonzero(symptom.wrong) < _LEAST_WRONG:
        return []
    if not symptom.actual.any():  # "all zero" says more
        return []
    likely = list(_distinct(symptom.call, shortlist(symptom, _proposals(symptom))))
    if len(likely) > _MOST_JUDGED:
        return []
    fitting = []
    for each in likely:
        with suppress(Misfit):
            if evidence.holds(guess := of_tape(each.slip, *each.overrides)):
                fitting.append((guess, evidence.others_wrong(guess.apply(symptom.call))))
    fewest = min((len(unexplained) for _, unexplained in fitting), default=0)
    best = {_key(g.mistake): (g, left) for g, left in fitting[::-1] if len(left) == fewest}
    if len(best) > _MOST_ALTERNATIVES:
        return []
    rivals = _alternatives(symptom.call, [guess for guess, _ in best.values()])
    wrong = evidence.others_wrong(symptom.call) if fewest else []

    def caveats(left: list[str]) -> list[Finding]:
        return _limits(evidence.tensor, left, wrong) + rivals

    return [
        guess._replace(mistake=Finding("slip", key, slip=guess.mistake, caveats=caveats(left)))
        for key, (guess, left) in reversed(best.items())
    ]


def _proposals(symptom: Symptom) -> list[Proposal]:
    hypothesis, tensor, step = symptom.call, symptom.tensor, StepGraph(symptom.call)
    if not tensor.backward:
        return list(forward_slips(step))
    of_parameter = tensor.role is Role.PARAMETER
    kinds = (kind for name, kind in outputs_of(symptom.layer).items() if name in hypothesis.outputs)
    # If every step's gradient has passed, the slip lies in this parameter's own sum.
    steps_right = of_parameter and any(kind.backward and kind.per_step for kind in kinds)
    return [
        each
        for each in backward_slips(step)
        if (of_parameter and tensor.slot.stem in each.only_for)
        or not (each.only_for or steps_right)
    ]


def _distinct(hypothesis: Hypothesis, proposals: list[Proposal]) -> Iterator[Proposal]:
    """Skips each proposal whose results on fresh data, traces included, equal an earlier one's."""
    hypothesis = _probe(hypothesis) if proposals else hypothesis
    seen: list[Arrays] = []
    for each in proposals:
        results = hypothesis.free_running(each.overrides)
        if all(_differing(results, other) & outputs_of(hypothesis.layer).keys() for other in seen):
            seen.append(results)
            yield each


def _probe(hypothesis: Hypothesis) -> Hypothesis:
    """Returns a few steps of fresh data, with every input that any data set may have."""
    layer = replace(hypothesis.layer, sequence_size=4, batch_size=2, variable_time_steps=())
    layer = replace(layer, batch_first=False)  # a hypothesis's tensors are time-major
    random = np.random.default_rng(0)
    absent = {name: random.uniform(-1, 1, each.shape) for name, each in inputs_of(layer).items()}
    return hypothesis._replace(layer=layer, inputs=absent | generate(layer, "scaled", 0))


def _differing(ours: Arrays, theirs: Arrays) -> set[str]:
    return {n for n in ours if not np.allclose(ours[n], theirs[n], 1e-9, 1e-12, equal_nan=True)}


def _key(slip: Finding) -> str:
    return " ".join([slip.kind, *map(str, slip.details.values())])


def _limits(tensor: str, left: list[str], wrong: list[str]) -> list[Finding]:
    """Of the tensors that are `left` wrong under a slip, some were `wrong` before. The kernel has
    spared the others, as when it slips in only one direction."""
    groups = {
        "spared": [name for name in left if name not in wrong],
        "unexplained": [name for name in left if name in wrong],
    }
    return [Finding(kind, tensor, tensors=names) for kind, names in groups.items() if names]


def _alternatives(call: Hypothesis, guesses: list[Guess]) -> list[Finding]:
    """Returns a caveat if several slips fit, with the outputs that would tell them apart."""
    if len(guesses) < 2:
        return []
    first, *others = (call.free_running(guess.apply(call).overrides) for guess in guesses)
    differing = set().union(*(_differing(first, other) for other in others))
    hidden = [name for name in outputs_of(call.layer) if name in differing - call.outputs.keys()]
    remedy = Finding("settled-by", tensors=hidden) if hidden else ""
    return [Finding("alternatives", count=len(guesses), remedy=remedy)]
