"""Every tensor of a layer, derived from its cell. Names are spelt and parsed here alone."""

import enum
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .cells.declaration import CellSpec, Slot
from .layer import Layer, cell_of

Array = NDArray[Any]
Arrays = dict[str, Array]
Shape = tuple[int, ...]


class Role(enum.Enum):
    """The part that a tensor plays. Each value starts with the pattern of its name."""

    SEQUENCE = "{}", "an input at each step"
    PARAMETER = "{}", "a weight or a bias"
    INITIAL = "{}0", "a state before the first step"
    FINAL = "{}_last", "a state after the last step"
    OUTPUT = "{}", "the result at each step"
    TRACE = "{}", "an optional look inside the layer, whose padding means nothing"

    def stem(self, slot: Slot, gradient: bool = False) -> str:
        if gradient and self is Role.OUTPUT:
            return "dy"
        stem = self.value[0].format(slot.stem)
        return f"d{stem}" if gradient and self is not Role.TRACE else stem

    def stems(self, cell: CellSpec, gradient: bool = False) -> list[str]:
        """The stem of each tensor that some layer of the cell has in this role."""
        slots = {
            Role.SEQUENCE: cell.sequences,
            Role.PARAMETER: cell.parameters,
            Role.INITIAL: cell.states,
            Role.FINAL: cell.states,
            Role.OUTPUT: (cell.output,),
            Role.TRACE: cell.all_traces,
        }
        return [self.stem(slot, gradient) for slot in slots[self]]


class Tensor(NamedTuple):
    slot: Slot
    role: Role
    shape: Shape  # of a sequence, in padded form
    level: int = 0  # in the stack
    reverse: bool = False  # it is the second direction's
    suffix: str = ""  # spells the level and the direction
    backward: bool = False  # it is the gradient of that role
    required: bool = False  # a kernel must return it
    stage: int = 0  # in the order of computation; those of one stage advance step by step together

    @property
    def stem(self) -> str:
        return self.role.stem(self.slot, self.backward)

    @property
    def name(self) -> str:
        return self.stem + self.suffix

    @property
    def per_step(self) -> bool:
        return self.role in (Role.SEQUENCE, Role.OUTPUT, Role.TRACE)

    @property
    def trace(self) -> bool:
        return self.role is Role.TRACE

    @property
    def fan_in(self) -> int | None:
        return self.shape[self.slot.axes.index(self.slot.fan_in)] if self.slot.fan_in else None

    @property
    def row_axis(self) -> int:
        """The batch axis, counted from the end to suit stacked states. A parameter has none."""
        return -1 - len(self.slot.axes)

    @property
    def row_shape(self) -> Shape:
        """The axes after the batch axis."""
        return self.shape[len(self.shape) - len(self.slot.axes) :]

    @property
    def matrix(self) -> bool:
        """Whether it is a weight as `x @ w` takes it: its product sums over its rows."""
        return len(self.shape) == 2 and self.slot.axes[:1] == (self.slot.fan_in,)


class Name(NamedTuple):
    stem: str
    level: int | None = None  # None if the name does not say
    reverse: bool = False

    @classmethod
    def parse(cls, name: str) -> "Name":
        match = re.fullmatch(r"(.*?)(?:_l([0-9]{1,9}))?(_reverse)?", name, re.DOTALL)
        assert match
        return cls(match[1], int(match[2]) if match[2] else None, bool(match[3]))

    def __str__(self) -> str:
        level = "" if self.level is None else f"_l{self.level}"
        return self.stem + level + ("_reverse" if self.reverse else "")


def suffixes(layer: Layer) -> tuple[tuple[str, ...], ...]:
    """What each level and direction adds to its parameters' names."""
    sides = (False, True)[: layer.directions]
    levels = range(layer.num_layers)
    return tuple(tuple(str(Name("", level or None, side)) for side in sides) for level in levels)


def trace_suffixes(layer: Layer) -> tuple[str, ...]:
    """What each level adds to its traces' names. The top level adds nothing."""
    return (*(str(Name("", level)) for level in range(layer.num_layers - 1)), "")


def type_of(layer: Layer, tensor: Tensor) -> str:
    """A tensor's type. A sequence has the data type, even if it is also a state."""
    field = "data_type" if tensor.per_step else tensor.slot.type_field
    return tensor.slot.integer or str(getattr(layer, field))


def slot_shape(layer: Layer, slot: Slot, level: int = 0) -> Shape:
    return tuple(axis.size(layer, level) for axis in slot.axes)


