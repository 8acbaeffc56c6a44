"""Stand-ins for the harness's processes, whose imports take most of a short run."""

import pickle

from rnn_harness.suite.running.pool import Pool
from rnn_harness.suite.running.runner import KernelRunner


def _sent(message):
    return pickle.loads(pickle.dumps(message))


class OneJob:
    """A pool of one, whose tasks run here. The kernel keeps its own process."""

    def __init__(self):
        self._runner = None

    def stream(self, task, arguments):
        for argument in arguments:
            self._runner = self._runner or KernelRunner().__enter__()
            yield from map(_sent, _sent(task)(self._runner, _sent(argument)))

    def close(self):
        if self._runner:
            self._runner.__exit__()
        self._runner = None


def pool_of(size):
    return Pool(size) if size > 1 else OneJob()
