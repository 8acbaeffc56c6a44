"""A suite has the newer options on request, finds a kernel that forgets one, and says the rest."""

from itertools import combinations, product

import pytest

from rnn_harness import Layer, suite_cases
from rnn_harness.spec.cells import CELLS
from rnn_harness.spec.options import options_of
from rnn_harness.suite.cases.opt_in_options import OPT_IN, opted_in
from rnn_harness.suite.cases.selection import chosen_cells
from tests.support.paths import SUPPORT

pytestmark = pytest.mark.usefixtures("one_job_here")

KERNELS = SUPPORT / "forgetful_kernels.py"
NAMES = [option.name for option in OPT_IN.values()]
QUICK = "--cell lstm --data-type float --phase fwd --exclude mix --jobs 1"
DECLARING = """
from examples.numpy_kernel import run as correct
def run(layer, inputs): return correct(layer, inputs)
run.options = {}
"""


@pytest.fixture(scope="module")
def lstm_cases():
    return suite_cases(cell="lstm", options="all")


@pytest.fixture
def declaring(tmp_path):
    def write(options):
        (tmp_path / "declaring.py").write_text(DECLARING.format(options))
        return f"--kernel {tmp_path}/declaring.py:run"

    return write


def listed(result):
    assert result.code == 0, result.err
    return {line.rpartition("/")[2] for line in result.out.splitlines()}


def test_each_option_on_request_has_values():
    assert all(option.tried for option in options_of(Layer) if option.opt_in)


def test_a_request_only_adds_cases(lstm_cases):
    others = [(str(case), case) for case in lstm_cases if not opted_in(case.layer)]
    assert others == [(str(case), case) for case in suite_cases(cell="lstm")]
    assert len(set(map(str, lstm_cases))) == len(lstm_cases)


def test_each_option_runs_alone_in_every_type_and_phase_and_meets_the_others(lstm_cases):
    found = [([o.name for o in opted_in(case.layer)], case.layer) for case in lstm_cases]
    alone = {(*names, layer.data_type, layer.phase) for names, layer in found if len(names) == 1}
    assert alone == set(product(NAMES, ("half", "float", "bfloat16"), ("fwd", "bwd", "wu", "all")))
    pairs = {pair for names, _ in found for pair in combinations(names, 2)}
    assert pairs == set(combinations(NAMES, 2))
    edges = {"sequence_size": 1025, "batch_size": 33, "input_size": 257, "output_size": 129}
    edges |= {"num_layers": 2, "bidirectional": True, "has_lengths": True}
    for field, value in edges.items():
        met = {name for names, layer in found if getattr(layer, field) == value for name in names}
        assert met == set(NAMES), field


def test_batch_first_runs_square_and_oblong_with_and_without_lengths(lstm_cases):
    layers = (case.layer for case in lstm_cases if case.layer.batch_first and not case.generated)
    assert len({(each.sequence_size == each.batch_size, each.has_lengths) for each in layers}) == 4


def test_random_cases_have_only_the_options_requested():
    plain = suite_cases(cell="lstm", name="random", random=40)
    mixed = suite_cases(cell="lstm", name="random", random=40, options=["clip", "peepholes"])
    assert not any(opted_in(case.layer) for case in plain)
    assert {o.name for case in mixed for o in opted_in(case.layer)} == {"clip", "peepholes"}
    for before, after in zip(plain, mixed, strict=True):
        assert (str(before) == str(after)) == (before == after)


def test_the_flag_takes_names_as_people_type_them(cli):
    flags = "--options=--cell-clip,peepholes --options batch_first"
    names = listed(cli(f"suite --list --cell lstm --exclude mix {flags}"))
    assert {"peepholes", "cell-clip-1.3", "batch-first"} <= names and "clip-1.3" not in names


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--options peephole", "any of peepholes, projection-size"),
        ("--options ''", "--options must be"),
        ("--options empty-rows", "--empty-rows keep|zero"),
        ("--list --name peepholes --exclude mix", "add --options peepholes"),
    ],
)
def test_a_mistaken_request_gets_advice(cli, flags, advice):
    result = cli(f"suite {flags}")
    assert result.code == 2 and advice in result.err


