"""SDE solves against geometric Brownian motion, and against torchsde."""

import gc
import weakref

import numpy as np
import pytest
import torch
import torchsde

from sk_nrsde.nn import (
    GeneralSDEField,
    ODEField,
    RenewalGate,
    SDEField,
    discretize,
    interpolate,
    solve,
)
from sk_nrsde.nn.sde_fields import KINDS

MU, SIGMA = 0.9, 0.7
STEPPER = [
    (name, engine) for name in ("euler", "midpoint", "heun", "rk4") for engine in ("fused", "torch")
]
TORCHSDE = [
    (name, "torchsde")
    for name in ("euler", "midpoint", "heun", "milstein", "srk", "reversible_heun")
]


def clock(steps, batch, solver, span=1.0):
    """Equal steps over [0, span], with time as the field's input."""
    times = torch.tensor([0.0, span], dtype=torch.float64).expand(batch, -1)
    path = interpolate(times, times.new_zeros(batch, 2, 0))
    return discretize(path, solver, step_size=span / steps, lags=[], driver="time")


def geometric_brownian_motion():
    field = SDEField(1, "gsde", inputs=1, width=1, depth=1).double().requires_grad_(False)
    for layer, value in ((field.output, MU), (field.sigma[2], SIGMA)):
        layer.weight.zero_()
        layer.bias.fill_(np.arctanh(value))
    return field


def final_state(solver, engine, noise, area):
    control = clock(*noise.shape[:2], solver)
    z0 = noise.new_ones(noise.shape[1:])
    return solve(geometric_brownian_motion(), z0, control, noise=noise, area=area, engine=engine)[
        -1
    ]


def slope(steps, errors):
    return -np.polyfit(np.log(steps), np.log(errors), 1)[0]


@pytest.mark.parametrize(("solver", "engine"), STEPPER + TORCHSDE)
def test_strong_order_against_the_exact_ito_solution(solver, engine):
    counts, errors = [16, 32, 64, 128], []
    for steps in counts:
        noise, area = torch.randn(2, steps, 2000, 1, dtype=torch.float64) / steps**0.5
        exact = torch.exp(MU - SIGMA**2 / 2 + SIGMA * noise.sum(0))
        error = final_state(solver, engine, noise, area / 12**0.5) - exact
        errors.append(error.abs().mean().item())
    order = 0.5 if engine != "torchsde" or solver == "euler" else 1.5 if solver == "srk" else 1.0
    assert slope(counts, errors) == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize(("solver", "engine"), STEPPER + TORCHSDE[:-1])
def test_weak_order_against_the_exact_second_moment(solver, engine):
    # Steps are independent factors, so quadrature over one step gives the moment without sampling.
    nodes, weights = map(torch.from_numpy, np.polynomial.hermite_e.hermegauss(12))
    pairs, weights = (
        torch.cartesian_prod(nodes, nodes),
        weights.outer(weights).flatten() / 2 / np.pi,
    )
    counts, errors = [512, 1024, 2048], []
    for steps in counts:
        noise, area = pairs.T[:, None, :, None] / steps**0.5
        control = clock(1, len(pairs), solver, span=1 / steps)
        draws = {"noise": noise, "area": area / 12**0.5, "engine": engine}
        factor = solve(geometric_brownian_motion(), torch.ones_like(noise[0]), control, **draws)[-1]
        errors.append(abs((weights @ factor**2).item() ** steps - np.exp(2 * MU + SIGMA**2)))
    # torchsde states 1.5 for its SRK, whose error here has terms of the orders 1.5 and 2.
    lowest, highest = (1.5, 2) if solver == "srk" else (0.95, 1.05)
    assert lowest < slope(counts, errors) < highest


class ForTorchsde:
    sde_type = "ito"

    def __init__(self, field, lead):
        self.field, self.noise_type, self.lead = field, field.noise_type, lead

    def f(self, t, y):
        return self.field(y, (t + self.lead).expand(len(y), 1), y.new_ones(len(y), 1))

    def g(self, t, y):
        return self.field.diffusion(y, (t + self.lead).expand(len(y), 1), t.expand(len(y)))


def new_field(kind, inputs=1):
    sizes = {"width": 8, "inputs": inputs}
    return (
        GeneralSDEField(3, 2, **sizes) if kind == "general" else SDEField(3, kind, **sizes)
    ).double()


