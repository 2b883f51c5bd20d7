"""The SDE-GAN of Kidger et al.: a Wasserstein GAN whose critic is a neural CDE."""

from typing import Any

import torch
from torch import Tensor, nn

from sk_nrsde._forecasting.paper_models.dynamics import PriorField, inverse
from sk_nrsde._forecasting.paper_models.generative_model import Blueprint
from sk_nrsde._forecasting.paper_models.sde import SDEModel
from sk_nrsde._forecasting.paper_models.window import Window
from sk_nrsde.nn._draws import FreshDraws
from sk_nrsde.nn.controls import Control
from sk_nrsde.nn.fields import CDEField
from sk_nrsde.nn.itd import ITDNoise
from sk_nrsde.nn.stepper import solve

_CRITIC_SIZE = 16
_WEIGHT_OF_ENDS = 2.0
_WEIGHT_OF_CRPS = 10.0


class _Reversed(torch.autograd.Function):
    """The identity, with its gradient negated, so that one backward pass serves both players."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return -grad


class Critic(nn.Module):
    """Describes a path by the end and the mean of a neural CDE that it drives."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        channels = blueprint.channels
        self.field = CDEField(
            1 + channels,
            _CRITIC_SIZE,
            width=32,
            depth=1,
            inputs=4 * channels + blueprint.covariates,
            generator=blueprint.generator,
        )

    def forward(self, y: Tensor, window: Window, level: Tensor) -> Tensor:
        """The (batch, features) of `y`, which stands still where `window` has no value."""
        steps = len(window.dt)
        change = y.diff(dim=0).asinh()
        dx = torch.cat([4 * window.dt[..., None].clamp(max=1) / steps, change / steps**0.5], dim=2)
        moved = (y[1:] / steps**0.5).asinh()
        u = torch.cat([change, change.abs(), moved, level, window.u[..., y.shape[2] :]], dim=2)
        real = (window.dt > 0).to(y.dtype)
        control = Control(y[0], window.dt, dx[:, :, None], u[:, :, None], real.sum(0), "euler")
        z = solve(self.field, y.new_zeros(y.shape[1], _CRITIC_SIZE), control)
        mean = (z[1:] * real[..., None]).sum(0) / real.sum(0)[:, None]
        return torch.cat([z[-1], mean], dim=1)

    @torch.no_grad()
    def clip(self) -> None:
        """Bound the weights, and with them the critic's Lipschitz constant."""
        for layer in (*self.field.layers, self.field.output):
            assert isinstance(layer, nn.Linear)
            layer.weight.clamp_(-2 * layer.in_features**-0.5, 2 * layer.in_features**-0.5)


class GANModel(SDEModel):
    """The observed-state SDE as a generator. Its guide stays the untrained Kalman smoother."""

    exempt = (*SDEModel.exempt, "critic")
    bytes_a_pair = 0

    def __init__(self, blueprint: Blueprint, noise: ITDNoise | None) -> None:
        super().__init__(blueprint, noise, latent=False)
        self.critic = Critic(blueprint)
        self.guide.requires_grad_(False)

    def forward(self, window: Window, generator: torch.Generator | None = None) -> Tensor:
        """Return the critic's loss, whose gradient reaches the generator reversed.

        That says nothing of quality, so in validation the loss is minus the log-likelihood.
        """
        if not self.training:
            return super().forward(window, generator)
        self.critic.clip()
        made, twin = (
            self._made(window.repeated(2), FreshDraws(generator)).unflatten(1, (-1, 2)).unbind(2)
        )
        crps = (made - window.y[1:]).abs() + (twin - window.y[1:]).abs() - (made - twin).abs()
        weights = window.seen[1:] * window.dt.cumsum(0).clamp(min=1).rsqrt()[..., None]
        crps = (crps * weights).sum() / window.seen[1:].sum().clamp(min=1) / 2
        made = torch.cat([window.y[:1], _Reversed.apply(made)])
        # Both are seen at the same times, so the gaps tell the critic nothing.
        paths = torch.cat([x.gather(0, window.latest()) for x in (window.y, made)], dim=1)
        both = window._replace(dt=window.dt.repeat(1, 2), u=window.u.repeat(1, 2, 1))
        features = self.critic(paths, both, self.dynamics.memory.level(paths[:-1], both.u))
        # The mean and the spread of the ends decide a forecast, and learned features neglect them.
        ends = torch.cat([paths[-1], paths[-1].abs()], dim=1)
        gap = _squared_gap(*features.chunk(2)) + _WEIGHT_OF_ENDS * _squared_gap(*ends.chunk(2))
        # A critic judges all windows together, so only the CRPS sees a forecast given its start.
        return self.regularization() - gap + _WEIGHT_OF_CRPS * (crps - crps.detach())

    def _made(self, window: Window, draws: FreshDraws) -> Tensor:
        """The generator's (steps, batch, channels) values after each step of `window`."""
        field = PriorField(self.dynamics)
        dt = window.dt
        gate = None if self.gate is None else self._prior_gate(dt, draws)[:-1]
        # If the starting value is old, the path has moved on from it.
        first = window.age.sqrt() * draws.normal(dt[:1], window.age.shape[1])[0]
        first = first @ inverse(field.mixing).T
        memory = self.dynamics.memory.start(len(first))
        w = field.solve(first, memory, dt, window.u, gate, self._draw_noise(dt, draws))
        return w[1:] @ field.mixing.T


def _squared_gap(real: Tensor, fake: Tensor) -> Tensor:
    """The square of the gap in mean score, under the best linear readout of unit length.

    A learned readout lags behind the generator, which then overshoots. Pairs of different windows
    give an estimate without bias, which does not reward a generator for too little spread.
    """
    spread = torch.cat([real, fake.detach()]).var(0) + 1e-4
    gaps = (real - fake) * spread.rsqrt()
    n = len(real)
    return (gaps.sum(0).square().mean() - gaps.square().sum(0).mean()) / max(n * (n - 1), 1)
