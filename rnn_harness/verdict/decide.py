"""Reaches a run's verdict. A pass has to be earned: it is not enough that nothing failed."""

from collections.abc import Collection, Mapping, Sequence

from ..spec.findings import Finding, Findings, Judged, doubts
from .rules import Rules


def over_data_sets(
    rules: Mapping[str, Rules], tensors: Sequence[Judged], offered: Collection[str] = ()
) -> tuple[str, list[str]]:
    """The tensors' joint verdict, and the names of those that leave it open.

    Each tensor that was returned, or `offered`, has to pass on some data set.
    """
    if any(tensor.verdict == "fail" for tensor in tensors):
        return "fail", []
    passed = {tensor.name for tensor in tensors if tensor.verdict == "pass"}
    # A tensor that rightly vanished shows nothing of its pass, forward or backward. Another has to.
    shown = {rules[name].backward for name in passed}
    vanished = (tensor.name for tensor in tensors if doubts(tensor, "vanished"))
    passed |= {
        name for name in vanished if rules[name].may_vanish and rules[name].backward in shown
    }
    needed = [t.name for t in tensors if t.verdict != "unchecked" or rules[t.name].required]
    still_open = [name for name in dict.fromkeys((*needed, *offered)) if name not in passed]
    return "inconclusive" if still_open else "pass", still_open


def decide(found: Findings, doubts: Sequence[Finding] = (), broken: bool = False) -> None:
    """Sets the verdict, once all the evidence is in.

    A wrong element fails the run, and so does a kernel that is `broken`. Otherwise it passes unless
    `found.reason` says why it is open, or there are `doubts`: ways in which a faulty kernel could
    have passed. The first doubt explains more than "undecided" does. Others become warnings.
    """
    failed = broken or found.first_failure is not None
    if doubts and not failed and (not found.reason or found.ended_by("undecided")):
        found.reason, *doubts = doubts
    found.warnings += doubts
    found.verdict = "fail" if failed else "inconclusive" if found.reason else "pass"
