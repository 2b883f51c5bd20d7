import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from sk_nrsde import LinearCDETransformer, from_long


@pytest.fixture
def transformer():
    return LinearCDETransformer(n_units=100, random_state=0)


def test_a_pipeline_learns_series_with_gaps(transformer, waves, rng):
    X, y = waves(n=80, length=40)
    X[rng.random(X.shape) < 0.5] = np.nan
    pipeline = make_pipeline(transformer, StandardScaler(), RidgeClassifierCV())
    assert pipeline.fit(X[:30], y[:30]).score(X[30:], y[30:]) > 0.95


def test_the_table_has_the_ids_and_names_of_its_input(transformer, ward):
    rows = ward().drop(columns="died")
    rows.loc[rows["bed"] == 5, "age"] = np.nan
    table = transformer.fit_transform(X := from_long(rows, "bed", "at", static=["age", "unit"]))
    assert table.index.equals(X.index)
    assert table.columns.is_unique
    assert table.notna().all(axis=None)
    stays = rows.groupby("bed")
    assert table["pulse__value_max"].corr(stays["pulse"].max()) == pytest.approx(1)
    assert_allclose(np.expm1(table["lactate__count_overall"]), stays["lactate"].count())
    assert table["age_missing__static"].idxmax() == 5
    assert ((table["unit_cardiac__static"] > 0) == (stays["unit"].first() == "cardiac")).all()


def test_units_order_and_other_series_do_not_matter(transformer, messy):
    X = messy[0]
    expected = transformer.fit_transform(X)
    assert_allclose(transformer.transform(X[::-1][:5]), expected[::-1][:5], rtol=0, atol=1e-12)
    moved = [(1e6 * x + 3).set_axis(60 * x.index + 7) for x in X]
    assert_allclose(transformer.fit_transform(moved), expected, atol=1e-6)


def test_an_array_gives_an_array_unless_set_output_says_otherwise(transformer, waves):
    X, _ = waves()
    plain = transformer.fit_transform(X)
    assert isinstance(plain, np.ndarray)
    expected = pd.DataFrame(plain, columns=transformer.get_feature_names_out())
    pd.testing.assert_frame_equal(
        transformer.set_output(transform="pandas").fit_transform(X), expected
    )


@pytest.mark.parametrize(
    "check",
    [
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
    ],
)
def test_sklearns_checks_of_names_and_output(transformer, check):
    getattr(estimator_checks, check)("LinearCDETransformer", transformer)


def test_bad_input_is_refused_and_leaves_the_fit(transformer, waves, monkeypatch):
    X, _ = waves()
    expected = transformer.fit_transform(X / 1e300)
    with pytest.warns(UserWarning, match="far outside"), np.errstate(all="ignore"):
        assert np.isfinite(transformer.transform(X * 1e300)).all()
    with pytest.raises(ValueError, match="X has 1 channels, but LinearCDETransformer"):
        transformer.transform(X[:, :1])
    with pytest.raises(ValueError, match="'n_units' parameter"):
        transformer.set_params(n_units=0).fit(X)
    assert_allclose(transformer.transform(X / 1e300), expected)
    monkeypatch.setenv("SK_NRSDE_MEMORY_LIMIT_GB", "0.00001")
    with pytest.raises(ValueError, match="A table of 24 series"):
        transformer.transform(X)
