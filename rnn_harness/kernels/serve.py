"""The worker's side: loads a Python kernel, and answers calls until its input closes.

Each message is one pickle. Replies are (kind, content), and hold only text and plain arrays.
"""

import faulthandler
import os
import pickle
import sys
from typing import Any

from ..spec.errors import BadInput, KernelFailure
from .finding import find_kernel, loaded_runtimes
from .interface import guarded_call


def serve(spec: str) -> None:
    # The pipes move to private descriptors, out of reach of whatever the kernel reads or prints.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable(all_threads=False)  # a crash then shows the kernel's line

    def reply(kind: str, content: Any = None) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        pickle.dump((kind, content), replies)
        replies.flush()

    environment = dict(os.environ)
    try:
        kernel = find_kernel(spec)
    except BadInput as problem:
        reply("bad input", str(problem))
        return
    # A kernel that sets variables may need them in place before a runtime is imported.
    reply("ready", loaded_runtimes() if environment.items() >= os.environ.items() else {})
    while requests.peek(1):
        try:
            reply("outputs", guarded_call(kernel, *pickle.load(requests)))
        except NotImplementedError as problem:
            reply("not implemented", str(problem))
        except KernelFailure as problem:
            reply("failure", str(problem))
