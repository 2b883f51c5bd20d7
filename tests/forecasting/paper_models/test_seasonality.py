import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from sk_nrsde._data.history import read_table
from sk_nrsde._forecasting.encoding.grid import Grid
from sk_nrsde._forecasting.encoding.periods import find_harmonics
from sk_nrsde._forecasting.paper_models.seasonality import Season

T = np.arange(1000)


def grid_of(y):
    return Grid.lay_out(read_table([y], "y", "test")[0], 1.0, 1.0)


def periods_of(y):
    grid = grid_of(y)
    return find_harmonics(grid, grid.y[:, 0], None).periods


@pytest.mark.parametrize(
    ("signal", "periods"),
    [
        (2 * np.sin(2 * np.pi * T / 17.3) + T / 10, [17.3]),
        (5.0 * (T % 7 == 3), [7]),
        (6 * np.sin(2 * np.pi * T / 24).clip(min=0), [24]),
        (3 * np.sin(2 * np.pi * T / 5) + 9 * np.sin(2 * np.pi * T / 73), [5, 73]),
    ],
)
def test_periods_are_found_through_noise_and_gaps(rng, signal, periods):
    y = np.where(rng.random(1000) < 0.1, np.nan, signal + rng.normal(size=1000))
    assert sorted(periods_of(y)) == pytest.approx(periods, rel=0.01)


@pytest.mark.parametrize("period", [7, 24, 30])
def test_a_strong_wave_is_not_taken_for_a_multiple_of_its_period(rng, period):
    for length in rng.integers(5 * period, 33 * period, 20):
        y = 30 * np.sin(2 * np.pi * T[:length] / period) + rng.normal(size=length)
        assert periods_of(y)[0] == pytest.approx(period, rel=0.02)


@pytest.mark.parametrize("memory", [0, 0.8, 1])
@pytest.mark.parametrize("length", [40, 500])
def test_noise_seldom_has_a_season(rng, memory, length):
    found = [periods_of(lfilter([1], [1, -memory], rng.normal(size=length))) for _ in range(40)]
    assert sum(map(bool, found)) <= 2


def test_the_pattern_at_a_time_comes_from_earlier_values_alone(rng):
    y = (np.sin(2 * np.pi * T / 10) + 0.1 * rng.normal(size=1000))[:200]
    season, altered = Season.fit(grid_of(y), 0, y, None), np.where(T[:200] >= 150, 9, y)
    first, second = (season.offsets(grid_of(x), x) for x in (y, altered))
    np.testing.assert_array_equal(first[:151], second[:151])
    assert np.std(first[50:] - np.sin(2 * np.pi * T[50:200] / 10)) < 0.05  # Half of the noise.


def test_each_series_has_its_own_phase_and_amplitude(quick, rng):
    clean = rng.uniform(2, 4, (6, 1, 1)) * np.sin(2 * np.pi * (T[:70] / 8 + rng.random((6, 1, 1))))
    paths = (clean + 0.1 * rng.normal(size=clean.shape))[..., :60]
    forecaster = quick().fit(paths[:4])
    assert forecaster.predict(paths[4:]) == pytest.approx(clean[4:, :, 60:], abs=0.5)
    assert np.abs(np.fft.rfft(forecaster.sample(1, 64)[0, 0]))[1:].argmax() + 1 == 8


def test_sp_sets_or_removes_the_season(quick, rng):
    y = pd.Series(np.tile([0, 5, 1.0], 2) + 0.01 * rng.normal(size=6))
    assert quick(sp=3).fit(y).sp_ == [(3,)]
    assert quick(sp=None).fit(np.tile(y, 10)).sp_ == quick(sp=1).fit(np.tile(y, 10)).sp_ == [()]
