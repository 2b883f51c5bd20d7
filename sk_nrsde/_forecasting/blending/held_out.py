"""The periods that the neural SDE does not train on, and the forecasts of them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from sk_nrsde._forecasting.encoding.grid import Grid

LEVELS = (np.arange(15) + 0.5) / 15  # of the quantiles that are scored
STRUCTURAL_PATHS = 600
NEURAL_PATHS = 105  # They cost more.
_SHARE = 0.2
# Further periods see other seasons and regimes. But they lie amid the training data, and so are
# easier than the future: many would make the intervals too narrow.
_MOST_PERIODS = 4
# Forecasts of a few steps are cheap, so many origins make them.
_NEAR_POINTS = 3
_NEAR_ORIGINS = 1500
_FAR_ORIGINS = 160
_LEAST_ORIGINS = 40


class Backtest(NamedTuple):
    """Forecasts to make. Each row of `nodes` is an origin, and then the nodes to forecast."""

    nodes: ndarray
    is_scored: ndarray  # (rows, points)


def held_out_nodes(grid: Grid, window: int) -> ndarray:
    """Mark the nodes whose values lie in held-out periods.

    A series is cut into equal stretches, and the last fifth of each is held out. That should last
    a `window`, so a short series is one stretch.
    """
    with_value = grid.with_value
    series = grid.series[with_value]
    earlier = np.arange(len(series)) - np.searchsorted(series, series)
    steps = np.bincount(series)[series] - 1
    stretches = np.clip(_SHARE * steps // window, 1, _MOST_PERIODS)
    place = earlier / np.maximum(steps, 1) * stretches
    held = np.zeros(len(grid.t), dtype=bool)
    held[with_value] = (earlier > 1) & (np.ceil(place - 1e-9) - place < _SHARE)
    return held


def backtests(grid: Grid, held: ndarray, window: int) -> list[Backtest]:
    """Forecasts of the `held` values from origins just before and among them."""
    is_held = held[grid.with_value]
    # The held values that follow each one without a break
    breaks = np.append(np.flatnonzero(~is_held), len(is_held))
    places = np.arange(len(is_held))
    reach = breaks[np.searchsorted(breaks, places, side="right")] - 1 - places

    found = []
    share = grid.y.shape[1] ** -0.5  # Further channels give further evidence, and cost more.
    points = min(window, reach.max(initial=0))
    # Shorter forecasts cost less, and so can be more.
    far_origins = _FAR_ORIGINS * window // max(points, 1)
    for first, last, most in (0, _NEAR_POINTS, _NEAR_ORIGINS), (_NEAR_POINTS, points, far_origins):
        origins = np.random.default_rng(0).permutation(np.flatnonzero(reach > first))
        origins = np.sort(origins[: max(int(share * min(most, _NEAR_ORIGINS)), _LEAST_ORIGINS)])
        ahead = np.arange(first, min(last, points)) + 1
        if len(origins) and len(ahead):
            found.append(Backtest(grid.values_after(origins, ahead), ahead <= reach[origins, None]))
    return found


def quantiles_of(chunks: Iterable[ndarray]) -> ndarray:
    """The (rows, channels, points, `LEVELS`) quantiles of a model's paths."""
    parts = []
    for paths in chunks:
        ordered = np.sort(np.moveaxis(paths, 0, -1).copy())
        parts.append(ordered[..., (LEVELS * len(paths)).astype(np.int64)])
    return np.concatenate(parts)
