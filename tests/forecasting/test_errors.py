import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError


@pytest.fixture
def y(rng):
    return pd.Series(rng.normal(size=30).cumsum())


@pytest.mark.parametrize(
    "short", [pd.Series([1.0, 2]), pd.Series([1, np.nan, np.nan, 2]), np.ones((5, 2, 1))]
)
def test_too_short_a_history(quick, short):
    with pytest.raises(ValueError, match=r"history is too short.*at least 3"):
        quick().fit(short)


def test_too_short_a_history_to_score(quick, y):
    with pytest.raises(ValueError, match=r"series 1 is too short.*horizon=10"):
        quick().fit(y).score([y, y[:10]])


def test_missing_exogenous_data(quick, y):
    X = pd.DataFrame({"x": np.sin(np.arange(40))})
    forecaster = quick().fit(y, X[:30])
    with pytest.raises(ValueError, match=r"X for the future.*no row at 30"):
        forecaster.predict(3)
    with pytest.raises(ValueError, match="no row at 32"):
        forecaster.sample_paths(3, X=X[30:32])
    with pytest.raises(ValueError, match="needs X here too"):
        forecaster.score_samples(y)
    with pytest.raises(ValueError, match="X ends before y does"):
        forecaster.update(pd.Series([1.0], [30]))
    assert forecaster.cutoff[0] == 29


def test_a_horizon_that_cannot_be_placed(quick, y, rng):
    irregular = y.set_axis(pd.to_datetime(rng.exponential(1e4, 30).cumsum(), unit="s"))
    with pytest.raises(ValueError, match=r"cannot be placed.*irregular.*timedeltas"):
        quick().fit(irregular, fh=[1, 2])
    forecaster = quick().fit(y)
    for fh in (pd.date_range("2020", periods=2), pd.to_timedelta([1], "h")):
        with pytest.raises(ValueError, match="cannot be placed"):
            forecaster.predict(fh)
    with pytest.raises(ValueError, match="cannot be placed"):
        forecaster.sample_paths([0], y=[y])
    with pytest.raises(ValueError, match="Check the units of fh"):
        forecaster.predict([10**9])
    with pytest.raises(NotImplementedError, match="use impute"):
        forecaster.sample_paths([-1, 1])


def test_girsanov_needs_brownian_noise(quick, y):
    with pytest.raises(ValueError, match="objective='girsanov' cannot be used with itd=True"):
        quick(objective="girsanov").fit(y)


@pytest.mark.parametrize(
    "bad",
    [{"itd_p": 1}, {"itd_p": ()}, {"dropout": "steer"}, {"sp": 0}, {"horizon": 0}, {"n_mc": 1}],
)
def test_a_bad_parameter_is_named(quick, y, bad):
    with pytest.raises(ValueError, match=f"The '{next(iter(bad))}' parameter"):
        quick(**bad).fit(y)


def test_bad_input_is_explained_and_leaves_the_fit_as_it_was(quick, y):
    forecaster = quick(log_transform=True).fit(y - y.min())
    before = forecaster.predict(2)
    for arguments, error, text in [
        ((y - y.max(),), ValueError, "not negative"),
        ((y.replace(y[3], np.inf),), ValueError, "y contains infinity"),
        ((y.set_axis(y.index / 2),), TypeError, r"float type.*\[y\]"),
        ((y.to_numpy(), y.to_numpy()), TypeError, "Exogenous data need a pandas type"),
        ((np.ones((2, 1, 9)), np.ones(2)), TypeError, "their future"),
        ((np.ones((2, 1, 9)), np.ones((3, 1, 2))), ValueError, "2 series so far, but 3"),
    ]:
        with pytest.raises(error, match=text):
            forecaster.fit(*arguments)
    pd.testing.assert_series_equal(forecaster.predict(2), before)


def test_a_new_history_must_be_like_the_training_one(quick, y):
    forecaster = quick().fit(y)
    with pytest.raises(
        ValueError, match="y has 2 channels, but LatentSDEForecaster was fitted on 1"
    ):
        forecaster.predict(np.ones((3, 2, 9)))
    with pytest.raises(ValueError, match=r"datetimes.*plain numbers"):
        forecaster.sample_paths(1, y=y.set_axis(pd.date_range("2020", periods=30)))
    with pytest.raises(ValueError, match="n_samples must be"):
        forecaster.sample(0)


@pytest.mark.parametrize(
    "method", ["predict", "sample", "sample_paths", "impute", "score", "score_samples"]
)
def test_methods_need_a_fit(quick, method):
    with pytest.raises(NotFittedError):
        getattr(quick(), method)(1)
