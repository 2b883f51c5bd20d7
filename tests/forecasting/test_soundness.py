"""Inputs on which a forecaster could go far wrong, and what `fit` says if it has."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch

from sk_nrsde._forecasting.structural.structural_inference import StructuralInference

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
KINDS = ["latent", "observed", "gan", "latent-ode"]


@pytest.mark.repeats
@pytest.mark.parametrize("kind", KINDS)
def test_the_mean_of_a_business_panel_stays_near_its_series(quick, kind, rng):
    # Logarithms far from 0, with scales that differ a hundredfold.
    scales, levels = np.geomspace(0.003, 0.3, 30), rng.uniform(5, 12, 30)
    noise = rng.standard_t(4, (30, 1, 70)) + rng.normal(0, 0.2, (30, 1, 70)).cumsum(axis=2)
    past = np.exp(levels[:, None, None] + scales[:, None, None] * noise)
    forecaster = quick(kind, horizon=18, n_mc=500, log_transform=True, max_epochs=15).fit(past)
    assert (forecaster.predict(past).max(axis=2) < 3 * past.max(axis=2)).all()


@pytest.mark.parametrize("kind", KINDS)
def test_rounding_noise_is_no_scale(quick, kind, rng):
    X = 5 + rng.normal(size=(20, 2, 40)).cumsum(2)
    X[:5, 1] = 70.1 + 1.5e-14 * (np.arange(40) % 2)
    forecaster, new = quick(kind, horizon=1).fit(X), X[-1:].copy()
    new[:, 1] = np.nan
    assert -20 < forecaster.predict(new)[0, 1, 0] < 80
    assert np.log(forecaster.predict_var(X[-1:]).to_numpy()) == pytest.approx(0, abs=1)


@pytest.mark.parametrize("kind", KINDS)
def test_intervals_do_not_shrink_with_a_fall_that_training_never_saw(quick, kind, rng):
    level = np.r_[np.full(120, 20.0), np.linspace(20, 4, 60), np.full(40, 4.0)]
    y = level + 0.7 * rng.normal(size=220)
    forecaster = quick(kind, max_epochs=10).fit(y[None, None, :120])
    paths = forecaster.sample_paths(1, 200, [y[None, :end] for end in range(190, 220)])
    low, high = np.quantile(paths[..., 0, 0], [0.05, 0.95], axis=0)
    assert np.mean((low <= y[190:]) & (y[190:] <= high)) > 0.6
    # That of the noise alone is 2.3, and logarithms would make it a fifth of that.
    assert np.median(high - low) > 2


def test_a_channel_that_begins_to_move_gets_intervals_of_its_own_size(quick, kind, rng):
    y = pd.Series(np.r_[np.zeros(70), 50 + 10 * rng.normal(size=30)])
    forecaster = quick(kind).fit(y[:70])
    assert not forecaster.predict_interval([1]).any(axis=None)
    low, high = forecaster.update(y[70:]).predict_interval([1]).to_numpy()[0]
    assert low < y[99] < high
    assert 15 < high - low < 100


def test_a_falling_series_is_not_certain_to_stay_at_zero(quick, rng):
    y = pd.Series(np.linspace(100, 10, 60) + rng.normal(size=60))
    with pytest.warns(UserWarning, match="held at zero"):
        low, high = quick().fit(y).predict_interval([30]).to_numpy()[0]
    assert 0 == low < high


@pytest.mark.exhaustive
def test_many_channels_are_fitted_in_pieces_under_a_low_limit(quick, rng, monkeypatch):
    y = pd.DataFrame(rng.normal(size=(200, 50)).cumsum(0))
    quick(max_epochs=1).fit(y[[0]]).predict([1])  # Compiles.
    monkeypatch.setenv("SK_NRSDE_MEMORY_LIMIT_GB", "0.05")
    tracemalloc.start()
    forecast = quick(max_epochs=1, batch_size=32, window=64).fit(y).predict([1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.05e9
    assert np.abs(forecast.to_numpy() - y[-1:].to_numpy()).max() < 3


@pytest.mark.parametrize("kind", ["channels", "girsanov", "observed"])
def test_a_fit_whose_batch_passes_the_limit_is_refused(quick, kind, rng, monkeypatch):
    monkeypatch.setenv("SK_NRSDE_MEMORY_LIMIT_GB", "0.05")
    with pytest.raises(ValueError, match=r"32 windows of 50 channels.*limit is 0.05 GB"):
        quick(kind, batch_size=32, window=64).fit(rng.normal(size=(200, 50)).cumsum(0))


def test_a_horizon_past_the_limit_is_refused(quick, kind, rng, monkeypatch):
    forecaster = quick(kind, max_epochs=1, n_mc=1000).fit(rng.normal(size=(50, 3)).cumsum(0))
    monkeypatch.setenv("SK_NRSDE_MEMORY_LIMIT_GB", "0.02")
    with pytest.raises(ValueError, match=r"1,000 paths of.*limit is 0.02 GB"):
        forecaster.predict(1000)
    assert len(forecaster.predict(2)) == 2


@pytest.mark.parametrize(
    ("spoiled", "point", "words"),
    [
        (slice(None), "median", "times that of repeating the last value"),
        (slice(1), "mean", "a few extreme paths decide"),
        (slice(1), "median", None),
    ],
)
def test_fit_warns_if_its_backtest_fails(quick, rng, monkeypatch, recwarn, spoiled, point, words):
    forecast = StructuralInference.forecast

    def with_wild_paths(*arguments):
        for paths in forecast(*arguments):
            paths[spoiled] += 1e4
            yield paths

    monkeypatch.setattr(StructuralInference, "forecast", with_wild_paths)
    quick(point=point).fit(rng.normal(size=60).cumsum())
    said = " ".join(str(x.message) for x in recwarn if x.category is UserWarning)
    assert words in said if words else not said


def test_paths_that_read_their_own_pasts_are_drawn_in_chunks(quick, rng, monkeypatch):
    y = pd.DataFrame(rng.normal(size=(80, 20)).cumsum(axis=0))
    forecaster = quick(latent_state="neural", window=32).fit(y)
    history = forecaster._predictor.encoder.encode(forecaster._past.history)
    simulation = forecaster._predictor.inference.neural.of(history)
    nodes = np.arange(20, 70)[:, None] + np.arange(3)
    monkeypatch.setenv("SK_NRSDE_MEMORY_LIMIT_GB", "0.04")
    tracemalloc.start()
    with torch.no_grad():
        simulation.paths(nodes, 100, rng, stepwise=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.04e9
