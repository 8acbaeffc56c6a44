"""Adds the verdict on the export to a node's, which so far is the verdict on the runtime.

A node that has a layer's weights and equations, and that the runtime computes rightly, computes
that layer. So each of the two can be blamed, or cleared, on its own.
"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...checking.check import Outcome
from ...data.conventions import TORCH_GATES
from ...data.datasets import to_data_type
from ...data.packing import Run
from ...files.torch_names import TORCH_SETTINGS
from ...spec.case import Case
from ...spec.findings import Finding, Findings
from ...spec.layer import Layer, layer_options
from ...spec.options import Effect
from ...spec.tensors import Role, having, inputs_of
from ...verdict.decide import decide
from ...verdict.expected import padded_results
from ...verdict.judge import judge
from ..graph.recurrence import Recurrence
from ..kernel_forms import BIASES, with_gates_in
from ..recording import Recording
from ..results import DRAWN, REAL, ModelResults, NodeFacts
from ..subject import DrawingFlags
from .differences import ORIGINAL_ROUNDED
from .directions import LayerDirection, directions_of
from .pairing import Pairing
from .spelled_out import pair_cells
from .wiring import Wiring, wirings_of

NONLINEARITIES = ("tanh", "relu")  # of PyTorch's RNN
_OF_THE_CALL = ("cell_order", "reverse", "empty_rows")  # options that are no part of a state dict


@dataclass
class Original:
    """A checkpoint's layers. It has to see the cases in the file's order."""

    layers: Sequence[LayerDirection]
    nonlinearity: str  # of its RNNs, if that was stated
    recurrence: Recurrence
    drawing: DrawingFlags
    real: Recording | None

    def __post_init__(self) -> None:
        self._pairing, self._wirings = Pairing(self.layers), wirings_of(self.recurrence.graph)
        self._partners: dict[str, list[LayerDirection]] = {}  # by the node's name
        self._unpaired: list[str] = []  # the cases that lack a partner

    def compare(self, facts: NodeFacts, outcome: Outcome) -> NodeFacts:
        """Changes the outcome, and returns the facts with the case's partners."""
        found, partners = outcome.findings, []
        if facts.cell:
            partners = self._of_cells(found)
        elif facts.read:
            partners = self._of_node(facts, outcome)
        if not self.nonlinearity and any(each.cell == "rnn" for each in partners):
            found.warn([Finding("nonlinearity-unknown")])
        return facts._replace(original=tuple(each.name for each in partners))

    def _of_cells(self, found: Findings) -> list[LayerDirection]:
        activations = [self.nonlinearity] if self.nonlinearity else NONLINEARITIES
        partners, whole = pair_cells(
            self.recurrence, self.layers, activations, self.drawing, self.real
        )
        self._pairing.take(partners)
        if not whole:
            self._lacks_a_partner(found, Finding("cell-not-paired"))
        return partners

    def _of_node(self, facts: NodeFacts, outcome: Outcome) -> list[LayerDirection]:
        found, run = outcome.findings, outcome.run
        name, layer = found.case.name, found.case.layer
        if not run or layer.cell not in TORCH_GATES or layer.int8 == "full":
            self._lacks_a_partner(found, Finding("not-compared"))
            return []
        sides, wiring = list(directions_of(layer, run.inputs)), self._wirings.get(name, Wiring())
        original = self._equations(layer)
        partners, faults = self._pairing.pair(sides, original, wiring.flipped)
        if not partners:
            self._lacks_a_partner(found, Finding("no-layer"))
            return []
        self._partners[name] = partners
        found.warn([each for each in faults if each.kind == ORIGINAL_ROUNDED])
        faults = [each for each in faults if each.kind != ORIGINAL_ROUNDED]
        if self._skips_a_level(partners[0], wiring):
            faults.append(Finding("stack-misordered", level=partners[0].level))
            found.command += "".join(f" {shlex.quote(f'--node={n}')}" for n in wiring.earlier or ())
        faults = _without_an_idle_clip(found, run, faults, REAL in facts.rests_on)

        if found.verdict == "fail":
            too = Finding("export-wrong-too", faults=faults)
            found.warn([too if faults else Finding("export-right")])
        elif faults:
            _fail(outcome, original, partners, faults, facts.data)
        else:
            found.warn([Finding("weights-are-quantised")] if layer.int8 else [])
            turned = sides[0].reverse != partners[0].reverse
            found.warn([Finding("input-reversed")] if turned else [])
        return partners

    def _lacks_a_partner(self, found: Findings, why: Finding) -> None:
        self._unpaired.append(found.case.name)
        _doubt(found, why)

    def list_left_over(self, results: ModelResults, case: Case) -> None:
        """Adds a case with no verdict for each layer that has no node."""
        left = self._pairing.left_over()
        results.planned += len(left)
        for layer in left:
            if not layer.cell:
                why = Finding("unknown-cell")
            elif "w_p" in layer.parameters:
                why = Finding("projection-lost")
            elif self._pairing.sibling(layer) not in (None, *left):
                why = Finding("direction-lost")
            elif self._unpaired:
                why = Finding("maybe-unpaired", self._unpaired[0])
            else:
                why = Finding("maybe-spelled-out")
            own = replace(case, layer=Layer(layer.cell or "rnn"), name=layer.name)
            facts = NodeFacts("no node", (), DRAWN, 0, (), False)._replace(original=(layer.name,))
            reason = Finding("no-node", why=why)
            results.add_node(facts, Outcome(Findings(own, "inconclusive", "", reason=reason)))

    def _equations(self, layer: Layer) -> Layer:
        """The node's layer, with the settings that PyTorch's would have."""
        options = layer_options(layer.cell, Effect.EQUATIONS)
        settings = {f: each.default for f, each in options.items() if f not in _OF_THE_CALL}
        settings |= TORCH_SETTINGS[layer.cell]
        if layer.cell == "rnn" and (self.nonlinearity or layer.activation in NONLINEARITIES):
            settings["activation"] = self.nonlinearity or layer.activation
        return replace(layer, **settings)

    def _skips_a_level(self, own: LayerDirection, wiring: Wiring) -> bool:
        """Whether it is certain that the level below does not feed the node."""
        if not own.level or wiring.earlier is None or set(wiring.earlier) - self._partners.keys():
            return False
        feeding = {(e.module, e.level) for name in wiring.earlier for e in self._partners[name]}
        return (own.module, own.level - 1) not in feeding


