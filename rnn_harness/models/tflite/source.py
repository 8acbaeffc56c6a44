"""An open TFLite file."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from ...kernels.process.worker import Worker
from ...spec.errors import BadInput
from ...spec.tensors import Array
from ..formats import Run, Source
from ..naming import listed
from ..recording import Recording
from ..subject import DrawingFlags, Setup, Subject
from .operators import is_quantised
from .reading import read_model
from .running import is_litert, start
from .sites import find_sites, kind_of, opaque_operators
from .subjects import subject_of
from .translation import translated


class TfliteSource(Source):
    def __init__(self, path: str) -> None:
        self._entries, aliases = read_model(path)
        self._main = self._entries[0]
        self._sites = {site.name: site for site in find_sites(self._entries)}
        self.nodes = list(self._sites)
        self.keeps_state = any(each.variable for each in self._main.tensors)
        self.graph, self._results = translated(self._main, aliases)

    def subjects(
        self, names: Sequence[str], setup: Setup, real: Recording | None, drawing: DrawingFlags
    ) -> Iterator[Subject]:
        return (subject_of(self._sites[name], self._main, setup, real, drawing) for name in names)

    def can_run(self, kernel: Worker) -> bool:
        return is_litert(kernel)

    def start(self, kernel: Worker, data_type: str, watched: Sequence[str]) -> Run:
        return start(kernel, self._main, self._results, watched)

    def nothing_found(self) -> str:
        counts = Counter(kind_of(op) for entry in self._entries for op, _, _ in entry.walk())
        return f"fused recurrent operator; it has {listed(counts)}"

    def opaque_operators(self) -> Counter[str]:
        return opaque_operators(self._entries)

    def fitted(self, name: str, array: Array) -> Array:
        """Floats for a quantised input are real values. Integers are taken as they are."""
        tensor = next(each for each in self._main.inputs if each.name == name)
        if array.dtype.kind != "f" or not is_quantised(tensor):
            return array
        if not np.isfinite(array).all():
            raise BadInput(f"{name} has values that are not finite, which {tensor.type} lacks")
        limits = np.iinfo(tensor.type)
        steps = np.rint(array.astype(np.float64) / tensor.scales[0]) + tensor.zero_points[0]
        return np.asarray(steps.clip(limits.min, limits.max).astype(tensor.type))


open_source = TfliteSource
