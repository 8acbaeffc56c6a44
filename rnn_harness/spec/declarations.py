"""How a function's kernel may be looser than its reference. The names are a Layer's."""

from dataclasses import dataclass
from typing import Any

from .layer import DATA_TYPES, Layer
from .options import option, options_of
from .values import choice, integer

_OF_LAYER = {each.field: each for each in options_of(Layer)}
AS_THE_DATA = "data"
_LONGEST_SCAN = 2**20  # steps; a scan may take a whole sequence at once


def _as_in_layer(field: str) -> Any:
    known = _OF_LAYER[field]
    return option(known.default, known.type, known.help)


@dataclass(frozen=True, slots=True)
class Declarations:
    # fmt: off
    operand_type: str | None = _as_in_layer("operand_type")
    state_type: str | None = option(None,
        choice((*DATA_TYPES, AS_THE_DATA), _OF_LAYER["state_type"].type.spellings),
        "Declare that the kernel keeps everything in this type, whatever the reference does.")
    activation_error: float = _as_in_layer("activation_error")
    flush_subnormals: bool = _as_in_layer("flush_subnormals")
    chunk_size: int = option(_OF_LAYER["chunk_size"].default, integer(1, _LONGEST_SCAN),
        _OF_LAYER["chunk_size"].help)
    # fmt: on

    def __post_init__(self) -> None:
        for each in options_of(Declarations):
            each.check(getattr(self, each.field))
