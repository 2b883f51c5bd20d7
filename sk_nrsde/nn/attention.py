"""The lower half of an ANCDE."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sk_nrsde.nn.controls import Control
from sk_nrsde.nn.fields import CDEField, seeded_linear
from sk_nrsde.nn.solvers import tableau_of
from sk_nrsde.nn.stepper import solve


class Attention(nn.Module):
    """Turn the control of ``X`` into that of ``Y = sigmoid(a) * X``, where ``da = F(a, u) @ dX``.

    A `CDEField` that is solved along the result is an ANCDE. ``a`` has a unit for each channel,
    and is taken as linear within a step, so no solver has an order above 2 here. The parameters
    are as in `CDEField`.
    """

    def __init__(
        self,
        channels: int,
        *,
        width: int = 64,
        depth: int = 2,
        inputs: int = 0,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.initial = seeded_linear(channels, channels, generator)
        self.field = CDEField(
            channels, channels, width=width, depth=depth, inputs=inputs, generator=generator
        )

    def forward(self, control: Control, *, engine: str = "auto", adjoint: bool = False) -> Control:
        """Return the control of ``Y``. `engine` and `adjoint` are as in `solve`."""
        return self._resumed(control, (self.initial(control.x0), control.x0), engine, adjoint)[0]

    def _resumed(
        self, control: Control, start: tuple[Tensor, Tensor], engine: str, adjoint: bool = False
    ) -> tuple[Control, tuple[Tensor, Tensor]]:
        """The control of ``Y`` from ``a`` and ``X`` at the `start`, and both at the end."""
        (a0, x0) = start
        dx = control.dx
        a = solve(self.field, a0.to(dx), control, engine=engine, adjoint=adjoint)
        weight = a.to(x0).sigmoid()
        dx = dx.to(x0)
        shares = tableau_of(control.solver).b
        increment = torch.stack([b * dx[:, :, n] for n, b in enumerate(shares)]).sum(0)
        x = x0 + F.pad(increment.cumsum(0), (0, 0, 0, 0, 1, 0))
        # With both factors at the middle of the step, the product rule is exact.
        mean_weight = (weight[1:] + weight[:-1]) / 2
        mean_x = (x[1:] + x[:-1]) / 2
        dy = mean_weight[:, :, None] * dx + (weight.diff(dim=0) * mean_x)[:, :, None]
        return replace(control, dx=dy.to(control.dx)), (a[-1].clone(), x[-1].clone())
