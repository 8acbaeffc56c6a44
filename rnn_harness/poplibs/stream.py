"""Upstream's data, bit for bit, in the order in which each tool draws. They saturate the gates."""

import numpy as np

from ..spec.layer import Layer
from ..spec.tensors import Array, Arrays, Role, Shape, having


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


def draw_rnn(layer: Layer, stream: Stream) -> Arrays:
    steps, width = (layer.sequence_size, layer.batch_size), layer.output_size
    drawn = {"x": np.zeros((*steps, width)), "h0": np.zeros(_state_shape(layer))}
    if not layer.no_input_weights:
        drawn["x"] = stream.within((*steps, layer.input_size), 4)
        drawn["w_x"] = stream.within((layer.input_size, width), 3)
    drawn["w_h"] = stream.within((width, width), 2)
    drawn["b"] = stream.within((width,), 1)
    drawn["dy"] = stream.within((*steps, layer.directions * width), 1)
    return _beyond_upstream(layer, stream, drawn, {"w_x": 3, "w_h": 2})


def draw_gated(layer: Layer, stream: Stream) -> Arrays:
    steps, width = (layer.sequence_size, layer.batch_size), layer.output_size
    backward = layer.phase != "fwd"

    def by_gate(*rows: int) -> Array:
        blocks = stream.within((len(layer.cell_order), *rows, width), 1)
        return np.concatenate(list(blocks), axis=-1)

    drawn = {"x": stream.within((*steps, layer.input_size), 4)}
    drawn |= {f"{s}0": stream.within(_state_shape(layer, s), 3) for s in layer.states}
    if not layer.no_input_weights:
        drawn["w_x"] = by_gate(layer.input_size)
    drawn["w_h"], drawn["b"] = by_gate(layer._output_width), by_gate()
    if backward and "c" in layer.states:
        dh_last, dc_last = (stream.within(_state_shape(layer, s), 3) for s in layer.states)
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
        drawn["dy"] = stream.within((*steps, layer.directions * layer._output_width), 2)
    if layer.reset_after:
        drawn["b_h"] = by_gate()
    return _beyond_upstream(layer, stream, drawn, {})


def _state_shape(layer: Layer, state: str = "h") -> Shape:
    return having(layer, Role.FINAL)[f"{state}_last"].shape


def _beyond_upstream(layer: Layer, stream: Stream, drawn: Arrays, limits: dict[str, int]) -> Arrays:
    """Whatever upstream has no array for is drawn last, so that its own arrays do not move."""
    for name, tensor in having(layer, Role.PARAMETER).items():
        if name not in drawn:
            drawn[name] = stream.within(tensor.shape, limits.get(tensor.stem, 1))
    if layer.final_state_gradients:
        for name, tensor in having(layer, Role.FINAL, backward=True).items():
            drawn.setdefault(name, stream.within(tensor.shape, 1))
    if "dy" in drawn and not layer.output_all_sequence:
        # Upstream takes the last output's gradient from index 0. It belongs to the top layer.
        top = np.zeros(_state_shape(layer)).reshape(-1, layer.batch_size, layer._output_width)
        top[-layer.directions :] = np.split(drawn["dy"][0], layer.directions, axis=-1)
        drawn["dh_last"] = drawn.get("dh_last", 0) + top.reshape(_state_shape(layer))
    return drawn
