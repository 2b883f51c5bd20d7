"""Forecasts, new series, imputations and likelihoods from a trained model, in the data's units."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._data.history import History, Points
from sk_nrsde._data.limits import check_size, chunk_bytes
from sk_nrsde._forecasting.generative_predictor import GenerativePredictor
from sk_nrsde._preprocessing.history.history_encoder import HistoryEncoder
from sk_nrsde._preprocessing.history.residuals import Residuals
from sk_nrsde.nn._draws import CentralDraws, SharedDraws, brownian

# Steps times rows times channels, of a forecast and of a likelihood with its mixture.
_CHUNK_CELLS = 2**19
_SCORING_CELLS = 2**15
_MOST_COPIES = 2000
_BYTES_A_STEP, _BYTES_A_VALUE = 110, 40  # of one path, as measured
_IMPORTANCE_SAMPLES = 64
_GATE_COPIES = 16


@dataclass(frozen=True)
class Simulator(GenerativePredictor):
    """A trained model whose state is the channels. A forecast reads `context` steps of history."""

    encoder: HistoryEncoder

    def forecast(
        self, history: History, times: ndarray, n_samples: int, rng: np.random.Generator | None
    ) -> Iterator[ndarray]:
        """Yield (n_samples, some series, channels, points) paths at `times` (series, points)."""
        residuals = self.encoder.residuals(history, self._horizon(history, times))
        nodes, begins = residuals.grid.wanted.reshape(len(times), -1), residuals.grid.bounds[:-1]
        now, nodes = nodes[:, 0], nodes[:, 1:]
        return self._continue(
            residuals, np.maximum(now - self.context, begins), now, nodes, n_samples, rng
        )

    def next_values(self, history: History, wanted: Points, n_samples: int) -> Iterator[ndarray]:
        """Yield (n_samples, some of `wanted`, channels, 1) draws, each given the earlier values."""
        residuals = self.encoder.residuals(history, self._with_origins(history, wanted))
        now, nodes = residuals.grid.wanted.reshape(-1, 2).T
        first = np.maximum(now - self.context, residuals.grid.bounds[wanted.series])
        return self._continue(residuals, first, now, nodes[:, None], n_samples, None)

    def sample(
        self, history: History, n_samples: int, length: int, rng: np.random.Generator
    ) -> ndarray:
        """New (n_samples, channels, length) series, each begun like a random one of `history`."""
        wanted, rows = self._beginnings(history, n_samples, length, rng)
        residuals = self.encoder.residuals(history, wanted, settled=True)
        nodes, chosen = residuals.grid.wanted.reshape(-1, length), wanted.series[::length]
        first = nodes[:, 0]
        residual = np.full_like(residuals.parts.residual, np.nan)
        residual[first] = residuals.origins(first, residuals.grid.bounds[chosen + 1] - 1)[0]
        residuals = replace(residuals, parts=residuals.parts._replace(residual=residual))
        return np.concatenate(
            list(self._continue(residuals, first[rows], first[rows], nodes[rows], 1, rng)), axis=1
        )[0]

    def _filled(self, history: History, wanted: Points, rng: np.random.Generator | None) -> ndarray:
        residuals = self.encoder.residuals(history, wanted)
        # In float64, so that rounding does not depend on the batch.
        model, like = copy.deepcopy(self.model).double(), self._like.double()
        copies = _GATE_COPIES if model.gate and not rng else 1
        filled = np.empty(residuals.grid.y.shape)
        for first, last in _by_length(
            residuals, np.unique(wanted.series), _CHUNK_CELLS // (8 * copies)
        ):
            origins = residuals.origins(first, last)
            window = residuals.windows(first, last, origins, like)
            with self._running():
                if rng:
                    path = model.smooth(window, 1, self._fresh(rng))
                else:
                    path = model.center(window, copies, CentralDraws(self.seed, copies))
            moves = path.transpose(0, 1).cpu().numpy()
            nodes = first[:, None] + np.arange(moves.shape[1])
            real = nodes <= last[:, None]
            filled[nodes[real]] = residuals.restore(
                moves[None], np.minimum(nodes, last[:, None]), origins[0]
            )[0][real]
        return filled[residuals.grid.wanted]

    def score(self, history: History, rng: np.random.Generator) -> ndarray:
        """Each series' log-likelihood or its bound, given the first value of each channel."""
        residuals = self.encoder.residuals(history)
        scores = residuals.log_jacobians()
        series = np.flatnonzero(
            (np.diff(residuals.grid.bounds) > 1) & residuals.baseline.varies.any()
        )
        for first, last in _by_length(residuals, series, _SCORING_CELLS):
            window = residuals.windows(first, last, residuals.origins(first, last), self._like)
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
            scores[residuals.grid.series[first]] += (
                (weights.logsumexp(2) - math.log(total)).sum(0).cpu().numpy()
            )
        return self._checked(scores)

    def _continue(
        self,
        residuals: Residuals,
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
        channels = residuals.grid.y.shape[1]
        needed = (
            cells * (_BYTES_A_STEP + _BYTES_A_VALUE * channels)
            + 16 * n_samples * nodes.shape[1] * channels
        )
        job = f"{n_samples:,} paths of {(last - now).max():,} steps and {channels:,} channel(s)"
        check_size(needed, job, "Ask for fewer paths (n_mc) or a shorter horizon")
        size = max(
            int(min(_CHUNK_CELLS // (cells * len(residuals.modelled)), chunk_bytes() / needed)), 1
        )
        for rows in np.split(np.arange(len(now)), np.arange(size, len(now), size)):
            origins = residuals.origins(first[rows], now[rows])
            # Shared numbers reach the same nodes only in windows of one length.
            past = residuals.windows(
                first[rows], now[rows], origins, self._like, 1 if rng else self.context
            )
            future = residuals.windows(now[rows], last[rows], origins, self._like)
            steps = torch.from_numpy(nodes[rows] - now[rows, None]).to(self._like.device)
            parts = []
            for done in range(0, n_samples, _MOST_COPIES):
                copies = min(n_samples - done, _MOST_COPIES)
                draws = self._fresh(rng) if rng else SharedDraws(self.seed, copies).stream(done)
                with self._running():
                    paths = self.model.forecast(past, future, copies, draws)
                walks = None
                if residuals.unforeseen.any():
                    dt = future.dt.repeat_interleave(copies, dim=1)
                    walks = _at(
                        steps,
                        brownian(dt, (~residuals.baseline.varies).sum(), "euler", draws.stream(9))[
                            0
                        ].cumsum(0),
                    )
                parts.append(residuals.restore(_at(steps, paths), nodes[rows], origins[0], walks))
            yield self._checked(np.concatenate(parts)).swapaxes(2, 3)


def _at(steps: torch.Tensor, paths: torch.Tensor) -> ndarray:
    """The (copies, windows, points, channels) values of `paths` from 0, after so many `steps`."""
    paths = torch.cat([torch.zeros_like(paths[:1]), paths]).unflatten(1, (len(steps), -1))
    windows = torch.arange(len(steps)).to(steps)[:, None]
    return paths[steps, windows].permute(2, 0, 1, 3).cpu().numpy()


def _by_length(
    residuals: Residuals, series: ndarray, cells: int
) -> Iterator[tuple[ndarray, ndarray]]:
    """The first and last nodes of `series`, in chunks of like length and about `cells` values."""
    lengths = np.diff(residuals.grid.bounds)
    series = series[np.argsort(-lengths[series], kind="stable")]
    while len(series):
        size = max(cells // (lengths[series[0]] * len(residuals.modelled)), 1)
        chunk, series = series[:size], series[size:]
        yield residuals.grid.bounds[chunk], residuals.grid.bounds[chunk + 1] - 1
