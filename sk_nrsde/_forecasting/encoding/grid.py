"""The solver's nodes: the times of the values, the times asked for, and enough between them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from sk_nrsde._data.history import Points, Table
from sk_nrsde._data.limits import check_size

_TOLERANCE = 1e-4
# A longer gap takes longer steps, so that one stray date cannot exhaust the memory.
_MOST_STEPS_IN_A_GAP = 1024
MOST_STEPS_AHEAD = 100_000


class Increments(NamedTuple):
    """The changes of one channel between its successive values."""

    before: ndarray  # nodes
    after: ndarray
    series: ndarray
    span: ndarray

    def of(self, values: ndarray) -> ndarray:
        """The changes of `values`, which has a row for each node."""
        return values[self.after] - values[self.before]

    @property
    def weight(self) -> ndarray:
        """The factor that makes changes over different spans alike.

        In a short one, errors dominate.
        """
        return np.maximum(self.span, 1) ** -0.5


@dataclass(frozen=True)
class Grid:
    """The nodes of all series, end to end. A series with no value and no wanted time has none."""

    points: Points
    t: ndarray  # (nodes,), in native steps since the series' first value
    y: ndarray  # (nodes, channels)
    bounds: ndarray  # (series + 1,), the first node of each series, and the end
    wanted: ndarray  # the node of each time that was asked for
    cycles: tuple[float, ...]  # the calendar's, in native steps

    @classmethod
    def lay_out(
        cls, table: Table, native: float, longest: float, wanted: Points | None = None
    ) -> "Grid":
        """`native` is the native step on the clock, and `longest` the longest, in native steps."""
        panel, origins = table.placed()
        wanted = wanted or Points(np.empty(0, dtype=np.int64), np.empty(0))
        owners = np.repeat(np.arange(len(panel)), panel.lengths)
        real = ~np.isnan(origins[owners])
        unplaced = np.isnan(origins[wanted.series])
        np.fmin.at(origins, wanted.series[unplaced], wanted.times[unplaced])
        series = np.append(owners[real], wanted.series)
        t = np.append(panel.times[real], wanted.times - origins[wanted.series]) / native

        order = np.lexsort((t, series))
        series = series[order]
        t = t[order]
        begins = np.diff(series, prepend=-1) != 0
        gaps = np.where(begins, 0, np.diff(t, prepend=0))
        most = np.where(t > panel.spans[series] / native, MOST_STEPS_AHEAD, _MOST_STEPS_IN_A_GAP)
        pieces = np.ceil(gaps / longest - _TOLERANCE).clip(1, most).astype(np.int64)
        pieces[~begins & (gaps < _TOLERANCE**1.5)] = 0
        nodes = int(pieces.sum())
        channels = table.values.shape[1]
        job = f"A grid of {nodes:,} steps and {channels:,} channel(s)"
        check_size(
            nodes * 100 * (1 + channels), job, "Pass fewer series, or split them at long gaps"
        )
        ends = pieces.cumsum() - 1
        source = np.repeat(np.arange(len(t)), pieces)
        t = t[source] - gaps[source] * (ends[source] - np.arange(len(source))) / pieces[source]
        series = series[source]
        node = np.empty_like(ends)
        node[order] = ends

        y = np.full((len(t), table.values.shape[1]), np.nan)
        values = panel.values[real]
        rows, channels = np.nonzero(~np.isnan(values))
        y[node[rows], channels] = values[rows, channels]
        bounds = np.searchsorted(series, np.arange(len(panel) + 1))
        points = Points(series, origins[series] + t * native)
        cycles = np.divide(table.cycles, native)
        return cls(points, t, y, bounds, node[len(values) :], tuple(cycles.tolist()))

    @property
    def series(self) -> ndarray:
        """The series of each node."""
        return self.points.series

    @property
    def n_series(self) -> int:
        """How many series there are, the empty ones too."""
        return len(self.bounds) - 1

    @cached_property
    def with_value(self) -> ndarray:
        """The nodes at which any channel has a value."""
        return np.flatnonzero(~np.isnan(self.y).all(axis=1))

    @cached_property
    def values_left(self) -> ndarray:
        """For each of `with_value`, how many more of them its series has."""
        series = self.series[self.with_value]
        return np.searchsorted(series, series, side="right") - 1 - np.arange(len(series))

    def values_after(self, places: ndarray, ahead: ndarray) -> ndarray:
        """Rows of nodes: those at `places` of `with_value`, and then the values so many `ahead`.

        A series' last value stands in for any that lie beyond it.
        """
        steps = np.minimum(np.append(0, ahead), self.values_left[places, None])
        return self.with_value[places[:, None] + steps]

    @cached_property
    def increments(self) -> list[Increments]:
        """The changes between successive values, for each channel."""
        found = []
        for column in self.y.T:
            seen = np.flatnonzero(~np.isnan(column))
            within = self.series[seen[1:]] == self.series[seen[:-1]]
            before = seen[:-1][within]
            after = seen[1:][within]
            found.append(
                Increments(before, after, self.series[after], self.t[after] - self.t[before])
            )
        return found

    def series_means(self, series: ndarray, values: ndarray) -> ndarray:
        """The mean of the `values` that belong to each series, or 0 if there are none."""
        counts = np.bincount(series, minlength=self.n_series)
        return np.bincount(series, values, self.n_series) / np.maximum(counts, 1)
