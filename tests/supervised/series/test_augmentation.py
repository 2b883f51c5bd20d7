import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sk_nrsde._data import stored
from sk_nrsde._data.convert import to_panel
from sk_nrsde._supervised.series.augmentation import distorted


def test_a_variant_keeps_the_times_the_gaps_and_the_other_channels(messy, rng):
    panel = to_panel(messy[0]).panel
    variant = distorted(panel, 1, rng)
    assert_array_equal(variant.times, panel.times)
    assert_array_equal(np.isnan(variant.values), np.isnan(panel.values))
    assert_array_equal(variant.values[:, 1], panel.values[:, 1])
    assert np.nanmean(variant.values[:, 0] != panel.values[:, 0]) > 0.9


def test_a_variant_plays_all_channels_forward_at_one_speed_and_scales_each(rng):
    ramp = np.linspace(1, 2, 50)
    panel = to_panel(np.tile([ramp, ramp, np.ones(50)], (2000, 1, 1))).panel
    first, second, level = distorted(panel, 3, rng).values.T.reshape(3, 2000, 50)
    assert (np.diff(first) >= 0).all()
    assert_allclose(np.ptp(first / second, axis=1), 0, atol=1e-12)
    assert_allclose(np.ptp(level, axis=1), 0, atol=1e-12)
    assert np.log(level).std() == pytest.approx(0.15, abs=0.01)
    assert_allclose(np.log(first).mean(axis=0), np.log(ramp), atol=0.03)


def test_variants_teach_that_a_small_difference_in_size_is_chance(small, rng):
    def waves(n, larger):
        y, angle = np.arange(n) % 2, np.linspace(0, 12, 40) + 7 * rng.random((n, 1))
        shape = np.sin(angle) + 0.1 * y[:, None] * np.sin(2 * angle)
        return shape * np.where(y == larger, 1.2, 1)[:, None], y

    train, test = waves(32, larger=0), waves(200, larger=1)
    plain, varied = (small(augment=x, max_epochs=200).fit(*train) for x in (False, True))
    assert varied.score(*test) > plain.score(*test) + 0.2


def test_auto_augments_only_small_sets_of_whole_series_without_a_shape(small, waves):
    def augments(X, y, **params):
        fits = (small(augment=x, max_epochs=2, **params).fit(X, y) for x in ("auto", True, False))
        auto, on, off = (fit.predict_proba(X[:4]) for fit in fits)
        assert not np.array_equal(on, off)
        assert np.array_equal(auto, on) or np.array_equal(auto, off)
        return np.array_equal(auto, on)

    X, y = waves(n=96)
    assert augments(X, y)
    assert not augments(*waves(n=601, length=5))
    assert not augments(X[0] + 0.01 * X, y)
    assert not augments(X, y, interpolation="rectilinear", train_on_prefixes=True)


def test_series_in_a_file_can_be_augmented(small, waves, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "_MOST_LOADED_VALUES", 10)
    X, y = waves(n=60)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert small(augment=True, max_epochs=30).fit(mapped, y).score(*waves(seed=1)) > 0.9


def test_variants_beyond_the_memory_limit_are_refused(small, waves, monkeypatch):
    monkeypatch.setenv("SK_NRSDE_MEMORY_LIMIT_GB", "0.001")
    small(augment=False).fit(*waves())
    with pytest.raises(ValueError, match=r"50 variants of each of 24 series.*augment=False"):
        small(max_epochs="auto", field_input="lags").fit(*waves())
