"""Exogenous data in standard units, at any time and whatever their gaps."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from sk_nrsde._data.history import History, Points, Table
from sk_nrsde._data.panel import Panel
from sk_nrsde._data.scaling import Scaler
from sk_nrsde._files.records import record
from sk_nrsde._forecasting.encoding.grid import Grid

_NEAR = 1e-3  # in steps
_LEAST_KEPT = 0.01


@record("regressors")
@dataclass(frozen=True)
class Regressors:
    """What training showed of each column."""

    scaler: Scaler
    extent: ndarray  # (2, columns), in standard units
    kept: ndarray  # the share of a departure from the mean that lasts for a step
    step: float
    is_past: ndarray  # whether it is unknown ahead

    @classmethod
    def fit(cls, history: History, step: float) -> "Regressors | None":
        """Measure the exogenous data of `history`, if it has any."""
        if history.X is None:
            return None
        panel = history.X.placed()[0]
        scaler = Scaler.fit(panel)
        values = _standardized(scaler, panel.values)
        lowest = np.fmin.reduce(values, axis=0, initial=0)
        highest = np.fmax.reduce(values, axis=0, initial=0)
        return cls(
            scaler=scaler,
            extent=np.stack([lowest, highest]),
            kept=np.array([_autocorrelation(panel, column, step) for column in values.T]),
            step=step,
            is_past=np.isin(range(values.shape[1]), history.past),
        )

    def at(self, table: Table, points: Points) -> ndarray:
        """The values at `points`. A past covariate is never read from a later row.

        Away from its values, a column fades to its mean as fast as it did in training. Further
        outside its range than that is wide, it grows as a logarithm: nothing says that its effect
        is linear there.
        """
        values = table.at(points)
        known = table.series + 1j * table.times
        wanted = points.series + 1j * points.times
        order = np.argsort(known)  # Complex numbers sort by series, and then by time.
        shares = np.ones(values.shape)
        for n, column in enumerate(table.values.T):
            rows = order[~np.isnan(column[order])]
            if not len(rows):
                continue
            after = np.searchsorted(known[rows], wanted + 1j * _NEAR * self.step)
            near = rows[np.stack([after - 1, after]).clip(0, len(rows) - 1)]
            steps = (points.times - table.times[near]) / self.step
            usable = table.series[near] == points.series
            if self.is_past[n]:
                usable &= steps > -_NEAR
                values[:, n] = np.where(usable[0], column[near[0]], np.nan)
            distance = np.where(usable, np.abs(steps), np.inf).min(axis=0)
            shares[:, n] = np.where(distance < _NEAR, 1, self.kept[n] ** distance)
        values = np.nan_to_num(_standardized(self.scaler, values)) * shares
        (low, high) = self.extent
        width = np.maximum(high - low, 1e-9)
        inside = values.clip(low - width, high + width)
        excess = values - inside
        return inside + np.sign(excess) * width * np.log1p(np.abs(excess) / width)


def _standardized(scaler: Scaler, values: ndarray) -> ndarray:
    return (values - scaler.mean) / np.where(scaler.std > 0, scaler.std, np.inf)


def regressors_at(regressors: Regressors | None, history: History, grid: Grid) -> ndarray:
    """The standardised exogenous data at each node. Without any, each column is at its mean."""
    if regressors is None:
        return np.zeros((len(grid.t), 0))
    if history.X is None:
        return np.zeros((len(grid.t), len(regressors.kept)))
    return regressors.at(history.X, grid.points)


def _autocorrelation(panel: Panel, column: ndarray, step: float) -> float:
    """The correlation of a standardised `column` with itself one `step` later."""
    seen = ~np.isnan(column)
    within = np.diff(panel.owners[seen]) == 0
    if not within.any():
        return 1
    changes = np.diff(column[seen])[within]
    usual_gap = np.median(np.diff(panel.times[seen])[within])
    over_a_gap = max(1 - np.mean(changes**2) / 2, 0)
    return max(over_a_gap ** (step / usual_gap), _LEAST_KEPT)
