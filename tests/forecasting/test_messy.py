import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table(rng):
    index = pd.date_range("2022-01-01", periods=60, freq="h")
    table = pd.DataFrame(rng.normal(size=(60, 2)).cumsum(0), index, ["a", "b"])
    table.iloc[[7, 8, 30], :] = table.iloc[20:25, 0] = np.nan
    return table


def test_a_messy_table_gives_the_same_as_a_clean_one(quick, table):
    messy = pd.concat([table, table[10:15]]).dropna(how="all").sample(frac=1, random_state=0)
    messy = messy.astype({"a": "Float64", "b": object})
    clean = quick().fit(table).predict(3)
    pd.testing.assert_frame_equal(quick().fit(messy).predict(3), clean, check_freq=False)


@pytest.mark.parametrize("name", ["sales", None])
def test_a_panel_in_a_series_gives_the_same_as_in_a_frame(quick, table, name):
    y = table.unstack().rename(name)
    X = pd.Series(np.sin(np.arange(120)), y.index, name="price")
    hours = y.index.get_level_values(-1)
    first = hours < table.index[50]
    later = hours == table.index[50]

    def answers(y, X):
        forecaster = quick().fit(y[first], X[first]).update(y[later], X[later])
        tables = (
            forecaster.predict([1, 2], X),
            forecaster.impute(y, X),
            forecaster.anomaly_scores(y, X),
            forecaster.sample_paths([1], 2, y[first], X),
        )
        return np.concatenate([np.ravel(x) for x in tables])

    np.testing.assert_array_equal(answers(y, X), answers(y.to_frame(), X.to_frame()))


def test_channels_are_matched_by_name(quick, table):
    table["b"] += 1000
    forecaster = quick().fit(table[:50]).update(table[50:][["b", "a"]])
    pd.testing.assert_frame_equal(
        forecaster.predict(2)[["a", "b"]], quick().fit(table[:50]).update(table[50:]).predict(2)
    )
    pd.testing.assert_frame_equal(
        forecaster.impute(table[["b", "a"]]), forecaster.impute(table)[["b", "a"]]
    )


def test_missing_rows_before_the_cutoff_are_time_that_has_passed(quick, table):
    forecaster = quick().fit(table)
    gap = table.reindex(pd.date_range(table.index[0], periods=65, freq="h"))
    np.testing.assert_array_equal(
        forecaster.sample_paths([1], 5, gap), forecaster.sample_paths([6], 5)
    )


@pytest.mark.repeats("latent-1-1000000000.0", "latent-1e-09-0", "observed-1000000000.0-0")
@pytest.mark.parametrize(("factor", "shift"), [(1e9, 0), (1e-9, 0), (1, 1e9)])
def test_units_do_not_matter(quick, kind, table, factor, shift):
    plain, scaled = (
        quick(kind, log_transform=False).fit(x) for x in (table, table * factor + shift)
    )
    np.testing.assert_allclose((scaled.predict(3) - shift) / factor, plain.predict(3), atol=1e-3)


def test_each_series_of_a_panel_keeps_its_own_scale(quick, rng):
    scales = 10.0 ** np.arange(-3, 4)
    paths = rng.normal(size=(7, 1, 60)).cumsum(2) * scales[:, None, None]
    assert quick().fit(paths).sample_paths(1, 500).std(0).ravel() == pytest.approx(scales, rel=0.4)


def test_a_constant_and_a_line_go_on_exactly(quick, kind, table):
    assert (quick(kind).fit(pd.Series([3.3] * 9)).predict_interval(3).to_numpy() == 3.3).all()
    forecaster = quick(kind).fit(table.assign(flat=0.1, line=2.0 * np.arange(60) + 1))
    assert (forecaster.predict(2)["flat"] == 0.1).all()
    assert forecaster.predict(2)["line"].tolist() == pytest.approx([121, 123])
    assert (forecaster.predict_var(2)[["a", "b"]] > 0.1).all(axis=None)


@pytest.mark.repeats("latent", "observed")
def test_long_horizons_stay_finite(quick, kind, rng):
    y = np.exp(0.5 * rng.standard_t(2, size=50).cumsum())
    forecaster = quick(kind, n_mc=4, step_size=1) if kind == "girsanov" else quick(kind, n_mc=4)
    assert np.isfinite(forecaster.fit(y).predict_var([1, 1500])).all(axis=None)


