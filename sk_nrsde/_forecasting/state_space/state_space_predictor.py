"""Forecasts, new series, imputations and likelihoods of a trained state-space model."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._data.history import History, Points
from sk_nrsde._data.limits import check_size, chunk_bytes
from sk_nrsde._forecasting.generative_predictor import GenerativePredictor
from sk_nrsde._forecasting.state_space.examples import targets_of
from sk_nrsde._forecasting.state_space.origins import OriginDescriber, bytes_an_origin
from sk_nrsde._forecasting.state_space.outlook import (
    Outlook,
    believe,
    exact_values,
    look_ahead,
    lowest_values,
    with_hindsight,
)
from sk_nrsde._forecasting.state_space.path_sampler import PathSampler, path_maker
from sk_nrsde._forecasting.state_space.smoothing import smoothed
from sk_nrsde._preprocessing.history.state_space.blocks import BANK
from sk_nrsde._preprocessing.history.state_space.sequences import Sequences
from sk_nrsde._preprocessing.history.state_space.structure import Structure
from sk_nrsde.nn._draws import SharedDraws
from sk_nrsde.nn._generative.state_space.network import Origins
from sk_nrsde.nn._generative.state_space.predictive_law import StateSpaceModel, Targets
from sk_nrsde.nn._generative.state_space.shocks import Shocks

_COMBINATIONS, _TARGETS_AT_A_TIME = 512, 512
_BYTES_A_HEAD = 2000  # for one target


@dataclass(frozen=True)
class StateSpacePredictor(GenerativePredictor):
    """A trained `StateSpaceModel`."""

    encoder: Structure

    def forecast(
        self, history: History, times: ndarray, n_samples: int, rng: np.random.Generator | None
    ) -> Iterator[ndarray]:
        """Yield (n_samples, some series, channels, points) paths at `times` (series, points)."""
        sampler = self._sampler(n_samples, times.shape[1], rng)
        grid, sequences = self.encoder.lay_out(history, self._horizon(history, times))
        nodes, model = grid.wanted.reshape(len(times), -1), self._exact_model()
        for series in self._chunks(sequences, np.arange(len(times)), times.shape[1]):
            part = sequences.take(series)
            rows = nodes[series] + (part.bounds[:-1] - sequences.bounds[series])[:, None]
            with self._running():
                outlook = self._outlook(model, part, rows)
            yield from self._drawn(sampler(outlook))

    def next_values(self, history: History, wanted: Points, n_samples: int) -> Iterator[ndarray]:
        """Yield (n_samples, some of `wanted`, channels, 1) draws, each given the earlier values."""
        sampler, model = self._sampler(n_samples, 1, None), self._exact_model()
        grid, sequences = self.encoder.lay_out(history, self._with_origins(history, wanted))
        size = max(int(chunk_bytes() / 4 / self._bytes_an_outlook(1)), 1)
        for some in np.split(np.arange(len(wanted.series)), range(size, len(wanted.series), size)):
            series, places = np.unique(wanted.series[some], return_inverse=True)
            nodes = grid.wanted.reshape(-1, 2)[some]
            ends = np.zeros(len(series), dtype=np.int64)
            ends[places] = nodes[:, 1] + 1
            part = sequences.spans(sequences.bounds[series], ends)
            rows = nodes + (part.bounds[:-1] - sequences.bounds[series])[places, None]
            with self._running():
                outlook = self._outlook(model, part, rows)
            yield from self._drawn(sampler(outlook))

    def _outlook(self, model: StateSpaceModel, sequences: Sequences, rows: ndarray) -> Outlook:
        """From the first column of `rows` to the others."""
        belief = believe(self.encoder, model.correction, sequences, rows[:, 0])
        return look_ahead(self.encoder, model, belief, sequences, rows[:, 0], rows[:, 1:])

    def sample(
        self, history: History, n_samples: int, length: int, rng: np.random.Generator
    ) -> ndarray:
        """New (n_samples, channels, length) series, each begun like a random one of `history`."""
        sampler, model = self._sampler(1, length, rng), self._exact_model()
        wanted, picks = self._beginnings(history, n_samples, length, rng)
        grid, sequences = self.encoder.lay_out(history, wanted)
        nodes, chosen = grid.wanted.reshape(-1, length), wanted.series[::length]
        made = np.empty((n_samples, len(self.encoder.channels), length))
        for series in self._chunks(sequences, chosen, length):
            part, places = sequences.take(series), np.searchsorted(chosen, series)
            rows = nodes[places] + (part.bounds[:-1] - sequences.bounds[series])[:, None]
            with self._running():
                early, late = (
                    believe(self.encoder, model.correction, part, x)
                    for x in (rows[:, 0], part.bounds[1:] - 1)
                )
                belief = with_hindsight(self.encoder, early, late)
                outlook = look_ahead(self.encoder, model, belief, part, rows[:, 0], rows)
            samples = np.flatnonzero(np.isin(picks, places))
            for some in np.array_split(samples, -(-len(samples) // len(series))):
                own = picks[some] - places[0]
                paths, first = (
                    np.hstack(list(self._drawn(sampler(outlook.take(own)))))[0],
                    part.y[rows[own, 0]],
                )
                paths[..., 0] = np.where(np.isnan(first), paths[..., 0], first)
                made[some] = paths
        return made

    def _filled(self, history: History, wanted: Points, rng: np.random.Generator | None) -> ndarray:
        structure, correction = self.encoder, self._exact_model().correction
        grid, sequences = structure.lay_out(history, wanted)
        each = max(32 * len(x.channels) * (x.bounds[-1] + 3) for x in structure.blocks)
        longest = np.diff(sequences.bounds).max()
        check_size(each * longest, f"Filling a series of {longest:,} rows", "Split it")
        filled = np.empty(sequences.y.shape)
        for series in self._chunks(sequences, np.unique(wanted.series), 0, each):
            part = sequences.take(series)
            seen = ~np.isnan(part.y).all(axis=1)
            ends = np.maximum.reduceat(np.arange(len(seen)) * seen, part.bounds[:-1])
            with self._running():
                belief = believe(structure, correction, part, np.maximum(ends, part.bounds[:-1]))
                values = structure.warp.inverse(smoothed(structure, belief, part, rng))
            exact, owners = exact_values(structure, part), part.series_of(np.arange(len(seen)))
            lowest = lowest_values(structure, part)[owners]
            filled[np.isin(grid.series, series)] = np.maximum(
                np.where(np.isnan(exact), values, exact), lowest
            )
        return filled[grid.wanted]

    def score(self, history: History, rng: np.random.Generator) -> ndarray:
        """Each series' log-likelihood: the sum of its values' log densities, given those before."""
        sequences = self.encoder.lay_out(history)[1]
        scores, each = np.zeros(len(sequences)), 3 * bytes_an_origin(self.encoder)
        for series in self._chunks(
            sequences, np.flatnonzero(np.diff(sequences.bounds) > 1), 0, each
        ):
            part = sequences.take(series)
            origins = np.setdiff1d(np.arange(part.bounds[-1]), part.bounds[1:] - 1)
            for rows in np.array_split(origins, np.ceil(len(origins) * each / chunk_bytes())):
                with self._running():
                    densities = self._log_densities(part, rows)
                scores[series] += np.bincount(part.series_of(rows), densities, len(series))
        return self._checked(scores)

    def _log_densities(self, sequences: Sequences, rows: ndarray) -> ndarray:
        """That of the row after each of `rows`, but for the first value of a channel."""
        describer, model = (
            OriginDescriber(self.encoder, sequences, rows),
            self._exact_model(),
        )
        targets = targets_of(describer, np.arange(len(rows)), rows + 1, rows >= 0)
        origins, channels = targets.origins.numpy(), targets.channels.numpy()
        like, generator = model.correction.rates, torch.Generator().manual_seed(self.seed)
        combinations = (
            Shocks(model.noise).combinations(_COMBINATIONS, generator) if model.noise else None
        )
        described = Origins._make(x.to(like) for x in describer.origins())
        law, found = model.correction(described), []
        for some in map(
            Targets._make, zip(*(x.split(_TARGETS_AT_A_TIME) for x in targets), strict=True)
        ):
            some = Targets._make(x.to(like if x.is_floating_point() else like.device) for x in some)
            prediction = model.predict(law, described, some)
            found.append(model.log_density(prediction, described, some, combinations).cpu())
        slopes = self.encoder.warp.log_slope(sequences.y[rows + 1]) - np.log(
            describer.scales * sequences.units
        )
        densities = (
            torch.cat(found).numpy() + (slopes * (self.encoder.laws == 0))[origins, channels]
        )
        return np.bincount(
            origins, densities * (describer.counts[origins, channels] > 0), len(rows)
        )

    def _exact_model(self) -> StateSpaceModel:
        """In float64, so that rounding does not depend on the batch."""
        return copy.deepcopy(self.model).double()

    def _sampler(self, n_samples: int, points: int, rng: np.random.Generator | None) -> PathSampler:
        draws = self._fresh(rng) if rng else SharedDraws(self.seed, n_samples)
        with self._running():
            sampler = PathSampler(
                self.encoder, path_maker(self.encoder, self.model), n_samples, draws
            )
        sampler.check_size(points)
        return sampler

    def _drawn(self, chunks: Iterator[ndarray]) -> Iterator[ndarray]:
        while True:
            with self._running():  # Not around the yield, where the caller's code runs.
                if (paths := next(chunks, None)) is None:
                    return
            yield self._checked(paths.swapaxes(2, 3)).swapaxes(2, 3)

    def _chunks(
        self, sequences: Sequences, series: ndarray, points: int, bytes_a_row: float = 0
    ) -> list[ndarray]:
        """The rising `series`, in runs whose filters and `points` fit into memory together."""
        each = bytes_a_row + 50 * len(self.encoder.channels) + 200 * BANK
        costs = self._bytes_an_outlook(points) + each * np.diff(sequences.bounds)[series]
        runs = np.split(series, np.flatnonzero(np.diff(costs.cumsum() // chunk_bytes())) + 1)
        return [x for x in runs if len(x)]

    def _bytes_an_outlook(self, points: int) -> int:
        sizes, channels = [x.bounds[-1] for x in self.encoder.blocks], len(self.encoder.channels)
        heads = _BYTES_A_HEAD * channels * (self.encoder.laws.any() + self.encoder.n_leads)
        each = max(sizes) * (8 * channels + 40) + heads
        return (
            8 * (BANK + 4) * np.square(sizes).sum() + points * each + bytes_an_origin(self.encoder)
        )
