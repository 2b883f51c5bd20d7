"""Every public estimator, through the checks of each library that it belongs to."""

import importlib
import inspect
import pkgutil

import numpy as np
import pytest
import sklearn.base
import sktime.base
from sklearn.utils.estimator_checks import estimator_checks_generator
from sklearn.utils.estimator_checks import parametrize_with_checks as sklearn_checks
from sktime.utils.estimator_checks import check_estimator as sktime_checks

import sk_nrsde

ESTIMATORS = [getattr(sk_nrsde, name) for name in sk_nrsde.__all__ if name[0].isupper()]
IN_SKTIME = [cls for cls in ESTIMATORS if issubclass(cls, sktime.base.BaseEstimator)]
# sklearn's checks fit tables with a sample in each row, which a forecaster reads as one series.
FORECASTERS = [cls for cls in ESTIMATORS if cls.__name__.endswith("Forecaster")]
OF_SERIES = [cls for cls in IN_SKTIME if cls.__name__.endswith(("Classifier", "Regressor"))]
INSTANCES = [cls(hidden_size=8, width=16, max_epochs=3) for cls in OF_SERIES]
INSTANCES += [sk_nrsde.NeuralDEImageClassifier(hidden_size=8, conv_channels=(16,), max_epochs=3)]
SUPERVISED = list(INSTANCES)
INSTANCES += [sk_nrsde.LatentSDEImputer(max_epochs=1), sk_nrsde.ITDSampler(width=8, max_epochs=2)]
INSTANCES += [sk_nrsde.LinearCDETransformer(n_units=20)]


class OnPlainTargets(sk_nrsde.NeuralDESurvival):
    """sklearn's checks pass numbers as y. They become times, after which the event comes."""

    def fit(self, X, y):
        return super().fit(X, as_outcomes(y))

    def score(self, X, y):
        return super().score(X, as_outcomes(y))


def as_outcomes(y):
    times = None if y is None else np.abs(np.asarray(y).astype(float)).ravel() + 1
    return None if y is None else np.rec.fromarrays([times > 0, times])


SURVIVAL = OnPlainTargets(time_origin="end", hidden_size=8, max_epochs=2, early_stopping=False)
# The epochs for the checks that ask for a good fit. The others are quicker with a poor one.
NEED_ACCURACY = {
    "check_classifiers_train": 15,
    "check_classifiers_classes": 15,
    "check_class_weight_classifiers": 15,
    "check_regressors_train": 50,
}
WAIVED = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Repeating a series changes the random batches, as in sklearn's own SGD estimators."
    )
}


# One for each of the classes that hold `fit` and `predict`. The others differ in their family.
FIRST = (
    "NeuralCDEClassifier",
    "NeuralSDERegressor",
    "NeuralDEImageClassifier",
    "NeuralSDEForecaster",
    "LatentSDEImputer",
    "ITDSampler",
    "LinearCDETransformer",
)


def test_no_estimator_is_left_out(small):
    names = [x.name for x in pkgutil.iter_modules(sk_nrsde.__path__) if x.name[0] != "_"]
    defined = {
        value
        for module in (importlib.import_module(f"sk_nrsde.{name}") for name in names)
        for _, value in inspect.getmembers(module, inspect.isclass)
        if value.__module__ == module.__name__ and hasattr(value, "get_params")
    }
    assert (
        defined == set(ESTIMATORS) == {*map(type, INSTANCES), *FORECASTERS, OnPlainTargets.__base__}
    )
    assert all(issubclass(cls, sklearn.base.BaseEstimator) for cls in ESTIMATORS)
    assert defined - set(IN_SKTIME) == {
        sk_nrsde.NeuralDEImageClassifier,
        sk_nrsde.ITDSampler,
        sk_nrsde.NeuralDESurvival,
    }
    tasks = "Classifier", "Regressor"
    assert {type(small(name, task)) for name in small.families for task in tasks} == set(OF_SERIES)


@pytest.mark.filterwarnings("ignore:The .* columns of X are no square")
@sklearn_checks(
    [*(x for x in INSTANCES if type(x).__name__ in FIRST), SURVIVAL],
    expected_failed_checks=lambda _: WAIVED,
)
def test_sklearn_check(estimator, check):
    run_check(estimator, check)


@pytest.mark.exhaustive
@sklearn_checks(
    [x for x in INSTANCES if type(x).__name__ not in FIRST], expected_failed_checks=lambda _: WAIVED
)
def test_sklearn_check_of_a_further_family(estimator, check):
    run_check(estimator, check)


def run_check(estimator, check):
    if epochs := NEED_ACCURACY.get(getattr(check, "func", check).__name__):
        estimator = sklearn.base.clone(estimator).set_params(max_epochs=epochs)
    check(estimator)


@pytest.mark.parametrize("estimator", SUPERVISED, ids=repr)
def test_sklearn_leaves_out_no_suite(estimator):
    names = {
        getattr(check, "func", check).__name__ for _, check in estimator_checks_generator(estimator)
    }
    assert names >= {
        "check_n_features_in_after_fitting",
        "check_sample_weights_shape",
        f"check_{estimator.__sklearn_tags__().estimator_type}s_train",
        "check_methods_sample_order_invariance",
        "check_fit2d_predict1d",
    }


@pytest.mark.filterwarnings("ignore:y has a single label")
@pytest.mark.parametrize(
    "estimator",
    [
        # A class repeats each check for every one of its settings.
        sk_nrsde.NeuralCDEClassifier.create_test_instance(),
        sk_nrsde.LinearCDETransformer.create_test_instance(),
        *(pytest.param(x, marks=pytest.mark.exhaustive) for x in IN_SKTIME),
    ],
    ids=lambda x: getattr(x, "__name__", f"one {type(x).__name__}"),
)
def test_sktime_checks(estimator):
    results = sktime_checks(estimator, verbose=False)
    assert not {name: result for name, result in results.items() if result != "PASSED"}
    # One from each suite: all objects, all estimators, all of its kind.
    kind = estimator.get_class_tag("object_type")
    others = {"forecaster": "test_predict_interval", "transformer": "test_fit_transform_output"}
    own = others.get(kind, f"test_{kind}_output")
    assert {"test_constructor", "test_fit_idempotent", own} <= {
        x.partition("[")[0] for x in results
    }


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_the_docstring_documents_every_parameter(estimator):
    assert "{" not in estimator.__doc__
    for name, default in estimator().get_params().items():
        lines = [x for x in estimator.__doc__.splitlines() if x.startswith(f"{name} : ")]
        assert [line.rpartition("default=")[2] for line in lines] == [repr(default)]
