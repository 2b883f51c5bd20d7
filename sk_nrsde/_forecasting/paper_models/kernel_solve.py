"""A differentiable solve of the prior without a torch loop, for training on the CPU.

A kernel finds the path, and later the adjoint of each state. Given those, the steps are
independent, so torch takes them all as one batch and finds the gradients of the weights.
"""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from sk_nrsde._kernels.cpu import prior_solve
from sk_nrsde._kernels.cpu.compiling import compiled
from sk_nrsde._kernels.cpu.prior_solve import PriorWeights, StepInputs, Work


class KernelSolve:
    """The (steps + 1, rows, size) `path` of ``w`` and the memory, for some `StepInputs`."""

    @torch.no_grad()
    def __init__(
        self,
        prior: PriorWeights,
        first: Tensor,
        dt: Tensor,
        u: Tensor,
        noise: Tensor,
        gate: Tensor | None,
        rate: Tensor,
        steering: Tensor,
    ) -> None:
        gate = first.new_ones(len(dt), *first.shape) if gate is None else gate
        self._prior = prior
        self._given = StepInputs(*map(as_float64, (dt, u, noise, gate, rate, steering)))
        self._path = np.empty((len(dt) + 1, *first.shape))
        self._path[0] = as_float64(first)
        sweep = compiled(prior_solve.forward, self._path.dtype, "forecast")
        sweep(self._path, self._prior, self._given, self._new_work())
        self.path = torch.from_numpy(self._path).to(first.dtype)

    def attached(self, first: Tensor, stepped: Tensor) -> Tensor:
        """`path` with gradients, given torch's own step from each of its states."""
        return _Attached.apply(self, torch.cat([first[None], stepped]))

    def adjoint(self, grad_path: Tensor) -> Tensor:
        """The whole gradient of each state, from that which it has directly."""
        adjoint = as_float64(grad_path)
        sweep = compiled(prior_solve.backward, adjoint.dtype, "forecast")
        sweep(adjoint, self._path, self._prior, self._given, self._new_work(), self._new_work())
        return torch.from_numpy(adjoint).to(grad_path.dtype)

    def _new_work(self) -> Work:
        prior = self._prior
        channels = len(self._prior.drift)
        layers = (len(prior.sizes), prior.sizes.max())
        (reads, learned) = prior.encoder.shape
        shapes: Any = (
            len(prior.own),
            layers,
            layers,
            layers[1],
            channels,
            channels,
            reads - 1,
            learned,
        )
        return Work._make(np.zeros(shape) for shape in shapes)


class _Attached(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, solve: KernelSolve, states: Tensor) -> Tensor:
        ctx.solve = solve
        return solve.path.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_path: Tensor) -> tuple[None, Tensor]:
        return None, ctx.solve.adjoint(grad_path)


def as_float64(tensor: Tensor) -> ndarray:
    return np.array(tensor.detach().numpy(), np.float64, order="C")
