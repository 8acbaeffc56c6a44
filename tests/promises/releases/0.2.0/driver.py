"""What the three kernels share: lengths, layouts, directions and stacks, around one sweep.

A sweep runs one cell over rows of equal length, in float32:

    y, finals, backward = sweep(x, states, parameters, store)
    dx, dstates, dparameters = backward(dy, dfinals)

`store` rounds to the layer's type. Nothing here comes from the harness.
"""

import numpy as np

OPTIONS = ("batch-first",)  # a kernel that declares these gets their cases in a suite


def logistic(z):
    return 1 / (1 + np.exp(-z))


def outer(left, right):
    """A weight's gradient: the sum over steps and rows."""
    return np.tensordot(left, right, axes=([0, 1], [0, 1]))


def rounding_to(data_type):
    def to_bfloat16(array):
        bits = np.array(array, np.float32).view(np.uint32)
        rounded = (bits + 0x7FFF + (bits >> 16 & 1) & 0xFFFF0000).view(np.float32)
        return np.where(np.isnan(array), array, rounded)

    def to_half(array):
        return array.astype(np.float16).astype(np.float32)

    return {"bfloat16": to_bfloat16, "half": to_half, "float": np.asarray}[data_type]


@np.errstate(all="ignore")
def run_layer(layer, inputs, sweep, states, parameters, output):
    """`states` holds the shape of each, for one row. `output` is a name and a width."""
    steps, rows, (name, width) = layer.sequence_size, layer.batch_size, output
    store, cells = rounding_to(layer.data_type), layer.num_layers * layer.directions
    lengths = inputs.get("lengths", np.full(rows, steps))
    lengths = np.diff(inputs["offsets"]) if layer.packed else lengths
    valid = np.arange(steps) < lengths[:, None]

    def sequence(key, size):
        array = np.zeros((steps, rows, size), np.float32)
        if key in inputs and layer.packed:
            array.swapaxes(0, 1)[valid] = inputs[key]
        elif key in inputs:
            array[:] = inputs[key].swapaxes(0, 1) if layer.batch_first else inputs[key]
        return array

    def stacks(pattern):
        arrays = [np.zeros((cells, rows, *shape), np.float32) for shape in states.values()]
        for state, array in zip(states, arrays, strict=True):
            array[:] = inputs.get(pattern.format(state), 0)
            if layer.empty_rows == "zero":
                array[:, lengths == 0] = 0
        return arrays

    x, carried, levels = sequence("x", layer.input_size), stacks("{}0"), []
    for level in range(layer.num_layers):
        y, sweeps = np.zeros((steps, rows, layer.directions * width), np.float32), []
        for side in range(layer.directions):
            suffix = f"_l{level}" * (level > 0) + "_reverse" * side
            own = {
                p: inputs[p + suffix].astype(np.float32) for p in parameters if p + suffix in inputs
            }
            for length in np.unique(lengths[lengths > 0]):
                group = np.flatnonzero(lengths == length)
                times = np.arange(length)[:: -1 if side or layer.reverse else 1, None]
                entry = level * layer.directions + side, group
                part = times, group, slice(side * width, (side + 1) * width)
                starts = [array[entry] for array in carried]
                y[part], finals, backward = sweep(x[part[:2]], starts, own, store)
                for array, final in zip(carried, finals, strict=True):
                    array[entry] = final
                sweeps.append((backward, suffix, entry, part))
        levels.append((x, sweeps))
        x = store(y)
    sequences = {name: x}
    others = {f"{state}_last": array for state, array in zip(states, carried, strict=True)}

    sums = {}
    if layer.phase != "fwd":
        dy, carried = sequence("dy", layer.directions * width), stacks("d{}_last")
        for x, sweeps in reversed(levels):
            dx = np.zeros_like(x)
            for backward, suffix, entry, part in sweeps:
                share, dstates, gradients = backward(dy[part], [array[entry] for array in carried])
                dx[part[:2]] += share
                for array, dstate in zip(carried, dstates, strict=True):
                    array[entry] = dstate
                for p, gradient in gradients.items():
                    sums[f"d{p}{suffix}"] = sums.get(f"d{p}{suffix}", 0) + gradient
            dy = store(dx)
        sequences["dx"] = dy
        others |= {f"d{state}0": array for state, array in zip(states, carried, strict=True)}

    if layer.packed or layer.batch_first:
        sequences = {n: a.swapaxes(0, 1) for n, a in sequences.items()}
    results = {n: a[valid] if layer.packed else a for n, a in sequences.items()}
    results |= {n: a if cells > 1 else a[0] for n, a in others.items()}
    return {n: store(a) for n, a in (results | sums).items()}
