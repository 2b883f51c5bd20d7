"""The torch loop: the definition of a step, and the oracle of the other engines."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from sk_nrsde.nn._engines.engine import Engine, Field
from sk_nrsde.nn._steps import Steps, scaled
from sk_nrsde.nn.solvers import SOLVERS, Tableau


class Loop(Engine):
    """The engine "torch", which takes any field, on any device."""

    name = "torch"

    def solve(
        self, field: Field, z: Tensor, twin: Tensor, steps: Steps, solver: str
    ) -> tuple[Tensor, Tensor]:
        path = [z]
        for now in steps.expanded(len(z)).each():
            with _masked(field, now.masks):
                z, twin = self.step(field, solver, z, twin, now)
            if hasattr(field, "jump"):
                z = z + scaled(field.jump(z, now.u[:, -1], now.dx[:, -1]), now.gate)
            path.append(z)
        return torch.stack(path), twin

    def step(
        self, field: Field, solver: str, z: Tensor, twin: Tensor, now: Steps
    ) -> tuple[Tensor, Tensor]:
        """Advance `z` and its `twin`."""
        return _step(field, SOLVERS[solver], z, now), twin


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
