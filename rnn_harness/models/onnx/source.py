"""An open ONNX file."""

from collections import Counter
from collections.abc import Iterator, Sequence

from onnx import ModelProto

from ...kernels.adapters import onnx_kernel
from ...kernels.process.worker import Worker
from ...kernels.tasks import Task
from ...spec.errors import BadInput
from ...spec.tensors import Arrays
from ..formats import Run, Source
from ..recording import Recording
from ..subject import DrawingFlags, Setup, Subject
from .as_graph.translation import Translation
from .capture import show_values
from .external import external_tensors, load
from .reading import read_model
from .single_node import declare_type
from .sites import find_sites, nothing_found, stateful_operators, with_shapes
from .subjects import in_type, with_constants, with_drawn_calls, with_real_calls


class OnnxSource(Source):
    def __init__(self, path: str) -> None:
        self.file = read_model(path)
        main = self.file.model.graph
        if any(isinstance(value.name, bytes) for value in (*main.input, *main.output)):
            raise BadInput(
                f"{path} is damaged: an input's or output's name is no text; export it again"
            )
        typed = with_shapes(self.file.model)
        self._sites = {site.name: site for site in find_sites(self.file.model, typed)}
        self.nodes, self.data_files = list(self._sites), self.file.data_files
        translation = Translation(self.file, typed, list(self._sites.values()))
        self.graph, self._places = translation.graph, translation.places

    def subjects(
        self, names: Sequence[str], setup: Setup, real: Recording | None, drawing: DrawingFlags
    ) -> Iterator[Subject]:
        sites = [self._sites[name] for name in names]
        subjects = (with_constants(self.file, site, {}) for site in sites)
        for subject in with_real_calls(self.file, sites, real) if real else subjects:
            yield in_type(with_drawn_calls(subject, drawing), setup.declarations.get("data_type"))

    def can_run(self, kernel: Worker) -> bool:
        return bool(kernel.perform(Task(onnx_kernel.takes_models)))

    def start(self, kernel: Worker, data_type: str, watched: Sequence[str]) -> Run:
        model = ModelProto()
        model.CopyFrom(self.file.model)
        for tensor in external_tensors(model):
            load(tensor, self.file.folder)
        outputs = {value.name: value for value in model.graph.output}
        del model.graph.output[:]
        model.graph.output.extend(outputs[name] for name in self.graph.outputs)
        inner = [name for name in watched if name in self._places and name not in outputs]
        show_values(model, [self._places[name] for name in inner])
        declare_type(model, data_type)
        kernel.perform(Task(onnx_kernel.hold_model, (model.SerializeToString(),)))
        order = [value.name for value in model.graph.input]

        def run(feeds: Arrays) -> Arrays:
            ordered = {name: feeds[name] for name in order if name in feeds}
            results = kernel.perform(Task(onnx_kernel.run_held_model, (ordered,)))
            return dict(zip((*self.graph.outputs, *inner), results, strict=True))

        return run

    def nothing_found(self) -> str:
        return nothing_found(self.file.model)

    def opaque_operators(self) -> Counter[str]:
        return stateful_operators(self.file.model)


open_source = OnnxSource
