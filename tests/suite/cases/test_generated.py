"""The generated cases: what they cover, worked out from the list alone, and what they find."""

from collections import defaultdict
from fnmatch import fnmatchcase
from functools import cache
from itertools import combinations, product

import pytest

from rnn_harness import Layer, suite_cases
from tests.support import faulty_kernels
from tests.support.cases import is_caught
from tests.support.paths import SUPPORT
from tests.support.sweeps import sample_or_sweep, sampled

pytestmark = pytest.mark.usefixtures("one_job_here")

KERNELS = SUPPORT / "faulty_kernels.py"
PARTIAL = "suite --cell rnn --data-type float --kernel"
SIZES = {
    "sequence_size": (1, 64, 65, 1025),
    "batch_size": (1, 32, 33),
    "input_size": (64, 256, 257),
    "output_size": (16, 64, 128, 129),
}
SWITCHES = (
    *("has_lengths", "packed", "reverse", "bidirectional", "no_input_weights"),
    *("output_all_sequence", "ignore_input_gradient", "final_state_gradients"),
    *("with_attention", "origin_mode", "reset_after"),
)
CONTEXT = [("data_type", t) for t in ("half", "float", "bfloat16")]
CONTEXT += [("phase", p) for p in ("fwd", "bwd", "wu", "all")]


@cache
def generated():
    return suite_cases(name="/mix")


def options_of(case):
    layer = case.layer
    options = {(name, getattr(layer, name)) for name in SWITCHES}
    options |= {(name, getattr(layer, name)) for name in ("activation", "recurrent_activation")}
    options |= {
        ("num_layers", layer.num_layers),
        ("reordered", layer.cell_order != Layer(layer.cell).cell_order),
    }
    return options | {("omit", name) for name in layer.omit}


def sizes_of(case):
    sizes = ((name, getattr(case.layer, name)) for name in SIZES)
    return {(name, size) for name, size in sizes if size in SIZES[name]}


def context_of(case):
    return {("data_type", case.layer.data_type), ("phase", case.layer.phase)}


def senseless(option, size, context):
    backward_only = option in (("ignore_input_gradient", True), ("final_state_gradients", True))
    no_inputs = option == ("no_input_weights", True) and size[0] == "input_size"
    return no_inputs or (backward_only and context == ("phase", "fwd"))


def test_every_option_meets_every_size_in_every_type_and_phase():
    met = set()
    for case in generated():
        met.update(product(options_of(case), sizes_of(case), context_of(case)))
    options = set().union(*map(options_of, generated()))
    sizes = [(name, size) for name in SIZES for size in SIZES[name]]
    missing = {t for t in product(options, sizes, CONTEXT) if t not in met and not senseless(*t)}
    # The one triple that no verdict could decide.
    assert {(option, context) for option, _, context in missing} <= {
        (("recurrent_activation", "relu"), ("data_type", "bfloat16"))
    }
    assert len(options) > 44


@pytest.mark.parametrize("cell", ["rnn", "lstm", "gru"])
def test_in_each_cell_every_pair_meets_that_can(cell):
    met, values = set(), defaultdict(set)
    for case in generated():
        if case.layer.cell == cell:
            own = options_of(case) | sizes_of(case) | context_of(case)
            met.update(map(frozenset, combinations(own, 2)))
            for factor, value in own:
                values[factor, value if factor == "omit" else None].add((factor, value))
    pairs = (pair for both in combinations(values.values(), 2) for pair in product(*both))
    missing = {frozenset(pair) for pair in pairs} - met
    impossible = [
        {("reverse", True), ("bidirectional", True)},
        {("omit", "b_h"), ("reset_after", False)},
        *({(name, True), ("phase", "fwd")} for name in SWITCHES[6:8]),
        *({("no_input_weights", True), ("input_size", size)} for size in SIZES["input_size"]),
    ]
    assert [dict(pair) for pair in missing if pair not in impossible and not shared_out(pair)] == []


