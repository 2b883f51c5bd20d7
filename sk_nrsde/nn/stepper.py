"""The one stepper: ``z[k + 1] = z[k] + gate[k] * (F(z[k], u[k]) @ dX[k] + g(z[k]) * noise[k])``."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from sk_nrsde.nn import _fused, _torchsde
from sk_nrsde.nn._recompute import recomputed
from sk_nrsde.nn._steps import Steps, scaled
from sk_nrsde.nn.controls import Control
from sk_nrsde.nn.fields import LayeredField
from sk_nrsde.nn.solvers import SDE_SOLVERS, SOLVERS, Tableau, tableau_of

Field = Callable[[Tensor, Tensor, Tensor], Tensor]
ENGINES = ("auto", "fused", "torch", "torchsde")


def choose_engine(engine: str, field: Field, z0: Tensor, solver: str) -> str:
    """Resolve ``"auto"``, and check that the engine can run `field` on a state like `z0`."""
    if engine not in ENGINES:
        raise ValueError(f"engine must be one of {ENGINES}; got {engine!r}.")
    # The stepper's noise is Ito's, so another calculus needs torchsde too.
    special = solver in SDE_SOLVERS or getattr(field, "sde_type", "ito") != "ito"
    if engine == "torchsde" or (engine == "auto" and special):
        if obstacle := _torchsde.obstacle(field, solver):
            raise ValueError(
                f"solver={solver!r} cannot run on engine='torchsde': {obstacle}. "
                "Use solver='euler' and engine='auto'."
            )
        return "torchsde"
    obstacle = _fused.obstacle(field, z0)
    if engine == "auto":
        return "torch" if obstacle or cast(LayeredField, field)._is_large else "fused"
    if special:
        what = f"solver={solver!r}" if solver in SDE_SOLVERS else "a Stratonovich SDE"
        obstacle = f"only torchsde has {what}"
    if special or (engine == "fused" and obstacle):
        raise ValueError(f"engine={engine!r} cannot be used: {obstacle}. Use engine='auto'.")
    return engine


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
    engine : {"auto", "fused", "torch", "torchsde"}
        ``"auto"`` takes torchsde for the solvers that only it has, and otherwise the fused engine
        wherever that can run, up to 256 units a layer. That engine has no second derivatives.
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
    engine = choose_engine(engine, field, z0, solver)

    def advance(block: slice, z: Tensor, twin: Tensor, *columns: Any) -> Sequence[Tensor]:
        path, twin = _advance(field, z, twin, Steps(*columns), solver, engine)
        return keep(path, block), path[-1], twin

    n_steps = len(steps.dx)
    if not adjoint:
        return [(slice(0, n_steps), advance(slice(0, n_steps), z0, z0, *steps)[0])]
    # The square root balances the states kept between blocks against one block's activations.
    size, parts, state = math.isqrt(n_steps), [], [z0, z0]
    for start, columns in zip(range(0, n_steps, size), steps.blocks(size), strict=True):
        block = slice(start, start + size)
        kept, *state = recomputed(partial(advance, block), *state, *columns)
        parts.append((block, kept))
    return parts


def _advance(
    field: Any, z: Tensor, twin: Tensor, steps: Steps, solver: str, engine: str
) -> tuple[Tensor, Tensor]:
    """The path from `z`, and the second state that reversible Heun carries along."""
    if engine == "fused":
        return _fused.solve(field, z, steps, solver), twin
    path = [z]
    for now in steps.each():
        with _masked(field, now.masks):
            if engine == "torchsde":
                z, twin = _torchsde.step(field, solver, z, twin, now)
            else:
                z = _step(field, SOLVERS[solver], z, now)
        if hasattr(field, "jump"):
            z = z + scaled(field.jump(z, now.u[:, -1], now.dx[:, -1]), now.gate)
        path.append(z)
    return torch.stack(path), twin


def _step(field: Any, tableau: Tableau, z: Tensor, now: Steps) -> Tensor:
    slopes: list[Tensor] = []
    for stage, weights in enumerate(tableau.a):
        slope = field(_combine(z, weights, slopes), now.u[:, stage], now.dx[:, stage])
        slopes.append(scaled(slope, now.gate, now.pace))
    moved = _combine(z, tableau.b, slopes)
    if now.noise is None:
        return moved
    # Taken at later stages too, the diffusion would give Stratonovich's integral.
    g = field.diffusion(z, now.u[:, 0], now.t)
    shock = g * now.noise if g.ndim == 2 else (g @ now.noise[..., None])[..., 0]
    return moved + scaled(shock, now.gate)


def _combine(z: Tensor, weights: Sequence[float], slopes: Sequence[Tensor]) -> Tensor:
    for weight, slope in zip(weights, slopes, strict=True):
        if weight:
            z = z.add(slope, alpha=weight)
    return z


@contextmanager
def _masked(field: Any, masks: Tensor | None) -> Iterator[None]:
    """Multiply each of the field's ReLU layers by its mask."""
    with ExitStack() as hooks:
        for layer, mask in () if masks is None else zip(field.layers, masks, strict=True):
            hooks.enter_context(layer.register_forward_hook(lambda _, __, x, mask=mask: x * mask))
        yield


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
        if found != (expected := (field.hidden_size, field.channels, field.inputs)):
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
            if drawn.shape != (shape := (*steps.dt.shape, size)):
                raise ValueError(f"{name} must be {shape}; got {tuple(drawn.shape)}.")
