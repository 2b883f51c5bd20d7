"""Normal densities, and exact draws from a Gaussian Markov chain."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_LOG_2PI = math.log(2 * math.pi)
_MOST_DENSE = 20


def log_normal(x: Tensor, variance: Tensor | float = 1.0) -> Tensor:
    """The log density of a centred normal distribution."""
    log_variance = variance.log() if isinstance(variance, Tensor) else math.log(variance)
    return -(x.square() / variance + (log_variance + _LOG_2PI)) / 2


def log_mixture(x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """The log density of an equal mixture, whose components lie along a further axis."""
    log_height = -(variance.log() + _LOG_2PI) / 2 - math.log(mean.shape[-1])
    return _Mixture.apply(x[..., None], mean, -0.5 / variance, log_height)


class _Mixture(torch.autograd.Function):
    """``logsumexp(log_height + curvature * (x - mean)^2)``, in a third of autograd's passes."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, mean: Tensor, curvature: Tensor, log_height: Tensor) -> Tensor:
        distance = x - mean
        terms = torch.addcmul(log_height, distance.square(), curvature)
        top = terms.amax(-1, keepdim=True)
        # exp is many times slower where its result underflows.
        terms = terms.sub_(top).clamp_(min=-40).exp_()
        total = terms.sum(-1, keepdim=True)
        ctx.save_for_backward(distance, terms, total, curvature)
        ctx.shapes = mean.shape, log_height.shape
        return (top + total.log())[..., 0]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        distance, terms, total, curvature = ctx.saved_tensors
        weighted = terms * (grad[..., None] / total)
        of_height = weighted.sum_to_size(ctx.shapes[1]).clone()
        of_curvature = (weighted.mul_(distance) * distance).sum_to_size(curvature.shape)
        pull = weighted.mul_(curvature)
        return (
            2 * pull.sum(-1, keepdim=True),
            -2 * pull.sum_to_size(ctx.shapes[0]),
            of_curvature,
            of_height,
        )


def sample_chain(
    diagonal: Tensor, upper: Tensor, information: Tensor, normals: Tensor
) -> tuple[Tensor, Tensor]:
    """Draw from ``N(J^-1 information, J^-1)``, for a block-tridiagonal precision ``J``.

    Given their neighbours the odd nodes are independent, and the even nodes alone are again such a
    chain. So the recursion is only ``log2(nodes)`` deep, where a Kalman smoother loops over nodes.

    Parameters
    ----------
    diagonal : (nodes, batch, size, size)
    upper : (nodes - 1, batch, size, size)
        The blocks ``J[k, k + 1]``.
    information : (nodes, batch, size, 1)
    normals : (nodes, batch, size, draws)
        Zeros give the mean.

    Returns
    -------
    draws : (nodes, batch, size, draws)
    half_log_det : (batch,)
        Of ``J``. A draw's log density is this plus that of its `normals`.
    """
    nodes = len(diagonal)
    if nodes == 1:
        root, half_log_det = _inverse_root(diagonal)
        return _times(root.mT, _times(root, information) + normals), half_log_det
    # In training the last levels are all overhead. Elsewhere a draw must not depend on padding.
    if diagonal.requires_grad and nodes * diagonal.shape[-1] <= _MOST_DENSE:
        return _sample_dense(diagonal, upper, information, normals)
    root, half_log_det = _inverse_root(diagonal[1::2])
    upper = _pad(upper, 0, 1 - nodes % 2)
    left = _times(root, upper[::2].mT)
    right = _times(root, upper[1::2])
    own = _times(root, information[1::2])
    evens = (nodes + 1) // 2

    def passed_on(to_left: Tensor, to_right: Tensor) -> Tensor:
        return (_pad(_times(left.mT, to_left), 0, 1) + _pad(_times(right.mT, to_right), 1, 0))[
            :evens
        ]

    even, rest = sample_chain(
        diagonal[::2] - passed_on(left, right),
        -_times(left.mT, right)[: evens - 1],
        information[::2] - passed_on(own, own),
        normals[::2],
    )
    even = _pad(even, 0, 1 - nodes % 2)
    odd = _times(root.mT, own + normals[1::2] - _times(left, even[:-1]) - _times(right, even[1:]))
    return torch.stack([even, _pad(odd, 0, 1)], dim=1).flatten(0, 1)[:nodes], half_log_det + rest


def _sample_dense(
    diagonal: Tensor, upper: Tensor, information: Tensor, normals: Tensor
) -> tuple[Tensor, Tensor]:
    """`sample_chain`, with ``J`` written out."""
    nodes, batch, size, _ = diagonal.shape
    above = torch.diag_embed(upper.movedim(0, -1), 1, 1, 3).reshape(batch, nodes * size, -1)
    within = torch.diag_embed(diagonal.movedim(0, -1), 0, 1, 3).reshape(above.shape)
    factor = torch.linalg.cholesky_ex(within + above + above.mT).L
    information = information.transpose(0, 1).flatten(1, 2)
    normals = normals.transpose(0, 1).flatten(1, 2)
    whitened = torch.linalg.solve_triangular(factor, information, upper=False) + normals
    draws = torch.linalg.solve_triangular(factor.mT, whitened, upper=True)
    half_log_det = factor.diagonal(dim1=1, dim2=2).log().sum(1)
    return draws.unflatten(1, (nodes, size)).transpose(0, 1), half_log_det


def _times(a: Tensor, b: Tensor) -> Tensor:
    return a * b if a.shape[-1] == 1 else a @ b


def _pad(blocks: Tensor, before: int, after: int) -> Tensor:
    return F.pad(blocks, (0, 0, 0, 0, 0, 0, before, after)) if before or after else blocks


def _inverse_root(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse of each block's Cholesky factor, and half their summed log determinants."""
    if blocks.shape[-1] == 1:
        root = blocks.rsqrt()
    else:
        # A failure gives NaN, which the callers report in their own terms.
        factor = torch.linalg.cholesky_ex(blocks).L
        identity = torch.eye(blocks.shape[-1], dtype=blocks.dtype, device=blocks.device)
        root = torch.linalg.solve_triangular(factor, identity, upper=False)
    return root, -root.diagonal(dim1=-2, dim2=-1).log().sum((0, 2))
