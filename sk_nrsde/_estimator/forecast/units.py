"""Units in which a series' increments are alike: logarithms, and a scale for each series."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from sk_nrsde._estimator.forecast.grid import Grid, Increments

# In nats a value. Below this, a series' wandering volatility can decide the comparison.
_CLEAR_GAIN = 0.08
_TELLING_RANGE = 0.15
ROUNDING = 1e-12  # A change of this share of a value is no change.
_UNLIKE_SCALES = 5.0
_MOST_GROWTH = 200.0  # as a logarithm, so that a variance stays finite


@dataclass(frozen=True)
class Warp:
    """``log(y + shift)`` of chosen channels. Below `floor` its tangent takes over."""

    shift: ndarray  # (channels,), like the others; 0 unless training had zeros
    floor: ndarray  # of y + shift, and NaN for a channel that stays as it is
    not_negative: ndarray

    @classmethod
    def fit(
        cls, grid: Grid, log_transform: bool | str, names: list[object], wary: bool = True
    ) -> "Warp":
        """Choose the channels. Unless `wary`, logarithms win wherever the data cannot tell."""
        shifts, floor = np.zeros(len(names)), np.full(len(names), np.nan)
        not_negative = np.asarray(~(grid.y < 0).any(axis=0) & bool(log_transform))
        for n, (y, steps) in enumerate(zip(grid.y.T, grid.increments, strict=True)):
            if log_transform and log_transform != "auto" and not not_negative[n]:
                raise ValueError(
                    f"log_transform=True needs values that are not negative, but channel "
                    f"{names[n]!r} has {np.nanmin(y):g}. Use log_transform='auto' or False."
                )
            if not (not_negative[n] and steps.of(y).any()):
                continue
            shift = 0.0 if np.nanmin(y) > 0 else max(y[y > 0].min(), np.median(y[y > 0]) / 10)
            gains, needed = _gains_of_logs(grid, y + shift, steps), -_CLEAR_GAIN
            if shift:
                needed = _CLEAR_GAIN
            elif wary and _range_of_logs(grid, y, steps) < _TELLING_RANGE:
                # Logarithms would shrink the noise with a later fall, which nothing here supports.
                needed = 2 * gains.std() / np.sqrt(len(gains))
            if log_transform != "auto" or gains.mean() > needed:
                shifts[n], floor[n] = shift, (np.nanmin(y) + shift) / 10
        return cls(shifts, floor, not_negative)

    @property
    def logged(self) -> ndarray:
        """For each channel, whether it is in logarithms."""
        return ~np.isnan(self.floor)

    def forward(self, y: ndarray) -> ndarray:
        """Transform (..., channels) values."""
        below = np.minimum(y + self.shift - self.floor, 0) / self.floor
        return np.where(self.logged, below - self.log_slope(y), y)

    def log_slope(self, y: ndarray) -> ndarray:
        """The logarithm of the derivative of `forward`."""
        return np.where(self.logged, -np.log(np.maximum(y + self.shift, self.floor)), 0)

    def inverse(self, x: ndarray) -> ndarray:
        """Undo `forward`."""
        if not self.logged.any():
            return x
        least = np.log(self.floor)
        y = np.exp(x.clip(least, least + _MOST_GROWTH)) + self.floor * np.minimum(x - least, 0)
        return np.where(self.logged, y - self.shift, x)


def _sizes(grid: Grid, x: ndarray, steps: Increments) -> ndarray:
    """Each series' mean absolute increment, about its own trend."""
    change = steps.of(x)
    time = grid.series_means(steps.series, steps.span)
    slope = grid.series_means(steps.series, change) / np.where(time > 0, time, 1)
    return grid.series_means(
        steps.series, np.abs(change - slope[steps.series] * steps.span) * steps.weight
    )


def _range_of_logs(grid: Grid, y: ndarray, steps: Increments) -> float:
    """How far the level moves within a series, as a deviation of logarithms without their noise."""
    ends = np.log(y[[steps.before, steps.after]])
    before, after = ends - grid.series_means(steps.series, ends.mean(axis=0))[steps.series]
    return float(np.sqrt(max((before * after).mean(), 0)))


def _gains_of_logs(grid: Grid, y: ndarray, steps: Increments) -> ndarray:
    """How much better a Laplace random walk explains the logarithms, in nats for each move."""
    middle, moves = (y[steps.before] + y[steps.after]) / 2, steps.of(y) != 0
    plain, logged = (_sizes(grid, x, steps)[steps.series] for x in (y, np.log(y)))
    return np.log(np.maximum(plain / middle, 1e-12) / np.maximum(logged, 1e-12))[moves]


def moves_of(x: ndarray, steps: Increments, rounding: float = ROUNDING) -> ndarray:
    """The increments of `x` (nodes,), with 0 for those that are only rounding."""
    change = steps.of(x)
    return np.where(np.abs(change) <= rounding * np.abs(x[steps.after]), 0, change)


def series_levels(grid: Grid, x: ndarray) -> ndarray:
    """The (series, channels) means of `x`, or NaN where there are no values."""
    sums, counts = np.zeros((2, grid.n_series, x.shape[1]))
    np.add.at(sums, grid.series, np.nan_to_num(x))
    np.add.at(counts, grid.series, ~np.isnan(x))
    return sums / np.where(counts, counts, np.nan)


def series_scales(grid: Grid, x: ndarray, rounding: float) -> ndarray:
    """The (series, channels) mean absolute increments of `x`, or NaN where there are none."""
    scales = np.full((grid.n_series, x.shape[1]), np.nan)
    for n, steps in enumerate(grid.increments):
        means = grid.series_means(
            steps.series, np.abs(moves_of(x[:, n], steps, rounding)) * steps.weight
        )
        scales[steps.series, n] = means[steps.series]
    return scales


def have_unlike_scales(grid: Grid, x: ndarray, rounding: float) -> ndarray:
    """For each channel, whether the series differ in scale by far more than chance would give."""
    unlike = np.zeros(x.shape[1], dtype=bool)
    for n, (scales, steps) in enumerate(
        zip(series_scales(grid, x, rounding).T, grid.increments, strict=True)
    ):
        moved = moves_of(x[:, n], steps, rounding) != 0
        counts = np.bincount(steps.series[moved], minlength=grid.n_series)
        if len(known := scales[counts >= 12]):
            low, high = np.quantile(np.log(known), [0.1, 0.9])
            unlike[n] = high - low > np.log(_UNLIKE_SCALES)
    return unlike
