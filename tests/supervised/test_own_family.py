"""A family needs one class, and none of the package's other modules need to know of it."""

import pickle
from dataclasses import dataclass

import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV

from sk_nrsde._base.parameters import parameter
from sk_nrsde._supervised.families import Family
from sk_nrsde._supervised.series_classifier import SeriesClassifier
from sk_nrsde._supervised.series_regressor import SeriesRegressor
from sk_nrsde.nn import ODEField


class LeakyField(ODEField):
    leak = 1.0

    def forward(self, z, u, dx):
        return super().forward(z, u, dx) - self.leak * z * dx


@dataclass
class Leaky(Family):
    leak: float
    driver = LeakyField.driver

    def field(self, sizes):
        field = LeakyField(sizes.hidden_size, **sizes.layers)
        field.leak = self.leak
        return field


@dataclass(kw_only=True, repr=False, eq=False)
class LeakyClassifier(SeriesClassifier):
    leak: float = parameter(0.3, "The rate at which the state fades.", fixed=True)
    _family = property(lambda self: Leaky(self.leak))


@dataclass(kw_only=True, repr=False, eq=False)
class LeakyRegressor(SeriesRegressor):
    _family = Leaky(0.3)


SMALL = {"hidden_size": 8, "width": 16, "max_epochs": 30, "random_state": 0, "device": "cpu"}


def test_it_classifies_in_a_search_and_survives_a_pickle(waves):
    search = GridSearchCV(LeakyClassifier(**SMALL), {"leak": [0.2]}, cv=2).fit(*waves(n=32))
    best, (X, y) = search.best_estimator_, waves(seed=1)
    assert best.score(X, y) > 0.9
    assert (type(best.net_.module_.field), best.net_.module_.field.leak) == (LeakyField, 0.2)
    assert_array_equal(pickle.loads(pickle.dumps(best)).predict_proba(X), best.predict_proba(X))
    with pytest.raises(ValueError, match="another leak"):
        best.set_params(warm_start=True, leak=1).fit(X, y)


def test_it_regresses(rng):
    X = rng.normal(size=(160, 1, 8)).cumsum(axis=2)
    y = X.max(axis=(1, 2))
    assert LeakyRegressor(**SMALL).fit(X[:128], y[:128]).score(X[128:], y[128:]) > 0.8
