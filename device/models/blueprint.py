"""Everything that decides a recurrent layer's graph."""

from collections.abc import Mapping
from typing import NamedTuple

from ..ir.formats import Format
from ..ir.graph import Shape


class Blueprint(NamedTuple):
    cell: str
    sequence_size: int
    batch_size: int
    output_size: int
    data_type: Format
    partials_type: Format
    accumulators_type: Format
    phase: str
    activation: str
    recurrent_activation: str
    cell_order: tuple[str, ...]
    reset_after: bool
    origin_mode: bool
    projection_size: int
    clip: float
    cell_clip: float
    coupled_gate: str | None
    forget_bias: float
    hard_sigmoid_slope: float
    decay: str
    heads: int
    key_size: int
    value_size: int
    state_type: Format
    batch_first: bool
    empty_rows: str
    omit: tuple[str, ...]
    reverse: bool
    # By name, the shape of one row at one step. In the graph, each such row lies flat.
    sequence_shapes: Mapping[str, Shape]
    state_shapes: Mapping[str, Shape]
    result_shapes: Mapping[str, Shape]  # without the traces and the parameters' gradients
    parameters: Mapping[tuple[str, str], Shape]  # by stem and suffix
    suffixes: tuple[tuple[str, ...], ...]  # for each level and direction
    trace_suffixes: tuple[str, ...]  # for each level
    output_all_sequence: bool
    ignore_input_gradient: bool
    masked: bool  # rows have lengths, which arrive with the data
    variable_time_steps: tuple[int, ...]  # for faults to know whether they would show
    packed_lengths: tuple[int, ...] | None  # for packed input; they fix the graph's shapes
    pre_weight_input: bool
    steps_per_wu: int | None  # 0: all steps share one weight-gradient matmul; None: automatic
    recompute_cell: bool
    emit_gates: bool
