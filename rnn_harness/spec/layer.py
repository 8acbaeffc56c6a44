"""The description of a recurrent layer that every kernel receives. Each field is an option."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from itertools import permutations
from numbers import Integral, Real
from operator import index
from typing import Any

from ..reference.stepwise.int8 import QUANTISERS
from .cells import DEFAULT_CELL, cell_named, name_of
from .cells.attention import LINEAR_ATTENTION, UPDATE_RULES
from .cells.classic import DYNAMIC_INT8, RNN_ACTIVATIONS
from .cells.declaration import INPUTS, TYPED_STATES, CellSpec, Slot
from .cells.integer import FULL
from .errors import BadInput, refuse_first
from .lengths import RAGGED
from .options import (
    FORWARD_ONLY,
    NO_BUDGET,
    NO_WEIGHT_UPDATE,
    Effect,
    Option,
    option,
    options_of,
    when,
)
from .streams import OTHER_STREAMS, blocks_of
from .values import BOOLEAN, SWITCH, choice, integer, list_of, real, text, within

DATA_TYPES = ("half", "float", "bfloat16")
PHASES = ("fwd", "bwd", "wu", "all")
_DISTINCT = (*RNN_ACTIVATIONS, "hard_sigmoid", "gelu", "swish", "softmax", "identity")
ACTIVATIONS = (*_DISTINCT, "softmax_stable", "softmax_scaled")  # the same maths as softmax

MAX_SIZE = 2**24
MAX_ELEMENTS = 2**44

SIZE, EQUATIONS, TENSORS, PRECISION, DATA = Effect
_COUNT = integer(1, MAX_SIZE)
_ALIASES = dict.fromkeys(("float16", "fp16", "f16"), "half")
_ALIASES |= dict.fromkeys(("float32", "fp32", "f32", "single"), "float")
_ALIASES |= {"bf16": "bfloat16"}
_PHASE = choice(PHASES, {"forward": "fwd", "backward": "bwd"})
_TYPE = choice(DATA_TYPES, _ALIASES)
_ACTIVATION = choice(ACTIVATIONS, {"silu": "swish"}, complaint="Unsupported nonlinearity")
_FRACTION = real()._replace(expected="from 0 up to 1", allows=within(lambda x: 0 <= x < 1))
_SLOPE = real()._replace(expected="above 0, and at most 10", allows=within(lambda x: 0 < x <= 10))
_LIMITS = 0.75, 1.3  # of a clip in the suite. No binary type holds the second exactly
_CUTS = list_of(integer(0))._replace(
    expected="a list of block sizes such as 4,0,1, not all of them 0",
    allows=lambda sizes: all(map(integer(0).allows, sizes)) and (any(sizes) or not sizes),
)

_ATTENTION = LINEAR_ATTENTION.name  # a group of options, like "lstm" or "gated"

_NO_DECAY = when(lambda case: "gated" not in case.layer.update_rule, "this rule has no decay")
_HAS_TWO_BIASES = when(lambda case: case.layer.reset_after, "--reset-after true has b_h already")
_PACKED = when(lambda case: case.layer.packed, "packed sequences have no batch axis")
_NO_HARD_SIGMOID = when(
    lambda case: "hard_sigmoid" not in (case.layer.activation, case.layer.recurrent_activation),
    "no activation is hard_sigmoid",
)
_FORGET_COUPLED = when(lambda case: case.layer.coupled_gate == "forget", "that gate is coupled")
_NO_INT8 = when(lambda case: not case.layer.int8, "it is for --int8")
_SPARE_CUTS = when(
    lambda case: len(case.layer.cuts) > len(blocks_of(case.layer)),
    "the sequence ends before its last sizes",
)
_NO_OTHER_WEIGHTS = when(
    lambda case: case.layer.other_stream == "none" or not cell_of(case.layer).parameters,
    "it needs --other-stream, and a cell with weights",
)
_NO_EMPTY_ROW = when(lambda case: 0 not in case.layer.lengths, "no row has a length of 0")


class _Unstated(str):
    """A state type that nobody gave. In a user's cell it follows the data type, in copies too."""


