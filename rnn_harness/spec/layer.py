"""The description of a recurrent layer that every kernel receives."""

import math
from dataclasses import dataclass, fields
from numbers import Integral
from operator import index

from .errors import BadInput

GATES: dict[str, tuple[str, ...]] = {
    "rnn": (),
    "lstm": ("forget", "input", "cell", "output"),
    "gru": ("reset", "update", "cell"),
}
DATA_TYPES = ("half", "float", "bfloat16")
PHASES = ("fwd", "bwd", "wu", "all")
RNN_ACTIVATIONS = ("relu", "sigmoid", "tanh", "gelu_erf")
ACTIVATIONS = (
    *RNN_ACTIVATIONS,
    *("hard_sigmoid", "gelu", "swish", "softmax", "softmax_stable", "softmax_scaled", "identity"),
)
OMITTABLE = ("b", "b_h", "h0", "c0")
OPERAND_TYPES = ("tf32", "bfloat16")

MAX_SIZE = 2**24
MAX_LAYERS = 64
MAX_ELEMENTS = 2**44


@dataclass(frozen=True, slots=True)
class Layer:
    """Public API. Fields are named after the flags, and choices are the flags' words.

    An empty `activation`, `cell_order` or `accumulators_type` becomes the default for the cell or
    the data type. Without input weights, `input_size` becomes the width of `x`.
    """

    cell: str = "rnn"
    sequence_size: int = 4
    batch_size: int = 1
    input_size: int = 32
    output_size: int = 32
    data_type: str = "half"
    partials_type: str = "float"
    accumulators_type: str = ""
    rounding: str = "nearest"
    phase: str = "fwd"
    activation: str = ""
    recurrent_activation: str = "sigmoid"
    cell_order: tuple[str, ...] = ()
    reset_after: bool = False
    origin_mode: bool = True
    with_attention: bool = False
    no_input_weights: bool = False
    omit: tuple[str, ...] = ()
    variable_time_steps: tuple[int, ...] = ()
    with_real_time_steps: bool = False
    packed: bool = False
    reverse: bool = False
    bidirectional: bool = False
    num_layers: int = 1
    output_all_sequence: bool = True
    ignore_input_gradient: bool = False
    final_state_gradients: bool = False
    legacy_bwd_api: bool = False
    flush_subnormals: bool = False
    operand_type: str | None = None
    activation_error: float = 0.0

    def __post_init__(self) -> None:
        _one_of("cell", self.cell, tuple(GATES))
        filled: dict[str, object] = {
            "activation": self.activation or ("sigmoid" if self.cell == "rnn" else "tanh"),
            "cell_order": tuple(self.cell_order) or GATES[self.cell],
            "accumulators_type": self.accumulators_type or self.data_type,
            # As in poplibs, only half data can have half partials.
            "partials_type": "float" if self._half_partials_unusable() else self.partials_type,
            "omit": tuple(sorted(set(self.omit))),
            "variable_time_steps": tuple(map(index, self.variable_time_steps)),
        }
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is bool and value not in (True, False):
                raise BadInput(f"{field.name} must be True or False, not {value!r}")
            if field.type is bool or (field.type is int and isinstance(value, Integral)):
                filled[field.name] = field.type(value)  # numpy's scalars become Python's
        for name, value in filled.items():
            object.__setattr__(self, name, value)
        self._check_choices()
        self._check_sizes()
        self._check_combinations()
        if self.no_input_weights:
            object.__setattr__(self, "input_size", self.gate_width)

    @property
    def gate_width(self) -> int:
        """G·O: the width of all gate blocks side by side."""
        return max(1, len(GATES[self.cell])) * self.output_size

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def states(self) -> tuple[str, ...]:
        return ("h", "c") if self.cell == "lstm" else ("h",)

    @property
    def has_lengths(self) -> bool:
        return bool(self.variable_time_steps) or self.with_real_time_steps

    @property
    def lengths(self) -> tuple[int, ...]:
        """Each row's length as the flags give it: full, if it is absent or drawn at random."""
        given = self.variable_time_steps or (self.sequence_size,)
        lengths = tuple(min(length, self.sequence_size) for length in given)
        return lengths * self.batch_size if len(lengths) == 1 else lengths

    def _half_partials_unusable(self) -> bool:
        return self.partials_type == "half" and self.data_type != "half"

    def _check_choices(self) -> None:
        _one_of("data-type", self.data_type, DATA_TYPES)
        _one_of("partials-type", self.partials_type, ("half", "float"))
        _one_of("accumulators-type", self.accumulators_type, DATA_TYPES)
        _one_of("rounding", self.rounding, ("nearest", "stochastic"))
        _one_of("phase", self.phase, PHASES)
        _one_of(
            "activation", self.activation, RNN_ACTIVATIONS if self.cell == "rnn" else ACTIVATIONS
        )
        _one_of("recurrent-activation", self.recurrent_activation, ACTIVATIONS)
        if self.operand_type is not None:
            _one_of("operand-type", self.operand_type, OPERAND_TYPES)
        absent = {"c0": self.cell != "lstm", "b_h": not self.reset_after}
        for name in self.omit:
            _one_of("omit", name, tuple(each for each in OMITTABLE if not absent.get(each)))
        if sorted(self.cell_order) != sorted(GATES[self.cell]):
            raise BadInput(
                f"--cell-order {{{','.join(self.cell_order)}}} must name each gate of the "
                f"{self.cell} once: {', '.join(GATES[self.cell]) or 'it has none'}"
            )
        if not 0 <= self.activation_error < 1:
            raise BadInput(
                f"--activation-error must be from 0 up to 1, not {self.activation_error}"
            )

    def _check_sizes(self) -> None:
        sizes = ("sequence_size", "batch_size", "input_size", "output_size")
        for name, limit in {**dict.fromkeys(sizes, MAX_SIZE), "num_layers": MAX_LAYERS}.items():
            size = getattr(self, name)
            if not isinstance(size, int) or not 1 <= size <= limit:
                raise BadInput(
                    f"--{name.replace('_', '-')} must be from 1 to {limit}, not {size!r}"
                )
        widest = max(self.input_size, self.gate_width)
        sequence, weight = (self.sequence_size, self.batch_size, widest), (widest, self.gate_width)
        if (largest := max(math.prod(sequence), math.prod(weight))) > MAX_ELEMENTS:
            raise BadInput(
                f"a tensor would have {largest:.3g} elements, and the limit is {MAX_ELEMENTS:.3g}; "
                "lower --sequence-size, --batch-size, --input-size or --output-size"
            )
        if len(self.variable_time_steps) not in (0, 1, self.batch_size):
            raise BadInput(
                f"--variable-time-steps has {len(self.variable_time_steps)} lengths; give one, "
                f"or one for each of the {self.batch_size} rows of --batch-size"
            )
        if min(self.variable_time_steps, default=0) < 0:
            raise BadInput("--variable-time-steps cannot be negative")

    def _check_combinations(self) -> None:
        gru_options = self.reset_after or self.with_attention or not self.origin_mode
        conflicts = {
            "--reset-after, --origin-mode and --with-attention are for the GRU only": (
                gru_options and self.cell != "gru"
            ),
            "--reverse and --bidirectional exclude each other; drop one": (
                self.reverse and self.bidirectional
            ),
            "--with-real-time-steps and --variable-time-steps exclude each other; drop one": (
                self.with_real_time_steps and bool(self.variable_time_steps)
            ),
            "--with-real-time-steps needs --output-all-sequence true; use --variable-time-steps": (
                self.with_real_time_steps and not self.output_all_sequence
            ),
            "--packed has no rows when every length is 0; change --variable-time-steps": (
                self.packed and max(self.variable_time_steps, default=1) == 0
            ),
        }
        for message, applies in conflicts.items():
            if applies:
                raise BadInput(message)


def _one_of(flag: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise BadInput(f"--{flag} must be one of {', '.join(choices)}, not {value!r}")
