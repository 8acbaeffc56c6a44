"""What a training run adds to a layer's report, on the terminal and in JSON."""

import math
from typing import Any

from rich.text import Text

from ..spec.findings import Findings
from ..training.findings import PassTrial, StepVerdict, TrainingFindings
from ..training.scaling import ALIVE_SHARE, common_scales, scale_advice
from .report import jsonable, report_of
from .terminal import STYLES, Search, Terminal, plain_table

_MOST_STEPS_SHOWN = 20


def training_json(found: TrainingFindings) -> dict[str, Any]:
    return report_of(found).to_json() | {
        "steps": jsonable(found.steps),
        "gradients": jsonable(found.gradients),
        "loss_scales": jsonable(common_scales(found.gradients)) if found.gradients else None,
        "passes": jsonable(found.passes),
    }


class TrainingTerminal(Terminal):
    def conclude(self, found: Findings, search: Search = lambda: None) -> None:
        assert isinstance(found, TrainingFindings)
        if found.gradients:
            self._show_gradients(found)
        if found.passes:
            self._show_passes(found.passes)
        if found.steps:
            self._show_steps(found.steps)
        super().conclude(found, search)

    def _show_steps(self, steps: list[StepVerdict]) -> None:
        """A long run shows evenly spaced steps, the last, and the first with each verdict."""
        verdicts = [step.verdict for step in steps]
        shown = {*range(0, len(steps), math.ceil(len(steps) / _MOST_STEPS_SHOWN)), len(steps) - 1}
        table = plain_table(">step", ">loss", "verdict")
        for index in sorted(shown | set(map(verdicts.index, set(verdicts)))):
            loss, verdict = steps[index]
            table.add_row(str(index + 1), f"{loss:.6g}", Text(verdict.upper(), STYLES[verdict]))
        self.out.print("", table, sep="\n")

    def _show_gradients(self, found: TrainingFindings) -> None:
        table = plain_table("gradient", ">underflow", ">overflow", "alive at loss scales")
        for name, underflow, overflow, scales in found.gradients:
            table.add_row(name, _share(underflow), _share(overflow), _span(*scales) or "none")
        self.out.print("", table, sep="\n")
        scales = common_scales(found.gradients)
        span = _span(*scales)
        line = f"loss scales {span} keep" if span else "no loss scale keeps"
        line += f" {ALIVE_SHARE:.0%} of every gradient normal, with no overflow"
        advice = scale_advice(found.case, found.recipe, scales)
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
