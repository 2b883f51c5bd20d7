"""Updates that come late, predictions of the past, and anomaly scores."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.signal import lfilter

from sk_nrsde._data.history import Table
from sk_nrsde._forecasting.in_sample import _log_share_above


@pytest.fixture
def y(rng):
    values = lfilter([1], [1, -0.8], rng.normal(size=60))
    return pd.Series(values, pd.date_range("2024-01-01", periods=60), name="v")


def panel_of(**series):
    return pd.concat(series, names=["id", "t"]).to_frame()


def test_late_and_revised_rows_never_move_a_panels_cutoff_back(quick, y):
    model = quick().fit(panel_of(a=y[:50], b=y))
    model.update(panel_of(a=y[50:53])).update(panel_of(a=y[52:53] + 9, c=y[:5]))
    assert model.cutoff[0] == y.index[-1]
    assert model.predict([1]).index.tolist() == [(x, pd.Timestamp("2024-03-01")) for x in "abc"]
    whole = panel_of(a=pd.concat([y[:52], y[52:53] + 9]), b=y, c=y[:5])
    np.testing.assert_array_equal(model.sample_paths(2, 5), model.sample_paths(2, 5, whole))


def test_an_update_does_not_touch_the_history(quick, y, monkeypatch):
    model, sizes, updated = quick().fit(y[:55], y.to_frame()[:55]), [], Table.updated
    monkeypatch.setattr(Table, "updated", lambda a, b: sizes.append(len(a.times)) or updated(a, b))
    for n in range(55, 59):
        model.update(y[n : n + 1], y.to_frame()[n : n + 1])
    assert 0 < max(sizes) < 5
    expected = model.sample_paths(1, 5, y[:59], y.to_frame())
    for x in (pickle.loads(pickle.dumps(model)), model):
        np.testing.assert_array_equal(x.sample_paths(1, 5, X=y.to_frame()[59:]), expected)


def test_a_past_time_is_predicted_from_the_values_before_it(quick, kind, y):
    model = quick(kind, n_mc=500).fit(y)
    both = model.predict([-10, -3, 2])
    assert both.index.tolist() == [y.index[-11], y.index[-4], pd.Timestamp("2024-03-02")]
    assert both.iloc[2] == pytest.approx(model.predict([2]).item())
    changed = model.update(y[-11:] + 50).predict([-10]).item()
    assert changed == pytest.approx(both.iloc[0])
    assert model.update(y[:-11]).predict([1]).item() == pytest.approx(changed, abs=1e-5)


def test_residuals_are_the_values_less_those_predictions(quick, y):
    model = quick().fit(y, fh=[1])
    residuals = model.predict_residuals()
    assert model.predict().index.tolist() == [pd.Timestamp("2024-03-01")]
    pd.testing.assert_series_equal(residuals, y - model.predict(y.index), check_freq=False)
    unlabelled = quick().fit(y.to_numpy()).predict_residuals(y.to_numpy())
    np.testing.assert_allclose(unlabelled, residuals)
    panel = panel_of(b=y[:30], a=y[10:])
    model = quick().fit(panel)
    pd.testing.assert_frame_equal(model.predict_residuals(), model.predict_residuals(panel))
    assert model.predict_residuals()["v"].std() < 1.5
    with pytest.raises(ValueError, match="has not seen"):
        model.predict_residuals(panel_of(c=y))


def test_tail_shares_are_near_the_true_ones_and_keep_falling():
    ordered, y = stats.norm.ppf((np.arange(4000) + 0.5) / 4000), np.array([0, 2, 3, 6, 9, 99])
    logs = _log_share_above(np.tile(ordered, (6, 1)), y[:, None])
    np.testing.assert_allclose(logs[:3], stats.norm.logsf(y[:3]), atol=0.2)
    assert (np.diff(logs) < 0).all()


def test_anomaly_scores_flag_one_in_a_hundred_and_find_spikes_and_shifts(quick, rng):
    y = pd.Series(lfilter([1], [1, -0.7], rng.normal(size=3500)) + 3 * np.sin(np.arange(3500) / 2))
    model = quick(max_epochs=10).fit(y[:1000])
    assert 0.005 < (model.anomaly_scores(y[1000:]) > 2).mean() < 0.02
    odd = y[1000:1200].copy()
    odd.loc[1000] -= 9
    odd.loc[1100:] += 9
    odd.loc[1050] = np.nan
    scores = model.anomaly_scores(odd)
    assert (scores[[1000, 1100]] > 6).all()
    assert scores.loc[1110:].mean() < 1
    assert scores.isna().tolist() == odd.isna().tolist()


@pytest.mark.repeats("latent", "observed")
def test_anomaly_scores_come_in_the_form_of_y(quick, kind, y):
    panel = panel_of(b=y[:15], a=y[:12] * 2)
    model = quick(kind).fit(panel)
    scores, shuffled = model.anomaly_scores(panel), panel.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(model.anomaly_scores(shuffled), scores.loc[shuffled.index])
    listed = model.anomaly_scores([y[:15].to_numpy()[None]])
    np.testing.assert_allclose(listed[0][0], scores.loc["b", "v"], atol=0.02)
