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
from sk_nrsde.nn._generative.state_space.network import Correction, Origins
from sk_nrsde.nn._generative.state_space.predictive_law import Targets, log_density
from sk_nrsde.nn._generative.state_space.shocks import Shocks

_COMBINATIONS, _TARGETS_AT_A_TIME = 512, 512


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
        nodes, correction = grid.wanted.reshape(len(times), -1), self._correction()
        for series in self._chunks(sequences, np.arange(len(times)), times.shape[1]):
            part = sequences.take(series)
            rows = nodes[series] + (part.bounds[:-1] - sequences.bounds[series])[:, None]
            with self._running():
                belief = believe(self.encoder, correction, part, rows[:, 0])
                chunks = sampler(look_ahead(self.encoder, belief, part, rows[:, 0], rows[:, 1:]))
            yield from self._drawn(chunks)

    def sample(
        self, history: History, n_samples: int, length: int, rng: np.random.Generator
    ) -> ndarray:
        """New (n_samples, channels, length) series, each begun like a random one of `history`."""
        sampler, correction = self._sampler(1, length, rng), self._correction()
        wanted, picks = self._beginnings(history, n_samples, length, rng)
        grid, sequences = self.encoder.lay_out(history, wanted)
        nodes, chosen = grid.wanted.reshape(-1, length), wanted.series[::length]
        made = np.empty((n_samples, len(self.encoder.channels), length))
        for series in self._chunks(sequences, chosen, length):
            part, places = sequences.take(series), np.searchsorted(chosen, series)
            rows = nodes[places] + (part.bounds[:-1] - sequences.bounds[series])[:, None]
            with self._running():
                early, late = (
                    believe(self.encoder, correction, part, x)
                    for x in (rows[:, 0], part.bounds[1:] - 1)
                )
                belief = with_hindsight(self.encoder, early, late)
                outlook = look_ahead(self.encoder, belief, part, rows[:, 0], rows)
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
        structure, correction = self.encoder, self._correction()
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
            copy.deepcopy(self.model).double(),
        )
        targets = targets_of(describer, np.arange(len(rows)), rows + 1, rows >= 0)
        origins, channels = targets.origins.numpy(), targets.channels.numpy()
        like, generator = model.correction.rates, torch.Generator().manual_seed(self.seed)
        combinations = model.noise and Shocks(model.noise).combinations(_COMBINATIONS, generator)
        law, found = model.correction(Origins._make(x.to(like) for x in describer.origins())), []
        for some in map(
            Targets._make, zip(*(x.split(_TARGETS_AT_A_TIME) for x in targets), strict=True)
        ):
            some = Targets._make(x.to(like if x.is_floating_point() else like.device) for x in some)
            found.append(log_density(model.predict(law, some), some, combinations).cpu())
        slopes = self.encoder.warp.log_slope(sequences.y[rows + 1]) - np.log(
            describer.scales * sequences.units
        )
        densities = torch.cat(found).numpy() + slopes[origins, channels]
        return np.bincount(
            origins, densities * (describer.counts[origins, channels] > 0), len(rows)
        )

    def _correction(self) -> Correction:
        """In float64, so that rounding does not depend on the batch."""
        return copy.deepcopy(self.model.correction).double()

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
        sizes, channels = [x.bounds[-1] for x in self.encoder.blocks], len(self.encoder.channels)
        fixed = 8 * (BANK + 4) * np.square(sizes).sum() + points * max(sizes) * (8 * channels + 40)
        each = bytes_a_row + 50 * channels + 200 * BANK
        costs = fixed + bytes_an_origin(self.encoder) + each * np.diff(sequences.bounds)[series]
        runs = np.split(series, np.flatnonzero(np.diff(costs.cumsum() // chunk_bytes())) + 1)
        return [x for x in runs if len(x)]
