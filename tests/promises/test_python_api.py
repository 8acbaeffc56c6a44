"""Programs written against a release's Python API keep working."""

import dataclasses
import pickle
from runpy import run_path
from unittest import SkipTest

import numpy as np
import pytest

import rnn_harness
from rnn_harness import BadInput, Layer, Report, assert_correct, suite_cases, verify
from tests.promises import observe
from tests.promises.observe import RELEASES, pinned


def assert_same_calls_work(released, today):
    """Positional parameters keep their places, defaults stay, and whatever is new is optional."""
    positional = [(name, kind) for name, kind, _ in released if kind != "KEYWORD_ONLY"]
    assert [(name, kind) for name, kind, _ in today[: len(positional)]] == positional
    defaults = {name: default for name, kind, default in today if kind != "VAR_KEYWORD"}
    for name, _, default in released:
        assert default in (defaults.pop(name), None), name
    assert None not in defaults.values()


def test_public_names_remain(release):
    for name in pinned("api.json")["names"]:
        assert name in rnn_harness.__all__ and hasattr(rnn_harness, name)


def test_arguments_and_fields_keep_their_order_and_defaults(release):
    for name, released in pinned("api.json")["parameters"].items():
        assert_same_calls_work(released, observe.parameters(getattr(rnn_harness, name)))


def test_a_report_and_its_records_keep_their_fields(release):
    api = pinned("api.json")
    assert set(api["report"]) <= set(observe.attributes(Report("pass", "")))
    for name, record in observe.records(rnn_harness).items():
        released = api["records"][name]
        assert_same_calls_work(released, observe.parameters(type(record)))
        fields = [field for field, _, _ in released]
        assert list(record)[: len(fields)] == [record._asdict()[field] for field in fields]


def test_layer_takes_the_same_settings_and_gives_the_same_values(release):
    for given, released in pinned("layers.json.xz"):
        today = observe.layer_values(Layer(**given))
        assert {name: today.get(name) for name in released} == released, given


def test_a_layer_is_a_frozen_value(release):
    layer = Layer("lstm", np.int64(3), reverse=np.True_, variable_time_steps=np.array([2]))
    same = dataclasses.replace(Layer("lstm", 3), reverse=True, variable_time_steps=(2,))
    assert {layer} == {same} == {pickle.loads(pickle.dumps(layer))}
    assert Layer(**dataclasses.asdict(layer)) == layer
    released = [name for name, _, _ in pinned("api.json")["parameters"]["Layer"]]
    assert [field.name for field in dataclasses.fields(layer)][: len(released)] == released
    with pytest.raises(dataclasses.FrozenInstanceError):
        layer.reverse = False


def test_bad_settings_raise_bad_input_which_is_a_value_error():
    assert issubclass(BadInput, ValueError)
    for call in (lambda: Layer("no-such-cell"), lambda: suite_cases(phase="no-such-phase")):
        with pytest.raises(BadInput):
            call()


def test_the_functions_take_and_give_what_they_did(release):
    kernel = run_path("numpy_kernel.py")["run"]
    cases = suite_cases(cell=["gru"], data_type="half", phase="all", name="last-only", seed=1)
    case = cases[0]
    assert isinstance(cases, list) and isinstance(case.layer, Layer)
    assert str(case) == case.name and case.name in pinned(RELEASES[0] / "cases.json.xz")
    report = assert_correct(kernel, case)
    assert isinstance(report, Report) and report.verdict == "pass"
    assert pinned("reports/run.json").keys() <= report.to_json().keys()

    report = verify(observe.KERNEL, case.layer, data_sets=["scaled"], seed=3, timeout=30)
    assert (report.verdict, {tensor.data for tensor in report.tensors}) == ("pass", {"scaled"})
    assert verify(kernel, Layer(packed=True)).unsupported
    with pytest.raises(SkipTest):
        assert_correct(kernel, Layer(packed=True))
    with pytest.raises(AssertionError):
        assert_correct(lambda layer, inputs: {}, Layer())


@pytest.mark.parametrize(
    "given",
    [
        {"recurrent_activation": "relu"},
        {"cell": "lstm", "with_real_time_steps": True},
        {"cell": "gru", "legacy_bwd_api": True, "phase": "all"},
        {"variable_time_steps": [10**30]},
    ],
    ids=str,
)
def test_settings_that_only_layer_takes_can_still_be_verified(release, given):
    report = verify(run_path("numpy_kernel.py")["run"], Layer(**given), data_sets="scaled")
    assert report.verdict == "pass"
