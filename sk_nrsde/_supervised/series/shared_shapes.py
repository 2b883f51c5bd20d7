"""A course that all series nearly share, such as a spectrum, and each one's departure from it."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from sk_nrsde._data.panel import Panel
from sk_nrsde._files.records import record

_MOST_OWN_VARIANCE_UNALIGNED = 0.5
_LEAST_SERIES_A_TIME = 4
_MOST_LOST_ROWS = 16
_ALIGNMENTS = 3


@record("shared shape")
@dataclass(frozen=True)
class SharedShape:
    """The mean over the training series of a channel in which all are nearly alike.

    On a `lattice`, a series may have lost its first rows, and so have its clock start late. Each is
    then placed where it fits the shape best.
    """

    channel: int
    times: ndarray
    mean: ndarray
    deviation: float  # of the values from that mean
    lattice: float | None

    @classmethod
    def measure(
        cls, panel: Panel, channel: int, lattice: float | None = None
    ) -> "SharedShape | None":
        """The shape of a standardised channel, if the series share their times and differ."""
        times = panel.times
        if lattice:
            times = times + lattice * (_rows_to_spare(panel, lattice) // 2)[panel.owners]
        shape = cls._at_times(panel, times, channel, lattice)
        for _ in range(_ALIGNMENTS if lattice else 0):
            if shape and shape.deviation**2 < _MOST_OWN_VARIANCE_UNALIGNED:
                shape = cls._at_times(panel, shape._aligned_times(panel), channel, lattice)
        return shape if shape and shape.deviation**2 > 1e-18 else None

    @classmethod
    def _at_times(
        cls, panel: Panel, times: ndarray, channel: int, lattice: float | None
    ) -> "SharedShape | None":
        rows = np.flatnonzero(~np.isnan(panel.values[:, channel]))
        rows = rows[np.argsort(times[rows], kind="stable")]
        times = times[rows]
        values = panel.values[rows, channel]
        firsts = np.flatnonzero(np.diff(times, prepend=-1) > 1e-9)
        if len(rows) < _LEAST_SERIES_A_TIME * max(len(firsts), 1):
            return None
        counts = np.diff(firsts, append=len(rows))
        mean = np.add.reduceat(values, firsts) / counts
        own = np.square(values - mean.repeat(counts)).sum() / (len(rows) - len(firsts))
        return cls(channel, times[firsts], mean, float(own**0.5), lattice)

    def departure(self, panel: Panel) -> ndarray:
        """How far each row is from the shape, in deviations."""
        return self._errors(panel, self._aligned_times(panel)) / self.deviation

    def _errors(self, panel: Panel, times: ndarray) -> ndarray:
        return panel.values[:, self.channel] - np.interp(times, self.times, self.mean)

    def _aligned_times(self, panel: Panel) -> ndarray:
        if not self.lattice:
            return panel.times
        spare = _rows_to_spare(panel, self.lattice)
        costs = np.full((spare.max() + 1, len(panel)), np.inf)
        for lost, cost in enumerate(costs):
            errors = np.nan_to_num(self._errors(panel, panel.times + lost * self.lattice))
            np.copyto(cost, np.add.reduceat(errors**2, panel.starts), where=lost <= spare)
        return panel.times + self.lattice * costs.argmin(axis=0)[panel.owners]


def _rows_to_spare(panel: Panel, lattice: float) -> ndarray:
    """How much later each series could start, and still end by ``T``."""
    return ((1 - panel.spans) / lattice).round().clip(0, _MOST_LOST_ROWS).astype(np.int64)
