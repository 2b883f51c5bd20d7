"""What is taken out of the series before an SDE sees them, and put back afterwards.

``warp(y) = mean + scale * (regression on X + season + drift * t + unit * residual)``
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from sk_nrsde._preprocessing.choices import Overrides
from sk_nrsde._preprocessing.history import rules
from sk_nrsde._preprocessing.history.grid import Grid, Increments
from sk_nrsde._preprocessing.history.log_transform import LogTransform
from sk_nrsde._preprocessing.history.periods import find_harmonics, without_waves
from sk_nrsde._preprocessing.history.seasonality import Season
from sk_nrsde._preprocessing.history.series_scales import (
    ROUNDING,
    moves_of,
    series_levels,
    series_scales,
)
from sk_nrsde._preprocessing.scaling import moments

_ROUNDING = 1e-11


class Parts(NamedTuple):
    """A grid's values, taken apart. Each is (nodes, channels)."""

    residual: ndarray
    offset: ndarray  # the regression, the season and the drift
    season: ndarray
    scale: ndarray  # 0 for a series that has never moved, and has a scale of its own
    mean: ndarray  # 0 unless the series has a scale of its own


@dataclass(frozen=True)
class Baseline:
    """Every array has an entry for each channel."""

    warp: LogTransform
    own_scale: ndarray  # whether each series has one
    usual_scale: ndarray
    # The median of the series' means. None is format 1's: no centring, and rounding is a move.
    usual_level: ndarray | None
    regression: ndarray  # (exogenous, channels)
    seasons: tuple[Season | None, ...]
    drift: ndarray
    unit: ndarray  # 1 for a channel that does not vary
    varies: ndarray
    center: ndarray  # the moments of the level, which is the residual with its drift
    spread: ndarray
    recurs: ndarray  # whether the data come back to each level often enough to learn from it
    top: ndarray  # the highest level
    span: float  # of the longest series, in native steps

    @classmethod
    def fit(
        cls,
        grid: Grid,
        X: ndarray,
        warp: LogTransform,
        periods: Sequence[float] | None,
        overrides: Overrides,
        detrend: bool,
        wary: bool,
    ) -> "Baseline":
        """Measure the training series. `X` is (nodes, exogenous), and standardised."""
        x = warp.forward(grid.y)
        zeros, ones = np.zeros(x.shape[1]), np.ones(x.shape[1])
        scales, means = series_scales(grid, x, ROUNDING * wary), series_levels(grid, x)
        usual = np.array([np.median(s[s > 0]) if (s > 0).any() else 1 for s in scales.T])
        own_scale = np.zeros(len(ones), dtype=bool)
        for n, steps in enumerate(grid.increments):
            moved = steps.series[moves_of(x[:, n], steps, ROUNDING * wary) != 0]
            moves = np.bincount(moved, minlength=grid.n_series)
            own_scale[n] = overrides.channel(n, rules.own_scale, scales[:, n], moves)
        usual_level = np.nanmedian(np.where(own_scale, means, 0), axis=0) if wary else None
        first = cls(
            warp=warp,
            own_scale=own_scale,
            usual_scale=usual,
            usual_level=usual_level,
            regression=np.zeros((X.shape[1], len(ones))),
            seasons=(),
            drift=zeros,
            unit=ones,
            varies=ones > 0,
            center=zeros,
            spread=ones,
            recurs=ones < 0,
            top=zeros,
            span=float(grid.t.max()),
        )
        x = first.split(grid, X).residual
        regression, seasons = first.regression.copy(), []
        for n, column in enumerate(x.T):
            regression[:, n] = _regression(grid, n, column, X, periods)
            seasons.append(Season.fit(grid, n, column - X @ regression[:, n], periods))
        first = replace(first, regression=regression, seasons=tuple(seasons))

        level = first.split(grid, X).residual
        level[grid.t < first.warm_up(grid)] = np.nan
        drift, unit = np.array(
            [_drift_and_unit(*pair) for pair in zip(level.T, grid.increments, strict=True)]
        ).T
        center, spread = np.array([moments(column) for column in level.T]).T
        varies = unit > _ROUNDING * np.fmax.reduce(np.abs(x), axis=0, initial=0)
        recurs = [overrides.channel(n, rules.reads_level, y) for n, y in enumerate(level.T)]
        return replace(
            first,
            drift=drift * (detrend | ~varies),
            unit=np.where(varies, unit, 1),
            varies=varies,
            center=center,
            spread=spread,
            top=np.fmax.reduce(level, axis=0),
            recurs=varies & ~own_scale & np.array(recurs),
        )

    @property
    def centered(self) -> ndarray:
        """For each channel, whether each series is measured from its own mean."""
        return self.own_scale & (self.usual_level is not None)

    def warm_up(self, grid: Grid) -> ndarray:
        """For each node, how long its series takes to learn the season."""
        longest = max((max(x.harmonics.periods) for x in self.seasons if x), default=0)
        return np.minimum(longest + 1, grid.t[grid.bounds[grid.series + 1] - 1] / 3) * (longest > 0)

    def split(self, grid: Grid, X: ndarray, settled: bool = False) -> Parts:
        """Take the values apart. With `settled`, the season is that of the whole series."""
        x = self.warp.forward(grid.y)
        scale = np.broadcast_to(self.usual_scale, x.shape)
        mean = np.broadcast_to(0.0, x.shape)
        if self.own_scale.any():
            own = series_scales(grid, x, ROUNDING * (self.usual_level is not None))[grid.series]
            scale = np.where(self.own_scale & ~np.isnan(own), own, scale)
        if self.usual_level is not None and self.own_scale.any():
            means = series_levels(grid, x)
            mean = (np.where(np.isnan(means), self.usual_level, means) * self.own_scale)[
                grid.series
            ]
        offset, season = X @ self.regression, np.zeros(x.shape)
        x = (x - mean) / np.where(scale > 0, scale, 1) - offset
        for n, pattern in enumerate(self.seasons):
            if pattern:
                season[:, n] = pattern.offsets(grid, x[:, n], settled)
        trend = self.drift * grid.t[:, None]
        return Parts((x - season - trend) / self.unit, offset + season + trend, season, scale, mean)


