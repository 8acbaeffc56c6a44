"""Runs cases on a kernel whose process can be swapped for a fresh one."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

from ..kernels.opening import open_kernel
from ..kernels.simulated import SimulatedDevice
from ..spec.case import Case, KernelOptions
from ..spec.findings import Finding, Findings
from ..verdict.check import Outcome, check_device, check_kernel

_OUTPUT_KEPT = 1500  # bytes of what a failing kernel printed last
# A crash lists the stack from the kernel outwards. From this frame on, it is all the harness.
_OWN_FRAMES = re.compile(r'  File "[^\n]*", line \d+ in guarded_call\n.*', re.DOTALL)


class Bench:
    """Keeps a kernel's process between cases, and remembers the calls that it has seen."""

    def __enter__(self) -> Self:
        self._log = tempfile.TemporaryFile("a+b", buffering=0)
        self._kernel: Any = None
        self._options: KernelOptions | None = None
        self.history: list[Case] = []
        return self

    def __exit__(self, *exception: object) -> None:
        if self._kernel:
            self._kernel.close()
        self._log.close()

    def refresh(self) -> None:
        if self.history:
            self._kernel.refresh()
        self.history = []

    def run(self, case: Case, fresh: bool = False, diagnose: bool = False) -> Outcome:
        if not case.user.name:
            return check_device(case, SimulatedDevice(case), diagnose=diagnose)
        if case.user != self._options:
            if self._kernel:
                self._kernel.close()
            self._kernel = open_kernel(case.user, self._log, forking=True)
            self._options, self.history = case.user, []
        if fresh:
            self.refresh()
        self._log.truncate(0)
        outcome = check_kernel(case, self._kernel, diagnose=diagnose)
        if case.user.kernel:  # a program starts afresh for every call
            self.history += [*case.after, replace(case, after=(), user=KernelOptions())]
        if outcome.findings.verdict == "fail" and (printed := self._printed()):
            outcome.findings.warnings.append(Finding("printed", text=printed))
        return outcome

    def _printed(self) -> str:
        self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - 10 * _OUTPUT_KEPT))
        text = _OWN_FRAMES.sub("", self._log.read().decode(errors="replace"))
        return text[-_OUTPUT_KEPT:].strip()


def run_batch(bench: Bench, cases: Sequence[tuple[int, Case]]) -> Iterator[tuple[int, Findings]]:
    """Each case's position, and its findings, which hold the case as it has to be repeated."""
    bench.refresh()
    for position, case in cases:
        for attempt in case.attempts:
            found = _confirmed(bench, attempt)
            if found.verdict != "inconclusive" or found.unsupported:
                break
        yield position, found


def _confirmed(bench: Bench, case: Case) -> Findings:
    """A failure in a used process counts only with the calls that bring it about."""
    history = tuple(bench.history)
    found = bench.run(case).findings
    if found.verdict == "fail" and history:
        for attempt in (case, replace(case, after=history + case.after)):
            again = bench.run(attempt, fresh=True).findings
            if again.verdict == "fail":
                found = again
                break
        else:
            found.warnings.append(Finding("not-again"))
    if found.verdict == "fail":
        bench.refresh()
    return found
