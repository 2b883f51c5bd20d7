"""The same CDE in diffrax and as a bare scan, jitted with their gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import torch

from timing.torch_peers import TorchcdeField


def contenders(
    field: TorchcdeField, z0: torch.Tensor, path: torch.Tensor, expected: torch.Tensor
) -> dict[str, Callable[[], Any]]:
    """`path` is (batch, points, channels). Each side must end at `expected`."""
    weights = [(x.weight.detach().numpy().T, x.bias.detach().numpy()) for x in field.net[::2]]
    arguments = jax.device_put((weights, z0.numpy(), path.numpy()), jax.devices("cpu")[0])
    steps = path.shape[1] - 1

    def matrix(weights: Any, z: Any) -> Any:
        for weight, bias in weights[:-1]:
            z = jax.nn.relu(z @ weight + bias)
        return jnp.tanh(z @ weights[-1][0] + weights[-1][1]).reshape(*z.shape[:-1], *field.shape)

    def scan(weights: Any, z0: Any, path: Any) -> Any:
        def step(z: Any, dx: Any) -> tuple[Any, None]:
            return z + jnp.einsum("bhc,bc->bh", matrix(weights, z), dx), None

        return jax.lax.scan(step, z0, jnp.diff(path, axis=1).swapaxes(0, 1))[0]

    def one_series(adjoint: Any, weights: Any, z0: Any, path: Any) -> Any:
        control = diffrax.LinearInterpolation(jnp.arange(steps + 1.0), path)
        term = diffrax.ControlTerm(lambda t, z, args: matrix(args, z), control)
        settings = {"args": weights, "adjoint": adjoint, "max_steps": steps}
        return diffrax.diffeqsolve(term, diffrax.Euler(), 0, steps, 1.0, z0, **settings).ys[0]

    def timed(solve: Callable[..., Any]) -> Callable[[], Any]:
        np.testing.assert_allclose(solve(*arguments), expected.detach(), atol=1e-3, rtol=1e-3)
        gradient = jax.jit(jax.grad(lambda *x: jnp.square(solve(*x)).mean()))
        return lambda: jax.block_until_ready(gradient(*arguments))

    def in_diffrax(checkpoints: int | None) -> Callable[[], Any]:
        adjoint = diffrax.RecursiveCheckpointAdjoint(checkpoints)
        return timed(jax.vmap(partial(one_series, adjoint), (None, 0, 0)))

    # With a checkpoint at every step, diffrax takes more memory and solves less again.
    return {"diffrax": in_diffrax(None), "checkpoints": in_diffrax(steps), "scan": timed(scan)}
