"""What this computer allows. A run that would not fit its memory is refused before it starts."""

import math
import os
from contextlib import suppress

from ..spec.case import Case
from ..spec.errors import BadInput
from . import cgroups
from .estimate import memory_needed

USABLE_SHARE = 0.8
_ASSUMED_BYTES = 8 * 2**30  # where the system does not say


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min([cores or 1, *cgroups.core_limits()]))


def memory_limit() -> int:
    limits = list(cgroups.memory_limits())
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(ImportError):
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return int(USABLE_SHARE * min((size for size in limits if size > 0), default=_ASSUMED_BYTES))


def check_host_memory(case: Case) -> None:
    require_memory(memory_needed(case), "lower the sizes, or use --compile-only")


def require_memory(needed: int, remedy: str) -> None:
    if needed > (limit := memory_limit()):
        raise BadInput(
            f"this run needs about {needed / 2**30:,.1f} GiB of host memory, and the limit is "
            f"{limit / 2**30:,.1f} GiB ({USABLE_SHARE:.0%} of what this computer allows); {remedy}"
        )
