import numpy as np
import pytest
import torch

from sk_nrsde.nn import discretize, interpolate
from sk_nrsde.nn._coarsening import coarsen
from sk_nrsde.nn.controls import DRIVERS, linear_control
from sk_nrsde.nn.paths import INTERPOLATIONS
from sk_nrsde.nn.solvers import SOLVERS

TIMES = torch.tensor([[0, 0.1, 0.4, 1], [0, 0.5, 0.6, 0.7]], dtype=torch.float64)
LENGTHS = torch.tensor([4, 2])


@pytest.fixture
def values():
    return torch.randn(2, 4, 3, dtype=torch.float64)


@pytest.mark.parametrize("step_size", [None, 0.07])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("method", INTERPOLATIONS)
def test_increments_add_up_to_the_change_of_the_series(values, method, solver, step_size):
    control = discretize(interpolate(TIMES, values, LENGTHS, method), solver, step_size=step_size)
    total = torch.einsum("kbsc,s->bc", control.dx, TIMES.new_tensor(SOLVERS[solver].b))
    torch.testing.assert_close(total[:, 0], TIMES.new_tensor([1, 0.5]))
    torch.testing.assert_close(total[:, 1:], values[[0, 1], LENGTHS - 1] - values[:, 0])
    padding = slice(control.n_steps[1], None)
    assert len(control.dt[padding])
    assert not control.dx[padding, 1].any()
    assert not control.dt[padding, 1].any()


def test_step_size_splits_each_interval_evenly(values):
    control = discretize(interpolate(TIMES, values, LENGTHS), step_size=0.2)
    expected = [[0.1, 0.15, 0.15, 0.2, 0.2, 0.2], [1 / 6, 1 / 6, 1 / 6, 0, 0, 0]]
    np.testing.assert_allclose(control.dt.T, expected)


def test_max_steps_limits_the_splitting_of_each_series_alone(values):
    control = discretize(interpolate(TIMES, values, LENGTHS), step_size=0.01, max_steps=60)
    assert control.n_steps.tolist() == [60, 50]
    np.testing.assert_allclose(control.dt.sum(0), [1, 0.5])


def test_the_smallest_step_size_still_stops_at_max_steps(values):
    control = discretize(interpolate(TIMES, values, LENGTHS), step_size=1e-300, max_steps=60)
    assert control.n_steps.tolist() == [60, 60]


def test_lags_are_measured_in_time():
    control = discretize(interpolate(TIMES[:1], 10 * TIMES[:1, :, None]), lags=[0.25])
    expected = [[0, 0, 0], [0.1, 1, 1], [0.4, 4, 2.5]]
    np.testing.assert_allclose(control.u[:, 0, 0], expected, atol=1e-5)


def test_later_values_do_not_change_the_earlier_steps_of_a_rectilinear_path(values):
    values[:, :2, 0] = torch.nan
    altered = values.clone()
    altered[:, 2:] += 1
    one, other = (
        discretize(interpolate(TIMES, x, method="rectilinear"), "rk4", lags=[0.1, 0.3])
        for x in (values, altered)
    )
    assert torch.equal(one.x0, other.x0)
    assert torch.equal(one.dx[:3], other.dx[:3])
    assert torch.equal(one.u[:3], other.u[:3])
    assert not torch.equal(one.dx[3], other.dx[3])


def test_coarsening_averages_runs_and_leaves_short_series_alone():
    nan = torch.nan
    times = torch.arange(6.0).expand(3, -1)
    values = torch.tensor([[9, 1, 2, 4, 6, 7], [9, 1, 3, nan, nan, nan], [1, 2, 3, nan, nan, nan]])
    times, values, lengths = coarsen(times, values[..., None], torch.tensor([6, 6, 3]), 2)
    assert lengths.tolist() == [3, 3, 3]
    assert times.tolist() == [[0, 2.5, 5], [0, 2.5, 5], [0, 1, 2]]
    np.testing.assert_allclose(values[..., 0], [[9, 2, 6], [9, 2, nan], [1, 2, 3]])


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("lags", [None, (), (0.3, 1.0, 7.5)])
@pytest.mark.parametrize("missing", [0, 0.3, 0.9])
def test_the_kernel_of_the_default_path_equals_discretize(rng, driver, lags, missing):
    times = rng.choice([0.1, 0.5, 1.0], (40, 12)).cumsum(axis=1)
    values, lengths = rng.normal(size=(40, 12, 3)), rng.integers(1, 13, 40)
    values[rng.random(values.shape) < missing] = np.nan
    path = interpolate(*map(torch.from_numpy, (times, values, lengths)))
    expected = discretize(path, lags=lags, driver=driver)
    found = linear_control(times, values, lengths, lags, driver)
    real = torch.arange(len(expected.dt))[:, None] < expected.n_steps
    expected.u[~real] = 0
    for name in ("x0", "dt", "dx", "u", "n_steps"):
        torch.testing.assert_close(
            getattr(found, name), getattr(expected, name), atol=1e-12, rtol=0
        )
