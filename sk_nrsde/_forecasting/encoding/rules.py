"""The choices for a history that depend on the data."""

import numpy as np
from numpy import ndarray

from sk_nrsde._base.choices import Choice
from sk_nrsde._data.history import Table
from sk_nrsde._data.time.clock import typical_step
from sk_nrsde._forecasting.encoding.grid import Grid, Increments

# In nats a value. Below this, a series' wandering volatility can decide the comparison.
_CLEAR_GAIN = 0.08
_TELLING_RANGE = 0.15
_SERIES_TO_READ_AGE = 16
_LEVEL_BLOCKS = 20
_LEAST_COUNTS = 8
_MOST_COUNT = 50
_FEW = 5
_MANY_ZEROS = 0.25


def noise_step(table: Table) -> float:
    """The noise's law belongs to this time. Off a grid, it covers 80% of the gaps.

    The density of a single step is exact.
    """
    gaps = table.gaps()
    usual, on_grid = typical_step(gaps)
    return usual if on_grid else float(np.quantile(gaps, 0.8))


def cut_at_zero(y: ndarray, log_transform: bool | str) -> bool:
    """These channels have never been negative, so their forecasts are not either."""
    return bool(log_transform) and not (y < 0).any()


def distribution(given: str, grid: Grid, channel: int, has_laws: bool) -> str:
    """These channels hold small whole numbers from zero up, which scatter. Set by `distribution`.

    Counts belong to periods, so values with irregular times are taken for reals.
    """
    y = grid.y[:, channel]
    steps = grid.increments[channel]
    if given != "auto":
        return given
    seen = ~np.isnan(y)
    if not has_laws or len(steps.span) < _LEAST_COUNTS or (y[seen] % 1).any() or (y < 0).any():
        return "real"
    means = grid.series_means(grid.series[seen], y[seen])[np.unique(steps.series)]
    is_regular = np.isclose(steps.span, 1, rtol=1e-3).mean() > 0.5
    if not (is_regular and np.quantile(means, 0.25) <= _MOST_COUNT):
        return "real"
    if not is_dispersed(grid, channel):
        return "count" if steps.of(y).any() and y[seen].max() <= _FEW else "real"
    return "zero_inflated" if (y[seen] == 0).mean() > _MANY_ZEROS else "count"


def is_dispersed(grid: Grid, channel: int) -> bool:
    """Whether a channel's steps scatter about as much as a Poisson's, or more."""
    y = grid.y[:, channel]
    steps = grid.increments[channel]
    change = steps.of(y)
    change = change - grid.series_means(steps.series, change)[steps.series]
    return bool(np.square(change).sum() > 0.5 * (y[steps.before] + y[steps.after]).sum())


def logarithms(grid: Grid, channel: int, X: ndarray, shift: float, given: bool | str) -> bool:
    """These channels' increments are more alike in logarithms. `log_transform` sets all at once."""
    if given != "auto":
        return bool(given)
    y = grid.y[:, channel]
    steps = grid.increments[channel]
    gains = _gains_of_logs(grid, y + shift, X, steps)
    needed = -_CLEAR_GAIN
    if shift:
        needed = _CLEAR_GAIN
    elif _range_of_logs(grid, y, steps) < _TELLING_RANGE:
        # Logarithms would shrink the noise with a later fall, which nothing here supports.
        needed = 2 * gains.std() / np.sqrt(len(gains))
    return bool(gains.mean() > needed)


def _sizes(grid: Grid, x: ndarray, X: ndarray, steps: Increments) -> ndarray:
    """Each series' mean absolute increment, about its own trend and the effect of `X`."""
    change = steps.of(x)
    if 0 < X.shape[1] < len(change) / 4:
        change = change - steps.of(X) @ np.linalg.lstsq(steps.of(X), change, rcond=1e-6)[0]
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


def _gains_of_logs(grid: Grid, y: ndarray, X: ndarray, steps: Increments) -> ndarray:
    """How much better a Laplace random walk explains the logarithms, in nats for each move."""
    middle = (y[steps.before] + y[steps.after]) / 2
    moves = steps.of(y) != 0
    plain = _sizes(grid, y, X, steps)[steps.series]
    logged = _sizes(grid, np.log(y), X, steps)[steps.series]
    return np.log(np.maximum(plain / middle, 1e-12) / np.maximum(logged, 1e-12))[moves]


def reads_age(grid: Grid) -> bool:
    """The networks read the time since a series' start, unless that would memorise a few series."""
    return bool((np.diff(grid.bounds) > 1).sum() >= _SERIES_TO_READ_AGE)


def reads_level(level: ndarray, least: int = 2 * _LEVEL_BLOCKS, in_panel: bool = False) -> bool:
    """The networks read these channels' level, as the data visit each level often.

    A panel does, and so does a series in which a twentieth of the `least` values or more covers
    most of their spread, unlike a trend or a price.
    """
    level = level[~np.isnan(level)]
    if in_panel or len(level) < least:
        return in_panel
    means = np.array([x.mean() for x in np.array_split(level, _LEVEL_BLOCKS)])
    order = np.arange(_LEVEL_BLOCKS)
    trend = np.polyfit(order, means, 1)[0] * order
    return bool(means.var() < 0.65 * level.var() and trend.var() <= 0.6 * means.var())


SEASONAL_PERIODS = Choice(
    "sp",
    "The periods of each channel that stand out from its noise, in typical steps. Set by `sp`.",
)
OVERRIDABLE = (noise_step, cut_at_zero, logarithms, reads_age, reads_level)
