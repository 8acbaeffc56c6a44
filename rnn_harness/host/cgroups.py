"""The limits that Linux's control groups set, as containers, Slurm and systemd do."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_MEMBERSHIPS = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


def _groups(controller: str) -> Iterator[Path]:
    """The folders of our group and of all above it, each of which may set a limit."""
    with suppress(OSError, ValueError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # version 2, or 1
                mount = _MOUNT / controller if controllers else _MOUNT
                group = PurePosixPath(name.lstrip("/"))
                yield from (mount / each for each in (group, *group.parents))


def _numbers(group: Path, *files: str) -> list[int]:
    """Empty where there is no limit, which is spelt as max or -1."""
    with suppress(OSError, ValueError):
        numbers = [int(word) for name in files for word in (group / name).read_text().split()]
        if min(numbers) > 0:
            return numbers
    return []


def memory_limits() -> Iterator[int]:
    """In bytes."""
    for group in _groups("memory"):
        yield from _numbers(group, "memory.max") or _numbers(group, "memory.limit_in_bytes")


def core_limits() -> Iterator[float]:
    for group in _groups("cpu"):
        match _numbers(group, "cpu.max") or _numbers(
            group, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        ):
            case [quota, period]:
                yield quota / period
