"""Opens a TFLite file. A flatbuffer has no checksum, so every count and number is checked."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...kernels.adapters.litert_graph import MARK, VERSION, Graph, Operator, Tensor, names_in
from ...spec.errors import BadInput
from ...spec.tensors import Array
from ...spec.words import printable
from ..obstacles import brief
from ..other_formats import other_format
from .validity import Damaged, require_consistent

T = TypeVar("T")

_KINDS, _TYPES = names_in(schema.BuiltinOperator), names_in(schema.TensorType)
_SETTINGS = (b"reduced_precision_support",)  # the metadata that change how LiteRT computes
_MOST_SHARING = 4  # times over that a file's bytes may be read, where its parts share them
_OFFSET_BYTES = 4
_MOST_PARTS = 500_000  # tensors and operators, with a graph's counted at each call of it
_DEEPEST = 32  # graphs that call each other


class ModelFile(NamedTuple):
    entries: list[Graph]  # those that no operator calls, from the first on
    aliases: Mapping[
        str, str
    ]  # for each name of the first signature's tensors, the one that we use


def read_model(path: str) -> ModelFile:
    try:
        with open(path, "rb") as file:
            if not (content := file.read(8)).endswith(MARK):
                known = other_format(path) or (
                    f"not a TFLite model: it lacks the mark {MARK.decode()}; fetch it again, or "
                    "convert the model to TFLite"
                )
                raise BadInput(f"{path} is {known}")
            content += file.read()
    except OSError as problem:
        raise BadInput(f"{path}: {problem.strerror}; give a .tflite file") from None
    try:
        model = _Linker(_unpacked(content)).linked()
        for graph in model.entries:
            require_consistent(graph)
    except Damaged as problem:
        raise BadInput(f"{path} is damaged: {brief(problem)}; fetch or export it again") from None
    except NotImplementedError as problem:
        raise BadInput(f"{path} cannot be read: {problem}") from None
    return model


def _unpacked(content: bytes) -> Any:
    """The schema's record of the model. It is unpacked part by part, to stop a bomb early."""
    allowance = _MOST_SHARING * len(content)
    arrays: dict[tuple[int, int], Array] = {}

    def spend(size: int) -> None:
        nonlocal allowance
        if (allowance := allowance - size) < 0:
            raise Damaged("it lists more than its bytes can hold")

    def each(owner: Any, vector: str, unpack: Callable[[Any], T]) -> list[T]:
        spend(_OFFSET_BYTES * (count := getattr(owner, f"{vector}Length")()))
        return [unpack(getattr(owner, vector)(at)) for at in range(count)]

    def records(owner: Any, vector: str, kind: Any) -> list[Any]:
        def unpack(table: Any) -> Any:
            spend(_bulk(record := kind.InitFromObj(table)))
            return record

        return each(owner, vector, unpack)

    def subgraph(table: Any) -> Any:
        spend(table.InputsLength() + table.OutputsLength())
        return schema.SubGraphT(
            records(table, "Tensors", schema.TensorT),
            None if table.InputsIsNone() else table.InputsAsNumpy(),
            None if table.OutputsIsNone() else table.OutputsAsNumpy(),
            records(table, "Operators", schema.OperatorT),
        )

    def buffer(table: Any) -> Array | None:
        """Those with the same bytes are one array, which counts once, and is written once."""
        record = schema.BufferT.InitFromObj(table)
        if record.offset > 1:  # the data follow the flatbuffer, as they must in a large file
            record.data = np.frombuffer(content, np.uint8, record.size, record.offset)
        if (data := record.data) is None or not data.size:
            return None
        if (place := (data.ctypes.data, data.size)) not in arrays:
            arrays[place] = data
            spend(data.size)
        return arrays[place]

    try:
        root = schema.Model.GetRootAs(content)
        return schema.ModelT(
            root.Version(),
            records(root, "OperatorCodes", schema.OperatorCodeT),
            each(root, "Subgraphs", subgraph),
            buffers=each(root, "Buffers", buffer),
            metadata=records(root, "Metadata", schema.MetadataT),
            signatureDefs=records(root, "SignatureDefs", schema.SignatureDefT),
        )
    except (Damaged, MemoryError):
        raise
    except Exception:  # a wild offset can raise almost anything
        raise Damaged("it is cut short, or points outside itself") from None


def _bulk(record: Any) -> int:
    """No more than the bytes that a record takes in the file."""
    if isinstance(record, bytes | np.ndarray):
        return len(record)
    if isinstance(record, list):
        return sum(map(_bulk, record))
    return 1 + _bulk(list(vars(record).values())) if hasattr(record, "__dict__") else 0


def _listed(vector: Any) -> list[Any]:
    return [] if vector is None else list(np.atleast_1d(vector).tolist())


def _at(items: Sequence[T], number: int, noun: str) -> T:
    if not 0 <= number < len(items):
        raise Damaged(f"it refers to {noun} {number}, and has {len(items)}")
    return items[number]


