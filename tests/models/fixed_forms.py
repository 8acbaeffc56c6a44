"""Right kernels that know only PyTorch's gate order, and one bias."""

from dataclasses import replace

from examples import numpy_kernel

ORDERS = {"lstm": ("input", "forget", "cell", "output"), "gru": ("reset", "update", "cell")}


def assumes(layer, inputs):
    own = replace(layer, cell_order=ORDERS[layer.cell], recurrent_bias=False)
    return numpy_kernel.run(own, {n: a for n, a in inputs.items() if not n.startswith("b_h")})


def refuses(layer, inputs):
    if layer.cell_order != ORDERS[layer.cell] or layer.recurrent_bias:
        raise NotImplementedError("another order, or two biases")
    return assumes(layer, inputs)


def refuses_and_errs(layer, inputs):
    return refuses(layer, inputs | {"w_h": 0 * inputs["w_h"]})
