"""One step of a gated SDE, by a method of torchsde.

torchsde has one clock for the whole batch, and its methods look at both ends of a step, where the
gate may differ. So each step is an SDE of its own on [0, 1], with the step's length and gate folded
into the drift and the diffusion.
"""

from collections.abc import Callable
from typing import Any

import torch
import torchsde
from torch import Tensor

from sk_nrsde.nn._engines.engine import Field
from sk_nrsde.nn._engines.loop import Loop
from sk_nrsde.nn._steps import Steps, scaled
from sk_nrsde.nn.solvers import tableau_of

CALCULUS = {
    "euler": "ito",
    "milstein": "ito",  # Its Stratonovich form is biased if a unit's noise depends on the others.
    "srk": "ito",
    "midpoint": "stratonovich",
    "heun": "stratonovich",
    "reversible_heun": "stratonovich",
}
"""The integral to which each method converges."""


class Torchsde(Loop):
    """The loop, with each step taken by that library."""

    name = "torchsde"
    can_be_replayed = False
    refusal = (
        "solver={solver!r} cannot run on engine='torchsde': {obstacle}. "
        "Use solver='euler' and engine='auto'."
    )

    def obstacle(self, field: Field, z0: Tensor, solver: str) -> str | None:
        if not hasattr(field, "diffusion"):
            return f"it solves SDEs, and {type(field).__name__} has no noise"
        if solver not in CALCULUS:
            return f"it has the solvers {tuple(CALCULUS)}, and not {solver!r}"
        if solver in ("milstein", "srk") and getattr(field, "noise_type", None) == "general":
            return f"{solver!r} needs commutative noise, and this noise is 'general'"
        return None

    def step(
        self, field: Field, solver: str, z: Tensor, twin: Tensor, now: Steps
    ) -> tuple[Tensor, Tensor]:
        """Advance `z`, and the `twin` of it at which reversible Heun evaluates the field."""
        sde = _UnitStep(field, solver, now)
        ends = torch.tensor([0.0, 1.0], dtype=z.dtype)
        if torch.is_inference_mode_enabled() and (solver == "milstein" or sde.is_converted):
            raise ValueError(
                f"{solver!r} differentiates the diffusion of this SDE, which "
                "torch.inference_mode() prevents. Use torch.no_grad()."
            )
        reversible = solver == "reversible_heun"
        # Differentiating the diffusion would give the result a graph, even if nothing has one.
        with torch.set_grad_enabled(torch.is_grad_enabled() and sde.has_gradient(z)):
            # The method would reuse the last drift, and so move a unit that has switched off.
            carried = (sde.f(ends[0], twin), sde.g(ends[0], twin), twin) if reversible else None
            increments = _Increments(now, sde.g(ends[0], z))
            path, carried = torchsde.sdeint(
                sde, z, ends, increments, solver, dt=1.0, extra=True, extra_solver_state=carried
            )
        # torchsde's wrapper is a reference cycle, which would keep all the draws alive.
        vars(sde).clear()
        # Milstein's correction reaches an off unit, if the noise of others depends on it.
        moved = path[1] if now.gate is None else path[1].where(now.gate != 0, z)
        return moved, carried[2] if reversible else twin


