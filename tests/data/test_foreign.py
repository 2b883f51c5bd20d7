"""Other libraries' tables, and pandas' other dtypes, against plain pandas."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from sk_nrsde import ITDSampler, LatentSDEImputer, LinearCDETransformer, from_long

CHANNELS = ["pulse", "temp", "urea"]
TABLES = {
    "polars": pl.from_pandas,
    "polars, lazy": lambda x: pl.from_pandas(x).lazy(),
    "Arrow": lambda x: pa.Table.from_pandas(x, preserve_index=False),
    "Arrow batch": lambda x: pa.RecordBatch.from_pandas(x, preserve_index=False),
    "pandas with Arrow": lambda x: x.convert_dtypes(dtype_backend="pyarrow"),
    "pandas, nullable": lambda x: x.convert_dtypes(),
}
FOREIGN = list(TABLES)[:4]


def random_panel(seed):
    """(series, channels, time) with gaps. Each series has a value at its first time."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.integers(4, 9), 3, rng.integers(3, 9))).round(3)
    X[:, 1:][rng.random(X[:, 1:].shape) < rng.random() / 2] = np.nan
    X[:, :, 1:][
        np.broadcast_to(rng.random((len(X), 1, X.shape[2] - 1)) < 0.2, X[:, :, 1:].shape)
    ] = np.nan
    X[0, :, 0] = 1.5
    return X


def forms(X, times, rng):
    """One panel, in every form that can hold those `times`."""
    frames = [pd.DataFrame(x.T, pd.Index(times, name="t"), CHANNELS) for x in X]
    panel = pd.concat(frames, keys=[f"s{n}" for n in range(len(X))], names=["id"])
    wide = panel.reset_index().sample(frac=1, random_state=rng)[
        ["urea", "t", "pulse", "id", "temp"]
    ]
    listed = wide.melt(["id", "t"]).dropna()
    cube = xr.DataArray(X, {"channel": CHANNELS, "t": times}, ["id", "channel", "t"])
    found = {
        "frames": frames,
        "nested": pd.DataFrame([{name: x[name].dropna() for name in CHANNELS} for x in frames]),
        "multi-index": panel,
        "through a CSV": from_long(pd.read_csv(io.StringIO(wide.to_csv(index=False))), "id", "t"),
        "DataArray": cube,
        "DataArray, turned": cube.transpose("t", "id", "channel").isel(channel=[2, 0, 1]),
        "Dataset": cube.to_dataset("channel"),
        "list of DataArrays": list(cube.drop_vars("id", errors="ignore")),
    }
    for name, convert in {"pandas": lambda x: x, **TABLES}.items():
        found[f"wide, {name}"] = from_long(convert(wide), "id", "t")
        found[f"listed, {name}"] = from_long(convert(listed), "id", "t", "variable", "value")
        if name not in FOREIGN:
            found[f"frames, {name}"] = [convert(x.reset_index()).set_index("t") for x in frames]
            found[f"multi-index, {name}"] = convert(panel.reset_index()).set_index(["id", "t"])
        elif times.dtype.kind == "M":
            found[f"frames, {name}"] = [convert(x.reset_index().iloc[:, ::-1]) for x in frames]
            found[f"panel, {name}"] = convert(panel.reset_index())
        else:
            found[f"frames, {name}"] = [convert(x.iloc[:, ::-1]) for x in frames]
    if times.dtype.kind == "M":
        return found
    cells = {name: X[:, n].tolist() for n, name in enumerate(CHANNELS)}
    records = [x.to_records(index=False) for x in frames]
    return found | {"array": X, "arrays": list(X), "records": records, "lists": pl.DataFrame(cells)}


