"""The one stepper: ``z[k + 1] = z[k] + gate[k] * (F(z[k], u[k]) @ dX[k] + g(z[k]) * noise[k])``."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sk_nrsde.nn._engines import choose_engine
from sk_nrsde.nn._engines.engine import Field
from sk_nrsde.nn._recompute import recomputed
from sk_nrsde.nn._steps import Steps
from sk_nrsde.nn.controls import Control
from sk_nrsde.nn.fields import LayeredField
from sk_nrsde.nn.solvers import tableau_of


def solve(
    field: Field,
    z0: Tensor,
    control: Control,
    *,
    gate: Tensor | None = None,
    noise: Tensor | None = None,
    area: Tensor | None = None,
    engine: str = "auto",
    adjoint: bool = False,
) -> Tensor:
    """Return the state at every grid point, as (steps + 1, batch, hidden).

    Parameters
    ----------
    field : callable
        ``field(z, u, dx)`` is the change of ``z`` along ``dx``. If it has a method
        ``jump(z, u, dx)``, that change follows each step. An SDE's field has the method
        ``diffusion(z, u, t)`` and, for torchsde, a ``noise_type``: ``"diagonal"`` if the result is
        (batch, hidden), or ``"general"`` if it is (batch, hidden, noise_size).
    z0 : (batch, hidden)
    control : Control
        From `discretize`, which also chooses the solver.
    gate : (steps, batch, hidden), optional
        A unit does not move in any stage of a step in which its gate is 0. The gate is a constant:
        it gets no gradient.
    noise : (steps, batch, noise_size), optional
        An SDE's Brownian increments, of variance ``control.dt``. Every solver and engine converges
        to the Ito solution. Without `noise`, only the drift is solved.
    area : (steps, batch, noise_size), optional
        For ``"srk"``, each step's space-time Levy area: independent normal numbers of variance
        ``control.dt / 12``.
    engine : {"auto", "fused", "triton", "torch", "torchsde"}
        ``"auto"`` takes torchsde for the solvers that only it has, and otherwise a kernel wherever
        one can run: ``"fused"`` on the CPU, up to 256 units a layer, and ``"triton"`` on CUDA. The
        kernels have no second derivatives.
    adjoint : bool
        Keep no activations, and solve again, block by block, in the backward pass. The gradients
        are the same. There are no second derivatives.
    """
    _check_control(field, z0, control)
    gate = None if gate is None else gate.detach()
    steps = Steps.of(control)._replace(gate=gate, noise=noise, area=area)
    _check_draws(field, z0, steps, control.solver)
    return whole_path(field, z0, steps, control.solver, engine, adjoint)


def whole_path(
    field: Field, z0: Tensor, steps: Steps, solver: str, engine: str, adjoint: bool
) -> Tensor:
    """`solve`, for steps that need no checking."""

    def new_states(path: Tensor, block: slice) -> Tensor:
        return path[1:] if block.start else path

    parts = sweep(field, z0, steps, solver, engine, adjoint, new_states)
    return parts[0][1] if len(parts) == 1 else torch.cat([states for _, states in parts])


def sweep(
    field: Field,
    z0: Tensor,
    steps: Steps,
    solver: str,
    engine: str,
    adjoint: bool,
    keep: Callable[[Tensor, slice], Tensor],
) -> list[tuple[slice, Tensor]]:
    """Solve in blocks of steps, and return each block with ``keep(its path, block)``.

    Without `adjoint` there is one block.
    """
    chosen = choose_engine(engine, field, z0, solver)

    def advance(block: slice, z: Tensor, twin: Tensor, *columns: Any) -> Sequence[Tensor]:
        path, twin = chosen.solve(field, z, twin, Steps(*columns), solver)
        return keep(path, block), path[-1], twin

    n_steps = len(steps.dx)
    if not adjoint:
        return [(slice(0, n_steps), advance(slice(0, n_steps), z0, z0, *steps)[0])]
    # The square root balances the states kept between blocks against one block's activations.
    size = math.isqrt(n_steps)
    parts = []
    state = [z0, z0]
    for start, columns in zip(range(0, n_steps, size), steps.blocks(size), strict=True):
        block = slice(start, start + size)
        kept, *state = recomputed(partial(advance, block), *state, *columns)
        parts.append((block, kept))
    return parts


def _check_control(field: Field, z0: Tensor, control: Control) -> None:
    _, batch, stages, channels = control.dx.shape
    if stages != len(tableau_of(control.solver).b) or control.u.shape[:3] != control.dx.shape[:3]:
        raise ValueError(
            f"dx {tuple(control.dx.shape)} and u {tuple(control.u.shape)} do not have the steps "
            f"and stages of one {control.solver!r} solve. Make the control with discretize."
        )
    if z0.ndim != 2 or len(z0) != batch:
        raise ValueError(f"z0 must be ({batch}, hidden) for this control; got {tuple(z0.shape)}.")
    if isinstance(field, LayeredField):
        found = (z0.shape[1], channels, control.u.shape[3])
        expected = (field.hidden_size, field.channels, field.inputs)
        if found != expected:
            raise ValueError(
                f"The field takes (hidden, channels, inputs) = {expected}; got {found}. "
                f"Its control comes from discretize(..., driver={field.driver!r})."
            )


def _check_draws(field: Field, z0: Tensor, steps: Steps, solver: str) -> None:
    if steps.noise is not None and not hasattr(field, "diffusion"):
        raise ValueError(f"noise needs a field with a diffusion; got a {type(field).__name__}.")
    if steps.noise is not None and solver == "srk" and steps.area is None:
        raise ValueError("solver='srk' needs area: normal numbers like noise, of variance dt / 12.")
    for name, drawn in (("gate", steps.gate), ("noise", steps.noise), ("area", steps.area)):
        if drawn is not None:
            size = z0.shape[1] if name == "gate" else getattr(field, "noise_size", drawn.shape[-1])
            shape = (*steps.dt.shape, size)
            if drawn.shape != shape:
                raise ValueError(f"{name} must be {shape}; got {tuple(drawn.shape)}.")
