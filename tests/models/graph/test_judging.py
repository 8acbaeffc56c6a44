"""The command's verdicts on graphs that carry a state."""

import shlex
from xml.etree import ElementTree

import pytest

pytest.importorskip("onnxruntime")

import numpy as np
import onnx

from benchmarks import graph_models as models
from benchmarks.graph_models import GRU, UNITS, WIDTH, matrices, scale
from rnn_harness.kernels.adapters import onnx_runtimes
from tests.models.graph import runtimes
from tests.support.onnx_files import random
from tests.support.paths import EXAMPLES

ONE_STATE = "(float[1,I] frame, float[1,O] h) => (float[1,O] h_out)"


@pytest.fixture
def judged(model, tmp_path):
    """Eight frames of a model. A kernel is one of the benchmarks', or of this folder's."""

    def judge(made, *words, kernel="", **inputs):
        onnx.save(made, path := tmp_path / "m.onnx")
        if inputs:
            np.savez(tmp_path / "in.npz", **inputs)
            words += "--inputs", tmp_path / "in.npz"
        if kernel:
            home = runtimes.__name__ if hasattr(runtimes, kernel) else "benchmarks.graph_runtimes"
            words += "--kernel", f"{home}:{kernel}"
        runtimes.CALLS.clear()
        return model(path, *words, *([] if "--sequence-size" in words else ["--sequence-size", 8]))

    return judge


def graph_of(result):
    return next(case for case in result.json["cases"] if case["name"] == "graph")


def behind(front, ports=ONE_STATE, opset=17, **weights):
    """A GRU whose x is computed by these nodes."""
    return models.model(f"{ports} {{{front} {GRU}}}", opset, **matrices(3), **weights)


@pytest.mark.parametrize("make", models.MODELS)
def test_each_form_passes_and_a_wrong_operator_is_named(make, judged):
    assert judged(make()).code == 0
    result = judged(make(), kernel="hard_sigmoid")
    (line,) = graph_of(result)["diagnosis"]
    assert result.code == 1 and "in frame 0" in line and "(Sigmoid)" in line


@pytest.mark.parametrize("make", [models.lstm, models.convolution_cache, models.scan])
def test_a_forgotten_state_fails_where_it_first_matters(make, judged):
    (line,) = graph_of(judged(make(), kernel="forgets"))["diagnosis"]
    assert ("frame 0, turn 1," if make is models.scan else "frame 1,") in line


def test_the_runtimes_own_state_is_fed_back_and_the_pairs_are_stated(judged):
    result = judged(models.lstm(), kernel="recorded")
    feeds, results = zip(*runtimes.CALLS[:8], strict=True)
    assert not feeds[0]["h"].any()
    for given, (h, c) in zip(feeds[1:], results, strict=False):
        assert np.array_equal(given["h"], h) and np.array_equal(given["c"], c)
    assert result.json["states"] == {"h_out": "h", "c_out": "c"}
    assert "h_out -> h, c_out -> c" in result.err


def test_a_runtime_may_not_go_on_from_a_state_of_its_own(judged):
    assert judged(models.gru(), kernel="keeps_the_state").code == 1


@pytest.mark.parametrize(("shape", "axis"), [("?,?,I", 0), ("?,?,I", 1), ("?,2,I", 0)])
def test_the_steps_go_on_the_axis_that_the_loop_takes(shape, axis, judged):
    made = models.model(
        f"""(float[{shape}] xs, float[?,O] start) => (float[?,O] last) {{
            last = Scan(start, xs) <num_scan_inputs=1, scan_input_axes=[{axis}],
            body=b (float[?,O] h, float[?,I] x) => (float[?,O] h_out) {{{GRU}}}>
        }}""",
        **matrices(3),
    )
    assert judged(made, "--sequence-size", 3, "--state", "none", kernel="recorded").code == 0
    assert runtimes.CALLS[0][0]["xs"].shape[axis] == 3


