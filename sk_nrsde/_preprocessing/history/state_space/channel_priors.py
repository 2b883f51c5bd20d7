"""What a panel says of each channel's level and scale, before any filter has run."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from sk_nrsde._kernels.cpu.kalman import MOVES_FOR_A_SCALE
from sk_nrsde._preprocessing.choices import Overrides
from sk_nrsde._preprocessing.history import rules
from sk_nrsde._preprocessing.history.grid import Grid
from sk_nrsde._preprocessing.history.series_scales import ROUNDING

_SERIES_TO_COMPARE = 4
_LONE_SERIES_WEIGHT, _MOST_WEIGHT = 2.0, 50.0


@dataclass(frozen=True)
class Channel:
    """The filter sees ``(value - center) / unit``, after any logarithm."""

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
    ) -> "Channel":
        """Measure the (nodes,) values `x`."""
        if not (seen := ~np.isnan(x)).any():
            return cls(np.nan, 1.0, 1.0, (0.0, 0.0), False, 0.0, 1.0, 0.0, (1.0, 1.0))
        values, owners, steps = x[seen], grid.series[seen], grid.increments[channel]
        means = grid.series_means(owners, values)[np.unique(owners)]
        magnitudes = grid.series_means(owners, np.abs(values))
        center, rounding = float(np.median(means)), ROUNDING * np.abs(x[steps.after])
        spread = float(np.sqrt(np.mean((values - center) ** 2)))
        change = steps.of(x)
        slope = float(np.median(change / steps.span)) if len(change) else 0.0
        is_flat = (np.abs(change) <= rounding).all()
        # Any two values lie on a line, and lone values show nothing of how a series moves.
        is_line = len(change) > 1 and (np.abs(change - slope * steps.span) <= 10 * rounding).all()
        is_exact = is_line or (is_flat and (len(change) > 0 or spread <= ROUNDING * abs(center)))

        scales, moves = rough_scales(grid, channel, x)
        known = moves >= min(MOVES_FOR_A_SCALE, max(moves.max(), 1))
        usual = np.median(scales[known]) if known.any() else spread or abs(center)
        unit = float(usual if known.any() or spread > ROUNDING * abs(center) else abs(center)) or 1
        calmest = np.quantile(scales[known], 0.1, method="lower") if known.any() else unit
        pooled = overrides.channel(
            channel, rules.pooled_level, np.abs(means - center).mean(), calmest
        )
        weight, power, typical = _LONE_SERIES_WEIGHT, 0.0, 1.0
        if known.sum() >= _SERIES_TO_COMPARE:
            logs, sizes = np.log(scales[known]), np.log(magnitudes[known])
            if not (pooled or logged) and sizes.std() > 0:
                power = float(np.clip(np.polyfit(sizes - sizes.mean(), logs, 1)[0], 0, 1))
                typical = float(np.exp(np.median(sizes - (logs - np.log(unit)) / max(power, 0.1))))
            # The logarithm of a scale from n values has a variance of about 0.7 / n by chance.
            variance = (logs - power * sizes).var(ddof=1) - np.mean(0.7 / moves[known])
            weight = float(np.clip(0.5 / max(variance, 1e-9), 0.5, min(known.sum(), _MOST_WEIGHT)))
        low, high = (np.quantile(values, [0.001, 0.999]) - center) / unit
        return cls(
            center,
            unit,
            spread / unit or 1.0,
            (float(low), float(high)),
            pooled,
            (0.0 if is_flat else slope) if is_exact else None,
            weight,
            power,
            (float(magnitudes[magnitudes > 0].min(initial=typical)), typical),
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
    sizes, moves = change * moved * steps.weight, np.bincount(steps.series, moved, grid.n_series)
    # One glitch must not set a scale, so no increment counts for far more than the usual one.
    usual = grid.series_means(steps.series[moved], np.log(sizes[moved]))
    sizes = np.minimum(sizes, 30 * np.exp(usual)[steps.series])
    return grid.series_means(steps.series, sizes), moves
