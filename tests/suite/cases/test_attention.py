"""Linear attention's suite: what its list covers, and what it makes of a wrong kernel."""

import shlex
from dataclasses import replace
from itertools import product

import pytest

from examples.linear_attention import run
from rnn_harness import Layer, suite_cases, verify
from rnn_harness.checking.check import check_kernel
from rnn_harness.data.datasets import data_of
from rnn_harness.spec.case import LAYOUTS, Case
from rnn_harness.spec.command import idle_flags
from rnn_harness.suite.failures.shrink import shrink
from tests.support.packed_kernels import LaterTilesMisread, PackedChunks, PassesOnFromChunkStart

pytestmark = pytest.mark.usefixtures("one_job_here")

CELL = "linear-attention"
FORMS = {*product(("gated", "gated_delta"), ("head", "key")), ("delta", "head"), ("linear", "head")}
TYPES = ("half", "float", "bfloat16")
KERNELS = """
from examples.linear_attention import run

def off_if(wrong, layer, inputs):
    return {n: a + (wrong and n == "y") for n, a in run(layer, inputs).items()}

def shared_heads(layer, inputs):
    return off_if(layer.value_heads > layer.heads > 1 and "g" in inputs, layer, inputs)

def mamba(layer, inputs):
    if layer.update_rule != "gated" or layer.decay != "head":
        raise NotImplementedError
    return run(layer, inputs)
"""


@pytest.fixture(scope="module")
def cases():
    return suite_cases(cell=CELL)


@pytest.fixture
def suite(cli, tmp_path):
    (tmp_path / "k.py").write_text(KERNELS)
    return lambda kernel, flags: cli(
        f"suite --cell {CELL} --kernel {tmp_path}/k.py:{kernel} --jobs 1 --json - {flags}"
    )


def contexts(cases, test):
    layers = (case.layer for case in cases if test(case.layer))
    return {((each.update_rule, each.decay), each.data_type, each.phase) for each in layers}


@pytest.mark.parametrize(
    "test",
    [
        *(lambda layer, n=n: layer.sequence_size == n for n in (1, 63, 64, 65)),
        lambda layer: layer.sequence_size > 129,
        lambda layer: layer.packed and layer.lengths[0] % 16 and max(layer.lengths[1:] or [0]) > 64,
        lambda layer: layer.sequence_size == 1025 or layer.phase == "fwd",
        lambda layer: 0 in layer.lengths,
        lambda layer: layer.batch_size == 1,
        lambda layer: layer.key_size == layer.value_size,
        lambda layer: layer.value_heads > layer.heads > 1,
        lambda layer: layer.query_heads > layer.heads > 1,
        lambda layer: layer.omit,
    ],
)
def test_a_kernel_of_one_form_and_type_meets_the_essentials(cases, test):
    assert contexts(cases, test) >= set(product(FORMS, TYPES, ("fwd", "all")))


def test_the_usual_form_meets_all_hard_data_across_a_chunks_edge(cases):
    usual = (case for case in cases if case.name.startswith(f"{CELL}/"))
    met = {name for case in usual if case.layer.sequence_size > 64 for name in case.data_variant}
    assert met >= {"long-memory", "strong-decay", "resets", "open-gates", "repeated-keys"}
    assert met >= {"large-beta", "large-state", "outliers", "constant", "fused"}
    assert {name for case in cases for name in case.data_variant} >= set(LAYOUTS)


def test_decay_is_weak_enough_to_remember_and_strong_enough_to_overflow(cases):
    def sums(scenario, steps):
        case = next(case for case in cases if case.name == f"{CELL}/half/fwd/{scenario}")
        return next(data_of(case))[1]["g"][:steps].astype(float).sum(0)

    assert sums("four-chunks", 192).min() > -0.2
    assert sums("strong-decay", 16).min() < -89


@pytest.mark.parametrize(
    ("kernel", "failing"),
    [
        (PackedChunks, set()),
        (PassesOnFromChunkStart, {"packed", "packed-early", "packed-late", "packed-several"}),
        (LaterTilesMisread, {"packed-early", "packed-several"}),
    ],
)
def test_several_scenarios_catch_a_wrong_decay_where_a_sequence_starts(cases, kernel, failing):
    own = [case for case in cases if case.name.startswith(f"{CELL}/bfloat16/fwd/packed")]
    verdicts = {
        case.name.rpartition("/")[2]: check_kernel(case, kernel(), diagnose=False).findings.verdict
        for case in own
    }
    assert len(verdicts) == 4
    assert verdicts == {name: "fail" if name in failing else "pass" for name in verdicts}


def test_names_are_distinct_and_no_flag_is_idle(cases):
    assert len(set(map(str, cases))) == len(cases)
    assert [case.name for case in cases if idle_flags(case)] == []


def test_declarations_reach_every_case_and_a_chunk_size_adds_its_edges(cli):
    flags = f"--cell {CELL} --exclude mix --exclude after --data-type half --phase fwd --random 5"
    listed = cli(f"suite {flags} --chunk-size 100 --state-type half --list").out.splitlines()
    assert all("--state-type half --chunk-size 100" in line for line in listed)
    names = {line.rpartition("/")[2] for line in listed}
    assert names >= {"steps-64", "steps-99", "steps-100", "steps-101", "packed+chunk-100"}
    other = cli("suite --cell rnn --exclude mix --name plain --chunk-size 100 --list")
    assert "--chunk-size has no effect" in other.err


def test_shrinking_keeps_only_the_heads_and_the_form_that_a_fault_needs():
    def smallest(fails):
        layer = Layer(CELL, 70, 3, heads=3, query_heads=12, decay="key")
        return shrink(Case(layer), lambda case: fails(case.layer)).layer

    least = Layer(CELL, 1, 1, heads=1, key_size=1, value_size=1, update_rule="linear")
    assert smallest(lambda layer: True) == least
    shared = smallest(lambda layer: layer.query_heads > layer.heads > 1)
    assert shared == replace(least, heads=2, value_heads=2, query_heads=4)
    by_key = smallest(lambda layer: layer.decay == "key" and layer.sequence_size > 64)
    assert by_key == replace(least, sequence_size=65, update_rule="gated", decay="key")


def test_one_fault_in_several_forms_is_one_cause_with_a_command_that_fails(suite, cli):
    result = suite("shared_heads", "--data-type float --phase fwd --name heads --exclude mix")
    (cause,) = result.json["causes"]
    assert (result.code, len(cause["cases"])) == (1, 4)
    assert "--heads 2 --value-heads 4 --query-heads 2 --key-size 1" in cause["command"]
    assert cli("", *shlex.split(cause["command"])[1:]).code == 1


def test_the_summary_names_the_forms_that_a_kernel_skips(suite):
    result = suite("mamba", "--name half/all/plain --exclude mix")
    assert result.code == 0
    assert result.json["coverage"]["always_skipped"][CELL] == [
        "--decay key",
        *(f"--update-rule {rule}" for rule in ("delta", "gated_delta", "linear")),
    ]


@pytest.mark.parametrize("mark", ["/no-s0", "+no-dy"])
def test_a_backward_pass_is_decided_without_s0_and_without_dy(cases, mark):
    case = next(c for c in cases if mark in c.name and c.layer.phase == "all")
    assert verify(run, case).verdict == "pass"