def test_one_session_serves_every_frame(judged):
    onnx_runtimes._session.cache_clear()
    judged(models.gru())
    assert onnx_runtimes._session.cache_info().misses == 1


def test_a_recording_needs_no_state_and_each_frame_counts(judged):
    frames = random(20, 1, WIDTH)
    case = graph_of(judged(models.gru(), x=frames))
    assert (case["node"]["rests_on"], case["node"]["calls"]) == (["real", "drawn"], 20)
    frames[13, 0, 0] = 8
    case = graph_of(judged(models.gru(), kernel="wrong_past_seven", x=frames))
    assert (case["first_failure"]["step"], case["first_failure"]["data"]) == (13, "real")


def test_a_recording_reaches_fused_nodes_too(judged):
    result = judged(models.fused_then_spelled_out(), frame=random(3, 1, 1, WIDTH))
    assert [(case["verdict"], case["node"]["calls"]) for case in result.json["cases"]] == [
        ("pass", 3)
    ] * 2


def test_frames_that_are_not_finite_are_not_counted_as_passed(judged):
    frames = random(8, 1, WIDTH)
    frames[4] = np.nan
    (warning,) = graph_of(judged(models.gru(), x=frames))["warnings"]
    assert "does not rest on 4 of its 8 real calls" in warning


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"x": random(3, 1, 5)}, "with or without an axis of frames"),
        ({"x": random(0, 1, WIDTH)}, "at least one"),
        ({"x": random(3, 1, WIDTH), "h": random(3, 1, UNITS)}, "only the first frame's"),
        ({"x": random(2, WIDTH), "h": random(3, UNITS)}, "does not run on these --inputs"),
    ],
)
def test_bad_recordings(inputs, words, judged):
    result = judged(models.gru(), **inputs)
    assert result.code == 2 and words in result.err


def test_a_failure_repeats_by_its_command_and_its_dump(judged, model, tmp_path):
    page, junit, dump = (tmp_path / name for name in ("r.html", "r.xml", "d.npz"))
    reports = "--html", page, "--junit", junit, "--dump", dump
    case = graph_of(judged(models.lstm(), *reports, kernel="forgets"))
    assert graph_of(model(*shlex.split(case["command"])[2:]))["tensors"] == case["tensors"]
    assert "first operator" in page.read_text()
    assert ElementTree.parse(junit).find(".//testcase").get("classname") == "rnn-harness.graph"
    again = graph_of(result := model(*shlex.split(case["command"])[2:], "--inputs", dump))
    assert "did not use" not in result.err
    assert (again["first_failure"]["data"], again["first_failure"]["step"]) == ("real", 0)
    assert {"x", "h", "out_h_out", "ref_h_out"} <= np.load(dump).keys()


def test_every_branch_is_run(judged):
    assert "u_8k (Sigmoid)" in judged(models.by_rate(), kernel="wrong_at_8k").err
    at_16k = {"x": random(1, WIDTH), "sr": 16_000}
    assert judged(models.by_rate(), kernel="wrong_at_8k", **at_16k).code == 1


def test_a_branch_that_no_input_reaches_does_not_pass(judged):
    def make():
        return behind(
            """top = ReduceMax <keepdims=0> (frame)  loud = Greater(top, limit)
            x = If(loud) <then_branch=a () => (float[1,I] soft) {soft = Softsign(frame)},
                else_branch=b () => (float[1,I] same) {same = Identity(frame)}>""",
            limit=np.float32(1e6),
        )

    result = judged(make())
    assert result.code == 3 and "no input reached soft" in result.err
    assert judged(make(), frame=2e6 * abs(random(4, 1, WIDTH)) + 2e6 * np.eye(1, WIDTH)).code == 0


