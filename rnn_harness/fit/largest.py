"""Searches for the largest value of one size at which a layer fits the device."""

import math
import shlex
from collections.abc import Callable, Collection
from typing import NamedTuple

from ..kernels.simulated import summarise
from ..spec.case import Case
from ..spec.errors import BadInput
from ..spec.findings import DeviceSummary, Fitting, Largest
from ..spec.layer import MAX_SIZE
from .savings import Compile, Savings, fits, with_settings

_GROWTH = 4
# Plans change with the sizes, so one that does not fit may lie below one that does.
_LOOKS_BEYOND = (1.01, 1.02, 1.04, 1.08, 1.16, 1.32, 1.64)
_WORTH_TELLING = 1.05  # a size that needs further flags is reported if it is so much larger


class Sizes(NamedTuple):
    """The values that a flag may take: `least`, and every `stride` from there."""

    flag: str
    case_at: Callable[[int], Case]
    least: int = 1
    stride: int = 1


class _Search:
    def __init__(self, sizes: Sizes, compile: Compile) -> None:
        self._sizes, self._compile = sizes, compile
        self.tried: dict[int, DeviceSummary | None] = {}  # None beyond the limits of a layer

    def fits(self, size: int) -> bool:
        if size not in self.tried:
            try:
                self.tried[size] = summarise(*self._compile(self._sizes.case_at(size)))
            except BadInput:
                self.tried[size] = None
        return fits(self.tried[size])

    def edge_above(self, low: int) -> int:
        """A size that fits, as `low` does, while the next does not."""
        stride = self._sizes.stride
        while not (above := [size for size in self.tried if size > low]):
            grown = max(low + stride, min(_GROWTH * low, MAX_SIZE // stride * stride))
            low = grown if self.fits(grown) else low
        high = min(above)
        while high - low > stride:
            middle = (low + high) // 2 // stride * stride
            low, high = (middle, high) if self.fits(middle) else (low, middle)
        return low

    def largest_above(self, low: int) -> int:
        """An edge, above which nothing that was tried fits."""
        while True:
            edge = self.edge_above(low)
            # Plans waste least on round sizes.
            grain = self._sizes.stride * (16 if edge > 256 * self._sizes.stride else 1)
            beyond = (math.ceil(edge * factor / grain) * grain for factor in _LOOKS_BEYOND)
            if not (low := max(filter(self.fits, beyond), default=0)):
                return edge


def find_largest(
    sizes: Sizes, compile: Compile, command_of: Callable[[Case], str], typed: Collection[str] = ()
) -> Largest:
    """A size that fits while the next does not. Others on either side may fit, or not."""
    search = _Search(sizes, compile)
    search.tried[sizes.least] = summarise(*compile(sizes.case_at(sizes.least)))  # may refuse
    if not search.fits(sizes.least):
        return Largest(sizes.flag)
    size = search.largest_above(sizes.least)
    largest = Largest(sizes.flag, size, command_of(sizes.case_at(size)))
    if not (following := search.tried[size + sizes.stride]):
        return largest
    largest = largest._replace(next_size=size + sizes.stride, next_bytes=following.max_tile_bytes)
    # The flags are chosen where they will be needed, well above the size that fits without them.
    above = max(n for n, device in search.tried.items() if device and n <= 2 * size + sizes.stride)
    savings = Savings(sizes.case_at(above), compile, typed)
    settings = savings.frugal()
    frugal = _Search(
        sizes._replace(case_at=lambda n: with_settings(sizes.case_at(n), settings)), compile
    )
    worthwhile = math.ceil(size * _WORTH_TELLING / sizes.stride) * sizes.stride
    if not (settings and frugal.fits(worthwhile)):
        return largest
    stretched, words = frugal.edge_above(worthwhile), savings.words(settings)
    command = f"{command_of(sizes.case_at(stretched))} {shlex.join(words)}"
    device = frugal.tried[stretched]
    assert device
    return largest._replace(
        size_with_savings=stretched, savings=Fitting(command, words, device, savings.names)
    )
