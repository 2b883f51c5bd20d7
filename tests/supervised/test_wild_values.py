"""One value far outside the training data has a bounded effect, and is named."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sk_nrsde import NeuralCDERegressor, NeuralDESurvival, from_long
from sk_nrsde.inspection import explain


def named(text):
    return pytest.warns(UserWarning, match=f"far outside those of training: 1 in channel {text}")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.arange(240) // 6, "t": np.arange(240) % 6})
    table["pulse"] = rng.normal(80, 10, 240)
    table["lab"] = rng.lognormal(0, 2, 240)
    return table.assign(age=rng.uniform(20, 90, 40)[table["id"]])


def nested(table):
    return from_long(table, "id", "t", static="age")


@pytest.fixture(scope="module")
def monitor(whole, table):
    y = table.set_index(["id", "t"])["pulse"]
    return whole(task="Regressor", max_epochs=2).fit(nested(table), y)


def test_a_code_for_a_missing_value_does_not_decide_a_prediction(rng):
    X = rng.normal(size=(40, 1, 12)) + 2 * (np.arange(40) % 2)[:, None, None]
    model = NeuralCDERegressor(max_epochs=2, random_state=0).fit(X, X.mean(axis=(1, 2)))
    dirty = X[:1].copy()
    dirty[0, 0, 5] = -9999
    with named("0, such as -9999"):
        assert abs(model.predict(dirty)[0] - model.predict(X[:1])[0]) < 0.5


@pytest.mark.parametrize("code", [-9999, 1e12])
def test_an_absurd_value_is_read_as_missing_by_every_method(monitor, table, code):
    one = table[:6]
    dirty = one.assign(pulse=one["pulse"].mask(one["t"] == 2, code))
    expected = monitor.predict_path(nested(dirty.replace(code, np.nan)))
    with named("'pulse'"):
        assert_allclose(monitor.predict_path(nested(dirty)), expected, rtol=1e-6)
    with named("'pulse'"):
        assert_allclose(monitor.predict(nested(dirty)), expected.iloc[-1], rtol=1e-6)
    stream = monitor.stream({"age": one["age"][0]})
    with named("'pulse'"):
        found = [stream.update(x["t"], x[["pulse", "lab"]]).predict() for _, x in dirty.iterrows()]
    assert_allclose(found, expected, rtol=1e-5)
    with named("'pulse'"):
        explain(monitor, nested(dirty), n_orders=1)


def test_a_wild_covariate_is_read_as_missing(monitor, table):
    with named("'age'"):
        found = monitor.predict(nested(table[:6].assign(age=-9999)))
    assert_allclose(found, monitor.predict(nested(table[:6].assign(age=np.nan))))


def test_an_extreme_value_is_cut_and_an_unusual_one_is_read(monitor, table):
    def answer(pulse):
        return monitor.predict(nested(table[:6].replace(table["pulse"][5], pulse)))[0]

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert answer(100) < answer(140)
    with named("'pulse'"):
        assert answer(140) < answer(195) == answer(205)


def test_a_wild_value_does_not_let_a_line_show_the_next_one(small, rng):
    X = rng.normal(size=(20, 1, 6))
    model = small(task="Regressor").fit(X, X[:, 0, -1])
    X[:2] = X[0]
    X[:2, 0, 2] = -9999
    X[1, 0, 3] += 1
    with pytest.warns(UserWarning, match="far outside"):
        path = model.predict_path(X[:2])
    assert_allclose(path[0][:3], path[1][:3])


def test_survival_names_it_too(table):
    y = pd.DataFrame({"event": True, "time": 6.0 + np.arange(40)})
    model = NeuralDESurvival(max_epochs=1, memory=False).fit(nested(table), y)
    with named("'lab'"):
        model.predict(nested(table[:6].replace(table["lab"][3], -1e9)))
