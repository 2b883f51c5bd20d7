"""From a field and its steps to what a kernel reads."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sk_nrsde._kernels.operands import Form, Operands
from sk_nrsde.nn._engines.engine import Field
from sk_nrsde.nn._steps import Steps, for_each_copy, is_one_grid, scaled
from sk_nrsde.nn.fields import CDEField
from sk_nrsde.nn.recurrent_fields import GRUODEField, GRUSDEField, ODERNNField
from sk_nrsde.nn.sde_fields import KINDS, GeneralSDEField, SDEField
from sk_nrsde.nn.solvers import SOLVERS

_TABLEAUS = {name: tableau.matrix() for name, tableau in SOLVERS.items()}


def translated(field: Field, z0: Tensor, steps: Steps, solver: str) -> tuple[Form, Operands]:
    """The solve of one of the package's own fields."""
    if isinstance(field, GRUSDEField):
        return _gru_sde(field, z0, steps, solver)
    if torch.is_grad_enabled() or steps.masks is not None or isinstance(field, GeneralSDEField):
        steps = steps.expanded(len(z0))
    # Only jump dropout sets a pace, and it is never combined with noise.
    gate = steps.gate if steps.pace is None else scaled(steps.pace, steps.gate)
    if isinstance(field, GRUODEField):
        return Form(_TABLEAUS[solver], gate), _cell(
            field, [field.gates, field.candidate], z0, steps
        )
    assert isinstance(field, CDEField)
    return _network(field, z0, steps, Form(_TABLEAUS[solver], gate, masks=steps.masks))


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
            given = given._replace(noise=_scaled_noise(field, steps, len(z0)).to(z0.dtype))
    return form, given


def _scaled_noise(field: SDEField, steps: Steps, rows: int) -> Tensor:
    """``sigma(t) dW``, which does not depend on the state."""
    if not steps.t.requires_grad and is_one_grid(steps.t):
        return field.sigma(steps.t[:, :1, None]) * steps.noise
    sigma = field.sigma(steps.t[..., None])[:, :, None]
    assert steps.noise is not None
    return (sigma * steps.noise.unflatten(1, (-1, rows // steps.t.shape[1]))).flatten(1, 2)


def _with_noise_as_channels(form: Form, steps: Steps, size: int) -> tuple[Form, Tensor, Tensor]:
    """Write an SDE with a matrix of noise as a CDE driven by time and Brownian motion."""
    u = steps.u
    dx = F.pad(steps.dx, (0, size))
    if steps.noise is None:
        return form, u, dx
    noise = F.pad(steps.noise.to(dx.dtype), (1, 0))[:, :, None]
    if dx.shape[2] == 1:
        return form, u, dx + noise
    # Ito's integral takes the diffusion at the start of the step, so it gets a stage of its own.
    tableau = np.pad(form.tableau, (1, 0))
    tableau[-1, 0] = 1
    u = torch.cat([u[:, :, :1], u], dim=2)
    dx = torch.cat([noise, dx], dim=2)
    return form._replace(tableau=tableau), u, dx


def _cell(field: GRUODEField, parts: list[nn.Linear], z0: Tensor, steps: Steps) -> Operands:
    """What the cell reads of the data does not depend on the state, so all steps go at once."""
    weight = torch.cat([part.weight for part in parts])
    on_state, on_data = weight.tensor_split([field.hidden_size], dim=1)
    x = steps.u.to(weight.dtype)
    for n, layer in enumerate(field.layers):
        x = layer(x).relu()
        x = x if steps.masks is None else x * steps.masks[:, n, :, None]
    return Operands(
        z0,
        projections=F.linear(x, on_data).unflatten(3, (-1, field.hidden_size)),
        amounts=steps.dx[..., 0],
        cell_weight=on_state,
        cell_bias=torch.cat([part.bias for part in parts]),
    )


def _gru_sde(field: GRUSDEField, z0: Tensor, steps: Steps, solver: str) -> tuple[Form, Operands]:
    """The diffusion is a fourth part of the cell. The rows of a series share what that reads."""
    parts = [field.gates, field.candidate]
    if steps.noise is not None:
        parts.append(field.noisiness)
    given = _cell(field, parts, z0, steps)
    if torch.is_grad_enabled():
        steps = steps.expanded(len(z0))
        projections = for_each_copy(given.projections, len(z0))
        given = given._replace(projections=projections, amounts=steps.dx[..., 0])
    return Form(_TABLEAUS[solver], steps.gate), given._replace(noise=steps.noise)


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
