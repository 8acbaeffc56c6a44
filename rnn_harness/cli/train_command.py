"""The command `train`, which judges whole training steps on the simulated device."""

from collections.abc import Sequence
from functools import partial

import click

from ..host.resources import check_host_memory
from ..kernels.simulated import require_cell
from ..poplibs.tools import upstream_flags
from ..reports.train_view import TrainingTerminal, training_json
from ..reports.wording import describe_case
from ..spec.cells import CELL, CELLS, DEFAULT_CELL, names_a_cell
from ..spec.command import DATA_FLAGS, PROGRAM, device_flags, layer_flags, overridden_flags
from ..spec.errors import BadInput
from ..spec.layer import INT8_FIELDS
from ..spec.options import Option, among
from ..spec.streams import UNCUT
from ..spec.values import choice
from ..training.recipe import (
    REFUSED,
    REFUSED_WORDS,
    TRAINING_FLAGS,
    Recipe,
    training_command,
    training_from,
)
from ..training.run import train
from ..training.trainer import compile_step
from .guides import TWICE
from .largest import LARGEST, note_largest, seek_largest
from .outputs import EXIT_CODES, REPORT_FLAGS, Given, Outputs, stdout_taken
from .progress import progress_bar
from .searching import show_and_report
from .syntax import FlagCommand

_CELL = CELL._replace(
    type=choice(tuple(name for name, cell in CELLS.items() if cell.parameters)),
    help="It decides which of the flags below exist.",
    default=DEFAULT_CELL,
)
_SUMMARY = (
    "Train a layer on the simulated device, and judge each step's loss, gradients and new "
    "weights against a float64 reference. It takes no --kernel, since a kernel has no loss "
    "and no update: check its gradients with a layer's command and --phase all."
)
_OWN_HELP = {
    "phase": "wu or all, which are the same. Default all.",
    "data-set": "Default scaled.",
    "verdict": "Only budget applies.",
}


class _TrainCommand(FlagCommand):
    """The cell decides the flags and how they may be cut short."""

    refused = (*REFUSED, *REFUSED_WORDS, *INT8_FIELDS, *UNCUT, ("data_set", TWICE))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cell = self.cell = _cell_in(args)
        _refuse_kernels(cell, args)
        # Here --step would mean --steps.
        self.short = [name for name in upstream_flags(cell) if name != "steps-per-wu"]
        self.sections = {
            "Training": (_CELL, *TRAINING_FLAGS),
            "Layer": _reworded(layer_flags(cell)),
            "Data": _reworded(DATA_FLAGS),
            "Simulated device": (*device_flags(cell), LARGEST),
            "Output": REPORT_FLAGS[:2],
        }
        return super().parse_args(ctx, args)


def _reworded(flags: Sequence[Option]) -> list[Option]:
    return [
        flag._replace(help=_OWN_HELP[flag.name], default=None) if flag.name in _OWN_HELP else flag
        for flag in flags
    ]


def _cell_in(words: Sequence[str]) -> str:
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name == "--cell":
            cell: str = _CELL.type.parse(value if equals else following)
            if not names_a_cell(cell):
                raise _CELL.refusal(cell)
            require_cell(cell)
            if not CELLS[cell].parameters:
                raise BadInput(
                    f"{cell} has no weights to train; check its gradients with: "
                    f"{PROGRAM} {cell} --sequence-size 8 --phase all"
                )
            return cell
    return DEFAULT_CELL


def _refuse_kernels(cell: str, words: Sequence[str]) -> None:
    asks_for_help = {"-h", "--help", "--help-all"}.intersection(words)
    for name in (word.partition("=")[0] for word in words if not asks_for_help):
        if name in ("--kernel", "--kernel-command"):
            raise BadInput(
                f"train takes no {name}: it judges the device's loss and update, and a kernel has "
                f"neither. Check your kernel's gradients with: {PROGRAM} {cell} --sequence-size 8 "
                f"--phase all {name} ..."
            )


def command(name: str) -> FlagCommand:
    return _TrainCommand(name, {}, callback=_run, help=_SUMMARY)


def _run(given: Given, outputs: Outputs) -> int:
    cell, typed = given.get("cell", DEFAULT_CELL), given
    recipe = Recipe(**among(TRAINING_FLAGS, given))
    given, largest = seek_largest(
        cell,
        given,
        lambda flags: training_from(cell, flags)[0],
        partial(compile_step, recipe, None),
        partial(training_command, recipe=recipe),
    )
    case, recipe = training_from(cell, given)
    if not case.runs_nothing:
        check_host_memory(case)
    outputs.begin([case])
    with progress_bar("training") as advance:
        found, search = train(case, recipe, advance, given)
    found.warnings[:0] = overridden_flags(case, given)
    if largest:
        note_largest(found, largest, typed)

    def write_reports() -> None:
        outputs.report_run(f"train {describe_case(case)}", found, training_json(found))

    terminal = TrainingTerminal(stdout_taken(given))
    show_and_report(terminal, found, search, partial(terminal.show, found, ""), write_reports)
    return EXIT_CODES[found.verdict]
