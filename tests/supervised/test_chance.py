"""The paper's CDE learns through the gate, and a classifier that learns nothing says so."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

from sk_nrsde import NeuralDEImageClassifier

PLAIN = {"field_input": None, "readout": "last", "max_steps": None, "augment": False}


def at_chance():
    return pytest.warns(ConvergenceWarning, match="has not beaten the class prior")


@pytest.fixture
def rough(rng):
    """A bump in one of two channels, under noise that makes the path long."""
    X, y = rng.normal(size=(500, 2, 120)), np.arange(500) % 2
    X[np.arange(500), y] += 2 * np.sin(np.linspace(0, np.pi, 120)) ** 2
    return X, y


@pytest.fixture
def quiet():
    with warnings.catch_warnings():
        warnings.simplefilter("error", ConvergenceWarning)
        yield


@pytest.mark.parametrize("family", ["cde", "ancde"])
def test_a_gated_cde_learns_from_the_increments_of_rough_series(small, rough, family, quiet):
    X, y = rough
    model = small(family, p=0.3, m=50, hidden_size=16, max_epochs=12, **PLAIN).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.9


@pytest.mark.parametrize(("field_input", "order"), [(None, 2), ("value", 1)])
def test_the_path_is_scaled_by_its_length_or_its_quadratic_variation(
    small, rough, field_input, order
):
    X, y = rough
    model = small(max_epochs=1, **PLAIN | {"field_input": field_input}).fit(X, y)
    moves = np.abs(np.diff(X / X.std(axis=(0, 2), keepdims=True))) ** order
    expected = [12, *moves.sum(axis=2).mean(axis=0) ** (-1 / order)]
    np.testing.assert_allclose(model.net_.module_.dx_scale, expected, rtol=1e-3)


@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_network_that_hardly_trains_is_reported(small, rough, rng, early_stopping):
    with at_chance() as caught:
        small(lr=1e-9, max_epochs=1, early_stopping=early_stopping, **PLAIN).fit(
            rough[0], rng.permutation(rough[1])
        )
    assert ("validation loss" if early_stopping else "training loss") in str(caught[0].message)
    assert caught[0].filename == __file__


def test_shuffled_labels_are_reported_though_the_network_learns_them_by_heart(whole, rough, rng):
    with at_chance():
        whole(max_epochs=20).fit(rough[0][:100, :, :20], rng.permutation(rough[1][:100]))


def test_the_users_validation_data_count(small, rough):
    X, y = rough
    with at_chance():
        small().fit(X[:300], y[:300], X_val=X[300:], y_val=1 - y[300:])


def test_a_few_series_are_judged_after_a_few_epochs(small):
    with at_chance():
        small(lr=1e-9, **PLAIN).fit(np.zeros((20, 1, 5)), np.arange(20) % 2)


def test_a_rare_class_does_not_hide_it(small, rough):
    with at_chance():
        small(lr=1e-9, max_epochs=1, **PLAIN).fit(rough[0], np.arange(500) < 25)


def test_labels_per_time_and_images_are_checked_too(small, rng):
    y = pd.Series(rng.random(600) < 0.3, pd.MultiIndex.from_product([range(30), range(20)]))
    with at_chance():
        small(lr=1e-9, max_epochs=1).fit(rng.normal(size=(30, 1, 20)), y)
    with at_chance():
        NeuralDEImageClassifier(lr=1e-9, max_epochs=1, random_state=0).fit(
            rng.random((100, 8, 8)), np.arange(100) % 4
        )


def test_a_memory_that_has_learned_is_enough(whole, rough, quiet):
    X, y = rough
    assert whole(lr=1e-9, max_epochs=1).fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.9
