"""A function's suite from end to end: blame, causes, commands, and what a pass is about."""

import shlex
from contextlib import closing
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from rnn_harness import suite_cases
from rnn_harness.reports.sentences import word
from rnn_harness.reports.suite_wording import describe_verdict
from rnn_harness.spec.findings import Finding, Findings
from rnn_harness.spec.function_case import FunctionCase, Functions
from rnn_harness.suite.failures.causes import find_causes
from rnn_harness.suite.failures.investigate import Failed
from rnn_harness.suite.results import Results, status_of

torch = pytest.importorskip("torch")

from rnn_harness.suite.functions.subject import Subject  # noqa: E402
from tests.support import scans  # noqa: E402


def flags(kernel, reference="naive", args="args"):
    names = {"--kernel": kernel, "--reference": reference, "--args": args}
    return shlex.join(f"{flag}={scans.__file__}:{name}" for flag, name in names.items())


TROUBLED = flags("troubled_kernel", "troubled_reference", "troubled_args")


def test_only_the_kernel_is_blamed_and_each_trouble_costs_one_case(cli, tmp_path):
    names = " ".join(f"--name 'float/all/rows-{n}' " for n in (3, 8, 15, 16, 17, 31, 32, 48))
    xml, page = tmp_path / "report.xml", tmp_path / "report.html"
    line = f"suite {TROUBLED} {names} --exclude + --timeout 0.5 --no-shrink --jobs 1 --json -"
    result = cli(line, "--junit", xml, "--html", page)
    found = {int(c["name"].split("-")[1]): c for c in result.json["cases"]}
    assert result.code == 1
    for rows, status, words in [
        (3, "fail", "the kernel crashed"),
        (8, "pass", ""),
        (15, "pass", ""),
        (16, "inconclusive", "the reference was running when its process ended"),
        (17, "undecided", "the reference raised AssertionError: not so many"),
        (31, "skipped", "args declines this case: a prime"),
        (32, "inconclusive", "args raised ZeroDivisionError"),
        (33, "pass", ""),
        (48, "fail", "the kernel timed out after 0.5 s"),
    ]:
        assert found[rows]["status"] == status and words in found[rows]["message"], found[rows]
    assert "in troubled_kernel" in result.err and "serve.py" not in result.err
    counts = ElementTree.parse(xml).find("testsuite").attrib
    assert [counts[key] for key in ("failures", "errors", "skipped")] == ["2", "2", "2"]
    assert "<img" in page.read_text("utf-8")


def test_the_shrunk_cases_command_repeats_it(cli):
    result = cli(f"suite {flags('ignores_strides')} --name half/all/strided --jobs 1 --json -")
    (cause,) = result.json["causes"]
    assert result.code == 1 and cause["cases"] == ["half/all/strided"]
    assert cause["command"].endswith("--phase fwd --layout gate=strided --seed 0")
    again = cli(cause["command"].removeprefix("rnn-harness "), "--json", "-")
    assert (again.code, again.json["command"]) == (1, cause["command"])
    assert again.json["diagnosis"] == cause["diagnosis"] and "First wrong: output" in again.err


def test_a_list_runs_as_a_file_with_shards_and_expected_failures(cli, tmp_path):
    both = flags("through_the_module", "drawn_on_import", "module_args")
    listed = cli(f"suite {both} --list --phase fwd --name new-data --name steps-6").out
    assert listed.count("\n") == 4 and "--after '--size steps=70 --phase fwd --seed 1'" in listed
    (cases := tmp_path / "cases.txt").write_text(listed)
    (known := tmp_path / "known.txt").write_text("*steps=65*")
    result = cli(f"suite {both} --shard 2/2 --jobs 1 --json - --expected-failures", known, cases)
    assert (result.code, result.json["counts"]) == (0, {"pass": 2})
    assert result.json["coverage"]["never_judged"] == ["gradients", "other types"]


