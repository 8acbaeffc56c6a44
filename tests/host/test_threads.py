import pytest

from examples.numpy_kernel import run
from rnn_harness import Layer, verify
from rnn_harness.host.threads import _controls

pytestmark = pytest.mark.skipif(not _controls(), reason="needs a numpy with OpenBLAS")


@pytest.mark.parametrize(("chosen", "during"), [(False, 1), (True, 2)])
def test_a_check_takes_one_thread_unless_the_user_chose(monkeypatch, chosen, during):
    get_threads, set_threads = _controls()
    before, seen = get_threads(), set()
    if not chosen:
        monkeypatch.delenv("OPENBLAS_NUM_THREADS")

    def kernel(layer, inputs):
        seen.add(get_threads())
        return run(layer, inputs)

    set_threads(2)
    try:
        assert verify(kernel, Layer("gru", 4)).verdict == "pass"
        assert (seen, get_threads()) == ({during}, 2)
    finally:
        set_threads(before)
