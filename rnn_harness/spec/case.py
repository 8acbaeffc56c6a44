"""Everything that decides one run's verdict: the layer, the data, the rule and the kernel."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..data.datasets import check_data_set, default_seed
from ..data.variants import VARIANTS
from ..device.compiler.targets import TARGETS, Target
from .errors import BadInput
from .layer import Layer


class DeviceOptions(NamedTuple):
    """Settings that only the simulated device has."""

    device_type: str = "IpuModel2"
    ipus: int = 1
    tiles_per_ipu: int | None = None
    bytes_per_tile: int | None = None
    compile_only: bool = False
    ignore_data: bool = False
    runs: int = 1
    shards: int | None = None
    available_memory_proportion: float | None = None
    pre_weight_input: bool = False
    recomputation_mode: str = "none"
    steps_per_wu: int | None = None
    disable_wu_partial_interleaving: bool = False
    code_reuse: bool | None = None
    wu_memory_proportion: float | None = None
    inject_fault: str | None = None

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


class KernelOptions(NamedTuple):
    """Which kernel runs in place of the simulated device, if any."""

    kernel: str | None = None
    kernel_command: str | None = None
    timeout: float = 60.0

    @property
    def name(self) -> str | None:
        return self.kernel or self.kernel_command


@dataclass(frozen=True, slots=True)
class Case:
    layer: Layer
    device: DeviceOptions = DeviceOptions()  # noqa: RUF009
    data_set: tuple[str, ...] = ()
    seed: int | None = None
    verdict: str | None = None
    rel_tolerance: float | None = None
    abs_tolerance: float | None = None
    data_variant: tuple[str, ...] = ()
    user: KernelOptions = KernelOptions()  # noqa: RUF009
    after: "tuple[Case, ...]" = ()  # calls to make first, in the same process, and not to judge
    name: str = field(default="", compare=False)  # within a suite
    spare_seeds: int = field(default=0, compare=False)  # see `attempts`

    def __str__(self) -> str:
        return self.name or repr(self)

    def __post_init__(self) -> None:
        if self.user.kernel and self.user.kernel_command:
            raise BadInput("--kernel and --kernel-command exclude each other; drop one")
        if not 0 <= self.data_seed < 2**32:
            raise BadInput(f"--seed must be from 0 to {2**32 - 1}, not {self.seed}")
        if not self.user.timeout > 0:
            raise BadInput(f"--timeout must be above 0, not {self.user.timeout}")
        for name in self.data_variant:
            if name not in VARIANTS:
                raise BadInput(f"--data-variant must be one of {', '.join(VARIANTS)}, not {name!r}")
        for name in self.data_set:
            check_data_set(self.layer, name)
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
        return self.data_set or (("poplibs",) if self.by_tolerance else ("poplibs", "scaled"))

    @property
    def data_seed(self) -> int:
        return default_seed(self.layer) if self.seed is None else self.seed

    @property
    def attempts(self) -> "list[Case]":
        """Itself, then the same on further seeds, to try while the data leave the verdict open."""
        seeds = ((self.data_seed + extra) % 2**32 for extra in range(1, self.spare_seeds + 1))
        return [self, *(replace(self, seed=seed) for seed in seeds)]

    @property
    def runs_nothing(self) -> bool:
        return self.device.compile_only or self.device.ignore_data
