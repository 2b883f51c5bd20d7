"""The structural model of `LatentSDEForecaster`, against processes whose laws are known."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter

from sk_nrsde.datasets import make_process
from tests.forecasting.random_panels import faults


@pytest.mark.repeats
@pytest.mark.parametrize("seed", range(16))
def test_forecasts_of_a_random_panel_are_plausible(seed):
    assert faults(seed, max_epochs=3, n_mc=200) == []


def test_no_weights_can_make_a_path_run_away(quick, rng):
    y = rng.normal(size=(10, 3, 40)).cumsum(axis=2)
    forecaster = quick().fit(y)
    with torch.no_grad():
        for weight in forecaster.net_.module_.correction.parameters():
            weight.normal_(0, 100)
    sizes = np.sqrt(np.square(forecaster.sample_paths([1000, 4000], 50, y[:2])).mean((0, 1, 2)))
    # An uncertain drift is the fastest that anything can grow.
    assert sizes[1] < 4.5 * sizes[0]


def test_a_damped_cycle_is_forecast_almost_as_by_its_own_equation(quick, rng):
    weights = [1, -2 * 0.97 * np.cos(2 * np.pi / 15), 0.97**2]
    y = lfilter([1], weights, rng.normal(size=2000))
    histories = np.lib.stride_tricks.sliding_window_view(y[600:], 108)[::10, None]
    paths = quick().fit(y[None, None, :600]).sample_paths(8, 300, histories[..., :100])
    best = np.square(lfilter([1], weights, np.eye(8)[0])).cumsum()
    assert np.mean((paths.mean(0) - histories[..., 100:]) ** 2) < 1.15 * best.mean()
    assert_allclose(paths.std(0).mean((0, 1)), np.sqrt(best), rtol=0.2)


@pytest.mark.repeats
@pytest.mark.parametrize("p", [0, 0.5])
def test_the_gate_neither_freezes_nor_shrinks_a_trend_or_a_season(quick, rng, p):
    t = np.arange(168)
    signal = 0.5 * t + 10 * np.sin(2 * np.pi * t / 12) - 100
    y = signal[:144] + rng.normal(size=(8, 1, 144))
    forecaster = quick(p=p, m=3, max_epochs=15, horizon=24).fit(y)
    assert_allclose(forecaster.predict(y).mean((0, 1)), signal[144:], atol=1)
    assert (np.diff(forecaster.sample_paths(24, 20)) != 0).all()


def test_a_short_history_gives_wide_intervals_that_still_cover(quick, rng):
    y = (rng.normal(0, 1, (400, 1, 1)) + rng.normal(size=(400, 1, 70))).cumsum(axis=2)
    forecaster, widths = quick(max_epochs=5).fit(y[:100]), []
    for length in (3, 60):
        paths = forecaster.sample_paths([10], 200, y[100:, :, :length])
        low, high = np.quantile(paths[..., 0, 0], [0.05, 0.95], axis=0)
        truth = y[100:, 0, length + 9]
        assert np.mean((low < truth) & (truth < high)) == pytest.approx(0.9, abs=0.07)
        widths.append(np.median(high - low))
    # With the drift unknown, the exact ratio is 2.0.
    assert widths[0] > 1.5 * widths[1]


def test_paths_are_joint_in_time_and_between_channels(quick, rng):
    steps = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], (40, 60)).swapaxes(1, 2)
    y = steps.cumsum(axis=2)
    paths = quick(max_epochs=10).fit(y).sample_paths([4, 16], 2000, y[:1])[:, 0]
    assert np.corrcoef(paths[:, :, 1].T)[0, 1] == pytest.approx(0.8, abs=0.1)
    assert np.corrcoef(paths[:, 0].T)[0, 1] == pytest.approx(0.5, abs=0.1)


def test_a_channel_that_was_not_measured_follows_one_that_was(quick, rng):
    y = rng.normal(size=(40, 1, 50)).cumsum(axis=2) + rng.normal(0, 0.1, (40, 2, 50))
    past = y[20:, :, :49].copy()
    past[:, 1, 30:] = np.nan
    forecast = quick(horizon=1).fit(y[:20]).predict(past)
    # From its own last value, the error would be the root of 20.
    assert np.sqrt(np.mean((forecast - y[20:, :, 49:])[:, 1] ** 2)) < 1.5


def test_series_with_no_time_in_common_give_the_law_at_any_time(quick, rng):
    def path(t):
        kept, x = np.exp(-0.3 * np.diff(t)), [rng.normal()]
        for share in kept:
            x.append(share * x[-1] + np.sqrt(1 - share**2) * rng.normal())
        return pd.DataFrame(x, t)

    panel = [path(rng.exponential(1, 60).cumsum()) for _ in range(60)]
    forecaster, ahead = quick(max_epochs=10).fit(panel), np.array([0.5, 3, 12])
    paths = forecaster.sample_paths(list(ahead / forecaster.step_), 200, panel)[:, :, 0]
    slopes = np.polyfit([x.iloc[-1, 0] for x in panel], paths.mean(0), 1)[0]
    assert_allclose(slopes, np.exp(-0.3 * ahead), atol=0.12)
    assert_allclose(paths.std(0).mean(0), np.sqrt(1 - np.exp(-0.6 * ahead)), rtol=0.15)


@pytest.mark.repeats
@pytest.mark.parametrize("itd", [True, False])
def test_paths_have_the_density_that_scores_them(quick, itd):
    y = np.log(make_process("jump", 64, n_steps=40, random_state=0))
    forecaster = quick(itd=itd, max_epochs=10, log_transform=False).fit(y)
    draws = forecaster.sample_paths(1, 20_000, y[:1]).ravel()
    values = np.linspace(*np.quantile(draws, [0.02, 0.98]), 200)
    longer = np.dstack([y[[0] * len(values)], values[:, None, None]])
    density = np.exp(forecaster.score_samples(longer) - forecaster.score_samples(y[:1]))
    cdf = 0.02 + np.append(0, (density[1:] + density[:-1]) / 2 * np.diff(values)).cumsum()
    assert_allclose(cdf, stats.ecdf(draws).cdf.evaluate(values), atol=0.03)


def test_a_panel_of_unlike_series_gets_a_filter_for_each_kind(quick, rng):
    t, noise = np.arange(312), rng.normal(size=(12, 1, 312))
    wave = np.sin(2 * np.pi * t / 12)
    y = np.vstack([wave + noise[:6] / 1000, wave + noise[6:].cumsum(axis=2)])
    errors = quick(horizon=12, sp=12).fit(y[..., :300]).predict(y[..., :300]) - y[..., 300:]
    assert errors[:6].std() < 0.002
    assert errors[6:].std() < 1.3 * np.sqrt(6.5)


@pytest.mark.exhaustive
def test_a_week_is_found_though_only_some_series_have_one(quick, rng):
    hours = np.arange(24 * 28)
    day = 1.0 * (hours % 24 < 5)
    y = 5 * day + rng.normal(size=(6, 1, len(hours)))
    assert quick(max_epochs=1).fit(y).sp_ == [(24,)]
    y[0] -= 5 * day * (hours // 24 % 7 > 4)
    assert quick(max_epochs=1).fit(y).sp_ == [(24, 168)]


def test_a_jump_in_a_gap_may_have_come_at_any_time_in_it(quick, rng):
    y = rng.normal(0, 0.01, (20, 1, 40)).cumsum(axis=2)
    gappy = y[:1] + 4 * (np.arange(40) > 22)
    gappy[..., 20:23] = np.nan
    filled = quick().fit(y).impute(gappy)
    assert_allclose(filled[0, 0, 20:23] - y[0, 0, 20:23], [1, 2, 3], atol=0.4)


def test_point_chooses_between_the_mean_and_the_median(quick, kind, rng):
    y = pd.Series(np.exp(rng.normal(size=60)))
    forecaster = quick(kind, log_transform=True).fit(y)
    mean, median = (forecaster.set_params(point=x).predict([3]).item() for x in ("mean", "median"))
    assert median == pytest.approx(forecaster.predict_quantiles([3], alpha=0.5).iloc[0, 0])
    assert mean > median
