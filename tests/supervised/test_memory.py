"""The linear memory as a part of a classifier or a regressor."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from threadpoolctl import threadpool_limits

from sk_nrsde import NeuralCDEClassifier, NeuralCDERegressor, from_long, load, save
from sk_nrsde._supervised.blending import Blend
from sk_nrsde._supervised.series import series_datasets
from tests.supervised.test_monitoring import assert_rows_are_predictions_of_prefixes


@pytest.mark.filterwarnings("error::UserWarning")
def test_one_spike_in_a_long_series_is_found(whole, rng):
    X, y = rng.normal(size=(300, 1, 1000)), np.arange(300) % 2
    X[np.arange(300), 0, rng.integers(1000, size=300)] += 10 * y
    assert whole().fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.95


def test_a_pitch_finer_than_the_solvers_steps_is_heard(whole, rng):
    y = np.arange(60) % 2
    X = np.sin(np.outer(1 + 0.1 * y, np.arange(1500)) + 7 * rng.random((60, 1)))
    X += 0.3 * rng.normal(size=X.shape)
    assert whole().fit(X[:20], y[:20]).score(X[20:], y[20:]) > 0.95


def test_a_level_is_read_from_series_longer_than_any_in_training(rng):
    y = rng.uniform(0, 10, 120)
    X = y[:, None, None] + 0.3 * rng.normal(size=(120, 1, 79))
    regressor = NeuralCDERegressor(max_epochs=10, random_state=0).fit(X[:60, :, :40], y[:60])
    assert regressor.score(X[60:], y[60:]) > 0.95


def test_covariates_and_counts_reach_the_head(whole, rng):
    rows = pd.DataFrame({"id": np.arange(2000) // 10, "t": np.arange(2000) % 10})
    age, rate = rng.normal(size=200), rng.uniform(0.1, 0.9, 200)
    seen = rng.random(2000) < rate[rows["id"]]
    rows = rows.assign(x=rng.normal(size=2000), lab=np.where(seen, 1, np.nan), age=age[rows["id"]])
    X, counts = from_long(rows, "id", "t", static=["age"]), np.bincount(rows["id"], seen)

    def score(y, **params):
        regressor = whole(task="Regressor", lr=1e-9, max_epochs=1, **params)
        return regressor.fit(X[:150], y[:150]).score(X[150:], y[150:])

    assert min(score(age), score(counts)) > 0.9
    assert score(counts, intensity=False) < 0.2


def test_probabilities_are_calibrated(whole, rng):
    y = rng.random(2400) < 0.25
    X = rng.normal(size=(2400, 1, 8)) + 0.5 * y[:, None, None]
    exact = expit(0.5 * X.sum(axis=(1, 2)) - 1 + np.log(1 / 3))
    found = whole().fit(X[:600], y[:600]).predict_proba(X[600:])[:, 1]
    assert np.abs(found - exact[600:]).mean() < 0.06
    assert np.polyfit(found, y[600:], 1) == pytest.approx([1, 0], abs=0.15)


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, True),
        ({"memory": False}, False),
        ({"field_input": "value"}, False),
        ({"field_input": None, "memory": True}, True),
        ({"train_on_prefixes": True, "interpolation": "rectilinear"}, False),
    ],
)
def test_it_is_on_by_default_but_not_for_a_papers_model(waves, params, expected):
    classifier = NeuralCDEClassifier(max_epochs=1, **params).fit(*waves())
    assert classifier.preprocessing_["memory"] is expected


def test_the_networks_are_those_without_a_memory_and_p_and_m_still_act(small, whole, waves):
    X, y = waves()
    usual = whole().fit(X, y)
    alone = small(n_networks=3).fit(X, y, X_val=X[:4], y_val=y[:4])
    beside = whole().fit(X, y, X_val=X[:4], y_val=y[:4])
    for ours, theirs in zip(beside.nets_, alone.nets_, strict=True):
        assert ours.history[:, "train_loss"] == theirs.history[:, "train_loss"]
    for params in ({"p": 0.4}, {"m": 2}):
        assert not np.allclose(whole(**params).fit(X, y).predict_proba(X), usual.predict_proba(X))


def test_weights_reach_the_head(whole, rng):
    X, y = rng.normal(size=(200, 1, 5)), np.arange(200) % 4 == 0
    plain, balanced, weighted = (
        whole(lr=1e-9, max_epochs=1, class_weight=x).fit(X, y, w).predict_proba(X[:, :, ::-1])
        for x, w in ((None, None), ("balanced", None), (None, 1 + 2 * y))
    )
    assert [plain[:, 1].mean(), balanced[:, 1].mean()] == pytest.approx([0.25, 0.5], abs=0.08)
    assert_allclose(weighted, balanced, atol=1e-6)


def test_a_warm_start_learns_new_series_and_keeps_the_old(whole, rng):
    X = rng.normal(size=(300, 2, 6))
    X[:150, 1] *= np.arange(150)[:, None] < 2
    X[150:, 0] = 0
    y = X.sum(axis=(1, 2))
    regressor = whole(task="Regressor", lr=1e-9, max_epochs=1, warm_start=True).fit(
        X[:100], y[:100]
    )
    before = regressor.score(X[250:], y[250:])
    assert regressor.fit(X[150:250], y[150:250]).score(X[250:], y[250:]) > max(before, 0.9)
    assert regressor.score(X[100:150], y[100:150]) > 0.8
    with pytest.raises(ValueError, match="another memory"):
        regressor.set_params(memory=False).fit(X, y)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"interpolation": "rectilinear"},
        {"interpolation": "rectilinear", "train_on_prefixes": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("on_a_lattice", [False, True])
@pytest.mark.filterwarnings("ignore:Channels", "ignore:1 series of X have no")
def test_running_predictions_are_those_of_the_prefixes(whole, waves, rng, params, on_a_lattice):
    X, y = waves(n=10, length=9)
    X[..., 1:-1][rng.random((10, 2, 7)) < 0.2] = np.nan
    times = np.arange(9) + rng.random((10, 9)) * (not on_a_lattice)
    frames = [pd.DataFrame(x.T, t).dropna(how="all") for x, t in zip(X, times, strict=True)]
    classifier = whole(**params).fit([x.assign(new=np.nan) for x in frames], y)
    assert classifier.preprocessing_["fill_missing_rows"] == (on_a_lattice and not params)
    later = [x.assign(new=1.0) for x in frames[:3]]
    later[1].iloc[[0, 3], :2] = np.nan
    assert_rows_are_predictions_of_prefixes(classifier, later)


def test_single_solves_average_to_the_prediction(whole, waves):
    X, y = waves(length=8)
    classifier = whole(p=0.4).fit(X, y).set_params(n_mc=2000)
    draws, mean = (
        np.log(x[..., 1] / x[..., 0])
        for x in (classifier.sample_proba(X[:3], 500), classifier.predict_proba(X[:3]))
    )
    assert (np.abs(draws.mean(0) - mean) < 4 * draws.std(0) / 20).all()
    assert np.abs(mean).min() > 10 * draws.std(0).max() / 20


def test_series_that_are_all_alike_give_the_shares_of_the_classes(whole):
    X, y = np.ones((40, 1, 5)), np.arange(40) % 4 == 0
    assert_allclose(whole().fit(X, y).predict_proba(X[:1]), [[0.75, 0.25]], atol=0.05)


def test_a_network_that_has_learned_nothing_does_not_count(whole, rng):
    X = rng.normal(size=(700, 1, 6))
    y = X.sum(axis=(1, 2)) + rng.normal(size=700)
    regressor = whole(task="Regressor", lr=1e-9, max_epochs=1, batch_size=40)
    assert len(regressor.fit(X[:500], y[:500]).history_[0, "batches"]) == 400 / 40
    # The best score is 6/7. With an equal share, this untrained network would cost 0.2.
    assert regressor.score(X[500:], y[500:]) > 0.82
    blend = regressor._blend
    assert regressor.set_params(warm_start=True).fit(X[:50], y[:50])._blend is blend


def test_a_large_set_in_half_precision_trains_the_same_model(whole, messy, monkeypatch):
    whole = partial(whole, field_input="lags")
    expected = whole().fit(*messy).predict_proba(messy[0])
    monkeypatch.setattr(series_datasets, "_MOST_BYTES_IN_FLOAT32", 0)
    assert 0 < np.abs(whole().fit(*messy).predict_proba(messy[0]) - expected).max() < 0.01


def test_threads_change_no_bit(whole, waves):
    X, y = waves(n=100)
    results = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            results.append(whole(max_epochs=1).fit(X, y).predict_proba(X))
    assert_array_equal(*results)


def test_a_capped_target_gets_a_link_that_is_flat_at_the_cap(whole, rng, tmp_path):
    X = rng.normal(size=(600, 6, 1)) + 0.1 * rng.normal(size=(600, 6, 4))
    y = np.minimum(X.mean(axis=2).sum(axis=1), 0)
    model = whole(task="Regressor", max_epochs=1).fit(X[:400], y[:400])
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(X[:9]), model.predict(X[:9]))
    bent = model._memory
    model._blend = Blend(memory=1, network=0)
    errors = []
    for memory in (bent, replace(bent, link=None)):
        model._memory = memory
        errors.append(np.square(model.predict(X[400:]) - y[400:]).mean())
    assert errors[0] < 0.8 * errors[1]
    assert bent.link.coefficients[0, -1] < 0.3 * bent.link.coefficients[0, 1]


def test_a_straight_target_gets_no_link(whole, rng):
    X = rng.normal(size=(400, 2, 4))
    y = X[:, 0].mean(axis=1) + rng.normal(0, 0.3, 400)
    assert whole(task="Regressor", max_epochs=1).fit(X, y)._memory.link is None
