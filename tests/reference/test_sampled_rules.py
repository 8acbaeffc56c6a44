"""The rules of noise, and the way from samples to a budget."""

import numpy as np
import pytest

from rnn_harness.reference.sampled.formats import FORMATS, precision_of
from rnn_harness.reference.sampled.noise import Kind, Noise
from rnn_harness.reference.sampled.spread import Spread
from rnn_harness.verdict.compare import compare_by
from rnn_harness.verdict.rules import Rules

RANDOM = np.random.default_rng(0)
VALUES = RANDOM.uniform(0.1, 10, (1, 4000)).astype(np.float32).repeat(8, axis=0)


def noise_of(*types, **declared):
    return Noise(precision_of(*types, **declared), seed=0, samples=8)


def roundoffs(moved, name, values=VALUES):
    return np.sqrt(np.square(moved / values - 1).mean()) / FORMATS[name].roundoff


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_rounding_moves_by_about_a_roundoff_either_way(name, dtype):
    values = VALUES.astype(np.float64 if name == "double" else dtype) / 1.1
    moved = noise_of(name, name).result(Kind.ROUNDS, values, "site")
    assert 0.75 < roundoffs(moved, name, values) < 1
    assert abs((moved / values - 1).mean()) < 0.1 * FORMATS[name].roundoff


def test_equal_values_err_alike_at_one_site_and_differently_in_each_sample():
    noise, same = noise_of("half", "half"), np.full((8, 50), 0.3, np.float32)
    moved = noise.result(Kind.ROUNDS, same, "site")
    assert (moved == moved[:, :1]).all() and len(np.unique(moved)) > 4
    assert (noise.result(Kind.ROUNDS, same, "site") == moved).all()
    assert (noise.result(Kind.ROUNDS, same, "another") != moved).any()


@pytest.mark.parametrize("kind", Kind)
def test_no_gate_comes_to_exceed_one_and_a_mask_stays(kind):
    gates = np.tile(np.float32([0, 1, -np.inf, *(1 - 2.0 ** -np.arange(1, 24))]), (8, 1))
    with np.errstate(all="ignore"):
        moved = noise_of("bfloat16", "bfloat16").result(kind, gates, "site", argument=gates)
    assert (moved[:, :3] == gates[:, :3]).all() and moved.max() == 1


def test_the_reference_says_what_is_kept_wide_but_operands_have_the_data_type():
    noise = noise_of("bfloat16")
    assert noise.result(Kind.ROUNDS, VALUES, 0, FORMATS["float"]) is VALUES
    assert roundoffs(noise.entered(VALUES, 0, FORMATS["float"]), "float") < 1
    assert roundoffs(noise.entered(VALUES, 0, FORMATS["bfloat16"]), "bfloat16") > 0.75
    assert roundoffs(noise.operand(VALUES, 0), "bfloat16") > 0.75


def test_half_underflows_and_overflows_but_an_operand_does_not_overflow():
    noise, values = noise_of("half", "half"), np.tile(np.float32([1e-8, 7e4]), (8, 1))
    with np.errstate(over="ignore"):
        assert (noise.result(Kind.ROUNDS, values, 0) == [0, np.inf]).all()
    assert np.isfinite(noise.operand(values, 0)).all()


def test_an_activation_errs_absolutely():
    small = VALUES * 1e-7
    assert roundoffs(noise_of("float").result(Kind.ACTIVATION, small, 0), "float", small) > 1e5


def test_a_strong_decay_errs_as_its_running_sum_does_and_so_does_every_term():
    noise, logarithms = noise_of("float", chunk_size=64), -VALUES
    decays = np.exp(logarithms)
    assert (
        roundoffs(noise.result(Kind.EXPONENTIAL, decays, 0, None, logarithms), "float", decays) > 20
    )
    assert roundoffs(noise.result(Kind.ROUNDS, VALUES, 1), "float") > 5


def test_a_mask_is_no_strong_decay():
    logarithms = np.where(VALUES > 5, -3e38, -0.01 * VALUES).astype(np.float32)
    noise = noise_of("float", chunk_size=64)
    noise.result(Kind.EXPONENTIAL, np.exp(logarithms), 0, None, logarithms)
    assert roundoffs(noise.result(Kind.ROUNDS, VALUES, 1), "float") < 1


def test_the_slope_of_a_decay_of_zero_errs_by_a_roundoff_of_one():
    moved = noise_of("half", chunk_size=64).slope(np.zeros((8, 3), np.float32), 0)
    assert 0.3 < np.abs(moved).max() / FORMATS["half"].roundoff <= 1


def test_a_comparison_sees_its_samples_four_times_as_far_apart():
    samples = RANDOM.normal(3, 1, (8, 100))
    assert np.allclose(noise_of("half").compared(samples, 0).std(0), 4 * samples.std(0))


def threshold_of(sizes, name="bfloat16", exact=0, **options):
    spread = Spread(np.full(sizes.shape, exact))
    spread.add(exact + sizes * np.random.default_rng(1).normal(size=(4, *sizes.shape)))
    return spread.number(precision_of(name), **options).threshold


def test_few_samples_borrow_from_their_neighbours():
    assert threshold_of(np.ones((60, 60))).min() > 3


def test_a_small_channel_borrows_little_but_never_less_than_floats_rounding():
    sizes = np.where(np.arange(60) == 7, 1e-9, np.ones((60, 60)))
    assert threshold_of(sizes)[:, 7].min() > 1e-4 and threshold_of(sizes)[:, 7].max() < 1e-2


def test_a_zero_borrows_unless_it_is_firm():
    sizes = np.where(np.arange(60) == 7, 0, np.ones((60, 60)))
    assert (
        threshold_of(sizes)[:, 7].min() > 1 > 100 * threshold_of(sizes, firm_zeros=True)[:, 7].max()
    )


def test_what_could_overflow_is_unjudged():
    assert np.isposinf(threshold_of(np.full(9, 300.0), "half", exact=65000.0)).all()
    assert np.isfinite(threshold_of(np.full(9, 300.0), "half", exact=6000.0)).all()


@pytest.mark.parametrize(
    ("name", "agrees", "disagrees"),
    [("bfloat16", 0.02, 0.05), ("half", 0.005, 0.02), ("float", 2e-4, 1e-3)],
)
def test_a_wide_budget_gives_a_pass_only_to_half_of_the_types_digits(name, agrees, disagrees):
    random = np.random.default_rng(2)
    spread = Spread(exact := random.normal(size=(30, 30)))
    spread.add(exact + 0.07 * random.normal(size=(4, 30, 30)))
    number, errors = spread.number(precision_of(name)), random.normal(size=(30, 30))
    rules = Rules(drifts=True, must_agree=True)
    assert compare_by(rules, number, exact + agrees * errors).checked > 0.9
    assert compare_by(rules, number, exact + disagrees * errors).checked == 0
