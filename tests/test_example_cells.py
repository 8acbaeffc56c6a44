"""The cells in examples/cells/, through the command line, the Python API and the suite."""

import json
import os
import re
import shlex
import shutil

import numpy as np
import pytest

from benchmarks.users_cells import FAULTS, FOLDER, LAYERS, cell_name, kernel_of, layer_of
from rnn_harness import BadInput, assert_correct, suite_cases, verify
from rnn_harness.checking.check import check_kernel
from rnn_harness.spec.case import Case
from rnn_harness.spec.layer import DATA_TYPES
from rnn_harness.verdict.expected import exact_results

MIN_GRU, MAMBA = cell_name("min_gru"), cell_name("mamba")


def own_kernel(example):
    return f"--kernel {FOLDER / example}.py:kernel"


@pytest.mark.parametrize("data_type", DATA_TYPES)
@pytest.mark.parametrize("example", FAULTS)
def test_the_kernel_passes_and_each_fault_fails(example, data_type):
    sizes, settings = LAYERS[0]
    layer = layer_of(example, sizes, **settings, data_type=data_type)
    assert_correct(kernel_of(example), layer)
    for fault in FAULTS[example]:
        found = check_kernel(Case(layer), kernel_of(example, fault), diagnose=False).findings
        # Over 16 units that is 3%, which lies within bfloat16's budget.
        assert found.verdict == "fail" or (fault, data_type) == ("unbiased variance", "bfloat16")


@pytest.mark.parametrize("example", FAULTS)
def test_the_kernel_keeps_a_float_state_on_request(example):
    sizes, settings = LAYERS[0]
    assert_correct(kernel_of(example), layer_of(example, sizes, **settings, state_type="float"))


@pytest.mark.parametrize("example", FAULTS)
def test_the_kernel_passes_a_sample_of_its_suite(example):
    cases = suite_cases(cell=cell_name(example), random=3)
    assert all(case.name.startswith(f"{example}/") for case in cases)
    names = {case.name.rpartition("/")[2] for case in cases}
    assert {"lengths+reverse", "packed+stacked", "new-weights", "random-3"} <= names
    assert not any("activation" in name or "projected" in name for name in names)
    assert ("no-s0" in names) == ("last-only" not in names) == (example == "mamba")
    small = [c for c in cases if c.layer.sequence_size * c.layer.batch_size <= 32]
    for case in small[::12]:
        verdict = verify(kernel_of(example), case).verdict
        assert verdict == "pass" or (case.tentative and verdict == "inconclusive"), case.name


def test_only_a_hard_scenario_may_be_undecided(cli):
    cell = cell_name("layer_norm_lstm")
    line = f"suite --cell {cell} {own_kernel('layer_norm_lstm')} --jobs 1 --json - --exclude mix"
    result = cli(f"{line} --name half/fwd/plain --name half/fwd/unit-sizes")
    assert (result.code, result.json["counts"]) == (0, {"pass": 1, "undecided": 1})
    firm = {case.name for case in suite_cases(cell=cell, name="/all/l") if not case.tentative}
    assert {f"layer_norm_lstm/{data_type}/all/lengths" for data_type in DATA_TYPES} <= firm
    assert not any(case.tentative for case in suite_cases(cell="lstm", name="unit-sizes"))


def changing(names, change):
    return lambda kernel: (
        lambda layer, inputs: kernel(layer, inputs | {n: change(inputs[n]) for n in names})
    )


@pytest.mark.parametrize(
    ("example", "mistake", "settings", "words"),
    [
        ("min_gru", changing(["h0"], np.zeros_like), {}, "h0 is ignored"),
        ("mamba", changing(["w_dt"], np.transpose), {}, "w_dt is transposed"),
        ("mamba", changing(["s0"], lambda s: s[[0, 0, 0]]), {}, "first row's s0"),
        ("mamba", changing(["s0"], lambda s: s[::-1]), {"bidirectional": True}, "another's s0"),
        ("mamba", changing(["dy"], lambda dy: dy[::-1]), {"num_layers": 2}, "dy is read in rev"),
        (
            "layer_norm_lstm",
            changing(["lengths"], lambda n: n - 1),
            {"variable_time_steps": (5, 2, 4)},
            "one step too few",
        ),
    ],
)
def test_a_mistake_that_fits_any_cell_is_named(example, mistake, settings, words):
    report = verify(mistake(kernel_of(example)), layer_of(example, (5, 3, 7, 9), **settings))
    assert any(words in line for line in report.diagnosis)


def test_a_trace_that_is_wrong_at_a_rows_end_is_not_taken_for_a_short_row():
    def kernel(layer, inputs):
        results = exact_results(layer, inputs)
        results["c"][0, 1] += 1
        return results

    layer = layer_of("layer_norm_lstm", (5, 3, 7, 9), variable_time_steps=(5, 1, 4))
    report = verify(kernel, layer)
    assert report.first_failure.tensor == "c"
    assert not any("too few" in line for line in report.diagnosis)


@pytest.mark.usefixtures("no_diagnosis")
def test_every_wrong_output_of_a_state_with_two_axes_is_located():
    layer = layer_of("mamba", (4, 2, 3, 0), bidirectional=True, variable_time_steps=(4, 3))
    assert_correct(exact_results, layer)
    for name in ("s", "s_last", "ds0", "da"):

        def kernel(layer, inputs, name=name):
            results = exact_results(layer, inputs)
            results[name][..., -1] += 1
            return results

        assert verify(kernel, layer).first_failure.tensor == name


