"""Tests that run a sample in `make test`, and a larger share of the same in `make sweep`."""

import pytest


def sample_or_sweep(names, sample, sweep):
    """Runs a test with the parameters `sample`, and under the marker `sweep` with the others.

    Choose a prime number of shards for a sample, which cannot fall in step with the list of cases.
    """
    sample, sweep = (each if "," in names else [each] for each in (sample, sweep))
    return pytest.mark.parametrize(
        names,
        [
            pytest.param(*sample, id="sample"),
            pytest.param(*sweep, id="sweep", marks=pytest.mark.sweep),
        ],
    )


def sampled(name, values, sample):
    """Runs a test with each value in `sample`, and under the marker `sweep` with the others."""
    assert set(sample) <= set(values)
    marks = {value: [] if value in sample else [pytest.mark.sweep] for value in values}
    return pytest.mark.parametrize(name, [pytest.param(v, marks=m) for v, m in marks.items()])
