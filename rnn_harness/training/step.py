"""Judges one training step. Each part restarts from what the device gave the part before."""

from dataclasses import dataclass, field

import numpy as np

from ..poplibs import names as upstream
from ..reference.budget.number import Number
from ..reference.losses import sgd
from ..reports.report import Failure, TensorVerdict
from ..spec.case import Case
from ..spec.tensors import Arrays, outputs_of, parameter_shapes
from ..verdict.compare import CHECKED_SHARE, compare
from ..verdict.judge import VANISHED, Run, judge, overall, precision_of
from .batch import Batch
from .expected import LossHead, incoming, overflowed, restarted
from .recipe import Recipe


@dataclass
class Findings:
    tensors: list[TensorVerdict] = field(default_factory=list)  # in the order of computation
    first_failure: Failure | None = None
    mismatches: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    still_open: list[str] = field(default_factory=list)  # needed, and neither right nor wrong


def judge_step(
    case: Case, recipe: Recipe, batch: Batch, inputs: Arrays, outputs: Arrays
) -> Findings:
    with np.errstate(all="ignore"):
        return _Step(case, recipe, batch, inputs, outputs).judge()


class _Step:
    def __init__(
        self, case: Case, recipe: Recipe, batch: Batch, inputs: Arrays, outputs: Arrays
    ) -> None:
        self.case, self.recipe, self.batch = case, recipe, batch
        self.inputs, self.outputs = inputs, outputs
        self.layer, self.kinds = case.layer, outputs_of(case.layer)
        self.precision = precision_of(case)
        self.findings = Findings()
        self.failures: dict[str, tuple[Failure, list[str]]] = {}

    def judge(self) -> Findings:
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

    def _loss(self) -> tuple[list[TensorVerdict], Number]:
        head = LossHead(self.layer, self.recipe, self.outputs, self.batch.labels, self.precision)
        vanished = self.precision.vanished
        verdicts = [self._compare("p", head.softmax, vanished)] if head.softmax else []
        for name, loss in head.losses().items():
            verdicts.append(self._compare(name, loss, head.wide.smallest_normal))
        dy = head.gradients()["dy"]
        return [*verdicts, self._compare("dy", dy, vanished)], dy

    def _layer(self, dy: Number) -> list[TensorVerdict]:
        own_dy = restarted(dy, self.outputs["dy"])
        returned = {name: array for name, array in self.outputs.items() if name in self.kinds}
        run = Run(self.batch.data, self.inputs | incoming(self.layer, own_dy), returned)
        judgement = judge(self.case, run)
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
            and tensor.note == VANISHED
            and not returned[tensor.name].any()
            else tensor
            for tensor in tensors
        ]

    def _update(self) -> list[TensorVerdict]:
        rate = self.recipe.learning_rate / self.recipe.loss_scale
        verdicts = []
        for name in parameter_shapes(self.layer):
            weight = Number.given(self.inputs[name], self.precision)
            gradient = Number.given(overflowed(self.outputs[f"d{name}"]), self.precision)
            new = sgd(weight, gradient, rate)
            verdicts.append(self._compare(f"new_{name}", new, self.precision.vanished))
            unmoved = np.array_equal(self.outputs[f"new_{name}"], weight.value)
            if unmoved and rate and gradient.value.any():
                self.findings.warnings.append(
                    f"{name} did not move: every update is lost in rounding to "
                    f"{self.layer.data_type}; raise --learning-rate or use --rounding stochastic"
                )
        return verdicts

    def _compare(self, name: str, expected: Number, vanished: float) -> TensorVerdict:
        actual, data = self.outputs[name], self.batch.data
        share, checked, overflow, _ = compare(expected, actual, False, vanished)
        wrong = np.argwhere(share > 1)
        verdict, note = "pass", "" if overflow is None else "overflow"
        if len(wrong):
            verdict = "fail"
            shown = [tuple(index) for index in wrong[: upstream.MISMATCHES_SHOWN].tolist()]
            lines = [
                upstream.mismatch_line(
                    self.layer, name, index, float(expected.value[index]), float(actual[index])
                )
                for index in shown
            ]
            if len(wrong) >= upstream.MISMATCHES_SHOWN:
                lines.append(upstream.suppressed_line(len(wrong)))
            self.failures[name] = Failure(name, data, None, shown[0]), lines
        elif checked is None:
            verdict, note = "inconclusive", VANISHED
        elif checked < CHECKED_SHARE:
            verdict, note = "inconclusive", note or "the budget is too wide"
        worst = tuple(int(axis) for axis in np.unravel_index(share.argmax(), share.shape))
        return TensorVerdict(
            name, data, verdict, float(share[worst]), worst, checked, len(wrong), note
        )
