"""The summaries of a forecast's paths, as arrays and as labelled tables."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy import ndarray

from sk_nrsde._data.history_reader import HistoryReader, LabelledHistory
from sk_nrsde._data.limits import check_size
from sk_nrsde._data.time.horizons import Horizon, index_of, place_anywhere
from sk_nrsde._forecasting.forecast_predictor import ForecastPredictor
from sk_nrsde._forecasting.in_sample import paths_at

if TYPE_CHECKING:
    from skpro.distributions import Empirical

Summary = Callable[[ndarray], ndarray]
"""From (paths, series, channels, points) to (figures, series, channels, points)."""


@dataclass(frozen=True)
class Forecasts:
    """The summaries of `n_mc` paths after each series of `past`.

    Tables have channels in `order`.
    """

    predictor: ForecastPredictor
    reader: HistoryReader
    past: LabelledHistory
    fh: Horizon
    n_mc: int
    point: str
    order: list[int] | None
    are_counts: list[int]  # channels

    def points(self) -> ndarray:
        """The (series, channels, points) mean or median."""
        return self._summary(self._center)[0]

    def point_table(self, columns: pd.Index) -> pd.DataFrame:
        """The means or medians, as a labelled table."""
        return self._table(self._center, columns)

    def quantiles(self, columns: pd.Index, alpha: list[float]) -> pd.DataFrame:
        """The quantiles, with a column for each channel and level."""
        return self._table(lambda paths: self._quantiles(paths, alpha), columns)

    def spread(self, columns: pd.Index, between_points: bool) -> pd.DataFrame:
        """Each channel's variances, or its covariances `between_points`."""
        if not between_points:
            return self._table(_variance, columns)
        labels = self._index.get_level_values(-1).unique()
        pairs = pd.MultiIndex.from_product([columns, labels])
        return self._table(_covariance, pairs, is_joint=True)

    def distribution(self, columns: pd.Index, marginal: bool) -> "Empirical":
        """The paths as skpro's `Empirical`. Unless it is `marginal`, its samples are joint."""
        try:
            from skpro.distributions import Empirical
        except ImportError as error:
            raise ImportError(
                "predict_proba needs skpro: pip install 'sk_nrsde[proba]'."
            ) from error
        index = self._index
        check_paths(self.n_mc, len(index) * len(columns))
        paths = self._paths(keeps_shocks=not marginal)
        rows = index[np.tile(np.arange(len(index)), len(paths))]
        levels = [
            np.arange(len(paths)).repeat(len(index)),
            *map(rows.get_level_values, range(rows.nlevels)),
        ]
        table = pd.DataFrame(
            paths.swapaxes(2, 3).reshape(len(rows), -1), pd.MultiIndex.from_arrays(levels), columns
        )
        return Empirical(
            table, time_indep=marginal, skip_init_sorted=True, index=index, columns=table.columns
        )

    @property
    def _index(self) -> pd.Index:
        return index_of(self.fh, self.past, self.reader)

    def _paths(self, keeps_shocks: bool) -> ndarray:
        """All paths. With `keeps_shocks`, those of a panel's future keep its common shocks."""
        rng = np.random.default_rng(self.predictor.seed)
        history, times, n_past = place_anywhere(self.fh, self.past, self.reader)
        is_reordered = keeps_shocks and len(times) > 1 and not n_past
        paths = self._summary(lambda x: x, is_joint=not is_reordered)
        if is_reordered:
            # The values stay those of the other summaries, and take the ranks of joint paths.
            joint = np.hstack(list(self.predictor.forecast(history, times, self.n_mc, rng)))
            np.put_along_axis(paths, joint.argsort(axis=0), np.sort(paths, axis=0), axis=0)
        else:  # The series share their random numbers. Shuffled, their paths are independent.
            paths = np.stack([rng.permutation(x) for x in paths.swapaxes(0, 1)], axis=1)
        return paths[:, :, self.order or slice(None)]

    def _center(self, paths: ndarray) -> ndarray:
        return self._quantiles(paths, [0.5]) if self.point == "median" else _mean(paths)

    def _quantiles(self, paths: ndarray, alpha: list[float]) -> ndarray:
        """The quantiles of `paths`, which for counts are whole numbers."""
        found = np.quantile(paths, alpha, axis=0)
        counted = self.are_counts
        found[:, :, counted] = np.quantile(paths[:, :, counted], alpha, 0, method="inverted_cdf")
        return found

    def _summary(self, summarize: Summary, is_joint: bool = False) -> ndarray:
        """Draw the paths of a few series at a time, and join their summaries.

        A summary `is_joint` if it reads several points of a path together.
        """
        history, times, n_past = place_anywhere(self.fh, self.past, self.reader)
        chunks = paths_at(self.predictor, history, times, n_past, self.n_mc, is_joint)
        return np.concatenate([summarize(paths) for paths in chunks], axis=1)

    def _table(self, summarize: Summary, columns: pd.Index, is_joint: bool = False) -> pd.DataFrame:
        figures = self._summary(summarize, is_joint)[:, :, self.order or slice(None)]
        index = self._index
        return pd.DataFrame(figures.transpose(1, 3, 2, 0).reshape(len(index), -1), index, columns)


def check_paths(n_samples: int, values: int) -> None:
    """Refuse more paths, of so many `values` each, than the memory limit allows."""
    job = f"{n_samples:,} samples of {values:,} values"
    check_size(16 * int(n_samples) * int(values), job, "Ask for fewer at a time")


def _mean(paths: ndarray) -> ndarray:
    """The mean of `paths`, taken about the first so that a constant comes out exactly."""
    return paths[:1] + (paths - paths[:1]).mean(axis=0)


def _variance(paths: ndarray) -> ndarray:
    return (paths - paths[:1]).var(axis=0, ddof=1)[None]


def _covariance(paths: ndarray) -> ndarray:
    centered = paths - _mean(paths)
    return np.einsum("nsci,nscj->jsci", centered, centered) / (len(paths) - 1)
