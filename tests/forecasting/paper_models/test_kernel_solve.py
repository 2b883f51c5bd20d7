"""The forecasters' kernel against their torch loop, and their placement on a device."""

import numpy as np
import pytest
import torch

from sk_nrsde._forecasting.paper_models.dynamics import Dynamics, PriorField
from sk_nrsde._forecasting.paper_models.generative_model import Blueprint, Statistics
from sk_nrsde._forecasting.paper_models.girsanov import _PosteriorField
from sk_nrsde._forecasting.paper_models.residuals import Residuals
from sk_nrsde._forecasting.structural.predictive_law import OriginBatch
from tests.device_trace import Trace


@pytest.mark.parametrize("steered", [False, True])
@pytest.mark.parametrize(
    ("channels", "covariates", "depth", "gated"), [(1, 0, 1, False), (3, 2, 2, True)]
)
def test_the_kernel_equals_the_loop(monkeypatch, channels, covariates, depth, gated, steered):
    ones = torch.ones(channels)
    covariance = torch.eye(channels) + 0.3
    statistics = Statistics(covariance, ones, 0.1 * ones, 0.3 * ones, torch.stack([-ones, ones]))
    blueprint = Blueprint(statistics, covariates, 5, 7, depth, None, 0.0, None)
    dynamics, inputs = Dynamics(blueprint, covariance).double(), channels + covariates
    for parameter in dynamics.parameters():
        parameter.detach().add_(0.15 * torch.randn_like(parameter))

    def drawn(*shape):
        return torch.randn(*shape, dtype=torch.float64, requires_grad=True)

    dt = 1.5 * torch.rand(12, 6, dtype=torch.float64)
    dt[8:, 0] = 0
    w, u, noise = drawn(6, channels), drawn(12, 6, inputs + 2 * channels), drawn(12, 6, channels)
    noise.detach()[3, 1] = 200  # Far enough for the sums to be cut off.
    gate = (torch.rand(12, 6, channels + dynamics.memory.size) > 0.3).double() if gated else None
    weights, leaves = torch.randn(13, 6, channels), [w, u, noise, *dynamics.parameters()]

    def results():
        field = _PosteriorField(dynamics, inputs) if steered else PriorField(dynamics)
        read, shocks = u if steered else u[..., :inputs], noise * dt.sqrt()[..., None]
        path = field.solve(w, dynamics.memory.start(6), dt, read, gate, shocks)
        return path, *torch.autograd.grad((path * weights).sum(), leaves, materialize_grads=True)

    fused = results()
    monkeypatch.setattr(PriorField, "_runs_in_kernel", lambda *_: False)
    torch.testing.assert_close(fused, results())


def test_the_structural_model_trains_on_its_device_without_waiting_for_it(quick, rng):
    batches = []
    forecaster = quick(p=0.2, max_epochs=1, warm_start=True).fit(
        paths := rng.normal(size=(4, 2, 9))
    )
    with torch.nn.modules.module.register_module_forward_pre_hook(lambda _, x: batches.append(x)):
        model = forecaster.fit(paths).net_.module_.to("meta").train()
    examples = next(x[0] for x in batches if isinstance(x[0], OriginBatch))
    examples = OriginBatch(*(part._make(x.to("meta") for x in part) for part in examples))
    model(examples)  # Constants are copied once.
    with Trace().recording() as trace:
        model(examples).backward()
    assert trace.waits.total() == 0
    assert {x.grad.device.type for x in model.parameters() if x.grad is not None} == {"meta"}


@pytest.mark.repeats
@pytest.mark.parametrize("kind", ["channels", "girsanov", "observed", "gan", "latent-ode"])
def test_training_stays_on_its_device_and_no_step_waits_for_it(quick, kind, rng, monkeypatch):
    tracks, cut = [], Residuals.windows
    monkeypatch.setattr(Residuals, "windows", lambda *x: tracks.append(x[0]) or cut(*x))
    paths = rng.normal(size=(4, 2, 9)).cumsum(axis=2)
    model = quick(kind, p=0.2, max_epochs=1).fit(paths).net_.module_.to("meta").train()
    like, first, reads = next(model.parameters()).detach(), np.array([0, 1]), []
    for last in (first + 2, first + 5):
        window = cut(tracks[0], first, last, tracks[0].origins(first, last), like)
        with Trace().recording() as trace:
            model(window).backward()
        reads.append(trace.waits["_local_scalar_dense"])
    assert reads[0] == reads[1]
    assert {x.grad.device.type for x in model.parameters() if x.grad is not None} == {"meta"}
