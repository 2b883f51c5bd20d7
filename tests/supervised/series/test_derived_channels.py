import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sk_nrsde._data.convert import to_panel
from sk_nrsde._data.scaling import Scaler
from sk_nrsde._supervised.series import rules
from sk_nrsde._supervised.series.derived_channels import DerivedChannels
from sk_nrsde._supervised.series.shared_shapes import SharedShape

NONE = np.empty(0, dtype=np.int64)


def shared_shape(*arguments):
    shape = SharedShape.measure(*arguments)
    return shape if shape and rules.shared_shape(shape) else None


def standardized(X):
    panel = to_panel(X).panel
    return Scaler.fit(panel).transform(panel)


def spectra(rng, n=40):
    """One large shape, with a small bump whose height tells the class."""
    place, y = np.linspace(0, 1, 60), np.arange(n) % 2
    shape = np.sin(9 * place) + np.cos(23 * place)
    bump = 0.006 * y[:, None] * np.exp(-(((place - 0.4) / 0.05) ** 2))
    return shape + bump + 0.001 * rng.normal(size=(n, 60)), y


def test_sizes_of_change_skip_gaps_and_start_anew_in_each_series():
    X = np.array([[[1, np.nan, 4, 2], [0, 0, 0, 0]], [[np.nan, 9, 7, np.nan], [0, 5, 5, 1]]])
    panel = to_panel(X).panel
    added = DerivedChannels(NONE, np.arange(2), ()).added_to(panel, ~np.isnan(panel.values))
    assert_array_equal(added.values[:, 2], [0, np.nan, 1.5, 2, np.nan, 0, 2, np.nan])
    assert_array_equal(added.values[:, 3], [0, 0, 0, 0, 0, 5, 0, 4])


def test_counts_look_random_only_if_all_series_share_a_rate(rng):
    X, draws = rng.normal(size=(60, 2, 80)), rng.random((60, 2, 80))
    X[::3, :, 30:] = np.nan
    for rates, is_random in [(0.5, True), (rng.uniform(0.1, 0.9, (60, 1, 1)), False)]:
        panel = to_panel(np.where(draws < rates, np.nan, X)).panel
        assert rules.random_counts(panel, np.arange(2)) is is_random


def test_a_departure_is_the_standardised_distance_from_the_mean_at_that_time(rng):
    X = spectra(rng)[0]
    X[:, 1:][rng.random((40, 59)) < 0.3] = np.nan
    panel, own = standardized(X), (X - np.nanmean(X, axis=0))[~np.isnan(X)]
    deviation = np.sqrt(own @ own / (len(own) - 60))
    assert_allclose(shared_shape(panel, 0).departure(panel), own / deviation, atol=1e-8)


def test_series_that_lost_their_first_rows_are_put_in_their_place(rng):
    X = spectra(rng, 100)[0]
    X[1:][rng.random((99, 60)) < 0.5] = np.nan
    panel, own = standardized(X), (X - np.nanmean(X, axis=0))[~np.isnan(X)]
    deviation = np.sqrt(own @ own / (len(own) - 60))
    assert shared_shape(panel, 0) is None
    assert_allclose(shared_shape(panel, 0, 1 / 59).departure(panel), own / deviation, atol=1e-8)


def test_series_that_differ_or_are_identical_or_share_no_times_have_no_shape(rng):
    X = spectra(rng)[0]
    apart = [pd.Series(x, np.arange(60) + rng.random(60) / 2) for x in X]
    for series in (rng.normal(size=X.shape), np.tile(X[0], (40, 1)), apart, X[:3]):
        assert shared_shape(standardized(series), 0) is None


@pytest.mark.repeats
@pytest.mark.parametrize("family", ["cde", "lnsde", "gru-ode"])
def test_the_gate_does_not_drown_small_differences(small, rng, family):
    classifier = small(family, max_epochs=60, p=0.2).fit(*spectra(rng))
    assert classifier.score(*spectra(rng, 100)) > 0.9


def test_roughness_finer_than_a_step_is_seen(small, rng):
    def buzzing(n):
        y = np.arange(n) % 2
        return 0.5 * y[:, None] * (-1) ** np.arange(201) + rng.normal(size=(n, 1)), y

    classifier = small(max_steps=10, max_epochs=40).fit(*buzzing(40))
    assert classifier.score(*buzzing(100)) > 0.95


def test_only_a_channel_with_heavy_tails_is_compressed(rng):
    X = rng.normal(size=(50, 2, 20))
    X[0, 1, 0] = 1e6
    panel = to_panel(X).panel
    heavy = [n for n, channel in enumerate(panel.values.T) if rules.heavy_tails(channel)]
    plain, compressed = (Scaler.fit(panel, x).transform(panel).values for x in ([], heavy))
    assert_array_equal(plain[:, 0], compressed[:, 0])
    assert plain[1:, 1].std() < 1e-4 < 0.7 < compressed[1:, 1].std()
    assert_array_equal(compressed[:, 1].argsort(), panel.values[:, 1].argsort())


def test_one_wild_value_in_training_does_not_hide_the_rest(small, waves):
    X, y = waves(channels=1, n=40)
    X[3, 0, 5] = 1e7
    assert small(max_epochs=40).fit(X, y).score(*waves(channels=1, seed=1)) > 0.9
