"""The values that each channel can take: counts, amounts with zeros, or reals within bounds."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy import ndarray

from sk_nrsde._data.history import History
from sk_nrsde._preprocessing.history import rules
from sk_nrsde._preprocessing.history.grid import Grid
from sk_nrsde.nn._generative.state_space.count_law import Law

Bounds: TypeAlias = tuple[float | None, float | None]
_HEAP = 0.03


class Wall(NamedTuple):
    """Stretches the values above `edge` over all reals, and leaves those far from it as they are.

    It is the inverse of a softplus. Below `deepest`, where the data end, the way back is a
    hyperbola, so that a path which goes on falling is never rounded to the edge.
    """

    edge: float
    softness: float
    deepest: float = -np.inf

    @classmethod
    def fit(cls, y: ndarray, bound: float, whole: bool) -> "Wall | None":
        """If a few of `y` are at the `bound`, the edge lies beyond it. Many need only a cut."""
        if not whole and np.mean(y[~np.isnan(y)] == bound) > _HEAP:
            return None
        softness = float(np.nanstd(y)) or 1.0
        margin = max(np.min(y[y > bound] - bound, initial=softness) / 2, softness / 20)
        wall = cls(bound - (0.5 if whole else margin * (y == bound).any()), softness)
        return wall._replace(deepest=float(np.nanmin(wall._depths(y), initial=-4)) - 1)

    def forward(self, y: ndarray) -> ndarray:
        """Stretch `y`."""
        return self.edge + self.softness * np.maximum(self._depths(y), self.deepest)

    def inverse(self, x: ndarray) -> ndarray:
        """Undo `forward`."""
        depths = (x - self.edge) / self.softness
        depths = np.maximum(depths, self.deepest) - np.log1p((self.deepest - depths).clip(min=0))
        return self.edge + self.softness * (depths.clip(min=0) + np.log1p(np.exp(-np.abs(depths))))

    def log_slope(self, y: ndarray) -> ndarray:
        """The logarithm of the derivative of `forward`."""
        return -np.log(-np.expm1(-((y - self.edge) / self.softness).clip(min=1e-300)))

    def _depths(self, y: ndarray) -> ndarray:
        return (y - self.edge) / self.softness - self.log_slope(y)


@dataclass(frozen=True)
class Support:
    """Each but `bounds` has an entry for each channel."""

    labels: tuple[Hashable, ...]
    distributions: tuple[str, ...]
    laws: ndarray  # of `Law`. A count without one is modelled as a real, and rounded.
    bounds: tuple[float, float]
    walls: tuple[tuple[Wall | None, Wall | None], ...]  # below y, and then below minus the result

    @classmethod
    def fit(
        cls,
        history: History,
        labels: Sequence[Hashable],
        distribution: str,
        bounds: Bounds | None,
        has_laws: bool,
    ) -> "Support":
        """`has_laws` says whether the model has laws for counts."""
        low, high = bounds or (None, None)
        low, high = -np.inf if low is None else float(low), np.inf if high is None else float(high)
        kinds, laws, walls = ["real"] * len(labels), np.zeros(len(labels), dtype=np.int64), []
        grid = Grid.lay_out(history.y, history.y.step()[0], np.inf)
        for n, y in enumerate(grid.y.T):
            _check_bounds(y, low, high, labels[n])
            kinds[n] = rules.distribution(distribution, grid, n, has_laws)
            is_whole, is_free = not np.nan_to_num(y % 1).any(), low <= 0 and high == np.inf
            if kinds[n] != "real" and (odd := _no_counts(y, kinds[n] == "count")):
                raise ValueError(
                    f"distribution={distribution!r} cannot hold channel {labels[n]!r}, which has "
                    f"the value {odd}. Use 'real', or for amounts from zero up 'zero_inflated'."
                )
            if has_laws and is_free and kinds[n] == "zero_inflated":
                laws[n] = Law.INFLATED if is_whole else Law.AMOUNTS
            elif has_laws and is_free and kinds[n] == "count" and rules.is_dispersed(grid, n):
                laws[n] = Law.COUNTS
            elif kinds[n] == "zero_inflated":
                kinds[n] = "count" if is_whole else "real"
            has_walls = not (laws[n] or np.isnan(y).all())
            walls.append(_walls(y, low, high, kinds[n] == "count") if has_walls else (None, None))
        return cls(tuple(labels), tuple(kinds), laws, (low, high), tuple(walls))

    @property
    def rounded(self) -> ndarray:
        """For each channel, whether it is a count that is modelled as a real."""
        return (np.array(self.distributions) == "count") & (self.laws == Law.REAL)

    @property
    def is_real(self) -> ndarray:
        """For each channel, whether it holds neither counts nor amounts."""
        return np.array(self.distributions) == "real"

    @property
    def is_free(self) -> ndarray:
        """For each channel, whether it is real and has no bound."""
        return self.is_real & np.isinf(self.bounds).all()

    def stretched(self, history: History) -> History:
        """`history` as the model sees it."""
        values = history.y.values.copy()
        for n, (below, above) in enumerate(self.walls):
            _check_bounds(y := values[:, n], *self.bounds, self.labels[n])
            if not self.is_real[n] and (odd := _no_counts(y, self.laws[n] != Law.AMOUNTS)):
                warnings.warn(
                    f"Channel {self.labels[n]!r} has the value {odd}, but it was fitted with the "
                    f"distribution {self.distributions[n]!r}, which its forecasts keep. Fit with "
                    "distribution='real' if such values are no errors.",
                    stacklevel=2,
                )
            y = below.forward(y) if below else y
            values[:, n] = -above.forward(-y) if above else y
        return history._replace(y=replace(history.y, values=values))

    def restored(self, values: ndarray) -> ndarray:
        """Undo `stretched`, in place, on (..., channels) `values`."""
        for n, (below, above) in enumerate(self.walls):
            x = -above.inverse(-values[..., n]) if above else values[..., n]
            values[..., n] = below.inverse(x) if below else x
        return values.clip(*self.bounds, out=values)

    def log_slopes(self, y: ndarray) -> ndarray:
        """The logarithm of the derivative of `stretched`, at (rows, channels) values."""
        slopes = np.zeros(y.shape)
        for n, (below, above) in enumerate(self.walls):
            if below:
                slopes[:, n] += below.log_slope(y[:, n])
            if above:
                slopes[:, n] += above.log_slope(-(below.forward(y[:, n]) if below else y[:, n]))
        return slopes


def _walls(y: ndarray, low: float, high: float, whole: bool) -> tuple[Wall | None, Wall | None]:
    below = Wall.fit(y, low, whole) if np.isfinite(low) else None
    if np.isinf(high):
        return below, None
    x = np.append(y, high) if below is None else below.forward(np.append(y, high))
    return below, Wall.fit(-x[:-1], -float(x[-1]), whole)


def _check_bounds(y: ndarray, low: float, high: float, label: Hashable) -> None:
    if len(outside := y[(y < low) | (y > high)]):
        raise ValueError(
            f"Channel {label!r} has {len(outside)} value(s) outside bounds=({low:g}, {high:g}), "
            f"such as {outside[0]:g}. Widen the bounds, or make those values NaN."
        )


def _no_counts(y: ndarray, whole: bool) -> str:
    """A value that is negative, or not `whole`, as text."""
    return next((f"{x:g}" for x in y[(y < 0) | (whole & (y % 1 > 0))]), "")
