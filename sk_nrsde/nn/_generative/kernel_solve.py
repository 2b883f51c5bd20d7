"""A differentiable solve of the prior without a torch loop, for training on the CPU.

A kernel finds the path, and later the adjoint of each state. Given those, the steps are
independent, so torch takes them all as one batch and finds the gradients of the weights.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray
from torch import Tensor, nn

from sk_nrsde._kernels.cpu import prior_solve
from sk_nrsde._kernels.cpu.compiling import compiled
from sk_nrsde._kernels.cpu.prior_solve import PriorWeights, StepInputs, Work

if TYPE_CHECKING:
    from sk_nrsde.nn._generative.dynamics import Dynamics


class KernelSolve:
    """The (steps + 1, rows, size) `path` of ``w`` and the memory, for some `StepInputs`."""

    @torch.no_grad()
    def __init__(
        self,
        dynamics: "Dynamics",
        first: Tensor,
        dt: Tensor,
        u: Tensor,
        noise: Tensor,
        gate: Tensor | None,
        steering: Tensor,
    ) -> None:
        gate = first.new_ones(len(dt), *first.shape) if gate is None else gate
        rate = dynamics.memory.rate(dt[..., None])
        self._prior = _law_of(dynamics)
        self._given = StepInputs(*map(_array, (dt, u, noise, gate, rate, steering)))
        self._path = np.empty((len(dt) + 1, *first.shape))
        self._path[0] = _array(first)
        sweep = compiled(prior_solve.forward, self._path.dtype, "forecast")
        sweep(self._path, self._prior, self._given, self._new_work())
        self.path = torch.from_numpy(self._path).to(first.dtype)

    def attached(self, first: Tensor, stepped: Tensor) -> Tensor:
        """`path` with gradients, given torch's own step from each of its states."""
        return _Attached.apply(self, torch.cat([first[None], stepped]))

    def adjoint(self, grad_path: Tensor) -> Tensor:
        """The whole gradient of each state, from that which it has directly."""
        adjoint = _array(grad_path)
        sweep = compiled(prior_solve.backward, adjoint.dtype, "forecast")
        sweep(adjoint, self._path, self._prior, self._given, self._new_work(), self._new_work())
        return torch.from_numpy(adjoint).to(grad_path.dtype)

    def _new_work(self) -> Work:
        prior, channels = self._prior, len(self._prior.drift)
        layers, (reads, learned) = (len(prior.sizes), prior.sizes.max()), prior.encoder.shape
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


def _array(tensor: Tensor) -> ndarray:
    return np.array(tensor.detach().numpy(), np.float64, order="C")


def _packed(layer: nn.Linear, inputs: int, outputs: int) -> Tensor:
    weight = F.pad(layer.weight.T, (0, 0, 0, inputs - layer.in_features))
    return F.pad(torch.cat([weight, layer.bias[None]]), (0, outputs - layer.out_features))


def _law_of(dynamics: "Dynamics") -> PriorWeights:
    memory, encoder = dynamics.memory, dynamics.memory.encoder
    layers = [layer for layer in dynamics.network if isinstance(layer, nn.Linear)]
    sizes = [layer.in_features for layer in layers] + [layers[-1].out_features]
    return PriorWeights(
        mixing=_array(dynamics.mixing()),
        level_gain=_array(memory.level_gain),
        level_range=_array(memory.level_range),
        sum_scale=_array(memory.sum_scale),
        own=_array(dynamics.own.flatten()),
        drift=_array(dynamics.drift),
        log_scale=_array(dynamics.log_scale),
        layers=_array(torch.stack([_packed(x, max(sizes), max(sizes)) for x in layers])),
        sizes=np.array(sizes),
        encoder=_array(_packed(encoder, encoder.in_features, encoder.out_features)),
    )
