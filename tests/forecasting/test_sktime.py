import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sktime.forecasting.base import ForecastingHorizon
from sktime.forecasting.model_evaluation import evaluate
from sktime.forecasting.model_selection import ForecastingGridSearchCV
from sktime.performance_metrics.forecasting.probabilistic import CRPS
from sktime.split import ExpandingWindowSplitter


@pytest.fixture
def y(rng):
    return pd.Series(
        rng.normal(size=80).cumsum(), pd.period_range("2020", periods=80, freq="D"), name="y"
    )


@pytest.fixture
def panel(rng):
    """Series 'z' is at level 1000 and comes first; 'a' is at 0, and ends ten steps earlier."""
    parts = {"z": 1000 + rng.normal(size=40).cumsum(), "a": rng.normal(size=30).cumsum()}
    return pd.concat({k: pd.DataFrame({"y": v}) for k, v in parts.items()}, names=["id", "t"])


def test_all_summaries_describe_the_same_paths(quick, kind, y):
    forecaster = quick(kind, n_mc=2000).fit(y, fh=[1, 4])
    paths = forecaster.sample_paths(n_samples=4000)[:, 0, 0]
    deviation = paths.std(0)
    assert np.abs(forecaster.predict() - paths.mean(0)).max() < 0.1 * deviation.min()
    assert forecaster.predict_var()["y"].to_numpy() == pytest.approx(deviation**2, rel=0.15)
    quantiles = forecaster.predict_quantiles(alpha=[0.1, 0.9]).to_numpy()
    assert (paths[..., None] < quantiles).mean(0) == pytest.approx(
        np.tile([0.1, 0.9], (2, 1)), abs=0.03
    )
    assert forecaster.predict_interval(coverage=0.8).to_numpy() == pytest.approx(quantiles)
    assert forecaster.predict_var(cov=True).to_numpy() == pytest.approx(
        np.cov(paths.T), abs=0.15 * deviation.prod()
    )


def test_a_forecast_does_not_depend_on_the_other_steps_or_series(quick, kind, rng):
    paths = [rng.normal(size=(1, n)).cumsum(1) for n in (40, 5, 25)]
    forecaster = quick(kind, p=0.2).fit(paths)
    together = forecaster.predict(paths)
    np.testing.assert_allclose(forecaster.predict(paths[1:2]), together[1:2], atol=1e-4)
    np.testing.assert_allclose(forecaster.predict([3]), together[..., 2:3], atol=1e-4)


def test_predict_proba_keeps_paths_joint_and_series_independent(quick, panel):
    forecaster = quick(n_mc=300).fit(panel, fh=[5, 6])
    joint = forecaster.predict_proba(marginal=False)
    pd.testing.assert_frame_equal(joint.mean(), forecaster.predict(), check_names=False)
    draws = joint.sample(100).to_numpy().reshape(100, 4)
    assert stats.pearsonr(draws[:, 2], draws[:, 3]).statistic > 0.6
    assert abs(stats.pearsonr(*joint.spl.to_numpy().reshape(300, 4).T[[1, 3]]).statistic) < 0.2


def test_predict_proba_names_the_extra_that_it_needs(quick, y, monkeypatch):
    monkeypatch.setitem(sys.modules, "skpro.distributions", None)
    with pytest.raises(ImportError, match=r"sk_nrsde\[proba\]"):
        quick().fit(y).predict_proba(1)


def test_update_is_a_new_history_for_the_same_weights(quick, y):
    forecaster = quick().fit(y[:50])
    weights = pickle.dumps([x.tolist() for x in forecaster.net_.module_.parameters()])
    expected = forecaster.sample_paths(3, 5, y)
    forecaster.update(y[45:60]).update(y[60:61]).update(y[61:])
    np.testing.assert_array_equal(forecaster.sample_paths(3, 5), expected)
    assert pickle.dumps([x.tolist() for x in forecaster.net_.module_.parameters()]) == weights


def test_update_revises_values_and_never_forecasts_from_beyond_the_cutoff(quick, y):
    forecaster = quick().fit(y)
    revised = y[:40].mask(y.index[:40] >= y.index[30], y + 100)
    expected = forecaster.sample_paths(2, 5, revised)
    np.testing.assert_array_equal(forecaster.update(revised[30:]).sample_paths(2, 5), expected)


