"""The device's array rounding against a scalar twin."""

import math

import numpy as np
import pytest

from rnn_harness.device.ir.formats import (
    BFLOAT16,
    FLOAT,
    HALF,
    Rounder,
    round_nearest,
    round_stochastic,
)

LAYOUTS = {HALF: (11, -14, 65504.0), BFLOAT16: (8, -126, 255 * 2.0**120)}
formats = pytest.mark.parametrize("format", LAYOUTS, ids=lambda format: format.name)


@pytest.fixture(autouse=True)
def overflow_is_a_result():
    with np.errstate(over="ignore", invalid="ignore"):
        yield


def scalar_round(value, bits, least_exponent, largest):
    spacing = 2.0 ** (max(math.frexp(value)[1] - 1, least_exponent) - bits + 1)
    size = round(abs(value) / spacing) * spacing  # Python rounds ties to even
    return math.copysign(size if size <= largest else math.inf, value)


def finite_values(format):
    """All that are not negative, in order."""
    if format == HALF:
        return np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    return (np.arange(0x7F80, dtype=np.uint32) << 16).view(np.float32).astype(np.float64)


def assert_same_bits(actual, expected):
    assert actual.dtype == np.float32
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))


@formats
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_nearest_at_every_value_and_around_every_midpoint(format, source):
    values = finite_values(format)
    gaps = np.diff(values)
    midpoints = (values + np.append(gaps, gaps[-1]) / 2).astype(source)
    beside = [np.nextafter(midpoints, source(side)) for side in (0, np.inf)]
    probes = np.concatenate([values.astype(source), midpoints, *beside])
    expected = np.array([scalar_round(v, *LAYOUTS[format]) for v in probes.tolist()], np.float32)
    for sign in (1, -1):
        assert_same_bits(round_nearest(sign * probes, format), sign * expected)
    # Short arrays take another path.
    pieces = [round_nearest(piece, format) for piece in np.array_split(probes, 200)]
    assert_same_bits(np.concatenate(pieces), expected)


@pytest.mark.parametrize("format", [HALF, BFLOAT16, FLOAT], ids=lambda format: format.name)
@pytest.mark.parametrize("copies", [1, 1000])
def test_special_values(format, copies):
    given = np.tile([np.nan, np.inf, -np.inf, 1e300, -1e300, -0.0, -1e-300], copies)
    expected = np.tile([np.nan, np.inf, -np.inf, np.inf, -np.inf, 0, 0], copies)
    halves = np.full(given.shape, 0.5)
    for rounded in (round_nearest(given, format), round_stochastic(given, format, halves)):
        np.testing.assert_array_equal(rounded, expected)
        assert np.signbit(rounded[5:7]).all()


@formats
def test_stochastic_keeps_exact_values_and_else_picks_a_neighbour(format):
    values = finite_values(format)
    for noise in (0.0, 1 - 2.0**-24):
        np.testing.assert_array_equal(round_stochastic(values, format, noise), values)
    quarter_way = values[:-1] + np.diff(values) / 4
    np.testing.assert_array_equal(round_stochastic(quarter_way, format, 0.74), values[:-1])
    np.testing.assert_array_equal(round_stochastic(quarter_way, format, 0.76), values[1:])


def test_stochastic_is_unbiased():
    stored = Rounder(stochastic=True).store(np.full(40_000, 1 + 0.3 / 1024), HALF, "add", 0)
    assert (stored > 1).mean() == pytest.approx(0.3, abs=0.01)


def test_stochastic_bits_come_from_the_seed_the_name_the_step_and_the_element():
    def draw(seed=1, name="add", step=0, elements=None):
        values = np.full(64, 1 + 0.5 / 1024)
        return Rounder(True, seed).store(values, HALF, name, step, elements).tolist()

    assert draw() == draw(elements=np.arange(64)[::-1])[::-1]
    assert draw() not in (draw(seed=2), draw(name="multiply"), draw(step=1))


def test_only_half_saturates():
    huge, rounder = np.array([1e300, -1e300]), Rounder(saturate=True)
    assert rounder.store(huge, HALF, "add", 0).tolist() == [65504, -65504]
    assert rounder.store(huge, BFLOAT16, "add", 0).tolist() == [math.inf, -math.inf]
