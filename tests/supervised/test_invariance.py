"""One panel, however it is written, has one prediction."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sk_nrsde import from_long

SEEDS = st.integers(0, 2**32 - 1)
QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=12)


def padded_panel(seed, n):
    """(series, 2, time), with gaps, unequal lengths, and a value in every series."""
    rng = np.random.default_rng(seed)
    X = np.where(rng.random((n, 2, 9)) < 0.4, np.nan, rng.normal(size=(n, 2, 9)))
    lengths = rng.integers(1, 10, n)
    X[np.arange(n), 0, rng.integers(lengths)] = rng.normal(size=n)
    return np.where(np.arange(9) < lengths[:, None, None], X, np.nan)


def as_table(X):
    index = pd.MultiIndex.from_product([range(len(X)), range(X.shape[2])], names=["id", "t"])
    return pd.DataFrame(X.swapaxes(1, 2).reshape(-1, 2), index, ["a", "b"]).reset_index()


def trained(whole, table):
    return whole(max_epochs=3).fit(from_long(table, "id", "t"), np.arange(12) % 2)


@pytest.fixture(scope="module")
def fitted(whole):
    return trained(whole, as_table(padded_panel(0, 12)))


@QUICK
@given(seed=SEEDS, n=st.integers(1, 5))
def test_all_forms_give_one_prediction(fitted, seed, n):
    X = padded_panel(seed, n)
    table = as_table(X)
    frames = [pd.DataFrame(x.T, columns=["a", "b"]) for x in X]
    forms = [
        torch.tensor(X),
        list(X),
        [x.dropna(how="all") for x in frames],
        pd.DataFrame([{name: column.dropna() for name, column in x.items()} for x in frames]),
        table.set_index(["id", "t"]),
        from_long(table.set_index(["id", "t"])),
        from_long(table[["b", "t", "a", "id"]], "id", "t"),
        from_long(table.melt(["id", "t"]).dropna(), "id", "t", "variable", "value"),
    ]
    for form in forms:
        assert_allclose(fitted.predict_proba(form), fitted.predict_proba(X), atol=1e-9)


@QUICK
@given(seed=SEEDS, origins=st.lists(st.integers(-(2**62), 2**62), min_size=4, max_size=4))
def test_each_series_may_have_any_origin(fitted, seed, origins):
    table = as_table(X := padded_panel(seed, 4))
    table["t"] += np.array(origins)[table["id"]]
    found = fitted.predict_proba(from_long(table, "id", "t"))
    assert_allclose(found, fitted.predict_proba(X), atol=1e-9)


@QUICK
@given(unit=st.floats(1e-9, 1e9) | st.integers(1, 10**8).map(lambda x: pd.Timedelta(x, "ms")))
def test_any_unit_of_time_may_be_used_throughout(whole, fitted, unit):
    train, test = (as_table(padded_panel(seed, 12)) for seed in (0, 1))
    expected = fitted.predict_proba(from_long(test, "id", "t"))
    train, test = (x.assign(t=x["t"] * unit) for x in (train, test))
    found = trained(whole, train).predict_proba(from_long(test, "id", "t"))
    assert_allclose(found, expected, atol=1e-5)


@QUICK
@given(seed=SEEDS)
def test_any_order_of_rows_gives_one_model(whole, seed):
    rows = pd.concat([as_table(padded_panel(n, 12)) for n in range(3)])  # Times repeat.
    shuffled = rows.sample(frac=1, random_state=seed)
    first, second = (
        trained(whole, x).predict_proba(from_long(x, "id", "t")) for x in (rows, shuffled)
    )
    assert np.array_equal(first, second)
