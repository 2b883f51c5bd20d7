"""The Latent SDE of Li et al.: the posterior is the prior with another drift."""

import torch
from torch import Tensor, nn

from sk_nrsde._forecasting.paper_models.dynamics import Dynamics, PriorField, drift_time, inverse
from sk_nrsde._forecasting.paper_models.generative_model import Blueprint
from sk_nrsde._forecasting.paper_models.posterior import Posterior
from sk_nrsde._forecasting.paper_models.sde import SDEModel
from sk_nrsde._forecasting.paper_models.window import Window
from sk_nrsde.nn._draws import Draws
from sk_nrsde.nn._gaussian import log_normal


class _PosteriorField(PriorField):
    """The prior's diffusion, and the drift ``push - pull * w`` from the end of ``u``."""

    def __init__(self, dynamics: Dynamics, inputs: int) -> None:
        super().__init__(dynamics)
        self.inputs = inputs, dynamics.channels, dynamics.channels

    def coefficients(self, w: Tensor, memory: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        u, push, pull = u.split(self.inputs, dim=-1)
        return push - pull * w, super().coefficients(w, memory, u)[1]

    def jump(self, z: Tensor, u: Tensor, dx: Tensor) -> Tensor:
        return super().jump(z, u[:, : self.inputs[0]], dx)


class GirsanovModel(SDEModel):
    """The posterior steers towards the guide's mean path, and harder as a value comes nearer.

    Both share the diffusion, so their log ratio is Girsanov's, and has the mean ``|u|^2 dt / 2``
    for ``u = (posterior drift - prior drift) / g``.
    """

    bytes_a_pair = 220

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint, None, latent=True)
        self.log_first_spread = nn.Parameter(torch.zeros(blueprint.channels))
        self.log_patience = nn.Parameter(torch.zeros(blueprint.channels))

    def _infer(self, window: Window, copies: int, draws: Draws) -> Posterior:
        window = window.repeated(copies)
        mixing = self.dynamics.mixing()
        unmixing = inverse(mixing)
        channels = len(mixing)
        gate, log_weight = self._infer_gate(window, unmixing, draws.stream(4))
        walk = self._walk(window, mixing, unmixing, gate)
        mean = walk.given(window.y.double(), torch.zeros_like(window.y).double())[0].to(mixing)
        dt = window.dt[..., None]
        length = torch.where(dt > 0, drift_time(dt), 1)
        # As in a Brownian bridge to a noisy value.
        error = unmixing.square() @ self._error_variance()
        patience = error * torch.exp(self.log_patience - 2 * self.dynamics.log_scale)
        pull = dt / length / (window.waits().amin(2, keepdim=True).clamp(max=1e9) + patience)
        push = mean.diff(dim=0) / length + pull * mean[:-1]

        normals = draws.stream(5).normal(window.y[..., 0], channels)
        log_spread = self.log_first_spread + error.log() / 2
        field = _PosteriorField(self.dynamics, window.u.shape[2])
        u = torch.cat([window.u, push, pull], dim=2)
        noise = normals[1:] * dt.sqrt()
        memory = self.dynamics.memory.start(len(window.age))
        first = mean[0] + log_spread.exp() * normals[0]
        w = field.solve(first, memory, window.dt, u, None if gate is None else gate[:-1], noise)

        log_scale = field.coefficients(w[:-1], self._remember(w, window, gate)[:-1], u)[1]
        steps = log_normal(noise, torch.where(dt > 0, dt, 1)) - log_scale
        log_proposal = torch.where(self._moves(window, gate), steps, 0).sum((0, 2))
        log_proposal = log_proposal + (log_normal(normals[0]) - log_spread).sum(1)
        log_weight = log_weight + torch.linalg.slogdet(mixing)[1] - log_proposal
        return Posterior(w, gate, log_weight + self._log_fit(window, w @ mixing.T))
