"""What --help shows: the overview, each command's examples, and the flags that it lists."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from ..spec.case import VARIANTS, DeviceOptions, lacking_data
from ..spec.cells import CELLS, is_users
from ..spec.cells.attention import LINEAR_ATTENTION
from ..spec.command import PROGRAM
from ..spec.layer import cell_of
from ..spec.options import Option, options_of
from ..spec.own_cells.widths import sample_layer

OVERVIEW = f"""\
Usage: {PROGRAM} [COMMAND] [OPTIONS]

  Is this recurrent kernel correct? Judge it against a float64 reference, with
  no tolerance to tune. A failure names the first wrong step and the mistake.

Commands:
  function          Check a PyTorch function against your own reference.
  model             Judge each recurrent node of an ONNX file.
  rnn, lstm, gru    Check one layer, on your kernel or on a simulated device.
  linear-attention  The same for Gated DeltaNet, KDA, GLA and Mamba-2.
  FILE.py:NAME      The same for a cell of your own.
  suite             Check a kernel on many revealing cases.
  train             Check whole training steps on the simulated device.

Examples:
  {PROGRAM} model model.onnx
  {PROGRAM} lstm --sequence-size 8 --phase all --kernel mine.py:run
  {PROGRAM} lstm --sequence-size 100 --output-size 1024 --compile-only

Without a command, the flags are rnn's. `{PROGRAM} COMMAND --help` shows its
common flags, and --help-all every one. --version prints the version."""


Refused = Collection[str | tuple[str, str]]  # fields, and fields with one value, or TWICE
TWICE = "a second time"

_DEVICE_ONLY = (*(o.field for o in options_of(DeviceOptions)), "largest", "profile", "profile_dir")


class Guide(NamedTuple):
    common: str  # the names of flags; a command shows those that it has
    examples: dict[str, str]  # the words after the command, by what they do


_SIZES = "sequence-size batch-size input-size output-size data-type "
_LAYER = (
    _SIZES + "heads key-size value-size update-rule phase nonlinearity-type reset-after "
    "bidirectional num-layers load kernel compile-only largest json"
)
_ON_YOUR_KERNEL = {
    "Your kernel, with gradients": "--sequence-size 8 --phase all --kernel mine.py:run"
}
_SAVED = {"Inputs and outputs that were saved elsewhere": "--load results.npz"}
_FUNCTIONS = "--kernel my.py:fast --reference my.py:naive --args my.py:args"
_FIT = "Does training fit the simulated device?"
_GUIDES = {
    LINEAR_ATTENTION.name: Guide(
        _LAYER,
        {
            "Your kernel, across chunks": "--sequence-size 130 --kernel mine.py:run",
            _FIT: "--sequence-size 64 --phase all --compile-only",
            **_SAVED,
        },
    ),
    "function": Guide(
        "kernel reference args size data-type phase layout scale json html",
        {
            "At the default sizes": _FUNCTIONS,
            "At another size, forward alone": f"{_FUNCTIONS} --size steps=65 --phase fwd",
        },
    ),
    "model": Guide(
        "inputs state node sequence-size batch-size kernel data-type compile-only json junit html",
        {
            "On ONNX Runtime, with drawn inputs": "model.onnx",
            "On the values that really reach each node": "model.onnx --inputs inputs.npz",
            "On your kernel": "model.onnx --kernel mine.py:run",
        },
    ),
    "suite": Guide(
        "cell data-type phase name list kernel kernel-command jobs expected-failures junit html",
        {
            "A forward LSTM kernel": "--cell lstm --phase fwd --kernel mine.py:run",
            "Every case, for CI": "--kernel mine.py:run --junit report.xml",
            "A PyTorch function, against your own reference": _FUNCTIONS,
            "Your own cases, one on each line": "cases.txt --kernel mine.py:run",
        },
    ),
    "train": Guide(
        _SIZES + "cell steps learning-rate loss loss-scale compile-only largest json junit",
        {
            "Three steps, with a scaled loss": "--cell gru --sequence-size 8 --loss-scale 1024",
            _FIT: "--cell lstm --sequence-size 100 --compile-only",
        },
    ),
}


def guide_for(command: str) -> Guide:
    fit = {_FIT: "--sequence-size 100 --phase all --compile-only"} if command in CELLS else {}
    return _GUIDES.get(command) or Guide(_LAYER, _ON_YOUR_KERNEL | fit | _SAVED)


def listed_flags(cell: str, flags: Iterable[Option], refused: Refused = ()) -> Iterator[Option]:
    """The flags that can matter to a cell, each with only the values that can."""
    gradients = "final_state_gradients" not in refused
    layer = sample_layer(
        cell, phase="all", final_state_gradients=gradients, variable_time_steps=(1,)
    )
    hidden = {
        *refused,
        *cell_of(layer).unlisted,
        *(_DEVICE_ONLY if is_users(cell) else ()),
        *(("data_set", name) for name in lacking_data(cell_of(layer))),
        *(("data_variant", name) for name, lack in VARIANTS.items() if lack(layer)),
    }
    for each in (each for each in flags if each.field not in hidden):
        flag = each._replace(repeatable=False) if (each.field, TWICE) in hidden else each
        values = [value for value in flag.type.values if (flag.field, value) not in hidden]
        if flag.field == "data_variant":
            yield flag._replace(help=f"Twist every data set: {', '.join(values)}.")
        elif len(values) < len(flag.type.values):
            yield flag._replace(type=flag.type._replace(metavar="|".join(values)))
        else:
            yield flag
