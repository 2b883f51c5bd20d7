"""From a hidden path to a model's output."""

from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sk_nrsde.nn._steps import for_each_copy
from sk_nrsde.nn.fields import seeded_linear

Readout = Literal["pool", "last"]
READOUTS = {"pool": 3, "last": 1}
"""Each readout, and the features that it takes from a hidden unit."""


def read_out(path: Tensor, dt: Tensor, readout: str) -> Tensor:
    """Summarise `path` (steps + 1, rows, hidden), in the precision of `dt` (steps, series).

    ``"last"`` is the final state. ``"pool"`` adds the mean over time and the maximum. Padding
    changes none of them, as it takes no time and repeats the final state.
    """
    last = path[-1].to(dt.dtype)
    if readout == "last":
        return last
    shares = for_each_copy(shares_of_points(dt), len(last))
    return torch.cat([last, (path * shares[..., None]).sum(0), path.amax(0).to(dt.dtype)], dim=1)


def shares_of_points(dt: Tensor) -> Tensor:
    """The (steps + 1, series) weights of a path's points in its mean over time."""
    return _shares_of_time(F.pad(dt, (0, 0, 1, 0)))


def running_readout(path: Tensor, dt: Tensor, readout: str) -> Tensor:
    """`read_out` of the path up to each of its points, as (steps + 1, batch, features)."""
    path = path.to(dt.dtype)
    if readout == "last":
        return path
    durations = F.pad(for_each_copy(dt, path.shape[1]), (0, 0, 1, 0))[..., None]
    span = durations.cumsum(0)
    mean = (path * durations).cumsum(0) / torch.where(span > 0, span, 1)
    return torch.cat([path, torch.where(span > 0, mean, path[0]), path.cummax(0).values], dim=2)


def merge_readouts(parts: list[tuple[slice, Tensor]], dt: Tensor, readout: str) -> Tensor:
    """The readout of a whole path, from that of each block of its steps."""
    if readout == "last" or len(parts) == 1:
        return parts[-1][1]
    lasts, means, maxima = torch.stack([features for _, features in parts]).chunk(3, dim=2)
    spans = for_each_copy(torch.stack([dt[block].sum(0) for block, _ in parts]), means.shape[1])
    mean = (means * _shares_of_time(spans)[..., None]).sum(0)
    return torch.cat([lasts[-1], mean, maxima.amax(0)], dim=1)


def _shares_of_time(durations: Tensor) -> Tensor:
    """Weights that add up to 1 over the first axis. If no time passes, the first has it all."""
    span = durations.sum(0)
    shares = durations / span.clamp(min=torch.finfo(span.dtype).tiny)
    shares[0].add_(span == 0)
    return shares


class BatchNorm(nn.BatchNorm1d):
    """Batch normalisation over all axes but the second, which also takes a batch of one."""

    def forward(self, x: Tensor) -> Tensor:
        """Normalise (batch, features, ...)."""
        has_variance = self.training and x.numel() > x.shape[1]
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        return F.batch_norm(x, *tensors, has_variance, self.momentum or 0.0, self.eps)


class Head(nn.Module):
    """Batch normalisation, ReLU layers of the sizes `widths`, and a linear map."""

    def __init__(
        self, features: int, widths: list[int], outputs: int, generator: torch.Generator | None
    ) -> None:
        super().__init__()
        sizes = [features, *widths]
        self.norm: nn.Module = BatchNorm(features, affine=False)
        self.layers = nn.ModuleList(seeded_linear(*size, generator) for size in pairwise(sizes))
        self.linear = seeded_linear(sizes[-1], outputs, generator)

    def hidden(self, features: Tensor) -> Tensor:
        """What the linear map reads. Dropout may come between the two."""
        x = self.norm(features)
        for layer in self.layers:
            x = layer(x).relu()
        return x
