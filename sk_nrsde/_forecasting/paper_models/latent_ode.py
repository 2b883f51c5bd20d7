"""The Latent ODE of Rubanova et al., one block of steps at a time."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sk_nrsde._forecasting.paper_models.fading_memory import Memory
from sk_nrsde._forecasting.paper_models.gate_posterior import draw_gate
from sk_nrsde._forecasting.paper_models.generative_model import Blueprint, GenerativeModel
from sk_nrsde._forecasting.paper_models.window import Window
from sk_nrsde.nn._bounded import bounded
from sk_nrsde.nn._draws import Draws
from sk_nrsde.nn._engines import choose_engine
from sk_nrsde.nn._gaussian import log_normal
from sk_nrsde.nn._transfers import constant
from sk_nrsde.nn.controls import Control
from sk_nrsde.nn.fields import ODEField
from sk_nrsde.nn.solvers import SOLVERS
from sk_nrsde.nn.stepper import solve

_BLOCK = 12
_RANK = 4


class ODEModel(GenerativeModel):
    """An ODE's path is decided by its start, so one start cannot carry a long random series.

    Each block of steps therefore has its own ``z0``, whose prior reads the memory of the values
    before the block. The values are the latest one, plus a readout of ``z``, plus Gaussian errors.
    """

    exempt = ("encoder", "posterior", "field", "readout", "start")

    def __init__(self, blueprint: Blueprint, solver: str, engine: str) -> None:
        super().__init__(blueprint)
        channels = blueprint.channels
        self.memory = Memory(blueprint)
        self.size = size = blueprint.hidden_size + 2 * channels
        self.latent = latent = min(_RANK * channels, size)
        context = self.memory.n_features + channels
        width = blueprint.width
        self.prior = blueprint.mlp(context, size + 2 * channels + latent)
        self.linear = blueprint.linear(context, size + 2 * channels + latent, gain=0.1)
        self.start = blueprint.linear(latent, size)
        self.encoder = blueprint.mlp(3 * channels + 1, width, gain=1.0)
        self.posterior = blueprint.mlp(width + _RANK * channels + size + latent, 2 * latent)
        self.projection = nn.Parameter(torch.zeros(_RANK * channels, latent))
        self.field = ODEField(
            size,
            width=width,
            depth=blueprint.depth,
            inputs=blueprint.covariates + 1,
            generator=blueprint.generator,
        )
        self.readout = blueprint.linear(size, 3 * channels)
        self.solver = solver
        self._engine = engine

    @property
    def engine_name(self) -> str:  # type: ignore[override]
        return choose_engine(self._engine, self.field, self.projection, self.solver).name

    def log_weights(self, window: Window, copies: int, draws: Draws) -> Tensor:
        window = window.repeated(copies)
        mean, log_scale, log_ratio = self._reconstruct(window, draws)
        # A channel's first value is given.
        counted = window.seen[1:] & (window.seen.cumsum(0)[:-1] > 0)
        fit = (log_normal((window.y[1:] - mean) * (-log_scale).exp()) - log_scale) * counted
        return _blocks(fit).sum((0, 2)).view_as(log_ratio) + log_ratio

    def smooth(self, window: Window, copies: int, draws: Draws) -> Tensor:
        window = window.repeated(copies)
        mean, log_scale, _ = self._reconstruct(window, draws)
        values = mean + log_scale.exp() * draws.stream(3).normal(window.dt, mean.shape[2])
        return F.pad(values, (0, 0, 0, 0, 1, 0))

    def forecast(self, past: Window, future: Window, copies: int, draws: Draws) -> Tensor:
        held, memory = self._remember(past)
        end = past.times()[-1, :, None]
        age = (
            end
            - past.times()[..., None].expand_as(held).gather(0, past.latest()[-1:])[0]
            + past.age * ~past.seen[1:].any(0)
        )
        y = held[-1].repeat_interleave(copies, dim=0)
        memory = memory[-1].repeat_interleave(copies, dim=0)
        age = age.repeat_interleave(copies, dim=0)
        future = future.repeated(copies)
        values = []
        gate = self._gate(future.dt, draws)
        for n, start in enumerate(range(0, len(future.dt), _BLOCK)):
            dt = future.dt[start : start + _BLOCK]
            u = future.u[start : start + _BLOCK]
            normals = draws.stream(10 + 2 * n).normal(dt[:1], self.latent)[0]
            own = None if gate is None else gate[start : start + _BLOCK]
            mean, log_scale = self._decode(self._context(memory, y, u[0], age), normals, dt, u, own)
            block = y + mean + log_scale.exp() * draws.stream(11 + 2 * n).normal(dt, y.shape[1])
            memory = self.memory.along(torch.cat([y[None], block]), dt, u, None, memory)[-1]
            y = block[-1]
            age = torch.zeros_like(age)
            values.append(block)
        return torch.cat(values)

    def _remember(self, window: Window) -> tuple[Tensor, Tensor]:
        """The latest values at each node, and the memory of them."""
        held = window.y.gather(0, window.latest())
        return held, self.memory.along(held, window.dt, window.u, None)

    def _context(self, memory: Tensor, y: Tensor, u: Tensor, age: Tensor) -> Tensor:
        features = torch.cat([self.memory.features(memory, y, u)[1], age.log1p()], dim=-1)
        return self.linear(features) + self.prior(features)

    def _gate(self, dt: Tensor, draws: Draws) -> Tensor | None:
        return (
            None if self.gate is None else draw_gate(self.gate, dt, self.size, draws.stream(4))[:-1]
        )

    def _decode(
        self, context: Tensor, normals: Tensor, dt: Tensor, u: Tensor, gate: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The values' mean change since the block's start, and their errors' log scale."""
        channels = self.memory.channels
        stages = len(SOLVERS[self.solver].b)
        center, log_spread, log_size, offset = context.split(
            [self.size, self.latent, channels, channels], dim=1
        )
        z0 = center + self.start(bounded(log_spread, 3.0).exp() * normals)
        elapsed = (dt.cumsum(0)[..., None] / _BLOCK).clamp(max=2)
        inputs = torch.cat([2 * elapsed - 1, u[..., channels:]], dim=2)
        dx = (dt.clamp(max=1) * 4 / _BLOCK)[..., None, None].expand(-1, -1, stages, 1)
        control = Control(
            z0[:, :1],
            dt,
            dx,
            inputs[:, :, None].expand(-1, -1, stages, -1),
            (dt > 0).sum(0),
            self.solver,
        )
        z = solve(self.field, z0, control, gate=gate, engine=self._engine)[1:]
        position, slope, log_scale = self.readout(z).chunk(3, dim=2)
        log_size = bounded(log_size, 6.0)
        return (offset + position + 4 * slope * elapsed) * log_size.exp(), bounded(
            log_scale / 4, 4.0
        ) + log_size

    def _reconstruct(self, window: Window, draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
        """Each value's mean and log scale, and each block's ``log prior - log posterior``."""
        steps, rows = window.dt.shape
        held, memory = self._remember(window)
        times = window.times()[..., None].expand_as(held)
        age = times - times.gather(0, window.latest()) + window.age * (window.latest() == 0)

        # From here on, each block is a row. Its prior reads what is known at its start.
        memory, y, u, age = (x[:steps:_BLOCK].flatten(0, 1) for x in (memory, held, window.u, age))
        context = self._context(memory, y, u, age)
        dt = _blocks(window.dt)
        u = _blocks(window.u)
        seen = _blocks(window.seen[1:].to(y))

        # The posterior reads the block's values: as a set of points, and as cosine coefficients.
        log_size = bounded(context[:, self.size + self.latent :][:, : y.shape[1]], 6.0)
        change = (_blocks(held[1:]) - y) * (-log_size).exp() * (dt > 0)[..., None]
        elapsed = (dt.cumsum(0)[..., None] / _BLOCK).clamp(max=2)
        points = self.encoder(torch.cat([change.asinh() * seen, change.asinh(), seen, elapsed], 2))
        cosines = torch.cos(torch.pi * elapsed * constant(tuple(range(_RANK)), y))
        coefficients = torch.einsum("kbr,kbc->brc", cosines, change).flatten(1) / _BLOCK
        summary = [
            (points * (dt > 0)[..., None]).sum(0) / _BLOCK,
            coefficients.asinh(),
            context[:, : self.size + self.latent],
        ]
        shift, log_spread = self.posterior(torch.cat(summary, dim=1)).chunk(2, dim=1)

        # Draw each block's start. Under the prior, `drawn` is standard normal.
        first_dt = window.dt[::_BLOCK]
        normals = draws.stream(5).normal(first_dt, self.latent).flatten(0, 1)
        log_spread = bounded(log_spread, 5.0)
        drawn = shift + coefficients @ self.projection + log_spread.exp() * normals
        log_ratio = (log_normal(drawn) - log_normal(normals) + log_spread).sum(1)
        log_ratio = log_ratio.view_as(first_dt) * (first_dt > 0)

        gate = self._gate(window.dt, draws)
        gate = None if gate is None else _blocks(gate)
        mean, log_scale = self._decode(context, drawn, dt, u, gate)
        return _unblocked(y + mean, steps, rows), _unblocked(log_scale, steps, rows), log_ratio


def _blocks(x: Tensor) -> Tensor:
    """Reshape (steps, rows, ...) to (block steps, blocks * rows, ...), padded with zeros."""
    x = torch.cat([x, x.new_zeros(-len(x) % _BLOCK, *x.shape[1:])])
    return x.unflatten(0, (-1, _BLOCK)).transpose(0, 1).flatten(1, 2)


def _unblocked(x: Tensor, steps: int, rows: int) -> Tensor:
    """Undo `_blocks`."""
    return x.unflatten(1, (-1, rows)).transpose(0, 1).flatten(0, 1)[:steps]