@pytest.mark.parametrize("gain", [2.0**-15, 2.0**9])
def test_drawn_inputs_neither_vanish_nor_saturate(gain, judged):
    made = behind("x = Mul(frame, gain)", gain=np.float32(gain))
    assert judged(made, kernel="recorded").code == 0
    assert 0.1 < gain * abs(runtimes.CALLS[0][0]["frame"]).max() < 10


def test_a_width_that_leaves_the_cell_idle_is_passed_over(judged):
    """Only the end of a long frame counts."""
    front = """tail = Slice(frame, start, end, one)  sum = ReduceSum(tail, one)  x = Mul(sum, V)"""
    ints = {"start": [100], "end": [103], "one": [1]}
    made = behind(front, ONE_STATE.replace("1,I", "1,T"), V=(1, WIDTH), **ints)
    assert judged(made).code == 0
    result = judged(made, "--frame-size", 50)
    assert result.code == 3 and "took frame for zero would have passed" in result.err


def test_a_model_of_magnitudes_or_tokens_gets_what_it_needs(judged):
    assert judged(behind("x = Log(frame)")).code == 0
    tokens = ONE_STATE.replace("float[1,I]", "int64[1]")
    assert judged(behind("x = Gather(table, frame)", tokens, table=(5, WIDTH))).code == 0


def test_no_pass_rests_on_a_state_that_changes_nothing(judged):
    made = models.lstm()
    scale(made, "R", 0)
    assert "took h for zero" in judged(made).err
    assert judged(models.gru(), "--sequence-size", 1).code == 3


def test_each_turn_of_a_chaotic_loop_restarts(judged):
    def make():
        made = models.model(
            """(float[T,1,I] xs) => (float[1,O] last) {
                last = Scan(h0, xs) <num_scan_inputs=1, body=b (float[1,O] h, float[1,I] x)
                => (float[1,O] h_out) { a = MatMul(x, W)  z = Gemm(h, R, a)  h_out = Sin(z) }>
            }""",
            W=(WIDTH, UNITS),
            R=(UNITS, UNITS),
            h0=np.zeros((1, UNITS), "f"),
        )
        scale(made, "R", 8)
        return made

    steps = "--sequence-size", 24
    assert judged(make(), *steps).code == 0
    assert judged(make(), *steps, kernel="slightly_larger_r").code == 1
    assert judged(make(), *steps, kernel="opaque").code == 3


def test_a_runtime_that_shows_nothing_is_judged_by_the_outputs(judged):
    assert judged(models.loop(4), kernel="opaque").code == 0
    result = judged(models.loop(4), kernel="opaque_and_wrong")
    assert result.code == 1 and "no operator can be named" in result.err


def test_every_output_and_every_repeat_is_judged(judged):
    assert (
        graph_of(judged(models.enhancer(), kernel="wrong_readout"))["first_failure"]["tensor"]
        == "y"
    )
    assert judged(models.gru(), kernel="wrong_the_second_time").code == 0
    assert judged(models.gru(), "--repeat", 2, kernel="wrong_the_second_time").code == 1
    result = judged(models.gru(), kernel="drops_a_row")
    assert result.code == 1 and "(1, 8)" in result.err


@pytest.mark.parametrize("kernel", ["half", "bfloat16"])
def test_16_bits_pass_once_declared(kernel, judged):
    undeclared = judged(models.fused_then_spelled_out(), kernel=kernel)
    for case in undeclared.json["cases"]:
        assert case["verdict"] == "fail" and f"--data-type {kernel}" in case["diagnosis"][0]
    declared = "--data-type", kernel
    assert judged(models.fused_then_spelled_out(), *declared, kernel=kernel).code == 0
    assert judged(models.gru(), *declared, kernel=f"{kernel}_hard_sigmoid").code == 1


