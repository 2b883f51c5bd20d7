import numpy as np
import pandas as pd
import pytest

from sk_nrsde._data.time.clock import Clock, typical_step


@pytest.mark.parametrize(
    "index",
    [
        *(
            pd.date_range("2020-01-01 09:30", periods=30, freq=x)
            for x in ("MS", "ME", "QS", "B", "W", "h")
        ),
        pd.date_range("2020-01-15", periods=30, freq=pd.DateOffset(months=1)),
        pd.date_range("2020-03-15", periods=30, freq="D", tz="Europe/Berlin"),
        pd.date_range("2020-03-30", periods=60, freq="h", tz="Europe/Berlin"),
        pd.date_range("2020-01-01", periods=30, freq="ms"),
        pd.timedelta_range(0, periods=30, freq="5min"),
    ],
    ids=lambda x: x.freqstr,
)
def test_a_regular_index_has_equal_steps_and_its_frequency_is_found_despite_gaps(index):
    clock = Clock.fit(index.delete([4, 9, 10]))
    gaps = np.diff(clock.read(index))
    assert gaps == pytest.approx(gaps[0])
    assert index[-2] + clock.frequency(gaps[0]) == index[-1]


@pytest.mark.parametrize(("start", "odd"), [("2020-03-28", [2]), ("2020-10-24", [0.5, 0.5])])
def test_hours_are_those_of_the_local_clock_when_it_changes(start, odd):
    index = pd.date_range(start, periods=60, freq="h", tz="Europe/Berlin")
    clock = Clock.fit(index.delete([4, 9, 10]))
    hours = np.diff(clock.read(index)) / 3600
    assert hours[hours != 1].tolist() == odd
    assert index[-2] + clock.frequency(3600) == index[-1]


def test_large_integer_times_keep_their_precision():
    index = pd.Index(1_700_000_000 * 10**9 + np.arange(3))
    assert Clock.fit(index).read(index).tolist() == [0, 1, 2]


def test_a_weekend_falls_between_friday_and_monday():
    clock = Clock.fit(pd.bdate_range("2024-01-01", periods=20))
    assert clock.read(pd.date_range("2024-01-05", periods=4)) == pytest.approx(
        [4, 13 / 3, 14 / 3, 5]
    )


def test_the_typical_step_is_that_of_a_grid_with_most_of_its_points_missing(rng):
    assert typical_step(0.5 * rng.geometric(0.3, 500)) == (0.5, True)
    assert not typical_step(rng.exponential(size=500))[1]
