"""Recognises files that are often given in place of a model, by their content."""

import os
import re
import zipfile
from contextlib import suppress

_START = 4096  # bytes
_FROM_SOURCE = "give the .onnx or .tflite file that it was made from, or export its model to ONNX"
_FROM_KERAS = "keras.saving.load_model(path).export('model.onnx', format='onnx')"
_FROM_TENSORFLOW = "convert it with: python -m tf2onnx.convert"

_KERAS = f"a Keras model; convert it with: {_FROM_KERAS}"
_WEIGHTS = (
    "{}, which holds weights and no graph; export the model to ONNX. This file can then be its "
    "--original, or be given to a layer's command with --load"
)
_CHECKPOINT = _WEIGHTS.format("a PyTorch checkpoint")
_OPENVINO = (
    "{} of a model in OpenVINO's IR; give the .onnx file that it was made from, and OpenVINO as "
    "the --kernel"
)
_IR = rb"(?s)\W*(\?xml.*?)?net\s[^>]*version="

# Each completes "it is ...". The first that matches counts.
_BY_START = {
    rb"version https://git-lfs": "a Git LFS pointer, not the model itself; run: git lfs pull",
    rb"(?i)\s*<(!doctype html|html)": "a web page; download the model by its raw link",
    rb"(?s)....ORTM": "in ONNX Runtime's .ort format; give the .onnx file that it was made from",
    rb"(?s)....ET\d\d": f"an ExecuTorch program; {_FROM_SOURCE}",
    rb"7767517\s": f"an ncnn model; {_FROM_SOURCE}",
    rb"GGUF": f"a GGUF model; {_FROM_SOURCE}",
    rb"\x89HDF\r\n": f"an HDF5 file, as Keras writes; convert a whole model with: {_FROM_KERAS}",
    _IR: _OPENVINO.format("the graph"),
    rb"(?s).{5}\0{3}\{\s*\"": _WEIGHTS.format("a safetensors file"),
    rb"(?s)\x80.{0,10}\x8a\x0a\x6c\xfc\x9c\x46": _CHECKPOINT,  # PyTorch's magic number, pickled
    rb"\s*(\{\s*\"ir_?[vV]ersion|<?\s*ir_version)": "ONNX as text; onnx.save it as a .onnx file",
    rb"(?s)\x1f\x8b|.{257}ustar": "an archive; unpack it, and give the model within",
    rb"(?s)\x08\x01\x12.*(tensorflow|serve)": (
        f"a TensorFlow SavedModel; {_FROM_TENSORFLOW} --saved-model FOLDER --output model.onnx"
    ),
    rb"(?s)\n.*\x12(\x0bPlaceholder|\x05Const)[\"*]": (
        f"a TensorFlow graph; {_FROM_TENSORFLOW} --graphdef FILE --inputs NAMES --outputs NAMES "
        "--output model.onnx"
    ),
}
_BY_MEMBER = {
    r"archive_format|serialized_exported_program\.json": (
        "a program from torch.export (.pt2); convert it with: "
        "torch.onnx.export(torch.export.load(path), f='model.onnx')"
    ),
    r"constants\.pkl": (
        "a TorchScript program; where you trust it, convert it with: "
        "torch.onnx.export(torch.jit.load(path), inputs, 'model.onnx', dynamo=False)"
    ),
    r"data\.pkl": _CHECKPOINT,
    r"model\.weights\.(h5|npz)": _KERAS,
    r".*\.npy": "an .npz file, which holds arrays and no graph; it is for --inputs or --load",
    r".*": "a zip archive; unpack it, and give the model within",
}


def other_format(path: str) -> str | None:
    """What the file is, and the way to a format that can be read; or None, if it is unknown."""
    start = _start_of(os.path.join(path, "saved_model.pb") if os.path.isdir(path) else path)
    for pattern, words in _BY_START.items():
        if re.match(pattern, start):
            return words
    names = _members(path) if start.startswith(b"PK") else []
    for member, words in _BY_MEMBER.items():
        if any(re.fullmatch(member, name) for name in names):
            return words
    stem, suffix = os.path.splitext(path)
    if suffix == ".bin" and re.match(_IR, _start_of(f"{stem}.xml")):  # it has no header of its own
        return _OPENVINO.format("the weights")
    return None


def _start_of(path: str) -> bytes:
    """Nothing for a pipe, which could not be read a second time."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_START)
    return b""


def _members(path: str) -> list[str]:
    with suppress(Exception), zipfile.ZipFile(path) as archive:  # damage can raise almost anything
        return [name.rpartition("/")[2] for name in archive.namelist()]
    return []
