"""Calendars that are found from the times alone."""

import numpy as np
import pandas as pd
import pytest
from pandas import offsets

from sk_nrsde._data.time.clock import Clock

OFFSETS = {
    "six days": offsets.CustomBusinessDay(weekmask="1111110"),
    "Sunday to Thursday": offsets.CustomBusinessDay(weekmask="1111001"),
    "three days": offsets.CustomBusinessDay(weekmask="1010100"),
    "four days": offsets.CustomBusinessDay(weekmask="1111000"),
    "shop hours": offsets.CustomBusinessHour(weekmask="1111110", start="08:30", end="11:30"),
    **{x: x for x in ("bh", "BME", "BMS", "BQE", "SMS", "SME")},
}
DAYS, HALF_HOURS = pd.date_range("2019", "2024"), pd.date_range("2024", "2024-02", freq="30min")
CALENDARS = {name: pd.date_range("2019", periods=60, freq=x) for name, x in OFFSETS.items()} | {
    "the 5th and the 20th": DAYS[DAYS.day.isin([5, 20])],
    "the 30th": DAYS[DAYS.day == np.minimum(30, DAYS.days_in_month)],
    "mornings": HALF_HOURS[HALF_HOURS.hour.isin([9, 10])],
}


@pytest.mark.parametrize("zone", [None, "America/New_York"])
@pytest.mark.parametrize("name", CALENDARS)
def test_forecasts_are_labelled_on_the_calendar(quick, rng, name, zone):
    times = pd.DatetimeIndex(list(CALENDARS[name][:60])).tz_localize(zone)
    y = pd.Series(rng.normal(size=48).cumsum(), times[:48]).drop(times[20])
    model = quick(max_epochs=1).fit(y)
    assert model.predict(range(1, 13)).index.tolist() == times[48:].tolist()
    clock = model._reader.clock
    np.testing.assert_allclose(np.diff(clock.read(times)), model.step_)
    assert clock.labels(clock.read(times)).tolist() == times.tz_localize(None).tolist()


def test_random_gaps_make_no_calendar(rng):
    for _ in range(50):
        days = DAYS[:60][rng.random(60) < 0.75]
        assert Clock.fit(days).unit == "days"
    assert Clock.fit(pd.to_datetime(rng.uniform(0, 3e6, 500), unit="s")).unit == "seconds"


def test_a_working_week_is_a_season(quick, rng):
    days = pd.DatetimeIndex(list(pd.date_range("2023", periods=126, freq=OFFSETS["six days"])))
    y = pd.Series(5.0 * (days.day_of_week == 5) + rng.normal(0, 0.3, 126), days)
    model = quick().fit(y[:120])
    assert model.sp_ == [(6,)]
    assert model.predict(range(1, 7)).idxmax().day_name() == "Saturday"


@pytest.mark.repeats
@pytest.mark.parametrize("start", ["2024-03-03", "2024-09-29"])
@pytest.mark.parametrize("cutoff", [27, 30])
def test_a_season_follows_local_time_across_a_change_of_the_clocks(quick, rng, start, cutoff):
    hours = pd.date_range(start, periods=33 * 24, freq="h", tz="Europe/Berlin")
    y = pd.Series(10 + 8.0 * (hours.hour == 8) + rng.normal(0, 0.3, len(hours)), list(hours))
    found = quick().fit(y[: 24 * cutoff]).predict(range(1, 24 * (33 - cutoff) + 1))
    assert found.index.tolist() == hours[24 * cutoff :].tolist()
    assert found[-24:].idxmax().hour == 8
    assert (np.diff(Clock.fit(hours).read(hours)) > 0).all()


@pytest.mark.parametrize("family", ["latent", "observed"])
@pytest.mark.parametrize(("freq", "period", "length"), [("MS", 12, 70), ("D", 365.2425, 1200)])
def test_a_period_snaps_to_the_calendar(quick, rng, family, freq, period, length):
    wave = 10 * np.sin(2 * np.pi * np.arange(length) / (1.002 * period))
    y = pd.Series(
        wave + rng.normal(0, 0.2, length), pd.date_range("2001", periods=length, freq=freq)
    )
    assert quick(family, max_epochs=1).fit(y).sp_[0][0] == pytest.approx(period)


@pytest.mark.parametrize("seed", range(4))
def test_a_yearly_season_is_not_named_by_a_multiple(quick, seed):
    months = np.arange(120)
    noise = np.random.default_rng(seed).normal(size=120)
    values = 100 + months / 2 + 10 * np.sin(2 * np.pi * months / 12) + noise
    y = pd.Series(values, pd.period_range("2010-01", periods=120, freq="M"))
    assert quick(max_epochs=1).fit(y).sp_ == [(12,)]


def test_a_rush_on_working_days_has_a_day_and_a_week(quick, rng):
    times = pd.date_range("2024-03-01", periods=960, freq="3h")
    is_rush = times.hour.isin([9, 18]) & (times.day_of_week < 5)
    y = pd.Series(100 + 20 * is_rush + rng.normal(0, 3, 960), times)
    assert sorted(quick(max_epochs=1).fit(y).sp_[0]) == [8, 56]


@pytest.mark.parametrize(("freq", "period"), [("h", 12), ("h", 8), ("MS", 6), ("MS", 48)])
def test_a_part_or_a_multiple_of_a_cycle_keeps_its_name_if_it_is_alone(quick, rng, freq, period):
    wave = 10 * np.sin(2 * np.pi * np.arange(480) / period)
    y = pd.Series(wave + rng.normal(size=480), pd.date_range("1980", periods=480, freq=freq))
    assert quick(max_epochs=1).fit(y).sp_ == [(period,)]