_BY_DEFAULT = str(_Unstated("float"))  # another object than a caller's "float"


def _labelled(noun: str, *values: object) -> dict[str, object]:
    return {f"{noun}-{value}": value for value in values}


def _counts(noun: str, *edges: int) -> dict[str, Any]:
    """For a size: what it counts, and the edges that kernels have there."""
    return {"noun": noun, "tried": _labelled(noun, *edges)}


@dataclass(frozen=True, slots=True)
class Layer:
    """Public API. Fields are named after the flags, and choices are the flags' words.

    An empty `activation`, `cell_order` or `accumulators_type` becomes the default for the cell or
    the data type. Without input weights, `input_size` becomes the width of `x`. A `Cell` becomes
    its name, file.py:name, and its `state_type` is the data type unless one is given.
    """

    # The order is promised, so a new field goes last.
    # fmt: off
    cell: str = DEFAULT_CELL
    sequence_size: int = option(4, _COUNT, "Time steps, S.", SIZE,
        **_counts("steps", 1, 64, 65, 1025))
    batch_size: int = option(1, _COUNT, "Rows, B.", SIZE, **_counts("rows", 1, 32, 33))
    input_size: int = option(32, _COUNT, "Inputs, I.", SIZE, "stacking",
        **_counts("inputs", 64, 256, 257))
    output_size: int = option(32, _COUNT, "Outputs, O: the hidden size.", SIZE, "stacking",
        **_counts("units", 16, 64, 128, 129))
    data_type: str = option("half", _TYPE, "Or fp16, fp32, bf16.", TENSORS)
    partials_type: str = option("float", choice(("half", "float"), _ALIASES),
        "The type of a matmul's partial sums.", PRECISION)
    accumulators_type: str = option("", _TYPE, "The type in which weight gradients are summed "
        "over time. Default: the data type.", PRECISION, idle=NO_WEIGHT_UPDATE)
    rounding: str = option("nearest", choice(("nearest", "stochastic")),
        "What the device does, and what the budget allows.", PRECISION)
    phase: str = option("fwd", _PHASE, "bwd adds the input gradient to fwd; wu and all "
        "add the weight gradients too.", TENSORS)
    activation: str = option("", _ACTIVATION, "For the candidate and the cell state: "
        f"{', '.join(ACTIVATIONS)}.", EQUATIONS, "projecting", rivals=_DISTINCT,
        tried=_labelled("activation", *_DISTINCT))
    recurrent_activation: str = option("sigmoid", _ACTIVATION, "For the gates.", EQUATIONS, "gated",
        rivals=_DISTINCT, tried=_labelled("gates", *_DISTINCT), lenient=True)
    cell_order: tuple[str, ...] = option((), list_of(text("gate")),
        "The order of the gate blocks.", EQUATIONS, "gated",
        tried={"cell-order": lambda cell, *_: (*cell.gates[1:], cell.gates[0])})
    reset_after: bool = option(False, BOOLEAN,
        "Apply the reset gate after the matmul, which gets its own bias.", EQUATIONS, "gru")
    origin_mode: bool = option(True, BOOLEAN,
        "True: h = u*h + (1-u)*n. False swaps h and n.", EQUATIONS, "gru",
        tried={"swapped-update": False})
    with_attention: bool = option(False, BOOLEAN,
        "Scale the update gate by 1 - score.", TENSORS, "gru", tried={"attention": True})
    no_input_weights: bool = option(False, SWITCH,
        "x arrives already projected.", TENSORS, "projecting", tried={"projected-input": True},
        bypasses=True)
    omit: tuple[str, ...] = option((), text("NAME"),
        "Leave out a bias or an initial state, such as b or h0.", TENSORS, repeatable=True)
    variable_time_steps: tuple[int, ...] = option((), list_of(integer(0)),
        "One length for all rows, or one for each.", TENSORS, tried=RAGGED)
    with_real_time_steps: bool = option(False, BOOLEAN,
        "Draw each row's length at random.", TENSORS, "gru",
        tried={"drawn-lengths": True}, instead_of="variable_time_steps", lenient=True)
    packed: bool = option(False, SWITCH,
        "Sequences come concatenated, with offsets in place of lengths.", TENSORS,
        tried={"packed": True}, bypasses=True)
    reverse: bool = option(False, SWITCH,
        "Run each row's valid steps backwards.", EQUATIONS, "stacking", tried={"reverse": True})
    bidirectional: bool = option(False, SWITCH,
        "Run both directions, and join their outputs.", TENSORS, "stacking",
        tried={"bidirectional": True}, instead_of="reverse")
    num_layers: int = option(1, integer(1, 64), "Stacked layers.", TENSORS, "stacking",
        tried={"stacked": 2})
    output_all_sequence: bool = option(True, BOOLEAN,
        "False: only the last output.", TENSORS, "stacking", tried={"last-only": False}, hides=True)
    ignore_input_gradient: bool = option(False, SWITCH,
        "Compute no gradient for x.", TENSORS, "stacking", idle=FORWARD_ONLY,
        tried={"no-input-gradient": True}, hides=True)
    final_state_gradients: bool = option(False, SWITCH,
        "Also send gradients in at the final states.", TENSORS, idle=FORWARD_ONLY,
        tried={"final-gradients": True})
    legacy_bwd_api: bool = option(False, BOOLEAN, "In poplibs data, drop the gradient of the "
        "final h.", DATA, "lstm", idle=FORWARD_ONLY, lenient=True)
    flush_subnormals: bool = option(False, SWITCH,
        "Declare that the kernel flushes subnormal numbers to zero.", PRECISION, idle=NO_BUDGET)
    operand_type: str | None = option(None, choice(("tf32", "bfloat16"), _ALIASES),
        "Declare that the kernel narrows its matmul operands.", PRECISION, idle=NO_BUDGET)
    activation_error: float = option(0.0, _FRACTION, "Declare the largest absolute error of the "
        "kernel's activations.", PRECISION, idle=NO_BUDGET)
    peepholes: bool = option(False, SWITCH, "The gates also see the cell state, through w_c.",
        TENSORS, "lstm", opt_in=True, tried={"peepholes": True})
    # Beside the plain 9 units, the suite's projections are narrower, square and wider.
    projection_size: int = option(0, integer(0, MAX_SIZE), "Project h to this width, P, by w_p.",
        TENSORS, "lstm", opt_in=True, noun="projected units",
        tried=_labelled("projection-size", 5, 9, 32))
    clip: float = option(0.0, real(), "Clip every pre-activation to ±X.", EQUATIONS, "projecting",
        opt_in=True, tried=_labelled("clip", *_LIMITS))
    cell_clip: float = option(0.0, real(), "Clip the stored cell state to ±X.", EQUATIONS, "lstm",
        opt_in=True, tried=_labelled("cell-clip", *_LIMITS))
    coupled_gate: str | None = option(None, choice(("forget", "input")),
        "This gate is 1 minus the other. Its weights go unused.", EQUATIONS, "lstm", opt_in=True,
        tried=_labelled("coupled-gate", "forget", "input"))
    forget_bias: float = option(0.0, real(-1000, 1000), "Add this to the forget gate's "
        "pre-activation.", EQUATIONS, "lstm", idle=_FORGET_COUPLED, opt_in=True,
        tried=_labelled("forget-bias", 1, 0.6), rivals=(1.0,))
    recurrent_bias: bool = option(False, SWITCH, "Add a second bias, b_h.", TENSORS, "projecting",
        idle=_HAS_TWO_BIASES, opt_in=True, tried={"recurrent-bias": True})
    batch_first: bool = option(False, SWITCH, "Sequences are (B, S, ...). States are unchanged.",
        TENSORS, idle=_PACKED, opt_in=True, tried={"batch-first": True})
    hard_sigmoid_slope: float = option(0.2, _SLOPE, "Keras 3 has 1/6.", EQUATIONS, "gated",
        idle=_NO_HARD_SIGMOID, opt_in=True, tried_with={"recurrent_activation": "hard_sigmoid"},
        tried={"hard-sigmoid-slope-sixth": 1 / 6, "hard-sigmoid-slope-0.25": 0.25},
        rivals=(1 / 6,))
    empty_rows: str = option("keep", choice(("keep", "zero")), "Declare the final state of a row "
        "of length 0: its initial state, or zero.", EQUATIONS, idle=_NO_EMPTY_ROW, declares=True)
    update_rule: str = option("gated_delta", choice(UPDATE_RULES), "gated decays the state by "
        "exp(g); delta writes only what the state gets wrong, at the rate beta.", TENSORS,
        _ATTENTION)
    decay: str = option("head", choice(("head", "key")), "One g for each head, or for each "
        "element of a key.", TENSORS, _ATTENTION, idle=_NO_DECAY)
    heads: int = option(2, _COUNT, "Key heads.", SIZE, _ATTENTION, **_counts("heads", 1, 3))
    value_heads: int = option(0, integer(0, MAX_SIZE), "A multiple of --heads, which is the "
        "default.", SIZE, _ATTENTION, noun="value heads", tried=_labelled("value-heads", 4, 6),
        instead_of="heads", multiple_of="heads")
    query_heads: int = option(0, integer(0, MAX_SIZE), "Likewise. At most one of the two is "
        "larger.", SIZE, _ATTENTION, noun="query heads", tried=_labelled("query-heads", 4, 6),
        instead_of="heads", multiple_of="heads")
    key_size: int = option(32, _COUNT, "K.", SIZE, _ATTENTION, noun="key elements",
        tried=_labelled("keys", 64, 100, 128))
    value_size: int = option(32, _COUNT, "V.", SIZE, _ATTENTION, noun="value elements",
        tried=_labelled("values", 64, 100, 128))
    state_type: str = option(_BY_DEFAULT, _TYPE, "Declare the type in which the state is "
        "kept. s0 and ds_last have it.", TENSORS, TYPED_STATES, declares=True)
    chunk_size: int = option(64, integer(1, 1024), "Declare the most steps that the kernel takes "
        "at once.", PRECISION, _ATTENTION, idle=NO_BUDGET, declares=True)
    int8: str | None = option(None, choice((*QUANTISERS, FULL)), f"{DYNAMIC_INT8} With {FULL}, an "
        "LSTM is integer throughout, as in TFLite.", TENSORS, "gated", declares=True)
    weight_type: str = option("int8", choice(("int8", "uint8")), "Of the weights and their zero "
        "points, with --int8.", TENSORS, "gated", idle=_NO_INT8)
    weight_scales: str = option("tensor", choice(("tensor", "channel")), "With --int8: one scale "
        "for each matrix, or for each of its columns.", TENSORS, "gated", idle=_NO_INT8)
    reduce_range: bool = option(False, SWITCH, "With --int8: draw weights of 7 bits.", DATA,
        "gated", idle=_NO_INT8)
    range_rows: int = option(0, integer(0, MAX_SIZE), "With --int8: declare how many rows share "
        "the range of h. Default: all.", PRECISION, "gated", idle=_NO_INT8)
    cuts: tuple[int, ...] = option((), _CUTS, "For a stream_kernel: the steps in each block, the "
        "last size repeating. Default 2,1,S-4,1.", DATA, idle=_SPARE_CUTS)
    other_stream: str = option("none", choice(OTHER_STREAMS), "For a stream_kernel: run a second "
        "stream first and close it, or feed an older or a newer one in turns.", DATA)
    same_weights: bool = option(False, SWITCH, "The other stream has the same weights.", DATA,
        idle=_NO_OTHER_WEIGHTS)
    # fmt: on

    def __post_init__(self) -> None:
        object.__setattr__(self, "cell", name_of(self.cell))
        own = layer_options(self.cell)
        for field in fields(self):
            value = getattr(self, field.name)
            if value is field.default and value not in ("", ()):
                continue  # as most are, and a suite makes thousands of layers
            if field.type is int and isinstance(value, Integral):
                value = int(value)  # numpy's scalars become Python's
            elif field.type is float and isinstance(value, Real) and not isinstance(value, int):
                value = float(value)
            elif field.type is bool and value in (True, False):
                value = bool(value)
            elif field.default == ():
                value = tuple(value)
            if field.default in ("", ()) and not value:
                value = own[field.name].default if field.name in own else field.default
            object.__setattr__(self, field.name, value)
        self._fill_in()
        self._check_values(own)
        self._check_sizes()
        self._check_combinations()
        if self.num_layers > 1:
            self._check_stack()
        if self.no_input_weights:
            object.__setattr__(self, "input_size", self.gate_width)
        vet_step(self)

    @property
    def gate_width(self) -> int:
        """G·O: the width of all gate blocks side by side."""
        return max(1, len(self.cell_order)) * self.output_size

    @property
    def _matrix_type(self) -> str:
        return self.weight_type if self.int8 else self.data_type

    @property
    def _output_width(self) -> int:
        """The width of one direction's output, at any level."""
        return cell_of(self).output.axes[-1].size(self, 0)

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def states(self) -> tuple[str, ...]:
        return tuple(slot.stem for slot in cell_of(self).states)

    @property
    def has_lengths(self) -> bool:
        return bool(self.variable_time_steps) or self.with_real_time_steps

    @property
    def lengths(self) -> tuple[int, ...]:
        """Each row's length as the flags give it: full, if it is absent or drawn at random."""
        given = self.variable_time_steps or (self.sequence_size,)
        lengths = tuple(min(length, self.sequence_size) for length in given)
        return lengths * self.batch_size if len(lengths) == 1 else lengths

    def _fill_in(self) -> None:
        filled: dict[str, Any] = {
            "accumulators_type": self.accumulators_type or self.data_type,
            "omit": tuple(sorted(set(self.omit))),
            "variable_time_steps": tuple(map(index, self.variable_time_steps)),
            "cuts": tuple(map(index, self.cuts)),
        }
        given = self.state_type
        unstated = not given or given is _BY_DEFAULT or isinstance(given, _Unstated)
        if unstated and cell_of(self).outline:
            filled["state_type"] = _Unstated(self.data_type)
        for name, size in layer_options(self.cell, SIZE).items():
            if size.multiple_of and not getattr(self, name):
                filled[name] = getattr(self, size.multiple_of)
        if self.partials_type == "half" and self.data_type != "half":  # as in poplibs
            filled["partials_type"] = "float"
        for name, value in filled.items():
            object.__setattr__(self, name, value)

    def _check_values(self, own: Mapping[str, Option]) -> None:
        for each in options_of(Layer):
            value = getattr(self, name := each.field)
            if name in own or (each.lenient and not cell_of(self).outline):
                own.get(name, each).check(value)
            elif value != each.default:
                raise BadInput(f"--{each.name} is not an option of the {self.cell}; drop it")
        present = omittable(self)
        for name in set(self.omit).difference(present):
            choices = f"one of {', '.join(present)}" if present else "dropped for this cell"
            raise BadInput(f"--omit must be {choices}, not {name!r}")

    def _check_sizes(self) -> None:
        cell, rows = cell_of(self), self.batch_size
        step = [*cell.sequences, *cell.backward_traces, cell.output]
        counts = [(cell.parameters, 1), (cell.states, rows), (step, self.sequence_size * rows)]
        largest = max(
            copies * math.prod(axis.size(self, 0) for axis in slot.axes)
            for slots, copies in counts
            for slot in slots
            if slot.when(self)
        )
        if largest > MAX_ELEMENTS:
            *sizes, last = (f"--{each.name}" for each in layer_options(self.cell, SIZE).values())
            raise BadInput(
                f"a tensor would have {largest:.3g} elements, and the limit is {MAX_ELEMENTS:.3g}; "
                f"lower {', '.join(sizes)} or {last}"
            )
        if len(self.variable_time_steps) not in (0, 1, self.batch_size):
            raise BadInput(
                f"--variable-time-steps has {len(self.variable_time_steps)} lengths; give one, "
                f"or one for each of the {self.batch_size} rows of --batch-size"
            )

    def _check_stack(self) -> None:
        """The levels share one array for each state, and each further input."""
        cell = cell_of(self)
        for slot in (*cell.states, *cell.sequences[1:], cell.output):
            if any(axis.size(self, 0) != axis.size(self, 1) for axis in slot.axes):
                raise BadInput(
                    f"the shape of {slot.stem} depends on I, which is {self.input_size} in the "
                    f"first layer and {self.directions * self._output_width} in the next; "
                    "change the sizes, or drop --num-layers or --bidirectional"
                )

    def _check_combinations(self) -> None:
        conflicts = {
            "--reverse and --bidirectional exclude each other; drop one": (
                self.reverse and self.bidirectional
            ),
            "--with-real-time-steps and --variable-time-steps exclude each other; drop one": (
                self.with_real_time_steps and bool(self.variable_time_steps)
            ),
            "--with-real-time-steps needs --output-all-sequence true; use --variable-time-steps": (
                self.with_real_time_steps and not self.output_all_sequence
            ),
            "--value-heads and --query-heads must be multiples of --heads": (
                self.value_heads % self.heads or self.query_heads % self.heads
            ),
            "only one of --value-heads and --query-heads can be above --heads; drop one": (
                min(self.value_heads, self.query_heads) > self.heads
            ),
            "--packed has no rows when every length is 0; change --variable-time-steps": (
                self.packed and max(self.variable_time_steps, default=1) == 0
            ),
        }
        refuse_first(conflicts)


