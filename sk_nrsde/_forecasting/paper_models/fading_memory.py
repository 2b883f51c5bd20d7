"""What a model remembers of a path: averages of its increments that fade at several rates."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sk_nrsde._forecasting.paper_models.generative_model import Blueprint
from sk_nrsde._kernels.cpu.prior_solve import LARGEST_SUM, LEAST_SIZE, SHORTEST_STEP
from sk_nrsde.nn._recurrence import recurrence

# In native steps.
SUM_TIMES = (0.5, 2.0, 6.0, 18.0)
SIZE_TIMES = (2.0, 8.0, 32.0)


class Memory(nn.Module):
    """``change = drive - rate * memory``, where neither term depends on the memory.

    So it cannot blow up, and `along` needs no loop over steps. It has three parts: fading sums of
    the increments, which carry trend and momentum; averages of their size, which carry volatility;
    and averages of learned features.
    """

    level_gain: Tensor
    level_range: Tensor
    rates: Tensor
    reach: Tensor  # the largest increment in training
    sum_scale: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.channels = channels = blueprint.channels
        self.parts = len(SUM_TIMES) * channels, len(SIZE_TIMES) * channels, blueprint.hidden_size
        self.size = sum(self.parts)
        self.inputs = channels + blueprint.covariates
        self.n_features = self.size + self.inputs
        times = torch.tensor([*SUM_TIMES, *SIZE_TIMES]).repeat_interleave(channels)
        self.register_buffer("rates", 1 / times)
        self.register_buffer("sum_scale", times[: self.parts[0]].clamp(min=1).rsqrt())
        self.register_buffer("reach", torch.ones(()))
        self.register_buffer("level_gain", blueprint.statistics.level_gain)
        self.register_buffer("level_range", blueprint.statistics.level_range)
        self.log_rate = nn.Parameter(torch.linspace(0, -math.log(32), blueprint.hidden_size))
        self.log_first_size = nn.Parameter(torch.full((channels,), -0.3))
        self.encoder = blueprint.linear(2 * channels + blueprint.covariates, blueprint.hidden_size)

    def start(self, rows: int) -> Tensor:
        """The (rows, size) memory of no past."""
        sizes = self.log_first_size.exp().repeat(len(SIZE_TIMES))
        return F.pad(sizes, (self.parts[0], self.parts[2])).expand(rows, -1)

    def rate(self, dt: Tensor) -> Tensor:
        """The share of the memory that fades in a step of length `dt` (..., 1)."""
        return -torch.expm1(-dt * torch.cat([self.rates, self.log_rate.exp()]))

    def terms(self, increment: Tensor, dt: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        """The drive and the rate of a step of length `dt` (..., 1)."""
        if self.training:
            self.reach = self.reach.maximum(increment.detach().abs().amax())
        else:  # A weight that is as good as 0 in training is not so for a far larger shock.
            increment = increment.clamp(-2 * self.reach, 2 * self.reach)
        rate = self.rate(dt)
        shock = increment * dt.clamp(min=SHORTEST_STEP).rsqrt()
        size = shock.abs()
        learned = self.encoder(
            torch.cat([shock.asinh(), size.log1p(), u[..., self.channels :]], -1)
        )
        averaged = torch.cat([*[size] * len(SIZE_TIMES), learned.tanh()], dim=-1)
        drive = [increment] * len(SUM_TIMES) + [rate[..., self.parts[0] :] * averaged]
        return torch.cat(drive, dim=-1), rate

    def along(
        self, path: Tensor, dt: Tensor, u: Tensor, gate: Tensor | None, first: Tensor | None = None
    ) -> Tensor:
        """The memory at every node of `path` (steps + 1, rows, channels)."""
        drive, rate = self.terms(path.diff(dim=0) * (dt > 0)[..., None], dt[..., None], u)
        if gate is not None:
            drive = gate * drive
            rate = gate * rate
        values = torch.cat([(self.start(dt.shape[1]) if first is None else first)[None], drive])
        return recurrence(F.pad(1 - rate, (0, 0, 0, 0, 1, 0)), values)

    def level(self, y: Tensor, u: Tensor) -> Tensor:
        """The standardised level. Beyond the training range, the field acts as at its edge."""
        return (u[..., : self.channels] + self.level_gain * y).clamp(*self.level_range)

    def features(self, memory: Tensor, y: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        """The (..., kinds, channels) features that a field is linear in, and all, squashed."""
        sums, sizes, learned = memory.split(self.parts, dim=-1)
        level = self.level(y, u)
        sums = sums * self.sum_scale
        sums = sums.clamp(-LARGEST_SUM, LARGEST_SUM)
        log_sizes = (sizes + LEAST_SIZE).log()
        own = torch.cat([level, sums, log_sizes], dim=-1)
        squashed = [level, sums.asinh(), log_sizes, learned, u[..., self.channels :]]
        return own.unflatten(-1, (-1, self.channels)), torch.cat(squashed, dim=-1)
