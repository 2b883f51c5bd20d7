"""One forward and backward Euler solve. Paths are built beforehand; gates and noise are not."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torchcde
import torchsde

from sk_nrsde import nn
from timing.torch_peers import TorchcdeField, TorchsdeLNSDE, final_state
from timing.workloads import WORKLOADS, Sides, Workload, median_seconds, print_table, random_walks

_SGEMM_SIZE = 1024


def trained(final_states: Sides) -> Sides:
    return {name: lambda f=f: f().square().mean().backward() for name, f in final_states.items()}


def on_both_engines(solve: Callable[[str], torch.Tensor]) -> Sides:
    return {engine: partial(solve, engine) for engine in ("torch", "fused")}


def sde_contenders(size: Workload) -> Sides:
    """An LNSDE in torchsde and on both engines."""
    z0 = torch.randn(size.batch, size.hidden)
    field = nn.SDEField(size.hidden, "lnsde", width=size.width, depth=2, inputs=size.channels)
    path = nn.interpolate(*random_walks(size))
    control = nn.discretize(path, lags=[], driver="time").to("cpu", torch.float32)
    gate = nn.RenewalGate(p=0.2, m=10)
    sde = TorchsdeLNSDE(field, control.u[:, :, 0])

    def ours(engine: str) -> torch.Tensor:
        noise = torch.randn(size.steps, *z0.shape).mul_(control.dt.sqrt()[..., None])
        on = gate(control.dt, size.hidden)
        return nn.solve(field, z0, control, gate=on, noise=noise, engine=engine)[-1]

    # Rounding would add a tiny last step, which makes torchsde far slower.
    dt = (1 + 1e-9) / size.steps
    ends = torch.tensor([0, 1], dtype=torch.float64)

    def new_motion() -> torchsde.BrownianInterval:
        return torchsde.BrownianInterval(0, 1, z0.shape, torch.float32, dt=dt)

    def theirs(motion: torchsde.BrownianInterval) -> torch.Tensor:
        return torchsde.sdeint(sde, z0, ends, motion, "euler", dt=dt)[-1]

    motion = new_motion()
    noise = torch.stack([motion(n * dt, min(n * dt + dt, 1)) for n in range(size.steps)])
    ungated = nn.solve(field, z0, control, noise=noise, engine="fused")[-1]
    torch.testing.assert_close(ungated, theirs(motion), atol=1e-3, rtol=1e-3)
    return trained({"torchsde": lambda: theirs(new_motion()), **on_both_engines(ours)})


def cde_contenders(size: Workload, with_jax: bool = False) -> Sides:
    """A CDE in torchcde and on both engines. No peer has a gate, so that is a further side."""
    times, values = random_walks(size)
    z0 = torch.randn(size.batch, size.hidden)
    field = nn.CDEField(size.channels, size.hidden, width=size.width, depth=2)
    control = nn.discretize(nn.interpolate(times, values)).to("cpu", torch.float32)
    gate = nn.RenewalGate(p=0.2, m=10)

    def ours(engine: str) -> torch.Tensor:
        return nn.solve(field, z0, control, engine=engine)[-1]

    def gated() -> torch.Tensor:
        return nn.solve(field, z0, control, gate=gate(control.dt, size.hidden))[-1]

    knots = torch.cat([times[..., None], values], dim=2)
    their_field = TorchcdeField(field)
    theirs = partial(final_state, torchcde.LinearInterpolation(knots), their_field, z0)
    # Without perturb, torchcde's Euler reads the slope of the interval before each knot.
    ungated = ours("fused")
    torch.testing.assert_close(ungated, theirs(perturb=True), atol=1e-3, rtol=1e-3)
    sides = trained({"torchcde": theirs, "gated": gated, **on_both_engines(ours)})
    if not with_jax:
        return sides
    from timing import jax_peers

    return {**jax_peers.contenders(their_field, z0, knots, ungated), **sides}


def recurrent_contenders(kind: Any, size: Workload) -> Sides:
    """A GRU-ODE or an ODE-RNN on both engines."""
    field = kind(size.hidden, inputs=size.channels)
    z0 = torch.randn(size.batch, size.hidden)
    control = nn.discretize(nn.interpolate(*random_walks(size)), lags=[], driver=field.driver)
    control = control.to("cpu", torch.float32)
    gate = nn.RenewalGate(p=0.2, m=10)

    def ours(engine: str) -> torch.Tensor:
        return nn.solve(field, z0, control, gate=gate(control.dt, size.hidden), engine=engine)[-1]

    return trained(on_both_engines(ours))


def matrix_flops(size: Workload) -> int:
    """Those of a CDE's products. The backward pass has two for each of the forward pass."""
    weights = size.width * (size.hidden + size.width + size.hidden * size.channels)
    return 3 * 2 * weights * size.batch * size.steps


def against_peers(workloads: list[str], rounds: int) -> None:
    square = torch.randn(_SGEMM_SIZE, _SGEMM_SIZE)
    products = {"mm": lambda: square @ square, "dot": lambda: np.dot(square, square)}
    peers = ["torchcde", "diffrax", "checkpoints", "scan", "torch", "gated"]

    def rows() -> Iterator[list[Any]]:
        for name in workloads:
            size = WORKLOADS[name]
            time = median_seconds({**cde_contenders(size, with_jax=True), **products}, rounds, 3)
            sgemm = 2 * _SGEMM_SIZE**3 / min(time[x] for x in products)
            share = {x: f"{matrix_flops(size) / time[x] / sgemm:.0%}" for x in time}
            cells = [f"{time[x] / time['fused']:.2f} x ({share[x]})" for x in peers]
            yield [name, f"{1e3 * time['fused']:.1f} ms ({share['fused']})", *cells, sgemm / 1e9]

    columns = ["torchcde", "diffrax", "diffrax, all checkpoints", "`jax.lax.scan`", "torch engine"]
    print_table(["CDE", "Fused engine", *columns, "Fused, with NRSDE", "sgemm, GFLOPS"], rows())


def other_families(workloads: list[str], rounds: int) -> None:
    families = {
        "LNSDE": sde_contenders,
        "GRU-ODE": partial(recurrent_contenders, nn.GRUODEField),
        "ODE-RNN": partial(recurrent_contenders, nn.ODERNNField),
    }

    def rows() -> Iterator[list[Any]]:
        for family, contenders in families.items():
            for name in workloads:
                time = median_seconds(contenders(WORKLOADS[name]), rounds, 2)
                ours = time["fused"]
                ratios = [time[x] / ours if x in time else "" for x in ("torch", "torchsde")]
                yield [f"{family}, {name}", 1e3 * ours, *ratios]

    print_table(["Model", "Fused, ms", "torch engine / fused", "torchsde / fused"], rows())
