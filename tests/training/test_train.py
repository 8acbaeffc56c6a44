"""The command train."""

import shlex
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from rnn_harness.device.ir.ops import OPS
from rnn_harness.host import resources
from rnn_harness.training.batch import draw_batch
from rnn_harness.training.recipe import training_from

CELLS = ("rnn", "lstm", "gru")
SMALL = "train --sequence-size 4 --batch-size 3 --input-size 5 --output-size 8 --tiles-per-ipu 8"
ROWS_64 = "train --sequence-size 8 --batch-size 8"


def verdicts(result):
    return [step["verdict"] for step in result.json["steps"]]


def losses_of(result):
    return [step["loss"] for step in result.json["steps"]]


@pytest.mark.parametrize("cell", CELLS)
def test_three_steps_by_default(cli, cell):
    result = cli(f"train --cell {cell} --sequence-size 4 --json -")
    assert (result.code, result.json["verdict"], verdicts(result)) == (0, "pass", ["pass"] * 3)
    judged = {tensor["name"] for tensor in result.json["tensors"]}
    assert {"h", "p", "loss", "dy", "dz", "dx", "dw_h", "new_w_x", "new_w_h", "new_b"} <= judged
    assert not result.json["warnings"]


@pytest.mark.parametrize(
    "flags",
    [
        "--cell rnn --nonlin tanh --data-type float --pass fuse-softmax-nll=off",
        "--cell rnn --loss l1 --l1-weight 3 --reduction sum --loss-scale 100.1",
        "--cell=lstm --loss l1 --loss nll --reduction none --ignore-index 2 --softmax nonstable",
        "--cell lstm --rounding stochastic --recomputation-mode cellAndTanh --steps-per-wu 3",
        "--cell lstm --data-type bfloat16 --accumulators-type float --ignore-input-gradient",
        "--cell lstm --cell-order {input,forget,cell,output} --variable-time-steps {4,0,2}",
        "--cell gru --num-layers 2 --bidirectional --output-all-sequence false --loss-scale 64",
        "--cell gru --packed --with-real-time-steps true --with-attention true --reset-after 1",
        "--cell gru --device-type Sim2 --partials-type half --no-input-weights --omit b",
        "--cell rnn --variable-time-steps {4,1,2} --data-variant junk-padding --reverse",
        "--cell gru --data-set poplibs --data-type float --device-type Cpu",
    ],
)
def test_layers_and_losses_pass_with_the_same_bits(cli, flags):
    result = cli(f"{SMALL} {flags} --steps 2 --check-passes --json -")
    assert result.code == 0, result.err
    assert [trial["same_bits"] for trial in result.json["passes"]] == [True] * 4


def test_the_command_repeats_the_run(cli):
    first = cli(
        f"{SMALL} --cell gru --loss nll --loss l1 --l1-weight 0.5 --ignore-index -3 --steps 2 "
        "--loss-scale 1e5 --fp32-loss-scale --pass pad-sum=off --learning-rate 0.25 --json -"
    ).json
    assert cli(shlex.join(shlex.split(first["command"])[1:]), "--json", "-").json == first


def test_padding_takes_no_part_in_the_nll(cli):
    line = f"{SMALL} --cell lstm --variable-time-steps {{4,1,2}} --data-type float --json -"
    assert losses_of(cli(line)) == pytest.approx(losses_of(cli(f"{line} --packed")), rel=1e-6)


@pytest.mark.parametrize("fuse", ["on", "off"])
def test_a_batch_with_every_label_ignored_gives_zero(cli, fuse):
    label = draw_batch(training_from("rnn", {"sequence_size": 1})[0]).labels.item()
    result = cli(
        f"train --sequence-size 1 --ignore-index {label} --pass fuse-softmax-nll={fuse} --json -"
    )
    assert (result.code, losses_of(result)) == (0, [0, 0, 0])


