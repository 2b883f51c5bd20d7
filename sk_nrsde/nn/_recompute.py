"""Exact gradients without stored activations: run a function again in the backward pass.

``torch.utils.checkpoint`` keeps the graph's nodes, and those of a solver's tiny operations weigh
nearly as much as their activations. Its reentrant form does not work with ``autograd.grad``.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import get_device_states, set_device_states

Function = Callable[..., Sequence[Tensor]]


def recomputed(function: Function, *inputs: Tensor | None) -> Sequence[Tensor]:
    """``function(*inputs)``, keeping only the inputs for the backward pass.

    Gradients also reach whatever else `function` uses, such as a module's parameters. The outputs
    are copies, since a view would keep the whole of its base.
    """
    if not torch.is_grad_enabled():
        return [x.clone() for x in function(*inputs)]
    randomness = torch.get_rng_state(), *get_device_states(*inputs)
    own = _detached(inputs)
    outputs = function(*own)
    used = _leaves(outputs, without=own)
    values = tuple(x.detach().clone() for x in outputs)
    call = _under_this_autocast(function), randomness, len(inputs)
    return _Recompute.apply(call, values, *inputs, *used)


def _under_this_autocast(function: Function) -> Function:
    """The backward pass has other settings, and would differentiate other roundings."""
    settings = [
        (device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))
        for device in ["cpu", *["cuda"] * torch.cuda.is_initialized()]
    ]

    def call(*inputs: Tensor | None) -> Sequence[Tensor]:
        with ExitStack() as stack:
            for setting in settings:
                stack.enter_context(torch.autocast(*setting))
            return function(*inputs)

    return call


def _detached(tensors: Sequence[Tensor | None]) -> list[Any]:
    return [None if x is None else x.detach().requires_grad_(x.requires_grad) for x in tensors]


def _leaves(outputs: Sequence[Tensor], without: Sequence[Tensor | None]) -> list[Tensor]:
    """The tensors in which a backward pass from `outputs` would end."""
    known = set(map(id, without))
    leaves = []
    waiting = [x.grad_fn for x in outputs]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [parent for parent, _ in node.next_functions]
            leaf = getattr(node, "variable", None)
            if leaf is not None and id(leaf) not in known:
                leaves.append(leaf)
    return leaves


class _Recompute(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Any, values: Any, *tensors: Tensor | None) -> Any:
        ctx.function, ctx.randomness, ctx.n_inputs = call
        ctx.used = tensors[ctx.n_inputs :]
        ctx.save_for_backward(*tensors)
        return values

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs = _detached(ctx.saved_tensors[: ctx.n_inputs])
        # A user's field may hold a Dropout layer, which must draw the same masks again.
        cpu_state, devices, device_states = ctx.randomness
        with torch.random.fork_rng(devices), torch.enable_grad():
            torch.set_rng_state(cpu_state)
            if devices:
                set_device_states(devices, device_states)
            outputs = ctx.function(*inputs)
        live = [n for n, output in enumerate(outputs) if output.requires_grad]
        needed = ctx.needs_input_grad[2:]
        gradients = iter(
            torch.autograd.grad(
                [outputs[n] for n in live],
                [x for x, need in zip([*inputs, *ctx.used], needed, strict=True) if need],
                [grad_outputs[n] for n in live],
                allow_unused=True,
                retain_graph=True,  # It may reach into the caller's graph, through a context.
            )
        )
        return None, None, *(next(gradients) if need else None for need in needed)
