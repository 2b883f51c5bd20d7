"""The laws that ITD gives each channel: of a step's noise, of an error, and of a whole path."""

from enum import IntEnum
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sk_nrsde.nn._transfers import constant, rows_at, sent
from sk_nrsde.nn.itd import ITDNoise

# A sum of steps takes the law of the nearest of these counts.
_STEP_COUNTS = (0.125, 0.25, 0.5, 1, 2, 3, 4, 6, 9, 16, 32)
_REACH = 4.5  # of the normal numbers for which quantiles are tabulated
_KNOTS = 91
_BISECTIONS = 16


class Shock(IntEnum):
    """A channel's coordinates of `ITDNoise`."""

    STEP = 0
    ERROR = 1
    OFFSET = 2  # drawn once for a path, like the next
    VOLATILITY = 3


class Mixture(NamedTuple):
    """Normal components of equal weight, along the last axis."""

    means: Tensor
    variances: Tensor

    def at(self, *index: object) -> "Mixture":
        """Index the means and the variances alike."""
        return Mixture(self.means[index], self.variances[index])  # type: ignore[index]


class Shocks:
    """The laws of all channels' draws, at the present weights of `noise`."""

    def __init__(self, noise: ITDNoise) -> None:
        means, scales = (x.unflatten(0, (len(Shock), -1)) for x in noise.components())
        self.laws = Mixture(means, scales.square())
        logs = scales[Shock.VOLATILITY].log()
        self.volatility_scores = F.layer_norm(logs, logs.shape[1:], eps=1e-8)

    def combinations(self, size: int, generator: torch.Generator | None) -> "Combinations":
        """A Latin hypercube of `size` ways to pick a mask for each draw of a path."""
        masks = self.laws.means.shape[2]
        device = self.laws.means.device
        source = device if generator is None else generator.device
        ranks = torch.rand(
            len(Shock) + _STEP_COUNTS[-1], max(size, masks), generator=generator, device=source
        )
        picks = sent(ranks.argsort(1)[:, :size], device) % masks
        return Combinations(
            self._sums(
                picks[len(Shock) :], (sent(ranks[Shock.STEP, :size].argsort(), device) + 0.5) / size
            ),
            self.laws.at(Shock.ERROR, slice(None), picks[Shock.ERROR]),
            self.laws.at(Shock.OFFSET, slice(None), picks[Shock.OFFSET]),
            self.volatility_scores[:, picks[Shock.VOLATILITY]],
        )

    def _sums(self, picks: Tensor, uniforms: Tensor) -> Mixture:
        counts = constant(_STEP_COUNTS, self.laws.means)[:, None]
        means, variances = (x.cumsum(1) for x in self.laws.at(Shock.STEP, slice(None), picks))
        last = (counts[:, 0].ceil() - 1).long()
        part = counts.clamp(max=1)
        drawn, calm = self.part_variances(part[None])
        happens = uniforms < part
        means = happens * drawn.sqrt() * means[:, last]
        variances = torch.where(happens, drawn * variances[:, last], calm)
        means = means - means.mean(2, keepdim=True)
        total = (means.square() + variances).mean(2, keepdim=True)
        return Mixture(means * total.rsqrt(), variances / total)

    def part_variances(self, part: Tensor) -> tuple[Tensor, Tensor]:
        """The variance over a `part` of a step if it holds the step's draw, and if not.

        It holds it with probability `part`, so that a jump is rarer in a short time, not smaller.
        The channels are the first axis.
        """
        least = self.laws.variances[Shock.STEP].amin(1).view(-1, *[1] * (part.ndim - 1))
        return 1 - least + part * least, part * least

    def quantiles(self, are_normal: Tensor) -> Tensor:
        """Tabulate each law's (shocks, channels, knots) quantiles, at normal ones, for `drawn`."""
        means = self.laws.means[:, :, None].double()
        scales = self.laws.variances[:, :, None].sqrt()
        knots = torch.linspace(-_REACH, _REACH, _KNOTS).to(means)
        each = means + scales * knots[:, None]
        low = each.amin(3)
        high = each.amax(3)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            share = torch.special.ndtr((middle[..., None] - means) / scales).mean(3)
            below = share < torch.special.ndtr(knots)
            low = torch.where(below, middle, low)
            high = torch.where(below, high, middle)
        low[Shock.VOLATILITY] = (
            self.volatility_scores.double().quantile(torch.special.ndtr(knots), 1).T
        )
        return torch.where(are_normal[:, None], knots, low).float()


class Combinations(NamedTuple):
    """The draws of each channel under a number of combinations of masks."""

    sums: Mixture  # (channels, counts of steps, combinations), standardised
    errors: Mixture  # (channels, combinations), like the others
    offsets: Mixture
    volatility_scores: Tensor

    def sums_of(self, channels: Tensor, steps: Tensor) -> Mixture:
        """The (targets, combinations) law of a sum of so many `steps`."""
        counts = constant(_STEP_COUNTS, steps)
        nearest = torch.bucketize(steps, (counts[1:] * counts[:-1]).sqrt())
        index = channels * len(counts) + nearest
        return Mixture(*(rows_at(x.flatten(0, 1), index) for x in self.sums))


def drawn(quantiles: Tensor, normals: Tensor) -> Tensor:
    """Turn (..., channels) `normals` into draws of laws with those (channels, knots) `quantiles`.

    Correlated normals give draws whose jumps come together, and each channel keeps its own law.
    """
    place = ((normals + _REACH) * ((_KNOTS - 1) / (2 * _REACH))).clamp_(0, _KNOTS - 1.001)
    index = place.long()
    place -= index
    index += _KNOTS * torch.arange(len(quantiles), device=index.device)
    return torch.lerp(quantiles.take(index), quantiles.take(index + 1), place)
