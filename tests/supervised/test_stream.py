"""A stream answers as the model does for the whole series."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sk_nrsde
from sk_nrsde import NeuralCDEClassifier, NeuralCDERegressor, from_long

SMALL = {"hidden_size": 8, "width": 8, "max_epochs": 2, "random_state": 0}
CAUSAL = SMALL | {"interpolation": "rectilinear", "max_steps": None, "augment": False}


def gappy(rng, lengths):
    ids = np.arange(len(lengths)).repeat(lengths)
    table = pd.DataFrame(rng.normal(size=(len(ids), 3)), columns=list("abc"))
    table = table.mask(rng.random(table.shape) < [0, 0.4, 0.9])
    times = pd.Series(0.01 + rng.exponential(size=len(ids))).groupby(ids).cumsum()
    return table.assign(age=ids % 5).set_index([pd.Index(ids, name="id"), times.rename("t")])


@pytest.fixture(scope="module")
def fitted():
    table = gappy(np.random.default_rng(0), [12] * 12)
    return NeuralCDEClassifier(**SMALL).fit(from_long(table, static="age"), table["a"] > 0)


@pytest.mark.parametrize(
    ("family", "params"),
    [
        ("NeuralCDE", {"memory": True}),
        ("NeuralCDE", {"solver": "heun", "step_size": 0.02, "dropout": "jump_ttn"}),
        ("NeuralCDE", {"readout": "last", "n_mc": 0, "field_input": "value", "engine": "torch"}),
        ("ANCDE", {}),
        ("NeuralODE", {"head_depth": 1}),
        ("GRUODE", {}),
        ("ODERNN", {}),
        ("NeuralSDE", {"n_mc": 3}),
        ("NeuralSDE", {"kind": "general", "dropout": None}),
    ],
)
def test_a_stream_equals_the_batch_on_a_gappy_record(rng, family, params):
    model = getattr(sk_nrsde, f"{family}Classifier")(**CAUSAL | {"memory": False} | params)
    model.fit(from_long(gappy(rng, [20] * 7 + [80]), static="age"), [0, 1] * 4)
    record, stream = gappy(rng, [75]), model.stream({"age": 0})
    expected = model.predict_proba_path(X := from_long(record, static="age")).to_numpy()
    assert_allclose(stream.predict_proba(), model.predict_proba_path(X, at=-1).iloc[0])
    for n, ((_, time), row) in enumerate(record.drop(columns="age").iterrows()):
        stream = pickle.loads(pickle.dumps(stream)) if n == 40 else stream
        stream.update(time, row)
        if n % 8 < 2 or n == 74:
            assert_allclose(stream.predict_proba(at=time + 1), expected[n], atol=2e-5)
    assert stream.predict() == model.predict(X)[0]


def test_dates_repeated_times_categories_and_events_are_read_as_in_a_table(rng):
    ids = np.arange(400) // 50
    hours = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(2, size=400).cumsum(), "h")
    columns = {"mode": rng.choice(["on", "off", None], 400), "dose": rng.random(400) < 0.3}
    table = pd.DataFrame({"id": ids, "t": hours, "pulse": rng.normal(size=400), **columns})
    X = from_long(table, "id", "t", categorical="mode", events="dose")
    y = table.groupby(["id", "t"])[["pulse", "dose"]].mean()
    model = NeuralCDERegressor(**SMALL).fit(X, y)
    stream = model.stream()
    for _, row in table[:50].iterrows():
        stream.update(row["t"], row[["pulse", "mode", "dose"]])
    assert_allclose(stream.predict()[["pulse", "dose"]], model.predict(X).iloc[0], atol=2e-5)
    assert not hasattr(stream, "predict_proba")


def test_its_size_does_not_grow(fitted):
    stream, sizes = fitted.stream({"age": 1}), []
    for n in range(1, 32 * 12 + 1):
        stream.update(n, {"a": np.sin(n)})
        sizes += [len(pickle.dumps(stream))] if n in (32 * 3, 32 * 12) else []
    assert abs(sizes[1] - sizes[0]) < 100


def test_bad_input_is_named_and_leaves_the_state_whole(fitted):
    stream = fitted.stream({"age": 1}).update(1, {"a": 1}).update(2, {"b": 1})
    before = stream.predict_proba()
    bad = {
        "before the stream's last": (1.5, {"a": 1}),
        "must be a finite number": (pd.Timestamp("2024"), {"a": 1}),
        "'A' is none of the channels": (3, {"b": 2, "A": 1}),
        "is infinite": (3, {"a": np.inf}),
        "far outside the training range": (3, {"a": 1e300}),
        "is a number": (3, {"b": 2, "a": "high"}),
    }
    for message, arguments in bad.items():
        with pytest.raises(ValueError, match=message):
            stream.update(*arguments)
    assert_allclose(stream.update(2.5, {"a": None}).predict_proba(), before)
    with pytest.raises(ValueError, match="Pass static="):
        fitted.stream()


def test_a_model_that_is_not_causal_says_how_to_fit_one(small, waves):
    with pytest.raises(ValueError, match="interpolation='rectilinear' and max_steps=None"):
        small().fit(*waves()).stream()
