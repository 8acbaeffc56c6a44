"""Runs a model, and records the values inside it, such as those that reach its recurrent nodes.

A node in an If or a Loop may run never or often, with other shapes each time. So each operand
leaves the model as two flat streams, of its elements and of its shapes, to which every call adds.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

import numpy as np
from onnx import TensorProto, helper

from ...spec.tensors import Array, Arrays
from ..recording import Recording
from .graphs import Graph, Model, Node, ancestry, subgraphs, walk
from .reading import ModelFile
from .running import OLDEST_IR, opened
from .sites import Site

_TAPPABLE = ("If", "Loop", "Scan")


def closed_owner(site: Site) -> str:
    """The operator around the node that lets no value out, if there is one."""
    return next((each.op_type for each in site.owners if each.op_type not in _TAPPABLE), "")


def capture(
    file: ModelFile, sites: Sequence[Site], constants: Mapping[str, Arrays], real: Recording
) -> dict[str, list[Arrays]]:
    """For each site, the operands of each call that are not among its constants.

    This rewrites the model in place, since a copy would double the memory.
    """
    taps, streams = _Taps(file.model.graph), {}
    for site in sites:
        # Even with nothing but constants, it takes one stream to count the calls.
        names = [name for name in site.operands if name not in constants[site.name]]
        streams[site.name] = {name: taps.tap(site, name) for name in names or site.operands[:1]}
    wanted = [name for own in streams.values() for pair in own.values() for name in pair]
    if len(real.frames) == 1:  # then the nodes themselves need not run
        real = real._replace(pairs={})
    needed = _cut_down(file.model.graph, [*wanted, *real.pairs])
    run = opened(file.model, file.folder)
    calls: dict[str, list[Arrays]] = {name: [] for name in streams}
    for _, results in real.play(lambda feeds: run({n: feeds[n] for n in needed & feeds.keys()})):
        for site_name, own in streams.items():
            arrays = (_split(*(results[name] for name in pair)) for pair in own.values())
            calls[site_name] += (dict(zip(own, c, strict=True)) for c in zip(*arrays, strict=True))
    return calls


def show_values(model: Model, places: Sequence[tuple[int, str]]) -> None:
    """Adds an output for each value, with the elements of all its turns as floats.

    A place has the position in `walk` of the node that computes the value, and that value's name.
    """
    if not places:
        return
    nodes, taps = list(walk(model.graph)), _Taps(model.graph)
    model.ir_version = max(model.ir_version, OLDEST_IR)
    for position, name in places:
        stream = taps.floats(name, *nodes[position][1:])
        model.graph.output.append(helper.make_tensor_value_info(stream, TensorProto.FLOAT, [None]))


def _split(elements: Array, shapes: Array) -> Iterator[Array]:
    sizes, start = iter(shapes.tolist()), 0
    for rank in sizes:
        shape = [next(sizes) for _ in range(rank)]
        yield np.reshape(elements[start : (start := start + math.prod(shape))], shape)


def _cut_down(graph: Graph, outputs: Sequence[str]) -> set[str]:
    """Leave only what these outputs need, such as an encoder without its vocoder."""
    needed = ancestry(graph.node, outputs)
    for at in reversed(range(len(graph.node))):
        if not needed.intersection(graph.node[at].output):
            del graph.node[at]
    for values in (graph.initializer, graph.input, graph.value_info):
        for at in reversed(range(len(values))):
            if values[at].name not in needed:
                del values[at]
    del graph.output[:]
    graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    return needed


def _element_type(site: Site, name: str) -> int:
    """An operand's type, guessed where inference stops. The runtime refuses a wrong guess."""
    known = (site.declared[n].element_type for n in (name, *site.operands) if n in site.declared)
    floats = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
    own = site.declared[name].element_type if name in site.declared else 0
    if not own and site.node.op_type != "LinearAttention" and name in site.node.input[4:5]:
        return int(TensorProto.INT32)
    return int(own or next((each for each in known if each in floats), TensorProto.FLOAT))


class _Taps:
    """Adds nodes that carry an operand out of nested graphs. A Scan's must keep its shape."""

    def __init__(self, main: Graph) -> None:
        self._main, self._numbers = main, count()
        self._flat = self._stored(TensorProto.INT64, [-1])

    def tap(self, site: Site, name: str) -> list[str]:
        """The names, in the main graph, of the operand's two streams."""
        graph = site.scopes[-1]
        shape = self._add(graph, "Shape", name)
        shapes = self._add(graph, "Concat", self._add(graph, "Shape", shape), shape, axis=0)
        elements = self._add(graph, "Reshape", name, self._flat)
        kinds = (elements, _element_type(site, name)), (shapes, TensorProto.INT64)
        return [self._out(stream, kind, site.owners, site.scopes) for stream, kind in kinds]

    def floats(self, name: str, owners: Sequence[Node], scopes: Sequence[Graph]) -> str:
        wide = self._add(scopes[-1], "Cast", name, to=TensorProto.FLOAT)
        elements = self._add(scopes[-1], "Reshape", wide, self._flat)
        return self._out(elements, TensorProto.FLOAT, owners, scopes)

    def _out(self, stream: str, kind: int, owners: Sequence[Node], scopes: Sequence[Graph]) -> str:
        for depth in reversed(range(len(owners))):
            owner, (outer, inner) = owners[depth], scopes[depth : depth + 2]
            if owner.op_type == "If":
                stream = self._out_of_if(owner, inner, stream, kind)
            elif owner.op_type == "Loop":
                stream = self._out_of_loop(owner, inner, stream, kind)
            else:
                stacked = self._out_of_scan(owner, inner, stream, kind)
                stream = self._add(outer, "Reshape", stacked, self._flat)
        return stream

    def _out_of_if(self, owner: Node, taken: Graph, stream: str, kind: int) -> str:
        for branch in subgraphs(owner):
            own = stream if branch is taken else self._add(branch, "Identity", self._stored(kind))
            branch.output.append(helper.make_tensor_value_info(own, kind, [None]))
        owner.output.append(result := self._name())
        return result

    def _out_of_loop(self, owner: Node, body: Graph, stream: str, kind: int) -> str:
        """As one more carried value, which goes before the outputs that the loop stacks."""
        carried, earlier = len(body.input) - 2, self._name()
        owner.input.append(self._stored(kind))
        body.input.append(helper.make_tensor_value_info(earlier, kind, [None]))
        longer = self._add(body, "Concat", earlier, stream, axis=0)
        body.output.insert(1 + carried, helper.make_tensor_value_info(longer, kind, [None]))
        owner.output.insert(carried, result := self._name())
        return result

    def _out_of_scan(self, owner: Node, body: Graph, stream: str, kind: int) -> str:
        body.output.append(helper.make_tensor_value_info(stream, kind, [None]))
        for attribute in owner.attribute:
            if attribute.name in ("scan_output_axes", "scan_output_directions"):
                attribute.ints.append(0)
        owner.output.append(result := self._name())
        return result

    def _name(self) -> str:
        return f"rnn-harness tap {next(self._numbers)}"

    def _stored(self, kind: int, values: Sequence[int] = ()) -> str:
        self._main.initializer.append(
            helper.make_tensor(name := self._name(), kind, [len(values)], values)
        )
        return name

    def _add(self, graph: Graph, operator: str, *inputs: str, **attributes: int) -> str:
        graph.node.append(helper.make_node(operator, inputs, [name := self._name()], **attributes))
        return name
