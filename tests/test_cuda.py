"""These run wherever CUDA is present."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
import torch

import sk_nrsde
from sk_nrsde import ITDSampler, LatentSDEImputer, NeuralDEImageClassifier
from sk_nrsde._training import batches
from sk_nrsde._training.net import Net
from tests.saved import cases, hard_cases, rich_cases

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"),
    pytest.mark.filterwarnings("error:.*the Triton kernel"),
]


@pytest.mark.parametrize("device", ["auto", "cuda", "cuda:0"])
def test_training_on_cuda_learns_and_spares_the_global_generator(small, waves, device):
    before = torch.cuda.get_rng_state()
    classifier = small(device=device, max_epochs=60, early_stopping=True).fit(*waves(n=64))
    assert classifier.engine_ == ("triton" if find_spec("triton") else "torch")
    assert all(parameter.is_cuda for parameter in classifier.net_.module_.parameters())
    assert classifier.score(*waves(seed=1)) > 0.9
    assert torch.equal(torch.cuda.get_rng_state(), before)


def assert_same_on_the_cpu(classifier, X):
    on_cuda = classifier.predict_proba(X)
    classifier.net_.module_.cpu()
    classifier.net_.device = "cpu"
    np.testing.assert_allclose(classifier.predict_proba(X), on_cuda, atol=1e-5)


@pytest.mark.parametrize("adjoint", [False, True])
def test_one_model_predicts_the_same_on_both_devices(small, family, waves, adjoint):
    X, y = waves()
    assert_same_on_the_cpu(small(family, device="cuda", adjoint=adjoint).fit(X, y), X)


@pytest.mark.parametrize("solver", ["milstein", "srk", "reversible_heun"])
def test_torchsde_on_cuda(small, waves, solver):
    X, y = waves()
    assert_same_on_the_cpu(small("lnsde", device="cuda", solver=solver).fit(X, y), X)


def test_the_memory_on_cuda(whole, messy):
    assert_same_on_the_cpu(whole(device="cuda").fit(*messy), messy[0])


def test_images_on_cuda(rng):
    X, y = rng.random((16, 8, 8)), np.arange(16) % 2
    classifier = NeuralDEImageClassifier(device="cuda", noise="additive", flip=True, max_epochs=2)
    assert_same_on_the_cpu(classifier.fit(X, y), X)


@pytest.mark.parametrize("p", [0, 0.2])
def test_a_forecaster_gives_the_same_on_both_devices(quick, kind, rng, p):
    paths = rng.normal(size=(20, 2, 30)).cumsum(axis=2)
    paths[rng.random(paths.shape) < 0.2] = np.nan
    forecaster = quick(kind, device="cuda", p=p).fit(paths)
    assert np.isfinite(forecaster.sample(2)).all()
    assert np.isfinite(forecaster.score_samples(paths)).all()
    on_cuda = forecaster.predict(paths), forecaster.impute(paths)
    forecaster.net_.module_.cpu()
    np.testing.assert_allclose(forecaster.predict(paths), on_cuda[0], atol=1e-2)
    np.testing.assert_allclose(forecaster.impute(paths), on_cuda[1], atol=1e-4)


def test_the_imputer_and_the_sampler_on_cuda(rng):
    X = rng.normal(size=(200, 10))
    assert np.isfinite(ITDSampler(device="cuda", max_epochs=2).fit(X).sample(5)).all()
    X[:, 4] = np.nan
    assert np.isfinite(LatentSDEImputer(device="cuda", max_epochs=2).fit_transform(X)).all()


@pytest.mark.parametrize("name", [x for x in sk_nrsde.__all__ if x[0].isupper()])
@pytest.mark.parametrize(("saved_on", "loaded_on"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_model_saved_on_one_device_loads_on_the_other(name, saved_on, loaded_on, tmp_path):
    model = cases.fitted(name, device=saved_on)
    sk_nrsde.save(model, tmp_path / "model")
    moved = sk_nrsde.load(tmp_path / "model", device=loaded_on)
    places = (
        moved.net_.module_.parameters()
        if hasattr(moved, "net_")
        else [torch.empty(0, device=moved._device)]
    )
    assert {x.device.type for x in places} == {loaded_on}
    np.testing.assert_allclose(cases.answers(moved), cases.answers(model), rtol=1e-3, atol=1e-3)


HARD_CASES = hard_cases.CASES | rich_cases.CASES


@pytest.mark.repeats("labels-per-time", "survival", "regressors")
@pytest.mark.parametrize("name", HARD_CASES)
def test_every_method_runs_on_cuda_and_repeats_its_answers(name):
    case = HARD_CASES[name]
    model = case.fitted(device="cuda", preprocessing=None)
    np.testing.assert_allclose(case.answers(model), case.answers(model), rtol=1e-4, atol=1e-5)


@pytest.fixture
def unstaged(small):
    """A model with a channel stage is not replayed, and sums its readings in no fixed order."""
    return partial(small, field_input="lags")


def test_graph_replay_trains_the_same_model(unstaged, waves):
    X, y = waves(n=64)
    usual, replayed = (
        unstaged(device="cuda", dropout=None, cuda_graph=on).fit(X, y) for on in (False, True)
    )
    np.testing.assert_allclose(replayed.predict_proba(X), usual.predict_proba(X), atol=1e-3)


def test_graph_replay_learns_with_gates_and_noise(unstaged, family, waves):
    classifier = unstaged(family, device="cuda", cuda_graph=True, max_epochs=60).fit(*waves(n=64))
    assert classifier.score(*waves(seed=1)) > 0.9


def test_each_replay_draws_a_new_gate(unstaged, waves):
    X, y = waves()
    settings = {"device": "cuda", "cuda_graph": True, "lr": 1e-12, "max_epochs": 12}
    gated, plain = (
        unstaged(dropout=dropout, augment=False, **settings).fit(X, y).history_[4:, "train_loss"]
        for dropout in ("nrsde", None)
    )
    assert np.ptp(plain) < 1e-5
    assert np.ptp(gated) > 1e-4


def test_graph_replay_takes_batches_in_groups_between_its_captures(small, rng, monkeypatch):
    monkeypatch.setattr(batches, "_ROWS_A_SOLVE_ON_A_GPU", 100)
    X, y = [rng.normal(size=n) for n in [90, *rng.integers(5, 12, 39)]], np.arange(40) % 2
    usual, replayed = (
        small(device="cuda", dropout=None, cuda_graph=on, batch_size=8, max_epochs=8).fit(X, y)
        for on in (False, True)
    )
    np.testing.assert_allclose(replayed.predict_proba(X), usual.predict_proba(X), atol=1e-3)


def test_threads_record_their_graphs_side_by_side(unstaged, waves):
    X, y = waves(n=64)

    def probabilities(_):
        return unstaged(device="cuda", cuda_graph=True).fit(X, y).predict_proba(X)

    with ThreadPoolExecutor(4) as threads:
        for found in threads.map(probabilities, range(4)):
            np.testing.assert_allclose(found, probabilities(0), atol=1e-3)


@pytest.mark.parametrize("family", ["cde", "ode", "gru-ode"])
def test_the_same_seed_gives_the_same_model(unstaged, messy, family):
    fits = [unstaged(family, device="cuda").fit(*messy).predict_proba(messy[0]) for _ in range(2)]
    np.testing.assert_array_equal(*fits)


def test_no_update_waits_for_the_device(small, quick, waves, monkeypatch):
    run, is_warm = Net.run_single_epoch, []

    def strictly(batches):
        torch.cuda.set_sync_debug_mode("error" if is_warm else "default")
        try:
            yield from batches
        finally:
            torch.cuda.set_sync_debug_mode("default")
        is_warm.append(True)

    monkeypatch.setattr(
        Net, "run_single_epoch", lambda net, x, **k: x and run(net, strictly(x), **k)
    )
    X, y = waves(n=64)
    for estimator, data in (small(device="cuda"), (X, y)), (quick(device="cuda"), (X,)):
        is_warm.clear()
        assert len(estimator.fit(*data).history_) == len(is_warm) > 1


def test_a_training_step_does_not_wait_for_the_device(small, family, waves):
    X, y = waves()
    classifier = small(family, device="cuda", max_epochs=1).fit(X, y)
    [(_, control)] = classifier._encoder.chunks(classifier._predictor("predict").read(X))
    control = control.to("cuda", torch.float32)
    torch.cuda.set_sync_debug_mode("error")
    try:
        classifier.net_.module_.train()(control).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(x.grad.isfinite().all() for x in classifier.net_.module_.parameters())
