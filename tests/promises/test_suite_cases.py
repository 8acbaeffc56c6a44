"""A release's cases keep their names and meaning, and its example kernel still passes the suite."""

import shlex

import pytest

from rnn_harness import suite_cases
from tests.promises import observe
from tests.promises.observe import KERNEL, RELEASES, SUITES, for_each_pinned, pinned, suite_line
from tests.support.sweeps import sample_or_sweep

pytestmark = pytest.mark.usefixtures("one_job_here")

each_suite = for_each_pinned("suite", lambda folder: [s for s in SUITES if (folder / s).exists()])
first_release = pytest.mark.parametrize("release", RELEASES[:1], indirect=True, ids=["first"])


@each_suite
def test_each_name_still_lists_the_same_case(cli, release, suite):
    released = {name: case["arguments"] for name, case in pinned(suite).items()}
    today = observe.listing(cli, suite)
    assert [name for name in released if name not in today] == []
    # Another spelling is no change: the released line, read today, has to list as today's does.
    if respelt := [name for name in released if released[name] != today[name]]:
        (release / "respelt.txt").write_text("\n".join(released[name] for name in respelt))
        result = cli(f"suite --list --kernel {SUITES[suite][0]} respelt.txt")
        assert result.code == 0, result.err
        for name, line in zip(respelt, result.out.splitlines(), strict=True):
            assert today[name] == line, name


@each_suite
def test_each_name_still_has_the_same_layer(release, suite):
    released = {name: case["layer"] for name, case in pinned(suite).items() if "status" in case}
    choice = SUITES[suite][1]
    cases = suite_cases(**choice, name=list(released)) if choice else suite_cases()
    today = {str(case): observe.changed_fields(case.layer) for case in cases}
    for name, layer in released.items():
        assert observe.comparable(today[name]) == layer, name


@first_release
def test_the_first_example_kernel_is_told_which_options_went_untested(cli, release):
    result = cli(f"suite --kernel {KERNEL} --name lstm/float/fwd/plain --jobs 1")
    assert result.code == 0
    assert "Untested options: peepholes, " in result.out and "--options all" in result.out


@first_release
@sample_or_sweep("share", "--cell rnn --shard 1/29", "--shard 1/8")
def test_the_first_example_kernel_passes_generated_cases(cli, release, share):
    result = cli(f"suite --kernel {KERNEL} --name mix {share} --jobs 1 --json -")
    assert result.code == 0 and result.json["counts"]["pass"] > 10


@first_release
@sample_or_sweep("stride", 17, 1)
def test_the_first_example_kernel_passes_the_scenarios(cli, release, stride):
    line = f"suite --kernel {KERNEL} --exclude mix --shard 1/{stride}"
    shard = {each.split("  # ")[1] for each in cli(f"{line} --list").out.splitlines()}
    passed = [name for name in passed_on_release("cases.json.xz") if stride == 1 or name in shard]
    assert len(passed) > 1000 / stride
    assert_passes(cli, f"{line} --jobs 1", passed)


@for_each_pinned("suite", lambda folder: [s for s in list(SUITES)[1:] if (folder / s).exists()])
def test_a_later_example_kernel_passes_a_sample_of_its_suite(cli, release, suite):
    sample = [f"--name={name}" for name, case in pinned(suite).items() if "status" in case]
    line = f"{suite_line(suite)} --jobs 1 {shlex.join(sample)}"
    assert_passes(cli, line, passed_on_release(suite))


def passed_on_release(suite):
    return [name for name, case in pinned(suite).items() if case.get("status") == "pass"]


def assert_passes(cli, line, names):
    """The suite passes as a whole, and none of the named cases is skipped."""
    today = observe.verdicts(cli, line)
    assert today.pop("exit code") == 0, [n for n in today if today[n] not in ("pass", "skipped")]
    assert names and [name for name in names if today.get(name) != "pass"] == []
