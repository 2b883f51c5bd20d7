"""What is taken out of the series before an SDE sees them, and put back afterwards.

``y = mean + scale * (regression on X + season + drift * t + unit * residual)``
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from sk_nrsde._base.choices import Choices, Overrides
from sk_nrsde._data.scaling import moments
from sk_nrsde._files.records import record
from sk_nrsde._forecasting.encoding.grid import Grid, Increments
from sk_nrsde._forecasting.encoding.history_encoder import EncodedHistory
from sk_nrsde._forecasting.encoding.periods import find_harmonics, without_waves
from sk_nrsde._forecasting.encoding.rules import reads_age, reads_level
from sk_nrsde._forecasting.encoding.series_scales import (
    ROUNDING,
    moves_of,
    series_levels,
    series_scales,
)
from sk_nrsde._forecasting.paper_models import rules
from sk_nrsde._forecasting.paper_models.seasonality import Season

_STRETCHES = 5  # of a series, over which the scatter of its drift is measured
_LEAST_UNIT = 1e-11  # as a share of the largest value. A smaller step is rounding.


class Parts(NamedTuple):
    """A grid's values, taken apart. Each is (nodes, channels)."""

    residual: ndarray
    offset: ndarray  # the regression, the season and the drift
    season: ndarray
    scale: ndarray  # 0 for a series that has never moved, and has a scale of its own
    mean: ndarray  # 0 unless the series has a scale of its own


@record("baseline")
@dataclass(frozen=True)
class Baseline:
    """The scale, regression, seasons and drift of a fit. Every array has an entry a channel."""

    logged: ndarray  # whether its values are logarithms
    own_scale: ndarray  # whether each series has one
    usual_scale: ndarray
    centered: ndarray  # whether each series is measured from its own mean
    usual_level: ndarray  # the median of those means
    regression: ndarray  # (exogenous, channels)
    seasons: tuple[Season | None, ...]
    drift: ndarray
    drift_error: ndarray  # its standard error
    unit: ndarray  # 1 for a channel that does not vary
    varies: ndarray
    center: ndarray  # the moments of the level, which is the residual with its drift
    spread: ndarray
    recurs: ndarray  # whether the data come back to each level often enough to learn from it
    top: ndarray  # the highest level
    span: float  # of the longest series, in native steps
    rounding: float  # A change of this share of a value is no move.
    reads_age: bool  # whether the networks read the time since a series began

    @classmethod
    def fit(
        cls,
        history: EncodedHistory,
        periods: Sequence[float] | None,
        overrides: Overrides,
        detrend: bool,
    ) -> "Baseline":
        """Measure the scales, then the regression and the seasons, and then what those leave."""
        grid = history.grid
        X = history.X
        baseline = cls._of_scales(history, overrides)

        scaled = baseline.split(grid, X).residual
        regression = baseline.regression.copy()
        seasons = []
        for n, column in enumerate(scaled.T):
            regression[:, n] = _regression(grid, n, column, X, periods)
            seasons.append(Season.fit(grid, n, column - X @ regression[:, n], periods))
        baseline = replace(baseline, regression=regression, seasons=tuple(seasons))

        level = baseline.split(grid, X).residual
        is_early = grid.t < baseline.warm_up(grid)
        # Values from before a season is learned are left out, unless a channel has no others.
        has_later = ~np.isnan(level[~is_early]).all(axis=0)
        level[np.ix_(is_early, has_later)] = np.nan
        drift, unit = np.array(list(map(_drift_and_unit, level.T, grid.increments))).T
        center, spread = np.array([moments(column) for column in level.T]).T
        varies = unit > _LEAST_UNIT * np.fmax.reduce(np.abs(scaled), axis=0, initial=0)
        recurs = [overrides.channel(n, reads_level, y) for n, y in enumerate(level.T)]
        return replace(
            baseline,
            drift=drift * (detrend | ~varies),
            drift_error=varies * list(map(partial(_drift_error, grid), level.T, drift)),
            unit=np.where(varies, unit, 1),
            varies=varies,
            center=center,
            spread=spread,
            top=np.fmax.reduce(level, axis=0),
            recurs=varies & ~baseline.own_scale & np.array(recurs),
        )

    @classmethod
    def _of_scales(cls, history: EncodedHistory, overrides: Overrides) -> "Baseline":
        """A baseline that takes out only each series' mean and scale."""
        grid = history.grid
        channels = grid.y.shape[1]
        scales = series_scales(grid, grid.y, ROUNDING)
        own_scale = np.zeros(channels, dtype=bool)
        for n, steps in enumerate(grid.increments):
            moved = steps.series[moves_of(grid.y[:, n], steps, ROUNDING) != 0]
            moves = np.bincount(moved, minlength=grid.n_series)
            own_scale[n] = overrides.channel(n, rules.own_scale, scales[:, n], moves)
        means = np.where(own_scale, series_levels(grid, grid.y), 0)
        zeros = np.zeros(channels)
        ones = np.ones(channels)
        return cls(
            logged=history.logarithms.logged,
            own_scale=own_scale,
            usual_scale=np.array([np.median(x[x > 0]) if (x > 0).any() else 1 for x in scales.T]),
            centered=own_scale,
            usual_level=np.nanmedian(means, axis=0),
            regression=np.zeros((history.X.shape[1], channels)),
            seasons=(),
            drift=zeros,
            drift_error=zeros,
            unit=ones,
            varies=np.ones(channels, dtype=bool),
            center=zeros,
            spread=ones,
            recurs=np.zeros(channels, dtype=bool),
            top=zeros,
            span=history.encoder.span,
            rounding=ROUNDING,
            reads_age=overrides.flag(reads_age, grid),
        )

    @property
    def periods(self) -> list[tuple[float, ...]]:
        """Each channel's seasonal periods, in native steps."""
        return [season.harmonics.periods if season else () for season in self.seasons]

    def choices(self, labels: Sequence[Hashable]) -> Choices:
        """What the rules chose, for channels of those `labels`."""
        return {
            reads_age: self.reads_age,
            reads_level: list(compress(labels, self.recurs)),
            rules.own_scale: list(compress(labels, self.own_scale)),
        }

    def warm_up(self, grid: Grid) -> ndarray:
        """The time that each node's series takes to learn the season."""
        longest = max((max(x.harmonics.periods) for x in self.seasons if x), default=0)
        return np.minimum(longest + 1, grid.t[grid.bounds[grid.series + 1] - 1] / 3) * (longest > 0)

    def split(self, grid: Grid, X: ndarray, settled: bool = False) -> Parts:
        """Take the values apart. With `settled`, the season is that of the whole series."""
        scale = np.broadcast_to(self.usual_scale, grid.y.shape)
        if self.own_scale.any():
            own = series_scales(grid, grid.y, self.rounding)[grid.series]
            scale = np.where(self.own_scale & ~np.isnan(own), own, scale)
        mean = np.broadcast_to(0.0, grid.y.shape)
        if self.centered.any():
            means = series_levels(grid, grid.y)
            means = np.where(np.isnan(means), self.usual_level, means)
            mean = (means * self.centered)[grid.series]

        regression = X @ self.regression
        x = (grid.y - mean) / np.where(scale > 0, scale, 1) - regression
        season = np.zeros(x.shape)
        for n, pattern in enumerate(self.seasons):
            if pattern:
                season[:, n] = pattern.offsets(grid, x[:, n], settled)
        trend = self.drift * grid.t[:, None]
        return Parts(
            residual=(x - season - trend) / self.unit,
            offset=regression + season + trend,
            season=season,
            scale=scale,
            mean=mean,
        )


