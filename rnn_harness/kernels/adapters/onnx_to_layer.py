"""Reads a recurrent ONNX node as a layer, with its inputs and outputs under our names.

What a `Layer` cannot express raises NotImplementedError, which names the attribute.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import helper

from ...data.conventions import ONNX_GATES, ONNX_PEEPHOLES, PEEPHOLES, reorder
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays, inputs_of, suffixes
from . import onnx_attention, onnx_int8
from .onnx_models import (
    ACTIVATION_FIELDS,
    ACTIVATIONS,
    DEFAULT_ACTIVATIONS,
    OPERANDS,
    SUPPORT,
    Node,
    checked,
    constants_of,
    inexpressible,
    result_shapes,
    type_of,
    widened,
)

_OUR_ACTIVATIONS = {theirs.lower(): ours for ours, theirs in ACTIVATIONS.items()}
_DEFAULT_SLOPE = 0.2
_NO_CLIP = float(np.finfo(np.float32).max)


def read_node(node: Node, values: Mapping[str, Array]) -> tuple[Layer, Arrays]:
    """`values` has the node's inputs, under the names that the graph gives them."""
    if node.op_type == onnx_attention.OPERATOR:
        return onnx_attention.read_node(node, values)
    operands = {r: values[name] for r, name in zip(OPERANDS, node.input, strict=False) if name}
    layer = _layer(node, operands)
    _require_all_read(layer, node, operands)
    return layer, _inputs(layer, operands)


def read_outputs(layer: Layer, node: Node, values: Mapping[str, Array]) -> Arrays:
    """`values` has the node's outputs, under the names that the graph gives them."""
    if node.op_type == onnx_attention.OPERATOR:
        return onnx_attention.read_outputs(layer, node, values)
    named = zip(result_shapes(layer), node.output, strict=False)
    return from_results(layer, {result: values[name] for result, name in named if name})


def from_results(layer: Layer, results: Mapping[str, Array]) -> Arrays:
    """One operator's Y, Y_h and Y_c, or some of them."""
    outputs = {}
    for name, array in checked(results, result_shapes(layer)):
        if name == "Y":
            array = array if layer.batch_first else array.swapaxes(1, 2)
            outputs["h"] = array.reshape(*array.shape[:2], -1)
        else:
            outputs[f"{name.removeprefix('Y_')}_last"] = _state(layer, array)
    return outputs


def _state(layer: Layer, array: Array) -> Array:
    by_direction = array.swapaxes(0, 1) if layer.batch_first else array
    return by_direction if layer.bidirectional else by_direction[0]


def _cell(node: Node) -> str:
    if (node.op_type, node.domain) == (onnx_int8.OPERATOR, onnx_int8.DOMAIN):
        return "lstm"
    if node.op_type.lower() not in SUPPORT.cells or node.domain not in ("", "ai.onnx"):
        raise inexpressible(node, "operator")
    return str(node.op_type.lower())


def _layer(node: Node, operands: Arrays) -> Layer:
    cell, x, quantised = _cell(node), operands["X"], node.op_type == onnx_int8.OPERATOR
    data_type = type_of(node, x)
    unread = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    direction = unread.pop("direction", b"forward").decode()
    if direction not in ("forward", "reverse", "bidirectional"):
        raise inexpressible(node, f"direction, {direction}")
    if not (clip := unread.pop("clip", math.inf)) > 0:  # to us, 0 means none
        raise inexpressible(node, f"clip, {clip:g}")
    unread.pop("output_sequence", None)  # before opset 7, it said whether Y may be left out
    batch_first, reset_after = (bool(unread.pop(n, 0)) for n in ("layout", "linear_before_reset"))
    steps, rows = x.shape[1::-1] if batch_first else x.shape[:2]
    optional = {"b": "B", "h0": "initial_h"}
    optional |= {"b_h": "B"} if reset_after else {"c0": "initial_c"} if cell == "lstm" else {}
    settings = {
        "output_size": unread.pop("hidden_size", operands["R"].shape[1 if quantised else -1]),
        "clip": 0.0 if clip >= _NO_CLIP else clip,
        "coupled_gate": "forget" if unread.pop("input_forget", 0) else None,
        **_activations(node, unread, 2 if direction == "bidirectional" else 1),
        **(onnx_int8.settings_of(operands) if quantised else {}),
    }
    if unread:
        raise inexpressible(node, f"attribute {', '.join(unread)}")
    return Layer(
        cell,
        sequence_size=steps,
        batch_size=rows,
        input_size=x.shape[2],
        data_type=data_type,
        cell_order=ONNX_GATES[cell],
        reset_after=reset_after,
        omit=tuple(ours for ours, theirs in optional.items() if theirs not in operands),
        variable_time_steps=tuple(operands.get("sequence_lens", ())),
        reverse=direction == "reverse",
        bidirectional=direction == "bidirectional",
        output_all_sequence=any(node.output[:1]),
        peepholes="P" in operands,
        recurrent_bias="B" in operands and not reset_after,
        batch_first=batch_first,
        **settings,
    )


