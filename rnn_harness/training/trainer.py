"""Compiles a training step for the simulated device, and runs it."""

from collections.abc import Collection, Iterator

import numpy as np

from ..device.compiler.lowering import compile_graph
from ..device.compiler.memory import Memory
from ..device.compiler.program import Program
from ..device.engines import engine_for
from ..device.engines.origins import Origin, OriginEngine
from ..device.models.training import Objective, build_step
from ..kernels.simulated import blueprint, compile_options, fault_of
from ..spec.case import Case
from ..spec.tensors import Arrays, Role, having
from .batch import IGNORED, Batch
from .recipe import Recipe


class Trainer:
    """One compiled step. Without a batch it can say whether it fits, but cannot run."""

    def __init__(
        self, case: Case, recipe: Recipe, passes: Collection[str], batch: Batch | None
    ) -> None:
        self.case, self.recipe, self.batch = case, recipe, batch
        layer = case.layer
        lengths = layer.lengths if layer.packed else None
        if batch and layer.packed:
            lengths = tuple(np.diff(batch.inputs["offsets"]).tolist())
        self.ignore_index = recipe.ignore_index
        if self.ignore_index is None and layer.has_lengths:
            self.ignore_index = IGNORED
        objective = Objective(
            recipe.loss,
            recipe.reduction,
            recipe.softmax == "stable",
            self.ignore_index,
            recipe.l1_weight,
            recipe.loss_scale,
            recipe.learning_rate,
        )
        fault, spec = fault_of(case), blueprint(case, lengths, emit_gates=False)
        self.step = build_step(fault.blueprint(spec) if fault else spec, objective, bool(fault))
        graph = fault.graph(self.step) if fault else self.step.graph
        options = compile_options(case)._replace(passes=passes)
        program = compile_graph(graph, case.device.target, options)
        self.program = fault.program(program) if fault else program
        self.memory = Memory(self.program)

    def run(self) -> Iterator[tuple[Arrays, Arrays]]:
        """Each step's inputs and outputs. It stops early once a weight is no longer finite."""
        assert self.batch
        layer, (_, inputs, labels) = self.case.layer, self.batch
        if self.ignore_index is not None:
            labels = np.where(labels == IGNORED, self.ignore_index, labels)
        for step in range(self.recipe.steps):
            # Fresh random bits each step, or stochastic rounding would repeat its errors.
            seed = (self.case.data_seed + step) % 2**32
            engine = engine_for(self.program, layer.rounding == "stochastic", seed)
            engine.load(self.step.feed(inputs | {"labels": labels}))
            outputs = self.step.collect(engine.run())
            del engine
            yield inputs, outputs
            weights = new_weights(self.case, outputs)
            if not all(np.isfinite(weight).all() for weight in weights.values()):
                return
            inputs = inputs | weights

    def origin(self, tensor: str, index: tuple[int, ...]) -> Origin:
        engine = OriginEngine(self.program)
        labels = self.step.collect(engine.run())
        return engine.trace(int(labels[tensor][index]))


def compile_step(recipe: Recipe, batch: Batch | None, case: Case) -> tuple[Program, Memory]:
    trainer = Trainer(case, recipe, recipe.enabled_passes, batch)
    return trainer.program, trainer.memory


def new_weights(case: Case, outputs: Arrays) -> Arrays:
    return {name: outputs[f"new_{name}"] for name in having(case.layer, Role.PARAMETER)}
