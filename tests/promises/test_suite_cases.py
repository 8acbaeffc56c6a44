"""A release's cases keep their names and meaning, and its example kernel still passes the suite."""

from rnn_harness import suite_cases
from tests.promises import observe
from tests.promises.observe import KERNEL, pinned


def test_each_name_still_lists_the_same_case(cli, release):
    released = {name: case["arguments"] for name, case in pinned("cases.json.xz").items()}
    today = observe.listing(cli)
    assert [name for name in released if name not in today] == []
    # Another spelling is no change: the released line, read today, has to list as today's does.
    if respelt := [name for name in released if released[name] != today[name]]:
        (release / "respelt.txt").write_text("\n".join(released[name] for name in respelt))
        result = cli(f"suite --list --kernel {KERNEL} respelt.txt")
        assert result.code == 0, result.err
        for name, line in zip(respelt, result.out.splitlines(), strict=True):
            assert today[name] == line, name


def test_each_name_still_has_the_same_layer(release):
    today = {str(case): case.layer for case in suite_cases()}
    for name, case in pinned("cases.json.xz").items():
        assert observe.changed_fields(today[name]) == case["layer"], name


def test_the_released_example_kernel_is_told_which_options_went_untested(cli, release):
    result = cli(f"suite --kernel {KERNEL} --name lstm/float/fwd/plain --jobs 1")
    assert result.code == 0
    assert "Untested options: peepholes, " in result.out and "--options all" in result.out


def test_the_released_example_kernel_passes_the_suite(cli, release):
    assert cli(f"suite --kernel {KERNEL} --name mix --shard 1/8").code == 0
    today = observe.verdicts(cli, f"suite --kernel {KERNEL} --exclude mix")
    assert today.pop("exit code") == 0, [n for n in today if today[n] not in ("pass", "skipped")]
    passed = [name for name, case in pinned("cases.json.xz").items() if case["status"] == "pass"]
    assert [name for name in passed if today.get(name) != "pass"] == []