def shared_out(pair):
    """With many steps, a rare or hiding value runs in only some of the cells."""
    found = dict(pair)
    rare = found.keys() & {"activation", "recurrent_activation"} or found.get("batch_size") == 1
    hiding = found.get("ignore_input_gradient") or found.get("output_all_sequence") is False
    return found.get("sequence_size", 0) >= 64 and (rare or hiding)


def test_every_layout_and_absent_gradient_meets_every_type():
    met = {pair for case in generated() for pair in product(case.data_variant, context_of(case))}
    layouts = (
        "strided",
        "pitched",
        "transposed",
        "mixed-layouts",
        "broadcast",
        "broadcast-operands",
    )
    assert met >= set(product((*layouts, "no-dy", "no-dh-last", "no-dc-last"), CONTEXT[:3]))


@pytest.mark.parametrize("cell", ["rnn", "lstm", "gru"])
def test_common_models_have_a_long_backward_pass_in_each_cell(cell):
    own = (case for case in generated() if case.layer.cell == cell and case.layer.phase == "all")
    long = [case for case in own if case.layer.sequence_size > 64]
    assert any(case.layer.bidirectional and case.layer.num_layers > 1 for case in long)
    assert any(not case.layer.output_all_sequence for case in long)
    assert any("broadcast" in case.data_variant for case in long)


def test_few_sizes_of_a_case_are_large():
    large = {"sequence_size": 64, "batch_size": 32, "input_size": 256, "output_size": 128}
    for case in generated():
        sizes = [(n, size) for n, size in sizes_of(case) if size >= large[n]]
        assert len(sizes) <= 2 or case.layer.no_input_weights, case


def test_a_name_finds_its_case_outside_the_array():
    name = "gru-reset-after/half/all/mix+rows-33+units-16+attention+reverse+no-b_h+transposed"
    assert name not in map(str, generated())
    (case,) = suite_cases(name=name)
    layer = case.layer
    assert (layer.batch_size, layer.output_size, layer.omit) == (33, 16, ("b_h",))
    assert layer.reset_after and layer.reverse and case.data_variant == ("transposed",)


# Each fault, the part of the suite to run (to keep this quick), and what its smallest case has.
FAULTS = {
    "handles_128_units": ("rnn/half/fwd/*units-129", "--output-size 129 "),
    "reads_32_lengths": ("rnn/bfloat16/fwd/*rows-33", "--batch-size 33 "),
    "keeps_lengths_in_10_bits": ("rnn/float/fwd/*steps-1025", "--sequence-size 1025 "),
    "aligned_path_drops_a_final_gradient": (
        "rnn/*/wu/*aligned",
        "8 --input-size 16 --output-size 16 ",
    ),
    "wide_stack_reuses_a_bias": ("rnn/half/all/*inputs-257", "--input-size 257 "),
    "reverses_chunks_of_64": ("rnn/bfloat16/fwd/*steps-65", "--sequence-size 65 "),
    "bfloat16_lacks_a_slope": ("rnn/bfloat16/bwd/*relu", "--nonlinearity-type relu"),
    "trusts_a_last_stride_of_1": ("rnn/half/fwd/*pitched", "--data-variant pitched"),
    "copies_all_but_a_broadcast_dy": ("rnn/float/bwd/*broadcast", "--data-variant broadcast"),
    "needs_both_final_gradients": ("lstm/half/bwd/*no-dh-last", "--data-variant no-dh-last"),
}
SAMPLE = ("handles_128_units", "bfloat16_lacks_a_slope", "copies_all_but_a_broadcast_dy")


@pytest.mark.parametrize("fault", [fault for fault in FAULTS if fault not in SAMPLE])
def test_a_generated_case_catches_the_fault(fault):
    cases = (case for case in generated() if fnmatchcase(case.name, f"{FAULTS[fault][0]}*"))
    quickest_first = sorted(cases, key=lambda case: case.layer.sequence_size)
    assert is_caught(getattr(faulty_kernels, fault), quickest_first)


