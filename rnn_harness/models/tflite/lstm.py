"""Reads a fused sequence LSTM as a layer's options and parameters."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...data.conventions import PEEPHOLES
from ...kernels.adapters import litert_layers
from ...kernels.adapters.litert_graph import ACTIVATIONS, Graph, Operator, Tensor
from ...kernels.adapters.litert_kernel import sizes_of
from ...kernels.adapters.litert_layers import GATES, INTEGER_TYPES, OPERANDS, joined
from ...spec.findings import Finding
from ...spec.tensors import Array, Arrays, Shape
from ..obstacles import Obstacle
from .editing import cut_down
from .operators import folded

Operands = Mapping[tuple[str, str], Tensor]

_X, _H, _C, _W_P = (("x", ""), ("h", ""), ("c", ""), ("w_p", ""))
_ACTIVATIONS = {theirs: ours for ours, theirs in litert_layers.ACTIVATIONS.items()}
_WITHOUT_NORM = 20  # operands, in older files
_INTERMEDIATES = 5  # of an integer LSTM. The last has the scale of h before any projection
_SCALE_TOLERANCE = 1e-5


def _operands(operator: Operator) -> Operands:
    return {key: each for key, each in zip(OPERANDS, operator.inputs, strict=False) if each}


def _gates(operands: Operands) -> tuple[str, ...]:
    return GATES if ("w_x", "input") in operands else GATES[1:]


def expected_shapes(operator: Operator) -> Iterator[tuple[Tensor, list[Shape]]]:
    """Each tensor, with the shapes that suit the others. A lacking operand is a ValueError."""
    operands = _operands(operator)
    if len(operator.inputs) not in (_WITHOUT_NORM, len(OPERANDS)) or len(operator.outputs) != 1:
        raise ValueError("the number of operands or results is wrong")
    stems = {stem for stem, _ in operands} & {"w_c", "w_norm"} | {"w_x", "w_h", "b"}
    by_gate = {key for key in OPERANDS if key[0] in stems and key[1] in _gates(operands)}
    present = {key for key in operands if key[1]} | operands.keys() & {_X, _H, _C}
    if odd := sorted(present ^ (by_gate | {_X, _H, _C})):
        state = "has no use" if odd[0] in present else "is missing"
        raise ValueError(f"{' of the gate '.join(filter(None, odd[0]))} {state}")
    x, w_x, (y,) = operands[_X], operands["w_x", "output"], operator.outputs
    if len(x.shape) != 3 or len(w_x.shape) != 2 or 0 in (*x.shape, *w_x.shape):
        raise ValueError(f"{x.name} has shape {x.shape}, and {w_x.name} {w_x.shape}")
    rows, (units, inputs) = sizes_of(operator)[1], w_x.shape
    width = (*operands[_W_P].shape, 0)[0] if _W_P in operands else units
    shapes: dict[str, list[Shape]] = {
        "x": [(*x.shape[:2], inputs)],
        "w_x": [(units, inputs)],
        "w_h": [(units, width), (units,)],
        "w_p": [(width, units)],
        "b_p": [(width,)],
        "h": [(rows, width), (rows * width,)],
        "c": [(rows, units), (rows * units,)],
    }
    yield from ((each, shapes.get(stem, [(units,)])) for (stem, _), each in operands.items())
    yield y, [(*x.shape[:2], width), ()]


def read_lstm(operator: Operator, graph: Graph) -> tuple[dict[str, Any], Arrays]:
    """Fields of Layer, and the parameters. A form that no Layer has is a NotImplementedError."""
    operands, code = _operands(operator), operator.option("fusedActivationFunction")
    integer = _is_integer(operands, operator.outputs[0])
    weights = {key: each for key, each in operands.items() if key not in (_X, _H, _C)}
    values = {key: _value(key[0], each, graph) for key, each in weights.items()}
    forms = {
        "layer norm": any(stem == "w_norm" for stem, _ in weights),
        "diagonal recurrent weights": any(values["w_h", g].ndim == 1 for g in _gates(operands)),
        "a bias in its projection": np.any(values.get(("b_p", ""), 0)),
        "a clip in its projection": _W_P in operands and operator.option("projClip"),
        f"the activation {ACTIVATIONS.get(code, code)}": ACTIVATIONS.get(code) not in _ACTIVATIONS,
        "states that are not two variable tensors": operands[_H] is operands[_C]
        or [key for key, each in operands.items() if each.variable] != [_H, _C],
    }
    for form in (form for form, has in forms.items() if has):
        raise NotImplementedError(f"no layer expresses an LSTM with {form}")
    parameters = {
        stem: joined(stem, blocks) for stem, blocks in _by_stem(values, np.zeros_like).items()
    }
    clip = operator.option("cellClip")
    if integer:
        parameters |= _scales(operator, operands)
        if clip > 2**15 * operands[_C].scales[0]:  # the converter writes 10, whatever c's range
            clip = 0.0
    units, inputs = operands["w_x", "output"].shape
    settings = {
        "input_size": inputs,
        "output_size": units,
        "data_type": "float",
        "int8": "full" if integer else None,
        "activation": _ACTIVATIONS[ACTIVATIONS[code]],
        "cell_order": GATES,
        "cell_clip": clip,
        "coupled_gate": None if _gates(operands) == GATES else "input",
        "peepholes": "w_c" in parameters,
        "projection_size": operands[_W_P].shape[0] if _W_P in operands else 0,
    }
    return settings, parameters


def _is_integer(operands: Operands, y: Tensor) -> bool:
    """Whether it is fully integer, rather than float. Any other mixture of types raises."""
    x, weights = operands[_X].type, operands["w_x", "output"].type
    if (x, weights) not in (("float32", "float32"), ("int8", "int8")):
        form = "a hybrid" if x == "float32" else "an"
        raise NotImplementedError(f"no layer expresses {form} LSTM of {x} x and {weights} weights")
    for (stem, _), each in (*operands.items(), (_H, y)):
        if each.type != (INTEGER_TYPES.get(stem, each.type) if x == "int8" else x):
            raise NotImplementedError(f"no layer expresses an {x} LSTM whose {stem} is {each.type}")
    return x == "int8"


def _value(stem: str, tensor: Tensor, graph: Graph) -> Array:
    source = cut_down(graph, [tensor])
    if source.inputs or any(each.kind == "READ_VARIABLE" for each in source.operators):
        raise NotImplementedError(f"its {stem} is no constant")
    try:
        if tensor.sparsity:
            raise NotImplementedError("a sparse tensor")
        return folded(source)
    except NotImplementedError as problem:
        raise Obstacle(Finding("not-folded", f"that needs {problem}")) from None


def _by_stem(values: Mapping[tuple[str, str], Array], unused: Any) -> dict[str, list[Array]]:
    """Each parameter's blocks. `unused` makes those of an absent input gate from another's."""
    gates = {"w_x": GATES, "w_h": GATES, "b": GATES, "w_c": PEEPHOLES, "w_p": ("",)}
    return {
        stem: [values.get((stem, gate), unused(values[stem, own[-1]])) for gate in own]
        for stem, own in gates.items()
        if (stem, own[-1]) in values
    }


def _scales(operator: Operator, operands: Operands) -> Arrays:
    """The scales and zero points. LiteRT ignores some, which then have to be what it assumes."""
    if len(operator.intermediates) != _INTERMEDIATES:
        raise ValueError(f"it has {len(operator.intermediates)} intermediate tensors")
    affine = {"x": operands[_X], "h": operands[_H], "hidden": operator.intermediates[-1]}
    for each in (*operands.values(), *operator.outputs, affine["hidden"]):
        if each.scales.size != 1 or each.zero_points.size != 1:
            raise NotImplementedError(f"{each.name} does not have one scale and one zero point")
        if each.zero_points[0] and each not in (*affine.values(), *operator.outputs):
            raise NotImplementedError(f"{each.name} has a zero point")
    like_h = [*operator.outputs, *([] if _W_P in operands else [affine.pop("hidden")])]
    assumed = dict.fromkeys(like_h, (affine["h"].scales, int(affine["h"].zero_points[0])))
    for gate in _gates(operands):
        assumed[operands["b", gate]] = affine["x"].scales * operands["w_x", gate].scales, 0
    for each, (scale, zero_point) in assumed.items():
        if abs(each.scales - scale) > _SCALE_TOLERANCE * scale or each.zero_points != zero_point:
            raise NotImplementedError(
                f"{each.name} has another scale or zero point than the kernel takes it to have"
            )
    blocks = _by_stem({key: each.scales for key, each in operands.items()}, np.ones_like)
    scales = {f"{stem}_scale": np.concatenate(own) for stem, own in blocks.items() if stem != "b"}
    for stem, each in affine.items():
        narrow = each.zero_points.clip(-(2**31), 2**31 - 1).astype(np.int32)
        scales |= {f"{stem}_scale": each.scales, f"{stem}_zero_point": narrow}
    return scales | {"c_scale": operands[_C].scales}
