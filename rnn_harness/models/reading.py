"""Opens a model file. Its large external tensors stay on disk, for the runtime to read."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import onnx
from onnx import external_data_helper, helper, inliner, shape_inference

from ..spec.errors import BadInput
from .graphs import Model, subgraphs, walk

SMALL_TENSOR = 1024  # elements. Shape inference has to see the values of such, as of Slice's axes


class ModelFile(NamedTuple):
    model: Model  # with its functions inlined
    folder: str
    data_files: frozenset[str]


def brief(problem: BaseException) -> str:
    """A library's message, on one line of bearable length."""
    text = " ".join(str(problem).split()) or type(problem).__name__
    return text if len(text) <= 400 else f"{text[:200]} ... {text[-200:]}"


def read_model(path: str) -> ModelFile:
    model, folder = _parsed(path), os.path.dirname(os.path.abspath(path))
    external = [each for each in _tensors(model) if external_data_helper.uses_external_data(each)]
    data_files = frozenset(_data_file(path, folder, tensor) for tensor in external)
    for tensor in external:
        if is_small(tensor):
            with suppress(onnx.checker.ValidationError):  # the runtime has its own say on links
                external_data_helper.load_external_data_for_tensor(tensor, folder)
                tensor.ClearField("data_location")
                tensor.ClearField("external_data")
    return ModelFile(_inlined(path, model) if model.functions else model, folder, data_files)


def is_small(tensor: Any) -> bool:
    return math.prod(tensor.dims) <= SMALL_TENSOR


def _parsed(path: str) -> Model:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as problem:
        raise BadInput(f"{path}: {problem.strerror}; give an .onnx file") from None
    except MemoryError:
        raise
    except Exception:  # protobuf's error has no fixed home
        model = onnx.ModelProto()
    # The operator sets come last, so a file that is cut between two fields lacks them.
    if not (model.HasField("graph") and model.opset_import):
        raise BadInput(
            f"{path} is not a whole ONNX model: it is cut short, or of another format; "
            "fetch it again, or export the model to ONNX. A checkpoint is for --load"
        )
    return model


def _tensors(model: Model) -> Iterator[Any]:
    yield from model.graph.initializer
    for root in (model.graph, *model.functions):
        for node, _, _ in walk(root):
            yield from (each.t for each in node.attribute if each.HasField("t"))
            for graph in subgraphs(node):
                yield from graph.initializer


def _data_file(path: str, folder: str, tensor: Any) -> str:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, span = (
        entries.get("location", ""),
        [entries.get(k, "0") for k in ("offset", "length")],
    )
    if os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == os.pardir:
        raise BadInput(
            f"{path} names external data outside its folder, {location}; save the model again"
        )
    file = os.path.join(folder, location)
    if not os.path.isfile(file):
        raise BadInput(f"{path} needs its external data, {location}; put that file beside it")
    if not all(map(str.isdecimal, span)) or os.path.getsize(file) < sum(map(int, span)):
        raise BadInput(f"{path}: its external data, {location}, is cut short; fetch it again")
    return file


def _spell_out_defaults(model: Model) -> None:
    """The inliner would drop an attribute that a call leaves to its function's default."""
    defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in model.functions}
    for root in (model.graph, *model.functions):
        for node, _, _ in walk(root):
            given = {each.name for each in node.attribute}
            own = defaults.get((node.domain, node.op_type, node.overload), ())
            node.attribute.extend(each for each in own if each.name not in given)


def _inlined(path: str, model: Model) -> Model:
    _spell_out_defaults(model)
    domains = {each.domain for each in model.opset_import}
    for opset in (each for function in model.functions for each in function.opset_import):
        if opset.domain not in domains:
            domains.add(opset.domain)
            model.opset_import.append(opset)
    try:
        model = inliner.inline_local_functions(model)
        if model.functions:  # those of another operator set, whose conversion needs every type
            model.graph.value_info.extend(
                helper.make_tensor_value_info(each.name, each.data_type, each.dims)
                for each in model.graph.initializer
            )
            model = shape_inference.infer_shapes(model)
            model = inliner.inline_local_functions(model, convert_version=True)
    except MemoryError:
        raise
    except Exception as problem:
        raise BadInput(
            f"{path}: onnx cannot inline its functions ({brief(problem)}); export it without them"
        ) from None
    return model
