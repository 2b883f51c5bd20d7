import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sk_nrsde._data.convert import to_panel
from sk_nrsde._data.lattice import filled, interpolated, lattice_step
from sk_nrsde._data.scaling import Scaler


@pytest.fixture
def gappy(rng):
    """(series, channels, 21), with both ends in place."""
    X = rng.normal(size=(30, 2, 21))
    X[..., 1:-1][rng.random((30, 2, 19)) < 0.5] = np.nan
    return X


def by_pandas(X):
    return np.array([pd.DataFrame(x.T).interpolate(limit_direction="both").T for x in X])


def test_only_times_with_holes_in_a_grid_have_a_lattice(gappy, rng):
    def step(X):
        return lattice_step(to_panel(X).panel)

    assert step([pd.DataFrame(x.T, index=2.5 * np.arange(21)) for x in gappy]) == 2.5
    assert step(by_pandas(gappy)) is None
    assert step([pd.Series(x[0], np.sort(rng.random(21))) for x in gappy]) is None
    assert step([pd.Series([1.0, 2, 3], [0, 1, 1000])]) is None
    assert step(gappy[..., :1]) is None


def test_interpolation_holds_the_ends_and_stays_within_a_series():
    nan = np.nan
    X = np.array([[[nan, 1, nan, 5, nan], [0, 0, 0, 0, 0]], [[nan] * 5, [9, nan, 7, 7, 7]]])
    values = interpolated(to_panel(X).panel)
    assert_allclose(values[:, 0], [1, 1, 3, 5, 5, nan, nan, nan, nan])


def test_filling_restores_the_lost_rows_on_straight_lines(gappy):
    panel = to_panel(gappy).panel
    scaler = Scaler.fit(panel)
    whole = filled(scaler.transform(panel), 1 / 20)
    expected = scaler.transform(to_panel(by_pandas(gappy)).panel)
    assert_allclose(whole.times, expected.times, atol=1e-12)
    assert_allclose(whole.values, expected.values, atol=1e-12)


def test_a_series_far_longer_than_those_in_training_gets_few_new_rows():
    assert filled(to_panel([pd.Series([0.0, 1], [0, 1e9])]).panel, 0.1).lengths.tolist() == [11]


def test_random_gaps_give_the_prediction_of_the_filled_series(small, gappy):
    classifier = small(intensity=False).fit(gappy, np.arange(30) % 2)
    expected = classifier.predict_proba(by_pandas(gappy))
    assert_allclose(classifier.predict_proba(gappy), expected, atol=1e-5)


def test_a_running_prediction_on_a_lattice_is_that_of_the_prefix(small, gappy):
    classifier = small().fit(gappy, np.arange(30) % 2)
    path = classifier.predict_proba_path(gappy[:1])
    prefixes = [gappy[0, :, : int(t) + 1] for t in path.index.get_level_values(-1)]
    assert_allclose(path, classifier.predict_proba(prefixes), atol=1e-5)
