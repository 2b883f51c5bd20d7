"""What the heads read of an origin's past: a count's sales, and the covariates that lead."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from sk_nrsde._forecasting.encoding.support import Law
from sk_nrsde._forecasting.structural.count_law import COUNT_FEATURES
from sk_nrsde._forecasting.structural.past_covariates import LAGS
from sk_nrsde._forecasting.structural.sequences import Sequences
from sk_nrsde._forecasting.structural.structure import Structure
from sk_nrsde._kernels.cpu.fading import fading_means

_OF_RATES = np.array([0.0, 0.55, 0.8, 0.92, 0.97, 0.998])
_OF_COVARIATES = (0.75, 0.95)
_IMAGINED = 0.3  # sales before a series begins, so that no rate is 0


class _Signs(NamedTuple):
    """The count features after the rates, in the order that `CountHead` reads them."""

    zeros: ndarray  # their share, in the long run
    spread_of_sales: ndarray  # the logarithm of their coefficient of variation
    recent_zeros: ndarray
    size_of_sales: ndarray
    silence: ndarray  # how unlikely the present pause is
    has_sold: ndarray
    since_last_sale: ndarray
    since_first_sale: ndarray
    chance: ndarray  # the relative error of a mean of so few values


def count_features(structure: Structure, sequences: Sequences, origins: ndarray) -> ndarray:
    """The (origins, channels, `COUNT_FEATURES`) inputs of `CountHead`, if there are counts."""
    laws = structure.laws
    found = np.ones((len(origins), len(laws), COUNT_FEATURES * laws.any()), dtype=np.float32) / 2
    for n in np.flatnonzero(laws).tolist():
        unit = structure.channels[n].unit if laws[n] == Law.AMOUNTS else 1.0
        found[:, n] = _of_channel(sequences, origins, n, unit)
    return found


def _of_channel(sequences: Sequences, origins: ndarray, channel: int, unit: float) -> ndarray:
    """The count features of one channel: six rates, and then `_Signs`."""
    rows = np.flatnonzero(~np.isnan(sequences.values[:, channel]))
    y = sequences.values[rows, channel].clip(min=0) / unit
    begins = np.searchsorted(rows, sequences.bounds[sequences.series_of(origins)])
    ends = np.searchsorted(rows, origins, side="right")

    def faded(values: ndarray, kept: ndarray | tuple[float, ...]) -> tuple[ndarray, ndarray]:
        table = values[:, None].repeat(len(kept), axis=1)
        return fading_means(table, np.array(kept), begins, ends)

    means, weights = faded(y, _OF_RATES)
    usual = (means[:, -1:] * weights[:, -1:] + _IMAGINED) / (weights[:, -1:] + _IMAGINED)
    rates = np.column_stack([(means + 0.02 * usual)[:, :-1] / 1.02, usual])
    zeros, weights = faded(y == 0, (0.98, 0.8))
    zeros = (zeros * weights + 0.5) / (weights + 1)

    # A sale is a value above zero, as in Croston's method.
    sold = np.where(y > 0, y, np.nan)
    sizes, sales = faded(sold, (0.97,))
    squares = faded(sold**2, (0.97,))[0]
    spread = (sales * (squares / (sizes**2 + 1e-300) - 1).clip(min=0) + 1) / (sales + 1)
    positions = np.append(-1, np.flatnonzero(y > 0))
    before = np.searchsorted(positions, begins)
    upto = np.searchsorted(positions, ends)
    has_sold = upto > before
    since_last = ends - np.where(has_sold, positions[upto - 1] + 1, begins)
    since_first = has_sold * (ends - positions[before.clip(max=len(positions) - 1)])

    # A pause beyond the longest so far, which the item's pace makes unlikely, says it has stopped.
    owners = np.append(-1, sequences.series_of(rows[positions[1:]]))
    pauses = np.append(0, (np.diff(positions) - 1) * (np.diff(owners) == 0))
    longest = (np.maximum.accumulate(pauses + owners * len(y)) - owners * len(y))[upto - 1]
    pace = (upto - before) / np.maximum(since_first - since_last + 2, upto - before + 1)
    silence = has_sold * (since_last - longest).clip(min=0) * -np.log1p(-pace)

    signs = _Signs(
        zeros=zeros[:, 0],
        spread_of_sales=np.log(spread) / 2,
        recent_zeros=2 * zeros[:, 1] - 1,
        size_of_sales=np.log1p(sizes),
        silence=np.minimum(silence, 20) / 4,
        has_sold=has_sold,
        since_last_sale=np.log1p(since_last) / 2,
        since_first_sale=np.log1p(since_first.clip(max=100)) / 2 - 1,
        chance=1 / np.sqrt(1 + ends - begins),
    )
    return np.column_stack([unit * rates, *signs])


def past_covariate_features(sequences: Sequences, origins: ndarray) -> ndarray:
    """The recent values and fading means of the past covariates, at each origin."""
    columns = sequences.past_covariates.shape[1]
    if not columns:
        return np.zeros((len(origins), 0), dtype=np.float32)
    begins = sequences.bounds[sequences.series_of(origins)]
    lagged = [sequences.past_covariates[np.maximum(origins - n, begins)] for n in range(LAGS)]
    table = np.tile(sequences.past_covariates, len(_OF_COVARIATES))
    kept = np.repeat(_OF_COVARIATES, columns)
    means = fading_means(table, kept, begins, origins + 1)[0]
    return np.hstack([*lagged, means]).clip(-6, 6).astype(np.float32)
