"""tract. `pip install onnx tract`. Its activations are approximate: declare --activation-error."""

import tempfile
from pathlib import Path

import tract

import rnn_harness


def evaluate(model, feeds):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model.SerializeToString())
        runnable = tract.onnx().load(path).into_model().into_runnable()
    results = runnable.run([feeds[given.name] for given in model.graph.input])
    return [result.to_numpy() for result in results]


run = rnn_harness.onnx_kernel(evaluate)
