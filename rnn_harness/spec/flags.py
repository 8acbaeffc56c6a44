"""The flags that describe a case. This one table drives parsing, --help and repeat commands."""

from collections.abc import Callable
from typing import NamedTuple

from ..data.datasets import DATA_SETS
from ..data.variants import VARIANTS, why_idle
from ..device.compiler.targets import TARGETS
from .case import Case
from .errors import BadInput
from .layer import (
    ACTIVATIONS,
    DATA_TYPES,
    MAX_LAYERS,
    MAX_SIZE,
    OMITTABLE,
    OPERAND_TYPES,
    PHASES,
    RNN_ACTIVATIONS,
)
from .values import BOOLEAN, FlagType, choice, integer, list_of, real, text

RNN, LSTM, GRU = ("rnn",), ("lstm",), ("gru",)
GATED, ALL = LSTM + GRU, RNN + LSTM + GRU


class Flag(NamedTuple):
    name: str
    type: FlagType | None  # None for a switch
    help: str
    cells: tuple[str, ...] = ALL
    upstream: tuple[str, ...] = ()  # the cells whose upstream tool has it; it may be abbreviated
    repeatable: bool = False
    idle: Callable[[Case], str] = lambda case: ""  # says why it has no effect, if it has none

    @property
    def field(self) -> str:
        """Its field in Layer, DeviceOptions or Case."""
        return "activation" if self.name == "nonlinearity-type" else self.name.replace("-", "_")


def _when(test: Callable[[Case], bool], reason: str) -> Callable[[Case], str]:
    return lambda case: reason if test(case) else ""


def _device_type(word: str) -> str:
    if word == "Hw":
        raise BadInput("--device-type Hw: there is no hardware here; test yours with --kernel")
    return str(choice(tuple(TARGETS), complaint="Unsupported device type").read(word))


_SIZE = integer(1, MAX_SIZE)
_TYPE_ALIASES = {"float16": "half", "float32": "float"}
_ACTIVATION = choice(ACTIVATIONS, complaint="Unsupported nonlinearity")
_ON_CPU = _when(lambda case: case.device.device_type == "Cpu", "Cpu is one unlimited tile")
_FORWARD_ONLY = _when(lambda case: case.layer.phase == "fwd", "there is no backward pass")
_NO_WEIGHT_UPDATE = _when(
    lambda case: case.layer.phase in ("fwd", "bwd"), "this phase has no weight gradients"
)
_NO_DATA = _when(lambda case: case.runs_nothing, "nothing runs")
_NO_BUDGET = _when(lambda case: case.runs_nothing or case.by_tolerance, "no budget is computed")


def _variant_idle(case: Case) -> str:
    reasons = [why_idle(case.layer, variant) for variant in case.data_variant]
    if "strided" in case.data_variant and case.user.kernel_command:
        reasons.append("a .npy file has no strides")
    return _NO_DATA(case) or "; ".join(filter(None, reasons))


def _steps_per_wu_idle(case: Case) -> str:
    if case.device.disable_wu_partial_interleaving:
        return "--disable-wu-partial-interleaving overrides it"
    return _NO_WEIGHT_UPDATE(case)


