"""An open ONNX file."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

from onnx import helper

from ...kernels.process.worker import Worker
from ...spec.findings import Finding
from ..formats import Run, Source
from ..graph.structure import Graph, Port
from ..recording import Recording
from ..subject import DrawingFlags, Setup, Subject
from .graphs import stored_in
from .reading import read_model
from .sites import declared_of, find_sites, nothing_found, stateful_operators
from .subjects import with_constants, with_drawn_calls, with_real_calls


class OnnxSource(Source):
    def __init__(self, path: str) -> None:
        self.file = read_model(path)
        self._sites = {site.name: site for site in find_sites(self.file.model)}
        self.nodes, self.data_files = list(self._sites), self.file.data_files
        main, ports = self.file.model.graph, {}
        for value in main.input:
            kind, shape = declared_of(value)
            dims = value.type.tensor_type.shape.dim
            axes = tuple(n or d.dim_param or None for n, d in zip(shape or (), dims, strict=True))
            dtype = helper.tensor_dtype_to_np_dtype(kind) if kind else None
            ports[value.name] = Port(value.name, dtype, shape and axes)
        optional = [name for name in ports if name in stored_in(main)]
        inputs = [name for name in ports if name not in optional]
        self.graph = Graph(inputs, [], [], ports=ports, optional=optional)

    def subjects(
        self, names: Sequence[str], setup: Setup, real: Recording | None, drawing: DrawingFlags
    ) -> Iterator[Subject]:
        sites = [self._sites[name] for name in names]
        subjects = (with_constants(self.file, site, {}) for site in sites)
        for subject in with_real_calls(self.file, sites, real.frames[0]) if real else subjects:
            yield with_drawn_calls(subject, drawing)

    def can_run(self, kernel: Worker) -> bool:
        return False

    def stream(
        self, kernel: Worker, data_type: str, watched: Sequence[str]
    ) -> AbstractContextManager[Run]:
        raise NotImplementedError

    def nothing_found(self) -> str:
        return nothing_found(self.file.model)

    def warnings(self) -> list[Finding]:
        counted = [f"{n} {operator}" for operator, n in stateful_operators(self.file.model).items()]
        return [Finding("stateful", operators=counted)] if counted else []


open_source = OnnxSource
