"""The same CDE in diffrax and as a bare scan, jitted with their gradients."""

from collections.abc import Callable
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

    def one_series(weights: Any, z0: Any, path: Any) -> Any:
        control = diffrax.LinearInterpolation(jnp.arange(steps + 1.0), path)
        term = diffrax.ControlTerm(lambda t, z, args: matrix(args, z), control)
        # A checkpoint at every step, so that nothing is solved twice.
        adjoint = diffrax.RecursiveCheckpointAdjoint(checkpoints=steps)
        settings = {"args": weights, "adjoint": adjoint, "max_steps": steps}
        return diffrax.diffeqsolve(term, diffrax.Euler(), 0, steps, 1.0, z0, **settings).ys[0]

    def timed(solve: Callable[..., Any]) -> Callable[[], Any]:
        np.testing.assert_allclose(solve(*arguments), expected.detach(), atol=1e-3, rtol=1e-3)
        gradient = jax.jit(jax.grad(lambda *x: jnp.square(solve(*x)).mean()))
        return lambda: jax.block_until_ready(gradient(*arguments))

    return {"diffrax": timed(jax.vmap(one_series, (None, 0, 0))), "scan": timed(scan)}