# fmt: off
LAYER_FLAGS = (
    Flag("sequence-size", _SIZE, "Time steps, S. Required.", upstream=ALL),
    Flag("batch-size", _SIZE, "Rows, B. Default 1.", upstream=ALL),
    Flag("input-size", _SIZE, "Inputs, I. Default 1 for the RNN, else 32.", upstream=ALL),
    Flag("output-size", _SIZE, "Outputs, O. Default 32.", upstream=ALL),
    Flag("phase", choice(PHASES), "bwd adds the input gradient to fwd; wu and all add the weight "
         "gradients too. Default fwd.", upstream=ALL),
    Flag("data-type", choice(DATA_TYPES, _TYPE_ALIASES), "Default half. float16 and float32 are "
         "accepted too.", upstream=ALL),
    Flag("partials-type", choice(("half", "float"), _TYPE_ALIASES), "The type of a matmul's "
         "partial sums. Default float.", upstream=ALL),
    Flag("accumulators-type", choice(DATA_TYPES, _TYPE_ALIASES), "The type in which weight "
         "gradients are summed over time. Default: the data type.", upstream=LSTM,
         idle=_NO_WEIGHT_UPDATE),
    Flag("rounding", choice(("nearest", "stochastic")), "What the device does, and what the "
         "budget allows. Default nearest."),
    Flag("nonlinearity-type", choice(RNN_ACTIVATIONS, complaint="Unsupported nonlinearity"),
         "Default sigmoid.", RNN, RNN),
    Flag("apply-feedforward-weights", None, "Multiply the input by the input weights. Every phase "
         "but fwd does so anyway.", RNN, RNN),
    Flag("activation", _ACTIVATION, f"For the candidate and the cell state: "
         f"{', '.join(ACTIVATIONS)}. Default tanh.", GATED, GATED),
    Flag("recurrent-activation", _ACTIVATION, "For the gates. Default sigmoid.", GATED, GATED),
    Flag("cell-order", list_of(text("gate")), "The order of the gate blocks. Default "
         "{forget,input,cell,output} or {reset,update,cell}.", GATED, GATED),
    Flag("reset-after", BOOLEAN, "Apply the reset gate after the matmul, which gets its own bias.",
         GRU, GRU),
    Flag("origin-mode", BOOLEAN, "True, the default: h = u*h + (1-u)*n. False swaps h and n.", GRU),
    Flag("with-attention", BOOLEAN, "Scale the update gate by 1 - score.", GRU, GRU),
    Flag("no-input-weights", None, "x arrives already projected."),
    Flag("omit", choice(OMITTABLE), "Leave out a bias or an initial state. Repeatable.",
         repeatable=True),
    Flag("variable-time-steps", list_of(integer(0, 2**32 - 1)), "One length for all rows, or one "
         "for each.", upstream=GATED),
    Flag("with-real-time-steps", BOOLEAN, "Draw each row's length at random.", GRU, GRU),
    Flag("packed", None, "Sequences come concatenated, with offsets in place of lengths."),
    Flag("reverse", None, "Run each row's valid steps backwards."),
    Flag("bidirectional", None, "Run both directions, and join their outputs."),
    Flag("num-layers", integer(1, MAX_LAYERS), "Stacked layers. Default 1."),
    Flag("output-all-sequence", BOOLEAN, "False: only the last output. Default true.",
         upstream=GATED),
    Flag("ignore-input-gradient", None, "Compute no gradient for x.", upstream=GATED,
         idle=_FORWARD_ONLY),
    Flag("final-state-gradients", None, "Also send gradients in at the final states.",
         idle=_FORWARD_ONLY),
    Flag("legacy-bwd-api", BOOLEAN, "In poplibs data, drop the gradient of the final h.", LSTM,
         LSTM, idle=_FORWARD_ONLY),
    Flag("flush-subnormals", None, "Declare that the kernel flushes subnormal numbers to zero.",
         idle=_NO_BUDGET),
    Flag("operand-type", choice(OPERAND_TYPES), "Declare that the kernel narrows its matmul "
         "operands.", idle=_NO_BUDGET),
    Flag("activation-error", real(0, 0.5), "Declare the largest absolute error of the kernel's "
         "activations.", idle=_NO_BUDGET),
)

