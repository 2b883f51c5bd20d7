"""The fused CPU solve and readout, as nodes of torch's autograd graph."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from sk_nrsde._kernels.cpu import pooling
from sk_nrsde._kernels.cpu.solve import Form, FusedSolve, Operands
from sk_nrsde.nn._engines.engine import Engine, Field
from sk_nrsde.nn._steps import Steps, scaled
from sk_nrsde.nn.fields import CDEField, ODEField
from sk_nrsde.nn.recurrent_fields import GRUODEField, ODERNNField
from sk_nrsde.nn.sde_fields import KINDS, GeneralSDEField, SDEField
from sk_nrsde.nn.solvers import SOLVERS

THREADS: ContextVar[int | None] = ContextVar("threads", default=None)
"""The threads of the fused engine, where they are not as many as torch's."""

_FIELDS = (CDEField, ODEField, SDEField, GeneralSDEField, GRUODEField, ODERNNField)
_TABLEAUS = {name: tableau.matrix() for name, tableau in SOLVERS.items()}


class CpuKernel(Engine):
    """Each sweep is one compiled call."""

    name = "fused"
    runs_on_cuda = False
    rounds_rows_alike = True

    def obstacle(self, field: Field, z0: Tensor, solver: str) -> str | None:
        if obstacle := super().obstacle(field, z0, solver):
            return obstacle
        # A subclass may compute something else, which the kernel would ignore.
        if type(field) not in _FIELDS:
            return f"it has no kernel for a {type(field).__name__}"
        if z0.device.type != "cpu":
            return f"it runs on the CPU, and the state is on {z0.device}"
        if z0.dtype not in (torch.float32, torch.float64):
            return f"it takes float32 or float64, not {z0.dtype}"
        return None

    def is_fast(self, field: Field) -> bool:
        return not getattr(field, "_is_large", False)

    def solve(
        self, field: Field, z: Tensor, twin: Tensor, steps: Steps, solver: str
    ) -> tuple[Tensor, Tensor]:
        # Only jump dropout sets a pace, and it is never combined with noise.
        gate = steps.gate if steps.pace is None else scaled(steps.pace, steps.gate)
        form = Form(_TABLEAUS[solver], gate)
        if isinstance(field, GRUODEField):
            given = _gru_ode(field, z, steps)
        else:
            assert isinstance(field, CDEField)
            form, given = _network(field, z, steps, form._replace(masks=steps.masks))
        tensors = [form.gate, form.jump_gate, form.masks, *given.flat()]
        training = torch.is_grad_enabled() and any(
            x is not None and x.requires_grad for x in tensors
        )
        return _Solve.apply(form, training, *tensors), twin

    def pool(self, path: Tensor, shares: Tensor) -> Tensor:
        return super().pool(path, shares) if shares.requires_grad else _Pool.apply(path, shares)


def _network(field: CDEField, z0: Tensor, steps: Steps, form: Form) -> tuple[Form, Operands]:
    layers: list[Any] = [*field.layers, field.output]
    network = [x for layer in layers for x in (layer.weight, layer.bias)]
    if field._feedback != 1:
        factors = torch.ones_like(network[0][0])
        factors[: field.hidden_size] = field._feedback
        network[0] = network[0] * factors
    given = Operands(z0, steps.u, steps.dx, network=network)
    if isinstance(field, ODERNNField):
        return form._replace(jump_gate=steps.gate), _with_jump(field, given)
    if isinstance(field, GeneralSDEField):
        form, u, dx = _with_noise_as_channels(form, steps, field.noise_size)
        return form, given._replace(u=u, dx=dx)
    if isinstance(field, SDEField):
        kind = KINDS[field.kind]
        form = form._replace(geometric=kind.geometric, proportional=kind.proportional)
        given = given._replace(u=steps.u[..., 1:]) if kind.timeless else given
        if steps.noise is not None:
            t = steps.t[..., None]
            is_shared = not t.requires_grad and bool((t == t[:, :1]).all())
            noise = field.sigma(t[:, :1] if is_shared else t) * steps.noise
            given = given._replace(noise=noise.to(z0.dtype))
    return form, given


