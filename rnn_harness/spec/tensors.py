"""The names and shapes of a layer's inputs and outputs. Sequences are described in padded form."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .layer import Layer

Array = NDArray[Any]
Arrays = dict[str, Array]
Shape = tuple[int, ...]

SEQUENCE_INPUTS = ("x", "attention", "dy")


class Output(NamedTuple):
    shape: Shape
    stage: int  # in the order of computation; tensors of one stage advance step by step together
    required: bool = False
    per_step: bool = False
    backward: bool = False
    trace: bool = False  # an optional look inside the layer, whose padding means nothing


def suffixes(layer: Layer) -> list[str]:
    """What each layer and direction adds to its parameters' names."""
    return [
        (f"_l{level}" if level else "") + direction
        for level in range(layer.num_layers)
        for direction in ("", "_reverse")[: layer.directions]
    ]


def state_shape(layer: Layer) -> Shape:
    count = layer.num_layers * layer.directions
    return (*([count] if count > 1 else []), layer.batch_size, layer.output_size)


def parameter_shapes(layer: Layer) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {}
    for suffix in suffixes(layer):
        if suffix.startswith("_l"):
            shapes[f"w_x{suffix}"] = (layer.directions * layer.output_size, layer.gate_width)
        elif not layer.no_input_weights:
            shapes[f"w_x{suffix}"] = (layer.input_size, layer.gate_width)
        shapes[f"w_h{suffix}"] = (layer.output_size, layer.gate_width)
        for bias in ("b", "b_h") if layer.reset_after else ("b",):
            if bias not in layer.omit:
                shapes[bias + suffix] = (layer.gate_width,)
    return shapes


def input_shapes(layer: Layer) -> dict[str, Shape]:
    """Every floating-point input that the layer can take."""
    steps = (layer.sequence_size, layer.batch_size)
    shapes = {"x": (*steps, layer.input_size), **parameter_shapes(layer)}
    shapes |= {f"{s}0": state_shape(layer) for s in layer.states if f"{s}0" not in layer.omit}
    if layer.with_attention:
        shapes["attention"] = steps
    if layer.phase != "fwd":
        if layer.output_all_sequence:
            shapes["dy"] = (*steps, layer.directions * layer.output_size)
        shapes |= {f"d{state}_last": state_shape(layer) for state in layer.states}
    return shapes


@lru_cache(maxsize=16)
def outputs_of(layer: Layer) -> Mapping[str, Output]:
    """Every output that can be judged, in the order of computation."""
    steps = (layer.sequence_size, layer.batch_size)
    units = (*steps, layer.directions * layer.output_size)
    blocks = (*steps, layer.directions * layer.gate_width)
    tags = [*(f"_l{level}" for level in range(layer.num_layers - 1)), ""]
    outputs: dict[str, Output] = {}

    def trace(name: str, shape: Shape, stage: int, backward: bool = False) -> None:
        outputs[name] = Output(shape, stage, per_step=True, backward=backward, trace=True)

    def result(name: str, shape: Shape, **traits: bool) -> None:
        outputs[name] = Output(shape, len(outputs), **traits)

    for level, tag in enumerate(tags):
        if level or not layer.no_input_weights:
            trace(f"xw{tag}", blocks, len(outputs))
        stage = len(outputs)
        if layer.cell != "rnn":
            trace(f"gates{tag}", blocks, stage)
        for state in reversed(layer.states):
            trace(state + tag, units, stage)
    if layer.output_all_sequence:
        outputs["h"] = outputs["h"]._replace(required=True, trace=False)
    for state in layer.states:
        only_result = state == "h" and not layer.output_all_sequence
        result(f"{state}_last", state_shape(layer), required=only_result)
    if layer.phase == "fwd":
        return outputs

    for tag in reversed(tags):
        trace(f"dz{tag}", blocks, len(outputs), backward=True)
    if layer.with_attention:
        result("dattention", steps, per_step=True, backward=True)
    if not layer.ignore_input_gradient:
        result("dx", (*steps, layer.input_size), required=True, per_step=True, backward=True)
    for state in layer.states:
        in_place_of_dx = state == "h" and layer.ignore_input_gradient
        result(f"d{state}0", state_shape(layer), required=in_place_of_dx, backward=True)
    if layer.phase != "bwd":
        for name, shape in parameter_shapes(layer).items():
            result(f"d{name}", shape, required=True, backward=True)
    return outputs
