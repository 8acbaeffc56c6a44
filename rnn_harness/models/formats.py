"""The formats of model files. Each only reads and runs; all else is common."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple

from ..kernels.lookup import require_extra
from ..kernels.process.worker import Worker
from ..spec.findings import Finding
from ..spec.tensors import Array, Arrays
from .graph.structure import Graph
from .recording import Recording
from .subject import DrawingFlags, Setup, Subject

# Runs one frame on the runtime. It returns the outputs, and each watched value flattened, with
# those of a loop's turns one after another. It may leave out a watched value that it cannot show.
Run = Callable[[Arrays], Arrays]


class Source(ABC):
    """An open model file."""

    nodes: Sequence[str]  # the names of its fused recurrent nodes, which may be none
    graph: Graph
    data_files: Collection[str] = ()  # others that it reads
    keeps_state = False  # the runtime keeps its fused nodes' states from one call to the next

    @abstractmethod
    def subjects(
        self, names: Sequence[str], setup: Setup, real: Recording | None, drawing: DrawingFlags
    ) -> Iterator[Subject]:
        """These nodes in order, each with its drawn calls, and the real ones that reach it."""

    @abstractmethod
    def can_run(self, kernel: Worker) -> bool:
        """Whether the kernel takes whole models of this format."""

    @abstractmethod
    def start(self, kernel: Worker, data_type: str, watched: Sequence[str]) -> Run:
        """A fresh run of the whole model. `data_type` is the declared one, if there is one."""

    @abstractmethod
    def nothing_found(self) -> str:
        """Completes "FILE has no ...", for a file with nothing to judge."""

    @abstractmethod
    def opaque_operators(self) -> Counter[str]:
        """Counts those that could hide a recurrence."""

    def warnings(self) -> list[Finding]:
        counted = [f"{count} {kind}" for kind, count in self.opaque_operators().items()]
        return [Finding("stateful", operators=counted)] if counted else []

    def fitted(self, name: str, array: Array) -> Array:
        """An array of --inputs, before it is held to its input's type and shape."""
        return array


class Format(NamedTuple):
    package: str  # beside this module. Its module `source` has `open_source(path) -> Source`
    suffix: str
    magic: bytes  # what the file's first eight bytes end with, if the format has a mark
    default_kernel: str
    extra: str
    modules: tuple[str, ...]  # that reading needs

    def open(self, path: str) -> Source:
        require_extra(self.extra, *self.modules, needed_by="reading a model")
        source: Source = import_module(f".{self.package}.source", __package__).open_source(path)
        return source


FORMATS = (
    Format("onnx", ".onnx", b"", "onnxruntime", "onnxruntime", ("onnx",)),
    Format("tflite", ".tflite", b"TFL3", "litert", "litert", ("ai_edge_litert",)),
)


def format_of(path: str) -> Format:
    """By the file's mark, or else by its suffix. ONNX has no mark, so it is the last resort."""
    head = b""
    if os.path.isfile(path):  # a pipe can be read only once
        with suppress(OSError), open(path, "rb") as file:
            head = file.read(8)
    marked = [each for each in FORMATS if each.magic and head.endswith(each.magic)]
    named = [each for each in FORMATS if path.lower().endswith(each.suffix)]
    return (marked or named or FORMATS)[0]
