"""The fully integer LSTM: what --int8 full makes of the LSTM's tensors."""

import numpy as np

from ...reference.integer.lstm import CELL_EXPONENTS, IntegerLstm
from .declaration import Axis, CellSpec, Family, Slot, Valid

FULL = "full"
_ONE, _GATES = Axis("1", lambda layer, level: 1), Axis("G", lambda layer, level: 4)
_TYPES = {"b": "int32", "c": "int16", "w_c": "int16"}
_TYPES |= dict.fromkeys(("x", "h", "w_x", "w_h", "w_p"), "int8")

# Within this range, no product of scales overflows or vanishes in float32.
_SCALE = Valid("from 1e-18 to 1e18", lambda values: (values >= 1e-18) & (values <= 1e18))
_ZERO_POINT = Valid("from -128 to 127", lambda values: np.isin(values, range(-128, 128)))
_CELL_SCALE = Valid(
    f"a power of two from 2^{CELL_EXPONENTS[0]} to 2^{CELL_EXPONENTS[-1]}",
    lambda values: np.isin(values, np.ldexp(1.0, CELL_EXPONENTS)),
)


def _scale(stem: str, axis: Axis = _ONE, switches: tuple[str, ...] = ()) -> Slot:
    valid = _CELL_SCALE if stem == "c" else _SCALE
    return Slot(f"{stem}_scale", (axis,), switches=switches, valid=valid)


def _affine(stem: str, switches: tuple[str, ...] = ()) -> tuple[Slot, Slot]:
    scale = _scale(stem, _ONE, switches)
    return scale, scale._replace(stem=f"{stem}_zero_point", integer="int32", valid=_ZERO_POINT)


def in_integers(lstm: CellSpec) -> CellSpec:
    slots = (*lstm.sequences, *lstm.parameters, *lstm.states)
    own = {s.stem: s._replace(integer=_TYPES[s.stem]) for s in slots if s.stem in _TYPES}
    w_c, w_p = own["w_c"], own["w_p"]
    return lstm._replace(
        title="a fully integer LSTM",
        family=Family.INTEGER,
        equations=IntegerLstm,
        sequences=(own["x"],),
        parameters=(
            *(own[stem] for stem in ("w_x", "w_h", "b", "w_c", "w_p")),
            *(_scale(stem, _GATES) for stem in ("w_x", "w_h")),
            *(*_affine("x"), *_affine("h"), _scale("c")),
            _scale("w_c", w_c.axes[0], w_c.switches),
            *(_scale("w_p", _ONE, w_p.switches), *_affine("hidden", w_p.switches)),
        ),
        states=(own["h"], own["c"]),
        output=own["h"],
        traces_ahead=(),
        traces=(own["c"],),
        data_sets=("extreme", "scaled"),
    )
