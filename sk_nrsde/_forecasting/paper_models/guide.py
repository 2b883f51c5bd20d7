"""The approximate posterior of an SDE's path: a Gaussian smoother whose steps a network sizes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sk_nrsde._forecasting.paper_models.generative_model import Blueprint
from sk_nrsde._forecasting.paper_models.window import Window
from sk_nrsde.nn._bounded import bounded
from sk_nrsde.nn._gaussian import log_normal, sample_chain

_FEATURES = 9
_REACHES = (1, 3)
_TREND_REACHES = (2, 6, 18)


class Walk(NamedTuple):
    """A Gaussian random walk ``w``, seen as ``y = mixing @ w + error``. All is float64."""

    shift: Tensor  # (steps, batch, channels), the mean of a step
    variance: Tensor  # likewise
    precision: Tensor  # (steps + 1, batch, channels), of the error; 0 where y is not seen
    mixing: Tensor

    def given(self, y: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
        """Draws of ``w`` given `y`, one for each row of `normals`, and their log density."""
        stiffness = 1 / self.variance
        pull = self.shift / self.variance
        after = (0, 0, 0, 0, 0, 1)
        before = (0, 0, 0, 0, 1, 0)
        diagonal = self.mixing.T @ (self.precision[..., None] * self.mixing)
        diagonal = diagonal + torch.diag_embed(F.pad(stiffness, after) + F.pad(stiffness, before))
        information = (self.precision * y) @ self.mixing + F.pad(pull, before) - F.pad(pull, after)
        columns = normals.unflatten(1, (y.shape[1], -1)).mT
        upper = torch.diag_embed(-stiffness)
        w, half_log_det = sample_chain(diagonal, upper, information[..., None], columns)
        log_density = half_log_det[:, None] + log_normal(columns).sum((0, 2))
        return w.mT.flatten(1, 2), log_density.flatten()


class Guide(nn.Module):
    """Reads the values around each step, and says how far the path may move there.

    A wide step is a jump, through which the smoother does not look. Untrained it changes nothing,
    and the smoother is Kalman's for a random walk.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        channels = blueprint.channels
        width = 20 + 4 * channels
        self.first = blueprint.linear(_FEATURES * channels + blueprint.covariates + 1, width)
        self.layers = nn.ModuleList(blueprint.linear(3 * width, width) for _ in _REACHES)
        self.output = blueprint.linear(width, 3 * channels, gain=0.0)
        self.trend = nn.Parameter(torch.zeros(1 + len(_TREND_REACHES), channels))

    def forward(self, window: Window, level: Tensor, unmixing: Tensor) -> tuple[Tensor, ...]:
        """Return each step's drift and log scale, and the log weight of the value at its end."""
        change, span = window.gaps()
        shock = change * span.clamp(min=1e-3).rsqrt()
        own = shock @ unmixing.T
        real = (window.dt > 0)[..., None]
        features = [shock.asinh(), own.asinh(), own.square().log1p() / 2, span.log1p(), span > 0]
        features += [window.seen[:-1], window.seen[1:], level, shock.square().log1p() / 2]
        features += [window.u[..., level.shape[2] :], window.dt[..., None].clamp(max=1)]
        x = F.silu(self.first(torch.cat(features, dim=2))) * real
        for layer, n in zip(self.layers, _REACHES, strict=True):
            # A dilated convolution. It is masked, so that padding looks like the window's end.
            padded = F.pad(x, (0, 0, 0, 0, n, n))
            x = x + F.silu(layer(torch.cat([padded[: -2 * n], x, padded[2 * n :]], dim=2))) * real
        drift, log_scale, log_weight = self.output(x).chunk(3, dim=2)
        # Linear terms, which also hold for a trend that is steeper than any in training.
        slope = change @ unmixing.T / span.clamp(min=1e-3)
        linear = torch.stack([level, *_local_means(slope, window.dt[..., None] * (span > 0))], 2)
        return (
            drift + (linear * self.trend).sum(2),
            bounded(log_scale, 6.0),
            bounded(log_weight, 3.0),
        )


def _local_means(x: Tensor, weight: Tensor) -> list[Tensor]:
    """Weighted means of `x` around each step, one for each of `_TREND_REACHES`."""
    totals = F.pad(torch.stack([x * weight, weight], dim=1).cumsum(0), (0, 0, 0, 0, 0, 0, 1, 0))
    step = torch.arange(len(x), device=x.device)
    sums = (
        totals[(step + n + 1).clamp(max=len(x))] - totals[(step - n).clamp(min=0)]
        for n in _TREND_REACHES
    )
    return [both[:, 0] / both[:, 1].clamp(min=0.5) for both in sums]
