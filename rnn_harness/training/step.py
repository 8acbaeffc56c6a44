"""Judges one training step. Each part restarts from what the device gave the part before."""

from dataclasses import dataclass, field

import numpy as np

from ..data.packing import Run
from ..reference.budget.number import Number
from ..reference.losses import sgd
from ..spec.case import Case
from ..spec.findings import Failure, Finding, Judged, doubts
from ..spec.tensors import Arrays, Role, having, outputs_of
from ..verdict.compare import compare
from ..verdict.expected import precision_of
from ..verdict.judge import judge, overall
from ..verdict.rules import Rules
from ..verdict.tensor_verdicts import Judgement, assess
from .batch import Batch
from .expected import LossHead, incoming, overflowed, restarted
from .recipe import Recipe


@dataclass
class StepJudgement(Judgement):
    still_open: list[str] = field(default_factory=list)  # needed, and neither right nor wrong
    run: Run | None = None  # the layer's part
    updated: list[str] = field(default_factory=list)  # the names of the new weights


class Step:
    def __init__(
        self, case: Case, recipe: Recipe, batch: Batch, inputs: Arrays, outputs: Arrays
    ) -> None:
        self.case, self.recipe, self.batch = case, recipe, batch
        self.inputs, self.outputs = inputs, outputs
        self.layer, self.kinds = case.layer, outputs_of(case.layer)
        self.precision = precision_of(case)
        self.findings = StepJudgement()
        self.failures: dict[str, tuple[Failure, list[Finding]]] = {}

    @np.errstate(all="ignore")
    def judge(self) -> StepJudgement:
        findings = self.findings
        of_loss, dy = self._loss()
        of_layer = self._layer(dy)
        forward = [tensor for tensor in of_layer if not self.kinds[tensor.name].backward]
        backward = [tensor for tensor in of_layer if self.kinds[tensor.name].backward]
        findings.tensors = [*forward, *of_loss, *backward, *self._update()]
        _, open_in_layer = overall(self.layer, of_layer)
        for tensor in findings.tensors:
            if tensor.name in self.failures and not findings.first_failure:
                findings.first_failure, findings.mismatches = self.failures[tensor.name]
            needed = tensor.name in open_in_layer or tensor.name not in self.kinds
            if needed and tensor.verdict == "inconclusive":
                findings.still_open.append(tensor.name)
        return findings

    def _loss(self) -> tuple[list[Judged], Number]:
        head = LossHead(self.layer, self.recipe, self.outputs, self.batch.labels, self.precision)
        vanished = self.precision.vanished
        verdicts = [self._compare("p", head.softmax, vanished)] if head.softmax else []
        for name, loss in head.losses().items():
            verdicts.append(self._compare(name, loss, head.wide.smallest_normal))
        dy = head.gradients()["dy"]
        return [*verdicts, self._compare("dy", dy, vanished)], dy

    def _layer(self, dy: Number) -> list[Judged]:
        own_dy = restarted(dy, self.outputs["dy"])
        returned = {name: array for name, array in self.outputs.items() if name in self.kinds}
        run = Run(self.batch.data, self.inputs | incoming(self.layer, own_dy), returned)
        self.findings.run, judgement = run, judge(self.case, run)
        self.findings.warnings += judgement.warnings
        if failure := judgement.first_failure:
            self.failures[failure.tensor] = failure, judgement.mismatches
        tensors = [tensor for tensor in judgement.tensors if tensor.verdict != "unchecked"]
        if dy.value.any() or dy.budget.any():
            return tensors
        # With every label ignored, the gradients did not vanish: they are zero by construction.
        return [
            tensor._replace(verdict="pass", checked=1.0, note="")
            if self.kinds[tensor.name].backward
            and doubts(tensor, "vanished")
            and not returned[tensor.name].any()
            else tensor
            for tensor in tensors
        ]

    def _update(self) -> list[Judged]:
        """A new weight is judged to a few units in its last place, so a smaller error passes."""
        rate = self.recipe.learning_rate / self.recipe.loss_scale
        verdicts = []
        for name in having(self.layer, Role.PARAMETER):
            weight = Number.given(self.inputs[name], self.precision)
            gradient = Number.given(overflowed(self.outputs[f"d{name}"]), self.precision)
            new = sgd(weight, gradient, rate)
            verdicts.append(self._compare(f"new_{name}", new, self.precision.vanished))
            unmoved = np.array_equal(self.outputs[f"new_{name}"], weight.value)
            if unmoved and rate and gradient.value.any():
                self.findings.warnings.append(Finding("unmoved", name, type=self.layer.data_type))
        self.findings.updated = [verdict.name for verdict in verdicts]
        return verdicts

    def _compare(self, name: str, expected: Number, vanished: float) -> Judged:
        compared = name, expected.value, compare(expected, self.outputs[name], False, vanished)
        found = assess({name: Rules()}, self.batch.data, self.outputs, [compared])
        if found.first_failure:
            self.failures[name] = found.first_failure, found.mismatches
        return found.tensors[0]