class _UnitStep:
    """The SDE of one step, in the calculus of its solver."""

    def __init__(self, field: Any, solver: str, now: Steps) -> None:
        self.field = field
        self.now = now
        self.stages = tableau_of(solver).c
        self.sde_type = CALCULUS[solver]
        self.noise_type = field.noise_type
        is_foreign = self.sde_type != getattr(field, "sde_type", "ito")
        self.is_converted = is_foreign and self.noise_type != "additive"
        # Without draws the diffusion goes too, or each method would leave its own trace of it.
        length = torch.zeros_like(now.dt) if now.noise is None else now.dt
        spread = scaled(length.sqrt()[:, None], now.gate)
        self.spread = spread if self.noise_type == "diagonal" else spread[..., None]
        self.known: dict[tuple[object, ...], Tensor] = {}

    def f(self, s: Tensor, z: Tensor) -> Tensor:
        return self._once(_UnitStep._drift, float(s), z)

    def g(self, s: Tensor, z: Tensor) -> Tensor:
        return self._once(_UnitStep._diffusion, float(s), z)

    def has_gradient(self, z: Tensor) -> bool:
        """Whether anything that the step from `z` reads requires a gradient."""
        if any(x is not None and x.requires_grad for x in (z, *self.now)):
            return True
        terms = self._own_drift, self._diffusion
        return any(term(s, z).requires_grad for s in (0.0, 1.0) for term in terms)

    def _once(self, term: Callable[..., Tensor], s: float, z: Tensor) -> Tensor:
        """torchsde asks for one value several times: to check its shape, and in each SRK stage."""
        key = term, s, z, torch.is_grad_enabled()
        if key not in self.known:
            self.known[key] = term(self, s, z)
        return self.known[key]

    def _at(self, s: float, staged: Tensor) -> Tensor:
        if len(self.stages) == 1:
            return staged[:, 0]
        return staged[:, 0].lerp(staged[:, 1], s / self.stages[1])

    def _own_drift(self, s: float, z: Tensor) -> Tensor:
        now = self.now
        return scaled(self.field(z, self._at(s, now.u), self._at(s, now.dx)), now.gate, now.pace)

    def _drift(self, s: float, z: Tensor) -> Tensor:
        drift = self._own_drift(s, z)
        if not self.is_converted:
            return drift
        return drift.add(self._noise_drift(s, z), alpha=0.5 if self.sde_type == "ito" else -0.5)

    def _diffusion(self, s: float, z: Tensor) -> Tensor:
        now = self.now
        return self.spread * self.field.diffusion(z, self._at(s, now.u), now.t + s * now.dt)

    def _noise_drift(self, s: float, z: Tensor) -> Tensor:
        """``sum((d g[:, l] / dz) @ g[:, l])``, twice what Ito's drift has over Stratonovich's."""
        keep_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            state = z.clone() if z.requires_grad else z.detach().requires_grad_()
            g = self._diffusion(s, state)
            if g.ndim == 2:
                # Where a unit's factor depends on that unit alone, the signs cancel. Where it does
                # not, they make the cross terms average out, and spare a product for each unit.
                signs = torch.ones_like(g) if self.now.noise is None else self.now.noise.sign()
                return scaled(signs * _pull_back(g, state, signs * g, keep_graph), self.now.gate)
            # The pull-back is linear in its vector, so its own pull-back is a push-forward. With a
            # leaf as that vector, autograd would search the whole solve so far.
            vector = 0 * g
            pulled = _pull_back(g, state, vector, True)
            terms = [
                _pull_back(pulled, vector, column, keep_graph)[..., n]
                for n, column in enumerate(g.unbind(2))
            ]
        return torch.stack(terms).sum(0)


def _pull_back(output: Tensor, x: Tensor, vector: Tensor, keep_graph: bool) -> Tensor:
    """``vector @ d output / dx``."""
    if not output.requires_grad:
        return torch.zeros_like(x)
    (product,) = torch.autograd.grad(
        output, x, vector, retain_graph=True, create_graph=keep_graph, allow_unused=True
    )
    return torch.zeros_like(x) if product is None else product


class _Increments:
    """The step's draws as a Brownian motion on [0, 1], for a diffusion like `g`."""

    levy_area_approximation = "space-time"

    def __init__(self, now: Steps, g: Tensor) -> None:
        self.shape = (len(g), g.shape[-1])
        unit = torch.where(now.dt > 0, now.dt.rsqrt(), 0)[:, None]
        self.noise = g.new_zeros(self.shape) if now.noise is None else now.noise * unit
        self.area = g.new_zeros(self.shape) if now.area is None else now.area * unit

    def __call__(self, start: Tensor, end: Tensor, return_U: bool = False) -> Any:
        return (self.noise, self.noise / 2 + self.area) if return_U else self.noise
