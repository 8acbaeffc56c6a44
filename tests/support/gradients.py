"""Compares the reference's gradients with finite differences."""

import numpy as np
import pytest

from rnn_harness.reference.stepwise.network import free_running


def assert_matches_finite_differences(equations, inputs, overrides=()):
    cell, step = equations.cell, 1e-6
    seeds = {cell.output: "dy"} | {f"{state}_last": f"d{state}_last" for state in cell.states}

    def loss(name, change):
        changed = inputs | {name: inputs[name] + change}
        results = free_running(equations._replace(phase="fwd"), changed, overrides)
        return sum((results[n] * inputs[seed]).sum() for n, seed in seeds.items() if seed in inputs)

    gradients, random = free_running(equations, inputs, overrides), np.random.default_rng(0)
    for name in sorted(inputs.keys() - {"lengths", *seeds.values()}):
        direction = random.normal(size=inputs[name].shape)
        slope = (loss(name, step * direction) - loss(name, -step * direction)) / (2 * step)
        assert gradients[f"d{name}"].shape == direction.shape, name
        claimed = (gradients[f"d{name}"] * direction).sum()
        assert claimed == pytest.approx(slope, rel=1e-6, abs=1e-7), name
