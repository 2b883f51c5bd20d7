"""Run the bank of filters over the past, and describe each origin to the network."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._forecasting.state_space.tallies import leads, tallies
from sk_nrsde._kernels.cpu.fading import fading_means
from sk_nrsde._kernels.cpu.kalman import (
    MOVES_FOR_A_SCALE,
    Filtered,
    Observations,
    Questions,
    run_filter,
)
from sk_nrsde._preprocessing.history.state_space.blocks import BANK, FIRST_WAVE, Block, State
from sk_nrsde._preprocessing.history.state_space.channel_priors import Channel
from sk_nrsde._preprocessing.history.state_space.likelihood import first_scales
from sk_nrsde._preprocessing.history.state_space.sequences import Sequences
from sk_nrsde._preprocessing.history.state_space.structure import Structure
from sk_nrsde.nn._generative.state_space.network import DEVIATIONS, VOLATILITY_SIGNS, Origins

# The shares of its weight that a mean keeps with each new value.
_LONG, _RECENT, _LATEST = 0.998, 0.95, 0.75
_OF_VALUES, _OF_SURPRISES, _OF_SIZES = (0, 0.6, 0.9, _LONG), (0, 0.7, 0.94), (0, 0.85, 0.97)
MEMORY_UNITS = len(_OF_VALUES + _OF_SURPRISES + _OF_SIZES)
_OWN_FEATURES = 30 + 2 * (BANK - 1)
_LEAST_SCALE = 1e-9


class Pass(NamedTuple):
    """One block's filters, run over some series."""

    block: Block
    observations: Observations
    run: Filtered


def n_features(structure: Structure) -> int:
    """Those of a channel at an origin."""
    return _OWN_FEATURES + structure.blocks[0].regressors + structure.n_leads


def bytes_an_origin(structure: Structure) -> int:
    """Roughly those that `OriginDescriber` holds, and needs on the way."""
    states = max(x.bounds[-1] for x in structure.blocks)
    return 4 * len(structure.channels) * (n_features(structure) + 4 * BANK) + 8 * BANK * states


