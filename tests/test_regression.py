import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import EpochScoring
from sktime.datasets import load_tecator
from sktime.transformations.exponent import ExponentTransformer

from sk_nrsde import NeuralCDERegressor


@pytest.fixture
def regressor(small):
    return lambda family="cde", **params: small(family, "Regressor", **params)


@pytest.fixture
def walks(rng):
    """Random walks, with their maximum and their end in very different units."""
    X = rng.normal(size=(160, 1, 8)).cumsum(2)
    return X, pd.DataFrame({"peak": 1e-6 * X.max((1, 2)), "end": 1e9 + 1e3 * X[:, 0, -1]})


@pytest.mark.exhaustive
def test_the_defaults_learn_real_spectra():
    regressor = NeuralCDERegressor(random_state=0, device="cpu").fit(*load_tecator(split="train"))
    assert regressor.score(*load_tecator(split="test")) > 0.8


@pytest.mark.repeats
def test_one_model_learns_targets_of_any_scale(regressor, family, walks):
    X, y = walks
    fitted = regressor(family, max_epochs=30).fit(X[:120], y[:120])
    assert fitted.score(X[120:], y[120:], multioutput="raw_values").min() > 0.8
    assert fitted.n_outputs_ == 2


@pytest.mark.repeats
def test_gaps_and_unequal_lengths(regressor, family, messy):
    X, _ = messy
    y = np.array([x[0].dropna().iloc[-1] for x in X])
    assert regressor(family, max_epochs=100, max_steps=10).fit(X, y).score(X, y) > 0.5


def test_the_units_of_the_target_do_not_matter(regressor, walks):
    X, y = walks[0], walks[0][:, 0, -1]
    expected = regressor(memory=True).fit(X, y).predict(X)
    assert_allclose(
        regressor(memory=True).fit(X, 1e12 + 1e8 * y).predict(X), 1e12 + 1e8 * expected, rtol=1e-7
    )


@pytest.mark.parametrize(
    ("form", "shape"),
    [
        (lambda y: y["end"], (160,)),
        (lambda y: y["end"].round().astype("Int64"), (160,)),
        (lambda y: y["end"].tolist(), (160,)),
        (lambda y: y[["end"]], (160,)),
        (lambda y: y[["end"]].to_numpy(), (160, 1)),
        (lambda y: torch.tensor(y.to_numpy()), (160, 2)),
    ],
)
def test_predictions_have_the_shape_of_the_targets(regressor, walks, form, shape):
    X, y = walks
    predicted = regressor(max_epochs=1).fit(X, form(y)).predict(X)
    assert (type(predicted), predicted.shape, predicted.dtype) == (np.ndarray, shape, np.float64)


def test_named_targets_keep_their_names_and_are_matched_by_them(regressor, walks):
    X, y = walks
    ids = pd.Index(np.arange(len(X))[::-1] * 10)
    X, y = pd.DataFrame(X[:, 0], index=ids), y.set_axis(ids)
    fitted = regressor(max_epochs=20, warm_start=True).fit(X, y)
    assert fitted.predict(X).columns.equals(y.columns)
    assert fitted.predict(X).index.equals(ids)
    assert fitted.score(X, y[["end", "peak"]]) == fitted.score(X, y)
    assert fitted.set_params(max_epochs=2, lr=1e-4).fit(X, y[["end", "peak"]]).score(X, y) > 0.8
    with pytest.raises(ValueError, match="another order"):
        fitted.score(X, y.sort_index())
    with pytest.raises(ValueError, match="y has 1 targets, but warm_start"):
        fitted.fit(X, y["end"])


def test_a_constant_target_is_predicted_exactly(regressor, walks):
    X, y = walks
    assert_allclose(
        regressor(memory=True).fit(X, y.assign(peak=0.1)).predict(X)["peak"], 0.1, rtol=1e-15
    )
    assert_allclose(regressor(memory=True).fit(X, np.full(len(X), 7)).predict(X), 7, rtol=1e-15)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_series_far_longer_than_any_in_training_gets_a_warning(regressor, walks):
    fitted = regressor().fit(*walks)
    fitted.predict([np.zeros(15)])
    with pytest.warns(UserWarning, match="Series 1 of X lasts 10 times as long"):
        fitted.predict([np.zeros(8), np.zeros(71)])


def test_weights_move_the_fit_to_the_weighted_mean(regressor):
    X, y = np.zeros((40, 1, 4)), np.arange(40) % 2 * 10.0
    fitted = regressor(memory=True, max_epochs=100, batch_size=40, dropout=None, weight_decay=0)
    assert_allclose(fitted.fit(X, y, 1 + 0.3 * y).predict(X), 8, atol=0.1)


def test_a_series_of_weight_zero_is_left_out(regressor, walks):
    X, y = walks[0], walks[0][:, 0, -1].copy()
    expected = regressor(memory=True).fit(X[1:], y[1:]).predict(X)
    y[0] = 1e300
    assert_array_equal(regressor(memory=True).fit(X, y, np.arange(len(y)) > 0).predict(X), expected)


def test_early_stopping_and_scoring_callbacks(regressor, walks):
    r2 = EpochScoring("r2", lower_is_better=False)
    fitted = regressor(early_stopping=True, callbacks=[r2], max_epochs=25).fit(*walks)
    assert max(fitted.history_[:, "r2"]) > 0.8


def test_in_the_composites_of_both_libraries(regressor, walks):
    X, y = walks[0], np.exp(walks[0][:, 0, -1] / 4)
    logged = TransformedTargetRegressor(regressor(max_epochs=25), func=np.log, inverse_func=np.exp)
    search = GridSearchCV(logged, {"regressor__p": [0, 0.2]}, cv=2, error_score="raise")
    assert search.fit(X, y).best_score_ > 0.7
    pipeline = ExponentTransformer(power=1) * regressor(max_epochs=25)
    assert pipeline.fit(X, np.log(y)).score(X, np.log(y)) > 0.8


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1, 2], "X has 4 series, but y has 3"),
        ([0, 1, np.nan, 1], "NaN or infinity, first at position 2"),
        ([[0, 1], [0, np.inf], [0, 1], [0, 1]], "NaN or infinity, first at position 1"),
        (list("abab"), "real numbers as y.*use a classifier.*'a'"),
        ([[0], [0, 1], [0], [1]], "rows of one length"),
        (np.ones((4, 2, 2)), r"\(series,\) or \(series, targets\)"),
        (None, "requires y"),
    ],
)
def test_bad_targets(regressor, waves, y, message):
    with pytest.raises(ValueError, match=message):
        regressor().fit(waves(n=4)[0], y)
