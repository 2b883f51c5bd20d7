"""The values that training series have in common, against which `explain` measures a series."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from sk_nrsde._data.panel import Panel
from sk_nrsde._files.records import record

_BINS = 24
_LEAST_EXPLAINED = 0.5  # of a channel's variance, for its course to count as shared
_MOST_SERIES = 500


@record("course")
class Course(NamedTuple):
    """A channel's mean at some places on one of the `_clocks`."""

    channel: int
    clock: int
    places: ndarray
    means: ndarray


@record("usual courses")
@dataclass(frozen=True)
class UsualCourses:
    """The channels that go alike in all series, such as a counter or a last row's event."""

    courses: tuple[Course, ...]

    @classmethod
    def fit(cls, panel: Panel) -> "UsualCourses":
        """Find, for each channel, the clock that explains most of its variance."""
        panel = panel.take(np.arange(0, len(panel), len(panel) // _MOST_SERIES + 1))
        clocks = _clocks(panel)
        bins = [np.searchsorted(_edges(clock), clock) for clock in clocks]
        courses = []
        for channel, column in enumerate(panel.values.T):
            seen = ~np.isnan(column)
            if not seen.any() or np.ptp(column[seen]) == 0:
                continue
            size = np.abs(column[seen]).max()
            values = column[seen] / size  # Squares of these cannot overflow.
            fits = [
                _binned(values, clock[seen], own[seen])
                for clock, own in zip(clocks, bins, strict=True)
            ]
            best = int(np.argmin([fit[0] for fit in fits]))
            unexplained, places, means = fits[best]
            if unexplained < (1 - _LEAST_EXPLAINED) * values.var():
                courses.append(Course(channel, best, places, means * size))
        return cls(tuple(courses))

    def of(self, series: Panel, means: ndarray) -> ndarray:
        """The usual value in each cell of `series`. A channel with no course has its of `means`."""
        usual = np.tile(means, (len(series.times), 1))
        clocks = _clocks(series)
        for channel, clock, places, values in self.courses:
            usual[:, channel] = np.interp(clocks[clock], places, values)
        return usual


def _clocks(panel: Panel) -> list[ndarray]:
    """For each row: the rows before it, the rows after it, and the time since the start."""
    before = np.arange(len(panel.times)) - panel.starts[panel.owners]
    return [before, panel.lengths[panel.owners] - 1 - before, panel.times]


def _edges(clock: ndarray) -> ndarray:
    """The upper ends of bins of equal size. The clock's 0 and its greatest value have their own."""
    inside = np.quantile(clock, np.linspace(0, 1, _BINS), method="nearest")
    return np.unique(np.append(inside, np.nextafter(clock.max(), 0)))


def _binned(values: ndarray, clock: ndarray, bins: ndarray) -> tuple[float, ndarray, ndarray]:
    """The variance that lines through the bins' means leave, and those means with their places."""
    counts = np.bincount(bins)
    used = counts > 0
    places = np.bincount(bins, clock)[used] / counts[used]
    means = np.bincount(bins, values)[used] / counts[used]
    freedom = len(values) - len(means)
    squares = np.square(values - np.interp(clock, places, means)).sum()
    return squares / freedom if freedom >= len(means) else np.inf, places, means
