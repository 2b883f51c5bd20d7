"""Forecasts, new series, imputations and likelihoods of a paper's model, by simulation."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from sk_nrsde._data.limits import check_size, chunk_bytes
from sk_nrsde._forecasting.common_shocks import CommonShocks
from sk_nrsde._forecasting.encoding.history_encoder import EncodedHistory
from sk_nrsde._forecasting.model_interface import Components, Starts
from sk_nrsde._forecasting.paper_models.baseline import Baseline
from sk_nrsde._forecasting.paper_models.estimation_errors import EstimationErrors
from sk_nrsde._forecasting.paper_models.generative_model import GenerativeModel
from sk_nrsde._forecasting.paper_models.residuals import Residuals
from sk_nrsde._training.train import seeded_generator
from sk_nrsde.nn._draws import CentralDraws, Draws, FreshDraws, SharedDraws, brownian

# The steps times rows times channels in one chunk: of a forecast, and of a likelihood.
_CHUNK_CELLS = 2**19
_SCORING_CELLS = 2**15
_MOST_COPIES = 2000  # paths of one series at a time
_BYTES_A_STEP = 110  # of one path, as measured, like the next
_BYTES_A_VALUE = 40
_ESTIMATION_STREAM = 2**40  # of random numbers, which no network reads
_IMPORTANCE_SAMPLES = 64
_GATE_COPIES = 16  # the gates over which a posterior's centre is averaged


@dataclass(frozen=True)
class Simulator:
    """The `Inference` of a model whose state is the channels.

    A forecast reads the last `context` steps of history.
    """

    network: GenerativeModel
    baseline: Baseline
    context: int
    seed: int

    def forecast(
        self,
        history: EncodedHistory,
        nodes: ndarray,
        n_samples: int,
        rng: np.random.Generator | None,
        shocks: CommonShocks | None,
        is_joint: bool,
    ) -> Iterator[ndarray]:
        residuals = Residuals.of(history, self.baseline)
        return self._continued(
            residuals, nodes, n_samples, rng, shocks, EstimationErrors(residuals)
        )

    def backtest(
        self, history: EncodedHistory, nodes: ndarray, n_samples: int
    ) -> Iterator[ndarray]:
        """So near the values, the errors of the estimates are part of the learned noise."""
        return self._continued(Residuals.of(history, self.baseline), nodes, n_samples, None)

    def components(self, history: EncodedHistory, nodes: ndarray) -> Components:
        """The level is where a series would be if the network left it at its last value."""
        residuals = Residuals.of(history, self.baseline)
        parts = residuals.parts
        now = nodes[:, 0]
        nodes = nodes[:, 1:]
        no_moves = np.zeros((1, *nodes.shape, len(residuals.modelled)))
        still = residuals.restore(no_moves, nodes, residuals.origins(now, now)[0])[0]
        scales = parts.scale[nodes]
        trend = self.baseline.drift * history.grid.t[:, None]
        followed = parts.residual * self.baseline.unit + parts.season + trend
        seasons = []
        for n, season in enumerate(self.baseline.seasons):
            own = season.by_period(history.grid, followed[:, n], nodes) if season else {}
            seasons.append({period: x * scales[..., n] for period, x in own.items()})
        return Components((still - parts.season[nodes] * scales).swapaxes(1, 2), seasons)

    def sample(
        self, draw_starts: Callable[[], Starts], rng: np.random.Generator
    ) -> tuple[Starts, ndarray]:
        starts = draw_starts()
        grid = starts.history.grid
        residuals = Residuals.of(starts.history, self.baseline, settled=True)

        # Only its first value is left of each series.
        first = starts.nodes[:, 0]
        last = grid.bounds[grid.series[first] + 1] - 1
        residual = np.full_like(residuals.parts.residual, np.nan)
        residual[first] = residuals.origins(first, last)[0]
        residuals = replace(residuals, parts=residuals.parts._replace(residual=residual))

        nodes = starts.nodes[starts.picks]
        chunks = self._continued(residuals, np.column_stack([nodes[:, 0], nodes]), 1, rng)
        return starts, np.concatenate(list(chunks), axis=1)[0]

    def smooth(self, history: EncodedHistory, rng: np.random.Generator | None) -> ndarray:
        grid = history.grid
        residuals = Residuals.of(history, self.baseline)
        # In float64, so that rounding does not depend on the batch.
        network = copy.deepcopy(self.network).double()
        copies = _GATE_COPIES if network.gate and not rng else 1
        series = np.unique(grid.series[grid.wanted])

        filled = np.empty(grid.y.shape)
        for first, last in _by_length(residuals, series, _CHUNK_CELLS // (8 * copies)):
            origins = residuals.origins(first, last)
            window = residuals.windows(first, last, origins, self._like.double())
            if rng:
                path = network.smooth(window, 1, self._fresh(rng))
            else:
                path = network.center(window, copies, CentralDraws(self.seed, copies))
            moves = path.transpose(0, 1).cpu().numpy()
            nodes = first[:, None] + np.arange(moves.shape[1])
            is_real = nodes <= last[:, None]
            values = residuals.restore(moves[None], np.minimum(nodes, last[:, None]), origins[0])
            filled[nodes[is_real]] = values[0][is_real]
        return filled[grid.wanted]

    def log_likelihood(
        self, history: EncodedHistory, rng: np.random.Generator
    ) -> tuple[ndarray, ndarray]:
        """The score is an importance-weighted lower bound, wherever anything is hidden."""
        grid = history.grid
        residuals = Residuals.of(history, self.baseline)
        scores, scored = residuals.log_jacobians()
        series = np.flatnonzero((np.diff(grid.bounds) > 1) & self.baseline.varies.any())
        for first, last in _by_length(residuals, series, _SCORING_CELLS):
            window = residuals.windows(first, last, residuals.origins(first, last), self._like)
            total = 1 if self.network.is_exact(window) else _IMPORTANCE_SAMPLES
            copies = int(np.clip(_SCORING_CELLS // window.y.numel(), 1, total))
            draws = self._fresh(rng)
            parts = [
                self.network.log_weights(window, min(copies, total - done), draws)
                for done in range(0, total, copies)
            ]
            weights = torch.cat([x.unflatten(1, (len(first), -1)) for x in parts], dim=2).double()
            bounds = (weights.logsumexp(2) - math.log(total)).sum(0)
            scores[grid.series[first]] += bounds.cpu().numpy()
        return scores, scored

    def _continued(
        self,
        residuals: Residuals,
        nodes: ndarray,
        n_samples: int,
        rng: np.random.Generator | None,
        shocks: CommonShocks | None = None,
        estimation: EstimationErrors | None = None,
    ) -> Iterator[ndarray]:
        """Yield paths at `nodes` (rows, 1 + points), each row of which begins with its origin."""
        grid = residuals.grid
        now = nodes[:, 0]
        nodes = nodes[:, 1:]
        first = np.maximum(now - self.context, grid.bounds[grid.series[now]])
        last = nodes.max(axis=1)
        size = self._rows_a_chunk(residuals, (last - now).max(), nodes.shape[1], n_samples)
        # Shared numbers reach the same nodes only in windows of one length.
        past_steps = 1 if rng else self.context
        for rows in np.split(np.arange(len(now)), np.arange(size, len(now), size)):
            origins = residuals.origins(first[rows], now[rows])
            past = residuals.windows(first[rows], now[rows], origins, self._like, past_steps)
            future = residuals.windows(now[rows], last[rows], origins, self._like)
            steps = torch.from_numpy(nodes[rows] - now[rows, None]).to(self._like.device)
            parts = []
            for done in range(0, n_samples, _MOST_COPIES):
                copies = min(n_samples - done, _MOST_COPIES)
                draws = self._fresh(rng) if rng else SharedDraws(self.seed, copies).stream(done)
                if shocks:
                    draws = shocks.of(rows).correlated(draws, copies, done)
                moves = _at(steps, self.network.forecast(past, future, copies, draws))
                walks = None
                if residuals.unforeseen.any():
                    dt = future.dt.repeat_interleave(copies, dim=1)
                    still = (~self.baseline.varies).sum()
                    increments, _ = brownian(dt, still, "euler", draws.stream(9))
                    walks = _at(steps, increments.cumsum(0))
                errors: ndarray | float = 0
                if estimation:
                    own = draws.stream(_ESTIMATION_STREAM)
                    errors = estimation.draw(now[rows], nodes[rows], copies, own, self._like.device)
                parts.append(residuals.restore(moves, nodes[rows], origins[0], walks, errors))
            yield np.concatenate(parts).swapaxes(2, 3)

    def _rows_a_chunk(self, residuals: Residuals, steps: int, points: int, n_samples: int) -> int:
        """The number of rows that are simulated together. Refuse a job if one is too large."""
        channels = residuals.grid.y.shape[1]
        cells = steps * min(n_samples, _MOST_COPIES) + self.context * min(n_samples, 256)
        needed = cells * (_BYTES_A_STEP + _BYTES_A_VALUE * channels)
        needed += 16 * n_samples * points * channels
        job = f"{n_samples:,} paths of {steps:,} steps and {channels:,} channel(s)"
        check_size(needed, job, "Ask for fewer paths (n_mc) or a shorter horizon")
        in_cache = _CHUNK_CELLS // (cells * len(residuals.modelled))
        return max(int(min(in_cache, chunk_bytes() / needed)), 1)

    @property
    def _like(self) -> Tensor:
        """A tensor with the network's device and dtype."""
        return next(self.network.parameters()).detach()

    def _fresh(self, rng: np.random.Generator) -> Draws:
        return FreshDraws(seeded_generator(rng, self._like.device))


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
        chunk = series[:size]
        series = series[size:]
        yield residuals.grid.bounds[chunk], residuals.grid.bounds[chunk + 1] - 1
