"""Forecasts, new series, imputations and likelihoods of a trained structural model."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._data.limits import check_size, chunk_bytes
from sk_nrsde._forecasting.common_shocks import CommonShocks
from sk_nrsde._forecasting.encoding.history_encoder import EncodedHistory
from sk_nrsde._forecasting.encoding.support import Law
from sk_nrsde._forecasting.model_interface import Components, Starts
from sk_nrsde._forecasting.structural.blocks import BANK
from sk_nrsde._forecasting.structural.correction import Origins
from sk_nrsde._forecasting.structural.filtered_state import filtered_state, with_hindsight
from sk_nrsde._forecasting.structural.forecast_law import (
    Limits,
    exact_values,
    forecast_law,
    lasting_parts,
)
from sk_nrsde._forecasting.structural.origins import OriginDescriber, bytes_an_origin
from sk_nrsde._forecasting.structural.path_sampler import PathSampler, path_maker
from sk_nrsde._forecasting.structural.predictive_law import (
    FutureValues,
    StructuralNetwork,
    real_log_density,
)
from sk_nrsde._forecasting.structural.sequences import Sequences, ranges
from sk_nrsde._forecasting.structural.shocks import Shocks
from sk_nrsde._forecasting.structural.smoothing import smoothed
from sk_nrsde._forecasting.structural.structure import Structure
from sk_nrsde._forecasting.structural.training_origins import future_values
from sk_nrsde._training.train import seeded_generator
from sk_nrsde.nn._draws import Draws, FreshDraws, SharedDraws

_COMBINATIONS = 512  # of ITD's masks, in the mixture of a likelihood
_TARGETS_AT_A_TIME = 512
_BYTES_A_HEAD = 2000  # for one target


@dataclass(frozen=True)
class StructuralInference:
    """The `Inference` of the structural model: filter the past, find the law ahead, draw paths."""

    network: StructuralNetwork
    structure: Structure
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
        sampler = self._sampler(n_samples, rng)
        sampler.check_size(nodes.shape[1] - 1)
        network = self._in_float64()
        for series, part, rows in self._in_chunks(history, nodes):
            state = filtered_state(self.structure, network.correction, part, rows[:, 0])
            limits = _limits(history, series)
            law = forecast_law(self.structure, network, state, part, rows, limits)
            yield from sampler(law, shocks and shocks.of(series))

    def backtest(
        self, history: EncodedHistory, nodes: ndarray, n_samples: int
    ) -> Iterator[ndarray]:
        points = nodes.shape[1] - 1
        sampler = self._sampler(n_samples, None)
        sampler.check_size(points)
        network = self._in_float64()
        sequences = Sequences.of(history, self.structure.channels)
        size = max(int(chunk_bytes() / 4 / self._bytes_an_origin(points)), 1)
        for some in np.split(nodes, range(size, len(nodes), size)):
            series, places = np.unique(history.grid.series[some[:, 0]], return_inverse=True)
            ends = np.zeros(len(series), dtype=np.int64)
            np.maximum.at(ends, places, some.max(axis=1) + 1)
            part = sequences.spans(sequences.bounds[series], ends)
            rows = some + (part.bounds[:-1] - sequences.bounds[series])[places, None]
            state = filtered_state(self.structure, network.correction, part, rows[:, 0])
            limits = _limits(history, series)
            law = forecast_law(self.structure, network, state, part, rows, limits)
            yield from sampler(law)

    def components(self, history: EncodedHistory, nodes: ndarray) -> Components:
        correction = self._in_float64().correction
        parts = []
        for _, part, rows in self._in_chunks(history, nodes):
            state = filtered_state(self.structure, correction, part, rows[:, 0])
            parts.append(lasting_parts(self.structure, state, part, rows, history.logarithms))
        levels, seasons = zip(*parts, strict=True)
        joined = [
            {period: np.concatenate([x[period] for x in own]) for period in own[0]}
            for own in zip(*seasons, strict=True)
        ]
        return Components(np.concatenate(levels), joined)

    def sample(
        self, draw_starts: Callable[[], Starts], rng: np.random.Generator
    ) -> tuple[Starts, ndarray]:
        # The sampler takes from `rng` first. Another order would change every seeded sample.
        sampler = self._sampler(1, rng)
        starts = draw_starts()
        history, nodes, picks = starts
        length = nodes.shape[1]
        sampler.check_size(length)
        network = self._in_float64()
        sequences = Sequences.of(history, self.structure.channels)
        chosen = history.grid.series[nodes[:, 0]]

        made = np.empty((len(picks), len(self.structure.channels), length))
        for series in self._chunks(sequences, chosen, length):
            part = sequences.take(series)
            places = np.searchsorted(chosen, series)
            rows = nodes[places] + (part.bounds[:-1] - sequences.bounds[series])[:, None]
            early = filtered_state(self.structure, network.correction, part, rows[:, 0])
            late = filtered_state(self.structure, network.correction, part, part.bounds[1:] - 1)
            state = with_hindsight(self.structure, early, late)
            from_first = np.column_stack([rows[:, 0], rows])
            limits = _limits(history, series)
            law = forecast_law(self.structure, network, state, part, from_first, limits)

            samples = np.flatnonzero(np.isin(picks, places))
            for some in np.array_split(samples, math.ceil(len(samples) / len(series))):
                own = picks[some] - places[0]
                paths = np.hstack(list(sampler(law.take(own))))[0]
                first = part.values[rows[own, 0]]
                paths[..., 0] = np.where(np.isnan(first), paths[..., 0], first)
                made[some] = paths
        return starts, made

    def smooth(self, history: EncodedHistory, rng: np.random.Generator | None) -> ndarray:
        grid = history.grid
        structure = self.structure
        correction = self._in_float64().correction
        sequences = Sequences.of(history, structure.channels)
        row_bytes = max(32 * len(x.channels) * (x.bounds[-1] + 3) for x in structure.blocks)
        longest = np.diff(sequences.bounds).max()
        check_size(row_bytes * longest, f"Filling a series of {longest:,} rows", "Split it")

        filled = np.empty(grid.y.shape)
        for series in self._chunks(sequences, np.unique(grid.series[grid.wanted]), 0, row_bytes):
            part = sequences.take(series)
            firsts = part.bounds[:-1]
            has_value = ~np.isnan(part.values).all(axis=1)
            lasts = np.maximum.reduceat(np.arange(len(has_value)) * has_value, firsts)
            state = filtered_state(structure, correction, part, np.maximum(lasts, firsts))
            values = smoothed(structure, state, part, rng)
            exact = exact_values(structure, part, history.logarithms)
            filled[np.isin(grid.series, series)] = np.where(np.isnan(exact), values, exact)
        return filled[grid.wanted]

    def log_likelihood(
        self, history: EncodedHistory, rng: np.random.Generator
    ) -> tuple[ndarray, ndarray]:
        """The score is the sum of the values' log densities, each given those before it."""
        densities = self.log_densities(history)
        totals = np.nansum(densities, axis=1)
        return np.bincount(history.grid.series, totals, history.grid.n_series), ~np.isnan(densities)

    def log_densities(self, history: EncodedHistory) -> ndarray:
        network = self._in_float64()
        sequences = Sequences.of(history, self.structure.channels)
        row_bytes = 3 * bytes_an_origin(self.structure)
        found = np.full(sequences.values.shape, np.nan)
        long_enough = np.flatnonzero(np.diff(sequences.bounds) > 1)
        for series in self._chunks(sequences, long_enough, 0, row_bytes):
            part = sequences.take(series)
            nodes = ranges(sequences.bounds[series], sequences.bounds[series + 1])
            origins = np.setdiff1d(np.arange(part.bounds[-1]), part.bounds[1:] - 1)
            for some in np.array_split(origins, np.ceil(len(origins) * row_bytes / chunk_bytes())):
                are_defiant = history.signs.are_defiant[series]
                rows, channels, densities = self._log_densities(network, part, some, are_defiant)
                # NaN marks what is not scored, so an overflow must show in another way.
                found[nodes[rows], channels] = np.where(np.isnan(densities), -np.inf, densities)
        return found

    def _log_densities(
        self, network: StructuralNetwork, sequences: Sequences, rows: ndarray, are_defiant: ndarray
    ) -> tuple[ndarray, ndarray, ndarray]:
        """The row, channel and log density of each value after `rows`, but a channel's first."""
        like = network.correction.rates
        describer = OriginDescriber(self.structure, sequences, rows)
        chained = np.ones(len(rows), dtype=bool)
        targets = future_values(describer, np.arange(len(rows)), rows + 1, chained)
        combinations = None
        if network.noise:
            generator = torch.Generator().manual_seed(self.seed)
            combinations = Shocks(network.noise).combinations(_COMBINATIONS, generator)
        described = Origins._make(x.to(like) for x in describer.origins())
        corrected = network.correction(described)

        parts = []
        for columns in zip(*(x.split(_TARGETS_AT_A_TIME) for x in targets), strict=True):
            some = FutureValues._make(
                x.to(like if x.is_floating_point() else like.device) for x in columns
            )
            prediction = network.predict(corrected, described, some)
            own = network.log_density(prediction, described, some, combinations)
            as_reals = own
            if network.counts and are_defiant.any():  # ITD has learned no law for counts.
                is_count = own.new_tensor(network.laws)[some.channels] > 0
                as_reals = torch.where(is_count, real_log_density(prediction, some, None), own)
            parts.append(torch.stack([own, as_reals]).cpu())

        origins = targets.origins.numpy()
        channels = targets.channels.numpy()
        # The density of a real is in its series' scale, and that of a count needs no unit.
        are_real = (self.structure.laws == Law.REAL) | are_defiant[describer.series]
        log_units = np.log(describer.scales * sequences.units)[origins, channels]
        own, as_reals = torch.cat(parts, dim=1).numpy()
        densities = np.where(are_real[origins, channels], as_reals - log_units, own)
        is_later = describer.counts[origins, channels] > 0
        return rows[origins[is_later]] + 1, channels[is_later], densities[is_later]

    def _in_float64(self) -> StructuralNetwork:
        """A copy of the network whose rounding does not depend on the batch."""
        return copy.deepcopy(self.network).double()

    def _sampler(self, n_samples: int, rng: np.random.Generator | None) -> PathSampler:
        draws: Draws = SharedDraws(self.seed, n_samples)
        if rng:
            draws = FreshDraws(seeded_generator(rng, self.network.correction.rates.device))
        maker = path_maker(self.structure, self.network)
        return PathSampler(self.structure, maker, n_samples, draws)

    def _in_chunks(
        self, history: EncodedHistory, nodes: ndarray
    ) -> Iterator[tuple[ndarray, Sequences, ndarray]]:
        """Yield a few series at a time: their positions, their rows, and their `nodes` in those."""
        sequences = Sequences.of(history, self.structure.channels)
        for series in self._chunks(sequences, np.arange(len(nodes)), nodes.shape[1] - 1):
            part = sequences.take(series)
            rows = nodes[series] + (part.bounds[:-1] - sequences.bounds[series])[:, None]
            yield series, part, rows

    def _chunks(
        self, sequences: Sequences, series: ndarray, points: int, row_bytes: float = 0
    ) -> list[ndarray]:
        """Cut the rising `series` into runs whose filters and `points` fit into memory together."""
        each = row_bytes + 50 * len(self.structure.channels) + 200 * BANK
        costs = self._bytes_an_origin(points) + each * np.diff(sequences.bounds)[series]
        runs = np.split(series, np.flatnonzero(np.diff(costs.cumsum() // chunk_bytes())) + 1)
        return [run for run in runs if len(run)]

    def _bytes_an_origin(self, points: int) -> int:
        """An estimate of the memory of one origin's state, and of its law at `points` times."""
        structure = self.structure
        sizes = [block.bounds[-1] for block in structure.blocks]
        channels = len(structure.channels)
        heads = _BYTES_A_HEAD * channels * (structure.laws.any() + structure.n_past_covariates)
        covariances = 8 * (BANK + 4) * np.square(sizes).sum()
        each_point = max(sizes) * (8 * channels + 40) + heads
        return covariances + points * each_point + bytes_an_origin(structure)


def _limits(history: EncodedHistory, series: ndarray) -> Limits:
    return Limits(
        history.transformed_floors[series], history.logarithms, history.signs.are_defiant[series]
    )