@pytest.mark.repeats
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.filterwarnings("error")
def test_one_panel_in_every_form_gets_one_prediction(small, seed):
    X, rng = random_panel(seed), np.random.default_rng(seed)
    zone = [None, "Europe/Berlin"][seed == 3]
    hours = pd.date_range("2024-03-31", periods=X.shape[2], freq="h", tz=zone)
    found = forms(X, hours if seed % 2 else pd.RangeIndex(X.shape[2]), rng)
    fitted = small(max_epochs=2).fit(found["frames"], np.arange(len(X)) % 2)
    expected = fitted.predict_proba(found["frames"])
    assert np.ptp(expected[:, 0]) > 1e-3
    for name, form in found.items():
        assert_allclose(fitted.predict_proba(form), expected, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("library", TABLES)
def test_a_long_table_gives_the_frame_of_plain_pandas(ward, library):
    table = ward().assign(
        bed=lambda x: x["bed"] + 2**60, kind=lambda x: pd.Categorical(x["died"].map(str))
    )
    names = {"id": "bed", "time": "at", "static": ["age", "unit", "kind"], "target": "died"}
    with_a_blank_row = table.astype({"bed": "Int64"}).reindex([-1, *table.index])
    (X, y), (expected, labels) = (
        from_long(x, **names) for x in (TABLES[library](with_a_blank_row), table)
    )
    assert X.equals(expected)
    pd.testing.assert_series_equal(y, labels)


@pytest.mark.parametrize("library", TABLES)
def test_targets_and_weights(small, waves, library):
    X, labels = waves()
    table = pd.DataFrame(
        {"label": labels, "a": X[:, 0, 0], "b": X[:, 1, 0], "w": 1 + np.arange(24)}
    )
    results = []
    for convert in (lambda x: x), TABLES[library]:
        y, numbers, weights = (convert(table[x]) for x in (["label"], ["a", "b"], ["w"]))
        classifier, regressor = small().fit(X, y, weights), small(task="Regressor").fit(X, numbers)
        scores = classifier.score(X, y, weights), regressor.score(X, convert(table[["b", "a"]]))
        results.append([classifier.predict_proba(X), regressor.predict(X)[["a", "b"]], scores])
    for found, expected in zip(*results, strict=True):
        assert_array_equal(found, expected)


def test_targets_in_a_data_array(small, waves):
    X, targets = waves()[0], xr.DataArray(waves()[0][..., 0], dims=["series", "target"])
    found, expected = (small(task="Regressor").fit(X, y) for y in (targets, targets.to_numpy()))
    assert_array_equal(found.predict(X), expected.predict(X))


def test_a_column_without_an_index_goes_by_position(small, ward):
    X, y = from_long(
        ward().assign(bed=lambda x: x["bed"] // 5), "bed", "at", static="unit", target="died"
    )
    X, y = X[::-1], y[::-1]
    for labels in pl.Series(y.tolist()), pa.chunked_array([y.tolist()]):
        assert_array_equal(
            small().fit(X, labels).predict_proba(X), small().fit(X, y).predict_proba(X)
        )


@pytest.mark.parametrize("library", TABLES)
def test_a_table_of_targets_is_aligned_by_its_column_of_ids(ward, library):
    table = ward()[["bed", "at", "pulse", "died"]]
    outcomes = TABLES[library](table[["bed", "died"]].drop_duplicates()[::-1])
    y = from_long(table.drop(columns="died"), "bed", "at", target=outcomes)[1]
    pd.testing.assert_frame_equal(y, table.groupby("bed")[["died"]].first())


@pytest.mark.repeats("ids0-Arrow", "ids1-polars", "ids1-pandas, nullable")
@pytest.mark.parametrize("library", TABLES)
@pytest.mark.parametrize("ids", [["a"], ["a", "b"]])
def test_a_forecaster_with_exogenous_data(quick, rng, library, ids):
    index = pd.MultiIndex.from_product(
        [ids, pd.date_range("2024-01-01", periods=24)], names=["id", "t"]
    )
    table = pd.DataFrame(
        {"price": rng.integers(1, 9, len(index)), "v": rng.normal(size=len(index))}, index
    )
    keys, day = ["id", "t"][-len(ids) :], index.get_level_values("t").day
    table, results = table.reset_index(), []
    for convert, is_indexed in ((lambda x: x), True), (TABLES[library], library not in FOREIGN):

        def part(days, column, convert=convert, is_indexed=is_indexed):
            rows = convert(table.loc[day.isin(days), [*keys, column]])
            return rows.set_index(keys) if is_indexed else rows

        forecaster = quick(max_epochs=1).fit(part(range(21), "v"), part(range(21), "price"))
        forecaster.update(part([21, 22], "v"), part([21, 22], "price"))
        forecast = forecaster.predict([1, 2], part([23, 24], "price"))
        results.append([forecast, forecaster.score(part([23, 24], "v"), part([23, 24], "price"))])
    pd.testing.assert_frame_equal(results[0][0], results[1][0], check_exact=True)
    assert results[0][1] == results[1][1]


def test_rows_without_times_go_on_after_the_cutoff(quick, rng):
    y, X = pd.Series(rng.normal(size=24), name="v"), pd.DataFrame({"price": rng.random(24)})
    forecasts = []
    for convert in (lambda x: x), pl.from_pandas:
        forecaster = quick(max_epochs=1).fit(convert(y[:20]), convert(X[:20]))
        forecaster.update(convert(y[20:22]), convert(X[20:22]))
        forecasts.append(forecaster.predict([1, 2], convert(X[22:])))
    pd.testing.assert_series_equal(*forecasts)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": [1, 2, 1, 2]}, r"\['id'\] are ids or values"),
        ({"sent": "t"}, "several columns of times"),
    ],
)
def test_a_table_that_does_not_say_what_its_columns_are_is_refused(quick, columns, message):
    table = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=2).repeat(2), "v": 0.5})
    table = table.assign(**{k: table[x] if isinstance(x, str) else x for k, x in columns.items()})
    with pytest.raises(ValueError, match=message):
        quick().fit(pl.from_pandas(table))


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        (None, "do not say which is time"),
        (("a", "time", "b"), "do not say which holds the channels"),
    ],
)
def test_unnamed_dimensions_are_refused(small, quick, waves, dims, message):
    X, y = waves()
    for fit in (lambda x: small().fit(x, y)), quick().fit, LinearCDETransformer().fit:
        with pytest.raises(ValueError, match=message):
            fit(xr.DataArray(X, dims=dims))