@pytest.mark.parametrize(
    ("options", "expected"),
    [("'clip'", {"clip-1.3"}), ("{'threads': 2}", set()), ("['-O2', '-Wall']", set())],
)
def test_a_list_has_what_the_kernel_declares(cli, declaring, options, expected):
    names = listed(cli(f"suite --list --cell lstm --exclude mix {declaring(options)}"))
    assert names & {"clip-1.3", "peepholes"} == expected


def test_a_kernel_that_declares_an_unknown_option_is_refused(cli, declaring):
    result = cli(f"suite {declaring(['peephole'])}")
    assert result.code == 2 and "declaring.py:run must be all, or any of peepholes" in result.err


def test_an_option_whose_cases_are_all_skipped_is_untested(cli):
    flags = f"{QUICK} --name '*/peepholes' --name '*/forget-bias-1' --json -"
    result = cli(f"suite {flags} --kernel {KERNELS}:lacks_peepholes")
    assert result.json["counts"] == {"skipped": 1, "pass": 1}
    assert result.json["coverage"]["untested_options"] == [n for n in NAMES if n != "forget-bias"]
    assert "no case that reached a verdict: peepholes\n" in result.err
    assert "Untested options: projection-size, clip," in result.err


@pytest.mark.parametrize(
    ("kernel", "flags", "forgotten"),
    [
        ("everything", "", ["clip", "cell-clip", "batch-first"]),
        pytest.param("everything", "", NAMES, marks=pytest.mark.sweep),
        ("empty_rows", "--empty-rows zero --name '*/empty-row'", ["empty-rows"]),
    ],
)
def test_each_forgotten_option_fails_and_is_blamed_by_itself(cli, kernel, flags, forgotten):
    for option in OPT_IN.values():
        if option.name in forgotten or kernel != "everything":
            flags += f" --name '*/{next(iter(option.tried))}+square'"
    report = cli(f"suite {QUICK} {flags} --json - --kernel {KERNELS}:{kernel}").json
    assert report["counts"]["fail"] == len(forgotten)
    commands = [cause["command"].split() for cause in report["causes"]]
    blamed = [[n for n in (*NAMES, "empty-rows") if f"--{n}" in words] for words in commands]
    assert sorted(blamed) == [[name] for name in sorted(forgotten)]
    assert cli(" ".join(commands[0][1:])).code == 1


def test_a_mixture_shrinks_to_the_options_that_its_fault_needs(cli):
    name = "mix+peepholes+projection-size-32+cell-clip-1.3+forget-bias-1+batch-first"
    kernel = f"{KERNELS}:forgets_peepholes_beside_a_projection"
    flags = f"--cell lstm --options all --name lstm/float/fwd/{name} --jobs 1 --json -"
    (cause,) = cli(f"suite {flags} --kernel {kernel}").json["causes"]
    assert "float --peepholes --projection-size 1 --data-set" in cause["command"]


def test_a_projection_shrinks_to_the_width_that_fails(cli):
    flags = f"{QUICK} --name projection-size-32 --json -"
    (cause,) = cli(f"suite {flags} --kernel {KERNELS}:projects_16_units_at_most").json["causes"]
    assert "--output-size 1 " in cause["command"] and "--projection-size 17" in cause["command"]


def test_a_convention_holds_for_every_case_and_as_one_shrinks(cli):
    flags = f"{QUICK} --name '*/empty-row*' --name plain --empty-rows zero --json -"
    report = cli(f"suite {flags} --kernel {KERNELS}:zeroes_empty_rows_and_ignores_reverse").json
    (cause,) = report["causes"]
    assert cause["cases"] == ["lstm/float/fwd/empty-row+reverse"]
    assert "--empty-rows zero" in cause["command"] and "--reverse" in cause["command"]
    assert not any(case["warnings"] for case in report["cases"])


def test_a_newer_cell_joins_a_suite_only_by_name(monkeypatch):
    newer = CELLS["rnn"]._replace(name="newer", opt_in=True)
    monkeypatch.setitem(CELLS, "newer", newer)
    assert newer not in chosen_cells(()) and chosen_cells(["newer"]) == [newer]
    assert "newer" not in {case.layer.cell for case in suite_cases(name="random", random=30)}
    assert {case.layer.cell for case in suite_cases(cell="newer", name="plain")} == {"newer"}
