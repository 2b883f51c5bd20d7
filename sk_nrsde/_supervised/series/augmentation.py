"""Random variants of training series, for sets too small to show what does not matter."""

from dataclasses import replace

import numpy as np

from sk_nrsde._data.lattice import interpolated
from sk_nrsde._data.panel import Panel

# All were set by cross-validation.
_SHIFT_DEVIATION = 0.05  # of each end, as a share of the series
_SPEED_DEVIATION = 0.2  # of the logarithm
_SIZE_DEVIATION = 0.15  # likewise
_SPEEDS = 5


def distorted(panel: Panel, channels: int, rng: np.random.Generator) -> Panel:
    """`panel` with its first `channels` shifted, played at a varying speed, and rescaled.

    The times stay, and so do the places of missing values.
    """
    owners = panel.owners
    size = len(panel)
    first = panel.starts[owners]
    last = panel.lengths[owners] - 1
    place = _SPEEDS * (np.arange(len(owners)) - first) / np.maximum(last, 1)
    start, end = rng.normal([[0], [1]], _SHIFT_DEVIATION, (2, size))
    speeds = rng.lognormal(0, _SPEED_DEVIATION, (size, _SPEEDS))
    speeds *= ((end - start) / speeds.sum(axis=1))[:, None]
    covered = (speeds[owners] * (place[:, None] - np.arange(_SPEEDS)).clip(0, 1)).sum(axis=1)
    source = (start[owners] + covered).clip(0, 1) * last
    whole = interpolated(replace(panel, values=panel.values[:, :channels]))
    below = whole[first + np.floor(source).astype(np.int64)]
    above = whole[first + np.ceil(source).astype(np.int64)]
    moved = below + (source % 1)[:, None] * (above - below)
    values = panel.values.copy()
    values[:, :channels] = moved * rng.lognormal(0, _SIZE_DEVIATION, (size, channels))[owners]
    return replace(panel, values=np.where(np.isnan(panel.values), np.nan, values))
