"""Holds a node to what its file declares, and to its operator's definition.

A kernel gets the node in a model of its own, or as a layer, and so would not notice a clash.
"""

from collections.abc import Mapping

from onnx import checker, defs, helper, shape_inference

from ...spec.tensors import Arrays
from ..obstacles import brief
from .graphs import Model, Node
from .sites import Declared, Site

Form = tuple[int | str, ...]  # for each axis its size, or the name of a size that operands share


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