def test_a_small_fault_deep_in_a_16_bit_graph_is_found(judged):
    """The state takes in so little of it that only the operator's own result shows it."""
    made = behind(
        "s = Sigmoid(frame)  t = Mul(s, slight)  x = Add(frame, t)", slight=np.float32(0.01)
    )
    for node in made.graph.node[3:]:
        node.op_type = node.op_type.replace("Sigmoid", "Softsign")
    assert judged(made, "--data-type", "bfloat16", kernel="bfloat16_hard_sigmoid").code == 1


@pytest.mark.parametrize(
    "kernel",
    ["larger_weights", "product_slightly_off", "uneven_weights", "opaque_with_larger_weights"],
)
def test_a_slight_fault_is_not_taken_for_16_bits(kernel, judged):
    result = judged(models.lstm(), "--batch-size", 4, kernel=kernel)
    assert result.code == 1 and "--data-type" not in result.err


def test_nor_is_one_in_a_fused_node(judged):
    result = judged(models.fused_then_spelled_out(), kernel="uneven_weights")
    assert result.json["counts"] == {"fail": 2} and "--data-type" not in result.err


@pytest.mark.parametrize(
    ("kernel", "data_type"),
    [
        ("half_operands", "half"),
        ("truncated_weights", "bfloat16"),
        ("bfloat16_products", "bfloat16"),
    ],
)
def test_16_bits_are_named_where_only_matmuls_have_them(kernel, data_type, judged):
    assert f"--data-type {data_type}" in judged(models.lstm(), kernel=kernel).err
    assert judged(models.lstm(), "--data-type", data_type, kernel=kernel).code == 0


def test_half_partial_sums_are_advised_and_pass_once_declared(judged):
    def make():
        ports = ONE_STATE.replace("1,I", "1,2048").replace("[1,", "[4,")
        return behind("x = MatMul(frame, V)", ports, V=(2048, WIDTH))

    half, rows = ("--data-type", "half"), ("--sequence-size", 4)
    result = judged(make(), *half, *rows, kernel="half_partials")
    assert result.code == 1 and "--partials-type half" in result.err
    declared = *half, "--partials-type", "half"
    assert judged(make(), *declared, *rows, kernel="half_partials").code == 0
    assert "--partials-type has no effect" in judged(make(), *declared[2:], *rows).err


def test_half_partial_sums_are_not_advised_for_a_wrong_factor(judged):
    ports = ONE_STATE.replace("1,I", "1,256").replace("[1,", "[4,")
    made = behind("x = MatMul(frame, V)", ports, V=(256, WIDTH))
    result = judged(made, "--data-type", "half", kernel="half_partials_and_larger")
    assert result.code == 1 and "--partials-type" not in result.err


def test_an_approximate_activation_is_a_near_miss(judged):
    result = judged(models.gru(), kernel="coarse_tanh")
    assert result.code == 1 and "passes with --activation-error 0.0003" in result.err
    assert "near miss" not in judged(models.gru(), kernel="hard_sigmoid").err


def test_a_near_tie_may_fall_either_way(judged):
    front = "scaled = Mul(frame, many)  whole = Floor(scaled)  x = Sin(whole)"
    made = behind(front, ONE_STATE.replace("[1,", "[N,"), many=np.float32(3.3))
    assert judged(made, "--data-type", "half", "--batch-size", 40, kernel="half").code == 0


def test_an_operator_without_a_reference_is_named(judged):
    made = behind("x = com.microsoft.Gelu(frame)")
    made.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    result = judged(made)
    assert result.code == 3 and "x (Gelu of com.microsoft) has no reference" in result.err


def test_such_an_operator_in_another_output_is_warned_of(judged):
    ports = ONE_STATE.replace("h_out", "h_out, float[1,I] y")
    result = judged(behind("x = Neg(frame)  y = RandomNormalLike(x)", ports))
    assert result.code == 0 and "the pass does not cover y" in result.err


