"""The data sets: seeded inputs for a layer, rounded to its data type."""

import math
from collections.abc import Collection

import numpy as np

from ..device.ir.formats import BFLOAT16, round_nearest
from ..spec.errors import BadInput
from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, Shape, input_shapes, parameter_shapes, state_shape
from .packing import pack_inputs
from .variants import VARIANTS, strided

DATA_SETS = ("poplibs", "scaled", "cancelling", "extreme")


class Stream:
    """MT19937 as poplibs uses it: one 32-bit draw for each element, in C order."""

    def __init__(self, seed: int | list[int]) -> None:
        self._generator = np.random.RandomState(seed)

    def uniform(self, shape: Shape, low: float, high: float) -> Array:
        draws = self._generator.randint(0, 2**32, shape, dtype=np.uint32)
        values: Array = draws / 2**32
        values *= high - low
        values += low
        return values

    def within(self, shape: Shape, limit: float) -> Array:
        return self.uniform(shape, -limit, limit)

    def lengths(self, rows: int, steps: int) -> Array:
        """Integers from 1 to `steps`, by rejection, as Boost draws them."""
        lengths = [] if steps > 1 else [1] * rows
        while len(lengths) < rows:
            bucket = int(self._generator.randint(0, 2**32, dtype=np.uint32)) // (2**32 // steps)
            lengths += [bucket + 1] if bucket < steps else []
        return np.array(lengths)


def default_seed(layer: Layer) -> int:
    return 1002 if layer.cell == "gru" else 5489


def check_data_set(layer: Layer, name: str) -> None:
    if name not in DATA_SETS:
        raise BadInput(f"--data-set must be one of {', '.join(DATA_SETS)}, not {name!r}")
    if name == "cancelling" and not can_cancel(layer):
        raise BadInput("--data-set cancelling needs input weights and --input-size 2 or more")


def can_cancel(layer: Layer) -> bool:
    return not layer.no_input_weights and layer.input_size >= 2


def generate(layer: Layer, name: str, seed: int, variants: Collection[str] = ()) -> Arrays:
    """The inputs as a kernel receives them."""
    if name == "poplibs":
        drawn = (_poplibs_rnn if layer.cell == "rnn" else _poplibs_gated)(layer, Stream(seed))
    else:
        drawn = _scaled(layer, Stream([seed, DATA_SETS.index(name)]))
    if name == "cancelling":
        _cancel(drawn)
    elif name == "extreme":
        # Each row has huge, ordinary and large steps in turn, so that some stay sensitive.
        turn = np.add.outer(np.arange(layer.sequence_size), np.arange(layer.batch_size)) % 3
        drawn["x"] *= np.array([200, 1, 30])[turn, None]
    if layer.variable_time_steps:
        drawn["lengths"] = np.array(layer.lengths)
    for variant, apply in VARIANTS.items():
        if variant in variants:
            apply(layer, drawn)
    inputs = {n: to_data_type(drawn[n], layer.data_type) for n in input_shapes(layer) if n in drawn}
    if layer.has_lengths:
        inputs["lengths"] = drawn["lengths"]
    if layer.packed:
        inputs = pack_inputs(inputs)
    if "strided" in variants:
        inputs = {n: strided(a) if a.dtype.kind == "f" else a for n, a in inputs.items()}
    return inputs


