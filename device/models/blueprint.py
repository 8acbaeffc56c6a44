"""Everything that decides a recurrent layer's graph."""

from typing import NamedTuple

from ..ir.formats import Format


class Blueprint(NamedTuple):
    cell: str
    sequence_size: int
    batch_size: int
    input_size: int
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
    with_attention: bool
    input_weights: bool
    omit: tuple[str, ...]  # biases that the layer lacks
    reverse: bool
    bidirectional: bool
    num_layers: int
    output_all_sequence: bool
    ignore_input_gradient: bool
    masked: bool  # rows have lengths, which arrive with the data
    packed_lengths: tuple[int, ...] | None  # for packed input; they fix the graph's shapes
    pre_weight_input: bool
    steps_per_wu: int | None  # 0: all steps share one weight-gradient matmul; None: automatic
    recompute_cell: bool
    emit_gates: bool
