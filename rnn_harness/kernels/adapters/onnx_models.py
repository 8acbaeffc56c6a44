"""ONNX's RNN, LSTM and GRU operators as kernels: ONNX Runtime's, and onnx.reference's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import helper

from ...data.conventions import ONNX_GATES, reorder
from ...spec.layer import Layer
from ...spec.tensors import Array, Arrays, Role, having, suffixes
from ..support import Support
from .plain import USUAL_OPTIONS, run_plain

Evaluate = Callable[[Any, Arrays], list[Array]]  # (model, inputs) -> outputs

# Each activation's ONNX name, and its alpha and beta if it takes them.
_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "relu": ("Relu", ()),
    "tanh": ("Tanh", ()),
    "sigmoid": ("Sigmoid", ()),
    "hard_sigmoid": ("HardSigmoid", (0.2, 0.5)),
    "identity": ("Affine", (1.0, 0.0)),
}
_OPSET, _IR_VERSION = 14, 7

_TYPES: dict[str, tuple[str, ...]] = {"data_type": ("half", "float")}
_GATED = _TYPES | dict.fromkeys(("activation", "recurrent_activation"), tuple(_ACTIVATIONS))
SUPPORT = Support(
    "ONNX",
    (*USUAL_OPTIONS, "reset_after"),
    {"rnn": _TYPES | {"activation": ("relu", "tanh", "sigmoid")}, "lstm": _GATED, "gru": _GATED},
)
# Its RNN refuses other activations, and its gated cells do not read the attribute.
REFERENCE_SUPPORT = SUPPORT._replace(
    runtime="onnx.reference",
    cells=dict.fromkeys(SUPPORT.cells, _TYPES | {"activation": ("tanh",)}),
)


def _with_runtime(model: Any, feeds: Arrays) -> list[Array]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a session serves one small call; a pool would only spin
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return list(session.run(None, feeds))


def _with_reference(model: Any, feeds: Arrays) -> list[Array]:
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        return list(ReferenceEvaluator(model).run(None, feeds))


def _run(evaluate: Evaluate, layer: Layer, inputs: Arrays) -> Arrays:
    x, finals = inputs["x"], []
    for level in range(layer.num_layers):
        feeds = _feeds(layer, inputs, level, x)
        y, *states = evaluate(
            _model(layer, feeds), {n: a for n, a in feeds.items() if a is not None}
        )
        x = y.transpose(0, 2, 1, 3).reshape(layer.sequence_size, layer.batch_size, -1)
        finals.append(states)
    outputs = {"h": x}
    for state, by_level in zip(layer.states, zip(*finals, strict=True), strict=True):
        final = np.concatenate(by_level).reshape(having(layer, Role.FINAL)["h_last"].shape)
        if "lengths" in inputs and f"{state}0" in inputs:
            # By ONNX Runtime's convention an empty row ends at zero; by ours it keeps its state.
            final = np.where((inputs["lengths"] == 0)[:, None], inputs[f"{state}0"], final)
        outputs[f"{state}_last"] = final
    return outputs


def _feeds(layer: Layer, inputs: Arrays, level: int, x: Array) -> dict[str, Array | None]:
    """One operator's inputs, in ONNX's order. None marks an optional input that is left out."""
    cells = slice(level * layer.directions, (level + 1) * layer.directions)

    def stacked(name: str) -> Array:
        zeros = np.zeros(layer.gate_width, x.dtype)
        arrays = (inputs.get(name + suffix, zeros) for suffix in suffixes(layer)[level])
        return np.stack([reorder(a, layer.cell_order, ONNX_GATES[layer.cell]).T for a in arrays])

    has_bias = "b" in inputs or "b_h" in inputs
    feeds = {
        "X": x,
        "W": stacked("w_x"),
        "R": stacked("w_h"),
        "B": np.concatenate([stacked("b"), stacked("b_h")], axis=1) if has_bias else None,
        "sequence_lens": inputs["lengths"].astype(np.int32) if "lengths" in inputs else None,
    }
    for state in layer.states:
        initial = inputs.get(f"{state}0")
        shape = (-1, layer.batch_size, layer.output_size)
        feeds[f"initial_{state}"] = None if initial is None else initial.reshape(shape)[cells]
    return feeds


def _model(layer: Layer, feeds: dict[str, Array | None]) -> Any:
    f, g = layer.activation, layer.recurrent_activation
    used = [
        _ACTIVATIONS[name] for name in {"rnn": [f], "gru": [g, f], "lstm": [g, f, f]}[layer.cell]
    ]
    used *= layer.directions
    one_way = "reverse" if layer.reverse else "forward"
    attributes: dict[str, Any] = {
        "hidden_size": layer.output_size,
        "direction": "bidirectional" if layer.bidirectional else one_way,
        "activations": [name for name, _ in used],
    }
    if constants := [pair for _, pair in used if pair]:
        alphas, betas = zip(*constants, strict=True)
        attributes |= {"activation_alpha": alphas, "activation_beta": betas}
    if layer.reset_after:
        attributes["linear_before_reset"] = 1
    results = ["Y", *(f"Y_{state}" for state in layer.states)]
    names = ["" if array is None else name for name, array in feeds.items()]
    given = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in feeds.items()
        if array is not None
    ]
    float_type = given[0].type.tensor_type.elem_type
    graph = helper.make_graph(
        [helper.make_node(layer.cell.upper(), names, results, **attributes)],
        layer.cell,
        given,
        [helper.make_tensor_value_info(name, float_type, None) for name in results],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION
    )


runtime = partial(run_plain, SUPPORT, partial(_run, _with_runtime))
reference = partial(run_plain, REFERENCE_SUPPORT, partial(_run, _with_reference))
