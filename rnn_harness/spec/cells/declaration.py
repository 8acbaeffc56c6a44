"""How a cell is declared. Data, loading, suites and diagnosis read this, and never ask its name."""

import enum
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ...reference.interface import Reference
    from ...reference.tape import tape
    from ..layer import Layer
    from ..own_cells.outline import Outline


class Axis(NamedTuple):
    symbol: str
    size: Callable[["Layer", int], int]  # at a level of the stack


UNITS = Axis("O", lambda layer, level: layer.projection_size or layer.output_size)  # those of h
UNPROJECTED = Axis("O", lambda layer, level: layer.output_size)  # of a gate, and of an LSTM's c
INPUTS = Axis(
    "I", lambda layer, level: layer.directions * layer._output_width if level else layer.input_size
)
BLOCKS = Axis("G*O", lambda layer, level: layer.gate_width)  # the gates' blocks, side by side
TYPED_STATES = "typed states"  # the option group of the cells that take --state-type


class Family(enum.Enum):
    """Cells that share a kind of reference, and so their suite's cases and their usual mistakes.

    A package that treats the families differently has one table, with an entry for each.
    """

    STEPWISE = enum.auto()  # any cell that is declared by its step
    ATTENTION = enum.auto()
    INTEGER = enum.auto()  # the LSTM under --int8 full


class Nature(enum.Enum):
    """The part that a sequence plays in linear attention, which decides how it is drawn."""

    QUERY = enum.auto()
    KEY = enum.auto()  # of unit length
    VALUE = enum.auto()
    DECAY = enum.auto()  # a logarithm
    RATE = enum.auto()  # of writing


class Valid(NamedTuple):
    """The values that a tensor can have."""

    expected: str
    test: Callable[[Any], Any]  # of an array, element by element


class Slot(NamedTuple):
    """A tensor as one step of one row sees it. tensors.py adds time, rows, levels and gradients."""

    stem: str
    axes: tuple[Axis, ...]
    fan_in: Axis | None = None  # for a weight: the axis that its product sums over
    optional: bool = False  # --omit can leave it out
    switches: tuple[str, ...] = ()  # it exists only if one of these options is set
    needs: Callable[["Layer", int], bool] = lambda layer, level: True  # any other condition
    span: tuple[float, float] | None = None  # of its values, if they are not centred on zero
    reaches: str = ""  # the option for a clip, which its drawn values are to reach
    nature: Nature | None = None  # a kernel must return the gradient of a sequence that has one
    extreme: bool = False  # the data set `extreme` strains it, in place of the first sequence
    type_field: str = "data_type"  # the option that gives its type
    integer: str = ""  # its type instead, if that is always this integer type
    valid: Valid | None = None

    def when(self, layer: "Layer", level: int = 0) -> bool:
        switched_on = not self.switches or any(getattr(layer, each) for each in self.switches)
        return switched_on and self.needs(layer, level)


class Memory(NamedTuple):
    """Raising this gate's bias makes the cell keep its state; or lowering it, if `sign` is -1."""

    bias: str
    gate: str
    sign: Callable[["Layer"], int] = lambda layer: 1


class CellSpec(NamedTuple):
    name: str
    title: str
    option_groups: tuple[str, ...]  # it has the options of these, and those of its own name
    sequences: tuple[Slot, ...]  # inputs at each step. In a stack, the output feeds the first
    parameters: tuple[Slot, ...]
    states: tuple[Slot, ...]
    output: Slot  # at each step; it may be one of the states
    equations: Callable[..., "tape.Step | Reference"]  # from the options that decide the maths
    family: Family = Family.STEPWISE
    gates: tuple[str, ...] = ()
    # Optional looks inside, in the order of computation.
    traces_ahead: tuple[Slot, ...] = ()  # which need no state, so come before the first step
    traces: tuple[Slot, ...] = ()
    backward_traces: tuple[Slot, ...] = ()
    own: Mapping[str, Mapping[str, Any]] = {}  # by field: changes to Layer's option for this cell
    forms: Mapping[str, Mapping[str, Any]] = {}  # settings that a suite treats as further cells
    # By data variant, where this cell answers otherwise than case.py: what a layer lacks for it.
    variant_needs: Mapping[str, Callable[["Layer"], str]] = {}
    unlisted: tuple[str, ...] = ()  # fields of flags that never matter to it, so --help omits them
    widths: tuple[str, ...] = ("output_size",)  # the sizes to lower for a fit, the main one last
    memory: Memory | None = None
    data_sets: tuple[str, ...] = ()  # if it has only these; a case then runs them all by default
    by_int8: Mapping[str, "CellSpec"] = {}  # what a value of --int8 declares in its place
    seed: int = 5489  # of its data; std::mt19937's default
    weights_on_request: bool = False  # its command has input weights in phase fwd only if asked
    restarts: bool = True  # the reference can go on from what the kernel shows of each step
    opt_in: bool = False  # kernels may predate it, so a suite has it only if --cell names it
    lacks: tuple[str, ...] = ()  # fields of Layer that its option groups have, and it has not
    # About how many values one step of one row computes, to estimate the host's memory.
    width: Callable[["Layer"], int] = lambda layer: layer.gate_width + layer.output_size
    # The settings that arrays of these shapes imply, if the axes I and O do not say it all.
    settings_from: Callable[[Mapping[str, tuple[int, ...]]], dict[str, Any]] | None = None
    outline: "Outline | None" = None  # only a user's cell has one
    file: str = ""  # the file that was imported for a user's cell

    def belongs_to(self, group: str) -> bool:
        return group in ("every", self.name, *self.option_groups)

    @property
    def all_traces(self) -> tuple[Slot, ...]:
        return *self.traces_ahead, *self.traces, *self.backward_traces

    def weights_from(self, axis: Axis) -> list[str]:
        """The stems of the matrices that multiply the input (INPUTS), or a state (UNITS)."""
        return [slot.stem for slot in self.parameters if slot.fan_in is axis]
