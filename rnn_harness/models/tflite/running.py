"""Runs a file's graphs on LiteRT, in the kernel's process."""

from collections.abc import Collection, Mapping

from ...kernels.adapters.litert_graph import Graph, Tensor
from ...kernels.adapters.litert_kernel import LiteRT, Session
from ...kernels.process.worker import Worker
from ...kernels.tasks import Task
from ...spec.tensors import Arrays
from ..formats import Run
from .editing import tapped


def is_litert(kernel: Worker) -> bool:
    return bool(kernel.perform(Task(isinstance, (LiteRT,))))


def start(
    kernel: Worker, graph: Graph, results: Mapping[str, Tensor], watched: Collection[str] = ()
) -> Run:
    """A fresh run of the graph, whose calls return these tensors by these names."""
    graph, taps = tapped(graph, watched)
    shown = {**taps, **results}
    graph.outputs = list(dict.fromkeys([*graph.outputs, *shown.values()]))
    kernel.perform(Task(_open, (graph,)))
    inputs, wanted = [each.name for each in graph.inputs], [each.name for each in shown.values()]

    def run(feeds: Arrays) -> Arrays:
        arrays = kernel.perform(Task(_run, ({name: feeds[name] for name in inputs}, wanted)))
        return {name: arrays[tensor.name] for name, tensor in shown.items()}

    return run


def _open(kernel: LiteRT, graph: Graph) -> None:
    kernel.session = Session(kernel, graph)


def _run(kernel: LiteRT, feeds: Arrays, wanted: list[str]) -> Arrays:
    assert kernel.session
    return kernel.session.run(feeds, wanted)
