"""Turns ONNX's nodes, with their scopes and their If, Loop and Scan, into operators."""

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import helper

from ....spec.tensors import Array
from ...graph import structure
from ...graph.structure import Block, Branch, Loop, Nature, Operator, Port
from ...obstacles import reading_a_node
from ..folding import array_of
from ..graphs import Graph, Node, running_order, stored_in, subgraphs
from ..reading import ModelFile
from ..sites import Site, declared_of, is_recurrent, printable_name
from .fused import Fused
from .operators import attributes_of, described, is_standard

Scope = ChainMap[str, str]  # from a name in the file to the one that no other value has
_SCAN_SINCE = 9  # before that, it had an axis of rows


class Translation:
    def __init__(self, file: ModelFile, typed: Graph, sites: Sequence[Site]) -> None:
        """`typed` is a twin of the graph with inferred types. `sites` are in the file's order."""
        main, self._folder, self._sites = file.model.graph, file.folder, iter(sites)
        standard = (each.version for each in file.model.opset_import if is_standard(each))
        self._version = next(standard, 1)
        self._ports: dict[str, Port] = {}
        self._constants: dict[str, Callable[[], Array]] = {}
        self._names = {value.name for value in (*main.input, *main.output)}
        self._types: dict[str, int] = {}
        self._weights = self._count = 0
        # For a value: the place of its node in `walk`, and its name in the file.
        self.places: dict[str, tuple[int, str]] = {}

        scope = Scope({name: name for name in self._names})
        block = self._block(main, typed, scope)
        self._ports |= {
            value.name: _port(value.name, value) for value in (*typed.output, *main.input)
        }
        tensors = (
            value.name
            for value in main.output
            if value.type.WhichOneof("value") in (None, "tensor_type")
        )
        optional = [value.name for value in main.input if value.name in self._constants]
        inputs = [value.name for value in main.input if value.name not in self._constants]
        self.graph = structure.Graph(
            inputs,
            block.operators,
            list(dict.fromkeys(tensors)),
            ports=self._ports,
            constants=self._constants,
            weights=self._weights,
            optional=optional,
        )

    def _fresh(self, name: str) -> str:
        unique = name
        while unique in self._names:
            unique += "'"
        self._names.add(unique)
        return unique

    def _defined(self, scope: Scope, name: str) -> str:
        if name and name not in scope.maps[0]:
            scope[name] = self._fresh(printable_name(name))
        return name and scope[name]

    def _block(self, graph: Graph, typed: Graph, scope: Scope) -> Block:
        inputs = [self._defined(scope, value.name) for value in graph.input]
        for name, tensor in stored_in(graph).items():
            self._store(self._defined(scope, name), tensor)
        for value in (*typed.input, *typed.value_info, *typed.output):
            self._types[value.name] = value.type.tensor_type.elem_type
        for name in (name for node in graph.node for name in node.output):
            self._defined(scope, name)
        twins = zip(graph.node, typed.node, strict=True)
        by_node = [list(self._operators(node, twin, scope)) for node, twin in twins]
        operators = [each for at in running_order(graph.node) for each in by_node[at]]
        outputs = [scope.get(value.name, value.name) for value in graph.output]
        return Block(inputs, operators, outputs)

    def _store(self, name: str, tensor: Any) -> None:
        self._weights += math.prod(tensor.dims)
        self._constants[name] = partial(self._read, tensor)

    def _read(self, tensor: Any) -> Array:
        with reading_a_node():
            return array_of(tensor, self._folder)

    def _operators(self, node: Node, twin: Node, scope: Scope) -> Iterator[Operator]:
        place, self._count = self._count, self._count + 1
        site = next(self._sites) if is_recurrent(node) else None
        inputs = [scope.get(name, name) for name in node.input]
        blocks = {
            attribute.name: self._block(attribute.g, typed.g, scope.new_child())
            for attribute, typed in zip(node.attribute, twin.attribute, strict=True)
            if attribute.HasField("g")
        }
        outputs = [scope.get(name, name) for name in node.output]
        self.places |= {own: (place, name) for own, name in zip(outputs, node.output, strict=True)}
        kind = (
            printable_name(node.op_type)
            if is_standard(node)
            else f"{printable_name(node.op_type)} of {printable_name(node.domain)}"
        )
        name = printable_name(node.name) or next(filter(None, outputs), kind)
        head = name, kind, inputs, outputs
        if site:
            yield _layer(site, inputs, outputs)
        elif kind == "Constant" and outputs and node.attribute and node.attribute[0].HasField("t"):
            self._store(outputs[0], node.attribute[0].t)
        elif kind == "If" and inputs and blocks.keys() == {"then_branch", "else_branch"}:
            yield Branch(*head, Nature.MOVE, blocks=[blocks["then_branch"], blocks["else_branch"]])
        elif kind == "Loop" and len(inputs) > 1 and "body" in blocks:
            self._note_carried(blocks["body"].inputs, twin)
            yield Loop(*head, Nature.MOVE, body=blocks["body"])
        elif kind == "Scan" and "body" in blocks:
            self._note_carried(blocks["body"].inputs, twin)
            yield from self._scan(Operator(*head), blocks["body"], attributes_of(node))
        elif blocks:
            yield Operator(*head, Nature.PRODUCT)
        else:
            if kind == "CastLike" and (like := self._types.get(node.input[-1])):
                node, inputs[1:] = (
                    helper.make_node("Cast", node.input[:1], node.output, to=like),
                    [],
                )
            yield Operator(*head, *described(node, self._version))

    def _note_carried(self, names: Sequence[str], twin: Node) -> None:
        for name, value in zip(names, next(subgraphs(twin)).input, strict=True):
            self._ports[name] = _port(name, value)

    def _scan(
        self, scan: Operator, body: Block, attributes: Mapping[str, Any]
    ) -> Iterator[Operator]:
        """As a loop that takes its steps out of the sequences, and whose results are rearranged."""

        def step(
            inputs: Sequence[str], output: str, compute: Any, nature: Nature = Nature.MOVE
        ) -> Operator:
            return Operator(scan.name, scan.kind, inputs, [output], nature, compute)

        def settings(side: str, count: int) -> Iterator[tuple[int, int]]:
            lists = (
                attributes.get(f"scan_{side}_{n}") or [0] * count for n in ("axes", "directions")
            )
            return zip(*lists, strict=False)

        by_rows = self._version < _SCAN_SINCE  # its states are found, and then get no verdict
        scan.inputs = scan.inputs[by_rows:]  # without the rows' lengths
        carried = len(scan.inputs) - attributes.get("num_scan_inputs", 0)
        sequences, further = scan.inputs[carried:], scan.outputs[carried:]
        turns, turn, go = (self._fresh(f"{scan.name} {word}") for word in ("turns", "turn", "go"))
        taken = list(
            zip(sequences, body.inputs[carried:], settings("input", len(sequences)), strict=False)
        )
        axis = taken[0][2][0] if taken else 0
        if by_rows:
            yield Operator(scan.name, f"Scan of opset {self._version}", sequences[:1], [turns])
        else:
            yield step(sequences[:1], turns, lambda x: [np.array(x.shape[axis])], Nature.SHAPE)
        takes = [step([whole, turn], part, partial(_take, *how)) for whole, part, how in taken]
        inner = Block(
            [turn, go, *body.inputs[:carried]], [*takes, *body.operators], [go, *body.outputs]
        )
        stacks = [self._fresh(f"{name} by turn") for name in further]
        ends = [turns, "", *scan.inputs[:carried]], [*scan.outputs[:carried], *stacks]
        yield Loop(scan.name, scan.kind, *ends, Nature.MOVE, body=inner)
        for stack, name, how in zip(
            stacks, further, settings("output", len(further)), strict=False
        ):
            yield step([stack], name, partial(_laid_out, *how))


def _take(axis: int, backwards: int, sequence: Array, turn: Array) -> list[Array]:
    return [np.take(sequence, -1 - turn if backwards else turn, axis)]


def _laid_out(axis: int, backwards: int, stack: Array) -> list[Array]:
    return [np.moveaxis(stack[::-1] if backwards else stack, 0, axis)]


def _layer(site: Site, inputs: Sequence[str], outputs: Sequence[str]) -> Operator:
    fused = Fused(site)
    states = [(inputs[a], outputs[b]) for a, b in fused.states if inputs[a:] and outputs[b:]]
    return Operator(
        site.name,
        printable_name(site.node.op_type),
        inputs,
        outputs,
        Nature.LAYER,
        fused if fused.has_reference else None,
        variances=fused.variances,
        together=fused.together,
        one_step=fused.one_step,
        states=states,
    )


def _port(name: str, value: Any) -> Port:
    kind, shape = declared_of(value)
    dims = value.type.tensor_type.shape.dim
    axes = tuple(size or dim.dim_param or None for size, dim in zip(shape or (), dims, strict=True))
    known = kind in helper.get_all_tensor_dtypes()
    return Port(name, helper.tensor_dtype_to_np_dtype(kind) if known else None, shape and axes)
