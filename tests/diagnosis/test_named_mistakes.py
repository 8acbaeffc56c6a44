"""Each mistake is named, alone, from the outputs of a black box."""

from dataclasses import replace

import numpy as np
import pytest

from examples.numpy_kernel import NumpyKernel
from rnn_harness import Layer, verify
from rnn_harness.checking.check import check_kernel
from rnn_harness.reference.stepwise.sweep import Sweep
from rnn_harness.reports.wording import diagnosis_of
from tests.support import mistaken_kernels as k
from tests.support.cases import case_of
from tests.support.judging import changed

RNN = "rnn --nonlinearity-type tanh --apply-feedforward-weights"
RAGGED = "--variable-time-steps 6,3,7"
STACK = "--num-layers 2 --bidirectional"


def sized(line, steps=7, rows=3, inputs=9, units=8):
    """The line's own flags replace these sizes. A smaller case would be diagnosed twice."""
    defaults = {
        "--sequence-size": steps,
        "--batch-size": rows,
        "--input-size": inputs,
        "--output-size": units,
        "--data-type": "float",
    }
    return case_of(line + "".join(f" {f} {v}" for f, v in defaults.items() if f not in line))


def diagnosis(kernel, case):
    found = check_kernel(sized(case) if isinstance(case, str) else case, kernel).findings
    assert found.verdict == "fail"
    return diagnosis_of(found)


def assert_named(kernel, case, words):
    lines = diagnosis(kernel, case)
    assert len(lines) == 1, lines
    assert lines[0].startswith("matches if")
    assert words in lines[0]


# Each cell once, with the types, directions and stacks spread over them.
EVERYWHERE = (
    f"{RNN} --data-type half --num-layers 2",
    f"lstm --reverse {RAGGED}",
    "gru --data-type bfloat16 --bidirectional --reset-after true",
    f"{RNN} {STACK} {RAGGED}",
)


@pytest.mark.parametrize("line", [*EVERYWHERE, "lstm --omit h0 --omit c0"])
def test_a_state_kept_from_the_previous_call(line):
    assert_named(k.KeepsTheState("h"), line, "the previous call's h_last is kept")


def test_a_state_kept_from_an_earlier_case():
    case = sized("lstm --data-set scaled --omit c0")
    case = replace(case, after=(sized("lstm --sequence-size 3 --data-set poplibs"),))
    assert_named(k.KeepsTheState("h", "c"), case, "stands in for h0 and c0")


@pytest.mark.parametrize("line", EVERYWHERE)
def test_a_state_lost_every_few_steps(line):
    assert_named(k.AtSeams(2, np.zeros_like), line, "is lost every 2 steps")


def test_the_period_need_not_be_round_nor_every_state_lost():
    kernel = k.AtSeams(23, np.zeros_like, "c")
    assert_named(kernel, "lstm --sequence-size 50", "(c) is lost every 23 steps")


def test_periods_that_the_outputs_cannot_tell_apart_are_all_given():
    kernel = changed(k.AtSeams(4, np.zeros_like), h=None)
    line = f"{RNN} --output-all-sequence false --sequence-size 6"
    assert_named(kernel, line, "every 2 or 4 steps")


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("line", "data_type"),
    [(RNN, "half"), ("lstm --reverse", "bfloat16"), (f"{RNN} {STACK}", "half")],
)
def test_a_state_narrowed_every_few_steps(line, data_type, stored):
    kernel = k.AtSeams(4, k.narrowed(data_type), stored=stored)
    assert_named(kernel, line, f"narrowed to {data_type} every 4 steps")


def test_a_hidden_state_narrowed_at_every_step():
    lines = diagnosis(k.AtSeams(1, k.narrowed("half"), "c"), "lstm")
    assert lines[0] == "matches if the state (c) is narrowed to half at every step"


@pytest.mark.parametrize("line", [*EVERYWHERE, "lstm --ignore-input-gradient"])
def test_a_gradient_cut_every_few_steps(line):
    assert_named(k.CutsTheGradient(4), f"{line} --phase all", "is cut every 4 steps")


def test_a_gradient_cut_in_a_long_sequence():
    line = f"{RNN} --phase bwd --sequence-size 65 --data-set scaled"
    assert_named(k.CutsTheGradient(32), line, "is cut every 32 steps")


@pytest.mark.parametrize("line", [*EVERYWHERE[:3], "lstm --omit h0"])
def test_a_state_updated_in_place(line):
    assert_named(k.UpdatesInPlace(), line, "h is updated in place, so")


def test_a_state_updated_in_place_a_block_at_a_time():
    assert_named(k.UpdatesInPlace(4), "lstm --output-size 10", "in place, 4 units at a time")


