"""One run of a pair, or of a host's suite, under our verdict and the rivals'."""

import warnings
from functools import cache
from typing import NamedTuple

import torch

from benchmarks.functions.data import Data
from benchmarks.functions.faults import LIKELY_CASES, host
from benchmarks.functions.held_out import HELD_OUT
from benchmarks.functions.pairs import DEVELOPMENT
from benchmarks.functions.rivals import is_finite, rejecting
from rnn_harness import BadInput, suite_cases, verify
from rnn_harness.kernels.adapters.torch_kernel import TYPES

PAIRS = DEVELOPMENT | HELD_OUT
OURS = "ours"
BROKEN = "NaN or infinity where the reference is finite"  # a true alarm, so no correct run
_COMMAND = "python -m benchmarks.functions"


class Record(NamedTuple):
    run: "PairRun | SuiteRun"
    verdict: str  # or "refused", or BROKEN
    rejecting: set[str]  # the rules that reject one call
    worst: float  # the share of the budget
    detail: str

    def __str__(self):
        return f"{self.run}: {self.verdict}, {self.detail}"


def _worst(report):
    return max((tensor.worst or 0 for tensor in report.tensors), default=0)


def _summary(report):
    doubtful = [f"{t.name} {t.worst or 0:.0%}" for t in report.tensors if t.verdict != "pass"]
    return ", ".join(doubtful) or report.message or f"{_worst(report):.0%}"


class PairRun(NamedTuple):
    name: str
    data_type: str
    data: str
    steps: int
    seed: int

    def __str__(self):
        flags = f"--data-type {self.data_type} --data {self.data} --steps {self.steps}"
        return f"{_COMMAND} {self.name} {flags} --seed {self.seed}"

    def build(self):
        torch.manual_seed(self.seed)
        return PAIRS[self.name].build(Data(self.data, TYPES[self.data_type], self.steps))

    def score(self):
        with warnings.catch_warnings(action="ignore"):
            kernel, reference, args = self.build()
            rivals = rejecting(kernel, reference, args, self.data_type)
            declared = {"state_type": "data"} if PAIRS[self.name].narrow else {}
            try:
                report = verify(kernel, reference=reference, args=args, seed=self.seed, **declared)
            except BadInput as problem:
                return Record(self, "refused", rivals, 0, str(problem))
            if (
                report.verdict == "fail"
                and is_finite(reference, args)
                and not is_finite(kernel, args)
            ):
                return Record(self, BROKEN, rivals, 0, _summary(report))
        ours = {OURS} if report.verdict == "fail" else set()
        return Record(self, report.verdict, rivals | ours, _worst(report), _summary(report))


@cache
def _cases(name, data_type, seed):
    module = host(name)
    return suite_cases(reference=module.naive, args=module.args, data_type=data_type, seed=seed)


class SuiteRun(NamedTuple):
    host: str
    fault: str  # or "" for the correct kernel
    data_type: str
    seed: int

    @property
    def name(self):
        return self.fault or self.host

    def __str__(self):
        return f"{_COMMAND} {self.name} --data-type {self.data_type} --seed {self.seed}"

    def _one_call(self):
        """The rules that reject a single call at the default sizes, as an author's test makes."""
        module = host(self.host, self.fault)
        torch.manual_seed(self.seed)
        args = module.args(dtype=TYPES[self.data_type])
        rivals = rejecting(module.fast, module.naive, args, self.data_type)
        module = host(self.host, self.fault)
        report = verify(module.fast, reference=module.naive, args=args, seed=self.seed)
        return rivals | ({OURS} if report.verdict == "fail" else set())

    def score(self):
        """A faulty kernel's suite stops at its first failure."""
        cases, likely = (
            _cases(self.host, self.data_type, self.seed),
            LIKELY_CASES.get(self.fault, ""),
        )
        worst, failures, undecided = 0, [], 0
        for case in sorted(cases, key=lambda case: likely not in str(case)):
            report = verify(host(self.host, self.fault).fast, case)  # with no memory of other cases
            worst = max(worst, _worst(report))
            undecided += report.verdict == "inconclusive"
            if report.verdict == "fail":
                failures.append(f"{case} ({_summary(report)})")
                if self.fault:
                    break
        detail = "; ".join(failures) or f"{len(cases)} cases, {undecided} undecided, {worst:.0%}"
        return Record(self, "fail" if failures else "pass", self._one_call(), worst, detail)
