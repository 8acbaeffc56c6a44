"""What --help lists for a cell. Its command still reads the rest, and says why it is idle."""

from collections.abc import Iterable, Iterator

from ..spec.case import DATA_SETS, VARIANTS, lacking_data
from ..spec.cells.declaration import Nature
from ..spec.layer import Layer, cell_of
from ..spec.options import Option

_NOT_IN_ATTENTION = (
    "accumulators-type",
    "activation-error",
    "available-memory-proportion",
    "steps-per-wu",
    "disable-wu-partial-interleaving",
)


def listed_flags(cell: str, flags: Iterable[Option]) -> Iterator[Option]:
    """Those that can matter, each with only the values that can."""
    layer = Layer(cell, phase="all", final_state_gradients=True, variable_time_steps=(1,))
    attends = cell_of(layer).has(Nature.KEY, layer)
    for flag in flags:
        if flag.name == "data-set":
            names = [name for name in DATA_SETS if name not in lacking_data(cell_of(layer))]
            yield flag._replace(type=flag.type._replace(metavar="|".join(names)))
        elif flag.name == "data-variant":
            names = [name for name, lack in VARIANTS.items() if not lack(layer)]
            yield flag._replace(help=f"Twist every data set: {', '.join(names)}.")
        elif not (attends and flag.name in _NOT_IN_ATTENTION):
            yield flag
