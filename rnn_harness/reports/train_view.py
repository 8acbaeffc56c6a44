"""Prints what a training report adds to a layer's."""

import math

from rich.text import Text

from ..spec.case import Case
from ..training.recipe import Recipe
from ..training.report import PassTrial, StepVerdict, TrainingReport
from ..training.scaling import ALIVE_SHARE, GradientRange, common_scales, scale_advice
from .report import Report
from .terminal import STYLES, Terminal, plain_table

_MOST_STEPS_SHOWN = 20


class TrainingTerminal(Terminal):
    def __init__(self, case: Case, recipe: Recipe, stdout_taken: bool) -> None:
        super().__init__(stdout_taken)
        self.case, self.recipe = case, recipe

    def conclude(self, report: Report) -> None:
        assert isinstance(report, TrainingReport)
        if report.gradients:
            self._show_gradients(report.gradients)
        if report.passes:
            self._show_passes(report.passes)
        if report.steps:
            self._show_steps(report.steps)
        super().conclude(report)

    def _show_steps(self, steps: list[StepVerdict]) -> None:
        """A long run shows evenly spaced steps, the last, and the first with each verdict."""
        verdicts = [step.verdict for step in steps]
        shown = {*range(0, len(steps), math.ceil(len(steps) / _MOST_STEPS_SHOWN)), len(steps) - 1}
        table = plain_table(">step", ">loss", "verdict")
        for index in sorted(shown | set(map(verdicts.index, set(verdicts)))):
            loss, verdict = steps[index]
            table.add_row(str(index + 1), f"{loss:.6g}", Text(verdict.upper(), STYLES[verdict]))
        self.out.print("", table, sep="\n")

    def _show_gradients(self, gradients: list[GradientRange]) -> None:
        table = plain_table("gradient", ">underflow", ">overflow", "alive at loss scales")
        for name, underflow, overflow, scales in gradients:
            table.add_row(name, _share(underflow), _share(overflow), _span(*scales) or "none")
        self.out.print("", table, sep="\n")
        scales = common_scales(gradients)
        span = _span(*scales)
        line = f"loss scales {span} keep" if span else "no loss scale keeps"
        line += f" {ALIVE_SHARE:.0%} of every gradient normal, with no overflow"
        advice = scale_advice(self.case, self.recipe, scales)
        self.say(f"{line}; try {advice}" if advice else line)

    def _show_passes(self, trials: list[PassTrial]) -> None:
        sizes = (">fullest tile", ">saved", ">all tiles", ">saved", ">cycles", ">saved")
        table = plain_table("inplace", "pad-sum", *sizes, "weights")
        for trial in trials:
            cells = ["on" if enabled else "off" for enabled in (trial.inplace, trial.pad_sum)]
            for figure in ("max_tile_bytes", "total_bytes", "cycles"):
                own, plain = getattr(trial.device, figure), getattr(trials[0].device, figure)
                cells += [f"{own:,}", f"{plain - own:,}"]
            same = {True: "identical", False: "DIFFER", None: "not run"}[trial.same_bits]
            table.add_row(*cells, same)
        self.out.print("", "memory in bytes, and cycles, of one step:", table, sep="\n")


def _share(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def _span(least: float, most: float) -> str:
    return f"2^{math.log2(least):.0f} to 2^{math.log2(most):.0f}" if least <= most else ""