def test_an_operator_that_onnx_gets_wrong_earns_no_verdict(judged):
    """Before opset 13, Hardmax is over all the later axes, and the evaluator takes one."""
    front = "a = Reshape(frame, cube)  b = Hardmax <axis=1> (a)  x = Reshape(b, flat)"
    made = behind(front, opset=11, cube=[1, 2, 3], flat=[1, WIDTH])
    for kernel in ("onnxruntime", "onnx.reference"):
        result = judged(made, "--kernel", kernel)
        assert result.code == 3 and "disagree" in result.err


def test_a_fused_node_in_a_graph_has_our_own_reference(judged):
    result = judged(models.fused_then_spelled_out(), "--kernel", "onnx.reference")
    assert "(GRU)" in graph_of(result)["diagnosis"][0]


def test_unsorted_nodes_and_a_file_in_half(judged):
    made = models.gru()
    made.graph.node.append(made.graph.node.pop(0))
    for port in (*made.graph.input, *made.graph.output):
        port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    for tensor in made.graph.initializer:
        array = onnx.numpy_helper.to_array(tensor).astype(np.float16)
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    assert judged(made).code == 0


@pytest.mark.parametrize(
    "kernel", [f"{EXAMPLES}/numpy_kernel.py:run", f"{runtimes.__name__}:one_node_only"]
)
def test_a_kernel_that_cannot_run_a_graph_passes_only_on_request(kernel, judged):
    made = models.fused_then_spelled_out()
    result = judged(made, "--kernel", kernel)
    assert (result.code, result.json["counts"]) == (3, {"inconclusive": 1, "pass": 1})
    assert "--fused-only" in graph_of(result)["message"]
    result = judged(made, "--kernel", kernel, "--fused-only")
    assert result.code == 0 and "only the fused nodes were judged" in result.json["warnings"][0]


def test_a_stream_of_fused_nodes_is_run_if_the_kernel_can(judged):
    made = models.model(
        """(float[1,1,I] x, float[1,1,O] h) => (float[1,1,O] h_out) {
            all, h_out = GRU <hidden_size=O> (x, W, R, , , h)
        }""",
        W=(1, 3 * UNITS, WIDTH),
        R=(1, 3 * UNITS, UNITS),
    )
    assert judged(made).json["counts"] == {"pass": 2}
    result = judged(made, "--kernel", f"{EXAMPLES}/numpy_kernel.py:run")
    assert (result.code, result.json["counts"]) == (0, {"pass": 1})


def fused_stream(front="x = Identity(xs)"):
    return models.model(
        f"""(float[T,1,I] xs, float[1,1,O] h) => (float[1,1,O] h_out) {{
            {front}  all, h_out = GRU <hidden_size=O> (x, W, R, , , h)
        }}""",
        V=(WIDTH, WIDTH),
        W=(1, 3 * UNITS, WIDTH),
        R=(1, 3 * UNITS, UNITS),
    )


def test_what_feeds_a_stream_of_fused_nodes_is_judged(judged):
    def make():
        return fused_stream("z = MatMul(xs, V)  x = Sigmoid(z)")

    assert judged(make(), "--frame-size", 3).json["counts"] == {"pass": 2}
    assert graph_of(judged(make(), kernel="hard_sigmoid"))["verdict"] == "fail"
    bare = judged(fused_stream())
    assert bare.json["counts"] == {"pass": 1} and "fed back" not in bare.err
    of_sequences = make()
    of_sequences.graph.output.append(onnx.helper.make_tensor_value_info("x", 1, ["T", 1, WIDTH]))
    assert judged(of_sequences).json["counts"] == {"pass": 1}
    assert judged(of_sequences, "--state", "h_out=h").json["counts"] == {"pass": 2}


def test_fused_nodes_that_hold_every_state_can_pass_without_the_graph(judged):
    made = fused_stream("x = MatMul(xs, V)")
    result = judged(made, kernel="one_node_only")
    assert (result.code, result.json["counts"]) == (0, {"pass": 1})
    assert "only they were judged" in result.json["warnings"][0]
    assert judged(made, "--node", "graph", kernel="one_node_only").code == 3


