"""AdamW without the bookkeeping that takes longer than a small model's update."""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
# Jordan et al.'s polynomial, whose rounds take every singular value from (0, 1] to about 1
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ROUNDS = 5


class AdamW(torch.optim.AdamW):
    """torch's fused AdamW kernel, for parameters of one device and dtype.

    Each method that this replaces would import torch's compiler, which takes over a second. An
    update takes 0.18 ms here, 0.24 ms through torch's public function, and 0.29 ms through its
    class.

    A group with a ``block`` size holds matrices that are made of square blocks of that size. They
    take the steps of Muon (Jordan et al., 2024), which are as large in the gradient's weak
    directions as in its strong ones. Nonlinear dynamics are then learned in fewer updates.
    """

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.param_groups.append(self.defaults | param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for weight in group["params"]:
                weight.grad = None

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        with torch.no_grad():
            blocked = [group for group in self.param_groups if "block" in group]
            if blocked:  # They share their settings, so all blocks go in one batch.
                self._move_blocks(blocked[0], [x for group in blocked for x in group["params"]])
            for group in self.param_groups:
                weights = [x for x in group["params"] if x.grad is not None]
                if weights and "block" not in group:
                    self._move(group, weights)

    def _move_blocks(self, group: dict[str, Any], weights: list[Any]) -> None:
        size = group["block"]
        gradients = [_in_blocks(x.grad, size).flatten(0, 1) for x in weights]
        gradient = torch.cat(gradients)
        momentum = self.state[weights[0]].setdefault("momentum", torch.zeros_like(gradient))
        momentum.lerp_(gradient, 1 - _MOMENTUM)
        steps = _orthogonalized(gradient.lerp(momentum, _MOMENTUM))
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        for weight, step in zip(weights, steps.split([len(x) for x in gradients]), strict=True):
            blocks = _in_blocks(weight, size)
            blocks.sub_(step.view(blocks.shape), alpha=group["lr"])

    def _move(self, group: dict[str, Any], weights: list[Any]) -> None:
        for weight in weights:
            state = self.state[weight]
            if not state:
                state["step"] = weight.new_zeros((), dtype=torch.float32)
                state.update(exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
        steps, means, squares = zip(*(self.state[x].values() for x in weights), strict=True)
        options = {
            name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")
        }
        options["beta1"], options["beta2"] = group["betas"]
        torch._foreach_add_(steps, 1)
        torch._fused_adamw_(
            weights, [x.grad for x in weights], means, squares, [], steps, **options
        )


def _in_blocks(matrix: Tensor, size: int) -> Tensor:
    """A view of `matrix` as (rows, columns, size, size)."""
    return matrix.view(len(matrix) // size, size, -1, size).transpose(1, 2)


def _orthogonalized(matrices: Tensor) -> Tensor:
    """Keep the singular vectors of each of the `matrices`, and bring its singular values near 1."""
    a, b, c = _NEWTON_SCHULZ
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-9)
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
