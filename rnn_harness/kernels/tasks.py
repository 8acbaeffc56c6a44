"""Work for the kernel's process that is no call on a layer, such as running a whole model."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..spec.findings import Finding, KernelFailure, NoVerdict
from .interface import describe_exception, identify


class Task(NamedTuple):
    """A request to a Worker. Both fields must pickle, so the function has to have a name."""

    function: Callable[..., Any]  # takes the kernel, and then the arguments
    arguments: tuple[Any, ...] = ()

    def __call__(self, kernel: Any) -> Any:
        """The result, or the exception for the harness to raise, as for a call on a layer."""
        try:
            return self.function(kernel, *self.arguments)
        except NotImplementedError as problem:
            return NotImplementedError(str(problem))
        except (KernelFailure, NoVerdict) as problem:
            return problem
        except (Exception, SystemExit) as problem:
            words = describe_exception(problem)
            return KernelFailure(Finding("raised", identify(problem), exception=words))