def to_data_type(array: Array, data_type: str) -> Array:
    """Half as float16; float and bfloat16 as float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        if data_type == "bfloat16":
            return round_nearest(np.array(array, np.float64, order="C"), BFLOAT16)
        return np.array(array, np.float16 if data_type == "half" else np.float32, order="C")


def _scaled(layer: Layer, stream: Stream) -> Arrays:
    """Keeps every gate in its sensitive range."""
    drawn = {}
    for name, shape in input_shapes(layer).items():
        if name == "attention":
            drawn[name] = stream.uniform(shape, 0, 1)
        elif not name.endswith("_last") or _wants_final_gradient(layer, name):
            fan_in = shape[0] if name.startswith("w_") else 3
            drawn[name] = stream.within(shape, math.sqrt(3 / fan_in))
    if layer.with_real_time_steps:
        drawn["lengths"] = stream.lengths(layer.batch_size, layer.sequence_size)
    return drawn


def _wants_final_gradient(layer: Layer, name: str) -> bool:
    return layer.final_state_gradients or (name == "dh_last" and not layer.output_all_sequence)


def _cancel(drawn: Arrays) -> None:
    """Two terms of ±128 that cancel: a narrow accumulator loses the digits between them."""
    drawn["x"][..., [0, -1]] = 8
    for name in drawn.keys() & {"w_x", "w_x_reverse"}:
        drawn[name][0], drawn[name][-1] = 16, -16


def _poplibs_rnn(layer: Layer, stream: Stream) -> Arrays:
    steps, width = (layer.sequence_size, layer.batch_size), layer.output_size
    drawn = {"x": np.zeros((*steps, width)), "h0": np.zeros(state_shape(layer))}
    if not layer.no_input_weights:
        drawn["x"] = stream.within((*steps, layer.input_size), 4)
        drawn["w_x"] = stream.within((layer.input_size, width), 3)
    drawn["w_h"] = stream.within((width, width), 2)
    drawn["b"] = stream.within((width,), 1)
    drawn["dy"] = stream.within((*steps, layer.directions * width), 1)
    return _beyond_upstream(layer, stream, drawn, {"w_x": 3, "w_h": 2})


def _poplibs_gated(layer: Layer, stream: Stream) -> Arrays:
    steps, width = (layer.sequence_size, layer.batch_size), layer.output_size
    backward = layer.phase != "fwd"

    def by_gate(*rows: int) -> Array:
        blocks = stream.within((len(layer.cell_order), *rows, width), 1)
        return np.concatenate(list(blocks), axis=-1)

    drawn = {"x": stream.within((*steps, layer.input_size), 4)}
    drawn |= {f"{state}0": stream.within(state_shape(layer), 3) for state in layer.states}
    if not layer.no_input_weights:
        drawn["w_x"] = by_gate(layer.input_size)
    drawn["w_h"], drawn["b"] = by_gate(width), by_gate()
    if backward and layer.cell == "lstm":
        dh_last, dc_last = (stream.within(state_shape(layer), 3) for _ in layer.states)
        if not layer.variable_time_steps:
            drawn |= {"dc_last": dc_last} | ({} if layer.legacy_bwd_api else {"dh_last": dh_last})
    # Upstream fills its output buffers with junk, which uses up draws.
    if layer.output_all_sequence:
        stream.within((*steps, width), 1)
    if backward and not layer.ignore_input_gradient:
        stream.within((*steps, layer.input_size), 1)
    if layer.with_real_time_steps:
        drawn["lengths"] = stream.lengths(layer.batch_size, layer.sequence_size)
    if layer.with_attention:
        drawn["attention"] = stream.uniform(steps[::-1], 0, 1).T
    if backward:
        drawn["dy"] = stream.within((*steps, layer.directions * width), 2)
    if layer.reset_after:
        drawn["b_h"] = by_gate()
    return _beyond_upstream(layer, stream, drawn, {})


def _beyond_upstream(layer: Layer, stream: Stream, drawn: Arrays, limits: dict[str, int]) -> Arrays:
    """Whatever upstream has no array for is drawn last, so that its own arrays do not move."""
    for name, shape in parameter_shapes(layer).items():
        if name not in drawn:
            drawn[name] = stream.within(shape, limits.get(name[:3], 1))
    if layer.final_state_gradients:
        for name in (f"d{state}_last" for state in layer.states):
            drawn.setdefault(name, stream.within(state_shape(layer), 1))
    if "dy" in drawn and not layer.output_all_sequence:
        # Upstream takes the last output's gradient from index 0. It belongs to the top layer.
        top = np.zeros((layer.num_layers * layer.directions, layer.batch_size, layer.output_size))
        top[-layer.directions :] = np.split(drawn["dy"][0], layer.directions, axis=-1)
        drawn["dh_last"] = drawn.get("dh_last", 0) + top.reshape(state_shape(layer))
    return drawn
