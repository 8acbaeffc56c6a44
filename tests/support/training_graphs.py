"""Compiles and runs hand-built graphs, for the tests of training and of the passes."""

import numpy as np

from rnn_harness.device.compiler.lowering import CompileOptions, compile_graph
from rnn_harness.device.compiler.targets import TARGETS
from rnn_harness.device.engines import engine_for

MODEL, SIM = (TARGETS[name]._replace(tiles_per_ipu=5) for name in ("IpuModel2", "Sim2"))


def compiled(graph, passes=(), target=MODEL):
    return compile_graph(graph, target, CompileOptions(passes=passes))


def execute(program, inputs, stochastic=False, runs=1):
    engine = engine_for(program, stochastic, seed=7)
    engine.load(inputs)
    return [engine.run() for _ in range(runs)][-1].outputs


def drawn(graph, seed=0):
    """Inputs that every format holds exactly, with zeros of both signs."""
    rng = np.random.default_rng(seed)
    return {
        v.name: rng.integers(0, 65, v.shape) / 64 * rng.choice([-1.0, 1.0], v.shape)
        for v in graph.inputs
    }


def bits(arrays):
    return [np.ascontiguousarray(array).tobytes() for array in arrays]


def ops(program):
    return [node.op for node in program.graph.walk()]
