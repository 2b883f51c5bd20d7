import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sk_nrsde.metrics import crps


@pytest.fixture
def paths(rng):
    return rng.normal(size=(12, 2, 30)).cumsum(axis=2)


def test_past_and_future_are_the_same_as_whole_paths(quick, paths):
    past, future = paths[..., :26], paths[..., 26:]
    whole, halves = quick(horizon=4).fit(paths), quick().fit(past, future)
    assert halves.predict(past).shape == future.shape
    np.testing.assert_array_equal(halves.predict(past), whole.predict(past))
    assert halves.score(past, future) == pytest.approx(whole.score(paths))


def test_score_is_minus_the_crps_of_the_last_steps(quick, paths):
    forecaster = quick(horizon=4, n_mc=1000).fit(paths)
    expected = crps(paths[..., 26:], forecaster.sample_paths(4, 1000, paths[..., :26]))
    assert forecaster.score(paths) == pytest.approx(-expected, rel=0.03)


def test_every_form_and_any_padding_gives_the_same_forecast(quick, paths):
    forecaster = quick().fit(paths)
    padded = np.pad(paths, [(0, 0), (0, 0), (0, 5)], constant_values=np.nan)
    nested = pd.DataFrame([[pd.Series(channel) for channel in x] for x in paths])
    for form in (
        padded,
        list(paths),
        torch.tensor(paths),
        nested,
        [pd.DataFrame(x.T) for x in paths],
    ):
        np.testing.assert_allclose(forecaster.predict(form), forecaster.predict(paths), atol=1e-5)


def test_float_times_count_in_typical_steps(quick, paths):
    frames = [pd.DataFrame(x.T, 0.01 * np.arange(30) + n) for n, x in enumerate(paths)]
    forecaster = quick().fit(frames)
    assert forecaster.step_ == pytest.approx(0.01)
    np.testing.assert_allclose(
        forecaster.predict(frames), quick().fit(paths).predict(paths), atol=1e-3
    )
    np.testing.assert_allclose(forecaster.predict(paths), forecaster.predict(frames), atol=1e-3)


def test_intervals_of_new_series_are_numbered(quick, paths):
    forecaster = quick(horizon=2).fit(paths)
    interval = forecaster.predict_interval(paths[:2])
    assert interval.index.tolist() == [(0, 1), (0, 2), (1, 1), (1, 2)]
    mean = forecaster.predict(paths[:2])[:, 1].ravel()
    assert ((interval[1, 0.9, "lower"] < mean) & (mean < interval[1, 0.9, "upper"])).all()


def test_update_goes_on_with_each_series(quick, paths):
    forecaster = quick().fit(paths[..., :20]).update(paths[..., 20:])
    np.testing.assert_array_equal(forecaster.predict(), forecaster.predict(paths))


@pytest.mark.repeats
def test_a_search_over_p_and_m_is_never_idle(quick, kind, paths):
    grid = [{"p": [0]}, {"p": [0.3], "m": [1, 10]}]
    search = GridSearchCV(
        quick(kind, max_epochs=1), grid, cv=2, error_score="raise", refit=False
    ).fit(paths)
    assert len(set(search.cv_results_["mean_test_score"])) == 3


def test_p_zero_is_no_dropout(quick, paths):
    first, second = (
        quick(**x).fit(paths).predict(paths) for x in ({"p": 0}, {"dropout": None, "p": 0.5})
    )
    np.testing.assert_array_equal(first, second)


def test_a_pipeline_is_cross_validated_on_past_and_future(quick, paths):
    pipeline = make_pipeline(FunctionTransformer(np.asarray), quick())
    scores = cross_val_score(pipeline, paths[..., :27], paths[..., 27:], cv=2, error_score="raise")
    assert ((scores > -2) & (scores < -0.3)).all()


def test_series_without_common_shocks_are_sampled_independently(quick, paths):
    draws = quick(p=0.5, m=1).fit(paths).sample_paths(8, 1000, paths[:2])[:, :, 0]
    movement = np.abs(np.diff(draws)).sum(2)
    assert abs(stats.pearsonr(*draws[..., -1].T).statistic) < 0.1
    assert abs(stats.pearsonr(*movement.T).statistic) < 0.1


def test_new_series_start_like_the_training_ones(quick, paths):
    made = quick().fit(paths).sample(20)
    assert made.shape == (20, 2, 30)
    assert np.abs(made[:, None, :, 0] - paths[:, :, 0]).sum(2).min(1).max() < 1e-9
    assert np.diff(made).std() == pytest.approx(1, rel=0.2)


@pytest.mark.parametrize("log_transform", [False, True])
def test_the_likelihood_is_a_density_in_the_datas_units(quick, rng, log_transform):
    y = 500 * np.exp(0.05 * rng.normal(size=(1, 1, 40)).cumsum(2))
    forecaster = quick("observed", log_transform=log_transform).fit(y)
    following = y[0, 0, -1] * np.linspace(0.5, 1.8, 400)
    longer = np.dstack([y.repeat(400, axis=0), following[:, None, None]])
    density = np.exp(forecaster.score_samples(longer) - forecaster.score_samples(y))
    assert np.trapezoid(density, following) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    "settings", [{"itd_p": (0.2, 0.5)}, {"itd_masks": "fresh"}, {"step_size": 0.5}]
)
def test_the_options_of_the_noise_keep_its_variance(quick, paths, settings):
    draws = quick("observed", **settings).fit(paths).sample_paths([4], 200, paths[:2])
    assert draws.std(0).mean() == pytest.approx(2, rel=0.2)


@pytest.mark.repeats("latent", "observed")
def test_a_warm_start_goes_on_and_early_stopping_holds_data_out(quick, kind, paths):
    forecaster = quick(kind, warm_start=True, early_stopping=True, max_epochs=1).fit(paths)
    before = forecaster.predict(paths)
    forecaster.set_params(lr=1e-9).fit(paths + 1)
    assert len(forecaster.history_[:, "valid_loss"]) == 2
    np.testing.assert_allclose(forecaster.predict(paths).mean(), before.mean(), atol=0.2)
    assert not hasattr(clone(forecaster), "net_")
    with pytest.raises(ValueError, match="another width"):
        forecaster.set_params(width=5).fit(paths)


def test_histories_at_two_levels_are_forecast_at_their_own(quick, kind, rng):
    levels = np.array([0.0, 10.0] * 4)[:, None, None]
    paths = levels + 0.1 * rng.normal(size=(8, 1, 30))
    forecast = quick(kind, horizon=3).fit(paths).predict(paths)
    np.testing.assert_allclose(forecast, np.broadcast_to(levels, forecast.shape), atol=0.5)
