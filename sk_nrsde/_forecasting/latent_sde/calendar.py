"""The calendar, as columns of numbers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy import ndarray

from sk_nrsde._data.time.calendars import DAY, YEAR
from sk_nrsde._data.time.clock import Clock
from sk_nrsde._files.records import record
from sk_nrsde._forecasting.encoding.periods import waves

_LENGTHS = {"day": DAY, "week": 7 * DAY, "month": YEAR / 12, "year": YEAR}  # in seconds
# In a cycle that has come only once, a place names a date, whose value would be learned by heart.
_LEAST_CYCLES = 1.9
_LEAST_STEPS = 1.9  # in a cycle
_HARMONICS = np.arange(1, 5)
_MONTH_DAYS = np.array([*range(-3, 0), *range(1, 32)])  # -1 is the last
_CLEAR = 3.6  # standard errors. Chance gives so many to one of the days in one history of 100.
_MOVED = 2  # the days by which a weekend can move a payday


@record("calendar")
@dataclass(frozen=True)
class Calendar:
    """The parts of the calendar that a history can teach."""

    clock: Clock
    cycles: tuple[str, ...]
    month_days: tuple[int, ...]  # that get a column each; -1 is the last

    @classmethod
    def fit(cls, clock: Clock, times: ndarray, departures: ndarray) -> "Calendar":
        """`departures` are the (times, channels) values less their local level, in their scale."""
        unique, places = np.unique(times, return_inverse=True)
        dates = clock.dates(unique)
        if dates is None:
            return cls(clock, (), ())
        seconds = (dates.to_numpy() - dates[0].to_numpy()) / np.timedelta64(1, "s")
        shortest = _LEAST_STEPS * np.median(np.diff(seconds))
        longest = seconds[-1] / _LEAST_CYCLES
        cycles = tuple(name for name, length in _LENGTHS.items() if shortest < length < longest)
        if "year" not in cycles and shortest < YEAR <= seconds[-1]:
            cycles += ("season",)  # One smooth wave cannot name a date.
        month_days = _special_days(dates[places], departures) if "month" in cycles else ()
        return cls(clock, cycles, month_days)

    def columns(self, times: ndarray) -> ndarray:
        """The (times, columns) place of each time of the clock in the cycles."""
        unique, places = np.unique(times, return_inverse=True)
        dates = self.clock.dates(unique) if self.cycles else None
        if dates is None:
            return np.zeros((len(times), 0))
        columns = []
        if "day" in self.cycles:
            time_of_day = (dates - dates.normalize()) / pd.Timedelta(days=1)
            columns.append(waves(time_of_day.to_numpy(), _HARMONICS))
        if "week" in self.cycles:
            columns.append(dates.day_of_week.to_numpy()[:, None] == np.arange(7))
        if "month" in self.cycles:
            columns.append(waves((dates.day / dates.days_in_month).to_numpy(), _HARMONICS[:1]))
            columns.append(_are_days(dates, np.array(self.month_days)))
        for name, harmonics in ("year", _HARMONICS), ("season", _HARMONICS[:1]):
            if name in self.cycles:
                columns.append(waves(dates.day_of_year.to_numpy() * DAY / YEAR, harmonics))
        return np.hstack(columns, dtype=np.float32)[places]


def _are_days(dates: pd.DatetimeIndex, days: ndarray) -> ndarray:
    """Mark the (dates, days) of the month, which count from its end if they are negative."""
    from_start = dates.day.to_numpy()[:, None]
    from_end = from_start - dates.days_in_month.to_numpy()[:, None] - 1
    return (from_start == days) | (from_end == days)


def _special_days(dates: pd.DatetimeIndex, departures: ndarray) -> tuple[int, ...]:
    """The days of the month on which a channel clearly departs from its week, and those nearby.

    A column for every day would name each date of a short history.
    """
    daily = pd.DataFrame(departures).groupby(dates.normalize()).mean()
    daily -= daily.groupby(daily.index.day_of_week).transform("median")
    usual = daily.abs().mean()
    # One wild day must not mark its place in every month.
    daily = daily.clip(-4 * usual, 4 * usual, axis=1)
    standard = ((daily - daily.mean()) / daily.std()).fillna(0).to_numpy()
    marks = _are_days(daily.index, _MONTH_DAYS).T.astype(np.float64)
    evidence = np.abs(marks @ standard) / np.sqrt((marks @ (standard != 0)).clip(min=1))
    found = _MONTH_DAYS[(evidence > _CLEAR).any(axis=1)]
    is_near = (np.abs(_MONTH_DAYS[:, None] - found) <= _MOVED).any(axis=1)
    return tuple(_MONTH_DAYS[is_near].tolist())
