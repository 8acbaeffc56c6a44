"""Checks that `inplace` and `pad-sum` change no bit of the trained weights."""

from collections import deque
from itertools import product

import numpy as np

from ..kernels.simulated import summarise
from ..spec.findings import Finding
from ..spec.tensors import Array, Arrays
from .findings import PassTrial, TrainingFindings
from .trainer import Trainer, new_weights

NEUTRAL_PASSES = ("inplace", "pad-sum")


def check_passes(
    found: TrainingFindings, judged: Trainer, weights: Arrays | None
) -> Finding | None:
    """Returns the combinations that change the judged run's final `weights`, if any do.

    A combination runs even if it would not fit, since only its bits are wanted.
    """
    case, recipe = judged.case, judged.recipe
    differing = []
    for inplace, pad_sum in product((False, True), repeat=2):
        states = dict(zip(NEUTRAL_PASSES, (inplace, pad_sum), strict=True))
        passes = recipe.enabled_passes - states.keys() | {name for name in states if states[name]}
        trainer, final = judged, weights
        if passes != recipe.enabled_passes:
            trainer = Trainer(case, recipe, passes, judged.batch)
            if weights:
                ((_, outputs),) = deque(trainer.run(), maxlen=1)
                final = new_weights(case, outputs)
        same = None
        if weights and final:
            changed = [name for name in weights if not _same_bits(weights[name], final[name])]
            same = not changed
            if changed:
                flags = [f"--pass {name}={'on' if on else 'off'}" for name, on in states.items()]
                differing.append(Finding("changed-with", tensors=changed, flags=flags))
        device = summarise(trainer.program, trainer.memory)
        found.passes.append(PassTrial(inplace, pad_sum, device, same))
    if not weights:
        found.warnings.append(Finding("no-bits-compared"))
    return Finding("pass-changed-bits", changes=differing) if differing else None


def _same_bits(a: Array, b: Array) -> bool:
    """-0 differs from +0. A NaN's other bits depend on the host's processor, so they may vary."""
    return bool(np.all((a.view(np.uint32) == b.view(np.uint32)) | (np.isnan(a) & np.isnan(b))))
