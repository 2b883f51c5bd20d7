"""What the trained generative models share, whatever their state is."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._base.runtime import one_torch_thread
from sk_nrsde._data.history import History, Points
from sk_nrsde._preprocessing.history.grid import MOST_STEPS_AHEAD
from sk_nrsde._training.net import Net
from sk_nrsde._training.train import seeded_generator
from sk_nrsde.nn._draws import Draws, FreshDraws


@dataclass(frozen=True)
class GenerativePredictor:
    """A trained model with its encoder. `context` is the steps of a training window.

    An encoder has `step`, `native`, `span`, `periods`, `warp` and `known`.
    """

    net: Net
    encoder: Any
    context: int
    seed: int

    @property
    def model(self) -> Any:
        """The net's module."""
        return self.net.module_

    def forecast(
        self, history: History, times: ndarray, n_samples: int, rng: np.random.Generator | None
    ) -> Iterator[ndarray]:
        """Yield (n_samples, some series, channels, points) paths at `times` (series, points).

        Without `rng` every series gets the same numbers, from the fitted seed. So its paths do not
        depend on the other series, but are not independent of theirs.
        """
        raise NotImplementedError

    def next_values(self, history: History, wanted: Points, n_samples: int) -> Iterator[ndarray]:
        """Yield (n_samples, some of `wanted`, channels, 1) draws, each given the earlier values.

        `wanted` is in order of series and time.
        """
        raise NotImplementedError

    def sample(
        self, history: History, n_samples: int, length: int, rng: np.random.Generator
    ) -> ndarray:
        """New (n_samples, channels, length) series, each begun like a random one of `history`."""
        raise NotImplementedError

    def score(self, history: History, rng: np.random.Generator) -> ndarray:
        """Each series' log-likelihood or its bound, given the first value of each channel."""
        raise NotImplementedError

    def filled(self, history: History, rng: np.random.Generator | None) -> ndarray:
        """``history.y``, filled from the posterior: its centre, or with `rng` a draw."""
        values = history.y.values.copy()
        if (gaps := np.isnan(values).any(axis=1) & np.isfinite(history.y.times)).any():
            filled = self._checked(self._filled(history, history.y.where(gaps).points, rng))
            values[gaps] = np.where(np.isnan(values[gaps]), filled, values[gaps])
        return values

    def _filled(self, history: History, wanted: Points, rng: np.random.Generator | None) -> ndarray:
        """The (wanted, channels) posterior."""
        raise NotImplementedError

    def _horizon(self, history: History, times: ndarray) -> Points:
        """For each series, the time of its last value and then its `times`."""
        step, ends = self.encoder.step, history.y.ends()
        if (empty := np.isnan(ends)).any():
            warnings.warn(
                f"{empty.sum()} series have no value to go on from, the first at position "
                f"{empty.argmax()}. Each starts from the training mean.",
                stacklevel=2,
            )
        ends = np.where(empty, times.min(axis=1) - step, ends)[:, None]
        if (ahead := (times - ends).max() / step) > MOST_STEPS_AHEAD:
            raise ValueError(
                f"The horizon lies {ahead:,.0f} typical steps after a series' last value, and "
                f"at most {MOST_STEPS_AHEAD:,} can be simulated. Check the units of fh."
            )
        # However near it is, a wanted time needs a step of its own.
        times = np.hstack([ends, np.maximum(times, ends + 1e-5 * self.encoder.native)])
        return Points(np.repeat(np.arange(len(times)), times.shape[1]), times.ravel())

    def _with_origins(self, history: History, wanted: Points) -> Points:
        """Each of `wanted`, after the time of the value before it, or else the step before it."""
        table = history.y.where(~np.isnan(history.y.values).all(axis=1))
        # Complex numbers sort by series, and then by time.
        known = np.sort(np.append(-1, table.series + 1j * table.times))
        just_before = wanted.times - 1e-5 * self.encoder.native
        last = known[np.searchsorted(known, wanted.series + 1j * just_before) - 1]
        origins = np.where(last.real == wanted.series, last.imag, wanted.times - self.encoder.step)
        return Points(wanted.series.repeat(2), np.column_stack([origins, wanted.times]).ravel())

    def _beginnings(
        self, history: History, n_samples: int, length: int, rng: np.random.Generator
    ) -> tuple[Points, ndarray]:
        """The first `length` steps of some series, and which of them each sample is to take."""
        origins = history.y.placed()[1]
        chosen, picks = np.unique(
            rng.choice(np.flatnonzero(~np.isnan(origins)), n_samples), return_inverse=True
        )
        times = origins[chosen, None] + self.encoder.step * np.arange(length)
        return Points(np.repeat(chosen, length), times.ravel()), picks

    @property
    def _like(self) -> torch.Tensor:
        return next(self.model.parameters()).detach()

    def _fresh(self, rng: np.random.Generator) -> Draws:
        return FreshDraws(seeded_generator(rng, self._like.device))

    @contextmanager
    def _running(self) -> Iterator[None]:
        with torch.no_grad(), one_torch_thread():
            yield

    def _checked(self, values: ndarray) -> ndarray:
        """Only a channel that training never saw may be NaN."""
        finite = np.isfinite(values)
        if not (finite.all() or (values.ndim > 1 and finite[..., self.encoder.known].all())):
            raise ValueError(
                "The model overflows on these series, whose values or times are far outside the "
                "training range. Check their units."
            )
        return values
