"""The choices of the blend, as ``preprocessing_`` shows them."""

import numpy as np

from sk_nrsde._base.choices import Choice
from sk_nrsde._forecasting.encoding.grid import Grid

_LEAST_ROWS = 200  # A fifth of fewer could not show that the neural SDE helps.
_LEAST_ROWS_A_SERIES = 10
_MOST_STEPS_A_ROW = 10
_LONG_GAP = 1000  # native steps. The grid crosses a longer one in about as many.
_LEAST_UPDATES = 200

NEURAL_WEIGHTS = Choice(
    "neural_weights",
    "The neural SDE's weight in each channel's mean, by steps ahead. The structural has the rest.",
)
NEURAL_SHAPE_WEIGHTS = Choice(
    "neural_shape_weights",
    "Its weight in the spread and the shape of each channel's forecast, by steps ahead.",
)
WIDENINGS = Choice(
    "interval_widenings",
    "The factor on each channel's intervals that held-out periods asked for, by steps ahead.",
)
HELD_OUT_SCORES = Choice(
    "held_out_scores",
    "The quantile loss of each model in the held-out periods, in units of a series' mean step.",
)


def tries_neural_sde(grid: Grid, updates: int) -> bool:
    """Whether the data and the `updates` give a neural SDE a chance.

    It takes every step between two values, and so would see next to nothing of a sparse history.
    """
    series = grid.series[grid.with_value]
    gaps = np.diff(grid.t[grid.with_value])[np.diff(series) == 0]
    return bool(
        len(series) >= _LEAST_ROWS
        and np.bincount(series).max() >= _LEAST_ROWS_A_SERIES
        and gaps.clip(max=_LONG_GAP).mean() <= _MOST_STEPS_A_ROW
        and updates >= _LEAST_UPDATES
    )
