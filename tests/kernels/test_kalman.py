"""The filter and the smoother, against the joint normal law of all values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from sk_nrsde._kernels.cpu.fading import fading_means
from sk_nrsde._kernels.cpu.kalman import ForecastRequests, Observations, System, run_filter, smooth

ROWS = 30
# Channel 0 is a level, a reverting mode and a damped cycle. Channel 1 is a level and a drift.
OWNERS, RATES = np.array([0, 0, 0, 0, 1, 1]), np.array([0, 0.5, 0.1, 0.1, 0, 0])
FREQUENCIES, PHASES = np.array([0, 0, 0.2, 0.2, 0, 0]), np.array([0, 0, 0, -np.pi / 2, 0, 0])
COLUMNS, ERRORS = np.array([0, 0, 0, 0, 0, 1]), np.array([0.3, 0.1])
PRIOR, NOISE = np.diag([4, 1, 2, 2, 3, 0.1]), np.diag([0.5, 1, 0.4, 0.4, 0.8, 0])
NOISE[0, 4] = NOISE[4, 0] = 0.5
SYSTEM = System(
    np.array([0, 4, 6]),
    COLUMNS,
    PHASES,
    np.zeros(6),
    *(x[None] for x in (FREQUENCIES, RATES, PRIOR, NOISE, ERRORS, np.array(True))),
)


@pytest.fixture
def case(rng):
    """Irregular times, one channel's value at each, and the covariance of those values."""
    t, channels = np.append(0, rng.exponential(1, ROWS - 1).cumsum()), rng.integers(2, size=ROWS)
    inputs = np.column_stack([np.ones(ROWS), t])
    basis = inputs[:, COLUMNS] * np.cos(2 * np.pi * t[:, None] * FREQUENCIES + PHASES)
    basis *= channels[:, None] == OWNERS
    both, covariance = RATES[:, None] + RATES + 1e-12, np.diag(ERRORS[channels])
    for a, b in np.ndindex(ROWS, ROWS):
        early = min(t[a], t[b])
        state = PRIOR * np.exp(-both * early) - NOISE * np.expm1(-both * early) / both
        left, right = (basis[n] * np.exp(-RATES * (t[n] - early)) for n in (a, b))
        covariance[a, b] += left @ state @ right
    # Surprises of one size, so that none counts as an outlier.
    y = np.linalg.cholesky(covariance) @ rng.choice([-1.0, 1.0], ROWS)
    return t, inputs, channels, y, covariance


def filtered(t, inputs, channels, y, requests=None):
    seen = Observations(np.array([0, ROWS]), np.arange(ROWS), channels, y, np.ones(ROWS, bool))
    return run_filter(SYSTEM, t, inputs, seen, np.full((1, 2), np.inf), requests)


def test_the_innovations_give_the_joint_likelihood(case):
    *arguments, covariance = case
    run = filtered(*arguments)
    found = stats.norm.logpdf(run.innovations, scale=np.sqrt(run.variances)).sum()
    assert found == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(arguments[3]))


def test_a_prediction_is_the_conditional_mean(case):
    t, inputs, channels, y, covariance = case
    later = np.arange(20, ROWS)
    asked = ForecastRequests(
        np.array([0, 1]), np.array([19]), np.array([0, 10]), later, channels[later]
    )
    expected = covariance[20:, :20] @ np.linalg.solve(covariance[:20, :20], y[:20])
    assert_allclose(filtered(t, inputs, channels, y, asked).predictions[0, :, 0], expected)


def test_the_smoother_gives_the_conditional_mean_of_the_gaps(case):
    t, inputs, channels, y, covariance = case
    gaps = np.arange(ROWS) % 3 == 1
    gains = filtered(t, inputs, channels, np.where(gaps, np.nan, y)).gains[0]
    kept = np.exp(-np.diff(t, prepend=0)[:, None] * RATES)
    expected = covariance[gaps][:, ~gaps] @ np.linalg.solve(covariance[~gaps][:, ~gaps], y[~gaps])
    assert_allclose(smooth(gains, kept, 0 * kept, np.zeros(ROWS))[gaps], expected)


def test_a_fading_mean_skips_gaps_and_starts_anew_in_each_series():
    values = np.array([[1.0], [np.nan], [4], [10]])
    means, weights = fading_means(values, np.array([0.5]), np.array([0, 3]), np.array([3, 4]))
    assert_allclose(means[:, 0], [(0.5 * 1 + 4) / 1.5, 10])
    assert_allclose(weights[:, 0], [1.5, 1])