@pytest.mark.parametrize("cell", CELLS)
def test_the_loss_falls_and_follows_pytorch(cli, cell):
    torch = pytest.importorskip("torch")
    sizes = {"sequence_size": 4, "batch_size": 3, "input_size": 16, "output_size": 8}
    own = {
        "rnn": {"activation": "tanh"},
        "lstm": {"cell_order": ("input", "forget", "cell", "output")},
        "gru": {"reset_after": True},
    }[cell]
    _, inputs, labels = draw_batch(training_from(cell, sizes | own | {"data_type": "float"})[0])
    t = {name: torch.tensor(array) for name, array in inputs.items()}
    layer = getattr(torch.nn, cell.upper())(16, 8)
    weights = [t["w_x"].T, t["w_h"].T, t["b"], t.get("b_h", 0 * t["b"])]
    for parameter, weight in zip(layer.parameters(), weights, strict=True):
        parameter.data = weight.contiguous()
    trained = list(layer.parameters())[: 4 if "b_h" in t else 3]
    state = (t["h0"][None], t["c0"][None]) if cell == "lstm" else t["h0"][None]
    expected = []
    for _ in range(20):
        logits = layer(t["x"], state)[0].transpose(1, 2)
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor(labels))
        for parameter, gradient in zip(trained, torch.autograd.grad(loss, trained), strict=True):
            parameter.data -= gradient
        expected.append(loss.item())
    flags = {
        "rnn": "--nonlinearity-type tanh",
        "lstm": "--cell-order {input,forget,cell,output}",
        "gru": "--reset-after true",
    }[cell]
    line = (
        f"train --cell {cell} {flags} --sequence-size 4 --batch-size 3 --input-size 16 "
        "--output-size 8 --steps 20 --learning-rate 1 --json -"
    )
    for type, tolerance in (("float", 1e-5), ("half", 3e-3)):
        result = cli(f"{line} --data-type {type}")
        assert result.code == 0
        np.testing.assert_allclose(losses_of(result), expected, rtol=tolerance)
        assert (np.diff(losses_of(result)) < 0).all()
    assert expected[-1] < 0.9 * expected[0]


def times(factor):
    return lambda right: lambda x, attrs: factor * right(x, attrs)


def with_attrs(change):
    return lambda right: lambda x, attrs: right(x, {**attrs, **change(attrs)})


APART = "--pass fuse-softmax-nll=off"


@pytest.mark.parametrize(
    ("op", "fault", "flags", "tensor"),
    [
        ("softmax", times(1.01), "", "p"),
        ("divide", times(1.005), "", "loss"),
        ("nll", times(1.005), APART, "loss"),
        ("nll", times(1.005), f"{APART} --reduction none", "nll"),
        ("l1", times(1.0001), "--loss l1", "loss"),
        ("counted", lambda right: lambda x, a: np.ones_like(x[0]), "--ignore-index 4", "loss"),
        ("nll_grad", times(1.02), APART, "dy"),
        ("nll_grad", with_attrs(lambda a: {"ignore_index": 0}), APART, "dy"),
        ("l1_grad", times(1.01), "--loss l1", "dy"),
        ("loss_scale", times(1.01), "--loss-scale 128", "dy"),
        ("sigmoid_grad", times(1.05), "", "dz"),
        ("sgd", with_attrs(lambda a: {"rate": 0}), "", "new_w_x"),
        ("sgd", with_attrs(lambda a: {"rate": 1.1 * a["rate"]}), "--learning-rate 1", "new_w_x"),
        ("sgd", with_attrs(lambda a: {"rate": 0.1}), "--loss-scale 4", "new_w_x"),
        ("sgd", times(np.nan), "", "new_w_x"),
    ],
)
def test_a_planted_fault_fails_where_it_is(cli, monkeypatch, op, fault, flags, tensor):
    monkeypatch.setitem(OPS, op, OPS[op]._replace(function=fault(OPS[op].function)))
    result = cli(f"{SMALL} {flags} --steps 1 --json -")
    assert (result.code, verdicts(result)) == (1, ["fail"])
    assert result.json["first_failure"]["tensor"] == tensor
    parts = {"p": "softmax:", "dy": "loss's gradient", "new_w_x": "update:", "dz": None}
    if part := parts.get(tensor, "loss:"):
        assert f"Diagnosis: the fault lies in the {part}" in result.err
    assert result.json["command"] in result.err and "mismatch on element" in result.err
    assert result.err.splitlines()[-1] == "Validation failed"


