"""--kernel, --kernel-command and the Python API."""

import json
import shlex
import shutil
import subprocess
import sys
from unittest import SkipTest

import numpy as np
import pytest

import rnn_harness
from examples.lstm import correct, ported
from examples.numpy_kernel import NumpyKernel
from rnn_harness import Layer, assert_correct, verify
from tests.support.paths import EXAMPLES, misbehaving

LSTM = "lstm --sequence-size 4 --batch-size 2"
C_RNN = (
    "--sequence-size 8 --batch-size 3 --input-size 16 --apply-feedforward-weights "
    "--nonlinearity-type tanh --data-type float"
)


def test_a_module_in_the_working_directory_is_found(cli, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    report = cli(f"{LSTM} --kernel lstm:correct --json -").json
    assert (report["verdict"], report["device"]) == ("pass", None)


def test_a_failure_names_the_mistake_and_its_command_repeats_it(cli):
    first = cli(f"{LSTM} --json - --kernel", f"{EXAMPLES / 'lstm.py'}:ported")
    assert first.code == 1
    assert first.json["diagnosis"] == ["matches if the gates are read as input,output,forget,cell"]
    again = cli(first.json["command"].removeprefix("rnn-harness") + " --json -")
    assert again.json == first.json


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("raises", "raised ValueError"),
        ("exits", "raised SystemExit"),
        ("dies", "exited with code 0"),
        ("segfaults", "SIGSEGV"),
        ("hangs", "timed out after 0.5 s"),
        ("wrong_shape", "has shape (4, 32); expected (4, 2, 32)"),
        ("integers", "expected a float type"),
        ("returns_an_array", "return a dict"),
        ("returns_no_h", "requires the outputs h"),
        ("changes_x", "changed its input x"),
    ],
)
def test_a_misbehaving_kernel_fails_and_the_reports_are_written(cli, tmp_path, name, words):
    files = {flag: tmp_path / flag for flag in ("json", "junit", "html", "dump")}
    flags = [word for flag, path in files.items() for word in (f"--{flag}", path)]
    timeout = 0.5 if name == "hangs" else 60
    result = cli(f"{LSTM} --timeout {timeout} --kernel", misbehaving(name), *flags)
    assert result.code == 1
    assert result.err.splitlines()[-1] == "Validation failed"
    assert words in json.loads(files["json"].read_text())["message"]
    assert all(path.stat().st_size for path in files.values())


def test_what_a_kernel_prints_stays_out_of_the_report(cli):
    result = cli(f"{LSTM} --json - --kernel", misbehaving("chatters"))
    assert result.json["verdict"] == "pass"
    assert "{ not json" in result.err


def test_an_unsupported_case_is_inconclusive(cli):
    result = cli(f"{LSTM} --kernel", misbehaving("unsupported"))
    assert result.code == 3
    assert "only on Tuesdays" in result.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--kernel nowhere.py:f", "there is no file nowhere.py"),
        ("--kernel no_such_module:f", "cannot import no_such_module"),
        (f"--kernel {EXAMPLES}/lstm.py:typo", "has no typo; it has lstm, correct, ported"),
        ("--kernel lstm.py", "must be file.py:function"),
        ("--kernel a.py:f --tiles-per-ipu 4", "--tiles-per-ipu is for the simulated device"),
        ("--kernel a.py:f --profile", "--profile is for the simulated device"),
        ("--kernel a.py:f --kernel-command b", "exclude each other"),
        ("--kernel-command ./nowhere", "not a program that can be run"),
        ("--kernel-command '\"unclosed'", "check its quotes"),
        ("--after '--sequence-size 1'", "give --kernel too"),
    ],
)
def test_a_bad_kernel_flag_is_a_usage_error(cli, flags, words):
    result = cli(f"{LSTM} {flags}")
    assert (result.code, len(result.err.splitlines())) == (2, 1)
    assert words in result.err


@pytest.mark.parametrize(("kernel", "module"), [("torch", "torch"), ("onnxruntime", "onnx")])
def test_a_missing_extra_names_its_install_command(cli, tmp_path, monkeypatch, kernel, module):
    (tmp_path / f"{module}.py").write_text("raise ImportError('absent')")
    monkeypatch.syspath_prepend(tmp_path)
    result = cli(f"{LSTM} --kernel {kernel}")
    assert result.code == 2
    assert f"pip install '.[{kernel}]'" in result.err


