"""A history as the filter reads it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from sk_nrsde._forecasting.encoding.history_encoder import EncodedHistory
from sk_nrsde._forecasting.encoding.series_scales import ROUNDING
from sk_nrsde._forecasting.structural.channel_priors import ChannelPrior
from sk_nrsde._kernels.cpu.kalman import Observations


@dataclass(frozen=True)
class Sequences:
    """The rows of several series, end to end."""

    bounds: ndarray  # (series + 1,)
    times: ndarray  # (rows,), in native steps on the clock, so that series share their seasons
    inputs: ndarray  # (rows, 2 + exogenous): 1, the time since the series began, and X
    past_covariates: ndarray  # (rows, columns)
    values: ndarray  # (rows, channels), transformed
    centers: ndarray  # (channels,)
    units: ndarray

    @classmethod
    def of(cls, history: EncodedHistory, channels: Sequence[ChannelPrior]) -> "Sequences":
        """The nodes of `history`, as rows."""
        grid = history.grid
        centers, units = np.array([(x.center, x.unit) for x in channels]).T
        return cls(
            bounds=grid.bounds,
            times=grid.points.times / history.encoder.native,
            inputs=np.column_stack([np.ones(len(grid.t)), grid.t, history.known_ahead]),
            past_covariates=history.past_covariates,
            values=grid.y,
            centers=centers,
            units=units,
        )

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def series_of(self, rows: ndarray) -> ndarray:
        """The series of each of the `rows`."""
        return np.searchsorted(self.bounds, rows, side="right") - 1

    def standardized(self, rows: ndarray, channels: ndarray) -> ndarray:
        """The values at those rows and channels, as the filter sees them."""
        return (self.values[rows, channels] - self.centers[channels]) / self.units[channels]

    def spans(self, first: ndarray, end: ndarray) -> "Sequences":
        """The rows from each of `first` up to `end`, as series of their own."""
        rows = ranges(first, end)
        parts = {
            name: getattr(self, name)[rows]
            for name in ("times", "inputs", "past_covariates", "values")
        }
        return replace(self, bounds=np.append(0, np.cumsum(end - first)), **parts)

    def take(self, series: ndarray) -> "Sequences":
        """The series at the given positions."""
        return self.spans(self.bounds[series], self.bounds[series + 1])

    def observations(self, channels: tuple[int, ...], most: int | None = None) -> Observations:
        """The values of `channels`, or each one's last `most` in every series."""
        values = self.values[:, channels]
        seen = ~np.isnan(values)
        moved = np.zeros(values.shape, dtype=bool)
        for n, column in enumerate(values.T):
            rows = np.flatnonzero(seen[:, n])
            moved[rows[1:], n] = np.abs(np.diff(column[rows])) > ROUNDING * np.abs(column[rows[1:]])
            if most and len(rows) > most:
                ends = np.searchsorted(rows, self.bounds[self.series_of(rows) + 1])
                seen[rows[ends - np.arange(len(rows)) > most], n] = False
        rows, places = np.nonzero(seen)
        standard = self.standardized(rows, np.array(channels)[places])
        bounds = np.searchsorted(rows, self.bounds)
        return Observations(bounds, rows, places, standard, moved[rows, places])


def ranges(first: ndarray, end: ndarray) -> ndarray:
    """Concatenate the numbers from each of `first` up to its `end`."""
    lengths = end - first
    return np.arange(lengths.sum()) + np.repeat(first - (lengths.cumsum() - lengths), lengths)
