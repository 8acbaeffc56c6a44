"""The RNN, the LSTM and the GRU. Each step starts from z = x·w_x + h·w_h + b."""

from ...reference.cells.gru import gru
from ...reference.cells.lstm import lstm
from ...reference.cells.rnn import rnn
from ...reference.stepwise.int8 import QUANTISERS, SCALE, WEIGHTS, ZERO_POINT
from ..values import choice
from .declaration import BLOCKS, INPUTS, UNITS, UNPROJECTED, Axis, CellSpec, Memory, Slot
from .integer import FULL, in_integers

DYNAMIC_INT8 = "The weights are integers, and the kernel quantises x and h as this runtime does."
_MATRIX = "_matrix_type"
_X = Slot("x", (INPUTS,))
_H = Slot("h", (UNITS,), optional=True)
_C = Slot("c", (UNPROJECTED,), optional=True, reaches="cell_clip")
_W_X = Slot(
    "w_x",
    (INPUTS, BLOCKS),
    INPUTS,
    needs=lambda layer, level: level > 0 or not layer.no_input_weights,
    type_field=_MATRIX,
)
_WEIGHTS = (
    _W_X,
    Slot("w_h", (UNITS, BLOCKS), UNITS, type_field=_MATRIX),
    Slot("b", (BLOCKS,), optional=True, reaches="clip"),
)
_B_H = Slot("b_h", (BLOCKS,), optional=True, switches=("recurrent_bias",))
_PEEPHOLES = Axis("3", lambda layer, level: 3)  # the gates input, forget and output
_GATES = Slot("gates", (BLOCKS,))
_CHANNELS = Axis(
    "1 or G*O", lambda layer, level: layer.gate_width if layer.weight_scales == "channel" else 1
)
_QUANTISED = tuple(
    Slot(part.format(stem), (_CHANNELS,), needs=lambda layer, _: bool(layer.int8), type_field=kind)
    for stem in WEIGHTS
    for part, kind in ((SCALE, "data_type"), (ZERO_POINT, _MATRIX))
)

_CLASSIC = CellSpec(
    "",
    "",
    option_groups=("stacking", "projecting", "gated"),
    sequences=(_X,),
    parameters=(*_WEIGHTS, _B_H),
    states=(_H,),
    output=_H,
    equations=rnn,
    traces_ahead=(Slot("xw", (BLOCKS,), needs=_W_X.needs),),
    backward_traces=(Slot("dz", (BLOCKS,)),),
)

RNN_ACTIVATIONS = ("relu", "sigmoid", "tanh", "gelu_erf")
RNN = _CLASSIC._replace(
    name="rnn",
    title="a vanilla RNN",
    option_groups=("stacking", "projecting"),
    own={
        "activation": {
            "name": "nonlinearity-type",
            "type": choice(RNN_ACTIVATIONS, complaint="Unsupported nonlinearity"),
            "help": "",
            "default": "sigmoid",
            "plain": "tanh",  # which every runtime has
            "rivals": None,
        },
        "input_size": {"default": 1},
    },
    weights_on_request=True,
)

_LSTM = _CLASSIC._replace(
    name="lstm",
    title="an LSTM",
    equations=lstm,
    gates=("forget", "input", "cell", "output"),
    parameters=(
        *_CLASSIC.parameters,
        Slot("w_c", (_PEEPHOLES, UNPROJECTED), switches=("peepholes",)),
        Slot("w_p", (UNPROJECTED, UNITS), UNPROJECTED, switches=("projection_size",)),
        *_QUANTISED,
    ),
    states=(_H, _C),
    traces=(_GATES, _C),
    memory=Memory("b", "forget"),
)
LSTM = _LSTM._replace(by_int8={FULL: in_integers(_LSTM)})

GRU = _CLASSIC._replace(
    name="gru",
    title="a GRU",
    equations=gru,
    gates=("reset", "update", "cell"),
    sequences=(_X, Slot("attention", (), switches=("with_attention",), span=(0, 1))),
    parameters=(*_WEIGHTS, _B_H._replace(switches=("reset_after", *_B_H.switches)), *_QUANTISED),
    traces=(_GATES,),
    own={"int8": {"type": choice(tuple(QUANTISERS)), "help": DYNAMIC_INT8}},
    forms={"reset-after": {"reset_after": True}},  # runtimes tend to offer only one of the two
    memory=Memory("b", "update", lambda layer: 1 if layer.origin_mode else -1),
    seed=1002,
)