@pytest.mark.parametrize(
    ("fault", "tensor"),
    [
        ("drop-bias", "h"),
        ("cut-feedback", "dz"),
        ("mean-gradients", "dw_x"),
        ("corrupt-tile", "xw"),
    ],
)
def test_the_layers_faults_can_be_injected(cli, fault, tensor):
    result = cli(f"{SMALL} --inject-fault {fault} --steps 1 --json -")
    assert (result.code, result.json["first_failure"]["tensor"]) == (1, tensor)


@pytest.mark.parametrize(
    ("fault", "says"),
    [("drop-bias", "the bias b is ignored"), ("halve-dx", "a constant factor of 0.5")],
)
def test_a_failure_has_its_diagnosis_place_and_command(cli, tmp_path, fault, says):
    junit = tmp_path / "report.xml"
    result = cli(f"{SMALL} --inject-fault {fault} --steps 1 --json - --junit", junit)
    (diagnosis,) = result.json["diagnosis"]
    assert result.code == 1 and says in diagnosis
    failure = ElementTree.parse(junit).find("testsuite/testcase/failure")
    for text in (diagnosis, "First wrong: ", result.json["command"]):
        assert text in result.err and text in failure.text


def test_junit_of_a_pass(cli):
    suite = ElementTree.fromstring(cli(f"{SMALL} --steps 1 --junit -").out).find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["1", "0", "0"]
    assert suite.find("testcase").get("name").startswith("train rnn S=4")


def test_each_step_restarts_from_the_devices_weights(cli, monkeypatch):
    right, factors = OPS["sgd"].function, iter([1, 1, 1, 2])  # the first weight of step 2
    faulty = OPS["sgd"]._replace(function=lambda x, a: next(factors, 1) * right(x, a))
    monkeypatch.setitem(OPS, "sgd", faulty)
    result = cli(f"{SMALL} --json -")
    assert verdicts(result) == ["pass", "fail", "pass"]
    assert "training step 2" in result.json["message"]
    assert "the fault lies in the update" in result.json["diagnosis"][0]


@pytest.mark.parametrize("cell", CELLS)
def test_a_scale_of_131072_needs_the_pass(cli, cell):
    line = f"{ROWS_64} --cell {cell} --loss-scale 131072 --json -"
    result = cli(line)
    assert result.code == 3 and "overflows half" in result.err and "--fp32-loss-scale" in result.err
    assert verdicts(cli(f"{line} --fp32-loss-scale")) == ["pass"] * 3


def test_saturation_does_not_hide_an_overflow(cli):
    result = cli(f"{SMALL} --device-type Sim2 --loss-scale 131072 --json -")
    assert result.code == 3 and "pass" not in verdicts(result)


def test_saturation_does_not_hide_an_overflowing_update(cli):
    result = cli("train --sequence-size 4 --steps 1 --learning-rate 2e6 --device-type Sim2")
    assert result.code == 3 and "The update overflows" in result.err


def test_a_tiny_advised_scale_is_exact_and_kept_in_float(cli):
    message = cli(f"{SMALL} --loss l1 --reduction sum --l1-weight 1e9 --json -").json["message"]
    flag, scale, keep = message.split("; try ")[1].split()
    assert (flag, keep) == ("--loss-scale", "--fp32-loss-scale")
    assert np.log2(float(scale)).is_integer()


def test_a_prefix_of_steps_is_not_read_as_steps_per_wu(cli):
    result = cli(f"{SMALL} --cell lstm --step 10")
    assert result.code == 2 and "did you mean --steps?" in result.err


def test_the_largest_half_is_a_scale_that_fits(cli):
    assert cli(f"{ROWS_64} --loss-scale 65504 --steps 1").code == 0


@pytest.mark.parametrize(
    ("flags", "kind"),
    [("--loss-scale 1e-4", "underflow"), ("--loss-scale 1e8 --fp32-loss-scale", "overflow")],
)
def test_the_advised_scale_rescues_the_run(cli, flags, kind):
    line = f"{ROWS_64} --cell lstm --steps 1 --json -"
    result = cli(f"{line} {flags}")
    assert result.code == 3 and kind in result.json["message"]
    assert max(gradient[kind] for gradient in result.json["gradients"]) > 0.01
    rescued = cli(f"{line} {result.json['message'].split('; try ')[1]}")
    assert rescued.code == 0
    assert all(g["underflow"] <= 0.01 and not g["overflow"] for g in rescued.json["gradients"])


