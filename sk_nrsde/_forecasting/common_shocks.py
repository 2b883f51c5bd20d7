"""The shocks that the series of a panel share, so that the paths of their sum are right.

The model's errors over the recent past give a few factors. Each series then takes a part of its
random numbers from those. Its own law stays as it is, and the cost is linear in the series.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy import ndarray
from sklearn.utils.extmath import randomized_svd

from sk_nrsde._forecasting.encoding.grid import Grid
from sk_nrsde.nn._draws import CorrelatedDraws, Draws, FreshDraws, SharedDraws

# A lasting common shock may hide behind each series' errors at first, and show a few steps on.
LEADS = (1, 6)  # in rows
PATHS = 16  # from which an error and its usual size are read
_ORIGINS = 128  # the last of each series
_VALUES = 2**15  # Larger panels need fewer origins each to show a factor.
_LEAST_ORIGINS = 24
_MOST_FACTORS = 6
_SHUFFLES = 19  # A factor must beat them all, which chance does once in twenty times.
_LARGEST_ERROR = 3  # in deviations


@dataclass(frozen=True)
class CommonShocks:
    """Each series' (series, factors) loadings, in a forecast's first step and in later ones."""

    first: ndarray
    later: ndarray
    delays: ndarray  # (series,): the steps by which each one's last value precedes the latest
    seed: int

    def of(self, series: ndarray | slice) -> "CommonShocks":
        """The shocks of some of the series."""
        return replace(
            self, first=self.first[series], later=self.later[series], delays=self.delays[series]
        )

    def correlated(self, own: Draws, copies: int, stream: int) -> Draws:
        """Correlate the `own` numbers of `copies` paths of each series.

        Calls with the same `stream` get the same values of the factors.
        """
        assert isinstance(own, FreshDraws)
        return CorrelatedDraws(
            own.generator,
            factors=SharedDraws(self.seed, copies).stream(stream),
            first=torch.from_numpy(self.first),
            later=torch.from_numpy(self.later),
            delays=tuple(self.delays.tolist()),
            settling=LEADS[1] / 2,
        )


def recent_origins(grid: Grid) -> ndarray:
    """Rows of nodes: a recent origin, and the values that are `LEADS` later. The last pads them."""
    most = np.clip(_VALUES // grid.n_series, _LEAST_ORIGINS, _ORIGINS)
    places = np.flatnonzero((grid.values_left > 0) & (grid.values_left <= most))
    return grid.values_after(places, np.array(LEADS))


def common_loadings(
    grid: Grid, step: float, nodes: ndarray, chunks: Iterable[ndarray]
) -> tuple[ndarray, ndarray]:
    """The first and the later loadings of the errors of `chunks`, which forecast `nodes`.

    Errors are paired if their times lie in the same `step` of the clock.
    """
    moments = [np.stack([x.mean(axis=0), x.std(axis=0)]) for x in chunks]
    means, deviations = np.concatenate(moments, axis=1)
    errors = grid.y[nodes[:, 1:]].swapaxes(1, 2) - means
    errors = np.nan_to_num(errors / np.where(deviations > 0, deviations, np.inf))

    loadings = []
    for n in range(len(LEADS)):
        targets = nodes[:, n + 1]
        times, places = np.unique((grid.points.times[targets] / step).round(), return_inverse=True)
        # Series that share few times would fill a table that is nearly empty.
        busiest = np.sort(np.argsort(-np.bincount(places), kind="stable")[: 2 * _ORIGINS])
        columns = np.full(len(times), -1)
        columns[busiest] = np.arange(len(busiest))
        table = np.zeros((grid.n_series, len(busiest) + 1, grid.y.shape[1]), dtype=np.float32)
        table[grid.series[targets], columns[places]] = errors[..., n]
        loadings.append(_loadings(table[:, :-1].swapaxes(1, 2).reshape(grid.n_series, -1)))

    first, later = loadings
    # Errors that overlap in time are weak evidence, so the later ones may show no factor.
    return first, later if later.any() else first


def _loadings(errors: ndarray) -> ndarray:
    """The (series, factors) loadings of (series, times) `errors`, in which 0 is missing.

    As in parallel analysis, a factor counts if it is stronger than any that appears when each
    series is shifted in time at random.
    """
    errors = _standardized(_standardized(errors).clip(-_LARGEST_ERROR, _LARGEST_ERROR))
    errors /= np.maximum(np.linalg.norm(errors, axis=1, keepdims=True), 1e-9)
    rng = np.random.default_rng(0)
    n_series, n_times = errors.shape
    rows = np.arange(n_series)[:, None]
    by_chance = []
    for _ in range(_SHUFFLES):
        shifted = errors[
            rows, (np.arange(n_times) + rng.integers(n_times, size=rows.shape)) % n_times
        ]
        by_chance.append(randomized_svd(shifted, 1, n_iter=2, random_state=0)[1][0])

    vectors, strengths, _ = randomized_svd(errors, _MOST_FACTORS, random_state=0)
    # Strong factors leave less variance to chance, so that weaker ones can be told from it.
    total = max(np.square(errors).sum(), 1e-9)
    left = 1 - np.append(0, np.square(strengths).cumsum()[:-1]) / total
    is_clear = strengths**2 > max(by_chance) ** 2 * np.maximum(left, 0.1) + 1e-4
    count = min(int(is_clear.cumprod().sum()), n_series - 1)
    # As in probabilistic PCA, each factor also holds some of the series' own variance.
    own = (total - np.square(strengths[:count]).sum()) / (n_series - count)
    loadings = vectors[:, :count] * np.sqrt((strengths[:count] ** 2 - own).clip(min=0))
    return loadings / np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), 1)


def _standardized(errors: ndarray) -> ndarray:
    """Give each row's errors that are not 0 a mean square of 1."""
    counts = np.count_nonzero(errors, axis=1)[:, None]
    return errors * np.sqrt(counts / (np.square(errors).sum(axis=1, keepdims=True) + 1e-30))