@pytest.mark.parametrize(
    ("line", "entry", "words"),
    [
        (f"{RNN} --num-layers 3", lambda index: 0, "h0: the entries are read as 0,0,0"),
        ("lstm --bidirectional", lambda index: 1 - index, "h0 and c0: the entries are read as 1,0"),
        (f"{RNN} {STACK} --data-type half", lambda index: index % 2, "read as 0,1,0,1"),
    ],
)
def test_another_layers_initial_state(line, entry, words):
    assert_named(k.TakesAnothersState(entry), line, words)


@pytest.mark.parametrize("flags", ["--data-type half", "--num-layers 2 --omit b"])
def test_a_bias_outside_the_reset_gate(flags):
    line = f"gru --reset-after true {flags}"
    assert_named(k.AddsTheBiasOutsideTheReset(), line, "b_h is added outside the reset gate")


def batch_first(state):
    return state.swapaxes(0, 1).reshape(state.shape)


@pytest.mark.parametrize(
    ("kernel", "line", "words"),
    [
        (
            k.writing(k.interleaved, "h"),
            "gru --bidirectional --sequence-size 1",
            "interleaved in h",
        ),
        (k.InterleavesEveryLayer(), f"{RNN} {STACK} {RAGGED}", "interleaved in every layer's h"),
        (
            k.reading(lambda dy: np.concatenate([dy[..., 0::2], dy[..., 1::2]], -1), "dy"),
            f"{RNN} --bidirectional --phase bwd",
            "interleaved in dy",
        ),
        (
            k.writing(lambda h: np.stack(np.split(h, 2, -1), 1).reshape(h.shape), "h"),
            f"{RNN} --bidirectional",
            "laid out as (S, D, B, O)",
        ),
        (k.writing(lambda h: h[[0, 2, 1, 3]], "h_last"), f"{RNN} {STACK}", "by direction first"),
        (
            k.writing(batch_first, "c_last"),
            "lstm --num-layers 2 --sequence-size 4",
            "states are batch-first",
        ),
        (k.takes_batch_first, "gru --omit h0 --bidirectional", "taken as batch-first"),
        (k.takes_batch_first, "lstm --sequence-size 3", "batch and time are swapped in x and h"),
        (k.reading(lambda h: h[[0, 0, 0]], "h0"), "lstm", "the first row's h0"),
    ],
)
def test_a_wrong_layout(kernel, line, words):
    assert_named(kernel, line, words)


@pytest.mark.parametrize(
    ("read", "stems", "line", "words"),
    [
        (k.as_if_contiguous, ["x"], "lstm", "strides of x are ignored: memory is read as if"),
        (
            k.in_memory_order,
            ["w_h"],
            "gru --num-layers 2 --sequence-size 4",
            "of w_h, w_h_l1 are ignored",
        ),
        (k.in_memory_order, ["dy"], "lstm --phase all --data-type half", "strides of dy are"),
        (k.in_memory_order, [""], RNN, "strides of x, w_x, w_h, h0 are ignored"),
    ],
)
def test_strides_ignored(read, stems, line, words):
    assert_named(k.reading(read, *stems), f"{line} --data-variant strided", words)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("x", f"{RNN} --data-variant pitched"),
        ("h0", "gru --data-variant transposed"),
        ("dy", f"{RNN} --data-variant broadcast --phase bwd"),
        ("lengths", f"{RNN} --data-variant mixed-layouts {RAGGED}"),
    ],
)
def test_strides_are_taken_from_the_array_itself(name, line):
    assert_named(k.reading(k.as_if_contiguous, name), line, f"strides of {name} are ignored")


@pytest.mark.parametrize(
    ("kernel", "line", "words"),
    [
        (k.reading(k.zero_from(np.s_[32:]), "w_h"), "gru --output-size 75", "after the first 32"),
        (k.HandlesOneBlockOfUnits(16), f"{RNN} --output-size 21 {STACK}", "first 16 units are"),
        (k.writing(k.zero_from(np.s_[..., 16:]), "h"), "gru --output-size 40", "first 16 units"),
        (k.writing(k.zero_from(np.s_[:, 32:]), "h"), "lstm --batch-size 33", "first 32 rows are"),
        (k.StopsAfter(64), f"{RNN} --sequence-size 70 --reverse", "only the first 64 steps are"),
        (k.sums_the_first_rows(32), "gru --batch-size 35 --phase all", "only the first 32 rows"),
        (
            k.ignores_lengths_from(4),
            "lstm --batch-size 7 --variable-time-steps 3,7,0,5,7,2,6",
            "the lengths are ignored from row 4 on",
        ),
        (k.reading(lambda n: n[[0, 0, 0]], "lengths"), f"gru {RAGGED}", "the first row's length"),
        (k.ReversesInChunks(4), f"lstm --reverse {RAGGED}", "only within chunks of 4 steps"),
        (
            k.ReversesInChunks(8),
            f"{RNN} {STACK} --sequence-size 18",
            "only within chunks of 8 steps",
        ),
        (k.ReversesInChunks(4, False), f"{RNN} --bidirectional", "chunks of 4 steps are reversed"),
    ],
)
def test_a_block_limit(kernel, line, words):
    assert_named(kernel, line, words)


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (k.AtSeams(128, np.zeros_like), "lost every 128 steps"),
        (k.reading(np.zeros_like, "c0"), "c0 is ignored"),
    ],
)
def test_a_long_case_costs_a_few_runs_of_the_reference(monkeypatch, kernel, words):
    """Some eighty guesses are tried, and nearly all have to fall within a few steps."""
    steps, forward = [], Sweep.forward

    def counted(sweep, *arguments):
        steps.append(sweep.steps)
        return forward(sweep, *arguments)

    monkeypatch.setattr(Sweep, "forward", counted)
    line = "lstm --sequence-size 150 --reverse --data-set scaled"
    assert_named(kernel, sized(line, inputs=8, units=8), words)
    assert sum(steps) < 12 * 150