def test_a_suite_shrinks_a_failure_to_a_command_that_repeats_it(cli, tmp_path):
    shutil.copy(FOLDER / "driver.py", tmp_path)
    source = (FOLDER / "min_gru.py").read_text().replace(*FAULTS["min_gru"]["h0 ignored"])
    (faulty := tmp_path / "faulty.py").write_text(source)
    reports = f"--junit {tmp_path}/r.xml --html {tmp_path}/r.html --json -"
    line = f"suite --cell {MIN_GRU} --kernel {faulty}:kernel --name float/all/lengths+s --jobs 1"
    (cause,) = cli(f"{line} {reports}").json["causes"]
    assert cause["diagnosis"] == ["matches if h0 is ignored"]
    assert "--sequence-size 1 --batch-size 1" in cause["command"]
    assert cli(cause["command"].removeprefix("rnn-harness")).code == 1
    assert all(MIN_GRU in (tmp_path / name).read_text() for name in ("r.xml", "r.html"))


def test_a_suite_files_lines_and_earlier_calls_may_name_it(cli, tmp_path):
    earlier = shlex.quote(f"{MIN_GRU} --sequence-size 3")
    (suite := tmp_path / "cases").write_text(f"{MIN_GRU} --sequence-size 2 --after {earlier}\n")
    assert cli(f"suite {suite} {own_kernel('min_gru')} --json -").json["counts"] == {"pass": 1}


def test_a_dump_loads_only_under_a_command_that_names_its_cell(cli, tmp_path):
    dump, sizes = tmp_path / "case.npz", "--sequence-size 3 --batch-size 2 --input-size 5"
    line = f"{MAMBA} {sizes} --num-layers 2 --phase all {own_kernel('mamba')} --dump {dump}"
    assert cli(line).code == 0
    assert cli(f"{os.path.relpath(FOLDER)}/mamba.py:mamba --load {dump}").code == 0
    arrays = dict(np.load(dump))

    (trap := tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    layer = json.loads(str(arrays.pop("layer"))) | {"cell": f"{trap}:cell"}
    np.savez(dump, **arrays, layer=json.dumps(layer))
    for command in ("", "lstm", MAMBA):
        code, _, err = cli(f"{command} --load {dump}")
        assert code == 2 and f"rnn-harness {trap}:cell --load {dump}" in err
    assert not (tmp_path / "ran").exists()

    np.savez(dump, **arrays | {"da_l1": 2 * arrays["da_l1"]})  # the arrays alone give the layer
    assert cli(f"{MAMBA} --load {dump} --json -").json["first_failure"]["tensor"] == "da_l1"


def test_sizes_come_from_the_weights_alone(cli, tmp_path):
    np.savez(path := tmp_path / "w.npz", w_z=np.ones((3, 5)) / 4, w_h=np.ones((3, 5)) / 2)
    result = cli(f"{MIN_GRU} --load {path} --sequence-size 2 {own_kernel('min_gru')}")
    assert result.code == 0 and "I=3 O=5" in result.out


def test_no_output_replaces_the_cells_file(cli, tmp_path):
    for name in ("driver.py", "mamba.py"):
        shutil.copy(FOLDER / name, tmp_path)
    os.link(cell := tmp_path / "mamba.py", link := tmp_path / "report.json")
    for path in (cell, link):
        result = cli(f"{cell}:mamba --sequence-size 2 {own_kernel('mamba')} --json {path}")
        assert result.code == 2 and "a file that the run reads" in result.err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{MAMBA} --sequence-size 2", "device cannot run .* --kernel"),
        (f"train --cell {MAMBA} --sequence-size 2", "device cannot run .* --kernel"),
        (f"suite --cell {MAMBA} --name half/fwd/plain", "device cannot run .* --kernel"),
        (f"{MAMBA} --sequence-size 2 --data-variant no-dy --data-variant nan", "a dy of zero"),
        (f"{MAMBA} --sequence-size 2 --output-size 3", "--output-size"),
        (f"{MIN_GRU} --sequence-size 2 --activation relu", "--activation"),
        (f"{MIN_GRU} --sequence-size 2 --data-set poplibs", "poplibs needs .* use scaled"),
        (f"{MAMBA} --sequence-size 2 --num-layers 2 --bidirectional", "shape of s depends on I"),
    ],
)
def test_what_it_cannot_have_is_refused(cli, line, words):
    code, _, err = cli(line)
    assert code == 2 and re.search(words, err)


def test_a_variant_that_changes_nothing_warns():
    case = Case(layer_of("min_gru", (2, 1, 3, 3)), data_variant=("long-memory",))
    assert "long-memory needs weights" in verify(kernel_of("min_gru"), case).warnings[0]


def test_two_cells_of_one_name_cannot_share_a_suite():
    with pytest.raises(BadInput, match="same names"):
        suite_cases(cell=[MAMBA, f"{FOLDER}/./mamba.py:mamba"], name="plain")


def test_an_adapter_skips_it():
    pytest.importorskip("onnxruntime")
    assert verify("onnxruntime", layer_of("min_gru", (2, 1, 3, 3))).unsupported