@sampled("fault", FAULTS, SAMPLE)
def test_a_fault_that_needs_a_combination_is_found_and_shrunk(cli, fault):
    part, feature = FAULTS[fault]
    long = "" if "1025" in part else "--exclude steps-1025"
    result = cli(f"suite --name '{part}*' {long} --jobs 1 --json - --kernel", f"{KERNELS}:{fault}")
    assert result.code == 1
    (cause,) = result.json["causes"]
    assert feature in cause["command"] and (cause["diagnosis"] or cause["advice"])
    pasted = cause["command"].removeprefix("rnn-harness")
    assert cli(pasted).code == 1
    assert cli(pasted.replace(f":{fault}", ":correct")).code in (0, 3)


def test_what_a_skipped_case_would_have_covered_is_tried_without_the_refused_values(cli):
    result = cli(f"{PARTIAL} {KERNELS}:partial_and_correct --jobs 1 --json -")
    assert result.code == 0
    cases, coverage = result.json["cases"], result.json["coverage"]
    ran = [case["command"] for case in cases if case["status"] == "pass"]
    sizes = [f"--{name.replace('_', '-')} {size} " for name in SIZES for size in SIZES[name]]
    options = ("--reverse", "--variable-time-steps", "--output-all-sequence false")
    for size, option in product(sizes, options):
        assert any(size in command and option in command for command in ran), (size, option)
    assert {"--bidirectional", "--phase all", "--omit b"} < set(coverage["always_skipped"]["rnn"])
    assert "--reverse" not in coverage["always_skipped"]["rnn"]
    assert coverage["largest"]["rnn"]["sequence_size"] == 1025
    assert f"PASS: {len(ran)} of {len(cases):,} cases ran (" in result.err.splitlines()[-1]


@sample_or_sweep("share", "--name '*/fwd/*rows-33*' --exclude steps", "")
def test_further_cases_find_a_fault_and_are_the_same_at_any_job_count(cli, share):
    line = f"{PARTIAL} {KERNELS}:partial_and_reads_32_lengths {share}"
    one, two = (cli(f"{line} --no-shrink --jobs {jobs} --json -") for jobs in (1, 2))
    assert (one.code, one.json) == (1, two.json)
    assert len(one.json["cases"]) > len(cli(f"{line} --list").out.splitlines())


@sample_or_sweep("share", "--exclude steps-1025 --exclude steps-64 --exclude many", "")
def test_within_one_type_and_phase_every_option_still_meets_every_size(cli, share):
    flags = f"--cell rnn --data-type bfloat16 --phase fwd {share} --jobs 1 --json - --kernel"
    cases = cli(f"suite {flags}", f"{KERNELS}:correct").json["cases"]
    names = [set(c["name"].split("+")) for c in cases if c["status"] == "pass"]
    assert all(case["name"].startswith("rnn/bfloat16/fwd/") for case in cases)
    for pair in product(("steps-65", "rows-33", "units-129"), ("reverse", "stacked", "no-h0")):
        assert any(set(pair) <= name for name in names), pair


def test_an_older_list_of_expected_failures_covers_generated_cases_of_the_same_cause(cli, tmp_path):
    (tmp_path / "known.txt").write_text("rnn/half/fwd/no-h0")
    (tmp_path / "kernel.py").write_text(
        "from examples.numpy_kernel import run\n"
        "def known(layer, x): return {'h': run(layer, x)['h'] + ('h0' not in x)}\n"
        "def new(layer, x): return {'h': known(layer, x)['h'] + (layer.batch_size > 32)}\n"
    )
    line = "suite --name 'rnn/half/fwd/no-h[0]' --name rnn/half/fwd/mix"
    line += " --exclude steps --exclude last-only --exclude inputs-25 --exclude units-12 --jobs 1"
    line += f" --expected-failures {tmp_path}/known.txt --json - --kernel {tmp_path}/kernel.py"
    known = cli(f"{line}:known")
    assert known.code == 0 and known.json["counts"]["expected failure"] > 1
    assert cli(f"{line}:new").code == 1
