"""Upstream's test tool for each cell: its flags, its data and its names for the tensors."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ..spec.layer import Layer
from ..spec.tensors import Arrays
from .stream import Stream, draw_gated, draw_rnn


class Tool(NamedTuple):
    flags: str  # only these may be abbreviated
    draw: Callable[[Layer, Stream], Arrays]
    # The tensors that it compares. A name that ends in "[]" or "/" is compared step by step; the
    # second also spells out the step.
    names: Mapping[str, str]


_RNN_NAMES = {
    "xw": "feedFwdOutput[]",
    "h": "nextAct[]",
    "dx": "prevLayerGrad/",
    "dz": "gradientSum/",
    "dw_x": "FeedFwdWeightsDeltasAcc",
    "dw_h": "FeedbackWeightsDeltasAcc",
    "db": "BiasesDeltasAcc",
}
_GATED_NAMES = {
    "h": "nextLayerAct[]",
    "h_last": "nextLayerAct",
    "c_last": "lastCellState",
    "dx": "prevLayerGrads",
    "dattention": "attScoresGrads",
    "dh0": "lastGradLayerOut",
    "dc0": "lastGradCellState",
    "dw_x": "weightsInputDeltas",
    "dw_h": "weightsOutputDeltas",
    "db": "biasDeltas",
    "db_h": "recurrantBiasDeltas",
}
_FLAGS = """help sequence-size batch-size input-size output-size phase data-type partials-type
    rel-tolerance abs-tolerance device-type ipus tiles-per-ipu compile-only profile profile-dir """
_GATED_FLAGS = (
    _FLAGS
    + """activation recurrent-activation cell-order variable-time-steps
    output-all-sequence ignore-input-gradient ignore-data runs shards available-memory-proportion
    code-reuse """
)
_LSTM_FLAGS = """accumulators-type legacy-bwd-api pre-weight-input recomputation-mode steps-per-wu
    disable-wu-partial-interleaving wu-memory-proportion"""

TOOLS = {
    "rnn": Tool(_FLAGS + "nonlinearity-type apply-feedforward-weights", draw_rnn, _RNN_NAMES),
    "lstm": Tool(_GATED_FLAGS + _LSTM_FLAGS, draw_gated, _GATED_NAMES),
    "gru": Tool(
        _GATED_FLAGS + "reset-after with-attention with-real-time-steps", draw_gated, _GATED_NAMES
    ),
}


def upstream_flags(cell: str) -> list[str]:
    return TOOLS[cell].flags.split() if cell in TOOLS else []


def upstream_name(layer: Layer, stem: str) -> str | None:
    """None for a tensor that upstream does not compare."""
    return TOOLS[layer.cell].names.get(stem) if layer.cell in TOOLS else None
