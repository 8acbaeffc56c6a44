"""A model's results: a suite's, with one case for each node."""

from typing import NamedTuple

from ..checking.chart_data import figures_of
from ..checking.check import Outcome
from ..spec.findings import Finding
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


class ModelResults(Results):
    """No node is ever skipped: the file needs every one."""

    def __init__(self, planned: int) -> None:
        super().__init__(planned)
        self.nodes: list[NodeFacts] = []
        self.warnings: list[Finding] = []  # about no one node
        self.notes: list[Finding] = []  # lines that say what was judged, and against what
        self._closest_share = -1.0

    def add_node(self, facts: NodeFacts, outcome: Outcome) -> None:
        position, found = len(self.nodes), outcome.findings
        self.nodes.append(facts)
        self.add(position, found, found.verdict)
        if facts.read:
            self.coverage.record(found.case, found.verdict)
        if found.verdict == "fail":
            signature = [mistake.key for mistake in found.mistakes] or position
            self.add_cause(
                Cause([position], found, found, figures_of(outcome), [], False, signature)
            )
        elif found.verdict == "pass" and (share := worst_of(found) or 0) > self._closest_share:
            self._closest_share, self.closest = share, (found.case.name, figures_of(outcome))

    @property
    def verdict(self) -> str:
        verdict = super().verdict
        return "compiled" if verdict == "pass" and self.counts["compiled"] else verdict
