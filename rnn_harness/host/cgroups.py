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
    """The numbers in these files; none where there is no limit, which is spelt max or -1."""
    with suppress(OSError, ValueError):
        numbers = [int(word) for name in files for word in (group / name).read_text().split()]
        if min(numbers) > 0:
            return numbers
    return []


def memory_limits() -> Iterator[int]:
    """Each group's limit, in bytes."""
    for group in _groups("memory"):
        yield from _numbers(group, "memory.max") or _numbers(group, "memory.limit_in_bytes")


def core_limits() -> Iterator[float]:
    for group in _groups("cpu"):
        version_1 = "cpu.cfs_quota_us", "cpu.cfs_period_us"
        match _numbers(group, "cpu.max") or _numbers(group, *version_1):
            case [quota, period]:
                yield quota / period
