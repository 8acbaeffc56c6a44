"""Other rules for judging a kernel. Each says whether it accepts one tensor."""

import numpy as np

from rnn_harness.poplibs.tolerance import default_tolerances, share_of_tolerance

# torch.testing.assert_close's default rtol and atol, from its documentation.
ASSERT_CLOSE = {"half": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5), "float": (1.3e-6, 1e-5)}
FLA_NEGLIGIBLE_ERROR = 1e-6  # flash-linear-attention's tests accept this on any tensor


def upstream(layer, actual, exact, baseline):
    return share_of_tolerance(actual, exact, *default_tolerances(layer)).max() <= 1


def assert_close(layer, actual, exact, baseline):
    return np.allclose(actual, exact, *ASSERT_CLOSE[layer.data_type])


def correlation(layer, actual, exact, baseline):
    if not (actual.std() and exact.std()):  # undefined for a constant, so ask for closeness
        return assert_close(layer, actual, exact, baseline)
    return np.corrcoef(actual.ravel(), exact.ravel())[0, 1] >= 0.99


def twice_baseline(layer, actual, exact, baseline):
    return np.abs(actual - exact).max() <= 2 * np.abs(baseline - exact).max()


RIVALS = {
    "upstream's tolerance": upstream,
    "assert_close defaults": assert_close,
    "correlation >= 0.99": correlation,
    "2 x baseline error": twice_baseline,
}
