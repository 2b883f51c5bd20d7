"""What a user can count on in a fitted classifier."""

import copy
import pickle
import random

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sktime.datasets import load_UCR_UEA_dataset

from sk_nrsde import NeuralCDEClassifier
from sk_nrsde.nn.paths import INTERPOLATIONS
from sk_nrsde.nn.solvers import SOLVERS


def test_the_defaults_learn_real_data():
    classifier = NeuralCDEClassifier(random_state=0, device="cpu")
    classifier.fit(*load_UCR_UEA_dataset("JapaneseVowels", split="train"))
    assert classifier.score(*load_UCR_UEA_dataset("JapaneseVowels", split="test")) >= 0.95
    assert classifier.engine_ == "fused"


@pytest.mark.parametrize(
    "params",
    [
        *({"interpolation": name, "step_size": 0.03} for name in INTERPOLATIONS),
        *({"solver": name} for name in SOLVERS),
        {"field_input": "value", "depth": 1},
        {"field_input": None, "readout": "last", "dropout": None},
        {"max_steps": 10},
    ],
    ids=str,
)
def test_each_option_learns(small, waves, params):
    classifier = small(max_epochs=60, **params).fit(*waves(n=64))
    assert classifier.score(*waves(n=64, seed=1)) > 0.9


def test_timestamps_alone_can_tell_the_classes_apart(small, rng):
    y = np.arange(40) % 2
    X = [pd.Series(np.arange(6.0), np.sort(rng.random(6)) ** (1 + 7 * label)) for label in y]
    X = [x.set_axis((x.index - x.index[0]) / (x.index[-1] - x.index[0])) for x in X]
    assert small(max_epochs=60).fit(X, y).score(X, y) > 0.85


@pytest.mark.parametrize("state", [int, np.random.RandomState, np.random.default_rng])
def test_the_same_random_state_gives_the_same_model(whole, messy, state):
    first, same, other = (whole(random_state=state(n)).fit(*messy) for n in (1, 1, 2))
    torch.testing.assert_close(
        first.net_.module_.state_dict(), same.net_.module_.state_dict(), atol=0, rtol=0
    )
    assert_array_equal(first.predict_proba(messy[0]), same.predict_proba(messy[0]))
    assert not np.allclose(first.predict_proba(messy[0]), other.predict_proba(messy[0]))


@pytest.mark.parametrize("random_state", [0, None])
def test_global_state_is_left_alone(whole, messy, random_state):
    def snapshot():
        generators = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()  # noqa: NPY002
        return pickle.dumps((generators, torch.get_num_threads()))

    torch.set_num_threads(2)
    before = snapshot()
    whole(random_state=random_state, early_stopping=True).fit(*messy).predict(messy[0])
    assert snapshot() == before


def test_p_zero_is_no_dropout(small, messy):
    zero, none, some = (
        small(**params).fit(*messy).predict_proba(messy[0])
        for params in ({"p": 0}, {"dropout": None}, {})
    )
    assert_array_equal(zero, none)
    assert not np.allclose(some, none)


@pytest.mark.parametrize("solver", ["euler", "rk4"])
def test_both_engines_train_the_same_model(small, messy, solver):
    fused, loop = (small(engine=name, solver=solver).fit(*messy) for name in ("fused", "torch"))
    assert (fused.engine_, loop.engine_) == ("fused", "torch")
    assert_allclose(fused.predict_proba(messy[0]), loop.predict_proba(messy[0]), atol=1e-4)


@pytest.mark.repeats("linear-fused", "cubic-torch")
@pytest.mark.parametrize("engine", ["fused", "torch"])
@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_a_prediction_depends_on_its_own_series_alone(whole, messy, interpolation, engine):
    X, y = messy
    classifier = whole(interpolation=interpolation, engine=engine, max_steps=24).fit(X, y)
    together = classifier.predict_proba(X)
    alone = np.vstack([classifier.predict_proba([x]) for x in X])
    assert_allclose(alone, together, rtol=0, atol=1e-12)
    # Enough series for several chunks.
    assert_allclose(classifier.predict_proba(X[::-1] * 20)[:-25:-1], together, rtol=0, atol=1e-12)


@pytest.mark.repeats
@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize("channels", [0, slice(None)], ids=["2D", "3D"])
def test_padding_does_not_change_a_prediction(whole, waves, interpolation, channels):
    X, y = waves()
    padded = np.pad(X, [(0, 0), (0, 0), (0, 5)], constant_values=np.nan)[:, channels]
    X = X[:, channels]
    expected = whole(interpolation=interpolation).fit(X, y).predict_proba(X)
    for training in (X, padded):
        classifier = whole(interpolation=interpolation).fit(training, y)
        assert_array_equal(classifier.predict_proba(padded), expected)
        assert_array_equal(classifier.predict_proba(X), expected)


