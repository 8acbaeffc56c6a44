"""Gathers the evidence on a failed run, and searches it.

Among hundreds of guesses, one may fit a single run by chance, and most fit a tiny one. So the
kernel is called again: on fresh data, and at an ordinary size if the case is small. These calls
never change the verdict.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from ..data.datasets import generate
from ..data.output_checks import accept_outputs
from ..data.packing import Run
from ..kernels.interface import Kernel
from ..kernels.process.program import Program
from ..kernels.process.worker import Worker
from ..kernels.simulated import SimulatedDevice
from ..reference.budget.number import Numbers
from ..spec.case import Case, can_cancel
from ..spec.errors import BadInput
from ..spec.findings import Findings, KernelFailure
from ..spec.layer import Layer, layer_options
from ..spec.streams import blocks_of
from ..verdict.judge import LOADED, judge
from .evidence import Calls, Evidence, output_elements
from .search import Diagnosis, evidence_of, explain
from .streams import TELLING_BLOCKS

# A size below the first number grows by the second. That keeps a width's remainder in a short
# vector, keeps the width within a block of 16, and keeps equal widths equal.
_WIDTHS = ("input_size", "output_size", "projection_size", "key_size", "value_size")
_GROWTH = {"sequence_size": (4, 4), **dict.fromkeys(_WIDTHS, (8, 8)), "batch_size": (2, 2)}
_LARGE_OUTPUT = 4096  # elements; a layer with so many grows no further


def advice_on(
    found: Findings, kernel: Kernel, earlier: Calls, runs: list[Run], expected: list[Numbers]
) -> Diagnosis:
    """`expected` holds what the verdict expected of each run that failed."""
    case, failure, larger = found.case, found.first_failure, None
    assert failure
    # With loaded inputs, any other kernel is a file's results or a model's node: it takes no more.
    takes_any = failure.data != LOADED or isinstance(kernel, Worker | Program | SimulatedDevice)
    if takes_any and not found.reason:
        failed = {tensor.data for tensor in found.tensors if tensor.verdict == "fail"}
        calls = [*earlier, *((case.layer, run) for run in runs)]
        caller = _Caller(kernel, calls, "scaled" if failed & {"scaled", LOADED} else failure.data)
        runs = runs + caller.runs(case, done=case.data_sets)
        larger = _at_an_ordinary_size(case, caller)
    return explain(evidence_of(case, earlier, runs, failure, expected), larger)


@dataclass
class _Caller:
    """Calls the kernel for more evidence. A call that gives no results is left out."""

    kernel: Kernel
    calls: list[tuple[Layer, Run]]  # so far, since a kernel may keep something from them
    failing_data: str
    hung: bool = False

    def runs(self, case: Case, done: Collection[str] = ()) -> list[Run]:
        """Runs each data set that is not done, and then the failing one with another seed.

        `scaled` tells mistakes apart best, and `cancelling` tells narrow sums from other errors.
        """
        telling = ["scaled", "cancelling"] if can_cancel(case.layer) else ["scaled"]
        names = dict.fromkeys((*case.data_sets, *telling))
        wanted = [(data, case.data_seed) for data in names if data not in done]
        runs = (self._run(case, *draw) for draw in (*wanted, (self.failing_data, _next_seed(case))))
        return [run for run in runs if run]

    def _run(self, case: Case, data: str, seed: int) -> Run | None:
        if self.hung:
            return None
        layer, inputs = case.layer, generate(case.layer, data, seed, case.data_variant)
        try:
            if isinstance(self.kernel, SimulatedDevice) and self.kernel.case.layer != layer:
                self.kernel = SimulatedDevice(case)  # it is compiled for one layer
            run = Run(data, inputs, accept_outputs(layer, inputs, self.kernel(layer, inputs))[0])
        except Exception as problem:  # the verdict is reached, and nothing here may lose it
            self.hung = isinstance(problem, KernelFailure) and problem.finding.kind == "timeout"
            return None
        self.calls.append((layer, run))
        return run


def _next_seed(case: Case) -> int:
    return (case.data_seed + 1) % 2**32


def _at_an_ordinary_size(case: Case, caller: _Caller) -> Evidence | None:
    """Returns the evidence from the first larger case that the kernel runs, and gets wrong too."""
    for larger in _larger_cases(case):
        earlier, runs = list(caller.calls), caller.runs(larger)
        if failure := next(filter(None, (judge(larger, run).first_failure for run in runs)), None):
            return evidence_of(larger, earlier, runs, failure)
    return None


def _larger_cases(case: Case) -> Iterator[Case]:
    """Grows every small size, and then all but one, since a fault may need that one small.

    A stream first goes on for further blocks, if it takes them.
    """
    sizes = [size for size in _GROWTH if size in layer_options(case.layer.cell)]
    choices = [sizes, *([size for size in sizes if size != kept] for kept in reversed(sizes))]
    layers = [_grown(case.layer, choice) for choice in choices]
    if case.layer.cuts:
        cuts = *blocks_of(case.layer), *TELLING_BLOCKS
        layers[:0] = [replace(n, cuts=cuts, sequence_size=sum(cuts)) for n in (*layers, case.layer)]
    for layer in dict.fromkeys(layers):
        if layer != case.layer:
            yield replace(case, layer=layer, seed=_next_seed(case), after=())


def _grown(layer: Layer, sizes: Iterable[str]) -> Layer:
    for size in sizes:
        (least, added), old = _GROWTH[size], getattr(layer, size)
        if 0 < old < least and output_elements(layer) < _LARGE_OUTPUT:
            lengths = layer.variable_time_steps
            if size == "sequence_size":  # each row keeps its padding, and an empty one stays so
                lengths = tuple(length and length + added for length in lengths)
            with suppress(BadInput):  # a cell of the user's may not have this size
                layer = replace(layer, **{size: old + added}, variable_time_steps=lengths)
    return layer
