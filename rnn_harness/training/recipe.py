"""How a layer is trained: the flags of `train` beyond the layer's own, and what they mean."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..device.models.losses import REDUCTIONS
from ..spec.case import Case
from ..spec.command import PROGRAM, arguments, case_from, idle_flags
from ..spec.errors import BadInput
from ..spec.findings import Finding
from ..spec.layer import MAX_SIZE
from ..spec.options import among, flag_of, option, options_of
from ..spec.values import SWITCH, choice, integer, real

SWITCHABLE_PASSES = ("fuse-softmax-nll", "pad-sum", "inplace")  # all on by default
LEAST_SCALE, MOST_SCALE = 1e-30, 1e30
_PASS_SETTING = choice([f"{n}={on}" for n in SWITCHABLE_PASSES for on in ("on", "off")])._replace(
    metavar="NAME=on|off",
    expected=f"NAME=on or NAME=off, with NAME one of {', '.join(SWITCHABLE_PASSES)}",
)


@dataclass(frozen=True)
class Recipe:
    # fmt: off
    steps: int = option(3, integer(1, 10**6), "SGD steps, all on the same batch.")
    learning_rate: float = option(0.1, real(0, 1e30), "")
    loss: tuple[str, ...] = option(("nll",), choice(("nll", "l1")),
        "Of the logits h. Give both for their sum.", repeatable=True)
    reduction: str = option("mean", choice(REDUCTIONS),
        "none judges each term, and differentiates their sum.")
    softmax: str = option("stable", choice(("stable", "nonstable")),
        "stable subtracts each row's largest logit first.")
    ignore_index: int | None = option(None, integer(-MAX_SIZE, MAX_SIZE),
        "A label that the NLL leaves out.")
    l1_weight: float = option(1.0, real(1e-30, 1e30), "Multiplies the L1 loss.")
    loss_scale: float = option(1.0, real(LEAST_SCALE, MOST_SCALE),
        "Multiplies the gradients; the update divides by it.")
    fp32_loss_scale: bool = option(False, SWITCH,
        "Keep the loss scale in float, so that it may exceed 65504.")
    passes: tuple[str, ...] = option((), _PASS_SETTING,
        f"{', '.join(SWITCHABLE_PASSES)}. All are on by default.", name="pass", repeatable=True)
    check_passes: bool = option(False, SWITCH, "Train with each combination of inplace and "
        "pad-sum, and fail unless the final weights have the same bits.")
    # fmt: on

    @property
    def enabled_passes(self) -> frozenset[str]:
        names = [name for name in SWITCHABLE_PASSES if f"{name}=off" not in self.passes]
        return frozenset([*names, "fp32-loss-scale"] if self.fp32_loss_scale else names)

    @property
    def fused(self) -> bool:
        return "fuse-softmax-nll" in self.enabled_passes


TRAINING_FLAGS = options_of(Recipe)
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
REFUSED_WORDS = {
    ("verdict", "tolerance"): _BY_BUDGET,
    ("phase", "fwd"): "it has no weight gradients",
    ("phase", "bwd"): "it has no weight gradients",
    ("data_set", "sparse"): _FROM_THE_LOSS,
    ("data_variant", "constant-dy"): _FROM_THE_LOSS,
    ("data_variant", "last-dy"): _FROM_THE_LOSS,
    ("data_variant", "nan"): "one step would turn the weights to NaN",
    ("inject_fault", "reverse-dy"): "dy is not an input here",
}


def training_from(cell: str, given: Mapping[str, Any]) -> tuple[Case, Recipe]:
    """`given` holds the flags that were typed, by field name."""
    for field, reason in REFUSED.items():
        if field in given:
            raise BadInput(f"{flag_of(field)} does not apply to train: {reason}")
    for (field, word), reason in REFUSED_WORDS.items():
        if word == given.get(field) or (field.startswith("data_") and word in given.get(field, ())):
            raise BadInput(f"{flag_of(field)} {word} does not apply to train: {reason}")
    if len(given.get("data_set", ())) > 1:
        raise BadInput("train runs on one data set; give --data-set once")
    recipe = Recipe(**among(TRAINING_FLAGS, given))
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
        if (value := getattr(recipe, flag.field)) != flag.default:
            words += flag.words(value)
    return shlex.join(words)


def idle_settings(case: Case, recipe: Recipe) -> list[Finding]:
    """Warnings for flags that change nothing in this run."""
    idle = [Finding("idle", flag, reason=reason) for flag, reason in _idle(case, recipe)]
    return idle_flags(case) + idle


def _idle(case: Case, recipe: Recipe) -> Iterator[tuple[str, str]]:
    classes = case.layer.directions * case.layer._output_width

    def changed(*flags: str) -> list[str]:
        own = (flag for flag in TRAINING_FLAGS if flag.name in flags)
        return [flag.name for flag in own if getattr(recipe, flag.field) != flag.default]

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
