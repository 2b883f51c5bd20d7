import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from sk_nrsde.nn import CDEField, RenewalGate, discretize, interpolate, solve
from sk_nrsde.nn.models import SeriesModel, Settings
from sk_nrsde.nn.readouts import merge_readouts, read_out
from sk_nrsde.nn.regularizers import RenewalDropout


@pytest.fixture
def control():
    path = interpolate(torch.linspace(0, 1, 9).expand(2, -1), torch.randn(2, 9, 1))
    return discretize(path, lags=[0.1])


def new_model(**options):
    return SeriesModel(
        CDEField(2, 4, inputs=3), 2, 3, Settings(regularizer=RenewalDropout(0.4, 2), **options)
    )


def test_pooling_is_the_last_state_the_time_mean_and_the_maximum():
    path = torch.tensor([[0.0, 7], [4, 7], [1, 7], [1, 7]])[..., None]
    dt = torch.tensor([[0.1, 0], [0.3, 0], [0, 0]])
    torch.testing.assert_close(read_out(path, dt, "pool"), torch.tensor([[1, 1.75, 4], [7, 7, 7]]))
    assert read_out(path, dt, "last").tolist() == [[1], [7]]


@pytest.mark.parametrize("depth", [0, 2])
def test_only_a_head_without_layers_reads_the_mean_as_the_mean_of_the_solves(control, depth):
    model = new_model(head_depth=depth).eval()
    assert len(model.head.layers) == depth
    assert model(control).allclose(model.each_solve(control).mean(1), atol=1e-7) == (depth == 0)


@pytest.mark.parametrize("readout", ["pool", "last"])
def test_the_readouts_of_blocks_merge_to_that_of_the_path(readout):
    dt = torch.rand(7, 3) * (torch.arange(7)[:, None] < torch.tensor([7, 2, 0]))
    path = torch.cat([torch.randn(1, 3, 4), torch.randn(7, 3, 4) * dt[..., None]]).cumsum(0)
    parts = [
        (slice(n, n + 3), read_out(path[n : n + 4], dt[n : n + 3], readout)) for n in (0, 3, 6)
    ]
    torch.testing.assert_close(merge_readouts(parts, dt, readout), read_out(path, dt, readout))


def test_evaluation_converges_to_the_head_of_the_mean_gated_state(control):
    model = new_model(readout="last", n_mc=4000).eval().requires_grad_(False)
    z0 = model.initial(control.x0)
    gates = (RenewalGate(0.4, 2)(control.dt, 4) for _ in range(1000))
    finals = torch.stack([solve(model.field, z0, control, gate=gate)[-1] for gate in gates])
    head = torch.nn.Sequential(model.head.norm, model.head.linear)
    corrected, ungated = head(finals.mean(0)), head(solve(model.field, z0, control)[-1])
    standard_error = head(finals.flatten(0, 1)).view(1000, 2, 3).std(0) / 1000**0.5
    assert ((model(control) - corrected).abs() < 4 * standard_error).all()
    assert ((ungated - corrected).abs() > 8 * standard_error).any()

    model.settings = replace(model.settings, n_mc=0)
    torch.testing.assert_close(model(control), ungated)


def test_training_draws_a_fresh_gate_and_evaluation_does_not(control):
    model = new_model()
    assert not torch.equal(model(control), model(control))
    model.eval()
    assert torch.equal(model(control), model(control))


@pytest.mark.parametrize("engine", ["torch", "fused"])
def test_every_parameter_gets_a_gradient(control, engine):
    model = new_model(engine=engine)
    (model(control) * torch.randn(2, 3)).sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())


@pytest.mark.parametrize("training", [True, False])
def test_a_solve_stays_on_its_device_and_never_reads_from_it(control, training):
    # A meta tensor has no values to read, and refuses to mix with CPU tensors.
    model = new_model().to("meta").train(training)
    model(control.to("meta", torch.float32)).sum().backward()
    assert model.engine.name == "torch"
    assert all(parameter.grad.is_meta for parameter in model.parameters())


def test_the_torch_layer_loads_without_the_estimators():
    code = "import sys, sk_nrsde.nn; print(*{'sklearn', 'sktime', 'pandas'} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", code], text=True).strip()
