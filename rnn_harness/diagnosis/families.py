"""What each family of cells supplies to the search: its evidence, guesses and patterns."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from ..spec.cells.declaration import Family
from ..spec.findings import Finding
from ..spec.layer import Layer, cell_of
from ..spec.tensors import Tensor
from .attention import pattern as attention_pattern
from .attention import precision as attention_precision
from .attention.evidence import AttentionEvidence
from .attention.guesses import attention_guesses
from .evidence import Evidence
from .guesses.backward import backward_guesses
from .guesses.blocks import block_guesses
from .guesses.chunk_edges import edge_guesses, steps_before_failure
from .guesses.forward import forward_guesses
from .guesses.int8 import int8_rounds
from .guesses.layout import layout_guesses
from .guesses.precision import constant_factor, narrow_format
from .guesses.states import state_guesses
from .guesses.timing import chunk_reversal_guesses
from .hypothesis import Guess, Symptom
from .integer.evidence import IntegerEvidence
from .integer.guesses import integer_rounds, steps_off
from .near_miss import find_near_miss, only_subnormals
from .pattern import Axes, stepwise_axes
from .slips.proposals import proposed_mistakes


class Toolkit(NamedTuple):
    evidence: type[Evidence]
    rounds: Callable[[Evidence], Iterable[Iterable[Guess]]]  # of listed guesses, in order
    derived: Callable[[Evidence], list[Guess]]  # fitting guesses, worked out from the errors
    near_miss: Callable[[Evidence], Finding | None]
    axes: Callable[[Layer, Tensor], Axes]
    traits: Callable[[Symptom], list[Finding]] = lambda symptom: []  # of a pattern, besides places
    early_near_miss: Callable[[Evidence], Finding | None] = lambda evidence: None  # before guesses


def _stepwise_rounds(evidence: Evidence) -> Iterator[Iterable[Guess]]:
    """First the mistakes that the failure's place suggests, then the usual ones, then the rest."""
    symptom, layer = evidence.symptom, evidence.failing.layer
    names = {name for call in evidence.calls for name in call.inputs}
    if layer.int8:
        yield from int8_rounds(layer, names, symptom.tensor)
        return
    edges, right_steps = edge_guesses(symptom), steps_before_failure(symptom)
    # From the second step on, a failure may just as well be a mistake with the recurrent weights.
    yield chain(block_guesses(symptom), edges if (right_steps or 0) > 1 else ())
    backward = symptom.tensor.backward
    yield chain(
        (backward_guesses if backward else forward_guesses)(layer, names, symptom.tensor),
        state_guesses(symptom, evidence.calls),
        layout_guesses(symptom),
        edges if right_steps == 1 or not symptom.tensor.per_step else (),
    )
    yield edges  # unless an earlier round has used them up
    yield () if backward else chunk_reversal_guesses(layer)


def _stepwise_derived(evidence: Evidence) -> list[Guess]:
    if evidence.case.layer.int8:
        return []
    return constant_factor(evidence) or narrow_format(evidence) or proposed_mistakes(evidence)


_TOOLKITS = {
    Family.STEPWISE: Toolkit(
        evidence=Evidence,
        rounds=_stepwise_rounds,
        derived=_stepwise_derived,
        near_miss=find_near_miss,
        axes=stepwise_axes,
        early_near_miss=only_subnormals,
    ),
    Family.ATTENTION: Toolkit(
        evidence=AttentionEvidence,
        rounds=lambda evidence: [attention_guesses(evidence.symptom)],
        derived=lambda found: constant_factor(found) or attention_precision.narrow_state(found),
        near_miss=attention_precision.find_near_miss,
        axes=attention_pattern.axes_of,
        traits=attention_pattern.chunk_traits,
    ),
    Family.INTEGER: Toolkit(
        evidence=IntegerEvidence,
        rounds=integer_rounds,
        derived=lambda evidence: [],
        near_miss=lambda evidence: None,  # a coarse table and a wrong scale look alike in steps
        axes=stepwise_axes,
        traits=steps_off,
    ),
}


def toolkit_of(layer: Layer) -> Toolkit:
    return _TOOLKITS[cell_of(layer).family]