def _regression(
    grid: Grid, channel: int, x: ndarray, X: ndarray, periods: Sequence[float] | None
) -> ndarray:
    """The effect of `X` on `x`, from their increments, and shrunk by its own standard error."""
    steps = grid.increments[channel]
    if not X.shape[1] or len(steps.span) < 2:
        return np.zeros(X.shape[1])
    table = steps.of(np.column_stack([X, x, grid.t])) * steps.weight[:, None]
    # A season that X happens to share is no effect of X.
    frequencies = find_harmonics(grid, x, periods).frequencies
    if len(frequencies):
        for rows in np.split(np.arange(len(table)), np.flatnonzero(np.diff(steps.series)) + 1):
            table[rows] = without_waves(grid.t[steps.after[rows]], table[rows], frequencies)
    table = np.nan_to_num(table)
    inputs = np.delete(table, -2, axis=1)
    change = table[:, -2]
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
    change = steps.of(x)[known]
    span = steps.span[known]
    weight = steps.weight[known]
    drift = change.sum() / span.sum()
    size = np.abs(change - drift * span) * weight
    # One glitch must not set the unit.
    size = np.minimum(size, np.quantile(size, 0.998) or np.inf)
    return drift, float(np.sqrt(np.mean(size**2)))


def _drift_error(grid: Grid, x: ndarray, drift: float) -> float:
    """The standard error of the mean `drift` of `x`, from its changes over long stretches.

    Single steps would overstate it for a series that reverts, and understate it for a smooth one.
    """
    seen = np.flatnonzero(~np.isnan(x))
    series = grid.series[seen]
    lengths = np.bincount(series)[series]
    later = np.arange(len(seen)) + np.ceil(lengths / _STRETCHES).astype(np.int64)
    is_within = later < np.searchsorted(series, series, side="right")
    if not is_within.any():
        return 0.0
    before = seen[is_within]
    after = seen[later[is_within]]
    spans = grid.t[after] - grid.t[before]
    variance = np.square(x[after] - x[before] - drift * spans).sum() / spans.sum()
    total = np.diff(grid.t[seen])[np.diff(series) == 0].sum()
    # The drift was fitted to these very changes, which shrinks them.
    return float(np.sqrt(variance / max(total - spans.mean(), total / 2)))
