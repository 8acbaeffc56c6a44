"""A TFLite graph whose parts point at each other, and its writing as a flatbuffer.

A file refers to everything by number. Without the numbers, any list of operators is a model, so
cutting one out of a file needs no renumbering. Only the schema is imported, which is plain Python.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...spec.tensors import Array, Shape

MARK, VERSION = b"TFL3", 3
_ALIGNMENT = 16  # that the schema asks of a buffer
_LAST_SHORT_CODE = 127  # later operators do not fit the deprecated field


@dataclass(eq=False)
class Tensor:
    name: str  # that no other in the model has
    type: str  # the schema's name in lower case, which is numpy's too, where it has the type
    shape: Shape
    data: Array | None = None  # the bytes of a constant
    variable: bool = False  # it is a fused operator's state, and lasts between calls
    signature: Shape = ()  # the shape, with -1 for each open axis; empty if none is open
    quantization: Any = None  # the schema's record, like sparsity
    sparsity: Any = None

    @property
    def array(self) -> Array:
        """A constant's values."""
        data = np.zeros(0, np.uint8) if self.data is None else self.data
        return data.view(self.type).reshape(self.shape)

    @property
    def constant(self) -> bool:
        return self.data is not None

    @property
    def scales(self) -> Array:
        """One, or one for each channel. A tensor that is not quantised has none."""
        found = self.quantization and self.quantization.scale
        return np.array([] if found is None else found, np.float32)

    @property
    def zero_points(self) -> Array:
        found = self.quantization and self.quantization.zeroPoint
        return np.array([] if found is None else found, np.int64)


@dataclass(eq=False)
class Operator:
    kind: str  # the schema's name
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    options: Any = None  # the schema's record
    intermediates: Sequence[Tensor] = ()  # which only carry scales
    # The graphs that it calls, by the field of its options that has their numbers.
    called: Mapping[str, Sequence["Graph"]] = field(default_factory=dict)
    version: int = 1
    custom: str = ""  # the name of a CUSTOM operator
    custom_options: Array | None = None

    @property
    def operands(self) -> list[Tensor]:
        return [each for each in self.inputs if each]

    @property
    def graphs(self) -> list["Graph"]:
        return [graph for graphs in self.called.values() for graph in graphs]

    def option(self, name: str, default: Any = 0) -> Any:
        """LiteRT takes the options of an operator that has none for zeros."""
        return getattr(self.options, name, default)


@dataclass(eq=False)
class Graph:
    inputs: Sequence[Tensor]
    operators: Sequence[Operator]
    outputs: Sequence[Tensor]
    metadata: Mapping[bytes, Array] = field(default_factory=dict)  # of the model, if it is the main

    @property
    def tensors(self) -> list[Tensor]:
        """In the order of their numbers in the flatbuffer."""
        used = (t for op in self.operators for t in (*op.operands, *op.outputs, *op.intermediates))
        return list(dict.fromkeys([*self.inputs, *self.outputs, *used]))

    def walk(
        self, owners: tuple[Operator, ...] = ()
    ) -> Iterator[tuple[Operator, "Graph", tuple[Operator, ...]]]:
        """Every operator, with its graph and the operators that call that, outermost first."""
        for operator in self.operators:
            yield operator, self, owners
            for graph in operator.graphs:
                yield from graph.walk((*owners, operator))


def names_in(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if name[0] != "_"}


ACTIVATIONS = names_in(schema.ActivationFunctionType)


def constant(name: str, array: Array, quantization: Any = None) -> Tensor:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return Tensor(name, array.dtype.name, array.shape, data, quantization=quantization)


def quantized(scale: float, zero_point: int = 0) -> Any:
    return schema.QuantizationParametersT(scale=[float(scale)], zeroPoint=[int(zero_point)])


def flatbuffer(graph: Graph) -> bytes:
    writer = _Writer()
    writer.add(graph)
    for name, data in graph.metadata.items():
        writer.model.metadata.append(schema.MetadataT(name=name, buffer=writer.buffer(data)))
    return packed(writer.model)


def packed(model: Any) -> bytes:
    """The bytes of the schema's record of a model."""
    builder = _AligningBuilder()
    builder.Finish(model.Pack(builder), MARK)
    return bytes(builder.Output())


class _AligningBuilder(flatbuffers.Builder):  # type: ignore[misc]
    def CreateNumpyVector(self, x: Array) -> Any:
        self.Prep(_ALIGNMENT, x.nbytes)
        return super().CreateNumpyVector(x)


class _Writer:
    def __init__(self) -> None:
        self.model = schema.ModelT(VERSION, [], [], buffers=[schema.BufferT()], metadata=[])
        self._codes: dict[tuple[str, str, int], int] = {}
        self._buffers: dict[int, int] = {}

    def add(self, graph: Graph) -> int:
        """Returns the graph's number."""
        numbers: dict[Tensor | None, int] = {each: at for at, each in enumerate(graph.tensors)}
        numbers[None] = -1
        record, number = schema.SubGraphT(), len(self.model.subgraphs)
        self.model.subgraphs.append(record)
        record.tensors = [self._tensor(each) for each in graph.tensors]
        record.inputs = [numbers[each] for each in graph.inputs]
        record.outputs = [numbers[each] for each in graph.outputs]
        record.operators = [self._operator(each, numbers) for each in graph.operators]
        return number

    def buffer(self, data: Array | None) -> int:
        if data is None:
            return 0
        if id(data) not in self._buffers:
            self._buffers[id(data)] = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(data))
        return self._buffers[id(data)]

    def _tensor(self, tensor: Tensor) -> Any:
        return schema.TensorT(
            shape=tensor.shape,
            type=getattr(schema.TensorType, tensor.type.upper()),
            buffer=self.buffer(tensor.data),
            name=tensor.name,
            quantization=tensor.quantization,
            isVariable=tensor.variable,
            sparsity=tensor.sparsity,
            shapeSignature=tensor.signature or None,
        )

    def _operator(self, operator: Operator, numbers: Mapping[Tensor | None, int]) -> Any:
        record = schema.OperatorT(
            opcodeIndex=self._code(operator),
            inputs=[numbers[each] for each in operator.inputs],
            outputs=[numbers[each] for each in operator.outputs],
            intermediates=[numbers[each] for each in operator.intermediates] or None,
            customOptions=operator.custom_options,
        )
        if options := copy(operator.options):
            for name, graphs in operator.called.items():
                called = [self.add(each) for each in graphs]
                setattr(options, name, called if name.endswith("Indices") else called[0])
            table = type(options).__name__.removesuffix("T")
            if kind := getattr(schema.BuiltinOptions, table, 0):
                record.builtinOptionsType, record.builtinOptions = kind, options
            else:
                record.builtinOptions2Type = getattr(schema.BuiltinOptions2, table)
                record.builtinOptions2 = options
        return record

    def _code(self, operator: Operator) -> int:
        key = operator.kind, operator.custom, operator.version
        if key not in self._codes:
            code, custom = getattr(schema.BuiltinOperator, operator.kind), operator.custom or None
            self._codes[key] = len(self._codes)
            self.model.operatorCodes.append(
                schema.OperatorCodeT(min(code, _LAST_SHORT_CODE), custom, operator.version, code)
            )
        return self._codes[key]
