"""The one form in which the package holds series."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy import ndarray

from sk_nrsde._files.records import record


@record("panel")
@dataclass(frozen=True)
class Panel:
    """Series stored end to end, so that a long one does not pad the others.

    Attributes
    ----------
    values : (rows, channels) float64
        NaN is a missing value. Every row holds a value, except that a series with no observation
        is one empty row.
    times : (rows,) float64
        Since the first observation of the row's series, and strictly increasing within it.
    lengths : (series,) int64
        The rows of each series.
    static : (series, covariates) float64, optional
    source : (rows,) int64, optional
        For each row, one of the input's rows that it was made of, or -1.
    """

    values: ndarray
    times: ndarray
    lengths: ndarray
    static: ndarray | None = None
    source: ndarray | None = None

    @classmethod
    def from_rows(cls, series: ndarray, times: ndarray, values: ndarray, n_series: int) -> "Panel":
        """Build a panel from rows in any order. `series` and `times` count from 0.

        Rows with no value are dropped, and a channel's values at one time are averaged.
        """
        observed = ~np.isnan(values).all(axis=1)
        source = np.flatnonzero(observed)
        if not observed.all():
            series = series[observed]
            times = times[observed]
            values = values[observed]
        empty = np.flatnonzero(np.bincount(series, minlength=n_series) == 0)
        if len(empty):
            series = np.append(series, empty)
            times = np.append(times, np.zeros(len(empty)))
            values = np.vstack([values, np.full((len(empty), values.shape[1]), np.nan)])
            source = np.append(source, np.full(len(empty), -1))
        if not _advances(series, times).all():
            kept, values = _sorted_and_merged(series, times, values)
            series = series[kept]
            times = times[kept]
            source = source[kept]
        lengths = np.bincount(series)
        since = times - times[lengths.cumsum() - lengths][series]
        return cls(values, since, lengths, source=source)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> ndarray:
        """The first row of each series."""
        return self.lengths.cumsum() - self.lengths

    @property
    def owners(self) -> ndarray:
        """The series of each row."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def spans(self) -> ndarray:
        """The time from each series' first observation to its last."""
        return self.times[self.starts + self.lengths - 1]

    @property
    def gaps(self) -> ndarray:
        """The times between successive rows within each series."""
        return np.delete(np.diff(self.times), self.starts[1:] - 1)

    def take(self, series: ndarray, lengths: ndarray | None = None) -> "Panel":
        """The series at the given positions, whole or cut to `lengths`."""
        lengths = self.lengths[series] if lengths is None else lengths
        shift = np.repeat(self.starts[series] - (lengths.cumsum() - lengths), lengths)
        rows = np.arange(len(shift)) + shift
        static = None if self.static is None else self.static[series]
        return Panel(self.values[rows], self.times[rows], lengths, static)

    def loaded(self) -> "Panel":
        """Return this panel. `StoredSeries` has the same method, and reads its file then."""
        return self

    @property
    def survey(self) -> "Panel":
        """The series to measure, which are all. Of series in a file, they are a sample."""
        return self

    def rows_so_far(self, ignored: ndarray) -> ndarray:
        """Count each series' rows so far that have a value outside the `ignored` channels."""
        has_value = ~np.isnan(self.values[:, ~ignored]).all(axis=1)
        return self.running_total(has_value.astype(np.int64))

    def running_total(self, amounts: ndarray) -> ndarray:
        """The sum of the integer `amounts` (rows, ...) over each series so far."""
        totals = amounts.cumsum(axis=0)
        return totals - np.repeat(totals[self.starts] - amounts[self.starts], self.lengths, axis=0)

    def without(self, channels: ndarray) -> "Panel":
        """The panel as if the channels marked True had never been observed."""
        if not channels.any():
            return self
        values = np.where(channels, np.nan, self.values)
        return replace(
            Panel.from_rows(self.owners, self.times, values, len(self)), static=self.static
        )

    def padded(self) -> tuple[ndarray, ndarray]:
        """Times (series, length) and values (series, length, channels), padded with NaN values."""
        position = np.arange(self.lengths.max())
        last = self.lengths[:, None] - 1
        rows = self.starts[:, None] + np.minimum(position, last)
        return self.times[rows], np.where((position > last)[..., None], np.nan, self.values[rows])


def _advances(series: ndarray, times: ndarray) -> ndarray:
    """Whether each row comes after the one before it. 0.1 + 0.2 is no later than 0.3."""
    later = np.diff(times) > 1e-12 * times[1:]
    return (series[1:] > series[:-1]) | ((series[1:] == series[:-1]) & later)


def _sorted_and_merged(series: ndarray, times: ndarray, values: ndarray) -> tuple[ndarray, ndarray]:
    """Pick one row for each series and time, in order, and average the values there."""
    order = np.lexsort((times, series))
    series = series[order]
    times = times[order]
    values = values[order]
    firsts = np.flatnonzero(np.append(True, _advances(series, times)))
    counts = np.add.reduceat(~np.isnan(values), firsts, dtype=np.int64)
    sums = np.add.reduceat(np.nan_to_num(values), firsts)
    means = np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)
    return order[firsts], means
