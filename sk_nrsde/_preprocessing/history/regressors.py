"""Exogenous data in standard units, at any time and whatever their gaps."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from sk_nrsde._data.history import History, Points, Table
from sk_nrsde._preprocessing.history.grid import Grid
from sk_nrsde._preprocessing.scaling import Scaler

_NEAR = 1e-3  # in steps
_LEAST_KEPT = 0.01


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
        """None if there are no exogenous data."""
        if history.X is None:
            return None
        panel = history.X.placed()[0]
        scaler = Scaler.fit(panel)
        values, kept = _standardized(scaler, panel.values), []
        for column in values.T:
            seen = ~np.isnan(column)
            within = np.diff(panel.owners[seen]) == 0
            changes, gaps = np.diff(column[seen])[within], np.diff(panel.times[seen])[within]
            alike = max(1 - np.mean(changes**2) / 2, 0) if within.any() else 1
            kept.append(max(alike ** (step / np.median(gaps)), _LEAST_KEPT) if len(gaps) else 1)
        extent = np.stack([x.reduce(values, axis=0, initial=0) for x in (np.fmin, np.fmax)])
        return cls(scaler, extent, np.array(kept), step, np.isin(range(len(kept)), history.past))

    def at(self, table: Table, points: Points) -> ndarray:
        """The values at `points`. A past covariate is never read from a later row.

        Away from its values, a column fades to its mean as fast as it did in training. Further
        outside its range than that is wide, it grows as a logarithm: nothing says that its effect
        is linear there.
        """
        values = table.at(points)
        known, wanted = table.series + 1j * table.times, points.series + 1j * points.times
        order = np.argsort(known)  # Complex numbers sort by series, and then by time.
        shares = np.ones(values.shape)
        for n, column in enumerate(table.values.T):
            if not len(rows := order[~np.isnan(column[order])]):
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
        values, (low, high) = (
            np.nan_to_num(_standardized(self.scaler, values)) * shares,
            self.extent,
        )
        width = np.maximum(high - low, 1e-9)
        excess = values - (inside := values.clip(low - width, high + width))
        return inside + np.sign(excess) * width * np.log1p(np.abs(excess) / width)


def _standardized(scaler: Scaler, values: ndarray) -> ndarray:
    return (values - scaler.mean) / np.where(scaler.std > 0, scaler.std, np.inf)


def exogenous_at(known: Regressors | Scaler | None, history: History, grid: Grid) -> ndarray:
    """The standardised exogenous data at each node. A column that is unknown is at its mean.

    The first release's models have a bare `Scaler`.
    """
    scaler = known.scaler if isinstance(known, Regressors) else known
    if scaler is None or history.X is None:
        return np.zeros((len(grid.t), 0 if scaler is None else len(scaler.mean)))
    if isinstance(known, Regressors):
        return known.at(history.X, grid.points)
    return np.nan_to_num(_standardized(scaler, history.X.at(grid.points)))
