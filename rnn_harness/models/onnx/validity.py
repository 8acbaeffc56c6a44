"""Holds a node to what its file declares, and to its operator's definition.

A kernel gets the node in a model of its own, or as a layer, and so would not notice a clash.
"""

from collections.abc import Mapping

from onnx import TensorProto, checker, defs, helper, shape_inference

from ...spec.errors import BadInput
from ...spec.tensors import Arrays
from ..obstacles import brief
from .graphs import Model, Node, stored_in
from .running import CannotOpen, CannotRun
from .sites import Declared, Site, declared_of

Form = tuple[int | str, ...]  # for each axis its size, or the name of a size that operands share
_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)


def stated_sizes(site: Site, constants: Arrays, forms: Mapping[str, Form]) -> dict[str, int]:
    """The shared sizes that the file fixes. A clash is a ValueError."""
    sizes: dict[str, int] = {}
    for name, form in forms.items():
        declared = site.declared.get(name, Declared()).shape
        shape = constants[name].shape if name in constants else declared
        # An exporter writes a branch for each rank that an input could have.
        if shape is None or (len(shape) != len(form) and site.owners and name not in constants):
            continue
        wanted = [sizes.get(axis, axis) if isinstance(axis, str) else axis for axis in form]
        if len(shape) != len(form) or any(
            size and isinstance(axis, int) and size != axis
            for size, axis in zip(shape, wanted, strict=True)
        ):
            has, needs = (", ".join(str(n or "?") for n in each) for each in (shape, wanted))
            raise ValueError(f"{name} has shape ({has}), where the others need ({needs})")
        sizes |= {a: n for a, n in zip(form, shape, strict=True) if n and isinstance(a, str)}
    return sizes


def require_defined(model: Model, node: Node, operands: Arrays) -> None:
    """Its attributes and types have to be those of the file's operator set, if onnx has that."""
    versions = [each.version for each in model.opset_import if each.domain in ("", "ai.onnx")]
    if node.domain or not versions or versions[0] > defs.onnx_opset_version():
        return
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in operands.items()
    }
    try:
        shape_inference.infer_node_outputs(defs.get_schema(node.op_type, versions[0]), node, types)
    except (defs.SchemaError, checker.ValidationError, shape_inference.InferenceError) as problem:
        raise ValueError(brief(problem)) from None


def blame_for(problem: CannotRun, model: Model) -> BadInput:
    """The error for a model that fails on --inputs, which have the declared types and shapes."""
    stored = stored_in(model.graph)
    inputs = (declared_of(each) for each in model.graph.input if each.name not in stored)
    fixed = all(kind in _FLOATS and shape is not None and all(shape) for kind, shape in inputs)
    if isinstance(problem, CannotOpen):
        cause = "the file itself is at fault, since no runtime here opens it"
    elif fixed:
        cause = "the file itself is broken, since it fails on inputs of the very shapes it declares"
    else:
        cause = (
            "either the file is broken, or it needs other sizes or values than those of --inputs, "
            "which suit all that it declares"
        )
    return BadInput(
        f"{cause}: {str(problem).rstrip('. ')}. Mend that, or drop --inputs to judge each fused "
        "node on drawn ones"
    )
