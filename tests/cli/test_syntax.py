"""poplibs' flag syntax, and the refusal of bad input."""

import pytest

from rnn_harness import __version__
from rnn_harness.spec.command import case_flags
from tests.support.cases import case_of


@pytest.mark.parametrize(
    ("cell", "short", "full"),
    [
        ("rnn", "--batch-size=3", "--batch-size 3"),
        ("rnn", "--b +3", "--batch-size 3"),
        ("rnn", "--apply --input 3", "--apply-feedforward-weights --input-size 3"),
        ("rnn", "--data float32", "--data-type float"),  # our own --data-set does not compete
        ("rnn", "--partials float16", "--partials-type half"),
        ("gru", "--res 1", "--reset-after true"),
        ("gru", "--reset-after YES", "--reset-after on"),
        ("gru", "--reset-after ''", "--reset-after true"),
        ("gru", "--reset-after Off", ""),
        ("gru", "--cell-order '{ cell, update , reset }'", "--cell-order={cell,update,reset}"),
        ("lstm", "--variable-time-steps 2", "--variable-time-steps {2}"),
        ("lstm", "--variable-time-steps {} --cell-order {}", ""),
        ("rnn", "--dtype FP32 --partials-type fp16", "--data-type float"),
        ("rnn", "--data_type=bf16", "--data-type bfloat16"),
        ("rnn", "--activation ReLU --phase backward", "--nonlinearity-type relu --phase bwd"),
        ("rnn", "--hidden-size 3 --layers 2", "--output-size 3 --num-layers 2"),
        ("rnn", "--device-type cpu", "--device-type Cpu"),
        ("rnn", "--reverse true", "--reverse"),
        ("rnn", "--reverse=false --bidirectional 0 --profile off", ""),
        ("rnn", "--no-input-weights=false", "--apply --input-size 1"),
        ("gru", "--reset-after --batch 2", "--reset-after true --batch-size 2"),
        ("lstm", "--steps 2", "--steps-per-wu 2"),  # upstream's prefix comes before any guess
    ],
)
def test_spellings_that_mean_the_same(cli, cell, short, full):
    def command(flags):
        return cli(f"{cell} --sequence-size 4 --compile-only --json - {flags}").json["command"]

    assert command(short) == command(full)
    assert (command(short) == command("")) == (not full)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("rnn --prof", "ambiguous"),
        ("rnn --bidir", "did you mean --bidirectional?"),
        ("rnn --Batch-size 2", "unrecognised option"),
        ("rnn --reset-after 1", "unrecognised option"),
        ("rnn -b 2", "unexpected word '-b'"),
        ("rnn stray", "unexpected word 'stray'"),
        ("rnn --batch-size=", "needs a value"),
        ("rnn --batch-size", "needs a value"),
        ("rnn --batch-size --profile", "needs a value"),
        ("rnn --compile-only=2", "true or false"),
        ("rnn --reverse=", "needs a value"),
        ("rnn --reverse --reverse=false", "more than once"),
        ("rnn --apply=false", "--no-input-weights"),
        ("rnn --help=false", "does not take a value"),
        ("rnn --seq-len 2", "more than once"),
        ("rnn --batch-size 2 --batch 2", "more than once"),
        *((f"rnn --batch-size {size}", "--batch-size") for size in (0, -1, 2.0, "0x2", 10**40)),
        ("rnn --output-size 16000000", "the limit is"),
        ("rnn --tiles-per-ipu 0", "--tiles-per-ipu"),
        ("rnn --data-type quarter", "one of half, float, bfloat16"),
        ("rnn --nonlinearity-type swish", "Unsupported nonlinearity <swish>"),
        ("rnn --nonlinearity-type 'a\nb'", "Unsupported nonlinearity"),
        ("rnn --device-type Mk9", "Unsupported device type <Mk9>"),
        ("rnn --device-type Hw", "--kernel"),
        ("rnn --apply", "--input-size must be set if --apply-feedforward-weights is set"),
        ("rnn --apply --input-size 2 --no-input-weights", "exclude each other"),
        ("rnn --rel-tolerance nan", "--rel-tolerance"),
        ("rnn --abs-tolerance -1", "--abs-tolerance"),
        ("rnn --verdict budget --rel-tolerance 1", "uses no tolerance"),
        ("rnn --data-set cancelling", "needs input weights"),
        ("rnn --omit c0", "--omit"),
        ("rnn --reverse --bidirectional", "exclude each other"),
        ("lstm --cell-order {forget,input,cell,exit}", "each gate"),
        ("lstm --cell-order {forget,input,cell}", "each gate"),
        ("lstm --recomputation-mode full", "cellAndTanh"),
        ("lstm --shards 5", "from 1 to 4"),
        ("lstm --batch-size 3 --variable-time-steps {1,2}", "has 2 lengths"),
        ("lstm --variable-time-steps {1,x}", "a list such as"),
        ("lstm --variable-time-steps=1 --variable-time-steps=2", "quote it"),
        ("gru --reset-after maybe", "true or false"),
        ("gru --with-real-time-steps 1 --variable-time-steps 2", "exclude each other"),
        ("gru --with-real-time-steps 1 --output-all-sequence 0", "--output-all-sequence"),
        ("gru --packed --variable-time-steps 0", "no rows"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2(cli, line, complaint):
    cell, flags = line.split(" ", 1)
    code, out, err = cli(f"{cell} --sequence-size 4 {flags}")
    assert (code, out) == (2, "")
    assert err.startswith("error: ") and err.count("\n") == 1
    assert complaint in err


def test_the_sequence_size_is_required(cli):
    error = "error: the option '--sequence-size' is required but missing\n"
    assert cli("rnn") == (2, "", error)
    assert cli("") == (2, "", cli("--help").out + "\n" + error)


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        ("lsmt", "did you mean lstm?"),
        ("linear-atention", "did you mean linear-attention?"),
        ("my-model.onnx", "rnn-harness model my-model.onnx"),
        ("lstm a.onnx", "rnn-harness model a.onnx"),
        ("a.npz", "--load a.npz"),
        ("--sequence-size 2 gru", "rnn-harness gru ..."),
        ("--cell lstm", "rnn-harness lstm --sequence-size 8"),
        ("train lstm", "did you mean --cell lstm?"),
        ("train --cell lsmt", "one of rnn, lstm, gru, not 'lsmt'; did you mean lstm?"),
        ("suite lstm", "did you mean --cell lstm?"),
        ("lstm mine.py:run", "did you mean --kernel mine.py:run?"),
        ("lstm --hiden-size 2", "did you mean --output-size?"),
        ("lstm -batch-size 2", "did you mean --batch-size?"),
        ("rnn --steps 2", "did you mean --sequence-size?"),
        ("linear-attention --hidden-size 2", "it does not apply here, see --help-all"),
        ("lstm --data-type hlaf", "did you mean half?"),
        ("lstm --activation sigmod", "did you mean sigmoid?"),
        ("lstm --data-type fp8", "not 'fp8'"),
        ("lstm --partials-type bf16", "not 'bf16'"),
    ],
)
def test_a_slip_is_told_the_right_spelling(cli, line, ending):
    code, out, err = cli(line)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert err.endswith(ending + "\n")


