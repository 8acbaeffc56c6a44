"""The diagnosis of a linear-attention kernel that fails."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

pytest.importorskip("torch")

from benchmarks import attention_faults as planted
from benchmarks.attention_kernels import Chunked
from rnn_harness.checking.check import check_kernel
from rnn_harness.reports.sentences import word

FAULTS = {fault.name: fault for fault in planted.FAULTS}
# These are slow, and try no rule that another does not.
LEFT_TO_THE_SCORE = {
    "state in 16 bits",
    "decay summed over the wrong axis",
    "one value lost",
    "state in bfloat16 between chunks",
    "gate of exactly 1 masked",
    "no decay at one chunk's edge",
    "dq lacks the scale",
    "a chunk's decay lacks its last step",
    "third chunk starts from a stale state",
    "decay's sum runs on across chunks",
    "mask applied after exp",
    "decay clamped at -5",
    "running decay in 16 bits",
    "decay factor in bfloat16",
    "operands in bfloat16",
    "one query element lost",
    "last step's beta lost",
    "state's gradient lacks the gate",
    "dbeta has the wrong sign",
}
PLAIN = planted.Fault("correct", Chunked, {})


def said(case, kernel):
    found = check_kernel(case, kernel).findings
    assert found.verdict == "fail"
    return [word(each) for each in (*found.mistakes, found.near_miss, found.pattern) if each]


def without_final_state(kernel):
    return lambda layer, inputs: {n: a for n, a in kernel(layer, inputs).items() if n != "s_last"}


@pytest.mark.parametrize("name", sorted(FAULTS.keys() - LEFT_TO_THE_SCORE))
def test_a_planted_fault_gets_its_own_diagnosis_and_no_other(name):
    fault = FAULTS[name]
    timed = any(
        each in fault.diagnosis for each in ("chunk", "packed", "lengths", "kept", "exp(", "64")
    )
    steps = 70 if timed else 8
    lines = said(fault.case("half", sequence_size=steps), fault.kernel())
    assert fault.diagnosis in "\n".join(lines)
    for line in lines:
        if not line.startswith("the wrong elements"):
            assert fault.diagnosis
            assert fault.diagnosis in line


def test_two_mistakes_are_not_taken_for_one():
    kernel = planted.Misreads(s0=planted.times(0), beta=planted.times(0.5))
    assert not any("matches" in line for line in said(PLAIN.case("half"), kernel))


def test_a_slight_local_error_is_neither_a_near_miss_nor_at_an_edge():
    fault = FAULTS["one value lost"]
    (line,) = said(fault.case("bfloat16"), fault.kernel())
    assert line.startswith("the wrong elements") and "chunk" not in line


def test_a_leak_is_named_without_the_final_states():
    fault = FAULTS["state leaks between sequences"]
    (line,) = said(fault.case("half"), without_final_state(fault.kernel()))
    assert fault.diagnosis in line


def test_an_unseen_narrow_state_is_only_a_near_miss():
    fault = FAULTS["state in bfloat16"]
    case = fault.case("half", sequence_size=140, batch_size=2, key_size=16)
    line = said(case, without_final_state(fault.kernel()))[0]
    assert line.startswith("a near miss")
    assert "--state-type" in line


def test_a_final_state_in_the_data_type_does_not_show_a_narrow_state():
    def kernel(layer, inputs):
        results = planted.NarrowOperands()(layer, inputs)
        return results | {"s_last": np.float16(results["s_last"])}

    line = said(PLAIN.case("half"), kernel)[0]
    assert "--operand-type bfloat16" in line


def test_larger_chunks_than_declared_are_a_near_miss():
    case = PLAIN.case("float", sequence_size=256, batch_size=1, heads=1, chunk_size=16)
    case = replace(case, data_variant=("resets", "strong-decay"))
    assert "the run passes with --chunk-size" in said(case, Chunked(256))[0]


def test_an_edge_is_found_in_packed_time():
    kernel = planted.Misreads(v=planted.times(0, 43, 1))  # 21 steps lie before that row
    case = PLAIN.case("half", packed=True, variable_time_steps=(21, 70))
    assert "begin at packed step 64, the edge of a chunk of 64" in said(case, kernel)[0]


def test_every_report_has_the_diagnosis(cli, tmp_path):
    (tmp_path / "k.py").write_text(
        "from rnn_harness.verdict.expected import exact_results\n"
        "def run(layer, inputs):\n"
        "    return exact_results(layer, inputs | {'s0': 0 * inputs['s0']})\n"
    )
    files = {kind: tmp_path / f"report.{kind}" for kind in ("json", "junit", "html")}
    flags = " ".join(f"--{kind} {path}" for kind, path in files.items())
    result = cli(f"linear-attention --sequence-size 4 --kernel {tmp_path}/k.py:run {flags}")
    texts = [result.err, *(path.read_text() for path in files.values())]
    assert all("matches if s0 is ignored" in text for text in texts)
    assert json.loads(files["json"].read_text())["verdict"] == "fail"
    assert ElementTree.parse(files["junit"]).find(".//failure") is not None
