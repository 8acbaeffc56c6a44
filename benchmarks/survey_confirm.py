"""Checks the survey's failures against plain numpy, with no code of the harness.

    .venv/survey/tract/bin/python benchmarks/survey_confirm.py tract

For each feature, it prints how far the runtime is from the equations with it, and without it.
"""

import sys
import tempfile

import numpy as np

STEPS, ROWS, WIDTH = 3, 2, 17  # wide enough for a vector path, with a unit left over
BLOCKS = {"RNN": 1, "GRU": 3, "LSTM": 4}
RANDOM = np.random.default_rng(0)


def draw(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def relu(z):
    return np.maximum(z, 0)


def equations(op, given, clip=np.inf, input_forget=0, direction="forward", activations=()):
    """ONNX's Y, in float64."""
    x, (w,), (r,), (b,), (h,) = (given[n].astype(float) for n in ("X", "W", "R", "B", "initial_h"))
    c = given["initial_c"][0] if op == "LSTM" else None
    p_i, p_o, p_f = np.split(given["P"][0], 3) if "P" in given else (0, 0, 0)
    functions = [{"Relu": relu, "Tanh": np.tanh, "Sigmoid": sigmoid}[a] for a in activations]
    gate, act = (functions[0], functions[-1]) if functions else (sigmoid, np.tanh)
    y = np.zeros((STEPS, 1, ROWS, WIDTH))
    for t in range(STEPS)[:: -1 if direction == "reverse" else 1]:
        from_x = x[t] @ w.T + sum(np.split(b, 2))
        z = np.split(from_x + h @ r.T, BLOCKS[op], axis=1)
        if op == "RNN":
            h = act(z[0].clip(-clip, clip))
        elif op == "GRU":
            update, reset = (gate(block.clip(-clip, clip)) for block in z[:2])
            new = from_x[:, -WIDTH:] + (reset * h) @ r[-WIDTH:].T
            h = update * h + (1 - update) * act(new.clip(-clip, clip))
        else:
            i = gate((z[0] + p_i * c).clip(-clip, clip))
            f = 1 - i if input_forget else gate((z[2] + p_f * c).clip(-clip, clip))
            c = f * c + i * act(z[3].clip(-clip, clip))
            h = gate((z[1] + p_o * c).clip(-clip, clip)) * act(c)
        y[t, 0] = h
    if "sequence_lens" in given:
        y *= (np.arange(STEPS)[:, None] < given["sequence_lens"])[:, None, :, None]
    return y


def first_output(runtime, model, feeds):
    data = model.SerializeToString()
    if runtime == "onnxruntime":
        import onnxruntime

        return onnxruntime.InferenceSession(data).run(None, feeds)[0]
    if runtime == "onnx.reference":
        from onnx.reference import ReferenceEvaluator

        return ReferenceEvaluator(model).run(None, feeds)[0]
    if runtime == "openvino":
        import openvino

        core, exact = openvino.Core(), {"INFERENCE_PRECISION_HINT": "f32"}
        return core.compile_model(core.read_model(data), "CPU", exact)(feeds)[0]
    if runtime == "opencv":
        import cv2

        net = cv2.dnn.readNetFromONNX(np.frombuffer(data, np.uint8))
        for name, array in feeds.items():
            net.setInput(array, name)
        return net.forward(["Y"])[0]
    import tract

    with tempfile.NamedTemporaryFile(suffix=".onnx", buffering=0) as file:
        file.write(data)
        runnable = tract.onnx().load(file.name).into_model().into_runnable()
    return runnable.run(list(feeds.values()))[0].to_numpy()


def run(runtime, op, given, **attributes):
    from onnx import helper, numpy_helper

    def info(name, array):
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, element, array.shape)

    order = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")
    names = [name if name in given else "" for name in order[: max(map(order.index, given)) + 1]]
    feeds = {name: given[name] for name in names if name not in ("", *"WRBP")}
    sides = len(given["W"])
    shape = (ROWS, STEPS, sides) if attributes.get("layout") else (STEPS, sides, ROWS)
    results = {"Y": draw(*shape, WIDTH), "Y_h": given["initial_h"]}
    graph = helper.make_graph(
        [helper.make_node(op, names, list(results), hidden_size=WIDTH, **attributes)],
        op,
        [info(*feed) for feed in feeds.items()],
        [info(*result) for result in results.items()],
        [numpy_helper.from_array(given[name], name) for name in "WRBP" if name in given],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 14)])
    return first_output(runtime, model, feeds)


