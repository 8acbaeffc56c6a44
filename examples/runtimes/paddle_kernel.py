"""Paddle's SimpleRNN, LSTM and GRU, with gradients, in float. `pip install paddlepaddle`."""

import itertools

import numpy as np
import paddle

MODULES = {"rnn": paddle.nn.SimpleRNN, "lstm": paddle.nn.LSTM, "gru": paddle.nn.GRU}
GATES = {"lstm": ("input", "forget", "cell", "output"), "gru": ("reset", "update", "cell")}
PARAMETERS = {"w_x": "weight_ih", "w_h": "weight_hh", "b": "bias_ih", "b_h": "bias_hh"}
LACKING = (
    *("packed", "no_input_weights", "with_attention", "reverse", "peepholes", "clip"),
    *("projection_size", "cell_clip", "coupled_gate", "forget_bias"),
)


def require(layer):
    activations = ("tanh", "relu") if layer.cell == "rnn" else ("tanh",)
    needs = {f"no --{name.replace('_', '-')}": not getattr(layer, name) for name in LACKING} | {
        "--data-type float": layer.data_type == "float",
        "--reset-after true": layer.cell != "gru" or layer.reset_after,
        "--origin-mode true": layer.origin_mode,
        "sigmoid gates": layer.recurrent_activation == "sigmoid",
        f"the activation {' or '.join(activations)}": layer.activation in activations,
    }
    if unmet := [need for need, met in needs.items() if not met]:
        raise NotImplementedError(f"this kernel needs {unmet[0]}")


def reorder(array, have, want):
    if not have:
        return array
    blocks = np.split(array, len(have), axis=-1)
    return np.concatenate([blocks[have.index(gate)] for gate in want], axis=-1)


def tensor(array):
    return paddle.to_tensor(np.ascontiguousarray(array), stop_gradient=False)


def run(layer, inputs):
    require(layer)
    module = MODULES[layer.cell](
        layer.input_size,
        layer.output_size,
        num_layers=layer.num_layers,
        direction="bidirectional" if layer.bidirectional else "forward",
        time_major=not layer.batch_first,
        **({"activation": layer.activation} if layer.cell == "rnn" else {}),
    )
    gates, parameters = GATES.get(layer.cell, ()), {}
    sides = ("", "_reverse")[: layer.directions]
    for level, side, stem in itertools.product(range(layer.num_layers), sides, PARAMETERS):
        name = stem + f"_l{level}" * (level > 0) + side
        parameter = getattr(module, f"{PARAMETERS[stem]}_l{level}{side}")
        value = inputs.get(name, np.zeros(layer.gate_width, np.float32))
        parameter.set_value(np.ascontiguousarray(reorder(value, layer.cell_order, gates).T))
        if name in inputs:
            parameters[name] = parameter

    stacked = (layer.num_layers * layer.directions, layer.batch_size, layer.output_size)
    shape = stacked if stacked[0] > 1 else stacked[1:]
    zeros = np.zeros(shape, np.float32)
    leaves = {"x": tensor(inputs["x"])}
    leaves |= {f"{state}0": tensor(inputs.get(f"{state}0", zeros)) for state in layer.states}
    initial = [leaves[f"{state}0"].reshape(stacked) for state in layer.states]
    lengths = paddle.to_tensor(inputs["lengths"].astype(np.int32)) if "lengths" in inputs else None
    h, finals = module(leaves["x"], initial if layer.cell == "lstm" else initial[0], lengths)
    results = {"h": h}
    for state, final in zip(
        layer.states, finals if layer.cell == "lstm" else [finals], strict=True
    ):
        results[f"{state}_last"] = final.reshape(shape)
    outputs = {name: result.numpy() for name, result in results.items()}
    if layer.phase == "fwd":
        return outputs

    seeds = [inputs.get("dy" if n == "h" else f"d{n}", np.zeros_like(outputs[n])) for n in results]
    paddle.autograd.backward(list(results.values()), [tensor(seed).detach() for seed in seeds])
    outputs |= {f"d{name}": leaf.grad.numpy() for name, leaf in leaves.items()}
    for name, parameter in parameters.items():
        outputs[f"d{name}"] = reorder(parameter.grad.numpy().T, gates, layer.cell_order)
    return outputs


run.options = ("batch-first", "recurrent-bias")
