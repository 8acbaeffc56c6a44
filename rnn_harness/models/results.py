"""A model's results: a suite's, with one case for each node."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ..checking.chart_data import figures_of
from ..checking.check import Outcome
from ..spec.findings import Finding, Findings
from ..suite.failures.causes import Cause
from ..suite.results import Results, worst_of

REAL, DRAWN = "real", "drawn"


class NodeFacts(NamedTuple):
    operator: str
    inside: tuple[str, ...]  # the operators around it, outermost first
    data: str  # real if --inputs reached it, or else drawn
    calls: int
    rests_on: tuple[str, ...]  # the kinds of data that decided its verdict
    read: bool  # as a layer; if not, its case has only a stand-in
    original: tuple[str, ...] = ()  # the layers of --original that it was held to
    cell: bool = False  # it is a graph that computes a state from itself, as a cache does not


def cause_of(found: Findings) -> object:
    """A key that is equal for nodes which did not pass for one and the same reason."""
    reason = found.reason and (found.reason.kind, _impersonal(found.reason.subject, found))
    why = found.reason and found.reason.details.get("why")
    named = [each.key for each in (*found.mistakes, found.near_miss, why) if each]
    wrong = found.first_failure.tensor if found.first_failure and not named else None
    return found.verdict, reason, tuple(named), wrong


def _impersonal(message: str, found: Findings) -> str:
    """Without the node's name, and the figures that differ from node to node."""
    return re.sub(r"\d+", "", message).replace(re.sub(r"\d+", "", found.case.name), "")


class ModelResults(Results):
    """No node is ever skipped: the file needs every one."""

    def __init__(self, planned: int) -> None:
        super().__init__(planned)
        self.nodes: list[NodeFacts] = []
        self.warnings: list[Finding] = []  # about no one node
        self.notes: list[Finding] = []  # lines that say what was judged, and against what
        self.states: Mapping[str, str] = {}  # for an output, the input that it feeds
        self._closest_share = -1.0

    def add_node(self, facts: NodeFacts, outcome: Outcome) -> None:
        position, found = len(self.nodes), outcome.findings
        self.nodes.append(facts)
        self.add(position, found, found.verdict)
        if facts.read:
            self.coverage.record(found.case, found.verdict)
        if found.verdict == "fail":
            self.add_cause(
                Cause([position], found, found, figures_of(outcome), [], False, cause_of(found))
            )
        elif found.verdict == "pass" and (share := worst_of(found) or 0) > self._closest_share:
            self._closest_share, self.closest = share, (found.case.name, figures_of(outcome))

    def advice(self, cause: Cause) -> list[Finding]:
        """None, since the file fixes every option."""
        return []

    @property
    def verdict(self) -> str:
        verdict = super().verdict
        return "compiled" if verdict == "pass" and self.counts["compiled"] else verdict
