"""The generative models with their weights set by hand, against closed forms and simulation."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

from sk_nrsde._forecasting.paper_models.dynamics import PriorField
from sk_nrsde._forecasting.paper_models.generative_model import Blueprint, Statistics
from sk_nrsde._forecasting.paper_models.girsanov import GirsanovModel
from sk_nrsde._forecasting.paper_models.latent_ode import ODEModel
from sk_nrsde._forecasting.paper_models.sde import SDEModel
from sk_nrsde._forecasting.paper_models.window import Window
from sk_nrsde._kernels.cpu.prior_solve import MOST_LOG_SCALE
from sk_nrsde.nn import ITDNoise, RenewalGate
from sk_nrsde.nn._draws import FreshDraws

DRAWS = FreshDraws(None)
COVARIANCE, ERROR, DRIFT = np.array([[1, 0.5], [0.5, 1]]), 0.1, np.array([0.2, -0.1])


def blueprint(channels=2, gate=None):
    arrays = COVARIANCE[:channels, :channels], np.full(channels, ERROR), DRIFT[:channels]
    arrays += np.zeros(channels), np.zeros((2, channels))
    statistics = Statistics(*(torch.tensor(x, dtype=torch.float32) for x in arrays))
    return Blueprint(statistics, 0, 4, 8, 1, gate, 0.0, None)


def as_random_walk(model):
    for parameter in model.dynamics.network[-1].parameters():
        parameter.detach().zero_()
    if model.log_error is not None:
        model.log_error.data = MOST_LOG_SCALE * (model.log_error / MOST_LOG_SCALE).atanh()
    return model.double().eval().requires_grad_(False)


def window_of(y, dt):
    y, dt = torch.tensor(y, dtype=torch.float64)[:, None], torch.tensor(dt).double()[:, None]
    return Window(dt, y.nan_to_num(), ~y.isnan(), torch.zeros_like(y[1:]), torch.zeros_like(y[0]))


def exact(y, dt, latent):
    """The density of the later values, from their dense covariance under a very wide start."""
    t, error = np.append(0, np.cumsum(dt)), ERROR if latent else 0
    steps = COVARIANCE - 2 * error * np.eye(2)
    covariance = np.kron(np.minimum.outer(t, t), steps) + np.kron(
        np.ones((len(t),) * 2), 1e6 * np.eye(2)
    )
    covariance += error * np.eye(len(covariance))
    x, seen = (y - t[:, None] * DRIFT).ravel(), ~np.isnan(y)
    total, firsts = (
        stats.multivariate_normal.logpdf(x[at], cov=covariance[at][:, at])
        for at in (seen.ravel(), (seen & (seen.cumsum(0) == 1)).ravel())
    )
    return total - firsts


def log_likelihood(model, window, copies):
    return float((model.log_weights(window, copies, DRAWS).logsumexp(1) - math.log(copies)).sum())


@pytest.fixture
def gappy(rng):
    y = rng.normal(size=(9, 2)).cumsum(0)
    y -= y[0]
    y[3], y[5, 0], y[0, 1] = np.nan, np.nan, np.nan
    return y, rng.uniform(0.3, 1, 8)


@pytest.mark.parametrize("latent", [False, True])
def test_every_weight_of_a_gaussian_walk_is_its_exact_likelihood(gappy, latent):
    model = as_random_walk(SDEModel(blueprint(), None, latent))
    weights = model.log_weights(window_of(*gappy), 5, DRAWS)
    assert weights.numpy() == pytest.approx(exact(*gappy, latent), abs=1e-3)


def test_complete_values_have_an_exact_likelihood_with_no_draws(rng):
    y, dt = np.vstack([[0, 0], rng.normal(size=(8, 2))]), rng.uniform(0.3, 1, 8)
    model, window = as_random_walk(SDEModel(blueprint(), None, False)), window_of(y, dt)
    assert model.is_exact(window)
    assert log_likelihood(model, window, 1) == pytest.approx(exact(y, dt, False), abs=1e-4)


def test_girsanovs_bound_lies_below_the_likelihood_and_its_weights_average_to_it():
    y, dt = np.full((9, 2), np.nan), np.full(8, 0.25)
    y[::4] = [[0, 0], [1, 0.5], [0.3, 1]]
    model, window = as_random_walk(GirsanovModel(blueprint())), window_of(y, dt)
    assert model.log_weights(window, 2000, DRAWS).mean() < exact(y, dt, True) - 0.05
    assert log_likelihood(model, window, 20_000) == pytest.approx(exact(y, dt, True), abs=0.05)


@pytest.mark.parametrize("case", ["jumps in a gap", "gated state", "gated memory", "ode"])
def test_importance_weights_agree_with_simulation(case):
    gate = RenewalGate(0.4, 1, 3.0) if "gated" in case else None
    if case == "ode":
        model = ODEModel(blueprint(1), "euler", "torch").double().eval().requires_grad_(False)
    else:
        model = SDEModel(blueprint(1, gate), ITDNoise(1), latent=case != "gated memory")
        model = model.double().eval().requires_grad_(False)
        model.noise.branches[0].output.weight *= 2
        model.dynamics.own += 0.2
        model.dynamics.memory.reach *= 100
        model.guide.output.weight.normal_(std=0.1)
        model.guide.output.bias += torch.tensor([0, 0.3, 0])
    window = window_of([[0], [np.nan], [np.nan], [0.7]], [1, 1, 1])
    ends = model.forecast(window_of([[0], [np.nan]], [0]), window, 100_000, DRAWS)[-1]
    simulated = ((ends - 0.7).abs() < 0.15).double().mean() / 0.3
    assert math.exp(log_likelihood(model, window, 30_000)) == pytest.approx(
        float(simulated), rel=0.06
    )


def test_the_stepper_follows_the_law_that_the_likelihood_scores():
    dynamics = SDEModel(blueprint(), None, False).double().dynamics.requires_grad_(False)
    dynamics.own.normal_(std=0.05)
    field, memory = PriorField(dynamics), dynamics.memory
    dt, noise = torch.rand(150, 3).double(), torch.randn(150, 3, 2).double()
    u, gate = torch.zeros_like(noise), (torch.rand(150, 3, 2 + memory.size) > 0.3).double()
    w = field.solve(torch.zeros_like(u[0]), memory.start(3), dt, u, gate, noise)
    drift, log_scale = field.coefficients(w[:-1], memory.along(w, dt, u, gate[..., 2:])[:-1], u)
    expected = gate[..., :2] * (drift * dt[..., None] + log_scale.exp() * noise)
    torch.testing.assert_close(w.diff(dim=0), expected)
