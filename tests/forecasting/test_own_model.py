"""A model that implements the interface gets all else from the pipeline."""

import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import lognorm, norm

from sk_nrsde._files.records import record
from sk_nrsde._forecasting.forecaster import Forecaster
from sk_nrsde._training.batches import DrawnDataset
from sk_nrsde._training.rules import Budget


@record("random walk of the tests")
@dataclass(frozen=True)
class StepSize:
    deviation: float
    periods = ((),)

    def choices(self, labels):
        return {}


class Drift(torch.nn.Module):
    engine_name = "torch"
    has_prior = True

    def __init__(self):
        super().__init__()
        self.drift = torch.nn.Parameter(torch.zeros(()))

    def forward(self, steps, generator=None):
        return (steps - self.drift).square().mean()


class Steps:
    context = 20
    budget = Budget(updates=60, epochs=1)

    def __init__(self, grid):
        self.plan = {}
        self.values = grid.y
        self.varies = np.array([True])
        self.stretches = np.stack([grid.bounds[:-1], grid.bounds[1:] - 1])
        self._steps = torch.tensor(grid.increments[0].of(grid.y), dtype=torch.float32)

    def check_size(self, network):
        pass

    def dataset(self, stretches, device, rng):
        return DrawnDataset(lambda _: self._steps, 1, device)


@dataclass(frozen=True)
class Walks:
    drift: float
    deviation: float
    seed: int

    def forecast(self, history, nodes, n_samples, rng, shocks, is_joint):
        dt = np.diff(history.grid.t[nodes])
        rng = rng or np.random.default_rng(self.seed)
        steps = rng.normal(self.drift * dt, self.deviation * dt**0.5, (n_samples, *dt.shape))
        yield (history.grid.y[nodes[:, 0]] + steps.cumsum(axis=2))[:, :, None]

    def log_likelihood(self, history, rng):
        steps = history.grid.increments[0]
        densities = norm.logpdf(steps.of(history.grid.y[:, 0]), self.drift, self.deviation)
        scored = np.zeros(history.grid.y.shape, dtype=bool)
        scored[steps.after] = True
        return np.bincount(steps.series, densities), scored


class RandomWalk:
    overridable = ()
    has_count_laws = False
    reads_past_covariates = False
    longest_step = np.inf

    needs_the_loop = False

    @property
    def net_options(self):
        return {}

    def measure(self, history, periods, overrides):
        return StepSize(float(history.grid.increments[0].of(history.grid.y).std()))

    def problem(self, history, measured):
        return Steps(history.grid)

    def network(self, measured, plan, generator):
        return Drift()

    def inference(self, network, measured, context, seed):
        return Walks(network.drift.item(), measured.deviation, seed)


@dataclass(kw_only=True, repr=False, eq=False)
class RandomWalkForecaster(Forecaster):
    _model_of = staticmethod(lambda parameters: RandomWalk())


@pytest.fixture
def prices(rng):
    days = pd.date_range("2024-01-01", periods=200)
    return pd.Series(np.exp(rng.normal(0.02, 0.1, 200).cumsum()), days)


def test_a_walk_in_logarithms_gives_lognormal_quantiles_and_likelihood(prices):
    forecaster = RandomWalkForecaster(n_mc=20_000, random_state=0, device="cpu").fit(prices)
    steps = np.diff(np.log(prices))
    in_four_days = lognorm(2 * steps.std(), scale=prices.iloc[-1] * np.exp(4 * steps.mean()))
    found = forecaster.predict_quantiles([4], alpha=[0.1, 0.9])
    assert found.index[0] == pd.Timestamp("2024-07-22")
    np.testing.assert_allclose(found.iloc[0], in_four_days.ppf([0.1, 0.9]), rtol=0.015)

    next_day = lognorm(steps.std(), scale=prices.to_numpy()[:-1] * np.exp(steps.mean()))
    expected = next_day.logpdf(prices.to_numpy()[1:]).sum()
    assert forecaster.score_samples(prices).item() == pytest.approx(expected, abs=0.1)


def test_bounds_and_counts_hold_also_after_a_pickle(rng):
    y = pd.Series(rng.integers(0, 6, 50))
    settings = {"bounds": (0, 5), "distribution": "count", "random_state": 0, "device": "cpu"}
    forecaster = RandomWalkForecaster(max_epochs=2, **settings).fit(y)
    paths = forecaster.sample_paths([1, 30], 500)
    assert set(np.unique(paths)) == set(range(6))
    restored = pickle.loads(pickle.dumps(forecaster))
    np.testing.assert_array_equal(restored.sample_paths([1, 30], 500), paths)
