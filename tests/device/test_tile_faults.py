"""The tile mapping matters: a fault in one tile fails the run, and the report names that tile."""

import re

import numpy as np
import pytest

from rnn_harness.checking.check import check_device
from rnn_harness.device.faults import corrupt_tile, drop_exchange
from rnn_harness.kernels.simulated import SimulatedDevice
from rnn_harness.reports.wording import describe_failure
from tests.support.cases import case_of, device_outputs, tensors_that_differ

# Enough rows that no tile holds all of h, so that every tile needs an exchange.
SIZES = "--sequence-size 3 --batch-size 4 --input-size 24 --output-size 32 --phase all"


def report_with(fault, cell):
    case = case_of(f"{cell} {SIZES} --tiles-per-ipu 4 --device-type Sim2 --data-set scaled")
    device = SimulatedDevice(case)
    device.compiled = device.compiled._replace(program=fault(device.compiled.program))
    return check_device(case, device, diagnose=False).findings


def assert_names(report, tile):
    assert report.verdict == "fail"
    failure = report.first_failure
    assert tile in (failure.tile, *failure.other_tiles)
    assert f"tile {tile}" in describe_failure(report)[0]


@pytest.mark.parametrize("cell", ["rnn", "lstm", "gru"])
class TestEachCell:
    def test_no_fault_passes(self, cell):
        assert report_with(lambda program: program, cell).verdict == "pass"

    @pytest.mark.parametrize("tile", range(4))
    def test_a_corrupt_tile_is_named(self, cell, tile):
        assert_names(report_with(lambda program: corrupt_tile(program, tile), cell), tile)

    @pytest.mark.parametrize("tile", range(4))
    def test_a_dropped_exchange_is_named(self, cell, tile):
        report = report_with(lambda program: drop_exchange(program, "forward/feedback", tile), cell)
        assert_names(report, tile)
        assert report.first_failure.step == 0


def test_the_report_does_not_simply_name_every_tile():
    failure = report_with(lambda program: corrupt_tile(program, 2), "rnn").first_failure
    assert (failure.tensor, failure.tile, failure.other_tiles) == ("xw", 2, ())


def test_a_backward_fault_is_first_seen_in_the_backward_pass():
    report = report_with(lambda program: drop_exchange(program, "backward/matmul", 3), "rnn")
    assert_names(report, 3)
    assert (report.first_failure.tensor, report.first_failure.step) == ("dz", 1)


def test_another_inner_split_changes_the_bits_of_half_partials():
    line = "rnn --sequence-size 2 --input-size 512 --output-size 16 --apply --partials-type half"
    lines = [f"{line} --tiles-per-ipu {tiles}" for tiles in (1, 16)]
    programs = [SimulatedDevice(case_of(each)).compiled.program for each in lines]
    assert len({next(iter(program.plans.values())).depth for program in programs}) == 2
    assert "xw" in tensors_that_differ(*map(device_outputs, lines))


@pytest.mark.parametrize(("partials", "expected"), [("half", 2048), ("float", 2050)])
def test_half_partials_round_after_every_16_elements(partials, expected):
    case = case_of(
        "rnn --sequence-size 1 --input-size 48 --output-size 1 --apply --device-type Cpu "
        f"--partials-type {partials}"
    )
    x = np.zeros((1, 1, 48))
    x[..., [0, 16, 32]] = 2048, 1, 1  # in half, 2048 + 1 rounds back to 2048
    outputs = SimulatedDevice(case)(case.layer, {"x": x, "w_x": np.ones((48, 1))})
    assert outputs["xw"].item() == expected


def test_half_saturates_tile_by_tile_and_overflows_when_vectorised():
    line = "rnn --sequence-size 30 --nonlinearity-type relu --tiles-per-ipu 2 --device-type"
    assert device_outputs(f"{line} Sim21", "poplibs")["h"].max() == 65504
    assert np.isinf(device_outputs(f"{line} IpuModel21", "poplibs")["h"]).any()


@pytest.mark.usefixtures("no_diagnosis")
def test_a_long_run_of_tiles_is_listed_as_a_range(cli):
    line = "gru --sequence-size 1 --batch-size 8 --output-size 64 --inject-fault ignore-h0"
    assert re.search(r"with results from .*tiles \d+ to \d+", cli(line).err)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("--output-size 8", 2),  # one tile holds everything
        ("gru --output-size 128 --data-type float --tiles-per-ipu 2", 1),  # only sums travel
    ],
)
@pytest.mark.usefixtures("no_diagnosis")
def test_a_dropped_exchange_never_passes(cli, line, code):
    assert cli(f"{line} --sequence-size 3 --inject-fault drop-exchange").code == code
