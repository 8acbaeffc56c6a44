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
        ("rnn --compile-only=1", "does not take a value"),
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
    assert cli("") == (2, "", "error: the option '--sequence-size' is required but missing\n")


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
    result = cli(f"{cell} --help")
    listed = {line.split()[0] for line in result.out.splitlines() if line.startswith("  --")}
    assert result.code == 0
    own = {flag.name for flag in case_flags(cell)}
    for flag in (flag.name for other in ("rnn", "lstm", "gru") for flag in case_flags(other)):
        assert (f"--{flag}" in listed) == (flag in own)


def test_help_admits_the_flags_that_do_nothing(cli):
    words = " ".join(cli("lstm --help").out.split())
    for flag in ("--code-reuse BOOL", "--wu-memory-proportion X"):
        assert f"{flag} Accepted, and has no effect" in words


def test_version(cli):
    assert cli("--version") == (0, f"rnn-harness {__version__}\n", "")