def test_a_file_after_a_switch_is_still_a_file(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "1").write_text("gru --seq-len 7 --flush-subnormals false\n--seq_len 2\n")
    first, second = cli("suite --flush-subnormals --list 1").out.splitlines()
    assert first.startswith("gru --sequence-size 7 ") and "--flush-subnormals" not in first
    assert "--flush-subnormals" in second


def test_a_switch_that_is_off_overrules_a_file(cli, tmp_path):
    dump = tmp_path / "dump.npz"
    cli("--sequence-size 3 --output-size 4 --phase all --reverse --dump", dump)
    result = cli("--reverse false --json - --load", dump)
    assert result.code == 1 and "--reverse=false" in result.json["command"]


@pytest.mark.parametrize(
    ("line", "sizes", "activation", "seed"),
    [
        ("rnn --phase all", (1, 1, 32), "sigmoid", 5489),
        ("lstm", (1, 32, 32), "tanh", 5489),
        ("gru", (1, 32, 32), "tanh", 1002),
    ],
)
def test_defaults(line, sizes, activation, seed):
    case = case_of(f"{line} --sequence-size 4")
    layer = case.layer
    assert (layer.batch_size, layer.input_size, layer.output_size) == sizes
    assert (layer.activation, layer.data_type, layer.partials_type) == (activation, "half", "float")
    assert (case.data_seed, case.device.device_type) == (seed, "IpuModel2")


@pytest.mark.parametrize("cell", ["rnn", "lstm", "gru"])
def test_help_lists_the_cells_own_flags(cli, cell):
    result = cli(f"{cell} --help-all")
    listed = {line.split()[0] for line in result.out.splitlines() if line.startswith("  --")}
    assert result.code == 0
    own = {flag.name for flag in case_flags(cell)}
    for flag in (flag.name for other in ("rnn", "lstm", "gru") for flag in case_flags(other)):
        assert (f"--{flag}" in listed) == (flag in own)


def test_help_admits_the_flags_that_do_nothing(cli):
    words = " ".join(cli("lstm --help-all").out.split())
    for flag in ("--code-reuse BOOL", "--wu-memory-proportion X"):
        assert f"{flag} Accepted, and has no effect" in words


def test_version(cli):
    assert cli("--version") == (0, f"rnn-harness {__version__}\n", "")
