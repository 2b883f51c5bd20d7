"""The paths of a panel's series move together as its errors did."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

from sk_nrsde.nn._draws import CorrelatedDraws, SharedDraws, from_step


def panel(values):
    """A long table of (time, series) values."""
    wide = pd.DataFrame(values, pd.date_range("2024-01-01", periods=len(values)))
    return wide.T.stack().to_frame("y")


def test_correlated_numbers_are_standard_and_meet_at_the_same_time():
    loadings = torch.tensor([[0.9], [-0.8], [0.0]])
    draws = CorrelatedDraws(None, SharedDraws(0, 20_000), loadings, loadings, (1, 0, 1), 3)
    dt = torch.ones(2, 60_000)
    # Two blocks of steps, of which the second series is one ahead.
    first, second, third = (
        torch.cat([from_step(draws, 0, n).normal(dt, 1) for n in (0, 2)]).view(4, 3, -1).unbind(1)
    )
    assert stats.kstest(first.numpy().ravel(), "norm").statistic < 0.01
    assert_allclose(np.corrcoef(first), np.eye(4), atol=0.03)
    assert np.corrcoef(first[2], second[1])[0, 1] == pytest.approx(-0.72, abs=0.06)
    assert abs(np.corrcoef(first[2], second[2])[0, 1]) < 0.03
    assert abs(np.corrcoef(first[2], third[2])[0, 1]) < 0.03


@pytest.mark.repeats("latent", "observed")
@pytest.mark.parametrize("kind", ["latent", "neural", "channels", "observed", "latent-ode"])
def test_a_total_has_the_spread_of_its_common_shock(quick, rng, kind):
    steps = rng.normal(0, 5, (150, 1)) + rng.normal(0, 1, (150, 10))
    paths = quick(kind, max_epochs=5).fit(panel(steps.cumsum(0))).sample_paths([1, 9], 1000)
    ratios = paths.sum(axis=1).std(axis=0) / paths.std(axis=0).sum(axis=0)
    assert_allclose(ratios, np.sqrt(2510) / (10 * np.sqrt(26)), atol=0.12)


def test_common_noise_reaches_a_total_though_some_series_end_early(quick, rng):
    values = 100 + rng.normal(0, 5, (150, 1)) + rng.normal(0, 1, (150, 10))
    values[-2:, :5] = np.nan
    totals = quick(max_epochs=5).fit(panel(values)).sample_paths(1, 1000).sum(axis=1)
    assert totals.std() == pytest.approx(np.sqrt(2510), rel=0.2)


def test_opposed_series_cancel_and_a_series_own_law_stays(quick, rng):
    values = rng.normal(0, 5, (150, 1)) * [1, -1, 0] + rng.normal(0, 1, (150, 3))
    y = panel(values)
    forecaster = quick(max_epochs=5).fit(y)
    paths = forecaster.sample_paths(1, 4000)[:, :, 0, 0]
    assert_allclose(np.corrcoef(paths.T)[0, 1:], [-25 / 26, 0], atol=0.12)
    alone = forecaster.sample_paths(1, 4000, y.loc[[0]]).ravel()
    assert stats.ks_2samp(paths[:, 0], alone).statistic < 0.04


def test_a_lasting_common_shock_shows_more_as_the_lead_grows(quick, rng):
    values = rng.normal(size=(200, 1)).cumsum(axis=0) + rng.normal(0, 1.5, (200, 12))
    paths = quick(max_epochs=5).fit(panel(values)).sample_paths([1, 20], 1000)[:, :, 0]
    near, far = paths.sum(axis=1).std(axis=0) / paths.std(axis=0).sum(axis=0)
    assert near + 0.05 < far
    assert far > 0.75


def test_joint_samples_of_predict_proba_keep_the_common_shock(quick, rng):
    pytest.importorskip("skpro")
    y = panel(rng.normal(0, 5, (100, 1)) + rng.normal(0, 1, (100, 4)))
    joint = quick(n_mc=400).fit(y).predict_proba([1], marginal=False).spl
    assert joint.groupby(level=0).sum().std().item() > 0.8 * 4 * joint.std().item()
