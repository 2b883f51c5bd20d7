"""The intervals of the papers' forecasters allow for a drift and a season that are estimates."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sk_nrsde._data.history import Table
from sk_nrsde._forecasting.encoding.grid import Grid
from sk_nrsde._forecasting.paper_models.baseline import _drift_error


@pytest.mark.parametrize(("is_walk", "most"), [(True, 1.2), (False, 3)])
def test_the_standard_error_of_a_drift_is_near_its_scatter(rng, is_walk, most):
    t = np.arange(100.0)
    noise = rng.normal(size=(400, 100))
    series = noise.cumsum(axis=1) if is_walk else noise
    grid = Grid.lay_out(Table(np.zeros(100, dtype=int), t, t[:, None], 1), 1, 1)
    drifts = (series[:, -1] - series[:, 0]) / 99
    errors = [_drift_error(grid, x, drift) for x, drift in zip(series, drifts, strict=True)]
    assert 0.85 < np.sqrt(np.mean(np.square(errors))) / drifts.std() < most


@pytest.mark.repeats
@pytest.mark.parametrize("kind", ["observed", "latent-ode", "gan"])
def test_intervals_cover_a_random_walk_far_ahead_of_a_short_history(quick, kind):
    covers = []
    for seed in range(5):
        y = pd.Series(np.random.default_rng(seed).normal(size=15).cumsum())
        ends = quick(kind, max_epochs=3, n_mc=500).fit(y).predict_interval([60]).iloc[0]
        covers.append(np.diff(stats.norm.cdf(ends, y.iloc[-1], np.sqrt(60))))
    assert np.mean(covers) > 0.7


def test_a_season_that_was_seen_less_often_gives_wider_intervals(quick, rng):
    y = np.tile(rng.normal(0, 5, 12), 20) + rng.normal(size=(10, 1, 240))
    forecaster = quick("observed", sp=12).fit(y)
    short, long = (forecaster.sample_paths(6, 2000, y[:1, :, :n]).std(0).mean() for n in (6, 234))
    assert short > 1.5 * long