def _regression(
    grid: Grid, channel: int, x: ndarray, X: ndarray, periods: Sequence[float] | None
) -> ndarray:
    """The effect of `X` on `x`, from their increments, and shrunk by its own standard error."""
    steps = grid.increments[channel]
    if not X.shape[1] or len(steps.span) < 2:
        return np.zeros(X.shape[1])
    table = steps.of(np.column_stack([X, x, grid.t])) * steps.weight[:, None]
    # A season that X happens to share is no effect of X.
    if len(frequencies := find_harmonics(grid, x, periods).frequencies):
        for rows in np.split(np.arange(len(table)), np.flatnonzero(np.diff(steps.series)) + 1):
            table[rows] = without_waves(grid.t[steps.after[rows]], table[rows], frequencies)
    table = np.nan_to_num(table)
    inputs, change = np.delete(table, -2, axis=1), table[:, -2]
    gram = inputs.T @ inputs
    inverse = np.linalg.inv(gram + np.diag(1e-6 * gram.diagonal() + 1e-9))
    slopes = inverse @ inputs.T @ change
    error = np.square(change - inputs @ slopes).sum() / max(len(change) - len(slopes), 1)
    # Alike columns each have an uncertain effect, though their sum has not. So none is cut.
    prior = np.maximum(
        slopes**2 - 2 * error * inverse.diagonal(), 0.1 * error / (gram.diagonal() + 1)
    )
    alone = (inputs.T @ change / (gram.diagonal() + 1e-9)) ** 2 - 4 * error / (
        gram.diagonal() + 1e-9
    )
    prior = np.maximum(prior, alone / len(slopes))
    ridge = np.diag(error / (prior + 1e-300) + 1e-9 * gram.diagonal() + 1e-9)
    return np.linalg.solve(gram + ridge, inputs.T @ change)[:-1]


def _drift_and_unit(x: ndarray, steps: Increments) -> tuple[float, float]:
    known = ~np.isnan(steps.of(x))
    if not known.any():
        return 0.0, 0.0
    change, span, weight = steps.of(x)[known], steps.span[known], steps.weight[known]
    drift = change.sum() / span.sum()
    size = np.abs(change - drift * span) * weight
    # One glitch must not set the unit.
    size = np.minimum(size, np.quantile(size, 0.998) or np.inf)
    return drift, float(np.sqrt(np.mean(size**2)))
