"""How a layer is trained: the flags of `train` beyond the layer's own, and what they mean."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..device.models.losses import REDUCTIONS
from ..spec.case import Case
from ..spec.command import PROGRAM, arguments, case_from, idle_flags, spell_flag
from ..spec.errors import BadInput
from ..spec.flags import Flag
from ..spec.layer import MAX_SIZE
from ..spec.values import FlagType, choice, integer, real

SWITCHABLE_PASSES = ("fuse-softmax-nll", "pad-sum", "inplace")  # all on by default
LEAST_SCALE, MOST_SCALE = 1e-30, 1e30


class Recipe(NamedTuple):
    """Fields are named after the flags, except `passes`, which holds each --pass."""

    steps: int = 3
    learning_rate: float = 0.1
    loss: tuple[str, ...] = ("nll",)
    reduction: str = "mean"
    softmax: str = "stable"
    ignore_index: int | None = None
    l1_weight: float = 1.0
    loss_scale: float = 1.0
    fp32_loss_scale: bool = False
    passes: tuple[str, ...] = ()
    check_passes: bool = False

    @property
    def enabled_passes(self) -> frozenset[str]:
        names = [name for name in SWITCHABLE_PASSES if f"{name}=off" not in self.passes]
        return frozenset(names + ["fp32-loss-scale"] * self.fp32_loss_scale)

    @property
    def fused(self) -> bool:
        return "fuse-softmax-nll" in self.enabled_passes


def _pass_setting(text: str) -> str:
    name, _, state = text.partition("=")
    if name not in SWITCHABLE_PASSES or state not in ("on", "off"):
        raise ValueError(f"NAME=on or NAME=off, with NAME one of {', '.join(SWITCHABLE_PASSES)}")
    return text


# fmt: off
TRAINING_FLAGS = (
    Flag("steps", integer(1, 10**6), "SGD steps, all on the same batch. Default 3."),
    Flag("learning-rate", real(0, 1e30), "Default 0.1."),
    Flag("loss", choice(("nll", "l1")), "Of the logits h. Repeat it for the sum of both. Default "
         "nll.", repeatable=True),
    Flag("reduction", choice(REDUCTIONS), "none judges each term, and differentiates their sum. "
         "Default mean."),
    Flag("softmax", choice(("stable", "nonstable")), "stable, the default, subtracts each row's "
         "largest logit first."),
    Flag("ignore-index", integer(-MAX_SIZE, MAX_SIZE), "A label that the NLL leaves out."),
    Flag("l1-weight", real(1e-30, 1e30), "Multiplies the L1 loss. Default 1."),
    Flag("loss-scale", real(LEAST_SCALE, MOST_SCALE), "Multiplies the gradients; the update "
         "divides by it. Default 1."),
    Flag("fp32-loss-scale", None, "Keep the loss scale in float, so that it may exceed 65504."),
    Flag("pass", FlagType("NAME=on|off", _pass_setting), f"{', '.join(SWITCHABLE_PASSES)}. "
         "Repeatable. All are on by default.", repeatable=True),
    Flag("check-passes", None, "Train with each combination of inplace and pad-sum, and fail "
         "unless the final weights have the same bits."),
)
# fmt: on

_FROM_THE_LOSS = "the loss gives the only incoming gradient"
_BY_BUDGET = "each step is judged by the error budget"
# The layer commands' flags that training has no use for, and why.
REFUSED = {
    "final_state_gradients": _FROM_THE_LOSS,
    "legacy_bwd_api": _FROM_THE_LOSS,
    "rel_tolerance": _BY_BUDGET,
    "abs_tolerance": _BY_BUDGET,
    "runs": "--steps repeats the program",
}
_REFUSED_WORDS = {
    ("verdict", "tolerance"): _BY_BUDGET,
    ("phase", "fwd"): "it has no weight gradients",
    ("phase", "bwd"): "it has no weight gradients",
    ("data_variant", "constant-dy"): _FROM_THE_LOSS,
    ("data_variant", "last-dy"): _FROM_THE_LOSS,
    ("data_variant", "nan"): "one step would turn the weights to NaN",
    ("inject_fault", "reverse-dy"): "dy is not an input here",
}


def _field(flag: Flag) -> str:
    return "passes" if flag.name == "pass" else flag.field


def training_from(cell: str, given: Mapping[str, Any]) -> tuple[Case, Recipe]:
    """`given` holds the flags that were typed, by field name."""
    for field, reason in REFUSED.items():
        if field in given:
            raise BadInput(f"--{field.replace('_', '-')} does not apply to train: {reason}")
    for (field, word), reason in _REFUSED_WORDS.items():
        if word == given.get(field) or (field == "data_variant" and word in given.get(field, ())):
            raise BadInput(f"--{field.replace('_', '-')} {word} does not apply to train: {reason}")
    if len(given.get("data_set", ())) > 1:
        raise BadInput("train runs on one data set; give --data-set once")
    recipe = Recipe(**{_field(f): given[f.field] for f in TRAINING_FLAGS if f.field in given})
    for name in SWITCHABLE_PASSES:
        if {f"{name}=on", f"{name}=off"} <= set(recipe.passes):
            raise BadInput(f"--pass turns {name} both on and off; drop one")
    defaults: dict[str, Any] = {"phase": "all"}
    if not given.keys() & {"compile_only", "ignore_data"}:
        defaults["data_set"] = ("scaled",)
    return case_from(cell, {**defaults, **given}), recipe


def training_command(case: Case, recipe: Recipe) -> str:
    words = [PROGRAM, "train", "--cell", *arguments(case)]
    for flag in TRAINING_FLAGS:
        value = getattr(recipe, _field(flag))
        if value != Recipe._field_defaults[_field(flag)]:
            words += spell_flag(flag, value)
    return shlex.join(words)


def idle_settings(case: Case, recipe: Recipe) -> list[str]:
    """Warnings for flags that change nothing in this run."""
    idle = [f"--{flag} has no effect: {reason}" for flag, reason in _idle(case, recipe)]
    return idle_flags(case) + idle


def _idle(case: Case, recipe: Recipe) -> Iterator[tuple[str, str]]:
    plain, classes = Recipe(), case.layer.directions * case.layer.output_size

    def changed(*flags: str) -> list[str]:
        fields = [flag.replace("-", "_") for flag in flags]
        pairs = zip(flags, fields, strict=True)
        return [flag for flag, field in pairs if getattr(recipe, field) != getattr(plain, field)]

    if "nll" not in recipe.loss:
        fusing = [f"pass {setting}" for setting in recipe.passes if setting.startswith("fuse")]
        for flag in changed("softmax", "ignore-index") + fusing:
            yield flag, "there is no --loss nll"
    elif not 0 <= (recipe.ignore_index or 0) < classes:
        yield "ignore-index", f"the labels run from 0 to {classes - 1}"
    if "l1" not in recipe.loss and changed("l1-weight"):
        yield "l1-weight", "there is no --loss l1"
    if recipe.fp32_loss_scale and case.layer.data_type == "float":
        yield "fp32-loss-scale", "with float data the scale is float already"
    if case.runs_nothing:
        for flag in changed("steps", "learning-rate", "loss-scale"):
            yield flag, "nothing runs"
    elif recipe.check_passes and not recipe.learning_rate:
        yield "check-passes", "at --learning-rate 0 no weight moves, so their bits show nothing"