def test_a_forecaster_reads_dimensions_by_name(quick, rng):
    X = rng.normal(size=(3, 2, 12))
    cube = xr.DataArray(X, dims=["series", "channel", "time"]).transpose(
        "time", "channel", "series"
    )
    assert_array_equal(quick().fit(cube).predict(cube), quick().fit(X).predict(X))
    assert_array_equal(
        quick().fit(cube[..., 0].T).predict([1, 2]), quick().fit(X[0].T).predict([1, 2])
    )


def test_the_imputer_returns_the_form_that_it_got():
    X, times = random_panel(1), pd.date_range("2024-01-01", periods=random_panel(1).shape[2])
    found = forms(X, times, np.random.default_rng(0))
    imputer = LatentSDEImputer(max_epochs=1, random_state=0).fit(found["frames"])
    expected = np.stack([x.T for x in imputer.transform(found["frames"])])
    turned = imputer.transform(found["DataArray, turned"])
    assert turned.dims == found["DataArray, turned"].dims
    assert_allclose(turned.sel(channel=CHANNELS).transpose("id", "channel", "t"), expected)
    assert_allclose(
        imputer.transform(found["Dataset"]).to_dataarray().transpose("id", ...), expected
    )
    assert_allclose(
        [x[CHANNELS].to_numpy().T for x in imputer.transform(found["frames, polars"])], expected
    )
    assert_allclose(imputer.transform(found["panel, Arrow"])["urea"], expected[:, 2].ravel())


def test_the_sampler_matches_conditions_by_name(rng):
    given = pd.DataFrame(rng.normal(size=(30, 2)), columns=["a", "b"])
    sampler = ITDSampler(max_epochs=1, random_state=0).fit(given[["a"]], condition=given)
    swapped = pa.Table.from_pandas(given[["b", "a"]])
    assert_array_equal(sampler.sample(condition=swapped), sampler.sample(condition=given))
    with pytest.raises(ValueError, match=r"\('a', 'c'\).*\('a', 'b'\)"):
        sampler.sample(condition=given.rename(columns={"b": "c"}))