def test_a_positive_series_copes_with_later_zeros(quick, rng):
    y = pd.Series(100 * np.exp(0.01 * rng.normal(size=100).cumsum()))
    forecaster = quick("channels", log_transform=True).fit(y)
    assert forecaster.log_transform_.all()
    assert 0 <= forecaster.update(pd.Series(0.0, [100, 101])).predict([1]).item() < 10
    back = forecaster.update(pd.Series([y[99]] * 5, range(102, 107))).predict([1]).item()
    assert back == pytest.approx(y[99], rel=0.1)


def test_the_hidden_state_doubts_one_zero_and_believes_several(quick, rng):
    y = pd.Series(100 * np.exp(0.01 * rng.normal(size=100).cumsum()))
    forecaster = quick(log_transform=True).fit(y)
    with pytest.warns(UserWarning, match="lone value 0"):
        doubted = forecaster.update(pd.Series([0.0], [100])).predict([1]).item()
    assert doubted == pytest.approx(y[99], rel=0.03)
    assert 0 <= forecaster.update(pd.Series(0.0, [101, 102])).predict([1]).item() < 10
    back = forecaster.update(pd.Series(y[99], range(103, 108))).predict([1]).item()
    assert back == pytest.approx(y[99], rel=0.1)


def test_logs_are_for_growth_and_not_for_additive_noise(quick, rng):
    t, noise = np.arange(200), rng.normal(size=200)
    y = np.column_stack([np.exp(t / 40 + noise / 10), 5 + t + noise, noise])
    assert quick().fit(y).log_transform_.tolist() == [True, False, False]


def test_counts_stay_at_or_above_zero_unless_asked(quick, rng):
    y = rng.poisson(0.5, 100)
    assert quick().fit(y).sample_paths(5, 100).min() == 0
    assert quick(log_transform=False).fit(y).sample_paths(5, 100).min() < 0


def test_a_channel_without_values_is_named_and_stays_missing(quick, table):
    with pytest.warns(UserWarning, match="'empty'"):
        forecaster = quick().fit(table.assign(empty=np.nan))
    assert forecaster.predict(2).isna().all().tolist() == [False, False, True]
    assert np.isfinite(forecaster.score_samples(table.assign(empty=np.nan))).all()


def test_a_series_without_values_starts_from_the_training_mean(quick, rng):
    paths = 50 + rng.normal(size=(20, 2, 20))
    paths[0], paths[1, 0] = np.nan, np.nan
    forecaster = quick().fit(paths)
    with pytest.warns(UserWarning, match="1 series have no value"):
        assert forecaster.predict(paths[:2]) == pytest.approx(50, abs=4)
    assert forecaster.impute(paths)[:2, 0] == pytest.approx(50, abs=4)


def test_a_step_of_an_array_is_a_column_however_sparse_it_is(quick):
    line = np.where(np.arange(41) % 4, np.nan, np.arange(41.0) - 5)[None, None]
    assert quick(horizon=3).fit(line).predict(line).ravel() == pytest.approx([36, 37, 38])


def test_a_stray_date_does_not_exhaust_the_memory(quick, table):
    stray = table.rename({table.index[0]: pd.Timestamp("1900-01-01")})
    assert np.abs(quick().fit(stray).predict([1]) - table.iloc[-1]).max(axis=None) < 3


def test_a_code_for_a_missing_value_is_pointed_out(quick, table):
    table.iloc[40, 1] = -9999
    with pytest.warns(UserWarning, match="'b' has the lone value -9999"):
        quick().fit(table)


@pytest.mark.parametrize("written", [lambda x: x, lambda x: x.date], ids=["offset", "dates"])
def test_a_series_on_the_fifteenth_of_each_month_goes_on_there(quick, table, written):
    index = pd.date_range("2020-01-15", periods=len(table), freq=pd.DateOffset(months=1))
    forecast = quick().fit(table.set_axis(written(index))).predict([1, 2])
    assert list(forecast.index) == list(pd.to_datetime(["2025-01-15", "2025-02-15"]))


def test_a_channel_that_ends_before_the_season_is_learned_is_still_forecast(quick, kind, rng):
    t = np.arange(96)
    y = pd.DataFrame({"seasonal": 5 * np.sin(t * np.pi / 6), "early": np.where(t < 9, 50, np.nan)})
    forecast = quick(kind, sp=12).fit(y + rng.normal(0, 0.1, y.shape)).predict([1])
    assert forecast["early"].item() == pytest.approx(50, abs=10)
