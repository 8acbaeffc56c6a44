"""The process in which a user's kernel, reference and `args` all run."""

import json
from functools import partial
from typing import Any

from ...checking.check import Outcome, When
from ...kernels.process.log import Log
from ...kernels.process.managed_process import Stage
from ...kernels.process.worker import Worker
from ...spec.errors import BadInput
from ...spec.findings import Finding, Findings, KernelFailure
from ...spec.function_case import FunctionCase, FunctionOptions
from ...verdict.decide import decide
from .sizing import Signature, Sizes, Survey

# The stages of a request, as messages name them.
ARGS, REFERENCE, KERNEL, JUDGING = "args", "the reference", "the kernel", "the judging"


def stage(name: str, timeout: float) -> Stage:
    """Only the kernel is held to --timeout. The rest, which is far slower, must merely end."""
    return Stage(name, timeout if name == KERNEL else max(60, 10 * timeout))


class FunctionWorker(Worker):
    """A request is the name of a method of `Subject`, and its arguments."""

    loader = "rnn_harness.suite.functions.loading"

    def __init__(
        self, options: FunctionOptions, log: Log | None = None, forking: bool = False
    ) -> None:
        self._specs = [options.kernel, options.reference, options.args]
        spec = json.dumps([*self._specs, options.timeout])
        super().__init__(spec, stage(ARGS, options.timeout).seconds, log, forking)

    def _cannot_load(self) -> str:
        return f"cannot load {', '.join(filter(None, self._specs))}"

    def _ask(self, *request: Any) -> Any:
        """Raises KernelFailure only if the process was lost while the kernel ran."""
        try:
            return self.perform(request)
        except KernelFailure as problem:
            if (name := self.stage.name if self.stage else ARGS) == KERNEL:
                raise
            raise _Lost(name, problem.finding) from None

    def signature(self) -> Signature:
        signature: Signature = self._ask("signature")
        return signature

    def survey(self, sizes: Sizes, data_type: str | None, most_work: float) -> Survey:
        try:
            survey: Survey = self._ask("survey", sizes, data_type, most_work)
        except _Lost as problem:
            return Survey(problem=str(problem))
        return survey

    def check(self, case: FunctionCase, diagnose: When) -> Outcome:
        found = Findings(case, "inconclusive", case.command)
        try:
            outcome: Outcome = self._ask("check", case, diagnose)
            if diagnose == "later" and outcome.findings.first_failure:
                outcome.search = partial(self._search, outcome.findings)
            return outcome
        except KernelFailure as problem:
            found.reason = problem.finding
            decide(found, broken=True)
        except _Lost as problem:
            found.reason = Finding("not-set-up", problem=str(problem))
        return Outcome(found)

    def _search(self, found: Findings) -> None:
        """The verdict is out, so whatever goes wrong now costs only the diagnosis."""
        try:
            full: Findings = self._ask("search")
        except (KernelFailure, BadInput) as problem:
            cause = (
                _Lost(KERNEL, problem.finding) if isinstance(problem, KernelFailure) else problem
            )
            found.warnings.append(Finding("search-stopped", f"ended early: {cause}"))
        else:
            found.mistakes, found.near_miss = full.mistakes, full.near_miss
            found.pattern = full.pattern


class _Lost(BadInput):
    def __init__(self, stage: str, end: Finding) -> None:
        if end.kind == "timeout":
            how = f"took over {end.details['seconds']:g} s; raise --timeout if it is only slow"
        else:
            how = f"was running when its process ended, with {end.subject or end.details['code']}"
        super().__init__(f"{stage} {how}")
