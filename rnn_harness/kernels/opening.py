"""Chooses how to run the kernel that a case names."""

from ..data.layouts import strides_of
from ..spec.case import KernelOptions
from ..spec.layer import Layer
from ..spec.tensors import Arrays
from .interface import Kernel, guarded_call
from .process.log import Log
from .process.program import Program
from .process.worker import Worker


class InProcess:
    """Runs a Python kernel in this process, under the same rules as a Worker."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.options = kernel, getattr(kernel, "options", ())

    def __call__(self, layer: Layer, inputs: Arrays) -> Arrays:
        return guarded_call(self.kernel, layer, inputs, strides_of(inputs))


def open_kernel(
    options: KernelOptions, log: Log | None = None, forking: bool = False
) -> Worker | Program:
    """The caller closes it. What the kernel prints goes to `log`, or else to stderr."""
    if options.kernel_command:
        return Program(options.kernel_command, options.timeout, log)
    assert options.kernel
    return Worker(options.kernel, options.timeout, log, forking)
