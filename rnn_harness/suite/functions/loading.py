"""The side of a FunctionWorker that holds the user's functions."""

import gc
import json
from typing import Any

from ...kernels.lookup import find_named, require_extra
from ...kernels.process.forks import Announce
from ...kernels.process.serve import Loaded
from ...spec.errors import BadInput
from ...spec.function_case import Functions


def load(spec: str) -> Loaded:
    *specs, timeout = json.loads(spec)
    require_extra("torch", "torch", needed_by="--reference")
    import torch

    from .subject import Subject
    from .worker import stage

    torch.manual_seed(0)  # a module that is made on import has the same weights in every process
    subject = Subject(find_functions(*specs))
    gc.freeze()  # or each fork copies PyTorch's many objects, as its collector visits them

    def answer(request: Any, announce: Announce) -> Any:
        method, *arguments = request
        subject.announce = lambda name: announce(stage(name, timeout))
        try:
            return getattr(subject, method)(*arguments)
        except BadInput as problem:
            return problem

    return answer, ()


def find_functions(*given: Any) -> Functions:
    """Takes the kernel, the reference and `args`, and looks up those that are names."""
    functions = Functions(
        *(
            find_named(each, f"--{flag}") if isinstance(each, str) else each
            for flag, each in zip(Functions._fields, given, strict=True)
        )
    )
    for flag, each, name in zip(Functions._fields[:2], functions, given, strict=False):
        if each is not None and not callable(each):
            raise BadInput(f"--{flag}: {name} is not a function")
    return functions