def confirm_onnx(runtime):
    for op, blocks in BLOCKS.items():
        plain = {"X": draw(STEPS, ROWS, WIDTH), "B": draw(1, 2 * blocks * WIDTH)}
        plain |= {name: draw(1, blocks * WIDTH, WIDTH) for name in "WR"}
        plain |= {f"initial_{s}": draw(1, ROWS, WIDTH) for s in ("hc" if op == "LSTM" else "h")}
        poisoned = plain["X"].copy()
        poisoned[0, 0, 0] = np.nan
        activations = {"RNN": ["Relu"], "GRU": ["Tanh", "Relu"], "LSTM": ["Tanh", "Relu", "Relu"]}
        features = {
            "plain": ({}, {}),
            "NaN": ({"X": poisoned}, {}),
            "lengths": ({"sequence_lens": np.array([STEPS, 1], np.int32)}, {}),
            "reverse": ({}, {"direction": "reverse"}),
            "activations": ({}, {"activations": activations[op]}),
            "clip": ({}, {"clip": 0.5}),
        }
        if op == "LSTM":
            features["peepholes"] = {"P": draw(1, 3 * WIDTH)}, {}
            features["input_forget"] = {}, {"input_forget": 1}
        for feature, (more, attributes) in features.items():
            expected = equations(op, plain | more, **attributes)
            try:
                y = run(runtime, op, plain | more, **attributes)
            except Exception as problem:
                found = f"refused, with {type(problem).__name__}"
            else:
                off, ignoring = (np.abs(y - e).max() for e in (expected, equations(op, plain)))
                found = f"off by {off:.1e}; by {ignoring:.1e} if it is ignored"
                if feature == "NaN":
                    found = f"{np.isnan(y).sum()} NaN, of {np.isnan(expected).sum()} due"
            print(f"{op:5}{feature:13}{found}")
        print(f"{op:5}{'layout':13}{batch_first_states(runtime, op, plain)}")


def batch_first_states(runtime, op, plain):
    """With `layout`, a state is (rows, directions, units). This judges the forward half."""
    given = {name: np.concatenate([a, draw(*a.shape)]) for name, a in plain.items()}
    given["X"] = plain["X"].swapaxes(0, 1).copy()
    swapped = {n: a.swapaxes(0, 1).copy() for n, a in given.items() if n.startswith("initial")}
    try:
        runs = [
            run(runtime, op, given | states, layout=1, direction="bidirectional")
            for states in (swapped, {})
        ]
    except Exception as problem:
        return f"refused, with {type(problem).__name__}"
    expected = equations(op, plain)[:, 0].swapaxes(0, 1)
    off, unswapped = (np.abs(y[:, :, 0] - expected).max() for y in runs)
    return f"off by {off:.1e}; by {unswapped:.1e} if the states come directions first"


def confirm_paddle():
    import paddle

    # The reverse half of an RNN, whose loss is the sum of its outputs.
    rnn = paddle.nn.SimpleRNN(1, 1, direction="bidirectional", time_major=True)
    x, h0 = draw(2, 2, 1), draw(2, 2, 1)
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    w_x, w_h, b, b_h = (getattr(rnn, f"{name}_l0_reverse").item() for name in names)

    def loss(w_h, lengths):
        total = 0
        for row, length in enumerate(lengths):
            h = float(h0[1, row, 0])
            for t in reversed(range(length)):
                h = np.tanh(float(x[t, row, 0]) * w_x + h * w_h + b + b_h)
                total += h
        return total

    for lengths in ([2, 2], [1, 2]):
        rnn.clear_gradients()
        rnn(*map(paddle.to_tensor, (x, h0, np.array(lengths, np.int32))))[0].sum().backward()
        slope = (loss(w_h + 1e-6, lengths) - loss(w_h - 1e-6, lengths)) / 2e-6
        found = rnn.weight_hh_l0_reverse.grad.item()
        print(f"RNN lengths {lengths}: reverse dw_h is {found:.6f}, and {slope:.6f} is due")

    # Every pre-activation is x, so h = (1 - sigmoid(x))·tanh(x), whose slope vanishes far out.
    gru = paddle.nn.GRU(1, 1)
    for name, value in zip(names, (1, 0, 0, 0), strict=True):
        parameter = getattr(gru, f"{name}_l0")
        parameter.set_value(np.full(parameter.shape, value, np.float32))
    for z in (-10.0, -100.0):
        x = paddle.to_tensor([[[z]]], stop_gradient=False)
        gru(x)[0].sum().backward()
        slope = sigmoid(-z) * (1 - np.tanh(z) ** 2 - sigmoid(z) * np.tanh(z))
        print(f"GRU at {z}: dx is {x.grad.item():.3g}, and {slope:.3g} is due")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["paddle"]:
            confirm_paddle()
        case ["onnxruntime" | "onnx.reference" | "openvino" | "opencv" | "tract" as name]:
            confirm_onnx(name)
        case _:
            sys.exit("name one: onnxruntime, onnx.reference, openvino, opencv, tract or paddle")
