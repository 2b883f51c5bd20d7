"""The fused CPU solve, as a node of torch's autograd graph."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import torch
from numpy import ndarray
from torch import Tensor
from torch.autograd.function import once_differentiable

from sk_nrsde._kernels.cpu.solve import FusedSolve
from sk_nrsde._kernels.operands import Form, Operands
from sk_nrsde.nn._engines.engine import Field
from sk_nrsde.nn._engines.kernel import Kernel, needs_gradient
from sk_nrsde.nn._engines.translation import translated
from sk_nrsde.nn._steps import Steps, for_each_copy
from sk_nrsde.nn.fields import CDEField, ODEField
from sk_nrsde.nn.readouts import shares_of_points
from sk_nrsde.nn.recurrent_fields import GRUODEField, GRUSDEField, ODERNNField
from sk_nrsde.nn.sde_fields import GeneralSDEField, SDEField

THREADS: ContextVar[int | None] = ContextVar("threads", default=None)
"""The threads of the fused engine, where they are not as many as torch's."""

_PATH = "path"  # as what a solve returns, in place of a readout


class CpuKernel(Kernel):
    """The engine "fused", which takes each sweep in one compiled call."""

    name = "fused"
    runs_on_cuda = False
    fields = (CDEField, ODEField, SDEField, GeneralSDEField, GRUODEField, GRUSDEField, ODERNNField)

    def obstacle(self, field: Field, z0: Tensor, solver: str) -> str | None:
        elsewhere = None if z0.is_cpu else f"it runs on the CPU, and the state is on {z0.device}"
        return super().obstacle(field, z0, solver) or elsewhere

    def suits(self, field: Field, z0: Tensor, solver: str) -> bool:
        return not getattr(field, "_is_large", False)

    def path(self, form: Form, given: Operands) -> Tensor:
        return _solved(form, given, _PATH)

    def read_out(
        self, field: Field, z0: Tensor, steps: Steps, solver: str, dt: Tensor, readout: str
    ) -> Tensor:
        """The kernel takes each state into the readout as it goes, and keeps no path."""
        if dt.requires_grad:
            return super().read_out(field, z0, steps, solver, dt, readout)
        form, given = translated(field, z0, steps, solver)
        series = (given.dx if given.network else given.amounts).shape[1]
        shares = for_each_copy(shares_of_points(dt), series).numpy() if readout == "pool" else None
        return _solved(form, given, shares).to(dt.dtype)


def _solved(form: Form, given: Operands, wanted: ndarray | str | None) -> Tensor:
    """`wanted` is the path, or else the shares of the readout's mean, if it has one."""
    tensors = [form.gate, form.jump_gate, form.masks, *given.flat()]
    if needs_gradient(tensors):
        return _Solve.apply(form, wanted, *tensors)
    return _forward(form, wanted, tensors, training=False)[1]


def _forward(
    form: Form, wanted: ndarray | str | None, tensors: Sequence[Tensor | None], training: bool
) -> tuple[FusedSolve, Tensor]:
    gate, jump_gate, masks, *arrays = [x if x is None else x.numpy(force=True) for x in tensors]
    form = form._replace(gate=gate, jump_gate=jump_gate, masks=masks)
    own = torch.get_num_threads()
    solve = FusedSolve(form, Operands.of(arrays), THREADS.get() or own, contested=own > 1)
    result = solve.path(training) if isinstance(wanted, str) else solve.readout(training, wanted)
    return solve, torch.from_numpy(result)


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, form: Form, wanted: Any, *tensors: Tensor | None) -> Tensor:
        ctx.form = form
        ctx.wanted = wanted
        ctx.solve, result = _forward(form, wanted, tensors, training=True)
        # The reverse sweep shares their memory, so torch must notice a change in place.
        ctx.save_for_backward(result, *tensors)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _, *tensors = ctx.saved_tensors
        # Let go of the activations, as torch does: a loss that is kept must not hold them.
        solve = ctx.solve
        ctx.solve = None
        if solve is None:  # A second pass through a retained graph.
            solve, _ = _forward(ctx.form, ctx.wanted, tensors, training=True)
        grads = solve.backward(grad.numpy(), Operands.of(ctx.needs_input_grad[5:]))
        return *[None] * 5, *(x if x is None else torch.from_numpy(x) for x in grads.flat())
