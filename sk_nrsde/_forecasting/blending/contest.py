"""The two models' forecasts of the held-out values, side by side."""

import numpy as np
from numpy import ndarray
from scipy.stats import rankdata

from sk_nrsde._base.progress import advance
from sk_nrsde._forecasting.blending.held_out import (
    NEURAL_PATHS,
    STRUCTURAL_PATHS,
    backtests,
    quantiles_of,
)
from sk_nrsde._forecasting.blending.weights import LEADS, Evidence
from sk_nrsde._forecasting.encoding.series_scales import ROUNDING, series_scales
from sk_nrsde._forecasting.latent_sde.rollouts import NeuralSimulator
from sk_nrsde._forecasting.latent_sde.windows import lead_shares
from sk_nrsde._forecasting.model_interface import FirstStage

_GROUPS = 12  # of held-out values, at least; a group's errors may be alike
_LONGEST_GROUP = 48
_ORIGINS_FOR_BENDS = 64
_BENT = 0.25  # a mean difference of two rank correlations. The paths' own noise gives 0.11.


class Contest:
    """Forecasts of the `held` nodes. A model's quantiles are (forecasts, channels, levels)."""

    def __init__(self, first: FirstStage, held: ndarray, window: int) -> None:
        self._first = first
        self._held = held
        self._backtests = backtests(first.history.grid, held, window)
        origins = []
        targets = []
        structural = []
        for nodes, is_scored in self._backtests:
            advance()
            origins.append(np.broadcast_to(nodes[:, :1], is_scored.shape)[is_scored])
            targets.append(nodes[:, 1:][is_scored])
            chunks = first.inference.backtest(first.history, nodes, STRUCTURAL_PATHS)
            structural.append(quantiles_of(chunks).swapaxes(1, 2)[is_scored])
        self._origins = np.concatenate(origins)
        self._targets = np.concatenate(targets)
        self._structural = np.concatenate(structural)

    def quantiles(self, simulator: NeuralSimulator) -> ndarray:
        """The quantiles of a neural SDE."""
        simulation = simulator.of(self._first.history)
        parts = []
        for nodes, is_scored in self._backtests:
            advance()
            # Nothing is drawn for nodes that are not scored.
            nodes = np.minimum(nodes, (nodes[:, 1:] * is_scored).max(axis=1, keepdims=True))
            paths = simulation.paths(nodes, NEURAL_PATHS, self._first.rng)
            parts.append(quantiles_of([paths]).swapaxes(1, 2)[is_scored])
        return np.concatenate(parts)

    def bent_channels(self, simulator: NeuralSimulator) -> ndarray:
        """Mark the channels in which only stepwise paths show how a step depends on the last.

        The loss teaches one solve how its steps are correlated on average, but not how that changes
        with the state, as it does where the dynamics bend.
        """
        nodes = self._backtests[0].nodes[:, :3]
        if nodes.shape[1] < 3:
            return np.zeros_like(self._first.varies)
        rng = self._first.rng
        nodes = nodes[np.sort(rng.permutation(len(nodes))[:_ORIGINS_FOR_BENDS])]
        simulation = simulator.of(self._first.history)
        at_once, stepwise = (
            _rank_correlations(simulation.paths(nodes, NEURAL_PATHS, rng, stepwise=x))
            for x in (False, True)
        )
        return np.abs(at_once - stepwise).mean(axis=0) > _BENT

    def evidence(self, neural: ndarray) -> list[Evidence]:
        """Sort the structural and the `neural` quantiles by channel."""
        history = self._first.history
        grid = history.grid
        targets = self._targets
        series = grid.series[targets]
        scales = series_scales(grid, grid.y, ROUNDING)[series]
        limits = np.stack(history.limits)[:, series, :, None]
        group_size = np.clip(self._held.sum() // _GROUPS, 1, _LONGEST_GROUP)
        groups = self._held.cumsum()[targets] // group_size
        shares = lead_shares(grid.t[targets] - grid.t[self._origins], LEADS)
        found = []
        for n, y in enumerate(grid.y[targets].T):
            kept = ~np.isnan(y) & (scales[:, n] > 0) & self._first.varies[n]
            own_limits = limits[:, kept, n]
            evidence = Evidence(
                values=y[kept],
                structural=self._structural[kept, n].clip(*own_limits),
                neural=neural[kept, n],
                limits=own_limits,
                scales=scales[kept, n],
                shares=shares[kept],
                groups=groups[kept],
            )
            found.append(evidence)
        return found


def as_wide_as(quantiles: ndarray, others: ndarray) -> ndarray:
    """Stretch `quantiles` about their medians, by each channel's usual ratio to the `others`."""
    own = np.ptp(quantiles, axis=2)
    ratios = np.ma.median(np.ma.divide(np.ptp(others, axis=2), own), axis=0)
    medians = np.median(quantiles, axis=2, keepdims=True)
    return medians + np.ma.filled(ratios, 1)[:, None] * (quantiles - medians)


def _rank_correlations(paths: ndarray) -> ndarray:
    """Spearman's (rows, channels) correlations between the two points of `paths`."""
    ranks = rankdata(paths, axis=0) - (len(paths) + 1) / 2
    return ranks.prod(axis=3).mean(axis=0) / (ranks.std(axis=0).prod(axis=2) + 1e-9)
