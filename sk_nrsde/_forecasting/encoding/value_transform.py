"""The one transform between a user's values and those that a forecasting model sees.

On the way in, bounded values are stretched over all reals, and some channels are put in
logarithms. On the way out both are undone, a channel that has never been negative is cut off at
zero, and counts are rounded.
"""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy import ndarray

from sk_nrsde._base.choices import Choices, Overrides
from sk_nrsde._data.history import History, Table
from sk_nrsde._files.records import record
from sk_nrsde._forecasting.encoding import rules
from sk_nrsde._forecasting.encoding.grid import Grid
from sk_nrsde._forecasting.encoding.log_transform import LogTransform
from sk_nrsde._forecasting.encoding.support import Law, Support


@record("value transform")
@dataclass(frozen=True)
class ValueTransform:
    """The transform of each channel, as training chose it."""

    support: Support
    logarithms: LogTransform
    never_negative: ndarray  # (channels,), like the next
    known: ndarray  # whether training had any value

    @classmethod
    def fit(
        cls,
        grid: Grid,
        X: ndarray,
        support: Support,
        log_transform: bool | str,
        overrides: Overrides,
    ) -> "ValueTransform":
        """Choose it for the stretched values on `grid`. `X` holds the regressors at its nodes."""
        is_cut = [
            overrides.channel(n, rules.cut_at_zero, y, log_transform)
            for n, y in enumerate(grid.y.T)
        ]
        return cls(
            support=support,
            logarithms=LogTransform.fit(grid, X, support, log_transform, overrides),
            never_negative=(support.laws != Law.REAL) | (support.is_free & is_cut),
            known=~np.isnan(grid.y).all(axis=0),
        )

    def stretched(self, history: History) -> Table:
        """The values of `history` before any logarithm, without the channels that are unknown.

        Logarithms come later, so that values at one time are averaged without them.
        """
        table = self.support.stretched(history).y
        return replace(table, values=np.where(self.known, table.values, np.nan))

    def floors(self, grid: Grid) -> ndarray:
        """The (series, channels) least value of a forecast, for the stretched values on `grid`.

        It is 0 where no value has been negative, in that series or in training.
        """
        floors = np.tile(np.where(self.never_negative, 0, -np.inf), (grid.n_series, 1))
        nodes, channels = np.nonzero(grid.y < 0)
        floors[grid.series[nodes], channels] = -np.inf
        return floors

    def inverse(self, values: ndarray, floors: ndarray | float) -> ndarray:
        """Take a model's (..., channels) `values` to the data's units. It may overwrite them."""
        values = self.logarithms.inverse(values)
        np.maximum(values, floors, out=values)
        return values if self.support.is_free.all() else self.support.restored(values)

    def round_counts(self, paths: ndarray, rng: np.random.Generator, shared: bool) -> None:
        """Round the counts among the (paths, series, channels, points), in place.

        Rounding at random keeps the mean. If `shared`, all series get the same random numbers.
        """
        channels = self.support.rounded
        reals = paths[:, :, channels]
        kept = reals.clip(min=0)
        if len(reals) > 1:  # The cut at zero would raise the mean.
            kept *= reals.mean(0).clip(min=0) / kept.mean(0).clip(min=1e-300)
        shape = (len(kept), 1, *kept.shape[2:]) if shared else kept.shape
        low, high = self.support.bounds
        paths[:, :, channels] = np.floor(kept + rng.random(shape)).clip(
            np.ceil(low), np.floor(high)
        )

    def log_jacobians(self, history: History, grid: Grid, scored: ndarray) -> ndarray:
        """Each series' log Jacobian, which turns a model's log density into that of the data.

        `grid` holds the transformed `history`, and `scored` marks the values that were counted.
        """
        slopes = np.where(scored, self.logarithms.log_slope(grid.y), 0)
        totals = np.bincount(grid.series, slopes.sum(axis=1), grid.n_series).astype(np.float64)
        panel = history.y.placed()[0]
        for y, slopes in zip(panel.values.T, self.support.log_slopes(panel.values).T, strict=True):
            seen = ~np.isnan(y)
            owners = panel.owners[seen]
            is_later = np.diff(owners, prepend=-1) == 0  # A channel's first value is given.
            totals += np.bincount(owners, slopes[seen] * is_later, len(totals))
        return totals

    def choices(self) -> Choices:
        """What the rules chose for each channel."""
        labels = self.support.labels
        distributions = zip(labels, self.support.distributions, strict=True)
        return {
            rules.logarithms: list(compress(labels, self.logarithms.logged)),
            rules.cut_at_zero: list(compress(labels, self.never_negative)),
            rules.distribution: {name: x for name, x in distributions if x != "real"} or None,
        }
