"""Which flags and values the help lists for a cell. The others are still accepted."""

from collections.abc import Collection, Iterable, Iterator

from ..spec.case import VARIANTS, DeviceOptions, lacking_data
from ..spec.cells import is_users
from ..spec.layer import cell_of
from ..spec.options import Option, options_of
from ..spec.own_cells.widths import sample_layer

Refused = Collection[str | tuple[str, str]]  # fields, and fields with one value, or TWICE
TWICE = "a second time"

_DEVICE_ONLY = (*(o.field for o in options_of(DeviceOptions)), "largest", "profile", "profile_dir")


def listed_flags(cell: str, flags: Iterable[Option], refused: Refused = ()) -> Iterator[Option]:
    """The flags that can matter to a cell, each with only the values that can."""
    gradients = "final_state_gradients" not in refused
    layer = sample_layer(
        cell, phase="all", final_state_gradients=gradients, variable_time_steps=(1,)
    )
    hidden = {
        *refused,
        *cell_of(layer).unlisted,
        *(_DEVICE_ONLY if is_users(cell) else ()),
        *(("data_set", name) for name in lacking_data(cell_of(layer))),
        *(("data_variant", name) for name, lack in VARIANTS.items() if lack(layer)),
    }
    for each in (each for each in flags if each.field not in hidden):
        flag = each._replace(repeatable=False) if (each.field, TWICE) in hidden else each
        values = [value for value in flag.type.values if (flag.field, value) not in hidden]
        if flag.field == "data_variant":
            yield flag._replace(help=f"Twist every data set: {', '.join(values)}.")
        elif len(values) < len(flag.type.values):
            yield flag._replace(type=flag.type._replace(metavar="|".join(values)))
        else:
            yield flag
