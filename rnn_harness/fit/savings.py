"""Searches the flags that trade cycles for memory. They change at most the order of sums."""

import math
import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from ..device.compiler.memory import Memory
from ..device.compiler.program import Program
from ..kernels.simulated import SimulatedDevice, summarise
from ..spec.case import Case
from ..spec.command import device_flags
from ..spec.errors import BadInput
from ..spec.findings import DeviceSummary, Findings, Fitting

Compile = Callable[[Case], tuple[Program, Memory]]
Settings = Mapping[str, Any]  # by field of DeviceOptions

# The first value of each is the one that usually saves most at a bearable cost.
_VALUES: Mapping[str, tuple[Any, ...]] = {
    "steps_per_wu": (1, 2, 4, 8, 16, 0),
    "available_memory_proportion": (0.1, 0.4, 0.2, 0.05, 0.0),
    "recomputation_mode": ("cellAndTanh",),
    "pre_weight_input": (True,),
    "shards": (2, 8),
}
_WORTH_A_FLAG = 1.02  # a smaller gain does not pay for a longer command
# A search is limited by work, not by the clock, so that every computer gives the same answer.
_MOST_TRIALS, _MOST_VALUES_COMPILED = 48, 20_000


def compile_layer(case: Case) -> tuple[Program, Memory]:
    _, program, memory = SimulatedDevice(case).compiled
    return program, memory


def fits(device: DeviceSummary | None) -> bool:
    return device is not None and device.fit != "does-not-fit"


def with_settings(case: Case, settings: Settings) -> Case:
    return replace(case, device=replace(case.device, **settings))


class Savings:
    """The trials on one case. The fields in `typed`, and any that are set, stay as they are."""

    def __init__(self, case: Case, compile: Compile, typed: Collection[str] = ()) -> None:
        self._case, self._compile = case, compile
        self._flags = {
            flag.field: flag
            for flag in device_flags(case.layer.cell)
            if flag.field in _VALUES and flag.field not in typed and not flag.idle(case)
            if getattr(case.device, flag.field) == flag.default
        }
        self._trials: dict[frozenset[tuple[str, Any]], DeviceSummary | None] = {}
        self._values_compiled = 0

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"--{self._flags[field].name}" for field in _VALUES if field in self._flags)

    def words(self, settings: Settings) -> tuple[str, ...]:
        fields = (field for field in _VALUES if field in settings)
        return tuple(word for f in fields for word in self._flags[f].words(settings[f]))

    def measure(self, settings: Settings) -> DeviceSummary | None:
        """The device's figures; None if the case refuses the settings, or the work is used up."""
        key = frozenset(settings.items())
        spent = len(self._trials) >= _MOST_TRIALS or self._values_compiled > _MOST_VALUES_COMPILED
        if key not in self._trials and not spent:
            try:
                program, memory = self._compile(with_settings(self._case, settings))
            except BadInput:  # such as more shards than steps
                self._trials[key] = None
            else:
                self._trials[key] = summarise(program, memory)
                self._values_compiled += len(program.mappings)
        return self._trials.get(key)

    def frugal(self) -> Settings:
        """The flags that save most memory. It starts from all, as one may uncover another peak."""
        settings: Settings = {f: _VALUES[f][0] for f in self._flags if f != "shards"}
        if "steps_per_wu" in settings:  # wide weights favour 0, which needs no running sum
            settings = min(settings, {**settings, "steps_per_wu": 0}, key=self._bytes)
        for field in reversed(list(settings)):
            fewer = _without(settings, field)
            if self._bytes(fewer) < _WORTH_A_FLAG * self._bytes(settings):
                settings = fewer
        return settings

    def best(self) -> Settings:
        """Changes one flag at a time, to fit and then to save cycles. It can miss a better set."""
        best, before = self.frugal(), None
        while best != before:
            before = best
            for field in (field for field in _VALUES if field in self._flags):
                others = _without(best, field)
                rivals = (others | {field: value} for value in _VALUES[field])
                best = min(best, others, *rivals, key=self._rank)
        return min(best, *map(dict, list(self._trials)), {}, key=self._rank)

    def _bytes(self, settings: Settings) -> float:
        device = self.measure(settings)
        return device.max_tile_bytes if device else math.inf

    def _rank(self, settings: Settings) -> tuple[int, float]:
        device = self.measure(settings) if settings else None  # without any, it did not fit
        if not device:
            return 2, len(settings)
        if fits(device):
            return 0, device.cycles * _WORTH_A_FLAG ** len(settings)
        return 1, device.max_tile_bytes


def _without(settings: Settings, field: str) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name != field}


def note_savings(
    found: Findings, compile: Compile = compile_layer, typed: Collection[str] = ()
) -> None:
    """If the layer does not fit, add the flags with which it does, or that none was found."""
    if found.verdict != "does-not-fit":
        return
    savings = Savings(found.case, compile, typed)
    settings = savings.best()
    device, words = savings.measure(settings) if settings else None, savings.words(settings)
    assert found.device
    if not device or device.max_tile_bytes >= found.device.max_tile_bytes:
        device, words = found.device, ()
    command = f"{found.command} {shlex.join(words)}" if fits(device) else None
    found.fitting = Fitting(command, words, device, savings.names)