def test_a_single_run_holds_only_the_kernel_to_the_timeout(cli):
    assert cli(f"function {TROUBLED} --size rows=15 --timeout 0.5").code == 0
    hung = cli(f"function {TROUBLED} --size rows=48 --timeout 0.5")
    assert hung.code == 1 and "timed out after 0.5 s" in hung.err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        *(
            (f"suite {TROUBLED} {flag}", f"{flag.split()[0]} is for a layer's suite")
            for flag in (
                "--cell gru",
                "--random 2",
                "--ipus 2",
                "--kernel-command x",
                "--options all",
            )
        ),
        ("suite --kernel a:b --reference a:c", "--args is missing"),
        ("suite --reference a:c --args a:d", "--kernel is missing"),
        ("suite --cell linear-attention --state-type data", "--state-type must be"),
        (f"suite {TROUBLED} --json {shlex.quote(scans.__file__)}", "a file that the run reads"),
        (f"function {TROUBLED} --size rows", "--size must be NAME=N"),
        (f"function {TROUBLED} --size rows=1 --size rows=2", "two values for rows"),
        (f"function {TROUBLED} --after '--layout x=odd'", "--layout must be NAME=WAY"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(cli, line, words):
    result = cli(line)
    assert result.code == 2 and words in result.err


@pytest.fixture(scope="module")
def cases():
    return {str(case): case for case in suite_cases(reference=scans.naive, args=scans.args)}


def causes_of(kernel, cases, args=scans.args):
    def run(case, fresh=False, diagnose=False):
        return Subject(Functions(kernel, scans.naive, args)).check(case, diagnose)

    runner = SimpleNamespace(run=run, refreshes_cheaply=lambda case: True)
    failures = [Failed.of(position, run(case).findings) for position, case in enumerate(cases)]
    return list(find_causes(runner, (failures, True)))


def test_faults_in_one_tensor_that_need_different_sizes_are_kept_apart(cases):
    def kernel(x, gate):
        rows, steps, _ = x.shape
        return scans.fast(x, gate) + (steps == 1) + (steps > 16) + (rows > 8 and steps > 4)

    names = "float/fwd/steps-1", "half/fwd/steps-17", "float/all/steps-31", "float/fwd/rows-15"
    causes = causes_of(kernel, [cases[name] for name in names])
    assert {tuple(sorted(c.positions)): c.smallest.case.sizes for c in causes} == {
        (0,): {"steps": 1, "rows": 1},
        (1, 2): {"steps": 17, "rows": 1},
        (3,): {"steps": 5, "rows": 9},
    }


def test_a_size_that_args_demands_is_not_said_to_matter(cases):
    def args(rows=2, steps=6, dtype=torch.float32):
        if rows < 2:
            raise NotImplementedError
        return scans.args(rows, steps, dtype)

    (cause,) = causes_of(scans.forgets_each_chunk, [cases["float/fwd/steps-31"]], args)
    assert list(map(word, cause.needs)) == ["more than 16 steps"]


def verdict_line(**reasons):
    """Each names a type and a phase, and the reason for which its case has no verdict."""
    with closing(Results(len(reasons))) as results:
        for position, (name, kind) in enumerate(reasons.items()):
            case = FunctionCase((), *name.split("_"), tentative=True)
            found = Findings(case, "inconclusive" if kind else "pass", "")
            found.reason = Finding(kind) if kind else None
            results.add(position, found, status := status_of(found, ()))
            results.coverage.record(case, status)
        return describe_verdict(results)


def test_a_pass_names_what_was_never_judged():
    line = verdict_line(float_all="", half_fwd="", half_all="unsupported")
    assert line.startswith("PASS") and line.endswith("never judged: gradients in half, bfloat16")
    assert verdict_line(float_all="args-declined").startswith("INCONCLUSIVE")
    assert verdict_line(float_all="", half_all="no-reference").startswith("INCONCLUSIVE")
    assert verdict_line(float_fwd="", float_all="undecided").startswith("INCONCLUSIVE")
