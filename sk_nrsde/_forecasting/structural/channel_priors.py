"""What a panel says of each channel's level and scale, before any filter has run."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from sk_nrsde._base.choices import Overrides
from sk_nrsde._files.records import record
from sk_nrsde._forecasting.encoding.grid import Grid, Increments
from sk_nrsde._forecasting.encoding.series_scales import ROUNDING
from sk_nrsde._forecasting.structural import rules
from sk_nrsde._kernels.cpu.kalman import MOVES_FOR_A_SCALE

_SERIES_TO_COMPARE = 4
_LONE_SERIES_WEIGHT = 2.0
_MOST_WEIGHT = 50.0


@record("channel")
@dataclass(frozen=True)
class ChannelPrior:
    """A channel's centre and scale. The filter sees ``(value - center) / unit``."""

    center: float  # NaN if training had no value
    unit: float
    spread: float  # of all values, in units, like the rest
    extent: tuple[float, float]
    pooled: bool  # whether a new series' level is likely to be near the others'
    slope: float | None  # if every series was exactly a line of it, in the data's units
    scale_weight: float  # the values that the panel's scale is worth beside a series' own
    scale_power: float  # how that scale grows with a series' magnitude
    magnitudes: tuple[float, float]  # the least in training, and the one whose scale is 1
    usual: float = 1.0  # the filter's innovation in such a series
    holds_counts: bool = False

    @classmethod
    def fit(
        cls, grid: Grid, channel: int, x: ndarray, logged: bool, overrides: Overrides
    ) -> "ChannelPrior":
        """Measure the (nodes,) values `x`."""
        seen = ~np.isnan(x)
        if not seen.any():
            return cls(np.nan, 1.0, 1.0, (0.0, 0.0), False, 0.0, 1.0, 0.0, (1.0, 1.0))
        values = x[seen]
        owners = grid.series[seen]
        means = grid.series_means(owners, values)[np.unique(owners)]
        magnitudes = grid.series_means(owners, np.abs(values))
        center = float(np.median(means))
        spread = float(np.sqrt(np.mean((values - center) ** 2)))
        is_constant = spread <= ROUNDING * abs(center)

        scales, moves = rough_scales(grid, channel, x)
        has_scale = moves >= min(MOVES_FOR_A_SCALE, max(moves.max(), 1))
        if has_scale.any():
            unit = float(np.median(scales[has_scale])) or 1
            calmest = np.quantile(scales[has_scale], 0.1, method="lower")
        else:
            unit = calmest = (abs(center) if is_constant else spread) or 1
        distance = np.abs(means - center).mean()
        pooled = overrides.channel(channel, rules.pooled_level, distance, calmest)
        weight, power, typical = _law_of_scales(
            scales[has_scale],
            magnitudes[has_scale],
            moves[has_scale],
            unit,
            follows_magnitude=not (pooled or logged),
        )

        low, high = (np.quantile(values, [0.001, 0.999]) - center) / unit
        return cls(
            center=center,
            unit=unit,
            spread=spread / unit or 1.0,
            extent=(float(low), float(high)),
            pooled=pooled,
            slope=_exact_slope(x, grid.increments[channel], is_constant),
            scale_weight=weight,
            scale_power=power,
            magnitudes=(float(magnitudes[magnitudes > 0].min(initial=typical)), typical),
        )

    @property
    def varies(self) -> bool:
        """Whether there is anything to learn."""
        return self.slope is None

    def prior_scales(self, magnitudes: ndarray) -> ndarray:
        """The scale that the panel expects of series with those mean absolute values."""
        least, typical = self.magnitudes
        return (np.maximum(magnitudes, least) / typical) ** self.scale_power


def rough_scales(grid: Grid, channel: int, x: ndarray) -> tuple[ndarray, ndarray]:
    """Each series' mean absolute increment, and how many of its increments are above rounding."""
    steps = grid.increments[channel]
    change = np.abs(steps.of(x))
    moved = change > ROUNDING * np.abs(x[steps.after])
    sizes = change * moved * steps.weight
    moves = np.bincount(steps.series, moved, grid.n_series)
    # One glitch must not set a scale, so no increment counts for far more than the usual one.
    usual = grid.series_means(steps.series[moved], np.log(sizes[moved]))
    sizes = np.minimum(sizes, 30 * np.exp(usual)[steps.series])
    return grid.series_means(steps.series, sizes), moves


def _exact_slope(x: ndarray, steps: Increments, is_constant: bool) -> float | None:
    """The slope of the line that every series follows, if there is one."""
    change = steps.of(x)
    if not len(change):  # Lone values show nothing of how a series moves.
        return 0.0 if is_constant else None
    rounding = ROUNDING * np.abs(x[steps.after])
    if (np.abs(change) <= rounding).all():
        return 0.0
    slope = float(np.median(change / steps.span))
    # Any two values lie on a line.
    is_line = len(change) > 1 and (np.abs(change - slope * steps.span) <= 10 * rounding).all()
    return slope if is_line else None


def _law_of_scales(
    scales: ndarray, magnitudes: ndarray, moves: ndarray, unit: float, follows_magnitude: bool
) -> tuple[float, float, float]:
    """Fit ``scale / unit = (magnitude / typical) ** power`` over the series.

    Return the number of values that this law is worth, the power and the typical magnitude.
    """
    if len(scales) < _SERIES_TO_COMPARE:
        return _LONE_SERIES_WEIGHT, 0.0, 1.0
    logs = np.log(scales)
    sizes = np.log(magnitudes)
    power = 0.0
    typical = 1.0
    if follows_magnitude and sizes.std() > 0:
        power = float(np.clip(np.polyfit(sizes - sizes.mean(), logs, 1)[0], 0, 1))
        typical = float(np.exp(np.median(sizes - (logs - np.log(unit)) / max(power, 0.1))))
    # The logarithm of a scale from n values has a variance of about 0.7 / n by chance.
    variance = (logs - power * sizes).var(ddof=1) - np.mean(0.7 / moves)
    weight = np.clip(0.5 / max(variance, 1e-9), 0.5, min(len(scales), _MOST_WEIGHT))
    return float(weight), power, typical
