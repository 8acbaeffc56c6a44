"""Keras 3 on JAX: one layer in one direction, forward, in float. `pip install keras jax`."""

import os

import numpy as np

os.environ["KERAS_BACKEND"] = "jax"
import keras

LAYERS = {"rnn": keras.layers.SimpleRNN, "lstm": keras.layers.LSTM, "gru": keras.layers.GRU}
GATES = {"lstm": ("input", "forget", "cell", "output"), "gru": ("update", "reset", "cell")}
ACTIVATIONS = ("tanh", "sigmoid", "relu", "hard_sigmoid", "swish")
LACKING = (
    *("packed", "no_input_weights", "with_attention", "bidirectional", "peepholes", "clip"),
    *("projection_size", "cell_clip", "coupled_gate", "forget_bias", "recurrent_bias"),
)


def require(layer):
    used = {layer.activation, layer.recurrent_activation}
    needs = {f"no --{name.replace('_', '-')}": not getattr(layer, name) for name in LACKING} | {
        "--phase fwd": layer.phase == "fwd",
        "--data-type float": layer.data_type == "float",
        "--num-layers 1": layer.num_layers == 1,
        "--origin-mode true": layer.origin_mode,
        f"activations among {', '.join(ACTIVATIONS)}": used <= set(ACTIVATIONS),
        "a slope of 1/6": "hard_sigmoid" not in used or np.isclose(layer.hard_sigmoid_slope, 1 / 6),
    }
    if unmet := [need for need, met in needs.items() if not met]:
        raise NotImplementedError(f"this kernel needs {unmet[0]}")


def run(layer, inputs):
    require(layer)

    def parameter(name):
        array = inputs.get(name, np.zeros(layer.gate_width, np.float32))
        if layer.cell == "rnn":
            return array
        blocks = np.split(array, len(layer.cell_order), axis=-1)
        return np.concatenate([blocks[layer.cell_order.index(g)] for g in GATES[layer.cell]], -1)

    settings = {"activation": layer.activation, "go_backwards": layer.reverse}
    if layer.cell != "rnn":
        settings["recurrent_activation"] = layer.recurrent_activation
    if layer.cell == "gru":
        settings["reset_after"] = layer.reset_after
    module = LAYERS[layer.cell](
        layer.output_size,
        return_sequences=True,
        return_state=True,
        zero_output_for_mask=True,  # else a masked step repeats the last output
        kernel_initializer="zeros",
        recurrent_initializer="zeros",
        **settings,
    )
    x = inputs["x"] if layer.batch_first else inputs["x"].swapaxes(0, 1)
    module.build(x.shape)
    bias = np.stack([parameter("b"), parameter("b_h")]) if layer.reset_after else parameter("b")
    module.set_weights([parameter("w_x"), parameter("w_h"), bias])

    zeros = np.zeros((layer.batch_size, layer.output_size), np.float32)
    initial = [inputs.get(f"{state}0", zeros) for state in layer.states]
    mask = np.arange(x.shape[1]) < inputs["lengths"][:, None] if "lengths" in inputs else None
    h, *finals = map(np.asarray, module(x, initial_state=initial, mask=mask))
    h = h[:, ::-1] if layer.reverse else h  # go_backwards returns reversed time
    outputs = {f"{state}_last": final for state, final in zip(layer.states, finals, strict=True)}
    return outputs | {"h": h if layer.batch_first else h.swapaxes(0, 1)}


run.options = ("batch-first", "hard-sigmoid-slope")