@pytest.mark.parametrize("max_steps", [None, 7])
@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_every_observation_can_change_the_output(small, waves, interpolation, max_steps):
    X, y = waves()
    classifier = small(
        interpolation=interpolation, max_steps=max_steps, field_input=None, readout="last"
    ).fit(X, y)
    nudged = X[0] + np.eye(X[0].size).reshape(-1, *X[0].shape)
    change = classifier.predict_proba(nudged) - classifier.predict_proba(X[:1])
    assert np.abs(change).min() > 1e-8


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    scale=st.sampled_from([1e-9, 1e6, 1e30]),
    offset=st.floats(-1e4, 1e4),
    time_unit=st.floats(1e-6, 1e6),
    origin=st.floats(-1e3, 1e3),
    interpolation=st.sampled_from(INTERPOLATIONS),
)
def test_units_and_origins_do_not_matter(
    whole, messy, scale, offset, time_unit, origin, interpolation
):
    X, y = messy
    moved = [((x + offset) * scale).set_axis((x.index + origin) * time_unit) for x in X]
    found, expected = (
        whole(interpolation=interpolation).fit(series, y).predict_proba(series)
        for series in (moved, X)
    )
    assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(
    "labels",
    [
        lambda y: y.tolist(),
        lambda y: y == "slow",
        lambda y: np.where(y == "slow", 70, -3).astype(np.int32),
        lambda y: np.where(y == "slow", 2.0, 1.0),
        lambda y: torch.tensor(y == "slow").long(),
        lambda y: pd.Series(y, dtype="category"),
        lambda y: pd.Series(y, dtype="string[pyarrow]"),
        lambda y: pd.Series(y == "slow", dtype="Int64"),
        lambda y: pd.DataFrame({"label": y}),
    ],
)
@pytest.mark.filterwarnings("error::sklearn.exceptions.DataConversionWarning")
def test_labels_come_back_as_they_were_given(small, waves, labels):
    X, y = waves()
    classifier = small(max_epochs=40).fit(X, labels(y))
    assert classifier.predict(X).tolist() == np.ravel(labels(y)).tolist()
    assert classifier.score(X, labels(y)) == 1


def test_one_class_is_always_predicted(whole, waves):
    X, _ = waves()
    with pytest.warns(UserWarning, match="single label"):
        classifier = whole().fit(X, ["only"] * len(X))
    assert classifier.predict(X[:2]).tolist() == ["only", "only"]
    assert classifier.predict_proba(X[:2]).tolist() == [[1], [1]]


def test_series_of_one_observation_are_classified_by_it(whole):
    X, y = np.linspace(-1, 1, 20)[:, None], np.arange(20) >= 10
    assert whole(max_epochs=80).fit(X, y).score(X, y) >= 0.95


def test_a_channel_that_is_never_seen_is_named_and_ignored(whole, messy):
    X, y = messy
    with pytest.warns(UserWarning, match=r"Channels \['lactate'\] are NaN throughout"):
        classifier = whole().fit([x.assign(lactate=np.nan) for x in X], y)
    absent, present = ([x.assign(lactate=value) for x in X] for value in (np.nan, 1e9))
    assert_array_equal(classifier.predict_proba(present), classifier.predict_proba(absent))


def test_twenty_thousand_steps(whole, waves):
    X, y = waves(n=4, channels=1, length=20_001)
    classifier = whole(max_steps=None, max_epochs=1, interpolation="cubic").fit(X, y)
    assert np.isfinite(classifier.predict_proba(X[:1])).all()


def test_a_step_size_that_max_steps_prevents_is_reported_once(small, waves):
    with pytest.warns(UserWarning, match="step_size=0.001 needs more than max_steps=100") as caught:
        small(step_size=0.001, max_epochs=1).fit(*waves(n=200))
    assert sum("step_size" in str(x.message) for x in caught) == 1


def test_n_mc_can_be_changed_after_fit(small, messy):
    classifier = small().fit(*messy)
    by_draws = {n: classifier.set_params(n_mc=n).predict_proba(messy[0]) for n in (0, 3, 300, 600)}
    assert_array_equal(by_draws[3], small(n_mc=3).fit(*messy).predict_proba(messy[0]))
    error = {n: np.abs(by_draws[n] - by_draws[600]).mean() for n in (0, 3, 300)}
    assert error[300] < min(error[0], error[3]) / 3


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_predicts_the_same(whole, messy, duplicate):
    classifier = whole(early_stopping=True, verbose=1).fit(*messy)
    expected = classifier.predict_proba(messy[0])
    assert_array_equal(duplicate(classifier).predict_proba(messy[0]), expected)


def test_a_fitted_model_holds_no_training_data(whole, waves):
    few, many = (
        len(pickle.dumps(whole(early_stopping=True, batch_size=999).fit(*waves(n=n))))
        for n in (20, 400)
    )
    assert many < 1.05 * few


def test_a_list_of_arrays_of_unequal_lengths_fits(whole, rng):
    X = [rng.normal(size=(2, length)) for length in (5, 9, 7)]
    assert whole(max_epochs=40).fit(X, [0, 1, 0]).predict(X).tolist() == [0, 1, 0]
