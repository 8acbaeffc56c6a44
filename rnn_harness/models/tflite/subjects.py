"""A fused operator's calls, and the runs that judge each.

Its states lie in variable tensors, which last from one call of the model to the next. So the
frames of a stream are joined, and judged as one sequence.
"""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ...data.datasets import generate, to_data_type
from ...data.integer import require_valid
from ...host.resources import check_host_memory
from ...kernels.adapters.litert_graph import Graph
from ...kernels.adapters.litert_kernel import LiteRT, sizes_of
from ...kernels.adapters.litert_layers import LSTM
from ...kernels.process.worker import Worker
from ...kernels.tasks import Task
from ...spec.case import Case
from ...spec.errors import BadInput
from ...spec.findings import Finding, KernelFailure, NoVerdict
from ...spec.layer import Layer, layer_options
from ...spec.tensors import Array, Arrays
from ..narrow_types import narrowed
from ..obstacles import Obstacle, reading_a_node
from ..recording import Recording
from ..subject import DrawingFlags, Setup, Subject, Trial
from .editing import cut_down
from .lstm import read_lstm
from .running import is_litert, start
from .sites import Site, kind_of

_STATES, _RESULTS = ("h0", "c0"), ("h", "h_last", "c_last")
_ENOUGH_STEPS, _USUAL_STEPS = 16, 32  # a call of fewer than the first is repeated to the second
_FURTHER_PAST_THE_CLIP = 8
_SATURATING = slice(3, None, 4)  # the steps of an integer layer's drawn x that are extreme


@dataclass(kw_only=True)
class FusedSubject(Subject):
    """A call has x as (S, B, I). One without initial states is the start of a stream."""

    site: Site
    settings: dict[str, Any] = field(default_factory=dict)  # fields of Layer
    parameters: Arrays = field(default_factory=dict)
    frame: int = 1  # the steps of one call of the model

    def layer(self, steps: int, rows: int, **changes: Any) -> Layer:
        return Layer("lstm", steps, rows, **self.settings | changes)

    def layer_of(self, setup: Setup, call: Arrays) -> Layer:
        own = {f: v for f, v in setup.declarations.items() if f in layer_options("lstm")}
        data_type, omit = own.pop("data_type", "float"), [n for n in _STATES if n not in call]
        layer = narrowed(self.layer(*call["x"].shape[:2], omit=omit), {}, data_type)[0]
        return replace(layer, **own)

    def trials_of(self, setup: Setup, call: Arrays) -> Iterator[Trial]:
        layer, inputs = self.layer_of(setup, call), self.parameters | call
        if layer.data_type != "float":
            inputs = {name: to_data_type(array, layer.data_type) for name, array in inputs.items()}
            call = {name: inputs[name].astype(np.float32) for name in call}
        assert setup.kernel
        trial = Trial(layer, inputs, setup.kernel, ["h"])
        if isinstance(setup.kernel, Worker) and is_litert(setup.kernel):
            yield from self._on_litert(setup.kernel, trial._replace(offered=_RESULTS), call)
        else:
            yield trial

    def _on_litert(self, worker: Worker, trial: Trial, call: Arrays) -> Iterator[Trial]:
        """Calls of one step; then the model's own, and one of all steps, if their bits differ."""
        operator, whole = self.site.operator, trial.layer.sequence_size
        graph = cut_down(self.site.graph, operator.outputs, operator.operands[:1])
        lengths = min(self.frame, whole), whole
        task = Task(LiteRT.run_operator, (graph, trial.layer, call, lengths))
        others: dict[int, Arrays] = {}

        def stepped(layer: Layer, inputs: Arrays) -> Arrays:
            found: dict[int, Arrays] = worker.perform(task)
            outputs = found.pop(1)
            others.update(found)
            self.warnings += [Finding("calls-differ", lengths=list(found))] if found else []
            return outputs

        yield trial._replace(kernel=stepped)
        for steps, outputs in others.items():
            note = Finding("in-calls", steps=steps)
            yield trial._replace(kernel=lambda *_, outputs=outputs: outputs, note=note)


