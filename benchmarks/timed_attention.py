"""Times one whole check of linear attention, and its yardstick, in a fresh process.

speed.py runs this. The yardstick is the chunked form in float64, with no noise and no budget.
"""

import sys
from time import process_time

import numpy as np

from benchmarks.timed_check import best_of
from examples.linear_attention import run
from rnn_harness import Layer, verify
from rnn_harness.data.datasets import generate
from rnn_harness.host.threads import one_blas_thread
from rnn_harness.reference.attention.arrays import Steps
from rnn_harness.reference.attention.chunked import Chunk

CHUNK = 64


def chunked_pass(steps, s, dy=None):
    chunks, spans = [], [slice(at, at + CHUNK) for at in range(0, steps.q.shape[-2], CHUNK)]
    for span in spans:
        chunks.append(Chunk(steps.part(span), s, lambda value: value))
        chunks[-1].output()
        s = chunks[-1].after
    ds = np.zeros_like(s)
    for span in reversed(spans) if dy is not None else ():
        _, ds = chunks.pop().backward(dy[..., span, :], ds)


def yardsticks(layer):
    """The seconds for a forward and backward pass, and for a forward pass alone."""
    inputs = {name: np.float64(array) for name, array in generate(layer, "scaled", 0).items()}
    s0 = inputs.pop("s0")[:, :, None]
    by_head = {
        name: np.moveaxis(array.reshape(*array.shape[:3], 1, -1), 0, -2).copy()
        for name, array in inputs.items()
    }
    dy, steps = by_head.pop("dy"), Steps(**by_head)
    passes = (lambda: chunked_pass(steps, s0, dy), lambda: chunked_pass(steps, s0))
    return [best_of(3, each) for each in passes]


@one_blas_thread()
def main(data_type: str, steps: str) -> None:
    sizes = {"heads": 4, "key_size": 128, "value_size": 128}
    layer = Layer("linear-attention", int(steps), data_type=data_type, phase="all", **sizes)
    start = process_time()
    report = verify(run, layer)
    seconds = process_time() - start
    assert report.verdict == "pass", report
    print(seconds, *yardsticks(layer))


if __name__ == "__main__":
    main(*sys.argv[1:])
