"""The prior of every SDE forecaster: ``dw = f dt + g * noise``, observed as ``y = L w``."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sk_nrsde._forecasting.paper_models.fading_memory import SIZE_TIMES, SUM_TIMES, Memory
from sk_nrsde._forecasting.paper_models.generative_model import Blueprint
from sk_nrsde._forecasting.paper_models.kernel_solve import KernelSolve, as_float64
from sk_nrsde._kernels.cpu.prior_solve import MOST_LOG_SCALE, PriorWeights
from sk_nrsde.nn._bounded import bounded
from sk_nrsde.nn._steps import Steps, euler_steps
from sk_nrsde.nn.stepper import sweep

_BLOCK_STEPS = 128
_LINEAR_KINDS = 1 + len(SUM_TIMES)


class Dynamics(nn.Module):
    """Drift and diffusion as functions of the level, the memory and the covariates.

    Each is a constant, plus a linear term in its own coordinate's features, plus a network.
    """

    first_mixing: Tensor

    def __init__(self, blueprint: Blueprint, covariance: Tensor) -> None:
        super().__init__()
        self.channels = channels = blueprint.channels
        self.memory = Memory(blueprint)
        self.register_buffer("first_mixing", torch.linalg.cholesky(covariance))
        self.remixing = nn.Parameter(torch.zeros(channels, channels))
        drift = torch.linalg.solve(self.first_mixing, blueprint.statistics.drift)
        self.drift = nn.Parameter(drift)
        self.log_scale = nn.Parameter(torch.zeros(channels))
        self.own = nn.Parameter(torch.zeros(_LINEAR_KINDS + len(SIZE_TIMES), channels))
        self.network = blueprint.mlp(self.memory.n_features, 2 * channels)

    def mixing(self) -> Tensor:
        """``L``, which makes the channels' noise correlated."""
        identity = torch.eye(self.channels, dtype=self.remixing.dtype, device=self.remixing.device)
        return self.first_mixing @ (identity + self.remixing * (1 - identity) / self.channels)

    def squared_terms(self) -> Tensor:
        """The weights outside any layer, for their prior."""
        return self.own.square().sum() + self.remixing.square().sum()

    def forward(self, y: Tensor, memory: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        """``f`` and ``log g``."""
        own, features = self.memory.features(memory, y, u)
        linear, of_size = (own * self.own).split([_LINEAR_KINDS, len(SIZE_TIMES)], dim=-2)
        drift, log_scale = self.network(features).chunk(2, dim=-1)
        log_scale = bounded(self.log_scale + of_size.sum(-2) + log_scale, MOST_LOG_SCALE)
        # In units of the noise, the network has the same prior in calm and in wild times.
        return self.drift + linear.sum(-2) + drift * log_scale.exp(), log_scale


def inverse(mixing: Tensor) -> Tensor:
    """Invert `mixing` with no check, which would wait for the device.

    A failure shows in the loss.
    """
    return torch.linalg.inv_ex(mixing).inverse


def drift_time(dt: Tensor) -> Tensor:
    """How long the drift acts in a step. Euler's method would overshoot in a longer one."""
    return dt.clamp(max=1)


class PriorField:
    """`Dynamics` for the stepper. The state is ``w``, ``w`` before the step, and the memory."""

    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics = dynamics
        self.mixing = dynamics.mixing()
        self.parts = dynamics.channels, dynamics.channels, dynamics.memory.size

    def coefficients(self, w: Tensor, memory: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        """The drift and the log diffusion of ``w``."""
        return self.dynamics(w @ self.mixing.T, memory, u)

    def __call__(self, z: Tensor, u: Tensor, dx: Tensor) -> Tensor:
        w, _, memory = z.split(self.parts, dim=1)
        # Euler's method asks for the diffusion next, at the same state.
        drift, self._log_scale = self.coefficients(w, memory, u)
        return self._of_w(drift * drift_time(dx))

    def diffusion(self, z: Tensor, u: Tensor, t: Tensor) -> Tensor:
        return self._of_w(self._log_scale.exp())

    def jump(self, z: Tensor, u: Tensor, dx: Tensor) -> Tensor:
        w, before, memory = z.split(self.parts, dim=1)
        increment = w - before
        drive, rate = self.dynamics.memory.terms(increment, dx, u)
        return torch.cat([torch.zeros_like(w), increment, drive - rate * memory], dim=1)

    def _of_w(self, x: Tensor) -> Tensor:
        return F.pad(x, (0, sum(self.parts[1:])))

    def solve(
        self, w: Tensor, memory: Tensor, dt: Tensor, u: Tensor, gate: Tensor | None, noise: Tensor
    ) -> Tensor:
        """``w`` at every node. `gate` is that of ``w``, then that of the memory."""
        first = torch.cat([w, memory], dim=1)
        all_steps = euler_steps(dt, u, gate, noise)
        if self._runs_in_kernel(w):
            inputs, steering = u.tensor_split([self.dynamics.memory.inputs], dim=2)
            with torch.no_grad():
                weights = _kernel_weights(self.dynamics)
                rate = self.dynamics.memory.rate(dt[..., None])
            solve = KernelSolve(weights, first, dt, inputs, noise, gate, rate, steering)
            at_once = Steps._make(x if x is None else x.flatten(0, 1)[None] for x in all_steps)
            stepped = self._states(solve.path[:-1].flatten(0, 1), at_once)
            return solve.attached(first, stepped.view_as(solve.path[1:]))[..., : self.parts[0]]
        path = [w[None]]
        # In blocks, so that a long solve does not keep the memory's path.
        for steps in all_steps.blocks(_BLOCK_STEPS):
            states = self._states(first, steps)
            first = states[-1]
            path.append(states[..., : self.parts[0]].clone())
        return torch.cat(path)

    def _runs_in_kernel(self, w: Tensor) -> bool:
        """A forecast has so many rows that torch's vector arithmetic is the faster."""
        return self.dynamics.training and w.is_cpu

    def _states(self, first: Tensor, steps: Steps) -> Tensor:
        """``w`` and the memory after each step."""
        channels = self.parts[0]
        assert steps.noise is not None
        steps = steps._replace(noise=self._of_w(steps.noise))
        if steps.gate is not None:
            of_w, of_memory = steps.gate.tensor_split([channels], dim=2)
            steps = steps._replace(gate=torch.cat([of_w, torch.ones_like(of_w), of_memory], 2))
        z = torch.cat([first[:, :channels], first], dim=1)
        [(_, states)] = sweep(self, z, steps, "euler", "torch", False, lambda x, _: x)
        return torch.cat([states[1:, :, :channels], states[1:, :, 2 * channels :]], dim=2)


def _packed(layer: nn.Linear, inputs: int, outputs: int) -> Tensor:
    weight = F.pad(layer.weight.T, (0, 0, 0, inputs - layer.in_features))
    return F.pad(torch.cat([weight, layer.bias[None]]), (0, outputs - layer.out_features))


def _kernel_weights(dynamics: Dynamics) -> PriorWeights:
    """The weights of `dynamics`, as the kernel reads them."""
    memory = dynamics.memory
    encoder = dynamics.memory.encoder
    layers = [layer for layer in dynamics.network if isinstance(layer, nn.Linear)]
    sizes = [layer.in_features for layer in layers] + [layers[-1].out_features]
    return PriorWeights(
        mixing=as_float64(dynamics.mixing()),
        level_gain=as_float64(memory.level_gain),
        level_range=as_float64(memory.level_range),
        sum_scale=as_float64(memory.sum_scale),
        own=as_float64(dynamics.own.flatten()),
        drift=as_float64(dynamics.drift),
        log_scale=as_float64(dynamics.log_scale),
        layers=as_float64(torch.stack([_packed(x, max(sizes), max(sizes)) for x in layers])),
        sizes=np.array(sizes),
        encoder=as_float64(_packed(encoder, encoder.in_features, encoder.out_features)),
    )
