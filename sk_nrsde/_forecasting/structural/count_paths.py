"""Turn normal paths into counts. Each value gets its own law, and the paths keep their ranks."""

import numpy as np
import torch
from numpy import ndarray
from scipy.special import betainc, gammainc

from sk_nrsde._forecasting.encoding.support import Law

_KNOTS = 96


def quantiles(counts: ndarray, levels: ndarray) -> ndarray:
    """The quantiles at (cells, draws) `levels` of the laws whose `Counts` are (cells, 4)."""
    laws, zeros, mean, shape = counts.T[..., None]
    is_whole = laws != Law.AMOUNTS
    spread = mean / shape + is_whole
    deviation = np.sqrt(mean * spread)
    low = np.floor((mean - 6 * deviation).clip(min=0))
    span = mean + 7 * deviation + 12 * spread - low
    steps = np.arange(_KNOTS)
    # Small counts get a knot each. Between wider ones, the distribution function is a line.
    rising = (steps / (_KNOTS - 1)) ** np.where(low > 0, 1, 3)
    whole = low + steps + np.round((span - _KNOTS).clip(min=0) * rising)
    knots = np.where(is_whole, whole, low + span * rising)
    table = np.empty(knots.shape)
    rows = is_whole[:, 0]
    table[rows] = betainc(shape[rows], knots[rows] + 1, (shape / (shape + mean))[rows])
    table[~rows] = gammainc(shape[~rows], (knots / spread)[~rows])
    table = np.maximum.accumulate(zeros + (1 - zeros) * table, axis=1)
    above = torch.searchsorted(torch.from_numpy(table), torch.from_numpy(levels.copy())).numpy()
    above = above.clip(1, _KNOTS - 1) + _KNOTS * np.arange(len(table))[:, None]
    floor = table.take(above - 1)
    first = knots.take(above - 1)
    share = ((levels - floor) / (table.take(above) - floor).clip(min=1e-300)).clip(0, 1)
    values = first + share * (knots.take(above) - first)
    return np.where(levels <= zeros, 0, np.where(is_whole, np.ceil(values), values))


def by_rank(counts: ndarray, normals: ndarray) -> ndarray:
    """Evenly spaced quantiles, in the order of the (cells, draws) `normals`.

    So the paths' mean and quantiles carry no sampling error.
    """
    levels = np.broadcast_to((np.arange(normals.shape[1]) + 0.5) / normals.shape[1], normals.shape)
    values = np.empty(normals.shape)
    np.put_along_axis(values, normals.argsort(axis=1), quantiles(counts, levels), axis=1)
    return values
