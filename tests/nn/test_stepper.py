from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
import torchcde
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline

from sk_nrsde.nn import CDEField, RenewalGate, discretize, interpolate, solve
from sk_nrsde.nn.solvers import SOLVERS

TIMES = torch.linspace(0, 1, 5, dtype=torch.float64)
ENGINES = ["torch", "fused"]


@pytest.fixture
def values():
    return torch.randn(3, 5, 2, dtype=torch.float64).cumsum(1) / 2


def control_of(values, method="linear", solver="euler", **options):
    path = interpolate(TIMES.expand(len(values), -1), values, method=method)
    return discretize(path, solver, **options)


@pytest.mark.parametrize(
    ("solver", "order"), [("euler", 1), ("midpoint", 2), ("heun", 2), ("rk4", 4)]
)
def test_error_falls_with_the_order_of_the_solver(values, solver, order):
    def field(z, u, dx):
        return (z.flip(1) + u[:, 1:]).sin() * dx[:, 1:] - z * dx[:, :1]

    spline = CubicSpline(TIMES.numpy(), values[0].numpy(), bc_type="natural")

    def derivative(t, z):
        return np.sin(z[::-1] + spline(t)) * spline(t, 1) - z

    exact = [1, -0.5]
    # From knot to knot: across one, scipy's error estimate can miss by more than RK4's error.
    for span in pairwise(TIMES.tolist()):
        exact = solve_ivp(derivative, span, exact, "DOP853", rtol=1e-13, atol=1e-13).y[:, -1]
    sizes, errors = 2.0 ** -np.arange(6, 10), []
    for size in sizes:
        control = control_of(values[:1], "cubic", solver, step_size=size, lags=[])
        final = solve(field, TIMES.new_tensor([[1, -0.5]]), control)[-1, 0]
        errors.append(np.linalg.norm(final.numpy() - exact))
    assert np.polyfit(np.log(sizes), np.log(errors), 1)[0] == pytest.approx(order, abs=0.15)
    assert SOLVERS[solver].order == order


TORCHCDE_PATHS = {
    "linear": (torchcde.linear_interpolation_coeffs, torchcde.LinearInterpolation),
    "hermite": (
        torchcde.hermite_cubic_coefficients_with_backward_differences,
        torchcde.CubicSpline,
    ),
    "cubic": (torchcde.natural_cubic_coeffs, torchcde.CubicSpline),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("method", "solver"),
    [*(("linear", solver) for solver in SOLVERS), ("hermite", "rk4"), ("cubic", "rk4")],
)
def test_values_and_gradients_agree_with_torchcde(values, method, solver, engine):
    field = CDEField(3, 4, width=7).double()
    z0 = torch.randn(3, 4, dtype=torch.float64)
    inputs = [z0.requires_grad_(), values.requires_grad_(), *field.parameters()]
    control = control_of(values, method, solver, step_size=1 / 8)
    ours = solve(field, z0, control, engine=engine)[::2]

    coefficients, path = TORCHCDE_PATHS[method]
    with_time = torch.cat([TIMES[:, None].expand(3, -1, 1), values], dim=2)
    theirs = torchcde.cdeint(
        path(coefficients(with_time, TIMES), TIMES),
        lambda t, z: field.matrix(z, None).mT,
        z0,
        TIMES,
        adjoint=False,
        method={"heun": "heun2"}.get(solver, solver),
        # Without perturb, a step that starts on a knot reads the slope before the knot.
        options={"step_size": 1 / 8, "perturb": True},
    ).transpose(0, 1)

    torch.testing.assert_close(ours, theirs, atol=1e-12, rtol=1e-10)
    weights = torch.randn_like(ours)
    gradients = [torch.autograd.grad(path, inputs, weights) for path in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-12, rtol=1e-10)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_unit_moves_exactly_when_it_is_on(values, solver, engine):
    control = control_of(values, solver=solver, step_size=0.05)
    gate = RenewalGate(0.4, 3)(control.dt, 6)
    z0 = torch.randn(3, 6, dtype=torch.float64)
    path = solve(CDEField(3, 6).double(), z0, control, gate=gate, engine=engine)
    assert 0.2 < gate.mean() < 0.9
    assert torch.equal(path.diff(dim=0) != 0, gate.bool())


def test_an_off_unit_is_frozen_within_the_stages_too(values):
    seen = []

    def field(z, u, dx):
        seen.append(z)
        return dx[:, :1].expand_as(z)

    gate = TIMES.new_tensor([1, 0]).expand(4, 3, 2)
    solve(field, TIMES.new_zeros(3, 2), control_of(values, solver="rk4"), gate=gate)
    moving, frozen = torch.stack(seen).unbind(-1)
    np.testing.assert_allclose(moving[:4, 0], [0, 1 / 12, 2 / 12, 3 / 12])
    assert not frozen.any()


def test_mismatched_shapes_are_refused(values):
    field, z0, control = CDEField(3, 4).double(), TIMES.new_zeros(3, 4), control_of(values)
    with pytest.raises(ValueError, match="one 'rk4' solve"):
        solve(field, z0, replace(control, solver="rk4"))
    with pytest.raises(ValueError, match=r"z0 must be \(3, hidden\)"):
        solve(field, z0[:2], control)
    with pytest.raises(ValueError, match=r"gate must be \(4, 3, 4\)"):
        solve(field, z0, control, gate=torch.ones(4, 3, 1))
    with pytest.raises(ValueError, match=r"\(4, 5, 0\); got \(4, 3, 0\)"):
        solve(CDEField(5, 4).double(), z0, control)


def test_a_subclass_of_the_field_is_never_fused(values):
    class Still(CDEField):
        def forward(self, z, u, dx):
            return 0 * z

    arguments = Still(3, 4).double(), TIMES.new_ones(3, 4), control_of(values)
    assert (solve(*arguments) == 1).all()
    with pytest.raises(ValueError, match="no kernel for a Still"):
        solve(*arguments, engine="fused")


def test_the_adjoint_recomputes_under_the_autocast_of_the_forward_pass():
    field, z0, gradients = CDEField(3, 8), torch.randn(16, 8, requires_grad=True), []
    control = discretize(
        interpolate(torch.arange(30.0).expand(16, -1) / 30, torch.randn(16, 30, 2))
    )
    for adjoint in (False, True):
        with torch.autocast("cpu", torch.bfloat16):
            path = solve(field, z0, control, engine="torch", adjoint=adjoint)
        gradients += torch.autograd.grad(path[-1].square().sum(), z0)
    assert (gradients[1] - gradients[0]).norm() < 1e-5 * gradients[0].norm()
