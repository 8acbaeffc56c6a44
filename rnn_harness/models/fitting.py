"""Says whether a node fits the simulated device."""

from collections.abc import Iterable

from ..checking.check import Outcome, check_device
from ..fit.savings import note_savings
from ..kernels.simulated import SUPPORT, SimulatedDevice
from ..spec.case import Case
from ..spec.findings import Finding, Findings
from .obstacles import Obstacle


def worst_fit(cases: Iterable[Case], real: bool) -> Outcome:
    """The outcome of the fullest case. `real` says whether the sizes come from --inputs."""
    outcomes = []
    for case in dict.fromkeys(cases):
        try:
            SUPPORT.require(case.layer)
        except NotImplementedError as problem:
            raise Obstacle(Finding("not-on-device", str(problem))) from None
        outcomes.append(check_device(case, SimulatedDevice(case)))
    worst = max(
        outcomes, key=lambda o: o.findings.device.max_tile_bytes if o.findings.device else 0
    )
    note_savings(worst.findings)  # its command is still the layer's, which has those flags
    _advise_sizes(worst.findings, real)
    return worst


def _advise_sizes(found: Findings, real: bool) -> None:
    """The file fixes a node's widths, so only its steps and rows can be lowered."""
    nearly = [each.details["problem"] for each in found.warnings if each.kind == "marginal"]
    for problem in (found.reason, *nearly):
        if not problem or problem.kind != "too-full":
            continue
        if real:
            problem.details.update(lower=[Finding("its-steps")], width=Finding("its-rows"))
        else:
            problem.details.update(lower=["--sequence-size"], width="--batch-size")
