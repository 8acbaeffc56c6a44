"""Chooses how to run the kernel that a case names."""

from ..spec.case import KernelOptions
from .process.log import Log
from .process.program import Program
from .process.worker import Worker


def open_kernel(
    options: KernelOptions, log: Log | None = None, forking: bool = False
) -> Worker | Program:
    """The caller closes it. What the kernel prints goes to `log`, or else to stderr."""
    if options.kernel_command:
        return Program(options.kernel_command, options.timeout, log)
    assert options.kernel
    return Worker(options.kernel, options.timeout, log, forking)
