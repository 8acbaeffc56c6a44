"""Turns one call of a node into the runs that it takes to judge each of the node's outputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...kernels.adapters.onnx_attention import showing_states, with_state_type
from ...kernels.adapters.onnx_models import OPERANDS, type_of
from ...kernels.interface import Kernel
from ...spec.findings import Finding
from ...spec.layer import Layer, cell_of
from ...spec.tensors import Arrays, Role, having
from .graphs import Node
from .single_node import state_like, with_every_step
from .sites import ATTENTION

_LENGTHS = OPERANDS.index("sequence_lens")


class Trial(NamedTuple):
    layer: Layer
    inputs: Arrays
    kernel: Kernel
    offered: Sequence[str]  # the layer's outputs that have to pass
    note: Finding | None = None  # how it differs from the call, for the report of a failure


class Runner(NamedTuple):
    """How to read and run one node, or a twin of it, on the operands of a call."""

    node: Node
    constants: Arrays
    read: Callable[[Node, Arrays], tuple[Layer, Arrays]]
    kernel: Callable[[Sequence[Node], Arrays, Layer], Kernel]


def trials_of(runner: Runner, call: Arrays) -> Iterator[Trial]:
    return (_for_attention if runner.node.op_type == ATTENTION else _for_cell)(runner, call)


def _offered(node: Node, layer: Layer) -> list[str]:
    ours = cell_of(layer).output.stem, *having(layer, Role.FINAL)
    return [name for name, theirs in zip(ours, node.output, strict=False) if theirs]


def _for_cell(runner: Runner, call: Arrays, note: Finding | None = None) -> Iterator[Trial]:
    node, twin = runner.node, with_every_step(runner.node)
    layer, inputs = runner.read(twin, call)
    kernel = runner.kernel([node] if twin is node else [twin, node], call, layer)
    trial, lengths = Trial(layer, inputs, kernel, _offered(node, layer), note), layer.lengths
    if twin is node or not layer.int8 or max(lengths) - min(lengths) <= 1:
        yield trial
        return
    # A row that has ended stays in the range of h for one step with Y, and for good without. From
    # then on the twin's steps are not the node's. So the node answers for the rows that end by
    # then, and for the others in a second run, in which no row ends so early.
    early = np.array(lengths) <= min(lengths) + 1
    yield trial._replace(kernel=_by_rows(early, kernel, runner.kernel([twin], call, layer)))
    name = node.input[_LENGTHS]
    longer = np.maximum(lengths, max(lengths) - 1).astype((runner.constants | call)[name].dtype)
    yield from _for_cell(runner, call | {name: longer}, Finding("lengthened"))


def _by_rows(chosen: Any, kernel: Kernel, other: Kernel) -> Kernel:
    """The other kernel's outputs, but for the final states of the chosen rows."""

    def run(layer: Layer, inputs: Arrays) -> Mapping[str, Any]:
        own, outputs = kernel(layer, inputs), dict(other(layer, inputs))
        for name in having(layer, Role.FINAL).keys() & own.keys() & outputs.keys():
            if own[name].shape[-2:-1] == chosen.shape and own[name].shape == outputs[name].shape:
                outputs[name] = np.where(chosen[:, None], own[name], outputs[name])
        return outputs

    return run


def _for_attention(runner: Runner, call: Arrays) -> Iterator[Trial]:
    """The state is carried in float, and may be handed back in a narrower type than the data's.

    No layer has such a result. So y is judged alone, which shows how the state is carried, and
    the states that come back are judged as those of a layer that keeps them in that type.
    """
    node = runner.node
    layer, inputs = runner.read(node, call)
    kernel, offered = runner.kernel([node], call, layer), _offered(node, layer)
    state_type = type_of(node, state_like(node, runner.constants | call))
    if state_type in ("float", layer.data_type, layer.state_type):
        state_type = layer.state_type
    else:
        yield Trial(layer, inputs, _without_state(kernel), ["y"])
        layer = replace(layer, state_type=state_type)
        inputs = with_state_type(layer, inputs)
    yield Trial(layer, inputs, kernel, offered)
    if any(node.output[2:]):
        wide, inputs = runner.read(twin := showing_states(node), call)
        wide = replace(wide, state_type=state_type)
        inputs = with_state_type(wide, inputs)
        kernel = runner.kernel([twin], call, layer)
        yield Trial(wide, inputs, kernel, ["y"], Finding("as-states"))


def _without_state(kernel: Kernel) -> Kernel:
    return lambda layer, inputs: {n: a for n, a in kernel(layer, inputs).items() if n != "s_last"}
