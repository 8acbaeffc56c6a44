"""The command train."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from ..data.files import write_json
from ..data.host import check_host_memory
from ..reports.report import EXIT_CODES
from ..reports.terminal import Terminal
from ..reports.train_view import TrainingTerminal
from ..spec.command import overridden_flags
from ..spec.errors import BadInput
from ..spec.flags import ALL, DEVICE_FLAGS, LAYER_FLAGS, VERDICT_FLAGS, Flag
from ..spec.values import choice, text
from ..training.recipe import REFUSED, TRAINING_FLAGS, training_from
from ..training.run import train
from .outputs import check_outputs, stdout_taken
from .progress import progress_bar
from .syntax import FlagCommand

_CELL = Flag("cell", choice(ALL), "Default rnn. It decides which of the flags below exist.")
_JSON = Flag("json", text("FILE"), "Write the report as JSON; - is stdout.")
_SUMMARY = (
    "Train a layer on the simulated device, and judge each step's loss, gradients and new "
    "weights against a float64 reference."
)
_OWN_HELP = {
    "phase": "wu or all, which are the same. Default all.",
    "data-set": "Default scaled.",
    "verdict": "Only budget applies.",
}


class _TrainCommand(FlagCommand):
    """Takes on the name of the cell, which decides the flags and how they may be cut short."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cell = self.name = _cell_in(args)
        shared = {"Layer": LAYER_FLAGS, "Data": VERDICT_FLAGS, "Simulated device": DEVICE_FLAGS}
        sections: dict[str, Sequence[Flag]] = {"Training": (_CELL, *TRAINING_FLAGS)}
        for title, flags in shared.items():
            sections[title] = [
                _for_training(flag)
                for flag in flags
                if cell in flag.cells and not ("--help" in args and flag.field in REFUSED)
            ]
        self.sections = sections | {"Output": [_JSON]}
        return super().parse_args(ctx, args)


def _for_training(flag: Flag) -> Flag:
    if flag.name == "steps-per-wu":  # never cut short here, where --step would mean --steps
        return flag._replace(upstream=())
    return flag._replace(help=_OWN_HELP.get(flag.name, flag.help))


def _cell_in(words: Sequence[str]) -> str:
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name == "--cell":
            cell = value if equals else following
            if cell not in ALL:
                raise BadInput(f"--cell must be one of {', '.join(ALL)}, not {cell!r}")
            return cell
    return "rnn"


def command(name: str) -> FlagCommand:
    return _TrainCommand(name, {}, callback=_run, help=_SUMMARY)


def _run(given: Mapping[str, Any]) -> int:
    if given.get("inject_fault") == "list":
        Terminal().show_faults()
        return 0
    case, recipe = training_from(given.get("cell", "rnn"), given)
    if not case.runs_nothing:
        check_host_memory(case)
    check_outputs(given)
    with progress_bar("training") as advance:
        report = train(case, recipe, advance)
    report.warnings[:0] = overridden_flags(case, given)
    if "json" in given:
        write_json(given["json"], report.to_json())
    TrainingTerminal(case, recipe, stdout_taken(given)).show(case, report)
    return EXIT_CODES[report.verdict]