def subject_of(
    site: Site, main: Graph, setup: Setup, real: Recording | None, drawing: DrawingFlags
) -> FusedSubject:
    operator = site.operator
    subject = FusedSubject(
        name=site.name,
        operator=kind_of(operator),
        inside=tuple(each.kind for each in site.owners),
        cell="lstm" if "LSTM" in operator.kind else "rnn",
        site=site,
    )
    try:
        with reading_a_node():
            if operator.kind != LSTM:
                lack = site.lack or f"no layer expresses the {subject.operator} operator"
                raise NotImplementedError(lack)
            subject.settings, subject.parameters = read_lstm(operator, site.graph)
            try:
                Case(layer := subject.layer(1, 1))
                require_valid(layer, subject.parameters)
            except BadInput as problem:
                raise NotImplementedError(str(problem).partition("; ")[0]) from None
        if real:
            _add_real_call(subject, main, setup, real)
        _add_drawn_calls(subject, setup, drawing)
    except Obstacle as problem:
        subject.obstacle = problem.finding
    return subject


def _add_real_call(subject: FusedSubject, main: Graph, setup: Setup, real: Recording) -> None:
    site = subject.site
    if site.graph is not main:
        owner = site.owners and site.owners[-1].kind
        subject.warnings.append(Finding("shut-in", owner) if owner else Finding("not-reached"))
        return
    if not setup.kernel:  # what has to fit is one call
        real = real._replace(frames=real.frames[:1])
    frames = _reaching(site, setup, real)
    width = subject.settings["input_size"]
    if any(each.shape[2:] != (width,) for each in frames):
        raise BadInput(
            f"with these --inputs, node {site.name} gets x {frames[0].shape}, where its weights "
            f"take {width} inputs; mend their shapes"
        )
    frames = [each if site.operator.option("timeMajor") else each.swapaxes(0, 1) for each in frames]
    subject.real, subject.frame = [{"x": np.concatenate(frames)}], len(frames[0])


def _reaching(site: Site, setup: Setup, real: Recording) -> list[Array]:
    """The operator's input in each frame. The kernel is under test, so LiteRT computes it."""
    x = site.operator.operands[0]
    if x.name in real.frames[0]:
        return [frame[x.name] for frame in real.frames]
    results = {each.name: each for each in site.graph.outputs if each.name in real.pairs}
    # The other pairs stand for variables, which LiteRT carries by itself.
    real = real._replace(pairs={name: real.pairs[name] for name in results})
    results[x.name] = x
    graph = cut_down(site.graph, list(results.values()))
    try:
        with closing(Worker("litert", setup.case.user.timeout)) as worker:
            return [outputs[x.name] for _, outputs in real.play(start(worker, graph, results))]
    except KernelFailure as problem:
        raise Obstacle(Finding("not-captured", cause=problem.finding)) from None
    except (NoVerdict, NotImplementedError) as problem:
        cause = problem.finding.details["exception"] if isinstance(problem, NoVerdict) else problem
        raise BadInput(
            f"the model does not run on these --inputs: {cause}; mend them, or drop --inputs to "
            "draw each node's own"
        ) from None


def _add_drawn_calls(subject: FusedSubject, setup: Setup, flags: DrawingFlags) -> None:
    """One from drawn states, which reach the clip, and one from the runtime's own start."""
    operator = subject.site.operator
    steps, rows = sizes_of(operator)
    signature = operator.operands[0].signature
    if subject.real:
        steps, rows = subject.frame or 1, subject.real[0]["x"].shape[1] or 1
    elif signature and signature[not operator.option("timeMajor")] < 0:
        steps = _USUAL_STEPS
    subject.frame = steps
    if setup.kernel and steps < _ENOUGH_STEPS:
        steps *= math.ceil(_USUAL_STEPS / steps)
    layer = subject.layer(flags.sequence_size or steps, flags.batch_size or rows)
    if not setup.kernel:  # only the shapes count
        shape = layer.sequence_size, layer.batch_size, layer.input_size
        subject.drawn = [{"x": np.broadcast_to(np.float32(0), shape)}]
        return
    check_host_memory(replace(setup.case, layer=layer))
    draw = partial(generate, layer, parameters=subject.parameters)
    warm, fresh = draw("scaled", flags.seed), draw("scaled", (flags.seed + 1) % 2**32)
    if layer.int8:
        warm["x"][_SATURATING] = draw("extreme", flags.seed)["x"][_SATURATING]
    elif layer.cell_clip:  # the file's forget gates may be nearly shut
        warm["c0"][np.abs(warm["c0"]) > layer.cell_clip] *= _FURTHER_PAST_THE_CLIP
    subject.drawn = [{name: warm[name] for name in ("x", *_STATES)}]
    if layer.sequence_size > 1:  # or it could not show the recurrent weights
        subject.drawn.append({"x": fresh["x"]})