def test_the_nonstable_softmax_overflows_where_the_stable_one_passes(cli):
    line = f"{SMALL} --nonlinearity-type relu --data-set extreme --steps 1 --softmax"
    assert cli(f"{line} stable").code == 0
    result = cli(f"{line} nonstable")
    assert result.code == 3 and "use --softmax stable" in result.err


@pytest.mark.parametrize(
    ("flags", "trial", "figure"),
    [
        ("--cell gru", 1, "cycles"),  # pad-sum
        ("--input-size 512 --output-size 512", 2, "total_bytes"),  # inplace
    ],
)
def test_check_passes_prints_the_savings(cli, flags, trial, figure):
    result = cli(f"train --sequence-size 1 --steps 1 {flags} --check-passes --json -")
    figures = [each["device"][figure] for each in result.json["passes"]]
    saved = figures[0] - figures[trial]
    assert saved > 0 and f" {saved:,} " in result.err and result.err.count("identical") == 4


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ("--cell cnn", "--cell must be one of"),
        ("--cell", "--cell must be one of"),
        ("--cell gru --cell lstm", "more than once"),
        ("--cell lstm --reset-after true", "unrecognised option"),
        ("--steps 0", "--steps must be"),
        ("--learning-rate nan", "--learning-rate must be"),
        ("--loss-scale 0", "--loss-scale must be"),
        ("--pass inplace", "NAME=on or NAME=off"),
        ("--pass inplace=on --pass inplace=off", "both on and off"),
        ("--phase bwd", "no weight gradients"),
        ("--final-state-gradients", "does not apply"),
        ("--runs 2", "does not apply"),
        ("--verdict tolerance", "does not apply"),
        ("--rel-tolerance 0.1", "does not apply"),
        ("--data-set scaled --data-set poplibs", "one data set"),
        ("--data-variant positive --data-variant nan", "nan does not apply"),
        ("--inject-fault reverse-dy", "does not apply"),
        ("--kernel torch", "a kernel has neither"),
        ("--kernel-command=./mine", "a kernel has neither"),
        ("--json /", "is a folder"),
    ],
)
def test_bad_input_is_one_line(cli, flags, says):
    result = cli(f"{SMALL} {flags}")
    (line,) = result.err.splitlines()
    assert (result.code, result.out) == (2, "") and line.startswith("error: ") and says in line


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ("--loss l1 --softmax nonstable", "--softmax has no effect"),
        ("--loss l1 --pass fuse-softmax-nll=off", "=off has no effect"),
        ("--l1-weight 2", "--l1-weight has no effect"),
        ("--ignore-index 8", "--ignore-index has no effect"),
        ("--data-type float --fp32-loss-scale", "--fp32-loss-scale has no effect"),
        ("--compile-only --steps 2", "--steps has no effect"),
        ("--compile-only --check-passes", "compared no weights"),
        ("--learning-rate 0 --check-passes", "--check-passes has no effect"),
        ("--learning-rate 1e-9", "w_h did not move"),
    ],
)
def test_what_has_no_effect_is_a_warning(cli, flags, says):
    result = cli(f"{SMALL} {flags}")
    assert result.code == 0 and says in result.err


def test_help_lists_the_cells_own_flags(cli):
    result = cli("train --cell gru --help-all")
    assert result.code == 0 and "--reset-after" in result.out and "--runs" not in result.out


def test_limits_of_the_device_and_of_the_host(cli, monkeypatch):
    result = cli(f"{SMALL} --bytes-per-tile 100 --json -")
    assert (result.code, result.json["steps"]) == (4, []) and "tile 0 needs" in result.err
    monkeypatch.setattr(resources, "memory_limit", lambda: 1000)
    result = cli(SMALL)
    assert result.code == 2 and "host memory" in result.err
    assert cli(f"{SMALL} --compile-only --json -").json["verdict"] == "compiled"


def test_the_layer_commands_import_no_training_code():
    script = (
        "import sys; from rnn_harness.cli.main import run; run(['--sequence-size', '1']); "
        "names = (name for name in sys.modules if '.sentences.' not in name); "
        "sys.exit(any('.train' in name for name in names))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
