"""The worker's side: loads a Python kernel, and answers requests until its input closes.

Each message is one pickle. A request of None asks for a fresh start. A reply is an answer, or an
exception of ours to raise, and may follow any number of `Stage`s.
"""

import faulthandler
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from ...spec.errors import BadInput
from ...spec.findings import KernelFailure, NoVerdict
from ..interface import Kernel, guarded_call
from ..lookup import find_kernel
from ..protected_files import in_use, start_watching

if TYPE_CHECKING:
    from .forks import Announce, Answer

Loaded = tuple["Answer", tuple[str, ...]]  # with the options that the kernel declares


def load(spec: str) -> Loaded:
    """Loads a layer's kernel. A request is then the outline of a user's cell, a model file's node
    and the arguments of a call, and the answer is the outputs."""
    kernel = find_kernel(spec)
    return lambda request, announce: _answer(kernel, request), _declared_options(kernel)


def serve(load: Callable[[str], Loaded], spec: str, forking: bool, timeout: float) -> None:
    """The first reply says whether the kernel runs in forks, and which options it declares."""
    # The pipes move to private descriptors, out of reach of whatever the kernel reads or prints.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable(all_threads=False)  # a crash then shows the kernel's line
    if hasattr(os, "register_at_fork"):  # a fork that outlived us would keep the harness waiting
        os.register_at_fork(
            after_in_child=partial(_point_at_nothing, requests.fileno(), replies.fileno())
        )
    outputs_used = start_watching()

    def reply(content: Any) -> None:
        pickle.dump(content, replies)
        replies.flush()

    if forking:
        from .forks import Forks, import_ahead, open_files

        before = open_files()
    try:
        loaded, options = load(spec)
        for output in outputs_used:
            raise in_use(output)
    except BadInput as problem:
        reply(problem)
        return

    def answer_and_flush(request: Any, announce: "Announce") -> Any:
        try:
            return loaded(request, announce)
        finally:
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):  # the kernel may have closed or replaced it
                    stream.flush()

    answer: Answer = answer_and_flush
    if forking := forking and before is not None and open_files() == before:
        import_ahead()
        answer = Forks(answer, timeout, requests.fileno())
    reply((forking, options))
    while requests.peek(1):
        reply(answer(pickle.load(requests), reply))
    if forking:
        answer(None, reply)


def _declared_options(kernel: Kernel) -> tuple[str, ...]:
    """An `options` that holds anything but names, such as its own settings, declares nothing."""
    with suppress(Exception):
        given = getattr(kernel, "options", ())
        names = (given,) if isinstance(given, str) else tuple(given)
        if not isinstance(given, Mapping) and all(isinstance(name, str) for name in names):
            return tuple(map(str, names))
    return ()


def _point_at_nothing(*descriptors: int) -> None:
    with open(os.devnull, "r+b") as nothing:
        for descriptor in descriptors:
            os.dup2(nothing.fileno(), descriptor, inheritable=False)


def _answer(kernel: Kernel, request: Any) -> Any:
    if callable(request):  # a Task
        return request(kernel)
    outline, own, *call = request
    if own:
        from ..adapters.onnx_kernel import OnnxKernel

        kernel = partial(kernel.run_own, own) if isinstance(kernel, OnnxKernel) else kernel
    if outline:
        from ...spec.own_cells.registry import adopt

        adopt(outline)
    try:
        return guarded_call(kernel, *call)
    except NotImplementedError as problem:
        return NotImplementedError(str(problem))  # a subclass of the kernel's might not unpickle
    except (KernelFailure, NoVerdict) as problem:
        return problem