def test_an_array_updates_after_the_cutoff(quick, y):
    values = y.to_numpy()
    forecaster = quick().fit(values[:50]).update(values[50:])
    np.testing.assert_array_equal(
        forecaster.sample_paths(2, 5), forecaster.sample_paths(2, 5, values)
    )


def test_three_dates_without_a_frequency_can_be_updated(quick):
    y = pd.Series([1.0, 3, 2, 4], pd.to_datetime([f"2020-01-0{n}" for n in range(1, 5)]))
    assert quick().fit(y[:3]).update(y[3:]).predict([1]).index.tolist() == [
        pd.Timestamp("2020-01-05")
    ]


def test_a_panel_is_one_model_whose_values_stay_with_their_ids(quick, panel):
    forecaster = quick(log_transform=False, n_mc=500).fit(panel, fh=[1])
    assert not hasattr(forecaster, "forecasters_")
    mean, variance = forecaster.predict()["y"], forecaster.predict_var()["y"]
    assert mean.index.tolist() == [("a", 40), ("z", 40)]
    assert mean.to_numpy() == pytest.approx([0, 1000], abs=20)
    assert variance["a", 40] > 4 * variance["z", 40]
    newcomer = panel.loc[["z"]].rename({"z": "m"}) + 4000
    assert forecaster.update(newcomer).predict()["y"].to_numpy() == pytest.approx(
        [0, 5000, 1000], abs=20
    )


@pytest.mark.repeats("latent", "channels", "girsanov", "observed", "gan", "latent-ode")
def test_exogenous_data_move_the_forecast(quick, kind, rng):
    X = pd.DataFrame(rng.normal(size=(105, 2)), columns=["cause", "noise"])
    y = 10 * X["cause"] + 0.1 * rng.normal(size=105).cumsum()
    # The neural SDE has no regression, and must learn an effect of 10 from these few values.
    forecaster = quick(kind, max_epochs=300 if kind == "neural" else 2).fit(y[:100], X[:100])
    forecast = forecaster.predict(5, X[100:])
    assert np.abs(forecast - y[100:]).max() < (2 if kind == "neural" else 1)
    pd.testing.assert_series_equal(forecaster.predict(5, X[:99:-1][["noise", "cause"]]), forecast)


def test_irregular_datetimes_take_timedeltas_and_dates(quick, rng):
    times = pd.Timestamp("2021-05-01") + pd.to_timedelta(rng.exponential(size=60).cumsum(), "h")
    forecaster = quick(n_mc=500).fit(pd.Series(rng.normal(size=60).cumsum(), times))
    ahead = pd.to_timedelta([0.5, 20], "h")
    variance = forecaster.predict_var(ahead)
    assert variance.index.equals(times[-1] + ahead)
    assert variance.iloc[1, 0] > 5 * variance.iloc[0, 0]
    absolute = ForecastingHorizon(variance.index, is_relative=False)
    pd.testing.assert_frame_equal(forecaster.predict_var(absolute), variance)


def test_evaluate_and_a_search_over_p_and_m(quick, y):
    cv = ExpandingWindowSplitter(fh=[1, 2], initial_window=60, step_length=10)
    results = evaluate(quick(), cv, y, strategy="update", scoring=CRPS(), error_score="raise")
    assert results["test_CRPS"].between(0, 3).all()
    grid = {"p": [0.1, 0.5], "m": [1, 10]}
    search = ForecastingGridSearchCV(quick(), cv, grid, error_score="raise", backend=None).fit(y)
    assert search.cv_results_.filter(like="mean_test").iloc[:, 0].nunique() == 4


@pytest.mark.repeats("latent", "observed")
def test_seeds_decide_everything_and_the_global_generators_are_spared(quick, kind, y):
    before = torch.get_rng_state()
    first, second = (quick(kind, p=0.2).fit(y) for _ in range(2))
    np.testing.assert_array_equal(first.sample_paths(3, 4), second.sample_paths(3, 4))
    assert not np.array_equal(first.sample(2, random_state=1), first.sample(2, random_state=2))
    assert torch.equal(torch.get_rng_state(), before)
    restored = pickle.loads(pickle.dumps(first))
    pd.testing.assert_series_equal(restored.predict(3), first.predict(3))