VERDICT_FLAGS = (
    Flag("data-set", choice(DATA_SETS), "Repeatable. Default: poplibs and scaled.",
         repeatable=True, idle=_NO_DATA),
    Flag("data-variant", choice(tuple(VARIANTS)), f"Twist every data set: {', '.join(VARIANTS)}. "
         "Repeatable.", repeatable=True, idle=_variant_idle),
    Flag("seed", integer(0, 2**32 - 1), "Default: upstream's, 5489 (1002 for the GRU).",
         idle=_NO_DATA),
    Flag("verdict", choice(("budget", "tolerance")), "tolerance is upstream's test: its data and "
         "its rule. Default budget.", idle=_NO_DATA),
    Flag("rel-tolerance", real(), "Implies --verdict tolerance. Default 0.1 for float, else 0.3.",
         upstream=ALL, idle=_NO_DATA),
    Flag("abs-tolerance", real(), "Implies --verdict tolerance. Default 1e-5 for float, else "
         "0.07.", upstream=ALL, idle=_NO_DATA),
)

KERNEL_FLAGS = (
    Flag("kernel", text("SPEC"), "Judge file.py:function, module:function, torch, torch:DEVICE, "
         "onnxruntime or onnx.reference in place of the simulated device."),
    Flag("kernel-command", text("CMD"), "Judge a program, run without a shell. Its last argument "
         "is a folder of .npy files, to which it adds its outputs."),
    Flag("timeout", real(0.001, 10**6), "Seconds for each call of the kernel. Default 60.",
         idle=_when(lambda case: not case.user.name, "it is for --kernel and --kernel-command")),
)

DEVICE_FLAGS = (
    Flag("device-type", FlagType("NAME", _device_type), f"{', '.join(TARGETS)}. Default "
         "IpuModel2.", upstream=ALL),
    Flag("ipus", integer(1, 64), "Chips. Default 1.", upstream=ALL, idle=_ON_CPU),
    Flag("tiles-per-ipu", integer(1, 4096), "Default 1472.", upstream=ALL, idle=_ON_CPU),
    Flag("bytes-per-tile", integer(1, 2**40), "Default 638976.", idle=_ON_CPU),
    Flag("compile-only", None, "Say whether the layer fits, and run nothing.", upstream=ALL),
    Flag("ignore-data", None, "The same as --compile-only.", upstream=GATED),
    Flag("runs", integer(1, 10**6), "Repeat the program on the same device memory, and judge the "
         "last run.", upstream=GATED, idle=_NO_DATA),
    Flag("shards", integer(1, MAX_SIZE), "Spread the time steps over this many groups of tiles.",
         upstream=GATED, idle=_ON_CPU),
    Flag("available-memory-proportion", real(), "The share of a tile that a matmul's temporaries "
         "may take. Default 0.6.", upstream=GATED, idle=_ON_CPU),
    Flag("pre-weight-input", BOOLEAN, "Multiply all of x by its weights first, rather than fused "
         "with h at each step.", LSTM, LSTM,
         idle=_when(lambda case: case.layer.no_input_weights and case.layer.num_layers == 1,
                    "there are no input weights")),
    Flag("recomputation-mode", choice(("none", "cellAndTanh")), "cellAndTanh rebuilds c and f(c) "
         "in the backward pass.", LSTM, LSTM, idle=_FORWARD_ONLY),
    Flag("steps-per-wu", integer(0, 2**32 - 1), "Steps that share a weight-gradient matmul; 0 for "
         "one matmul afterwards.", upstream=LSTM, idle=_steps_per_wu_idle),
    Flag("disable-wu-partial-interleaving", BOOLEAN, "One weight-gradient matmul at every step.",
         upstream=LSTM, idle=_NO_WEIGHT_UPDATE),
    Flag("code-reuse", BOOLEAN, "Accepted, and has no effect: code size is not modelled.", GATED,
         GATED),
    Flag("wu-memory-proportion", real(), "Accepted, and has no effect.", LSTM, LSTM),
    Flag("inject-fault", text("NAME"), "Plant a fault in the device, to see the verdict catch it. "
         "`list` prints the names.", idle=_NO_DATA),
)
# fmt: on

CASE_FLAGS = LAYER_FLAGS + VERDICT_FLAGS + KERNEL_FLAGS + DEVICE_FLAGS
