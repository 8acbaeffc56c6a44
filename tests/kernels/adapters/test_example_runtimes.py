"""examples/runtimes/ on real runtimes, where they are installed, and the survey's table."""

from importlib.util import find_spec

import pytest

from benchmarks.survey import RUNTIMES, column
from rnn_harness import Layer, verify
from tests.support.paths import ROOT

MODULES = {"opencv": "cv2"}


@pytest.mark.parametrize("name", ["openvino", "opencv", "tract", "keras", "paddle"])
def test_an_example_passes_on_each_cell(cli, tmp_path, name):
    if not find_spec(MODULES.get(name, name)):
        pytest.skip(f"{name} is not installed")
    flags = "--sequence-size 4 --batch-size 3 --input-size 5 --output-size 6 --data-type float"
    cells = "lstm", "gru --reset-after true", "rnn --nonlinearity-type tanh"
    (lines := tmp_path / "cases.txt").write_text("".join(f"{c} {flags}\n" for c in cells))
    declared = "--activation-error 1e-6" if name == "tract" else ""
    result = cli(
        f"suite {declared} --jobs 1 --json - --kernel", ROOT / RUNTIMES[name].kernel, lines
    )
    assert result.json["counts"] == {"pass": 3}


def test_tract_runs_forwards_when_told_to_reverse_and_refuses_lengths():
    pytest.importorskip("tract")
    from examples.runtimes.tract_kernel import run

    common = {"input_size": 5, "output_size": 6, "data_type": "float", "activation_error": 1e-6}
    report = verify(run, Layer("gru", reverse=True, **common))
    assert "the direction is ignored" in report.diagnosis[0]
    report = verify(run, Layer("gru", variable_time_steps=(2,), **common))
    assert report.unsupported and "seq_len is not supported" in report.message


def test_the_survey_blames_only_what_a_cause_needs():
    cases = [
        ("pass", "lstm --data-type half --reverse"),
        ("fail", "lstm --data-type half --clip 1 --reverse"),
        ("fail", "lstm --data-type float --clip 1"),
        ("fail", "gru --data-type float"),
        ("fail", "lstm --data-type float --clip 1 --batch-first"),
        ("skipped", "lstm --data-type float --peepholes"),
    ]
    report = {
        "cases": [{"name": c, "status": s, "command": f"rnn-harness {c}"} for s, c in cases],
        "causes": [
            {
                "command": "rnn-harness lstm --data-type half --clip 1",
                "cases": [cases[n][1] for n in (1, 2, 4)],
            },
            {"command": f"rnn-harness {cases[3][1]}", "cases": [cases[3][1]]},
        ],
    }
    marks = {row: mark for row, mark in column([report]).items() if mark != "-"}
    assert marks == {
        "LSTM": "ok",
        "half": "ok",
        "reverse": "ok",
        "clip": "FAIL LSTM",
        "GRU": "FAIL",
        "batch-first": "?",
    }