class OriginDescriber:
    """Collects the `Origins` at the rising `rows` of `sequences`, one block at a time.

    `gate` is (all rows, `MEMORY_UNITS`). A unit of the memory skips the values for which it is off.
    """

    def __init__(
        self, structure: Structure, sequences: Sequences, rows: ndarray, gate: ndarray | None = None
    ) -> None:
        self.structure, self.sequences, self.rows, self.gate = structure, sequences, rows, gate
        self.series = sequences.series_of(rows)
        shape = len(rows), len(structure.channels)
        self.scales, self.counts = np.ones(shape), np.zeros(shape)
        sizes = (
            (n_features(structure),),
            (BANK, 2),
            (BANK,),
            (VOLATILITY_SIGNS,),
            (DEVIATIONS,),
            (),
            (),
        )
        self._arrays = [np.zeros(shape + x, dtype=np.float32) for x in sizes]
        self._for_heads = tallies(structure, sequences, rows), leads(sequences, rows)

    def origins(self) -> Origins:
        """Those of the blocks that have run, with no gate on the network."""
        arrays = map(torch.from_numpy, (*self._arrays, *self._for_heads))
        return Origins._make([*arrays, torch.empty(len(self.rows), 0)])

    def passes(self, covariances: bool = False, most: int | None = None) -> Iterator[Pass]:
        """Run every block, with no targets."""
        none = np.zeros(0, dtype=np.int64)
        return (self.run(x, none, none, none, covariances, most) for x in self.structure.blocks)

    def run(
        self,
        block: Block,
        origins: ndarray,
        rows: ndarray,
        places: ndarray,
        covariances: bool = False,
        most: int | None = None,
    ) -> Pass:
        """Filter `block`, and predict its channels at `places` in `rows` from the rising `origins`.

        With `most`, only so many of a channel's last values in each series are read.
        """
        sequences, seen = self.sequences, self.sequences.observations(block.channels, most)
        questions = Questions(
            np.searchsorted(self.rows, sequences.bounds),
            self.rows,
            np.searchsorted(origins, np.arange(len(self.rows) + 1)),
            rows,
            places,
        )
        system, firsts = (
            block.bank_system(),
            first_scales(self.structure.channels, block, len(sequences)),
        )
        run = run_filter(
            system,
            sequences.times,
            sequences.inputs,
            seen,
            firsts,
            questions,
            covariances,
            FIRST_WAVE,
        )
        for place, channel in enumerate(block.channels):
            found = self._describe(
                Pass(block, seen, run), place, system.rates[0], system.errors[0, place]
            )
            for array, values in zip(self._arrays, found, strict=True):
                array[:, channel] = values
        return Pass(block, seen, run)

    def _describe(self, done: Pass, place: int, rates: ndarray, error: float) -> list[ndarray]:
        block, seen, run = done
        number, sequences = block.channels[place], self.sequences
        channel, own = self.structure.channels[number], np.flatnonzero(seen.channels == place)
        rows, sizes = seen.rows[own], run.sizes[:, own].T
        begins = np.searchsorted(rows, sequences.bounds[self.series])
        ends = np.searchsorted(rows, self.rows, side="right")
        later = np.where(np.isnan(sizes[:, :1]), np.nan, 1)

        def means(values: ndarray, *kept: float) -> tuple[ndarray, ndarray]:
            """(origins, kept, columns) means, and the (origins, kept) weights."""
            table, shares = np.tile(values, len(kept)), np.repeat(kept, values.shape[1])
            found = [
                x.reshape(len(ends), len(kept), -1)
                for x in fading_means(table, shares, begins, ends)
            ]
            return found[0], found[1][..., 0]

        squares, weights = means(sizes**2, _LONG, _RECENT, _LATEST)
        log_variances = means(np.log(run.variances[:, own].T) * later, _LONG, _RECENT)[0]
        extras = np.column_stack(
            [seen.moved[own] * later[:, 0], np.abs(sequences.warped[rows, number])]
        )
        (moving, magnitude), n = means(extras, _LONG)[0][:, 0].T, weights[:, :1]
        expected = channel.usual * channel.prior_scales(
            np.where(ends > begins, magnitude, channel.magnitudes[1])
        )
        prior = expected[:, None] ** 2 * np.exp(log_variances[:, 0, :1] - log_variances[:, 0])
        found = _shrunk(squares[:, 0], n, moving[:, None] * n, prior, channel)
        found = np.maximum(found, (_LEAST_SCALE * expected[:, None]) ** 2)
        self.scales[:, number] = scale = np.sqrt(found[:, 0])
        self.counts[:, number] = ends - begins

        # Each is drawn towards the long-run estimate, so that a few calm values do not erase it.
        lately = (squares[:, 1:, 0] * weights[:, 1:] / found[:, :1] + 0.5) / (weights[:, 1:] + 0.5)
        volatility = np.log(np.column_stack([lately, prior[:, 0] / found[:, 0]])).clip(-8, 8)
        fit = -(np.log(squares[:, :2] + 1e-3 * found[:, None]) + log_variances) / 2
        fit = (fit - fit[..., :1]) * (weights[:, :2, None] > 0)
        evidence = fit * weights[:, :2, None]
        evidence = np.arcsinh((evidence - evidence.max(2, keepdims=True)) / 4) * 4

        signed = np.sign(run.innovations[0, own]) * sizes[:, 0]
        plain = seen.values[own] - run.offsets[0, own]
        memory = np.column_stack(
            [plain] * len(_OF_VALUES)
            + [signed] * len(_OF_SURPRISES)
            + [sizes[:, 0]] * len(_OF_SIZES)
        )
        if self.gate is not None:
            memory[self.gate[rows] == 0] = np.nan
        memory, held = fading_means(
            memory, np.array(_OF_VALUES + _OF_SURPRISES + _OF_SIZES), begins, ends
        )
        past, surprises, usual_sizes = np.split(
            memory, np.cumsum([len(_OF_VALUES), len(_OF_SURPRISES)]), 1
        )

        first = block.bounds[place]
        state, elapsed = run.means[:, :, first : first + FIRST_WAVE], sequences.inputs[self.rows, 1]
        signals = state[..., : State.DRIFT].sum(2) + state[..., State.DRIFT] * elapsed
        signal, reads_level = signals[0], self.structure.reads_level[number]
        past = np.where(held[:, : len(_OF_VALUES)] > 0, past, signal[:, None])
        deviations = np.column_stack(
            [past - signal[:, None], -signal.clip(*channel.extent) * reads_level]
        )
        deviations /= scale[:, None]
        levels = (
            np.column_stack([signal, past[:, [0, 2, 3]]]).clip(*channel.extent) / channel.spread
        )
        since = sequences.times[self.rows] - np.append(sequences.times[rows], 0)[ends - 1]
        recency = np.where(ends > begins, np.exp(-np.maximum(since, 0) / 8), 0)
        age = elapsed.clip(0, self.structure.span) if self.structure.reads_age else None
        slope = -rates[first + State.TREND] * state[0, :, State.TREND]
        uncertainty = run.uncertainties[:, place]
        features = [
            2 * np.arcsinh(levels / 2) * reads_level,
            np.arcsinh(surprises[:, :1] / scale[:, None]) * recency[:, None],
            recency,
            ends > begins,
            np.log1p(np.minimum(ends - begins, 50)) / 3,
            # The other channels read the features up to here.
            np.arcsinh(surprises / scale[:, None] * [1, 2, 4]),
            np.log(usual_sizes / scale[:, None] + 0.2) * (held[:, -len(_OF_SIZES) :] > 0),
            np.arcsinh(deviations[:, :-1] / [1, 1, 2, 4]),
            volatility / 2,
            np.arcsinh(
                np.column_stack(
                    [
                        10 * slope,
                        10 * state[0, :, State.DRIFT],
                        state[0, :, State.FAST],
                        state[0, :, State.SLOW],
                    ]
                )
                / scale[:, None]
            ),
            np.log(uncertainty + error) / 3,
            1 - moving - (n[:, 0] == 0),
            1 / np.sqrt(1 + n),
            np.zeros((len(n), 2))
            if age is None
            else np.column_stack([2 * age / self.structure.span - 1, 4 / (4 + age)]),
            np.arcsinh(4 * fit[:, 0, 1:]),
            np.arcsinh((signals[1:] - signal).T / scale[:, None]),
            np.arcsinh(sequences.inputs[self.rows, 2:]),
            np.arcsinh(sequences.leads[self.rows]),
        ]
        return [
            np.column_stack(features).clip(-6, 6) * channel.varies,
            evidence.swapaxes(1, 2),
            np.log(found / found[:, :1]).clip(-20, 20),
            np.column_stack(
                [
                    volatility,
                    np.arcsinh(
                        surprises[:, 1:] * [2, 4] / (scale * np.sqrt(lately[:, 0]))[:, None]
                    ),
                ]
            ),
            deviations.clip(-1e4, 1e4),
            uncertainty,
            2 / (n[:, 0] + channel.scale_weight),
        ]


def _shrunk(
    squares: ndarray, n: ndarray, moves: ndarray, prior: ndarray, channel: Channel
) -> ndarray:
    """A series' squared scale, from the mean of its `n` `squares` and from the panel's `prior`."""
    # A series that has shown itself far calmer than the panel owes it nothing more.
    weight, least = channel.scale_weight, prior * (0.1 if channel.pooled else 0)
    has_scale = moves > MOVES_FOR_A_SCALE - 0.5
    least = np.where(has_scale, np.minimum(least, 1000 * squares), least)
    prior = np.where(has_scale, np.minimum(prior, 25 * squares), prior)
    prior = np.where(moves > 0, prior, prior * np.maximum(0.6**n, 1e-4))
    prior = np.maximum(prior, least)
    # The last factor allows for how little a few values say of a scale.
    return (n * squares + weight * prior) / (n + weight) * (1 + 2 / (n + weight + 1))