@pytest.fixture(scope="module")
def c_example(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    program = tmp_path_factory.mktemp("with space") / "rnn"
    subprocess.run(
        ["cc", "-O2", "-Wall", "-Werror", "-o", program, EXAMPLES / "rnn.c", "-lm"], check=True
    )
    return shlex.quote(str(program))


def test_the_c_example_passes(cli, c_example):
    report = cli(f"{C_RNN} --json - --kernel-command", c_example).json
    assert report["verdict"] == "pass"
    assert {t["name"] for t in report["tensors"] if t["verdict"] == "unchecked"} == {"h_last"}


@pytest.mark.parametrize("flag", ["--reverse", "--clip 0.05", "--recurrent-bias", "--batch-first"])
def test_a_program_can_decline_a_case(cli, c_example, flag):
    assert cli(f"{C_RNN} {flag} --kernel-command", c_example).code == 3


@pytest.mark.parametrize(
    "flag",
    ["--clip 1", "--cell-clip 1", "--coupled-gate input", "--forget-bias 1", "--batch-first"],
)
def test_the_short_lstm_declines_the_options_that_it_lacks(cli, monkeypatch, flag):
    monkeypatch.chdir(EXAMPLES)
    assert cli(f"{LSTM} {flag} --kernel lstm:correct").code == 3


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("pass", "requires the outputs h"),
        ("sys.exit(5)", "exited with code 5"),
        ("import time; time.sleep(100)", "timed out"),
        ("open(sys.argv[-1] + '/h.npy', 'w').write('junk')", "not a whole .npy file"),
        (
            "import shutil; shutil.copy(sys.argv[-1] + '/b.npy', sys.argv[-1] + '/x.npy')",
            "changed its input x",
        ),
    ],
)
def test_a_misbehaving_program_fails(cli, script, words):
    command = shlex.join([sys.executable, "-c", f"import sys; {script}"])
    result = cli(f"{LSTM} --timeout {1 if 'sleep' in script else 60} --kernel-command", command)
    assert result.code == 1
    assert words in result.err


def test_a_program_runs_without_a_shell(cli, tmp_path):
    marker = tmp_path / "marker"
    assert cli(f"{LSTM} --kernel-command", f"true ; touch {marker}").code == 1
    assert not marker.exists()


def test_the_api_passes_a_correct_kernel_and_explains_a_wrong_one():
    layer = Layer("lstm", sequence_size=6)
    assert assert_correct(correct, layer).verdict == "pass"
    assert verify(ported, layer).first_failure.step == 0
    with pytest.raises(AssertionError, match=r"(?s)input,output,forget,cell.*lstm\.py:ported"):
        assert_correct(ported, layer)
    with pytest.raises(SkipTest):
        assert_correct(correct, Layer("lstm", reverse=True))


def test_the_api_survives_a_crash_when_the_kernel_is_named():
    assert "SIGSEGV" in verify(misbehaving("segfaults"), Layer()).message


def test_an_inconclusive_run_does_not_satisfy_the_assertion():
    layer = Layer("rnn", sequence_size=40, activation="relu")
    with pytest.raises(AssertionError, match="could not judge h"):
        assert_correct(NumpyKernel(), layer, data_sets="poplibs")


def test_every_public_name_can_be_imported():
    assert all(getattr(rnn_harness, name) for name in rnn_harness.__all__)


class Tf32(NumpyKernel):
    def matmul(self, a, b, start=0):
        a, b = (
            (m.astype(np.float32).view(np.uint32) & 0xFFFF_E000).view(np.float32) for m in (a, b)
        )
        return super().matmul(a, b, start)


class RoughActivations(NumpyKernel):
    def activate(self, name, z):
        return super().activate(name, z) + np.float32(1e-4) * np.sin(50 * z)


class Flushes(NumpyKernel):
    def store(self, value):
        return np.where(np.abs(value) < 2.0**-14, np.float32(0), value)


@pytest.mark.parametrize(
    ("kernel", "settings", "declaration"),
    [
        (Tf32(), {"data_type": "float"}, {"operand_type": "tf32"}),
        (RoughActivations(), {"data_type": "float"}, {"activation_error": 1e-4}),
        (
            Flushes(),
            {"sequence_size": 12, "output_all_sequence": False},
            {"flush_subnormals": True},
        ),
    ],
)
@pytest.mark.usefixtures("no_diagnosis")
def test_a_declared_difference_passes_only_when_declared(kernel, settings, declaration):
    settings = {"cell": "lstm", "batch_size": 3, "phase": "all", **settings}
    assert verify(kernel, Layer(**settings)).verdict == "fail"
    assert verify(kernel, Layer(**settings, **declaration)).verdict == "pass"


@pytest.mark.parametrize(
    "call",
    [
        lambda: Layer(reverse="false"),
        lambda: verify(correct, Layer("lstm"), seed=-1),
        lambda: verify("examples.lstm:correct", Layer("lstm"), timeout=0),
        lambda: rnn_harness.suite_cases(cell=["lstm", "gur"]),
    ],
)
def test_the_api_refuses_a_wrong_value(call):
    with pytest.raises(rnn_harness.BadInput, match="must be"):
        call()


def test_a_layer_takes_numpys_scalars():
    layer = Layer(sequence_size=np.int64(3), reverse=np.True_, variable_time_steps=np.array([2]))
    assert repr(layer) == repr(Layer(sequence_size=3, reverse=True, variable_time_steps=(2,)))