def _tensor(layer: Layer, slot: Slot, role: Role, level: int = 0, **traits: Any) -> Tensor:
    shape = slot_shape(layer, slot, level)
    if role in (Role.INITIAL, Role.FINAL):
        count = layer.num_layers * layer.directions
        shape = (count, layer.batch_size, *shape) if count > 1 else (layer.batch_size, *shape)
    elif role is not Role.PARAMETER:
        if role is not Role.SEQUENCE:  # the directions lie side by side
            shape = (*shape[:-1], layer.directions * shape[-1])
        shape = (layer.sequence_size, layer.batch_size, *shape)
    return Tensor(slot, role, shape, level, **traits)


def _parameters(layer: Layer, **traits: Any) -> Iterator[Tensor]:
    for level, sides in enumerate(suffixes(layer)):
        for side, suffix in enumerate(sides):
            traits |= {"suffix": suffix, "reverse": side > 0}
            for slot in cell_of(layer).parameters:
                if slot.when(layer, level) and slot.stem not in layer.omit:
                    yield _tensor(layer, slot, Role.PARAMETER, level, **traits)


def _inputs(layer: Layer) -> Iterator[Tensor]:
    cell = cell_of(layer)
    first, *others = (_tensor(layer, s, Role.SEQUENCE) for s in cell.sequences if s.when(layer))
    initial = (_tensor(layer, slot, Role.INITIAL) for slot in cell.states)
    yield from (first, *_parameters(layer), *(t for t in initial if t.name not in layer.omit))
    yield from others
    if layer.phase != "fwd":
        if layer.output_all_sequence:
            yield _tensor(layer, cell.output, Role.OUTPUT, backward=True)
        yield from (_tensor(layer, slot, Role.FINAL, backward=True) for slot in cell.states)


def _stages(layer: Layer) -> Iterator[list[Tensor]]:
    cell, levels = cell_of(layer), list(enumerate(trace_suffixes(layer)))

    def traces(slots: tuple[Slot, ...], level: int, suffix: str, **traits: bool) -> list[Tensor]:
        present = (slot for slot in slots if slot.when(layer, level))
        return [_tensor(layer, s, Role.TRACE, level, suffix=suffix, **traits) for s in present]

    for level, suffix in levels:
        yield traces(cell.traces_ahead, level, suffix)
        step = traces((*cell.traces, cell.output), level, suffix)
        if layer.output_all_sequence and not suffix:
            step[-1] = step[-1]._replace(role=Role.OUTPUT, required=True)
        yield step
    for slot in cell.states:
        only_result = slot is cell.states[0] and not layer.output_all_sequence
        yield [_tensor(layer, slot, Role.FINAL, required=only_result)]
    if layer.phase == "fwd":
        return
    for level, suffix in reversed(levels):
        yield traces(cell.backward_traces, level, suffix, backward=True)
    required = [slot for slot in cell.sequences if slot is cell.sequences[0] or slot.nature]
    for slot in [s for s in reversed(cell.sequences) if s not in required] + required:
        if slot.when(layer) and not (slot is cell.sequences[0] and layer.ignore_input_gradient):
            yield [_tensor(layer, slot, Role.SEQUENCE, backward=True, required=slot in required)]
    for slot in cell.states:
        in_place_of_dx = slot is cell.states[0] and layer.ignore_input_gradient
        yield [_tensor(layer, slot, Role.INITIAL, backward=True, required=in_place_of_dx)]
    if layer.phase != "bwd":
        yield from ([each] for each in _parameters(layer, backward=True, required=True))


@lru_cache(maxsize=16)
def inputs_of(layer: Layer) -> Mapping[str, Tensor]:
    """Every floating-point input that the layer can take, in the order in which they are drawn."""
    return {tensor.name: tensor for tensor in _inputs(layer)}


@lru_cache(maxsize=16)
def outputs_of(layer: Layer) -> Mapping[str, Tensor]:
    """Every output that can be judged, in the order of computation."""
    stages = enumerate(_stages(layer))
    return {t.name: t._replace(stage=stage) for stage, tensors in stages for t in tensors}


def tensors_of(layer: Layer) -> Mapping[str, Tensor]:
    return {**inputs_of(layer), **outputs_of(layer)}


def having(layer: Layer, role: Role, backward: bool = False) -> dict[str, Tensor]:
    """The tensors in one role, or their gradients."""
    return {n: t for n, t in tensors_of(layer).items() if (t.role, t.backward) == (role, backward)}


def could_be_output(cell: CellSpec, name: str) -> bool:
    """Whether some layer of the cell has this output, which a kernel may return unasked."""
    stem, level, reverse = Name.parse(name)
    stems = Role.PARAMETER.stems(cell, True)
    if not reverse:
        stems += Role.TRACE.stems(cell) + Role.OUTPUT.stems(cell)
    if level is None and not reverse:
        stems += Role.FINAL.stems(cell)
        stems += Role.SEQUENCE.stems(cell, True) + Role.INITIAL.stems(cell, True)
    return stem in stems