def text_of(name: bytes | None) -> str:
    """A name as reports show it, and as --node takes it."""
    return printable((name or b"").decode(errors="backslashreplace"))


def _known(names: Mapping[int, str], code: int, noun: str) -> str:
    if code not in names:
        raise NotImplementedError(
            f"it has {noun} {code}, which this ai-edge-litert lacks; upgrade that, or fetch the "
            "file again"
        )
    return names[code]


def _callers(operator: Any) -> dict[str, list[int]]:
    """The numbers of the graphs that an operator calls, by the field that has them."""
    options = operator.builtinOptions or operator.builtinOptions2
    fields = vars(options).items() if options else ()
    return {name: _listed(value) for name, value in fields if "SubgraphInd" in name}


class _Linker:
    """Replaces numbers with what they stand for. Each call of a graph gets a copy of its own."""

    def __init__(self, model: Any) -> None:
        self._model, self._parts = model, 0
        self._names: Counter[str] = Counter()

    def linked(self) -> ModelFile:
        model = self._model
        entries: list[Graph] = []
        aliases: dict[str, str] = {}
        if model.version != VERSION or not model.subgraphs:
            raise Damaged(f"it has version {model.version}, and {len(model.subgraphs)} graphs")
        settings = (each for each in model.metadata if each.name in _SETTINGS)
        metadata = {each.name: _at(model.buffers, each.buffer, "buffer") for each in settings}
        signatures = {each.subgraphIndex: each for each in reversed(model.signatureDefs)}
        calls = (_callers(each) for record in model.subgraphs for each in record.operators)
        called = {number for fields in calls for numbers in fields.values() for number in numbers}
        for number, record in enumerate(model.subgraphs):
            if number and number in called and number not in signatures:
                continue
            signature = signatures.get(number, schema.SignatureDefT())
            names: dict[int, str] = {}
            for port in (*(signature.inputs or ()), *(signature.outputs or ())):
                name = names.setdefault(port.tensorIndex, text_of(port.name))
                others = port.name, _at(record.tensors, port.tensorIndex, "tensor").name
                aliases |= {} if entries else dict.fromkeys(map(text_of, others), name)
            entries.append(self._graph((number,), names))
            entries[-1].metadata = metadata
        return ModelFile(entries, aliases)

    def _graph(self, path: tuple[int, ...], names: Mapping[int, str]) -> Graph:
        """`path` has the numbers of the graphs that call it, and then its own."""
        record = _at(self._model.subgraphs, path[-1], "graph")
        self._parts += 1 + len(record.tensors) + len(record.operators)
        if path[-1] in path[:-1]:
            raise Damaged(f"its graph {path[-1]} calls itself")
        if len(path) > _DEEPEST or self._parts > _MOST_PARTS:
            raise NotImplementedError(
                f"it has over {_MOST_PARTS:,} tensors and operators, or nests over {_DEEPEST} "
                "graphs; export the recurrent layers alone"
            )
        # The ports are named first, so that no other tensor takes a name that users know.
        ports = (*_listed(record.inputs), *_listed(record.outputs))
        first = [at for at in ports if 0 <= at < len(record.tensors)]
        made = {}
        for at in dict.fromkeys([*first, *range(len(record.tensors))]):
            name = names.get(at) or text_of(record.tensors[at].name) or f"tensor {at}"
            made[at] = self._tensor(record.tensors[at], name)
        tensors = [made[at] for at in range(len(made))]

        def found(numbers: Any) -> list[Tensor]:
            return [_at(tensors, number, "tensor") for number in _listed(numbers)]

        operators = [self._operator(each, found, path) for each in record.operators]
        return Graph(found(record.inputs), operators, found(record.outputs))

    def _tensor(self, record: Any, stem: str) -> Tensor:
        if getattr(record, "externalBuffer", 0):
            raise NotImplementedError("its weights lie in another file; export it as one")
        name = stem
        while self._names[name]:
            self._names[stem] += 1
            name = f"{stem}#{self._names[stem]}"
        self._names[name] = 1
        return Tensor(
            name,
            _known(_TYPES, record.type, "type").lower(),
            tuple(_listed(record.shape)),
            _at(self._model.buffers, record.buffer, "buffer") if record.buffer else None,
            bool(record.isVariable),
            tuple(_listed(record.shapeSignature)),
            record.quantization,
            record.sparsity,
        )

    def _operator(
        self, record: Any, found: Callable[[Any], list[Tensor]], path: tuple[int, ...]
    ) -> Operator:
        code = _at(self._model.operatorCodes, record.opcodeIndex, "operator code")
        return Operator(
            _known(_KINDS, max(code.builtinCode, code.deprecatedBuiltinCode), "operator"),
            [None if number == -1 else found(number)[0] for number in _listed(record.inputs)],
            found(record.outputs),
            record.builtinOptions or record.builtinOptions2,
            found(record.intermediates),
            {
                name: [self._graph((*path, number), {}) for number in numbers]
                for name, numbers in _callers(record).items()
            },
            code.version,
            text_of(code.customCode),
            record.customOptions,
        )