@pytest.mark.parametrize(
    ("kind", "solver", "engine"),
    [
        *(
            (kind, "euler", x)
            for kind in [*KINDS, "general"]
            for x in ("fused", "torch", "torchsde")
        ),
        *((kind, solver, "auto") for kind in KINDS for solver in ("milstein", "srk")),
    ],
)
def test_values_and_gradients_agree_with_torchsde_on_one_brownian_path(kind, solver, engine):
    field, z0 = new_field(kind), torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    ts = torch.linspace(0, 1, 9, dtype=torch.float64)
    bm = torchsde.BrownianInterval(
        0, 1, (4, field.noise_size), ts.dtype, entropy=0, levy_area_approximation="space-time"
    )
    # A method of one stage reads u at the end of its step.
    sde = ForTorchsde(field, lead=0 if solver == "srk" else 1 / 8)
    theirs = torchsde.sdeint(sde, z0, ts, bm, solver, dt=1 / 8)

    noise, integral = map(
        torch.stack, zip(*(bm(t, t + 1 / 8, return_U=True) for t in ts[:-1]), strict=True)
    )
    draws = {"noise": noise, "area": 8 * integral - noise / 2}
    ours = solve(field, z0, clock(8, 4, solver), **draws, engine=engine)
    torch.testing.assert_close(ours, theirs, atol=1e-12, rtol=1e-10)
    weights, inputs = torch.randn_like(ours), [z0, *field.parameters()]
    gradients = [torch.autograd.grad(path, inputs, weights) for path in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-11, rtol=1e-9)


@pytest.mark.repeats
@pytest.mark.parametrize("kind", ["lnsde", "general"])
@pytest.mark.parametrize(("solver", "engine"), [("rk4", "fused"), *TORCHSDE[1:]])
def test_every_solver_converges_to_one_gated_sde(kind, solver, engine):
    field, steps = new_field(kind).requires_grad_(False), 256
    z0 = torch.randn(40, 3, dtype=torch.float64)
    if kind == "general":
        if solver in ("milstein", "srk"):
            with pytest.raises(ValueError, match=f"'{solver}' needs commutative noise"):
                solve(field, z0, clock(2, 40, solver))
            return
        field.output.weight[3:] *= 40  # Noise that depends strongly on the state.
    else:
        field.sigma[2].bias.fill_(1)
    noise, area = torch.randn(2, steps, 40, field.noise_size, dtype=torch.float64) / steps**0.5
    draws = {"noise": noise, "gate": RenewalGate(0.4, 2)(clock(steps, 40, "euler").dt, 3)}
    found = solve(field, z0, clock(steps, 40, solver), **draws, area=area / 12**0.5, engine=engine)
    expected = solve(field, z0, clock(steps, 40, "euler"), **draws)
    # The same noise, read in the Stratonovich sense, shows how large a wrong answer would be.
    field.sde_type = "stratonovich"
    other = solve(field, z0, clock(steps, 40, "heun"), **draws, engine="torchsde")
    assert (found - expected)[-1].abs().mean() < 0.35 * (other - expected)[-1].abs().mean()


@pytest.mark.parametrize(("solver", "engine"), STEPPER + TORCHSDE)
def test_the_gate_and_padding_freeze_drift_and_noise_alike(solver, engine):
    times = torch.rand(4, 12, dtype=torch.float64).cumsum(1) / 6
    path = interpolate(times, torch.randn(4, 12, 1).double(), torch.tensor([12, 12, 5, 1]))
    control = discretize(path, solver, lags=[], driver="time")
    gate = RenewalGate(0.4, 3)(control.dt, 3)
    noise, area = torch.randn(2, 11, 4, 3) * control.dt.sqrt()[..., None]
    draws = {"gate": gate, "noise": noise, "area": area, "engine": engine}
    states = solve(new_field("lnsde", inputs=2), torch.randn(4, 3).double(), control, **draws)
    assert torch.equal(states.diff(dim=0) != 0, gate.bool() & (control.dt > 0)[..., None])


@pytest.mark.repeats
@pytest.mark.parametrize(("solver", "engine"), STEPPER + TORCHSDE)
def test_without_noise_only_the_drift_is_solved(solver, engine):
    control = clock(200, 1, solver)
    final = solve(geometric_brownian_motion(), control.x0 + 1, control, engine=engine)[-1]
    assert final.item() == pytest.approx(np.exp(MU), rel=0.003)


def test_torchsde_lets_go_of_the_draws_without_the_garbage_collector():
    noise = torch.randn(3, 4, 3, dtype=torch.float64)
    alive = weakref.ref(noise)
    gc.disable()
    try:
        solve(new_field("lnsde"), noise[0], clock(3, 4, "milstein"), noise=noise)
        del noise
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("field", "solver", "options", "message"),
    [
        (ODEField, "euler", {"noise": torch.ones(2, 4, 3)}, "noise needs a field with a diffusion"),
        (ODEField, "euler", {"engine": "torchsde"}, "ODEField has no noise"),
        (ODEField, "milstein", {}, "ODEField has no noise"),
        (SDEField, "euler", {"noise": torch.ones(2, 4, 1)}, r"noise must be \(2, 4, 3\)"),
        (SDEField, "srk", {"noise": torch.ones(2, 4, 3)}, "needs area"),
        (SDEField, "rk4", {"engine": "torchsde"}, "not 'rk4'"),
        (SDEField, "srk", {"engine": "fused"}, "only torchsde has solver='srk'"),
        (SDEField, "srk", {"engine": "torch"}, "only torchsde has solver='srk'"),
    ],
)
def test_an_impossible_solve_is_refused(field, solver, options, message):
    with pytest.raises(ValueError, match=message):
        solve(
            field(3, inputs=1).double(), torch.ones(4, 3).double(), clock(2, 4, solver), **options
        )