INT8_FIELDS = ("int8", *(each.field for each in options_of(Layer) if each.idle is _NO_INT8))


def cell_of(layer: Layer) -> CellSpec:
    return cell_named(layer.cell, layer.int8)


def vet_step(layer: Layer, rows: int = 0) -> None:
    """Refuses a user's step that cannot run at each level's sizes, or on this many rows."""
    if cell_of(layer).outline:
        from .own_cells.registry import vet  # our own cells need not pay for the import

        for level in range(min(layer.num_layers, 2)):
            vet(layer.cell, INPUTS.size(layer, level), layer.output_size, rows)


def _optional_inputs(cell: CellSpec) -> dict[str, Slot]:
    parameters = {slot.stem: slot for slot in cell.parameters if slot.optional}
    return parameters | {f"{slot.stem}0": slot for slot in cell.states if slot.optional}


def omittable(layer: Layer) -> list[str]:
    return [name for name, slot in _optional_inputs(cell_of(layer)).items() if slot.when(layer)]


@cache
def layer_options(cell_name: str, *effects: Effect) -> Mapping[str, Option]:
    """The cell's own record of its options, by field: all, or those with one of these effects."""
    cell = cell_named(cell_name)
    orders = tuple(permutations(cell.gates))
    order = list_of(text("gate"))._replace(
        expected=f"a list that names each gate once: {', '.join(cell.gates)}",
        allows=lambda gates: not gates or gates in orders,
        values=orders,
    )
    derived: Mapping[str, Mapping[str, object]] = {
        # Any name parses, as --load may bring another cell than the command's.
        "omit": {"type": text("NAME")._replace(values=tuple(_optional_inputs(cell)))},
        "cell_order": {"type": order, "default": cell.gates},
        "activation": {"default": "tanh"},
    }
    sizes_first = sorted(
        options_of(Layer), key=lambda o: o.effect is not SIZE and o.name != "phase"
    )
    return {
        each.field: each._replace(**{**derived.get(each.field, {}), **cell.own.get(each.field, {})})
        for each in sizes_first
        if cell.belongs_to(each.of) and each.field not in cell.lacks
        if not effects or each.effect in effects
    }
