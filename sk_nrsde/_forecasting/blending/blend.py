"""Train the neural SDE beside a fitted structural model, and weigh the two on held-out periods."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._base.choices import Choices
from sk_nrsde._base.progress import advance, stage
from sk_nrsde._base.runtime import one_torch_thread
from sk_nrsde._files.records import record
from sk_nrsde._forecasting.blending import rules
from sk_nrsde._forecasting.blending.averaging import Mix
from sk_nrsde._forecasting.blending.blended_inference import BlendedInference
from sk_nrsde._forecasting.blending.held_out import (
    NEURAL_PATHS,
    STRUCTURAL_PATHS,
    backtests,
    held_out_nodes,
    quantiles_of,
)
from sk_nrsde._forecasting.blending.weights import LEADS, Evidence, Weights, weigh
from sk_nrsde._forecasting.encoding.series_scales import ROUNDING, series_scales
from sk_nrsde._forecasting.latent_sde.model import LatentSDEModel, TrainedSDE
from sk_nrsde._forecasting.latent_sde.windows import lead_shares
from sk_nrsde._forecasting.model_interface import FirstStage, Inference, StepwiseInference

_GROUPS = 12  # of held-out values, at least; a group's errors may be alike
_LONGEST_GROUP = 48


@record("forecast blend")
@dataclass(frozen=True)
class Blend:
    """What the held-out periods decided, and the neural SDE if it has any weight."""

    weights: Weights
    sde: TrainedSDE | None

    def choices(self, labels: Sequence[Hashable], native_steps: float) -> Choices:
        """The weights and the scores. A typical step lasts `native_steps`."""
        mix = Mix(*self.weights.table)
        leads = [float(f"{x / native_steps:.3g}") for x in LEADS]

        def by_channel(table: ndarray) -> dict[Hashable, dict[float, float]]:
            columns = zip(labels, table.T.tolist(), strict=True)
            return {label: dict(zip(leads, own, strict=True)) for label, own in columns}

        return {
            rules.NEURAL_WEIGHTS: by_channel(mix.mean),
            rules.NEURAL_SHAPE_WEIGHTS: by_channel(mix.shape),
            rules.WIDENINGS: by_channel(mix.widening),
            rules.HELD_OUT_SCORES: {k: float(f"{x:.4g}") for k, x in self.weights.scores.items()},
        }


@dataclass(frozen=True)
class NeuralBlend:
    """The `SecondStage` of ``latent_state="auto"``, or if `is_alone` that of ``"neural"``."""

    model: LatentSDEModel
    is_alone: bool

    def fit(self, first: FirstStage, earlier: Blend | None) -> Blend | None:
        history = first.history
        if earlier and earlier.sde:  # It has seen the held-out periods, so its weights stay.
            sde = self.model.refit(earlier.sde, history.refined(), first.device, first.rng)
            return replace(earlier, sde=sde)
        is_tried = self.is_alone or rules.tries_neural_sde(
            history.grid, self.model.updates(history)
        )
        if not (is_tried and first.varies.any()):
            return earlier

        held = held_out_nodes(history.grid, self.model.networks.window)
        if not held.any():
            raise ValueError(
                "latent_state='neural' needs a series of at least 3 values, to hold its end out. "
                "Pass longer series, or set latent_state='auto'."
            )
        refined = history.refined()
        held_refined = np.isin(np.arange(len(refined.grid.t)), refined.grid.wanted[held])
        sde = self.model.fit(
            refined, held_refined, first.clock, first.periods, first.device, first.rng
        )
        with stage("Weighing the models"), torch.no_grad(), one_torch_thread():
            weights = weigh(self._evidence(first, sde, held), first.varies & self.is_alone)
        if not weights.are_neural.any():
            return Blend(weights, None)
        return Blend(weights, self.model.refit(sde, refined, first.device, first.rng))

    def inference(
        self, first: StepwiseInference, fitted: Blend, device: torch.device, seed: int
    ) -> Inference:
        if not fitted.weights.are_changed.any():
            return first
        leads = bool(fitted.weights.neural_leads.any())
        neural = self.model.simulator(fitted.sde, device, seed + 1, leads) if fitted.sde else None
        return BlendedInference(first, neural, fitted.weights)

    def _evidence(self, first: FirstStage, sde: TrainedSDE, held: ndarray) -> list[Evidence]:
        """Forecast the `held` nodes with both models."""
        history = first.history
        grid = history.grid
        simulation = self.model.simulator(sde, first.device, seed=0).of(history)
        origins = []
        targets = []
        structural = []
        neural = []
        for nodes, is_scored in backtests(grid, held, self.model.networks.window):
            advance()
            origins.append(np.broadcast_to(nodes[:, :1], is_scored.shape)[is_scored])
            targets.append(nodes[:, 1:][is_scored])
            chunks = first.inference.backtest(history, nodes, STRUCTURAL_PATHS)
            structural.append(quantiles_of(chunks).swapaxes(1, 2)[is_scored])
            # Nothing is drawn for nodes that are not scored.
            nodes = np.minimum(nodes, (nodes[:, 1:] * is_scored).max(axis=1, keepdims=True))
            paths = simulation.paths(nodes, NEURAL_PATHS, first.rng)
            neural.append(quantiles_of([paths]).swapaxes(1, 2)[is_scored])
        return _by_channel(
            first, held, *map(np.concatenate, (origins, targets, structural, neural))
        )


def _by_channel(
    first: FirstStage,
    held: ndarray,
    origins: ndarray,
    targets: ndarray,
    structural: ndarray,
    neural: ndarray,
) -> list[Evidence]:
    """Sort the (forecasts, channels, levels) quantiles of the two models by channel."""
    history = first.history
    grid = history.grid
    series = grid.series[targets]
    scales = series_scales(grid, grid.y, ROUNDING)[series]
    limits = np.stack(history.limits)[:, series, :, None]
    groups = held.cumsum()[targets] // np.clip(held.sum() // _GROUPS, 1, _LONGEST_GROUP)
    shares = lead_shares(grid.t[targets] - grid.t[origins], LEADS)
    found = []
    for n, y in enumerate(grid.y[targets].T):
        kept = ~np.isnan(y) & (scales[:, n] > 0) & first.varies[n]
        own_limits = limits[:, kept, n]
        evidence = Evidence(
            values=y[kept],
            structural=structural[kept, n].clip(*own_limits),
            neural=neural[kept, n],
            limits=own_limits,
            scales=scales[kept, n],
            shares=shares[kept],
            groups=groups[kept],
        )
        found.append(evidence)
    return found
