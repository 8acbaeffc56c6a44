"""poplibs' comparison rule and mismatch lines."""

import numpy as np
import pytest

from rnn_harness.poplibs.mismatches import mismatch
from rnn_harness.poplibs.tolerance import default_tolerances, share_of_tolerance
from rnn_harness.reports.sentences import word
from rnn_harness.spec.layer import Layer


@pytest.mark.parametrize(
    ("data_type", "actual", "expected", "accepted"),
    [
        ("half", 0.29, -0.29, True),
        ("half", 0.31, -0.29, False),
        ("half", 12.9, 10, True),
        ("half", 10, 13.1, False),
        ("float", 0.09, -0.09, True),
        ("float", 0.11, -0.09, False),
        ("float", 10.9, 10, True),
        ("float", 11.1, 10, False),
        ("float", np.inf, np.inf, True),
        ("float", np.inf, 1, False),
        ("float", np.nan, np.nan, False),
        ("float", np.nan, 0, False),
    ],
)
def test_the_default_rule(data_type, actual, expected, accepted):
    tolerances = default_tolerances(Layer(data_type=data_type))
    share = share_of_tolerance(np.array([actual]), np.array([expected]), *tolerances)
    assert (share.item() <= 1) == accepted


def test_either_tolerance_alone_can_accept(cli):
    line = "--sequence-size 3 --rel-tolerance {} --abs-tolerance {}"
    assert [cli(line.format(*pair)).code for pair in ((0, 0), (0.1, 0), (0, 0.1))] == [1, 0, 0]


@pytest.mark.parametrize(
    ("cell", "tensor", "index", "name"),
    [
        ("rnn", "h", (2, 0, 3), "nextAct[0,3]"),
        ("rnn", "dx", (2, 0, 3), "prevLayerGrad/2[0,3]"),
        ("rnn", "dz", (2, 0, 3), "gradientSum/2[0,3]"),
        ("rnn", "db", (3,), "BiasesDeltasAcc[3]"),
        ("lstm", "h", (2, 0, 3), "nextLayerAct[0,3]"),
        ("lstm", "dx", (2, 0, 3), "prevLayerGrads[2,0,3]"),
        ("lstm", "dw_h", (5, 67), "weightsOutputDeltas[2,5,3]"),
        ("lstm", "dw_x_l1_reverse", (5, 3), "weightsInputDeltas_l1_reverse[0,5,3]"),
        ("gru", "db_h", (35,), "recurrantBiasDeltas[1,3]"),
        ("gru", "dattention", (2, 0), "attScoresGrads[0,2]"),
    ],
)
def test_mismatch_lines_have_upstreams_names_and_axes(cell, tensor, index, name):
    extras = {"reset_after": True, "with_attention": True} if cell == "gru" else {}
    layer = Layer(cell, phase="all", num_layers=2, bidirectional=True, **extras)
    assert word(mismatch(layer, tensor, index, 0.5, 0.1)) == (
        f"mismatch on element {name}: expected=0.5 actual=0.1 (abs=-0.4, rel=-80%)"
    )


def test_at_most_20_mismatches_are_listed(cli):
    result = cli("--sequence-size 3 --rel-tolerance 0 --abs-tolerance 0")
    assert result.err.count("mismatch on element nextAct[") == 20
    assert "Number of mismatches 96 exceeded 20" in result.err
