"""Everything that decides one run's verdict: the layer, the data, the rule and the kernel."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from ..device.compiler.targets import TARGETS, Target
from .cells.declaration import INPUTS, UNITS, CellSpec
from .errors import BadInput
from .int8_limits import check_int8
from .layer import MAX_SIZE, Layer, cell_of
from .options import FORWARD_ONLY, NO_DATA, NO_WEIGHT_UPDATE, option, options_of, when
from .values import BOOLEAN, SWITCH, choice, integer, real, text

DENSE_DATA_SETS = ("poplibs", "scaled", "cancelling", "extreme")
DATA_SETS = (*DENSE_DATA_SETS, "sparse")
LAYOUTS = (
    "strided",
    "pitched",
    "transposed",
    "mixed-layouts",
    "broadcast",
    "broadcast-operands",
    "fused",
)


def _needs_dy(layer: Layer) -> str:
    return "" if layer.phase != "fwd" and layer.output_all_sequence else "a dy"


def _needs_final_gradients(layer: Layer, states: int = 1) -> str:
    if len(layer.states) < states:
        return "a second state"
    return "" if layer.phase != "fwd" and layer.final_state_gradients else "--final-state-gradients"


def _needs_feedback(layer: Layer) -> str:
    has = has_feedback(cell_of(layer))
    return "" if has else "weights that multiply a state, and have no range"


def _needs_bias(layer: Layer) -> str:
    if not (memory := cell_of(layer).memory):
        return _needs_feedback(layer)
    return "a bias" if memory.bias in layer.omit else ""


# What a layer lacks for each variant to change anything, unless its cell's `variant_needs` says.
_NEEDS: dict[str, str | Callable[[Layer], str]] = {
    "positive": "",
    "constant": "",
    "identity": _needs_feedback,
    "damped": "",
    "long-memory": _needs_bias,
    "constant-dy": _needs_dy,
    "last-dy": _needs_dy,
    "junk-padding": lambda layer: "" if layer.has_lengths and not layer.packed else "padding",
    "nan": "",
    "no-dy": lambda layer: _needs_dy(layer) or _needs_final_gradients(layer),
    "no-dh-last": lambda layer: _needs_final_gradients(layer, 2),
    "no-dc-last": lambda layer: _needs_final_gradients(layer, 2),
    **dict.fromkeys(("strong-decay", "resets", "open-gates"), "a gated --update-rule"),
    **dict.fromkeys(("repeated-keys", "repeated-steps"), "linear attention"),
    "large-beta": "a delta --update-rule",
    **dict.fromkeys(("large-state", "outliers"), "linear attention"),
    **dict.fromkeys(LAYOUTS, ""),
    "fused": "linear attention",
}


def _lacking(variant: str, layer: Layer) -> str:
    need = cell_of(layer).variant_needs.get(variant, _NEEDS[variant])
    return need if isinstance(need, str) else need(layer)


VARIANTS = {variant: partial(_lacking, variant) for variant in _NEEDS}


def has_feedback(cell: CellSpec) -> bool:
    return any(slot.fan_in is UNITS and not slot.span for slot in cell.parameters)


def lacking_data(cell: CellSpec) -> dict[str, str]:
    """The data sets that a cell cannot have, each with what it would need."""
    if cell.data_sets:
        return {name: "float inputs" for name in DATA_SETS if name not in cell.data_sets}
    lacks = {"poplibs": "one of poplibs' own cells"} if not cell.belongs_to("projecting") else {}
    if all(slot.span for slot in cell.sequences):
        lacks["extreme"] = "an x that has no range, or another such input"
    if cell.sequences[0].span:
        lacks["cancelling"] = "an x that has no range"
    elif not any(slot.fan_in is INPUTS and not slot.span for slot in cell.parameters):
        lacks["cancelling"] = "weights that multiply x, and have no range"
    return lacks


def can_cancel(layer: Layer) -> bool:
    possible = "cancelling" not in lacking_data(cell_of(layer))
    return possible and not layer.no_input_weights and layer.input_size >= 2


def _data_set_idle(case: "Case") -> str:
    forward = "sparse" in case.data_set and case.layer.phase == "fwd"
    return NO_DATA(case) or ("sparse thins gradients, and --phase fwd has none" if forward else "")


def _variant_idle(case: "Case") -> str:
    lacks = {variant: VARIANTS[variant](case.layer) for variant in case.data_variant}
    reasons = [f"{variant} needs {lack}" for variant, lack in lacks.items() if lack]
    if set(LAYOUTS) & set(case.data_variant) and case.user.kernel_command:
        reasons.append("a .npy file has no strides")
    return NO_DATA(case) or "; ".join(reasons)


_NO_WEIGHTS = when(lambda case: not cell_of(case.layer).parameters, "there are no weights")


def _interleaving_idle(case: "Case") -> str:
    return _NO_WEIGHTS(case) or NO_WEIGHT_UPDATE(case)


def _steps_per_wu_idle(case: "Case") -> str:
    if case.device.disable_wu_partial_interleaving and not _NO_WEIGHTS(case):
        return "--disable-wu-partial-interleaving overrides it"
    return _interleaving_idle(case)


_TARGET = choice(tuple(TARGETS), complaint="Unsupported device type")


def _device_type(word: str) -> str:
    if word.lower() == "hw":
        raise BadInput("--device-type Hw: there is no hardware here; test yours with --kernel")
    return str(_TARGET.parse(word))


_ON_CPU = when(lambda case: case.device.device_type == "Cpu", "Cpu is one unlimited tile")
_NO_MATMUL = when(lambda case: not cell_of(case.layer).parameters, "this cell needs no matmul")
_NO_KERNEL = when(lambda case: not case.user.name, "it is for --kernel and --kernel-command")
_NO_INPUT_WEIGHTS = when(
    lambda case: case.layer.no_input_weights and case.layer.num_layers == 1,
    "there are no input weights",
)


@dataclass(frozen=True, slots=True)
class DeviceOptions:
    """Settings that only the simulated device has."""

    # fmt: off
    device_type: str = option("IpuModel2", _TARGET._replace(parse=_device_type),
        f"{', '.join(TARGETS)}.")
    ipus: int = option(1, integer(1, 64), "Chips.", idle=_ON_CPU)
    tiles_per_ipu: int | None = option(None, integer(1, 4096), "Default 1472.", idle=_ON_CPU)
    bytes_per_tile: int | None = option(None, integer(1, 2**40), "Default 638976.", idle=_ON_CPU)
    compile_only: bool = option(False, SWITCH, "Say whether the layer fits, and run nothing.")
    ignore_data: bool = option(False, SWITCH, "The same as --compile-only.")
    runs: int = option(1, integer(1, 10**6), "Repeat the program on the same device memory, and "
        "judge the last run.", idle=NO_DATA)
    shards: int | None = option(None, integer(1, MAX_SIZE),
        "Spread the time steps over this many groups of tiles.", idle=_ON_CPU)
    available_memory_proportion: float | None = option(None, real(),
        "The share of a tile that a matmul's temporaries may take. Default 0.6.",
        idle=lambda case: _ON_CPU(case) or _NO_MATMUL(case))
    pre_weight_input: bool = option(False, BOOLEAN, "Multiply all of x by its weights first, "
        "rather than fused with h at each step.", of="lstm", idle=_NO_INPUT_WEIGHTS)
    recomputation_mode: str = option("none", choice(("none", "cellAndTanh")),
        "cellAndTanh rebuilds c and f(c) in the backward pass.", of="lstm", idle=FORWARD_ONLY)
    steps_per_wu: int | None = option(None, integer(0, 2**32 - 1), "Steps that share a "
        "weight-gradient matmul; 0 for one matmul afterwards.", idle=_steps_per_wu_idle)
    disable_wu_partial_interleaving: bool = option(False, BOOLEAN,
        "One weight-gradient matmul at every step.", idle=_interleaving_idle)
    code_reuse: bool | None = option(None, BOOLEAN,
        "Accepted, and has no effect: code size is not modelled.", of="gated")
    wu_memory_proportion: float | None = option(None, real(), "Accepted, and has no effect.",
        of="lstm")
    inject_fault: str | None = option(None, text("NAME"), "Plant a fault in the device, to see "
        "the verdict catch it. `list` prints the names.", idle=NO_DATA)
    # fmt: on

    @property
    def target(self) -> Target:
        target = TARGETS[self.device_type]
        if self.device_type == "Cpu":
            return target
        return target._replace(
            ipus=self.ipus,
            tiles_per_ipu=self.tiles_per_ipu or target.tiles_per_ipu,
            bytes_per_tile=self.bytes_per_tile or target.bytes_per_tile,
        )

    @property
    def wu_group(self) -> int | None:
        """Steps that share a weight-gradient matmul: 0 for all of them, None for automatic."""
        return 1 if self.disable_wu_partial_interleaving else self.steps_per_wu


@dataclass(frozen=True, slots=True)
class KernelOptions:
    """Which kernel runs in place of the simulated device, if any."""

    # fmt: off
    kernel: str | None = option(None, text("SPEC"), "Judge file.py:function, module:function, "
        "torch, torch:DEVICE, onnxruntime, onnx.reference, litert, litert:reference or "
        "litert:stream in place of the simulated device.")
    kernel_command: str | None = option(None, text("CMD"), "Judge a program, run without a shell. "
        "Its last argument is a folder of .npy files, to which it adds its outputs.")
    timeout: float = option(60.0, real(0.001, 10**6), "Seconds for each call of the kernel.",
        idle=_NO_KERNEL)
    repeat: int = option(1, integer(1, 10**6), "Call the kernel this often on each data set, and "
        "judge every call: for races.", idle=_NO_KERNEL)
    # fmt: on

    @property
    def name(self) -> str | None:
        return self.kernel or self.kernel_command


@dataclass(frozen=True, slots=True)
class Case:
    # fmt: off
    layer: Layer
    device: DeviceOptions = DeviceOptions()
    data_set: tuple[str, ...] = option((), choice(DATA_SETS), "Default: poplibs and scaled; for "
        "a cell that poplibs lacks, scaled.", repeatable=True, idle=_data_set_idle)
    data_variant: tuple[str, ...] = option((), choice(tuple(VARIANTS)),
        f"Twist every data set: {', '.join(VARIANTS)}.", repeatable=True, idle=_variant_idle)
    seed: int | None = option(None, integer(0, 2**32 - 1),
        "Default: upstream's, 5489 (1002 for the GRU).", idle=NO_DATA)
    verdict: str | None = option(None, choice(("budget", "tolerance")),
        "tolerance is upstream's test: its data and its rule. Default budget.", idle=NO_DATA)
    rel_tolerance: float | None = option(None, real(),
        "Implies --verdict tolerance. Default 0.1 for float, else 0.3.", idle=NO_DATA)
    abs_tolerance: float | None = option(None, real(),
        "Implies --verdict tolerance. Default 1e-5 for float, else 0.07.", idle=NO_DATA)
    user: KernelOptions = KernelOptions()
    after: "tuple[Case, ...]" = ()  # calls to make first, in the same process, and not to judge
    name: str = field(default="", compare=False)  # within a suite
    spare_seeds: int = field(default=0, compare=False)  # see `attempts`
    generated: bool = field(default=False, compare=False)  # by the covering array
    tentative: bool = field(default=False, compare=False)  # it need not reach a verdict
    # fmt: on

    def __str__(self) -> str:
        return self.name or repr(self)

    def __post_init__(self) -> None:
        for each in options_of(Case):
            each.check(getattr(self, each.field))
        if self.layer.int8:
            check_int8(self)
        if self.user.kernel and self.user.kernel_command:
            raise BadInput("--kernel and --kernel-command exclude each other; drop one")
        if not self.user.timeout > 0:
            raise BadInput(f"--timeout must be above 0, not {self.user.timeout}")
        if len(layouts := [name for name in self.data_variant if name in LAYOUTS]) > 1:
            raise BadInput(f"--data-variant {' and '.join(layouts)} exclude each other; keep one")
        cell = cell_of(self.layer)
        for name, lack in lacking_data(cell).items():
            if name in self.data_set:
                raise BadInput(f"--data-set {name} needs {lack}; use scaled")
        if "cancelling" in self.data_set and not can_cancel(self.layer):
            raise BadInput("--data-set cancelling needs input weights and --input-size 2 or more")
        if "nan" in self.data_variant and _lacking("nan", self.layer):
            raise BadInput(
                f"--data-variant nan cannot be judged for {cell.title}, since a chunked kernel "
                "rightly spreads a NaN over its chunk; drop it"
            )
        non_finite = {"nan", "extreme"} & {*self.data_variant, *self.data_set}
        separate_output = cell.outline and cell.output not in cell.states
        if non_finite and separate_output and "no-dy" in self.data_variant:
            raise BadInput(
                f"no-dy and {min(non_finite)} exclude each other for this cell, since a kernel may "
                "or may not multiply its output's NaN or infinity by a dy of zero; drop one"
            )
        if self.verdict == "budget" and self.by_tolerance:
            raise BadInput("--verdict budget uses no tolerance; drop it or the tolerance flags")
        most_shards = min(self.layer.sequence_size, self.device.target.tiles)
        if (self.device.shards or 1) > most_shards and self.device.device_type != "Cpu":
            raise BadInput(
                f"--shards must be from 1 to {most_shards} here: each needs a step and a tile"
            )

    @property
    def by_tolerance(self) -> bool:
        tolerances = (self.rel_tolerance, self.abs_tolerance)
        return self.verdict == "tolerance" or tolerances != (None, None)

    @property
    def data_sets(self) -> tuple[str, ...]:
        if self.data_set or "poplibs" in lacking_data(cell_of(self.layer)):
            return self.data_set or cell_of(self.layer).data_sets or ("scaled",)
        return ("poplibs",) if self.by_tolerance else ("poplibs", "scaled")

    @property
    def data_seed(self) -> int:
        return cell_of(self.layer).seed if self.seed is None else self.seed

    @property
    def attempts(self) -> "list[Case]":
        """This case, then copies with further seeds, to try while the verdict stays open."""
        seeds = ((self.data_seed + extra) % 2**32 for extra in range(1, self.spare_seeds + 1))
        return [self, *(replace(self, seed=seed) for seed in seeds)]

    @property
    def runs_nothing(self) -> bool:
        return self.device.compile_only or self.device.ignore_data
