"""The reference against PyTorch's layers and automatic gradients, in float64."""

import numpy as np
import pytest

from rnn_harness.data.datasets import generate
from rnn_harness.reference.stepwise.network import free_running
from rnn_harness.verdict.expected import equations_of
from tests.support.cases import case_of, widened

CELLS = {
    "RNN": "rnn --nonlinearity-type tanh",
    "LSTM": "lstm --cell-order {input,forget,cell,output}",
    "GRU": "gru --reset-after true",
}
OUR_NAMES = {"weight_ih": "w_x", "weight_hh": "w_h", "bias_ih": "b", "bias_hh": "b_h"}
STEPS, ROWS, INPUTS, OUTPUTS = 5, 3, 4, 6


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def torch_results(torch, kind, layer, inputs):
    module = getattr(torch.nn, kind)(
        INPUTS, OUTPUTS, layer.num_layers, bidirectional=layer.bidirectional
    )
    leaves = {n: torch.tensor(a, requires_grad=True) for n, a in inputs.items() if n != "lengths"}
    parameters = {}
    for name, parameter in module.named_parameters():
        stem, level = name.split("_l")
        ours = OUR_NAMES[stem] + f"_l{level}".replace("_l0", "")
        parameters[name] = leaves.get(ours, torch.zeros(parameter.shape).double()).t()
    lengths = inputs.get("lengths", [STEPS] * ROWS)
    x = torch.nn.utils.rnn.pack_padded_sequence(leaves["x"], lengths, enforce_sorted=False)
    start = tuple(leaves[f"{state}0"].reshape(-1, ROWS, OUTPUTS) for state in layer.states)
    h, last = torch.func.functional_call(
        module, parameters, (x, start if kind == "LSTM" else start[0])
    )
    results = {"h": torch.nn.utils.rnn.pad_packed_sequence(h, total_length=STEPS)[0]}
    loss = (results["h"] * leaves.pop("dy")).sum()
    for state, value in zip(layer.states, last if kind == "LSTM" else [last], strict=True):
        results[f"{state}_last"] = value.reshape(inputs["h0"].shape)
        loss += (results[f"{state}_last"] * leaves.pop(f"d{state}_last")).sum()
    loss.backward()
    results |= {f"d{name}": leaf.grad for name, leaf in leaves.items()}
    return {name: value.detach().numpy() for name, value in results.items()}


@pytest.mark.parametrize("kind", CELLS)
@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--num-layers 3",
        "--bidirectional",
        "--variable-time-steps {2,5,1}",
        "--num-layers 2 --bidirectional --variable-time-steps {4,1,3}",
    ],
)
def test_the_reference_matches_pytorch(torch, kind, flags):
    layer = case_of(
        f"{CELLS[kind]} {flags} --sequence-size {STEPS} --batch-size {ROWS} --input-size {INPUTS} "
        f"--output-size {OUTPUTS} --phase all --data-type float --final-state-gradients"
    ).layer
    inputs = widened(generate(layer, "scaled", 1))
    ours = free_running(equations_of(layer), inputs)
    for name, theirs in torch_results(torch, kind, layer, inputs).items():
        np.testing.assert_allclose(ours[name], theirs, rtol=1e-12, atol=1e-12, err_msg=name)
