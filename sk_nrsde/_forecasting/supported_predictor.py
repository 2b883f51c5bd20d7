"""Keep a model of reals within bounds, and round its paths to counts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from sk_nrsde._data.history import History, Points
from sk_nrsde._forecasting.generative_predictor import GenerativePredictor
from sk_nrsde._preprocessing.history.support import Support


@dataclass(frozen=True)
class SupportedPredictor(GenerativePredictor):
    """`inner` was trained on the stretched history."""

    inner: GenerativePredictor
    support: Support

    def forecast(
        self, history: History, times: ndarray, n_samples: int, rng: np.random.Generator | None
    ) -> Iterator[ndarray]:
        for paths in self.inner.forecast(self.support.stretched(history), times, n_samples, rng):
            yield self._restored(paths, rng)

    def next_values(self, history: History, wanted: Points, n_samples: int) -> Iterator[ndarray]:
        for paths in self.inner.next_values(self.support.stretched(history), wanted, n_samples):
            yield self._restored(paths, None)

    def sample(
        self, history: History, n_samples: int, length: int, rng: np.random.Generator
    ) -> ndarray:
        made = self.inner.sample(self.support.stretched(history), n_samples, length, rng)
        return self._restored(made[None], rng)[0]

    def score(self, history: History, rng: np.random.Generator) -> ndarray:
        scores, panel = (
            self.inner.score(self.support.stretched(history), rng),
            history.y.placed()[0],
        )
        for y, slopes in zip(panel.values.T, self.support.log_slopes(panel.values).T, strict=True):
            owners = panel.owners[seen := ~np.isnan(y)]
            later = np.diff(owners, prepend=-1) == 0
            scores += np.bincount(owners, slopes[seen] * later, len(scores))
        return scores

    def _filled(self, history: History, wanted: Points, rng: np.random.Generator | None) -> ndarray:
        values = self.inner._filled(self.support.stretched(history), wanted, rng)
        return self.support.restored(values)

    def _restored(self, paths: ndarray, rng: np.random.Generator | None) -> ndarray:
        """Of (paths, series, channels, points). Rounding at random keeps the mean."""
        paths, rounded = (
            self.support.restored(paths.swapaxes(2, 3)).swapaxes(2, 3),
            self.support.rounded,
        )
        if rounded.any():
            reals, (low, high) = paths[:, :, rounded], self.support.bounds
            kept = reals.clip(min=0)
            if len(reals) > 1:  # The cut at zero would raise the mean.
                kept *= reals.mean(0).clip(min=0) / kept.mean(0).clip(min=1e-300)
            shape = kept.shape if rng else (len(kept), 1, *kept.shape[2:])
            chance = (rng or np.random.default_rng(self.seed)).random(shape)
            paths[:, :, rounded] = np.floor(kept + chance).clip(np.ceil(low), np.floor(high))
        return paths
