import pytest

from rnn_harness.kernels.lookup import find_kernel
from rnn_harness.kernels.process.serve import _answer
from rnn_harness.kernels.process.worker import Worker


@pytest.fixture
def model(cli, monkeypatch):
    """The command, with its kernel in this process: a worker's imports take most of a run."""

    def exchange(worker, request, timeout):
        reply = _answer(find_kernel(worker.spec), request)
        if isinstance(reply, Exception):
            raise reply
        return reply

    monkeypatch.setattr(Worker, "start", lambda worker: None)
    monkeypatch.setattr(Worker, "_exchange", exchange)
    return lambda *words: cli("model --json -", *words)
