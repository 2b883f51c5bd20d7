import numpy as np
import pandas as pd
import pytest

import sk_nrsde
from sk_nrsde import LatentSDEImputer, LinearCDETransformer, from_long
from sk_nrsde._data.convert import to_panel


def vitals(seed, n=30):
    rng, ids = np.random.default_rng(seed), np.repeat(np.arange(n), 10)
    return pd.DataFrame(
        {
            "id": ids,
            "t": np.tile(np.arange(10.0), n),
            "pulse": rng.normal(80, 8, n)[ids] + rng.normal(0, 3, len(ids)),
            "temp": rng.normal(37, 0.4, len(ids)),
            "enzyme": np.exp(rng.normal(3, 1.5, n))[ids],
            "ventilated": ids == 0,
            "age": rng.integers(20, 90, n)[ids],
        }
    )


def converted(table):
    return from_long(table, "id", "t", static="age")


def fahrenheit(table, rows=slice(None)):
    table.loc[rows, "temp"] = table["temp"] * 1.8 + 32
    return table


@pytest.fixture(scope="module", params=["clean", "with a typo"])
def layout(request):
    return to_panel(converted(fahrenheit(vitals(0), [5] * (request.param != "clean")))).layout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (fahrenheit, "'temp' has values near 9.*training had 36.* to 3[78]"),
        (lambda x: x.assign(pulse=x["pulse"] / 60), "'pulse' has values near 1"),
        (lambda x: x.assign(age=x["age"] * 365), "'age' has values near"),
        (lambda x: x.assign(t=x["t"] * 60), "about 60 apart.*unit of time"),
        (lambda x: x.assign(t=x["t"] / 24), "about 0.0417 apart.*unit of time"),
    ],
)
def test_other_units_get_a_warning(layout, change, message):
    with pytest.warns(UserWarning, match=message):
        to_panel(converted(change(vitals(1))), layout)


@pytest.mark.parametrize("series", [1, 30])
def test_so_does_one_series_alone_or_a_fifth_of_them(series):
    layout, table = to_panel(converted(vitals(0))).layout, vitals(1, series)
    with pytest.warns(UserWarning, match="'temp'"):
        to_panel(converted(fahrenheit(table, table["id"] < 6)), layout)


@pytest.mark.filterwarnings("error")
def test_ordinary_data_and_lone_outliers_pass_in_silence(layout):
    X = converted(vitals(1, 100))
    spoiled = fahrenheit(vitals(1), [*range(10), 55])
    spoiled.loc[77, "pulse"] = 1e9
    for form in X, converted(spoiled), converted(spoiled[50:60]), converted(spoiled[77:78]), X[:1]:
        assert len(to_panel(form, layout).panel) == len(form)


def test_every_estimator_warns_and_so_does_a_loaded_one(small, quick, tmp_path):
    X, hot = (
        from_long(x[["id", "t", "temp"]], "id", "t") for x in (vitals(0), fahrenheit(vitals(1)))
    )
    sk_nrsde.save(small(max_epochs=1).fit(X, [0, 1] * 15), tmp_path / "model")
    calls = [
        sk_nrsde.load(tmp_path / "model").predict,
        small(task="Regressor", max_epochs=1).fit(X, range(30)).predict,
        LinearCDETransformer(n_units=2).fit(X).transform,
        LatentSDEImputer(max_epochs=1).fit(X).transform,
        quick(max_epochs=1).fit(X).predict,
    ]
    for call in calls:
        with pytest.warns(UserWarning, match="'temp' has values near"):
            call(hot)
