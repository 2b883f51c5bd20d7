"""Forecasts, new series and likelihoods of the two models together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy import ndarray
from scipy.special import logsumexp

from sk_nrsde._forecasting.blending.averaging import averaged
from sk_nrsde._forecasting.blending.weights import Weights
from sk_nrsde._forecasting.common_shocks import CommonShocks
from sk_nrsde._forecasting.encoding.history_encoder import EncodedHistory
from sk_nrsde._forecasting.latent_sde.rollouts import NeuralSimulator
from sk_nrsde._forecasting.model_interface import Components, Starts, StepwiseInference

_LEAST_PATHS = 200  # Fewer do not show the quantiles that are averaged.
_DENSITY_PATHS = 256
_DENSITY_ROWS = 2048
_LEAST_BANDWIDTH = 0.01  # in a channel's usual scale
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples are spread most evenly between whole numbers.


@dataclass(frozen=True)
class BlendedInference:
    """An `Inference` whose quantiles are weighted means of two models'.

    Its paths have the ranks of the weighted sums of theirs, and so stay joint. In the channels that
    `are_bent` they have the ranks of stepwise neural paths. This is ensemble copula coupling.
    """

    structural: StepwiseInference
    neural: NeuralSimulator | None  # None if it has no weight
    weights: Weights
    are_bent: ndarray  # (channels,)

    def forecast(
        self,
        history: EncodedHistory,
        nodes: ndarray,
        n_samples: int,
        rng: np.random.Generator | None,
        shocks: CommonShocks | None,
        is_joint: bool,
    ) -> Iterator[ndarray]:
        count = max(n_samples, _LEAST_PATHS)
        chunks = self.structural.forecast(history, nodes, count, rng, shocks, is_joint)
        # The order of the paths also decides which of them are kept.
        blended = self._blended(chunks, history, nodes, rng, shocks, is_joint or n_samples < count)
        return (x[:n_samples] for x in blended)

    def backtest(
        self, history: EncodedHistory, nodes: ndarray, n_samples: int
    ) -> Iterator[ndarray]:
        chunks = self.structural.backtest(history, nodes, n_samples)
        return self._blended(chunks, history, nodes, None, None, is_joint=False)

    def components(self, history: EncodedHistory, nodes: ndarray) -> Components:
        """The neural SDE has no such parts, so they are the structural model's."""
        return self.structural.components(history, nodes)

    def sample(
        self, draw_starts: Callable[[], Starts], rng: np.random.Generator
    ) -> tuple[Starts, ndarray]:
        """A new series has no quantiles to average, so a channel comes from its leading model."""
        starts, made = self.structural.sample(draw_starts, rng)
        leads = self.weights.neural_leads | self.are_bent
        if self.neural and leads.any() and made.shape[2] > 1:
            simulation = self.neural.of(starts.history, hindsight=True)
            nodes = starts.nodes[starts.picks]
            neural = simulation.paths(nodes, 1, rng, stepwise=bool(self.are_bent.any()))
            made[:, leads, 1:] = neural[0][:, leads]
        return starts, made

    def smooth(self, history: EncodedHistory, rng: np.random.Generator | None) -> ndarray:
        """The neural SDE only looks ahead, so the structural model fills gaps alone."""
        return self.structural.smooth(history, rng)

    def log_likelihood(
        self, history: EncodedHistory, rng: np.random.Generator
    ) -> tuple[ndarray, ndarray]:
        """Each value's density is the mixture of the two models', by their weights."""
        grid = history.grid
        densities = self.structural.log_densities(history)
        scored = ~np.isnan(densities)
        if self.neural is not None:
            is_whole = history.encoder.transform.support.has_count_law
            least = _LEAST_BANDWIDTH * self.neural.inputs.usual_scale
            pairs = np.column_stack([grid.with_value[:-1], grid.with_value[1:]])
            pairs = pairs[scored[pairs[:, 1]].any(axis=1)]
            simulation = self.neural.of(history)
            for some in np.split(pairs, range(_DENSITY_ROWS, len(pairs), _DENSITY_ROWS)):
                draws = simulation.paths(some, _DENSITY_PATHS, None)[..., 0]
                nodes = some[:, 1]
                own = _log_densities(draws, grid.y[nodes], is_whole, least)
                weight = self.weights.at(np.diff(grid.t[some])).shape[..., 0]
                weight = weight * ~history.signs.are_defiant[grid.series[nodes]]
                both = np.stack([densities[nodes], own])
                mixed = logsumexp(np.nan_to_num(both), axis=0, b=np.stack([1 - weight, weight]))
                densities[nodes] = mixed
        totals = np.where(scored, densities, 0).sum(axis=1)
        return np.bincount(grid.series, totals, grid.n_series), scored

    def _blended(
        self,
        chunks: Iterator[ndarray],
        history: EncodedHistory,
        nodes: ndarray,
        rng: np.random.Generator | None,
        shocks: CommonShocks | None,
        is_joint: bool,
    ) -> Iterator[ndarray]:
        """Blend each of the structural model's `chunks` with neural paths of the same rows.

        Unless it `is_joint`, only each point's own law is wanted.
        """
        simulation = self.neural and self.neural.of(history)
        for structural in chunks:
            rows, nodes = np.split(nodes, [structural.shape[1]])
            neural = coupled = structural
            if simulation:
                draw = partial(simulation.paths, rows, len(structural), rng, shocks)
                neural = coupled = draw()
                if is_joint and self.are_bent.any() and rows.shape[1] > 2:
                    coupled = draw(stepwise=True)
            paths = self._joined(history, rows, structural, neural, coupled)
            # The neural SDE has seen nothing like a series that defies the guesses of the fit.
            are_defiant = history.signs.are_defiant[history.grid.series[rows[:, 0]]]
            yield np.where((self.weights.are_changed & ~are_defiant)[..., None], paths, structural)

    def _joined(
        self,
        history: EncodedHistory,
        rows: ndarray,
        structural: ndarray,
        neural: ndarray,
        coupled: ndarray,
    ) -> ndarray:
        """Join the two models' (paths, rows, channels, points) values.

        The neural paths that are `coupled` give the ranks.
        """
        grid = history.grid
        limits = np.stack(history.limits)[:, grid.series[rows[:, 0]], :, None, None]
        first, second = (
            np.moveaxis(x, 0, -1).clip(*limits, order="C") for x in (structural, neural)
        )
        mix = self.weights.at(grid.t[rows[:, 1:]] - grid.t[rows[:, :1]])
        quantiles = averaged(np.sort(first), np.sort(second), mix, limits).quantiles

        is_whole = history.encoder.transform.support.has_count_law
        offsets = np.arange(len(structural)) * _GOLDEN % 1  # Rounding by them keeps the mean.
        quantiles[:, is_whole] = np.floor(quantiles[:, is_whole] + offsets)
        # The way back to the data's units must not round a value at a limit away from it.
        quantiles[quantiles <= limits[0]] -= 1e-6
        quantiles[quantiles >= limits[1]] += 1e-6

        # The two models' paths are independent, so a share that changed with the lead would cut
        # a path's later values off from its earlier ones.
        share = np.where(self.are_bent, 1, self.weights.shape_shares)[:, None, None]
        sums = first + share * (np.moveaxis(coupled, 0, -1) - first)
        paths = np.empty(quantiles.shape)
        np.put_along_axis(paths, _order(sums), quantiles, axis=3)
        return np.moveaxis(paths, -1, 0)


