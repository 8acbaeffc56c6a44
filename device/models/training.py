"""The graph of a whole training step: forward pass, loss, backward pass and SGD update."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..ir.builder import Builder
from ..ir.formats import FLOAT, Format
from ..ir.graph import Value
from . import losses
from .blueprint import Blueprint
from .layers import Forward, LayerGraph


class Objective(NamedTuple):
    """Everything beyond the layer that decides a training step's graph."""

    losses: tuple[str, ...]  # they are added up
    reduction: str
    stable_softmax: bool
    ignore_index: int | None
    l1_weight: float
    loss_scale: float
    learning_rate: float


def loss_scale(g: Builder, scale: float, type: Format) -> Value:
    """The gradient that starts the backward pass, in the model's type until a pass widens it."""
    return g.apply("loss_scale", type=type, value=scale)


def sgd(
    g: Builder, weights: Sequence[Value], found: Sequence[Value], rate: float, scale: float = 1.0
) -> list[Value]:
    """The new weights, from gradients that are `scale` times too large."""
    return [
        g.apply("sgd", weight, gradient, type=weight.type, name=weight.name, rate=rate / scale)
        for weight, gradient in zip(weights, found, strict=True)
    ]


def build_step(spec: Blueprint, objective: Objective, keep_all: bool = False) -> LayerGraph:
    """The new weights stay on the device. What is only there to be judged is streamed out.

    `keep_all` makes outputs of the layer's results, which is where faults look for them.
    """
    g = Builder()
    forward = Forward(g, spec)
    streamed = ["dy"]
    outputs: dict[str, Value] = {}

    def stream(values: Mapping[str, Value]) -> None:
        if keep_all:
            outputs.update(values)
            return
        for name, value in values.items():
            g.emit(name, value)
            streamed.append(name)

    stream(forward.results)
    logits = g.watch("dy", _logits(g, forward))
    labels = g.input("labels", logits.shape[:-1], FLOAT) if "nll" in objective.losses else None
    with g.named("loss"):
        parts = {}
        if labels:
            p = losses.softmax(g, logits, stable=objective.stable_softmax)
            stream({"p": p})
            parts["nll"] = losses.nll(g, p, labels, objective.reduction, objective.ignore_index)
        if "l1" in objective.losses:
            parts["l1"] = losses.l1(g, logits, objective.l1_weight, objective.reduction)
        loss = losses.total(g, *parts.values())
        stream({"loss": loss} | (parts if objective.reduction == "none" else {}))

    with g.named("backward"):
        seed = {loss: loss_scale(g, objective.loss_scale, spec.data_type)}
        found = forward.differentiate(seed)
        stream(found)
    with g.named("backward/update"):
        weights = list(forward.parameters.values())
        of_weights = [found[f"d{name}"] for name in forward.parameters]
        new = sgd(g, weights, of_weights, objective.learning_rate, objective.loss_scale)
    outputs |= {f"new_{name}": value for name, value in zip(forward.parameters, new, strict=True)}
    return LayerGraph(g.finish(list(outputs.values())), forward, tuple(outputs), tuple(streamed))


def _logits(g: Builder, forward: Forward) -> Value:
    """`h`; or, with last-only output, the top layer's final states side by side."""
    if "h" in forward.results:
        return forward.results["h"]
    count = forward.levels * forward.directions
    states = g.split(g.rows(forward.results["h_last"]), count, axis=0)
    return g.concat(states[-forward.directions :], axis=1)
