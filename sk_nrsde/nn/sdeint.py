"""NRSDE for any SDE that is written for torchsde."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sk_nrsde.nn._draws import FreshDraws, brownian
from sk_nrsde.nn._engines.torchsde_methods import CALCULUS
from sk_nrsde.nn._steps import Steps
from sk_nrsde.nn._torchsde_field import ForeignField
from sk_nrsde.nn.gates import RenewalGate
from sk_nrsde.nn.solvers import tableau_of
from sk_nrsde.nn.stepper import sweep


def nrsdeint(
    sde: Any,
    y0: Tensor,
    ts: Tensor | Sequence[float],
    *,
    p: float = 0.2,
    m: float = 10,
    dt: float = 1e-3,
    method: str | None = None,
    adjoint: bool = False,
    n_mc: int | None = None,
    generator: torch.Generator | None = None,
    bm: Any = None,
) -> Tensor:
    """Solve an SDE whose units switch off and on, in place of ``torchsde.sdeint``.

    Parameters
    ----------
    sde : object
        As for torchsde: ``noise_type``, ``sde_type``, and ``f(t, y)`` and ``g(t, y)`` or their
        combined forms.
    y0 : (batch, size)
    ts : (times,)
        Increasing times. The first is that of `y0`, and their span is ``T``.
    p, m : float
        As in `renewal_rates`.
    dt : float
        The longest step. Each gap in `ts` is split evenly, so no output is interpolated.
    method : {"euler", "milstein", "srk", "midpoint", "heun", "reversible_heun"}, optional
        The default is torchsde's: "midpoint" for a Stratonovich SDE, and otherwise "srk", or
        "euler" for general noise. A method of the other calculus gets the corrected drift, so all
        solve the same SDE.
    adjoint : bool
        Keep the gate and the noise but no activations, and solve again in the backward pass. The
        gradients are the same, and reach every tensor that `sde` uses. `sde` must not change
        between the two passes.
    n_mc : int, optional
        None is the training phase: one gated solve. A number is the test phase of the paper's
        algorithm 1: an ungated solve, plus the mean difference that the gate makes on `n_mc` other
        Brownian paths. That takes ``2 * n_mc + 1`` solves.
    generator : torch.Generator, optional
        The source of the gate and the noise, on the device of `y0`. The default is torch's own.
    bm : torchsde.BaseBrownian, optional
        The Brownian motion of the solve, in place of one from `generator`.

    Returns
    -------
    (times, batch, size)

    Examples
    --------
    >>> class Growth:
    ...     noise_type, sde_type = "diagonal", "ito"
    ...     def f(self, t, y):
    ...         return 0.1 * y
    ...     def g(self, t, y):
    ...         return 0.2 * y
    >>> nrsdeint(Growth(), torch.ones(8, 3), [0.0, 0.5, 1.0], p=0.2, m=10, dt=0.05).shape
    torch.Size([3, 8, 3])
    """
    if not isinstance(y0, Tensor) or y0.ndim != 2 or not y0.is_floating_point():
        found = f"{tuple(y0.shape)} {y0.dtype}" if isinstance(y0, Tensor) else type(y0).__name__
        raise ValueError(f"y0 must be a (batch, size) tensor of floats; got {found}.")
    if n_mc is not None and (isinstance(n_mc, bool) or n_mc < 0 or n_mc != int(n_mc)):
        raise ValueError(f"n_mc must be None or an integer >= 0; got {n_mc!r}.")
    grid, is_output = _grid(ts, dt)
    field = ForeignField(sde, y0, float(grid[0]), bm)
    solver = field.default_method if method is None else method
    if solver not in CALCULUS:
        raise ValueError(f"method must be one of {tuple(CALCULUS)}; got {method!r}.")
    gate = RenewalGate(p, m, float(grid[-1] - grid[0]))
    steps = _steps(grid, solver, y0)
    engine = "auto" if solver == "euler" else "torchsde"

    def outputs(path: Tensor, block: slice) -> Tensor:
        return path[1:][is_output[block]]

    def solved(noise: tuple[Tensor, Tensor | None], gated: bool) -> Tensor:
        on = gate(steps.dt, y0.shape[1], generator) if gated and p else None
        drawn = steps._replace(gate=on, noise=noise[0], area=noise[1])
        parts = sweep(field, y0, drawn, solver, engine, adjoint, outputs)
        return torch.cat([y0[None], *(states for _, states in parts)])

    def new_noise() -> tuple[Tensor, Tensor | None]:
        return brownian(steps.dt, field.noise_size, solver, FreshDraws(generator))

    result = solved(new_noise() if bm is None else _read(bm, grid, solver, y0), n_mc is None)
    pairs = int(n_mc) if n_mc and p else 0
    for _ in range(pairs):
        # One at a time, since the SDE may hold something for each row, such as a context.
        noise = new_noise()
        result = result + (solved(noise, True) - solved(noise, False)) / pairs
    return result


def _grid(ts: Tensor | Sequence[float], dt: float) -> tuple[Tensor, Tensor]:
    """The float64 grid points, and whether each step ends at one of `ts`."""
    if not 0 < dt < math.inf:
        raise ValueError(f"dt must be a finite number above 0; got {dt!r}.")
    if isinstance(ts, Tensor) and ts.requires_grad:
        raise ValueError("ts cannot have a gradient. Pass ts.detach().")
    times = torch.as_tensor(ts, dtype=torch.float64, device="cpu")
    if times.ndim != 1 or len(times) < 2 or not (times.isfinite().all() and times.diff().min() > 0):
        raise ValueError(f"ts must be two or more finite, strictly increasing times; got {ts!r}.")
    # Rounding in ts must not add a step: in float32, 0.3 is more than 30 steps of 0.01.
    single = isinstance(ts, Tensor) and ts.dtype == torch.float32
    rounding = 2 * torch.finfo(torch.float32 if single else torch.float64).eps * times.abs().max()
    slack = (rounding / dt).clamp(max=0.5)
    counts = (times.diff() / float(dt) * (1 - 1e-6) - slack).ceil().clamp(min=1).long()
    gap = torch.repeat_interleave(counts)
    left = counts.cumsum(0)[gap] - torch.arange(1, len(gap) + 1)
    ends = times[1:][gap] - times.diff()[gap] * left / counts[gap]
    return torch.cat([times[:1], ends]), left == 0


def _steps(grid: Tensor, solver: str, y0: Tensor) -> Steps:
    """Steps that all rows share, in which ``u`` is time."""
    t = grid[:-1]
    dt = grid.diff()
    u = t[:, None] + dt[:, None] * t.new_tensor(tableau_of(solver).c)
    columns = t, dt, dt[:, None].expand_as(u)[..., None], u[..., None]
    return Steps(*(x.to(y0)[:, None].expand(-1, len(y0), *x.shape[1:]) for x in columns))


def _read(bm: Any, grid: Tensor, solver: str, y0: Tensor) -> tuple[Tensor, Tensor | None]:
    """The increments of `bm` over the grid, with their areas if the solver needs them."""
    ends = list(zip(grid[:-1].tolist(), grid[1:].tolist(), strict=True))
    if solver != "srk":
        return torch.stack([bm(*step) for step in ends]).to(y0), None
    if bm.levy_area_approximation == "none":
        raise ValueError(
            "method='srk', the default for this SDE, needs a bm with "
            "levy_area_approximation='space-time'. Make it so, or pass method='milstein'."
        )
    pairs = zip(*(bm(*step, return_U=True) for step in ends), strict=True)
    noise, integral = (torch.stack(column).to(y0) for column in pairs)
    return noise, integral / grid.diff().to(y0)[:, None, None] - noise / 2