def _order(paths: ndarray) -> ndarray:
    """Sort (..., channels, points, paths) values. Ties go another way at each channel and point."""
    shuffle = np.random.default_rng(0).random(paths.shape[1:])
    return np.argsort(paths + 1e-9 * paths.std(axis=3, keepdims=True) * shuffle)


def _log_densities(draws: ndarray, y: ndarray, is_whole: ndarray, least: ndarray) -> ndarray:
    """Estimate the log density at (rows, channels) `y` from `draws`, with a logistic kernel.

    For a count it is the probability of the interval that rounds to it.
    """
    low, high = np.quantile(draws, [0.25, 0.75], axis=0)
    # Silverman's rule, for a kernel whose deviation is 1.8 bandwidths
    bandwidth = np.maximum(0.37 * (high - low) * len(draws) ** -0.2, np.where(is_whole, 0.1, least))
    distance = np.abs(y - draws) / bandwidth
    density = -distance - 2 * np.log1p(np.exp(-distance)) - np.log(bandwidth)
    half = 0.5 / bandwidth
    mass = np.log(-np.expm1(-2 * half)) - np.logaddexp(0, distance - half)
    mass -= np.logaddexp(0, -distance - half)
    return logsumexp(np.where(is_whole, mass, density), axis=0) - np.log(len(draws))