def _require_all_read(layer: Layer, node: Node, operands: Arrays) -> None:
    """A kernel that gets the layer would never see what is left over."""
    last = OPERANDS[-1] if layer.int8 else "P" if layer.cell == "lstm" else "initial_h"
    if any(node.input[(most := OPERANDS.index(last) + 1) :]):
        raise ValueError(f"it has more than {most} inputs")
    if any(node.output[(most := 1 + len(layer.states)) :]):
        raise ValueError(f"it has more than {most} outputs")
    for role in (role for role in operands if role not in ("X", "sequence_lens")):
        shape = operands[role].shape
        if shape[int(layer.batch_first and role.startswith("initial"))] != layer.directions:
            raise ValueError(f"{role} has shape {shape}, which does not suit its direction")


def _activations(node: Node, unread: dict[str, Any], directions: int) -> dict[str, Any]:
    """The fields of Layer for the attributes on activations, which it takes out of `unread`."""
    cell = _cell(node)
    fields = ACTIVATION_FIELDS[cell] * directions
    names = [name.decode() for name in unread.pop("activations", ())]
    used = [_OUR_ACTIVATIONS.get(name.lower(), "") for name in names]
    if cell == "rnn":  # whose default has two entries, even for one direction
        used = used[:directions]
    used = used or [DEFAULT_ACTIVATIONS[field] for field in fields]
    settings: dict[str, Any] = dict(zip(fields, used, strict=False))
    known = all(name in SUPPORT.cells[cell][field] for field, name in settings.items())
    if not known or used != [settings.get(field) for field in fields]:
        raise inexpressible(node, f"activations, {', '.join(names)}")

    # Each function that takes constants consumes the next of each list. The rest mean nothing.
    takers = [name for name in used if constants_of(name, _DEFAULT_SLOPE)]
    alphas, betas = (unread.pop(f"activation_{n}", [])[: len(takers)] for n in ("alpha", "beta"))
    slope = _DEFAULT_SLOPE
    if "hard_sigmoid" in takers[: len(alphas)]:
        slope = float(str(np.float32(alphas[takers.index("hard_sigmoid")])))  # 0.2 stays 0.2
        settings["hard_sigmoid_slope"] = slope
    for side, (attribute, given) in enumerate({"alpha": alphas, "beta": betas}.items()):
        wanted = [constants_of(name, slope)[side] for name in takers]
        defaults = [constants_of(name, _DEFAULT_SLOPE)[side] for name in takers[len(given) :]]
        # Runtimes disagree on Affine's default alpha.
        unsettled = attribute == "alpha" and "identity" in takers[len(given) :]
        if unsettled or list(map(np.float32, given + defaults)) != list(map(np.float32, wanted)):
            raise inexpressible(node, f"activation_{attribute}, {given}")
    return settings


def _inputs(layer: Layer, operands: Arrays) -> Arrays:
    operands = {name: widened(array) for name, array in operands.items()}
    inputs = {"x": operands["X"]}
    for side, suffix in enumerate(suffixes(layer)[0]):
        own = {"w_x": operands["W"][side].T, "w_h": operands["R"][side].T}
        if layer.int8:
            own = onnx_int8.weights_of(layer, operands, side)
        if "B" in operands:
            own["b"], own["b_h"] = np.split(operands["B"][side], 2)
        if "P" in operands:
            rows = reorder(operands["P"][side], ONNX_PEEPHOLES, PEEPHOLES)
            own["w_c"] = rows.reshape(len(PEEPHOLES), -1)
        inputs |= {stem + suffix: array for stem, array in own.items()}
    for state in layer.states:
        if f"initial_{state}" in operands:
            inputs[f"{state}0"] = _state(layer, operands[f"initial_{state}"])
    inputs = {name: np.ascontiguousarray(inputs[name]) for name in inputs_of(layer)}
    return inputs | ({"lengths": np.array(layer.lengths)} if layer.has_lengths else {})