def test_a_kernel_of_layers_is_told_that_the_graph_was_left_out(judged):
    made, kernel = fused_stream("x = MatMul(xs, V)"), ("--kernel", "examples.numpy_kernel:run")
    result = judged(made, *kernel)
    assert (result.code, result.json["counts"]) == (0, {"pass": 1})
    assert "only they were judged" in result.err and "fed back" not in result.err
    assert judged(made, *kernel, "--node", "graph", "--node", "all").code == 3


def test_a_state_with_a_default_is_fed_back(judged):
    made = models.lstm()
    for port in (*made.graph.input, *made.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = 1
    made.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((1, UNITS), "f"), "c"))
    made.graph.input.append(onnx.helper.make_tensor_value_info("B", 1, [4 * UNITS]))
    result = judged(made, kernel="recorded")
    assert (result.code, result.json["states"]) == (0, {"h_out": "h", "c_out": "c"})
    assert runtimes.CALLS[1][0]["c"].any() and "B" not in runtimes.CALLS[1][0]
    assert judged(made, "--state", "c_out=c", "--state", "h_out=h").code == 0


def test_an_old_scan_is_found_and_named(judged):
    made = models.model(
        """(float[1,5,O] xs) => (float[1,O] last) {
            last = Scan("", h0, xs) <num_scan_inputs=1, body=b (float[O] h, float[O] x)
            => (float[O] h_out) { a = MatMul(h, R)  z = Add(a, x)  h_out = Tanh(z) }>
        }""",
        opset=8,
        R=(UNITS, UNITS),
        h0=np.zeros((1, UNITS), "f"),
    )
    result = judged(made)
    assert result.code == 3 and "Scan of opset 8" in result.err


@pytest.mark.parametrize(
    ("shape", "calls"), [((5, WIDTH), 5), ((WIDTH,), 1), ((5, 1, 1, WIDTH), 5)]
)
def test_a_recording_may_differ_by_axes_of_size_one(shape, calls, judged):
    result = judged(models.enhancer(), x=random(*shape).astype(np.float64))
    case = graph_of(result)
    assert ("is one frame" in result.err) == (calls == 1)
    assert (case["verdict"], case["node"]["calls"]) == ("pass", calls)


def test_compile_only_has_only_fused_nodes(judged):
    assert judged(models.gru(), "--compile-only").code == 3
    result = judged(models.fused_then_spelled_out(), "--compile-only")
    assert result.code == 0 and "only the fused nodes" in result.err


def nested(depth):
    body = "x0 = Neg(frame)"
    for n in range(1, depth + 1):
        others = f"b () => (float[1,I] e{n}) {{e{n} = Neg(frame)}}"
        inner = f"a () => (float[1,I] x{n - 1}) {{{body}}}"
        body = f"x{n} = If(flag) <then_branch={inner}, else_branch={others}>"
    return behind(f"{body} x = Identity(x{depth})", flag=np.array(True))


def endless():
    made = models.loop(1)
    scale(made, "steps", 10**12)
    gather = next(node for node in models.nodes_of(made.graph) if node.op_type == "Gather")
    gather.input[1] = "first"
    made.graph.initializer.append(onnx.numpy_helper.from_array(np.array(0), "first"))
    return made


def heavy():
    made = models.gru()
    made.graph.initializer.add(name="huge", dims=[10**5, 10**5], data_type=1)
    return made


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: nested(17), "17 levels of branches and loops, and the limit is 16"),
        (endless, "more than the limit, 100,000 operators"),
        (heavy, "weights, and the limit is 100,000,000"),
    ],
)
def test_a_graph_past_a_limit_is_refused_before_the_runtime_gets_it(make, words, judged):
    result = judged(make(), kernel="recorded")
    assert (result.code, runtimes.CALLS) == (2, []) and words in result.err
