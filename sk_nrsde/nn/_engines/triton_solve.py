"""The Triton solve, as a node of torch's autograd graph."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from sk_nrsde._kernels.operands import Form, Operands
from sk_nrsde.nn._engines.kernel import needs_gradient
from sk_nrsde.nn._engines.triton_cell import CellSweeps
from sk_nrsde.nn._engines.triton_launch import Sweeps
from sk_nrsde.nn._engines.triton_network import NetworkSweeps


def path_by_triton(form: Form, given: Operands) -> Tensor:
    """The state at every grid point."""
    if needs_gradient(given.flat()):
        return _Solve.apply(form, form.gate, form.masks, *given.flat())
    return _sweeps(form, given, training=False).forward()[0]


def _sweeps(form: Form, given: Operands, training: bool) -> Sweeps:
    return (NetworkSweeps if given.network else CellSweeps)(form, given, training)


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, form: Form, gate: Any, masks: Any, *tensors: Tensor | None) -> Tensor:
        path, *tape = _sweeps(form, Operands.of(tensors), training=True).forward()
        ctx.form = form._replace(gate=None, masks=None)
        ctx.taped = len(tape)
        ctx.save_for_backward(gate, masks, *tape, *tensors)
        return path

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_path: Tensor) -> tuple[Tensor | None, ...]:
        gate, masks, *saved = ctx.saved_tensors
        form = ctx.form._replace(gate=gate, masks=masks)
        sweeps = _sweeps(form, Operands.of(saved[ctx.taped :]), training=True)
        wanted = Operands.of(ctx.needs_input_grad[3:])
        return None, None, None, *sweeps.backward(grad_path, saved[: ctx.taped], wanted).flat()
