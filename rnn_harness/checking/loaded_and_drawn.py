"""Judges a kernel on drawn inputs too, since loaded ones can hide any fault, as zeros do."""

from functools import partial

from ..data.datasets import generate
from ..kernels.interface import Kernel
from ..spec.case import Case
from ..spec.tensors import Arrays, Role, inputs_of
from ..verdict.judge import Progress
from .check import Doubts, Outcome, When, check_kernel

DRAWN = "drawn"  # what reports call those inputs


def check_loaded_and_drawn(
    case: Case,
    kernel: Kernel,
    on_progress: Progress,
    loaded: Arrays,
    doubts: Doubts = lambda _: (),
    diagnose: When = True,
) -> Outcome:
    """The loaded inputs have to pass, and drawn ones with the same parameters must not fail."""
    check = partial(check_kernel, case, kernel, lambda share: on_progress(share / 2))
    check = partial(check, diagnose=diagnose, doubts=doubts)
    outcome = check(loaded)
    found, drawn = outcome.findings, _redrawn(case, loaded)
    if found.verdict == "fail" or not outcome.judgement or not drawn:
        return outcome
    again = check(loaded | drawn)
    more = again.findings
    found.tensors += [tensor._replace(data=DRAWN) for tensor in more.tensors]
    if more.verdict == "fail" or not again.judgement:
        more.tensors = found.tensors
        more.first_failure = more.first_failure and more.first_failure._replace(data=DRAWN)
        return again
    return outcome


def _redrawn(case: Case, loaded: Arrays) -> Arrays:
    """New values for the file's sequences, states and gradients. The rows keep their lengths."""
    drawn = generate(case.layer, "scaled", case.data_seed ^ 1, parameters=loaded)
    return {
        name: drawn[name]
        for name, tensor in inputs_of(case.layer).items()
        if tensor.role is not Role.PARAMETER
        and name in drawn.keys() & loaded.keys()
        and drawn[name].shape == loaded[name].shape
    }
