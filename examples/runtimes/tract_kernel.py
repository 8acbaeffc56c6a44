"""tract. `pip install onnx tract`. Its activations are approximate: declare --activation-error."""

import tempfile
from functools import lru_cache
from pathlib import Path

import tract

import rnn_harness

# What it says of a model that it does not support. Any other error is no refusal.
REFUSALS = ("Non constant seq_len is not supported", "Unknown DatumType", "Unimplemented(")


@lru_cache(maxsize=1)  # a stream brings the same model with every frame
def loaded(content):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(content)
        return tract.onnx().load(path).into_model().into_runnable()


def infer(model, feeds):
    runnable = loaded(model.SerializeToString())
    results = runnable.run([feeds[given.name] for given in model.graph.input])
    return [result.to_numpy() for result in results]


def evaluate(model, feeds):
    try:
        return infer(model, feeds)
    except tract.TractError as problem:
        if any(refusal in str(problem) for refusal in REFUSALS):
            raise NotImplementedError(problem) from problem
        raise


run = rnn_harness.onnx_kernel(evaluate)
