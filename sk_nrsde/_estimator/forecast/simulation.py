"""Forecasts, new series, imputations and likelihoods from a trained model, in the data's units."""

import copy
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._estimator.forecast.encoding import Encoding
from sk_nrsde._estimator.forecast.grid import MOST_STEPS_AHEAD
from sk_nrsde._estimator.forecast.track import Track
from sk_nrsde._estimator.runtime import one_torch_thread
from sk_nrsde._training.net import Net
from sk_nrsde._training.train import seeded_generator
from sk_nrsde.data.history import History, Points
from sk_nrsde.nn._draws import CentralDraws, Draws, FreshDraws, SharedDraws
from sk_nrsde.nn._forecast.model import GenerativeModel

# Steps times rows times channels, of a forecast and of a likelihood with its mixture.
_CHUNK_CELLS = 2**19
_SCORING_CELLS = 2**15
_MOST_COPIES = 2000
_IMPORTANCE_SAMPLES = 64
_GATE_COPIES = 16


@dataclass(frozen=True)
class Simulator:
    """A trained model with its encoding. A forecast reads `context` steps of history."""

    net: Net
    encoding: Encoding
    context: int
    seed: int

    @property
    def model(self) -> GenerativeModel:
        """The net's module."""
        return self.net.module_

    def forecast(
        self, history: History, times: ndarray, n_samples: int, rng: np.random.Generator | None
    ) -> Iterator[ndarray]:
        """Yield (n_samples, some series, channels, points) paths at `times` (series, points).

        Without `rng` every series gets the same numbers, from the fitted seed. So its paths do not
        depend on the other series, but are not independent of theirs.
        """
        step, ends = self.encoding.step, history.y.ends()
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
        times = np.hstack([ends, np.maximum(times, ends + 1e-5 * self.encoding.native)])
        series = np.repeat(np.arange(len(times)), times.shape[1])
        track = self.encoding.track(history, Points(series, times.ravel()))
        nodes, begins = track.grid.wanted.reshape(times.shape), track.grid.bounds[:-1]
        now, nodes = nodes[:, 0], nodes[:, 1:]
        return self._continue(
            track, np.maximum(now - self.context, begins), now, nodes, n_samples, rng
        )

    def sample(
        self, history: History, n_samples: int, length: int, rng: np.random.Generator
    ) -> ndarray:
        """New (n_samples, channels, length) series, each begun like a random one of `history`."""
        origins = history.y.placed()[1]
        chosen, rows = np.unique(
            rng.choice(np.flatnonzero(~np.isnan(origins)), n_samples), return_inverse=True
        )
        times = origins[chosen, None] + self.encoding.step * np.arange(length)
        track = self.encoding.track(
            history, Points(np.repeat(chosen, length), times.ravel()), settled=True
        )
        nodes = track.grid.wanted.reshape(times.shape)
        first = nodes[:, 0]
        residual = np.full_like(track.parts.residual, np.nan)
        residual[first] = track.origins(first, track.grid.bounds[chosen + 1] - 1)[0]
        track = replace(track, parts=track.parts._replace(residual=residual))
        return np.concatenate(
            list(self._continue(track, first[rows], first[rows], nodes[rows], 1, rng)), axis=1
        )[0]

    def filled(self, history: History, rng: np.random.Generator | None) -> ndarray:
        """``history.y``, filled from the posterior: its centre, or with `rng` a draw."""
        values = history.y.values.copy()
        gaps = np.isnan(values).any(axis=1) & np.isfinite(history.y.times)
        if not gaps.any():
            return values
        wanted = history.y.where(gaps).points
        track = self.encoding.track(history, wanted)
        # In float64, so that rounding does not depend on the batch.
        model, like = copy.deepcopy(self.model).double(), self._like.double()
        copies = _GATE_COPIES if model.gate and not rng else 1
        filled = np.empty(track.grid.y.shape)
        for first, last in _by_length(
            track, np.unique(wanted.series), _CHUNK_CELLS // (8 * copies)
        ):
            origins = track.origins(first, last)
            window = track.windows(first, last, origins, like)
            with self._running():
                if rng:
                    path = model.smooth(window, 1, self._fresh(rng))
                else:
                    path = model.center(window, copies, CentralDraws(self.seed, copies))
            moves = path.transpose(0, 1).cpu().numpy()
            nodes = first[:, None] + np.arange(moves.shape[1])
            real = nodes <= last[:, None]
            filled[nodes[real]] = track.restore(
                moves[None], np.minimum(nodes, last[:, None]), origins[0]
            )[0][real]
        values[gaps] = np.where(
            np.isnan(values[gaps]), self._checked(filled[track.grid.wanted]), values[gaps]
        )
        return values

    def score(self, history: History, rng: np.random.Generator) -> ndarray:
        """Each series' log-likelihood or its bound, given the first value of each channel."""
        track = self.encoding.track(history)
        scores = track.log_jacobians()
        series = np.flatnonzero((np.diff(track.grid.bounds) > 1) & track.baseline.varies.any())
        for first, last in _by_length(track, series, _SCORING_CELLS):
            window = track.windows(first, last, track.origins(first, last), self._like)
            total = 1 if self.model.is_exact(window) else _IMPORTANCE_SAMPLES
            copies, draws = (
                int(np.clip(_SCORING_CELLS // window.y.numel(), 1, total)),
                self._fresh(rng),
            )
            with self._running():
                parts = [
                    self.model.log_weights(window, min(copies, total - done), draws)
                    for done in range(0, total, copies)
                ]
            weights = torch.cat([x.unflatten(1, (len(first), -1)) for x in parts], dim=2).double()
            scores[track.grid.series[first]] += (
                (weights.logsumexp(2) - math.log(total)).sum(0).cpu().numpy()
            )
        return self._checked(scores)

    def _continue(
        self,
        track: Track,
        first: ndarray,
        now: ndarray,
        nodes: ndarray,
        n_samples: int,
        rng: np.random.Generator | None,
    ) -> Iterator[ndarray]:
        """Paths at `nodes` (rows, points), from the windows between `first` and `now`."""
        last = nodes.max(axis=1)
        cells = (last - now).max() * min(n_samples, _MOST_COPIES) + self.context * min(
            n_samples, 256
        )
        size = max(_CHUNK_CELLS // (cells * len(track.modelled)), 1)
        for rows in np.split(np.arange(len(now)), np.arange(size, len(now), size)):
            origins = track.origins(first[rows], now[rows])
            # Shared numbers reach the same nodes only in windows of one length.
            past = track.windows(
                first[rows], now[rows], origins, self._like, 1 if rng else self.context
            )
            future = track.windows(now[rows], last[rows], origins, self._like)
            steps = torch.from_numpy(nodes[rows] - now[rows, None]).to(self._like.device)
            parts = []
            for done in range(0, n_samples, _MOST_COPIES):
                copies = min(n_samples - done, _MOST_COPIES)
                draws = self._fresh(rng) if rng else SharedDraws(self.seed, copies).stream(done)
                with self._running():
                    paths = self.model.forecast(past, future, copies, draws)
                paths = torch.cat([torch.zeros_like(paths[:1]), paths]).unflatten(1, (-1, copies))
                moves = paths[steps, torch.arange(len(rows)).to(steps)[:, None]].permute(2, 0, 1, 3)
                parts.append(track.restore(moves.cpu().numpy(), nodes[rows], origins[0]))
            yield self._checked(np.concatenate(parts)).swapaxes(2, 3)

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
        known = (
            values if values.ndim == 1 else values[..., ~np.isnan(self.encoding.baseline.center)]
        )
        if not np.isfinite(known).all():
            raise ValueError(
                "The model overflows on these series, whose values or times are far outside the "
                "training range. Check their units."
            )
        return values


def _by_length(track: Track, series: ndarray, cells: int) -> Iterator[tuple[ndarray, ndarray]]:
    """The first and last nodes of `series`, in chunks of like length and about `cells` values."""
    lengths = np.diff(track.grid.bounds)
    series = series[np.argsort(-lengths[series], kind="stable")]
    while len(series):
        size = max(cells // (lengths[series[0]] * len(track.modelled)), 1)
        chunk, series = series[:size], series[size:]
        yield track.grid.bounds[chunk], track.grid.bounds[chunk + 1] - 1
