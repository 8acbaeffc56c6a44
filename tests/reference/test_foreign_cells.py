"""The budget of cells that nobody derived one for, against PyTorch in each type."""

import numpy as np
import pytest

from rnn_harness.data.datasets import to_data_type
from rnn_harness.reference.budget.precision import Precision, limits
from rnn_harness.reference.stepwise.network import free_running
from rnn_harness.verdict.compare import CHECKED_SHARE, compare
from tests.support.foreign_cells import CELLS, problem

TYPES = {"half": "float16", "bfloat16": "bfloat16", "float": "float32"}


def torch_step(torch, name, x, states, p):
    """The output and the new states. PyTorch rounds the result of every operation."""
    if name == "min-gru":
        h = torch.lerp(states[0], x @ p["w_h"], torch.sigmoid(x @ p["w_z"] + p["b"]))
        return h, [h]
    if name == "layer-norm-lstm":
        (h, c), norm = states, torch.nn.functional.layer_norm
        z = x @ p["w_x"] + h @ p["w_h"]
        i, f, g, o = norm(z, z.shape[1:], p["gain_z"], p["b"]).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * norm(c, c.shape[1:], p["gain_c"], p["b_c"]).tanh()
        return h, [h, c]
    dt = torch.nn.functional.softplus(x @ p["w_dt"] + p["b_dt"])
    decay = torch.exp(dt[..., None] * p["a"])
    s = decay * states[0] + torch.einsum("bd,bn->bdn", dt * x, x @ p["w_b"])
    return torch.einsum("bdn,bn->bd", s, x @ p["w_c"]) + x * p["d"], [s]


def torch_results(name, inputs, dtype):
    torch, cell = pytest.importorskip("torch"), problem(name)[0].cell
    given = {n: torch.tensor(a, dtype=getattr(torch, dtype)) for n, a in inputs.items()}
    seeds = [given.pop(n) for n in ("dy", *(f"d{state}_last" for state in cell.states))]
    leaves = {n: tensor.requires_grad_() for n, tensor in given.items()}
    states, outputs = [leaves[f"{state}0"] for state in cell.states], []
    for x in leaves["x"]:
        output, states = torch_step(torch, name, x, states, leaves)
        outputs.append(output)
    names = (cell.output, *(f"{state}_last" for state in cell.states))
    results = dict(zip(names, (torch.stack(outputs), *states), strict=True))
    torch.autograd.backward(list(results.values()), seeds)
    results |= {f"d{n}": leaf.grad for n, leaf in leaves.items()}
    return {n: tensor.detach().double().numpy() for n, tensor in results.items()}


def compared(equations, inputs, outputs, data_type):
    own = limits(data_type)
    precision = Precision(own, limits("float"), own, len(inputs["x"]))
    expected = equations.expectations(inputs, precision, outputs)
    return {
        name: compare(
            expected[name], array, len(array) == len(inputs["x"]), precision.vanished,
            by_agreement=name.startswith("d"),
        )
        for name, array in outputs.items()
    }  # fmt: skip


def failing(comparisons):
    return {name for name, comparison in comparisons.items() if comparison.share.max() > 1}


@pytest.mark.parametrize("name", CELLS)
def test_the_reference_matches_pytorch(name):
    equations, inputs = problem(name)
    ours = free_running(equations, inputs)
    for tensor, theirs in torch_results(name, inputs, "float64").items():
        np.testing.assert_allclose(ours[tensor], theirs, rtol=1e-10, atol=1e-12, err_msg=tensor)


@pytest.mark.parametrize("data_type", TYPES)
@pytest.mark.parametrize("name", CELLS)
def test_pytorch_passes(name, data_type):
    equations, inputs = problem(name, steps=20, data_type=data_type)
    found = compared(equations, inputs, torch_results(name, inputs, TYPES[data_type]), data_type)
    assert not failing(found)
    assert min(comparison.checked for comparison in found.values()) >= CHECKED_SHARE


@pytest.mark.parametrize("name", CELLS)
def test_any_output_that_is_a_tenth_off_fails_in_half(name):
    equations, inputs = problem(name, steps=20, data_type="half")
    exact = free_running(equations, inputs)
    hidden = set(equations.cell.states) - {equations.cell.output}
    outputs = {n: to_data_type(a, "half") for n, a in exact.items() if n not in hidden}
    assert not failing(compared(equations, inputs, outputs, "half"))
    for tensor, array in outputs.items():
        assert tensor in failing(
            compared(equations, inputs, outputs | {tensor: 1.1 * array}, "half")
        )


@pytest.mark.parametrize("data_type", TYPES)
def test_a_parallel_scan_may_sum_in_another_order(data_type):
    equations, inputs = problem("min-gru", steps=256, data_type=data_type)
    inputs["x"][..., 0], inputs["w_z"][0, ::2] = 1, -5  # half the units have a long memory

    def stored(value):
        return to_data_type(value, data_type).astype(np.float64)

    update = stored(1 / (1 + np.exp(-stored(inputs["x"] @ inputs["w_z"] + inputs["b"]))))
    kept, added = stored(1 - update), stored(update * stored(inputs["x"] @ inputs["w_h"]))
    for reach in 2 ** np.arange(8):
        added[reach:] = stored(added[reach:] + stored(kept[reach:] * added[:-reach]))
        kept[reach:] = stored(kept[reach:] * kept[:-reach])
    outputs = {"h": stored(added + stored(kept * inputs["h0"]))}
    forward = equations._replace(phase="fwd")
    assert not failing(compared(forward, inputs, outputs, data_type))
