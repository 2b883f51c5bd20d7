"""The parts of an SDE model, and the posterior of its path and its gate."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sk_nrsde._forecasting.paper_models.dynamics import Dynamics, drift_time, inverse
from sk_nrsde._forecasting.paper_models.gate_posterior import draw_gate, infer_gate
from sk_nrsde._forecasting.paper_models.generative_model import Blueprint, GenerativeModel
from sk_nrsde._forecasting.paper_models.guide import Guide, Walk
from sk_nrsde._forecasting.paper_models.rotation import Gaps
from sk_nrsde._forecasting.paper_models.window import Window
from sk_nrsde._kernels.cpu.prior_solve import MOST_LOG_SCALE
from sk_nrsde.nn._bounded import bounded
from sk_nrsde.nn._draws import Draws
from sk_nrsde.nn._gaussian import log_normal
from sk_nrsde.nn.itd import ITDNoise

# Stands for 0 in the smoother: the variance of an exact value, and of a step that is gated off.
_TINY = 1e-7


class Posterior(NamedTuple):
    """Draws of all that is hidden, with a row for each series and copy."""

    w: Tensor  # (steps + 1, rows, channels)
    gate: Tensor | None  # (steps + 1, rows, channels + memory)
    log_weight: Tensor  # (rows,): every term but the density of the steps in which w moves


class HiddenSDE(GenerativeModel):
    """`Dynamics` driven by ITD noise, or by Brownian motion if `noise` is None.

    If `latent`, the values have Gaussian errors and the gate also freezes ``w``. Otherwise only
    the missing values are hidden, and the gate acts on the memory alone.
    """

    def __init__(self, blueprint: Blueprint, noise: ITDNoise | None, latent: bool) -> None:
        super().__init__(blueprint)
        covariance = blueprint.statistics.covariance
        error = blueprint.statistics.noise
        if latent:
            values, vectors = torch.linalg.eigh(covariance - 2 * error.diag())
            covariance = vectors * values.clamp(min=0.05) @ vectors.T
        self.dynamics = Dynamics(blueprint, covariance)
        self.guide = Guide(blueprint)
        self.noise = noise
        self.log_error = nn.Parameter(error.log() / 2) if latent else None
        self.error_slopes = nn.Parameter(
            torch.zeros(blueprint.covariates * latent, blueprint.channels)
        )

    def is_exact(self, window: Window) -> bool:
        return self.log_error is None and self.gate is None and window.is_complete

    def center(self, window: Window, copies: int, draws: Draws) -> Tensor:
        if self.gate is not None and self.log_error is not None:
            return super().center(window, copies, draws)
        mixing = self.dynamics.mixing()
        walk = self._walk(window, mixing, inverse(mixing), None)
        # On average a jump is spread over its gap, as far as no other channel shows where it fell.
        effects = (mixing * self.dynamics.log_scale.exp()).square()
        elsewhere = (effects / effects.sum(1, keepdim=True)).fill_diagonal_(0).amax(0)
        shown = (2 * elsewhere).clamp(max=1)
        runs = [
            Gaps(x, window.dt, len(window.dt))
            for x in (window.seen, window.seen.any(2, keepdim=True))
        ]
        dt = torch.where(window.dt > 0, window.dt, 1)[..., None]
        own, common = (dt * x.mean(walk.variance / dt) for x in runs)
        walk = walk._replace(variance=torch.lerp(own, common, shown.double()))
        w = walk.given(window.y.double(), torch.zeros_like(walk.precision))[0]
        return (w @ walk.mixing.T).to(mixing)

    def _error_variance(self, u: Tensor | None = None) -> Tensor:
        """The variance of a value's error: the usual one, or with `u` that at each node."""
        if self.log_error is None:
            return torch.full_like(self.dynamics.drift, _TINY)
        log_error: Tensor = self.log_error
        if u is not None:
            log_error = log_error + torch.cat([u[:1], u])[..., len(log_error) :] @ self.error_slopes
        return torch.exp(2 * bounded(log_error, MOST_LOG_SCALE))

    def _prior_gate(self, dt: Tensor, draws: Draws, first: Tensor | None = None) -> Tensor:
        assert self.gate is not None
        channels = self.dynamics.channels
        gate = draw_gate(self.gate, dt, channels + self.dynamics.memory.size, draws, first)
        if self.log_error is None:
            gate[..., :channels] = 1
        return gate

    def _moves(self, window: Window, gate: Tensor | None) -> Tensor:
        real = (window.dt > 0)[..., None]
        return real if gate is None else real & (gate[:-1, :, : self.dynamics.channels] > 0)

    def _remember(self, w: Tensor, window: Window, gate: Tensor | None) -> Tensor:
        own = None if gate is None else gate[:-1, :, self.dynamics.channels :]
        return self.dynamics.memory.along(w, window.dt, window.u, own)

    def _infer(self, window: Window, copies: int, draws: Draws) -> Posterior:
        mixing = self.dynamics.mixing()
        rows = window.repeated(copies)
        unmixing = inverse(mixing)
        log_det = torch.linalg.slogdet(mixing)[1]
        gate, log_weight = self._infer_gate(rows, unmixing, draws.stream(4))
        if self.log_error is None and window.is_complete:
            log_weight = log_weight - (rows.dt > 0).sum(0) * log_det
            return Posterior(rows.y @ unmixing.T, gate, log_weight)

        # Copies share one factorisation, unless each has a gate on w of its own.
        shared = gate is None or self.log_error is None
        walk = self._walk(window if shared else rows, mixing, unmixing, None if shared else gate)
        normals = draws.stream(5).normal(rows.y[..., 0].double(), len(mixing))
        w, log_proposal = walk.given((window if shared else rows).y.double(), normals)
        # The flat prior of the first node is on y. A step that stands still has the walk's law.
        shift, variance = (x.repeat_interleave(copies if shared else 1, dim=1) for x in walk[:2])
        centered = w.diff(dim=0) - shift
        still = torch.where(self._moves(rows, gate), 0, log_normal(centered, variance))
        unseen = ~window.seen[1:].any(2) & (window.dt > 0)
        if shared and self.noise is not None and unseen.any():
            gaps = Gaps(rows.seen.any(2, keepdim=True), rows.dt)
            log_proposal = log_proposal + gaps.log_gain(centered, variance)
            steps = gaps.rotated(centered, draws.stream(6).uniform(rows.dt, len(mixing))) + shift
            w = torch.cat([w[:1], steps]).cumsum(0)
        log_weight = log_weight + log_det + still.sum((0, 2)) - log_proposal
        log_weight = log_weight + self._log_fit(rows, w @ walk.mixing.T)
        return Posterior(w.to(mixing.dtype), gate, log_weight)

    def _errors(self, window: Window) -> Tensor:
        """The variance of each value's error. The starting one may be stale."""
        staleness = F.pad(window.age[None], (0, 0, 0, 0, 0, len(window.dt)))
        return self._error_variance(window.u).double() + staleness

    def _log_fit(self, window: Window, y: Tensor) -> Tensor:
        return (log_normal(window.y - y, self._errors(window)) * window.seen).sum((0, 2))

    def _walk(self, window: Window, mixing: Tensor, unmixing: Tensor, gate: Tensor | None) -> Walk:
        level = self.dynamics.memory.level(window.y.gather(0, window.latest())[:-1], window.u)
        drift, log_scale, log_weight = self.guide(window, level, unmixing.detach())
        dt = window.dt[..., None]
        usual = bounded(self.dynamics.log_scale, MOST_LOG_SCALE)
        shift = (self.dynamics.drift + drift) * drift_time(dt)
        # Padding is a free walk that sees nothing, so it does not bear on the real nodes.
        variance = torch.where(dt > 0, dt * torch.exp(2 * (usual + log_scale)) + _TINY, 1)
        if gate is not None:
            off = (dt > 0) & ~self._moves(window, gate)
            shift = shift.masked_fill(off, 0)
            variance = variance.masked_fill(off, _TINY)
        precision = window.seen / self._errors(window)
        if self.log_error is not None:
            precision = precision * F.pad(log_weight, (0, 0, 0, 0, 1, 0)).exp()
        return Walk(shift.double(), variance.double(), precision, mixing.double())

    @torch.no_grad()
    def _infer_gate(
        self, window: Window, unmixing: Tensor, draws: Draws
    ) -> tuple[Tensor | None, Tensor]:
        nothing = window.dt.new_zeros(window.dt.shape[1], dtype=torch.float64)
        if self.gate is None:
            return None, nothing
        gate = self._prior_gate(window.dt, draws)
        if self.log_error is None:
            return gate, nothing
        change, span = window.gaps()
        known = span.amin(2, keepdim=True)
        change = change @ unmixing.T
        error = 2 * unmixing.square() @ self._error_variance()
        # A gap that the state crossed says as much of each of its steps.
        spread = error + known * torch.exp(2 * self.dynamics.log_scale) + _TINY
        if_on = log_normal(change - known * self.dynamics.drift, spread)
        evidence = log_normal(change, error) - if_on
        state, log_ratio = infer_gate(self.gate, window.dt, evidence * (known > 0), draws.stream(0))
        gate[..., : state.shape[2]] = state
        return gate, log_ratio
