"""Which flag or command a word stands for, and what to type in place of one that is neither."""

import shlex
from collections.abc import Collection, Mapping

from ..spec.cells import CELLS
from ..spec.command import PROGRAM
from ..spec.errors import BadInput
from ..spec.layer import Layer
from ..spec.options import Option, options_of
from ..spec.values import nearest, spellings_of, suggestion

# Each has a module NAME_command with a function `command(name)`. The cells share layer_command.
OTHER_COMMANDS = ("function", "model", "suite", "train")
COMMANDS = spellings_of((*CELLS, *OTHER_COMMANDS))

# What other libraries call the same thing, by field.
_OTHER_NAMES = {
    "sequence_size": "seq-len seqlen seq-length sequence-length time-steps timesteps",
    "batch_size": "batch",
    "input_size": "input-dim in-features",
    "output_size": "hidden-size hidden hidden-dim hidden-units units",
    "data_type": "dtype",
    "num_layers": "layers n-layers",
    "activation": "activation nonlinearity nonlinearity-type",
    "projection_size": "proj-size",
    "variable_time_steps": "lengths seq-lens sequence-lens sequence-lengths",
    "heads": "num-heads n-heads",
    "key_size": "key-dim head-k-dim",
    "value_size": "value-dim head-v-dim",
    "learning_rate": "lr",
    "compile_only": "dry-run",
    "data_set": "dataset",
}
SYNONYMS = {name: field for field, names in _OTHER_NAMES.items() for name in names.split()}
# These could mean something else, so they are only suggested.
_GUESSES = {"steps": "sequence-size", "precision": "data-type", "head-dim": "key-size"}
_WEIGHT_FILES = (".npz", ".safetensors", ".pt", ".pth", ".ckpt")


class UnknownFlag(BadInput):
    pass


def flag_named(typed: str, flags: Mapping[str, Option], short: Collection[str]) -> Option:
    """An exact name wins. Only upstream's, `short`, may be cut short, so ours can never clash."""
    name = typed.replace("_", "-")
    if name in flags:
        return flags[name]
    matches = [f for f in flags.values() if name and f.name in short and f.name.startswith(name)]
    matches = matches or [flag for flag in flags.values() if flag.field == SYNONYMS.get(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        choices = ", ".join(f"--{flag.name}" for flag in matches)
        raise BadInput(f"option '--{typed}' is ambiguous and matches {choices}")
    raise UnknownFlag(f"unrecognised option '--{typed}'; {_hint_for_flag(name.lower(), flags)}")


def _hint_for_flag(name: str, flags: Mapping[str, Option]) -> str:
    if name == "cell":
        return f"the cell is the first word, as in: {PROGRAM} lstm --sequence-size 8"
    by_field = {flag.field: flag.name for flag in flags.values()}
    known = {other: by_field[field] for other, field in SYNONYMS.items() if field in by_field}
    known |= {other: meant for other, meant in _GUESSES.items() if meant in flags}
    known |= {own: own for own in flags}
    if name not in known and name in (*SYNONYMS, *(each.name for each in options_of(Layer))):
        return "it does not apply here, see --help-all"  # so it is no misspelling
    longer = (own for own in flags if name and own.startswith(name))
    meant = known.get(name) or next(longer, "") or nearest(name, known)
    return f"did you mean --{meant}?" if meant else "see --help-all"


def _hint_for_file(word: str) -> str:
    path = shlex.quote(word)
    if word.lower().endswith(".onnx"):
        return f"to judge a model file, run: {PROGRAM} model {path}"
    if word.lower().endswith(_WEIGHT_FILES):
        return f"to read its arrays, give a cell and --load, as in: {PROGRAM} lstm --load {path}"
    return ""


def stray_word(word: str, flags: Mapping[str, Option]) -> BadInput:
    """The error for a word among the flags that is no flag's value."""
    if word in CELLS and "cell" in flags:
        hint = f"did you mean --cell {word}?"
    elif word in COMMANDS.values():
        hint = f"the command goes first, as in: {PROGRAM} {word} ..."
    elif word.startswith("-") and word[1:2].isalpha():
        hint = f"flags start with --; {_hint_for_flag(word[1:].partition('=')[0], flags)}"
    elif ".py:" in word and "kernel" in flags:
        hint = f"did you mean --kernel {shlex.quote(word)}?"
    else:
        hint = _hint_for_file(word) or "flags start with --; if you typed a {list}, quote it"
    return BadInput(f"unexpected word {word!r}: {hint}")


def unknown_command(word: str) -> BadInput:
    if hint := _hint_for_file(word):
        return BadInput(hint)
    others = {"attention": "linear-attention", "onnx": "model", "version": "--version"}
    hint = suggestion(word, {**COMMANDS, **others, "help": "--help"})
    return BadInput(
        f"unexpected word {word!r}: the commands are {', '.join(COMMANDS.values())}, "
        f"or your own cell as file.py:name{hint}"
    )
