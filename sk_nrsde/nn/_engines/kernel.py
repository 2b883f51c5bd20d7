"""What the engines with a compiled kernel share."""

from collections.abc import Iterable
from typing import ClassVar

import torch
from torch import Tensor

from sk_nrsde._kernels.operands import Form, Operands
from sk_nrsde.nn._engines.engine import Engine, Field
from sk_nrsde.nn._engines.loop import Loop
from sk_nrsde.nn._engines.translation import translated
from sk_nrsde.nn._steps import Steps


class Kernel(Engine):
    """An engine that knows the equations of some `fields`, and takes all steps in one call."""

    fields: ClassVar[tuple[type, ...]]
    rounds_rows_alike = True

    def obstacle(self, field: Field, z0: Tensor, solver: str) -> str | None:
        obstacle = super().obstacle(field, z0, solver)
        if obstacle:
            return obstacle
        # A subclass may compute something else, which the kernel would ignore.
        if type(field) not in self.fields:
            return f"it has no kernel for a {type(field).__name__}"
        if z0.dtype not in (torch.float32, torch.float64):
            return f"it takes float32 or float64, not {z0.dtype}"
        return None

    def solve(
        self, field: Field, z: Tensor, twin: Tensor, steps: Steps, solver: str
    ) -> tuple[Tensor, Tensor]:
        if not steps.dt.numel():
            return Loop().solve(field, z, twin, steps, solver)
        return self.path(*translated(field, z, steps, solver)), twin

    def path(self, form: Form, given: Operands) -> Tensor:
        """The state at every grid point."""
        raise NotImplementedError


def needs_gradient(tensors: Iterable[Tensor | None]) -> bool:
    """Whether a result of `tensors` would have a graph."""
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)