def _with_noise_as_channels(form: Form, steps: Steps, size: int) -> tuple[Form, Tensor, Tensor]:
    """Write an SDE with a matrix of noise as a CDE driven by time and Brownian motion."""
    u, dx = steps.u, F.pad(steps.dx, (0, size))
    if steps.noise is None:
        return form, u, dx
    noise = F.pad(steps.noise.to(dx.dtype), (1, 0))[:, :, None]
    if dx.shape[2] == 1:
        return form, u, dx + noise
    # Ito's integral takes the diffusion at the start of the step, so it gets a stage of its own.
    tableau = np.pad(form.tableau, (1, 0))
    tableau[-1, 0] = 1
    u, dx = torch.cat([u[:, :, :1], u], dim=2), torch.cat([noise, dx], dim=2)
    return form._replace(tableau=tableau), u, dx


def _gru_ode(field: GRUODEField, z0: Tensor, steps: Steps) -> Operands:
    """What the cell reads of the data does not depend on the state, so all steps go at once."""
    weight = torch.cat([field.gates.weight, field.candidate.weight])
    on_state, on_data = weight.tensor_split([field.hidden_size], dim=1)
    x = steps.u.to(weight.dtype)
    for n, layer in enumerate(field.layers):
        x = layer(x).relu()
        x = x if steps.masks is None else x * steps.masks[:, n, :, None]
    return Operands(
        z0,
        projections=F.linear(x, on_data).unflatten(3, (3, -1)),
        amounts=steps.dx[..., 0],
        cell_weight=on_state,
        cell_bias=torch.cat([field.gates.bias, field.candidate.bias]),
    )


def _with_jump(field: ODERNNField, given: Operands) -> Operands:
    cell = field.cell
    data = F.linear(given.u[:, :, -1:].to(cell.weight_ih.dtype), cell.weight_ih, cell.bias_ih)
    return given._replace(
        u=given.u[..., :0].detach(),
        dx=given.dx[..., :1],
        projections=data.unflatten(3, (3, -1)),
        amounts=given.dx[:, :, -1:, 1],
        cell_weight=cell.weight_hh,
        cell_bias=cell.bias_hh,
    )


def _prepared(form: Form, tensors: Sequence[Tensor | None]) -> FusedSolve:
    gate, jump_gate, masks, *arrays = (x if x is None else x.detach().numpy() for x in tensors)
    form = form._replace(gate=gate, jump_gate=jump_gate, masks=masks)
    own = torch.get_num_threads()
    return FusedSolve(form, Operands.of(arrays), THREADS.get() or own, contested=own > 1)


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, form: Form, training: bool, *tensors: Tensor | None) -> Tensor:
        ctx.form, ctx.solve = form, _prepared(form, tensors)
        path = torch.from_numpy(ctx.solve.forward(keep_activations=training))
        # The reverse sweep shares the path's memory, so torch must notice a change in place.
        ctx.save_for_backward(path, *tensors)
        return path

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_path: Tensor) -> tuple[Tensor | None, ...]:
        _, *tensors = ctx.saved_tensors
        # Let go of the activations, as torch does: a loss that is kept must not hold them.
        solve, ctx.solve = ctx.solve, None
        if solve is None:  # A second pass through a retained graph.
            solve = _prepared(ctx.form, tensors)
            solve.forward(keep_activations=True)
        wanted = Operands.of(ctx.needs_input_grad[5:])
        arrays = [*[None] * 5, *solve.backward(grad_path.numpy(), wanted.u, wanted.dx).flat()]
        return tuple(None if array is None else torch.from_numpy(array) for array in arrays)


class _Pool(torch.autograd.Function):
    """The pooled readout of a path, given the shares of its points in the mean."""

    @staticmethod
    def forward(ctx: Any, path: Tensor, shares: Tensor) -> Tensor:
        points, ctx.shares = path.detach().numpy(), shares.numpy()
        pooled, ctx.peaks = pooling.pool(points, ctx.shares)
        ctx.dtype = points.dtype
        return torch.from_numpy(pooled.reshape(len(pooled), -1))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        parts = grad.numpy().reshape(len(grad), 3, -1)
        return torch.from_numpy(
            pooling.pool_gradient(parts, ctx.peaks, ctx.shares, ctx.dtype)
        ), None