def _doubt(found: Findings, doubt: Finding) -> None:
    decide(found, [doubt], broken=found.verdict == "fail")


def _without_an_idle_clip(
    found: Findings, run: Run, faults: list[Finding], real: bool
) -> list[Finding]:
    """TFLite's converter clips every LSTM's c. Only real data can show that this does no harm."""
    layer = found.case.layer
    if not (len(faults) == 1 and faults[0].subject.startswith("--cell-clip")):
        return faults
    # A drawn c0 lies past the clip on purpose, so c starts from zero.
    inputs = {n: a for n, a in run.inputs.items() if n not in having(layer, Role.INITIAL)}
    peak = np.abs(padded_results(replace(layer, cell_clip=0), inputs)["c"]).max()
    if peak > layer.cell_clip:
        return faults
    if real:
        found.warn([Finding("clip-idle", fault=faults[0], peak=float(peak))])
    else:
        _doubt(found, Finding("clip-unreached", fault=faults[0], peak=float(peak)))
    return []


def _fail(
    outcome: Outcome,
    original: Layer,
    partners: Sequence[LayerDirection],
    faults: list[Finding],
    data: str,
) -> None:
    """Blames the export. The node's outputs, judged against the layer, show how much it matters."""
    found, runtime_right = outcome.findings, outcome.findings.verdict == "pass"
    assert outcome.run
    if runtime_right and not original.int8:
        case, run = _as_original(found.case, original, partners, outcome.run)
        outcome.run, outcome.judgement = run, judge(case, run._replace(data=data))
        found.case, found.tensors = case, outcome.judgement.tensors
        found.first_failure = outcome.judgement.first_failure
        found.mismatches = outcome.judgement.mismatches
    found.warn([found.reason] if found.reason else [])
    found.mistakes = faults
    found.reason = Finding(
        "export-wrong",
        layers=[each.name for each in partners],
        runtime=Finding("runtime-right") if runtime_right else "",
    )
    decide(found, broken=True)


def _as_original(
    case: Case, original: Layer, partners: Sequence[LayerDirection], run: Run
) -> tuple[Case, Run]:
    """The node's call and its outputs, with the layer's own equations and weights."""
    layer = replace(
        original,
        peepholes=False,
        recurrent_bias=not original.reset_after,
        omit=tuple(name for name in original.omit if name not in BIASES),
        reverse=len(partners) == 1 and partners[0].reverse,
    )
    sides = sorted(partners, key=lambda each: each.reverse)
    inputs = {n: a for n, a in run.inputs.items() if n in inputs_of(layer) or n == "lengths"}
    for name, tensor in having(layer, Role.PARAMETER).items():
        values = sides[tensor.reverse].parameters.get(tensor.stem, np.zeros(tensor.shape))
        inputs[name] = to_data_type(values, layer.data_type)
    as_saved = replace(layer, cell_order=TORCH_GATES[layer.cell])
    inputs = with_gates_in(layer.cell_order, as_saved, inputs)
    return replace(case, layer=layer), run._replace(inputs=inputs)
