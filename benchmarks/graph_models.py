"""Small ONNX models that spell their recurrences out, in the forms that exporters write."""

import re

import numpy as np
from onnx import numpy_helper, parser

WIDTH, UNITS = 6, 8


def model(text, opset=17, **weights):
    """A graph in ONNX's text form, where I and O are the usual sizes.

    A weight is an array, or the shape of one to draw. Each node is named after its first result.
    """
    text = re.sub(r"\b[IO]\b", lambda size: str(WIDTH if size[0] == "I" else UNITS), text)
    made = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> g {text}')
    random = np.random.default_rng(0)
    for name, weight in weights.items():
        if isinstance(weight, tuple):
            limit = np.sqrt(3 / weight[0]) if len(weight) == 2 else 0.5
            weight = np.float32(random.uniform(-limit, limit, weight))
        made.graph.initializer.append(numpy_helper.from_array(np.asarray(weight), name))
    for node in nodes_of(made.graph):
        node.name = next(filter(None, node.output))
    return made


def graphs_of(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            yield from graphs_of(attribute.g) if attribute.HasField("g") else ()


def nodes_of(graph):
    return [node for each in graphs_of(graph) for node in each.node]


def matrices(gates, width=WIDTH):
    return {"W": (width, gates * UNITS), "R": (UNITS, gates * UNITS), "B": (gates * UNITS,)}


LSTM = """
    xw = Gemm(x, W, B)  hr = MatMul(h, R)  z = Add(xw, hr)  zi, zf, zg, zo = Split <axis=1> (z)
    i = Sigmoid(zi)  f = Sigmoid(zf)  g = Tanh(zg)  o = Sigmoid(zo)
    kept = Mul(f, c)  added = Mul(i, g)  c_out = Add(kept, added)
    squashed = Tanh(c_out)  h_out = Mul(o, squashed)
"""
GRU = """
    xw = Gemm(x, W, B)  hr = MatMul(h, R)
    xr, xu, xn = Split <axis=1> (xw)  rr, ru, rn = Split <axis=1> (hr)
    zr = Add(xr, rr)  zu = Add(xu, ru)  r = Sigmoid(zr)  u = Sigmoid(zu)
    reset = Mul(r, rn)  zn = Add(xn, reset)  n = Tanh(zn)
    away = Sub(h, n)  kept = Mul(u, away)  h_out = Add(n, kept)
"""
_TWO_STATES = "(float[N,I] x, float[N,O] h, float[N,O] c) => (float[N,O] h_out, float[N,O] c_out)"
_ONE = np.int64([1])


def lstm():
    return model(f"{_TWO_STATES} {{{LSTM}}}", **matrices(4))


def gru():
    return model(f"(float[N,I] x, float[N,O] h) => (float[N,O] h_out) {{{GRU}}}", **matrices(3))


def layer_norm_lstm():
    body = LSTM.replace("z = Add(xw, hr)", "s = Add(xw, hr)  z = LayerNormalization(s, gain, bias)")
    body = body.replace(
        "squashed = Tanh(c_out)", "m = LayerNormalization(c_out, G)  squashed = Tanh(m)"
    )
    gains = {"gain": np.ones(4 * UNITS, "f"), "G": np.ones(UNITS, "f"), "bias": (4 * UNITS,)}
    return model(f"{_TWO_STATES} {{{body}}}", **matrices(4), **gains)


def enhancer():
    """What comes out has the shape of the frame that went in."""
    head = "(float[1,I] x, float[1,O] h) => (float[1,I] y, float[1,O] h_out)"
    tail = "logits = MatMul(h_out, D)  mask = Sigmoid(logits)  y = Mul(x, mask)"
    return model(f"{head} {{{GRU} {tail}}}", **matrices(3), D=(UNITS, WIDTH))


def convolution_cache():
    return model(
        """(float[1,I,T] x, float[1,I,3] cache) => (float[1,O,T] y, float[1,I,3] cache_out) {
            joined = Concat <axis=2> (cache, x)  cache_out = Slice(joined, start, end, axis)
            z = Conv(joined, K, B)  gate = Sigmoid(z)  y = Mul(z, gate)
        }""",
        K=(UNITS, WIDTH, 4),
        B=(UNITS,),
        start=-3 * _ONE,
        end=2**31 * _ONE,
        axis=2 * _ONE,
    )


def selective_scan():
    """One step of Mamba's."""
    return model(
        """(float[N,I] x, float[N,I,4] ssm) => (float[N,I,1] y, float[N,I,4] ssm_out) {
            raw = MatMul(x, D)  dt = Softplus(raw)  step = Unsqueeze(dt, two)
            log_decay = Mul(step, A)  decay = Exp(log_decay)
            b = MatMul(x, WB)  row = Unsqueeze(b, one)  u = Unsqueeze(x, two)  du = Mul(step, u)
            added = Mul(du, row)  kept = Mul(decay, ssm)  ssm_out = Add(kept, added)
            q = MatMul(x, WC)  gate = Sigmoid(q)  column = Unsqueeze(gate, two)
            y = MatMul(ssm_out, column)
        }""",
        D=(WIDTH, WIDTH),
        WB=(WIDTH, 4),
        WC=(WIDTH, 4),
        A=-np.float32(np.geomspace(0.01, 4, 4 * WIDTH)).reshape(WIDTH, 4),
        one=_ONE,
        two=2 * _ONE,
    )


def _suffixed(body, suffix):
    """The same cell, with values of its own."""
    names = {name for left in re.findall(r"(\w+(?:, \w+)*) = ", body) for name in left.split(", ")}
    return re.sub(r"\w+", lambda word: word[0] + suffix * (word[0] in names), body)


def by_rate():
    """Like Silero, it has one cell for each sample rate."""
    cells = [f"b () => (float[N,O] h_out{n}) {{{_suffixed(GRU, n)}}}" for n in ("_16k", "_8k")]
    return model(
        f"""(float[N,I] x, float[N,O] h, int64 sr) => (float[N,O] h_out) {{
            wide = Equal(sr, rate)
            h_out = If(wide) <then_branch={cells[0]}, else_branch={cells[1]}>
        }}""",
        **matrices(3),
        rate=np.int64(16_000),
    )


def loop(steps=12, gain=1):
    """As Keras writes it, with a counter and weights among what it carries."""
    body = GRU.replace("(h, R)", "(h, held)")
    made = model(
        f"""(float[{steps},2,I] xs) => (float[{steps},2,O] ys) {{
            count, last, weights, ys = Loop(steps, , zero, h0, R) <body=b (
                int64 turn, bool go, float time, float[2,O] h, float[O,?] held
            ) => (bool on, float later, float[2,O] h_out, float[O,?] same, float[2,O] y) {{
                on = Identity(go)  later = Add(time, one)  same = Identity(held)
                x = Gather(xs, turn)  {body}  y = Identity(h_out)
            }}>
        }}""",
        **matrices(3),
        steps=np.int64(steps),
        zero=np.float32(0),
        one=np.float32(1),
        h0=np.zeros((2, UNITS), "f"),
    )
    scale(made, "R", gain)
    return made


def scan():
    """Backwards, with rows first, and only a class's probability comes out."""
    return model(
        f"""(float[2,T,I] xs) => (float[2,1] p) {{
            last, c_last = Scan(h0, h0, xs) <
                num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
                body=b (float[2,O] h, float[2,O] c, float[2,I] x)
                => (float[2,O] h_out, float[2,O] c_out) {{{LSTM}}}
            >
            logit = MatMul(last, D)  p = Sigmoid(logit)
        }}""",
        **matrices(4),
        D=(UNITS, 1),
        h0=np.zeros((2, UNITS), "f"),
    )


def fused_then_spelled_out():
    """The fused node has an option that onnx's own evaluator ignores."""
    return model(
        f"""(float[1,1,I] frame, float[1,1,I] state, float[1,O] h)
        => (float[1,1,I] state_out, float[1,O] h_out) {{
            all, state_out = GRU <hidden_size=I, clip=0.5> (frame, FW, FR, , , state)
            x = Squeeze(state_out, first)  {GRU}
        }}""",
        **matrices(3),
        FW=(1, 3 * WIDTH, WIDTH),
        FR=(1, 3 * WIDTH, WIDTH),
        first=0 * _ONE,
    )


def scale(made, name, factor):
    tensor = next(t for graph in graphs_of(made.graph) for t in graph.initializer if t.name == name)
    array = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array((array * factor).astype(array.dtype), name))


MODELS = (
    lstm,
    gru,
    layer_norm_lstm,
    enhancer,
    convolution_cache,
    selective_scan,
    by_rate,
    loop,
    scan,
    fused_then_spelled_out,
)
