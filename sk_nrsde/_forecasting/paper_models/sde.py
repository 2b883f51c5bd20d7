"""An SDE with a likelihood: exact where its state is observed, and a bound where it is hidden."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sk_nrsde._forecasting.paper_models.dynamics import PriorField, drift_time
from sk_nrsde._forecasting.paper_models.generative_model import squared_weights
from sk_nrsde._forecasting.paper_models.posterior import HiddenSDE
from sk_nrsde._forecasting.paper_models.window import Window
from sk_nrsde.nn._draws import Draws, FreshDraws, SharedDraws
from sk_nrsde.nn._gaussian import log_normal

_ORTHOGONALITY = 0.1
_CALIBRATION = 0.7
_MOST_STARTS = 128
_GUIDE_PRIOR = _NOISE_PRIOR = 0.05  # as shares of the precision that the weights of f and g have


class SDEModel(HiddenSDE):
    """A `HiddenSDE` with its loss, its likelihood and its forecasts."""

    exempt: tuple[str, ...] = ("noise", "guide")
    bytes_a_pair = 80

    def regularization(self) -> Tensor:
        squares = (
            self.dynamics.squared_terms()
            + self.error_slopes.square().sum()
            + _GUIDE_PRIOR * squared_weights(self.guide)
        )
        loss = super().regularization() + self.penalty * squares / 2
        if self.noise is None:
            return loss
        # Draws the components towards the one of a normal distribution.
        mean, scale = self.noise.components()
        spread = mean.square().sum() + scale.log().var(1).sum() * scale.shape[1]
        loss = loss + self.penalty * _NOISE_PRIOR * spread / 2
        return loss + _ORTHOGONALITY * self.noise.orthogonality_penalty()

    def log_weights(self, window: Window, copies: int, draws: Draws) -> Tensor:
        w, gate, log_weight = self._infer(window, copies, draws)
        window = window.repeated(copies)
        field = PriorField(self.dynamics)
        memory = self._remember(w, window, gate)
        noise, log_scale = self._noise_of(field, w, memory, window)
        if self.noise is None:
            density = log_normal(noise, torch.where(window.dt > 0, window.dt, 1)[..., None])
        else:
            density = self.noise.log_prob(noise, window.dt, getattr(draws, "generator", None))
            if self.training:
                density = density + self._calibration(field, w.detach(), memory.detach(), window)
        steps = torch.where(self._moves(window, gate), density - log_scale, 0)
        return (log_weight + steps.sum((0, 2), dtype=torch.float64))[None]

    def _noise_of(
        self, field: PriorField, w: Tensor, memory: Tensor, window: Window
    ) -> tuple[Tensor, Tensor]:
        """The noise under which the prior takes the path `w`, and ``log g`` along it."""
        drift, log_scale = field.coefficients(w[:-1], memory[:-1], window.u)
        shock = w.diff(dim=0) - drift * drift_time(window.dt[..., None])
        return shock * (-log_scale).exp(), log_scale

    def _calibration(self, field: PriorField, w: Tensor, memory: Tensor, window: Window) -> Tensor:
        """A term of value 0, with a share of the gradient of the Gaussian log-likelihood.

        Under heavy tails the likelihood fits ``f`` and ``g`` to the bulk of the steps. A sum of
        many steps depends on their mean and variance, which this term keeps closer to the data's.
        """
        noise, log_scale = self._noise_of(field, w, memory, window)
        dt = window.dt[..., None]
        noise = noise * dt.clamp(min=1).rsqrt()
        # Quadratic up to 10 deviations, so that one glitch does not decide the variance.
        misfit = F.huber_loss(noise, torch.zeros_like(noise), reduction="none", delta=10.0)
        fit = -misfit - log_scale * dt.clamp(max=1)
        return _CALIBRATION * (fit - fit.detach())

    def smooth(self, window: Window, copies: int, draws: Draws) -> Tensor:
        w = self._infer(window, copies, draws).w
        return self._with_errors(w, window.repeated(copies).u, draws)

    def forecast(self, past: Window, future: Window, copies: int, draws: Draws) -> Tensor:
        # Most of the spread comes from the future, so paths may share a start.
        starts = 1 if self.is_exact(past) else min(copies, _MOST_STARTS)
        earlier = draws.stream(0)
        if isinstance(earlier, SharedDraws):
            earlier = SharedDraws(earlier.seed, starts)
        else:  # The doubt about the past is each series' own.
            earlier = FreshDraws(earlier.generator)
        w, gate, _ = self._infer(past, starts, earlier)
        memory = self._remember(w, past.repeated(starts), gate)[-1]
        series = torch.arange(past.dt.shape[1], device=w.device)
        # Two copies with opposite noise share a start.
        which = torch.arange(copies).to(series) // (2 if copies >= 2 * starts else 1) % starts
        start = (starts * series[:, None] + which).flatten()
        w = w[(past.dt > 0).sum(0).repeat_interleave(copies), start]

        dt = future.dt.repeat_interleave(copies, dim=1)
        u = future.u.repeat_interleave(copies, dim=1)
        if self.gate is not None and gate is not None:
            gate = self._prior_gate(dt, draws.stream(1), gate[-1, start])[:-1]
        field = PriorField(self.dynamics)
        path = field.solve(w, memory[start], dt, u, gate, self._draw_noise(dt, draws.stream(2)))
        return self._with_errors(path, u, draws)[1:]

    def _draw_noise(self, dt: Tensor, draws: Draws) -> Tensor:
        if self.noise is None:
            return draws.normal(dt, self.dynamics.channels) * dt.sqrt()[..., None]
        return self.noise._draw(dt, draws)

    def _with_errors(self, w: Tensor, u: Tensor, draws: Draws) -> Tensor:
        y = w @ self.dynamics.mixing().T
        if self.log_error is None:
            return y
        return y + self._error_variance(u).sqrt() * draws.stream(3).normal(y[..., 0], y.shape[2])