# Near misses


def declarations(line):
    return line.split("passes with ")[1].split(". Declare")[0].split(", or with ")


def verdict(kernel, line):
    return check_kernel(sized(line), kernel, diagnose=False).findings.verdict


@pytest.mark.parametrize(
    ("kernel", "line"),
    [
        (k.InexactActivations(factor=1 - 2e-6), RNN),
        (k.InexactActivations(ripple=3e-4), f"{RNN} --phase all"),
        (k.InexactActivations(ripple=5e-3), "lstm --data-type half"),
    ],
)
def test_a_near_miss_gives_close_to_the_least_activation_error(kernel, line):
    (near_miss,) = diagnosis(kernel, line)
    ways = declarations(near_miss)
    assert all(verdict(kernel, f"{line} {way}") == "pass" for way in ways)
    flag, value = ways[0].split()
    assert flag == "--activation-error"
    assert verdict(kernel, f"{line} {flag} {float(value) / 2}") == "fail"


@pytest.mark.parametrize(
    ("kernel", "line", "flags"),
    [
        (k.NarrowsTheOperands("half"), f"{RNN} --phase all", "--operand-type tf32"),
        (k.NarrowsTheOperands("bfloat16"), "gru", "--operand-type bfloat16"),
        (
            k.SumsInHalf(),
            f"{RNN} --data-type half --input-size 40 --data-set scaled --data-set cancelling",
            "--partials-type half",
        ),
        (k.NarrowsTheSums(), f"{RNN} --phase all", "--accumulators-type half"),
        (
            k.FlushesSubnormals(),
            "lstm --data-type half --phase all --data-variant last-dy --sequence-size 30",
            "--flush-subnormals",
        ),
    ],
)
def test_the_declaration_that_is_named_passes(kernel, line, flags):
    first = diagnosis(kernel, line)[0]
    assert f"({flags})" in first or declarations(first) == [flags]
    assert "not enough" not in first
    assert verdict(kernel, f"{line} {flags}") == "pass"


def test_errors_just_over_the_budget_pass_with_stochastic_rounding():
    line = "rnn --nonlinearity-type relu --sequence-size 1 --output-size 64 --data-set scaled"

    def jittered(steps):
        return k.writing(lambda h: h * (1 + steps * 2.0**-23 * np.sin(1e5 * h)), "h")

    kernels = map(jittered, range(1, 99))
    kernel = next(kernel for kernel in kernels if verdict(kernel, line) == "fail")
    assert "--rounding stochastic" in declarations(diagnosis(kernel, line)[0])
    assert verdict(kernel, f"{line} --rounding stochastic") == "pass"


def test_a_declaration_that_leaves_the_run_undecided_says_so():
    line = f"{RNN} --data-type half --input-size 40 --data-set cancelling"
    assert "(--partials-type half), though declaring" in diagnosis(k.SumsInHalf(), line)[0]
    assert verdict(k.SumsInHalf(), f"{line} --partials-type half") == "inconclusive"


def test_a_near_miss_may_need_two_declarations():
    kernel = k.NarrowsTheSums(ripple=3e-6)
    line = f"{RNN} --phase all --input-size 5 --output-size 4"
    (way,) = declarations(diagnosis(kernel, line)[0])
    assert way.split()[::2] == ["--activation-error", "--accumulators-type"]
    assert verdict(kernel, f"{line} {way}") == "pass"


def test_a_small_error_in_one_place_is_no_near_miss():
    def nudged(h):
        h[-1, 1] += 1e-4
        return h

    assert diagnosis(k.writing(nudged, "h"), "gru") == [
        "the wrong elements of h lie only in step 6, only in row 1"
    ]


class EightPartsInTenMillionLow(NumpyKernel):
    def activate(self, name, z):
        return super().activate(name, z) * np.float32(1 - 8e-7)


def test_a_float_tanh_that_is_thirteen_roundings_low_is_a_near_miss():
    layer = Layer("rnn", 8, 1, 17, data_type="float", activation="tanh")
    (diagnosis,) = verify(EightPartsInTenMillionLow(), layer).diagnosis
    assert "passes with --activation-error" in diagnosis
