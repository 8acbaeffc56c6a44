"""A failure takes one screen, except where upstream's scripts read its lines."""

import numpy as np
import pytest

from rnn_harness import Layer, assert_correct, verify
from rnn_harness.reports.wording import TIES
from tests.support.paths import ROOT

SMALL = "--sequence-size 3 --input-size 4 --output-size 4"


def edited(cli, path, line, change):
    """A dump of the device's results, with some replaced."""
    assert cli(f"{line} --dump", path).code == 0
    arrays = dict(np.load(path))
    np.savez(path, **arrays | change(arrays))
    return arrays


def test_a_stack_shows_its_first_wrong_tensor_and_counts_the_rest(cli, tmp_path):
    line = f"rnn {SMALL} --phase all --num-layers 2 --bidirectional --data-type float"
    path, name = tmp_path / "dump.npz", "db_l1_reverse"
    arrays = edited(cli, path, line, lambda arrays: {name: arrays[name] + 8})
    code, out, err = cli("rnn --load", path)
    assert code == 1 and len((out + err).splitlines()) <= 24 and "mismatch" not in err
    assert f"\n{name}  FAIL" in out and "\nalso PASS: " in out and "also FAIL" not in out
    place, value, *_ = (line for line in err.splitlines() if not line.startswith("warning"))
    assert place.startswith(f"First wrong: {name} element [0]")
    actual, expected = (float(part.split()[-1]) for part in value.split(","))
    assert (actual, expected) == pytest.approx(arrays[name][0] + np.array([8, 0]), rel=1e-3)
    assert "--load" in err.splitlines()[-2] and err.endswith("Validation failed\n")


def test_linear_attention_has_none_of_upstreams_lines(cli, tmp_path):
    line, path = "linear-attention --sequence-size 3 --key-size 4", tmp_path / "dump.npz"
    edited(cli, path, line, lambda arrays: {"y": arrays["y"] + 1})
    for result in (
        cli("linear-attention --load", path),
        cli(f"{line} --rel-tolerance 0 --abs-tolerance 0"),
    ):
        assert result.code == 1 and "should be" in result.err and "mismatch" not in result.err


def test_a_kernels_failure_has_the_place_the_diagnosis_and_the_command(cli):
    code, _, err = cli(f"lstm {SMALL} --kernel", f"{ROOT}/examples/lstm.py:ported")
    starts = ["First wrong", "  It is", "Diagnosis", "To repeat", "  rnn-harness", "Validation"]
    assert code == 1
    assert all(map(str.startswith, err.splitlines(), starts)) and err.count("\n") == len(starts)


def test_an_assertion_is_brief_and_the_report_keeps_upstreams_lines():
    def kernel(layer, inputs):
        return {"h": np.full((4, 1, 32), 9.0)}

    with pytest.raises(AssertionError, match="\n  It is 9, and should be ") as raised:
        assert_correct(kernel, Layer(), data_sets="scaled")
    assert "mismatch" not in str(raised.value)
    assert "nextAct[0,0]" in verify(kernel, Layer(), data_sets="scaled").mismatches[0]


def test_an_int8_pass_explains_a_full_budget(cli):
    line, kernels = "lstm --int8 onnxruntime", f"{ROOT}/examples/int8.py"
    tie = cli(f"{line} --sequence-size 32 --batch-size 8 --kernel", f"{kernels}:correct")
    assert tie.code == 0 and TIES in tie.out
