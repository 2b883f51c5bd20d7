import functools
import gc
import os
import re
import runpy
import sys
from pathlib import Path

# sklearn skips its array API check without this, and scipy reads it on import.
os.environ["SCIPY_ARRAY_API"] = "1"
# Each worker has one core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pandas as pd
import pytest
import torch

import sk_nrsde
from sk_nrsde.nn.sde_fields import KINDS

# Triton reads this on import. With a GPU, the tests of its kernels run there.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_collection_finish():
    # Otherwise every full collection walks through all of torch and sktime.
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:  # All families share the example in their docstrings.
        if re.fullmatch(r"sk_nrsde\.(classification|regression)\.(?!NeuralCDE)\w+", item.name):
            item.add_marker("exhaustive")
        # sklearn repeats its longest fits on read-only data, which has a check of its own.
        if "_train(readonly_memmap=True" in item.name:
            item.add_marker("exhaustive")
    _mark_repeats([item for item in items if item.get_closest_marker("repeats")])


def _mark_repeats(items):
    """Leave to `exhaustive` the cases of a test that its `repeats` marker does not name."""
    first_cases = {}
    for item in items:
        first = first_cases.setdefault(item.function, item.callspec.id)
        if item.callspec.id not in (item.get_closest_marker("repeats").args or [first]):
            item.add_marker("exhaustive")


@pytest.fixture(autouse=True)
def _seeded_on_one_thread():
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a script of `examples`, and return what it prints."""
    monkeypatch.chdir(tmp_path)

    def script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(Path(__file__).parents[1] / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return script


FAMILIES = {
    "cde": ("NeuralCDE", {}),
    "ancde": ("ANCDE", {}),
    "ode": ("NeuralODE", {}),
    "gru-ode": ("GRUODE", {}),
    "ode-rnn": ("ODERNN", {}),
    **{kind: ("NeuralSDE", {"kind": kind}) for kind in [*KINDS, "general"]},
}
# These share their field with "lnsde", and `nn/test_fields.py` has each one's equation.
_REPEATS = ("lsde", "gsde", "additive", "multiplicative")


@pytest.fixture(
    params=[pytest.param(x, marks=[pytest.mark.exhaustive] * (x in _REPEATS)) for x in FAMILIES]
)
def family(request):
    """The name of each model family in turn, as `small` takes it."""
    return request.param


@pytest.fixture(scope="session")
def small():
    """Make a seeded estimator that trains in a moment. A memory would hide its network's faults."""

    def make(family="cde", task="Classifier", **params):
        prefix, own = FAMILIES[family]
        settings = {"hidden_size": 8, "width": 16, "max_epochs": 5, "random_state": 0}
        settings |= {"memory": False, "device": "cpu"}
        return getattr(sk_nrsde, prefix + task)(**{**settings, **own, **params})

    make.families = FAMILIES
    return make


@pytest.fixture(scope="session")
def whole(small):
    """Likewise, with the memory that the defaults have."""
    return functools.partial(small, memory=True)


FORECASTERS = {
    "latent": ("LatentSDEForecaster", {}),
    "neural": ("LatentSDEForecaster", {"latent_state": "neural"}),
    "channels": ("LatentSDEForecaster", {"latent_state": "channels"}),
    "girsanov": ("LatentSDEForecaster", {"itd": False, "objective": "girsanov"}),
    "observed": ("NeuralSDEForecaster", {}),
    "gan": ("GANSDEForecaster", {}),
    "latent-ode": ("LatentODEForecaster", {}),
}


@pytest.fixture(params=FORECASTERS)
def kind(request):
    """The name of each kind of forecaster in turn, as `quick` takes it."""
    return request.param


@pytest.fixture(scope="session")
def quick():
    """Make a seeded forecaster that is hardly trained, and so is close to a random walk."""

    def make(kind="latent", **params):
        name, own = FORECASTERS[kind]
        settings = {"max_epochs": 2, "window": 12, "batch_size": 16, "n_mc": 64, "random_state": 0}
        return getattr(sk_nrsde, name)(**{**settings, "device": "cpu", **own, **params})

    return make


@pytest.fixture(scope="session")
def messy(waves):
    """Frames with gaps, their own times and lengths, and spans from about 1 to about 50."""
    rng, (X, y) = np.random.default_rng(0), waves(length=40)
    X[..., 1:][rng.random(X[..., 1:].shape) < 0.2] = np.nan
    lengths = [1, 2, *rng.integers(3, 41, len(X) - 2)]
    return [
        pd.DataFrame(x.T[:n], index=np.sort(rng.random(n)) * rng.choice([1, 50]))
        for x, n in zip(X, lengths, strict=True)
    ], y


@pytest.fixture(scope="session")
def ward():
    """Make a clean wide table with gaps. The label shows in pulse; age and unit are static."""

    def make(n=16, seed=0):
        rng = np.random.default_rng(seed)
        bed = np.repeat(np.arange(n), rng.integers(2, 9, n))
        minutes = pd.Series(rng.integers(1, 900, len(bed))).groupby(bed).cumsum()
        return pd.DataFrame(
            {
                "bed": 5 * bed,
                "at": pd.Timestamp("2024-03-29") + pd.to_timedelta(minutes, unit="min"),
                "lactate": np.where(rng.random(len(bed)) < 0.5, np.nan, rng.random(len(bed))),
                "pulse": 70 + 20 * (bed % 2) + rng.integers(-9, 10, len(bed)),
                "age": rng.integers(20, 90, n)[bed],
                "unit": rng.choice(["cardiac", "medical", "surgical"], n)[bed],
                "died": bed % 2,
            }
        )

    return make


@pytest.fixture(scope="session")
def waves():
    """Make noisy (series, channels, time) waves, labelled by their frequency."""

    def make(n=24, channels=2, length=20, noise=0.1, seed=0):
        rng = np.random.default_rng(seed)
        fast = np.arange(n) % 2
        turns = (1 + 2 * fast)[:, None, None] * np.linspace(0, 1, length)
        X = np.sin(2 * np.pi * (turns + rng.random((n, channels, 1))))
        return X + noise * rng.normal(size=X.shape), np.array(["slow", "fast"])[fast]

    return make
