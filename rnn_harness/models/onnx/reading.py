"""Opens a model file. Its large external tensors stay on disk, for the runtime to read."""

from typing import NamedTuple

import onnx

from ...spec.errors import BadInput
from ..other_formats import other_format
from .external import external_tensors, load, resolve_links
from .functions import inlined
from .graphs import Model, is_small


class ModelFile(NamedTuple):
    model: Model  # with its functions inlined
    folder: str  # that the locations of its external data are relative to
    data_files: frozenset[str]


def read_model(path: str) -> ModelFile:
    model = _parsed(path)
    folder, data_files = resolve_links(path, model)
    for tensor in filter(is_small, external_tensors(model)):
        load(tensor, folder)
    return ModelFile(inlined(path, model) if model.functions else model, folder, data_files)


def _parsed(path: str) -> Model:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as problem:
        _refuse_other_formats(path)
        raise BadInput(f"{path}: {problem.strerror}; give an .onnx file") from None
    except MemoryError:
        raise
    except Exception:  # protobuf's error has no fixed home
        model = onnx.ModelProto()
    # The operator sets come last, so a file that is cut between two fields lacks them.
    if not (model.HasField("graph") and model.opset_import):
        _refuse_other_formats(path)
        raise BadInput(
            f"{path} is not a whole ONNX model: it is cut short, or of another format; "
            "fetch it again, or export the model to ONNX"
        )
    return model


def _refuse_other_formats(path: str) -> None:
    if known := other_format(path):
        raise BadInput(f"{path} is {known}")
