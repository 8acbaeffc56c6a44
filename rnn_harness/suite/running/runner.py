"""Runs cases on a kernel whose process can be swapped for a fresh one."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self, cast

from ...checking.check import Outcome
from ...kernels.opening import open_kernel
from ...kernels.process.log import Log
from ...spec.case import Case, KernelOptions
from ...spec.command import command_line
from ...spec.errors import BadInput
from ...spec.findings import Finding, Findings, KernelFailure, NoVerdict
from ...spec.function_case import AnyCase, FunctionOptions
from ..case_kinds import kind_of, with_earlier_calls
from ..functions.worker import FunctionWorker
from ..layer_case import call_unjudged

_OUTPUT_KEPT = 1500  # bytes of what a failing kernel printed last
# Reasons for having no verdict.
_FOR_WANT_OF_DATA = ("undecided", "untested", "unseen-scale", "no-reference")
_NEVER_CALLED = ("args-declined", "no-reference", "not-set-up")
# A crash lists the stack from the kernel outwards. From this frame on, it is all the harness.
_OWN_FRAMES = re.compile(
    r'  File "[^\n]*(", line \d+ in guarded_call\n|functions.(kernel_)?calls\.py").*', re.DOTALL
)


class KernelRunner:
    """Keeps a kernel's process between cases, and remembers the calls that it has seen."""

    def __enter__(self) -> Self:
        self._log = Log()
        self._kernel: Any = None
        self._options: KernelOptions | None = None
        self.history: list[AnyCase] = []
        self.loaded: set[KernelOptions] = set()  # the kernels that could be imported before
        self.passed: AnyCase | None = (
            None  # the first scenario that did; a generated case may be slow
        )
        self.trusts_failures, self.errors = False, 0  # see `_confirmed`
        return self

    def __exit__(self, *exception: object) -> None:
        if self._kernel:
            self._kernel.close()
        self._log.close()

    def refresh(self) -> None:
        if self.history:
            self._kernel.refresh()
        self.history = []

    def open(self, case: AnyCase) -> Any:
        """Returns the case's kernel, in its process."""
        if case.user != self._options:
            if self._kernel:
                self._kernel.close()
            opener = FunctionWorker if isinstance(case.user, FunctionOptions) else open_kernel
            self._kernel = opener(cast(Any, case.user), self._log, forking=True)
            self._options, self.history = case.user, []
        return self._kernel

    def refreshes_cheaply(self, case: AnyCase) -> bool:
        """Whether a fresh process costs no import of the case's kernel."""
        if not case.user.kernel:
            return True
        self.open(case)
        self._kernel.start()
        return bool(self._kernel.forks)

    def declared_options(self, case: AnyCase) -> tuple[str, ...]:
        """Returns the options that the case's Python kernel says it has."""
        self.open(case)
        self._kernel.start()
        return tuple(self._kernel.options)

    def refuses(self, case: Case, errors: Collection[str]) -> bool:
        """Whether the kernel would skip it, or raise one of `errors`. Nothing is judged.

        Any other error is no refusal, so that a case still meets it and reports it.
        """
        if not case.user.name:
            return False
        self.open(case)
        self._remember(case)
        try:
            call_unjudged(case, self._kernel)
        except NoVerdict as problem:
            return problem.finding.subject in errors
        except (NotImplementedError, KernelFailure) as problem:
            return isinstance(problem, NotImplementedError)
        return False

    def _remember(self, case: Any) -> None:
        if case.user.kernel:  # a program starts afresh for every call
            self.history += [*case.after, replace(case, after=(), user=type(case.user)())]

    def run(self, case: AnyCase, fresh: bool = False, diagnose: bool = False) -> Outcome:
        if not case.user.name:
            return kind_of(case).check(case, None, diagnose)
        self.open(case)
        if fresh:
            self.refresh()
        self._log.clear()
        outcome = kind_of(case).check(case, self._kernel, diagnose)
        if not any(map(outcome.findings.ended_by, _NEVER_CALLED)):
            self._remember(outcome.findings.case)
        if outcome.findings.verdict == "fail":
            printed = _OWN_FRAMES.sub("", self._log.tail())[-_OUTPUT_KEPT:].strip()
            outcome.findings.warnings += [Finding("printed", text=printed)] if printed else []
        return outcome


def is_undecided(found: Findings) -> bool:
    """Whether only the data left the verdict open. Only then may a case be tried on other data."""
    return found.verdict == "inconclusive" and any(map(found.ended_by, _FOR_WANT_OF_DATA))


def run_batch(
    runner: KernelRunner, cases: Sequence[tuple[int, AnyCase]]
) -> Iterator[tuple[int, Findings]]:
    """Yields each case's position and findings. These hold the case as it has to be repeated."""
    for at, (position, case) in enumerate(cases):
        try:
            if not at and runner.refreshes_cheaply(case):
                runner.refresh()
            for attempt in case.attempts:
                found = _confirmed(runner, attempt)
                if not is_undecided(found):
                    break
            runner.loaded.add(case.user)
        except BadInput as problem:
            if case.user not in runner.loaded or case.layer is None:
                raise
            found = Findings(case, "inconclusive", command_line(case))
            found.reason = Finding("not-loaded", problem=str(problem))
        yield position, found


def _confirmed(runner: KernelRunner, case: AnyCase) -> Findings:
    """Runs a case. A failure in a used process is confirmed in a fresh one: alone, or else after
    the earlier calls, which then become part of the case.

    Where a fresh process costs an import, one failure that needs no such calls is enough to trust
    the rest, and the process stays for as long as it still passes a case that it passed before.
    """
    history = tuple(runner.history)
    found = runner.run(case).findings
    if found.verdict == "pass" and not case.generated:
        runner.passed = runner.passed or found.case
    if found.verdict != "fail":
        if found.ended_by("no-result") and not _still_passes(runner, found):
            runner.refresh()
        return found
    if history and not runner.trusts_failures:
        for attempt in (case, with_earlier_calls(case, history + case.after)):
            again = runner.run(attempt, fresh=True).findings
            if again.verdict == "fail":
                found = again
                break
        else:
            found.warnings.append(Finding("not-again"))
            runner.refresh()
            return found
    # An error can leave a GPU unusable, and only a case that passed could show that.
    runner.errors += not found.first_failure
    checkable = runner.passed or found.first_failure or runner.errors > 1
    by_itself = found.case.after == case.after
    runner.trusts_failures = bool(checkable and by_itself and not runner.refreshes_cheaply(case))
    if not (runner.trusts_failures and _still_passes(runner, found)):
        runner.refresh()
    return found


def _still_passes(runner: KernelRunner, found: Findings) -> bool:
    if runner.passed and runner.passed.user == found.case.user:
        return runner.run(runner.passed).findings.verdict == "pass"
    return True
