"""Reads one call of an ONNX node as a layer, and as the runs that judge each of its outputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ...data.packing import form_of
from ...kernels.adapters.onnx_attention import showing_states, with_state_type
from ...kernels.adapters.onnx_models import OPERANDS, type_of
from ...kernels.adapters.onnx_to_layer import read_node
from ...kernels.interface import Kernel, OwnNode
from ...kernels.process.worker import Worker
from ...spec.findings import Finding
from ...spec.layer import Layer, cell_of, layer_options
from ...spec.tensors import Arrays, Role, having, inputs_of
from ..narrow_types import narrowed
from ..obstacles import reading_a_node
from ..subject import Setup, Subject, Trial
from .graphs import Model, Node
from .single_node import model_around, state_like, with_every_step
from .sites import ATTENTION, Site
from .validity import require_defined

_LENGTHS = OPERANDS.index("sequence_lens")


@dataclass(kw_only=True)
class OnnxSubject(Subject):
    model: Model
    site: Site
    constants: Arrays = field(default_factory=dict)

    def layer_of(self, setup: Setup, call: Arrays) -> Layer:
        return self.read(setup, with_every_step(self.site.node), call)[0]

    def trials_of(self, setup: Setup, call: Arrays) -> Iterator[Trial]:
        return (_for_attention if self.operator == ATTENTION else _for_cell)(self, setup, call)

    def read(self, setup: Setup, node: Node, call: Arrays) -> tuple[Layer, Arrays]:
        """The node, or a twin of it, as a layer and its inputs."""
        with reading_a_node():
            layer, inputs = read_node(node, self.constants | call)
            for name, tensor in inputs_of(layer).items():
                shape = form_of(layer, tensor, inputs)
                if name in inputs and inputs[name].shape != shape:
                    raise ValueError(f"{name} has shape {inputs[name].shape}, not {shape}")
            require_defined(self.model, node, self.constants | call)
        own = {f: v for f, v in setup.declarations.items() if f in layer_options(layer.cell)}
        layer, inputs = narrowed(layer, inputs, own.pop("data_type", "float"))
        layer = replace(layer, **own)
        return layer, with_state_type(layer, inputs) if "state_type" in own else inputs

    def kernel(self, setup: Setup, nodes: Sequence[Node], call: Arrays, layer: Layer) -> Kernel:
        """An ONNX runtime gets these nodes, in place of one that we write."""
        assert setup.kernel
        if not isinstance(setup.kernel, Worker):
            return setup.kernel
        models = [model_around(self.model, each, self.constants, call, layer) for each in nodes]
        return partial(setup.kernel, own=OwnNode(models, call))


def _offered(node: Node, layer: Layer) -> list[str]:
    ours = cell_of(layer).output.stem, *having(layer, Role.FINAL)
    return [name for name, theirs in zip(ours, node.output, strict=False) if theirs]


def _for_cell(subject: OnnxSubject, setup: Setup, call: Arrays) -> Iterator[Trial]:
    node, twin = subject.site.node, with_every_step(subject.site.node)
    layer, inputs = subject.read(setup, twin, call)
    kernel = subject.kernel(setup, [node] if twin is node else [twin, node], call, layer)
    trial, lengths = Trial(layer, inputs, kernel, _offered(node, layer)), layer.lengths
    if twin is node or not layer.int8 or max(lengths) - min(lengths) <= 1:
        yield trial
        return
    # A row that has ended stays in the range of h for one step with Y, and for good without. From
    # then on the twin's steps are not the node's. So the node answers for the rows that end by
    # then, and for the others in a second run, in which no row ends so early.
    early = np.array(lengths) <= min(lengths) + 1
    yield trial._replace(kernel=_by_rows(early, kernel, subject.kernel(setup, [twin], call, layer)))
    name = node.input[_LENGTHS]
    longer = np.maximum(lengths, max(lengths) - 1).astype((subject.constants | call)[name].dtype)
    for trial in _for_cell(subject, setup, call | {name: longer}):
        yield trial._replace(note=Finding("lengthened"))


def _by_rows(chosen: Any, kernel: Kernel, other: Kernel) -> Kernel:
    """The other kernel's outputs, but for the final states of the chosen rows."""

    def run(layer: Layer, inputs: Arrays) -> Mapping[str, Any]:
        own, outputs = kernel(layer, inputs), dict(other(layer, inputs))
        for name in having(layer, Role.FINAL).keys() & own.keys() & outputs.keys():
            if own[name].shape[-2:-1] == chosen.shape and own[name].shape == outputs[name].shape:
                outputs[name] = np.where(chosen[:, None], own[name], outputs[name])
        return outputs

    return run


def _for_attention(subject: OnnxSubject, setup: Setup, call: Arrays) -> Iterator[Trial]:
    """The state is carried in float, and may be handed back in a narrower type than the data's.

    No layer has such a result. So y is judged alone, which shows how the state is carried, and
    the states that come back are judged as those of a layer that keeps them in that type.
    """
    node = subject.site.node
    layer, inputs = subject.read(setup, node, call)
    kernel, offered = subject.kernel(setup, [node], call, layer), _offered(node, layer)
    state_type = type_of(node, state_like(node, subject.constants | call))
    if state_type in ("float", layer.data_type, layer.state_type):
        state_type = layer.state_type
    else:
        yield Trial(layer, inputs, _without_state(kernel), ["y"])
        layer = replace(layer, state_type=state_type)
        inputs = with_state_type(layer, inputs)
    yield Trial(layer, inputs, kernel, offered)
    if any(node.output[2:]):
        wide, inputs = subject.read(setup, twin := showing_states(node), call)
        wide = replace(wide, state_type=state_type)
        inputs = with_state_type(wide, inputs)
        kernel = subject.kernel(setup, [twin], call, layer)
        yield Trial(wide, inputs, kernel, ["y"], Finding("as-states"))


def _without_state(kernel: Kernel) -> Kernel:
    return lambda layer, inputs: {n: a for n, a in kernel(layer, inputs).items() if n != "s_last"}
