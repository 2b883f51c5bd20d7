"""Fields with a diffusion, all read in the Ito sense."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sk_nrsde.nn.fields import CDEField, ODEField, seeded_linear

_VOLATILITY_WIDTH = 16


class SDEForm(NamedTuple):
    """How an SDE departs from ``dz = gamma(z, u) dt + sigma(t) dW``."""

    timeless: bool = False  # gamma does not read time
    geometric: bool = False  # gamma is multiplied by z
    proportional: bool = False  # and so is sigma
    bounded: bool = False  # sigma ends in a tanh


KINDS = {
    "lnsde": SDEForm(proportional=True, bounded=True),
    "lsde": SDEForm(timeless=True, bounded=True),
    "gsde": SDEForm(geometric=True, proportional=True, bounded=True),
    "additive": SDEForm(),
    "multiplicative": SDEForm(proportional=True),
}


class SDEField(ODEField):
    """A neural SDE in which each unit has a Brownian motion of its own.

    ==================  =============================================
    ``lnsde``           ``gamma(z, u) dt + tanh(sigma(t)) z dW``
    ``lsde``            ``gamma(z, u[1:]) dt + tanh(sigma(t)) dW``
    ``gsde``            ``gamma(z, u) z dt + tanh(sigma(t)) z dW``
    ``additive``        ``gamma(z, u) dt + sigma(t) dW``
    ``multiplicative``  ``gamma(z, u) dt + sigma(t) z dW``
    ==================  =============================================

    ``gamma`` is the network of `ODEField`, whose parameters this shares, and ``u[0]`` is time.
    """

    noise_type = "diagonal"

    def __init__(
        self,
        hidden_size: int,
        kind: str = "lnsde",
        *,
        width: int = 64,
        depth: int = 2,
        inputs: int = 0,
        generator: torch.Generator | None = None,
    ) -> None:
        if kind not in KINDS:
            raise ValueError(f"kind must be one of {tuple(KINDS)}; got {kind!r}.")
        reads = max(inputs - KINDS[kind].timeless, 0)
        super().__init__(hidden_size, width=width, depth=depth, inputs=reads, generator=generator)
        self.kind = kind
        self.inputs = inputs
        self.noise_size = hidden_size
        self.sigma = nn.Sequential(
            seeded_linear(1, _VOLATILITY_WIDTH, generator),
            nn.ReLU(),
            seeded_linear(_VOLATILITY_WIDTH, hidden_size, generator, gain=0.3),
            *[nn.Tanh()] * KINDS[kind].bounded,
        )

    def matrix(self, z: Tensor, u: Tensor) -> Tensor:
        """The drift, as (batch, 1, hidden)."""
        kind = KINDS[self.kind]
        gamma = super().matrix(z, u[:, 1:] if kind.timeless else u)
        return gamma * z[:, None] if kind.geometric else gamma

    def diffusion(self, z: Tensor, u: Tensor, t: Tensor) -> Tensor:
        """The factor on each unit's ``dW`` at the times `t` (batch,), as (batch, hidden)."""
        sigma = self.sigma(t[:, None])
        return sigma * z if KINDS[self.kind].proportional else sigma


class GeneralSDEField(CDEField):
    """``gamma(z, u) dt + sigma(z, u) @ dW``, with `noise_size` Brownian motions for all units.

    Both are outputs of the network of `CDEField`, whose other parameters this shares.
    """

    driver = "time"
    noise_type = "general"

    def __init__(
        self,
        hidden_size: int,
        noise_size: int = 4,
        *,
        width: int = 64,
        depth: int = 2,
        inputs: int = 0,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__(
            1 + noise_size,
            hidden_size,
            width=width,
            depth=depth,
            inputs=inputs,
            generator=generator,
        )
        self.channels = 1
        self.noise_size = noise_size

    def forward(self, z: Tensor, u: Tensor, dx: Tensor) -> Tensor:
        """Return the drift of `z` (batch, hidden) in the time `dx` (batch, 1)."""
        return self.matrix(z, u)[:, 0] * dx

    def diffusion(self, z: Tensor, u: Tensor, t: Tensor) -> Tensor:
        """``sigma``, as (batch, hidden, noise_size)."""
        return self.matrix(z, u)[:, 1:].mT
