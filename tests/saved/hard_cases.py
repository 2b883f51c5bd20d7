"""Models whose answers depend on much that a file does not hold.

Each is trained until its weights matter, on data that reach a part which the small cases do not.
The data come from formulas, and like the questions they never change.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

import sk_nrsde

SETTINGS = {"hidden_size": 4, "width": 6, "max_epochs": 40, "random_state": 0, "device": "cpu"}


class Case(NamedTuple):
    estimator: str
    options: dict
    inputs: Callable  # the arguments of fit
    ask: Callable  # the answers, from the model and those arguments

    def fitted(self, **params):
        cls = getattr(sk_nrsde, self.estimator)
        return cls(**SETTINGS | self.options | params).fit(*self.inputs())

    def answers(self, model):
        return np.concatenate([np.ravel(x) for x in self.ask(model, *self.inputs())])


def uniform(*shape, stream=0):
    """Numbers in (0, 1), from integer arithmetic that is the same everywhere."""
    k = np.arange(np.prod(shape), dtype=np.int64) + 1009 * stream + 17
    return (((k * k % 1_000_003) * (k + 7919) % 1_000_003 + 0.5) / 1_000_003).reshape(shape)


def normal(*shape, stream=0):
    return ndtri(uniform(*shape, stream=stream))


def heavy(*shape, stream=0):
    return normal(*shape, stream=stream) / uniform(*shape, stream=stream + 50) ** 0.7


def with_gaps(x, share, stream=9):
    return np.where(uniform(*x.shape, stream=stream) < share, np.nan, x)


def spiky_series():
    X = heavy(16, 2, 24) + 4 * (np.arange(16) % 2)[:, None, None] * np.sin(np.arange(24) / 3)
    return X**3, np.arange(16) % 2


def long_gappy_series():
    t, fast = np.arange(330), np.arange(12) % 2
    X = np.sin(t * (0.05 + 0.6 * fast[:, None, None]) + 6 * uniform(12, 2, 1))
    return with_gaps(X + 0.3 * normal(12, 2, 330, stream=1), 0.4), fast


def shapes_that_start_late():
    """One shape on a lattice, of which some series have lost up to 21 first rows."""
    t, label = np.arange(90), np.arange(16) % 2
    X = np.sin(t / 4) + t / 30 + 0.05 * label[:, None] * np.cos(t) + 0.01 * normal(16, 90)
    X = with_gaps(X, 0.1)
    X[t < 3 * np.maximum(np.arange(16) - 8, 0)[:, None]] = np.nan
    return X[:, None], label


def ward_table():
    bed = np.arange(140) // 7
    minutes = pd.to_timedelta((900 * uniform(140)).round().cumsum(), unit="min")
    table = pd.DataFrame({"bed": bed, "at": pd.Timestamp("2024-03-29", tz="UTC") + minutes})
    return table.assign(
        pulse=with_gaps(70 + 9 * (bed % 2) + 5 * normal(140, stream=1), 0.2),
        lactate=with_gaps(np.exp(heavy(140, stream=2) / 3), 0.6, stream=3),
        age=with_gaps(20 + 70 * uniform(20, stream=4), 0.2, stream=5)[bed],
        unit=np.array(["cardiac", "medical", "surgical"])[bed % 3],
    )


def ward_frame():
    return sk_nrsde.from_long(ward_table(), "bed", "at", static=["age", "unit"])


def ward_records():
    return ward_frame(), np.arange(20) % 3 + 2.0 * (np.arange(20) % 2)


def jumpy_paths():
    """Enough series for a model to read their age."""
    walks = heavy(18, 2, 30).cumsum(axis=2) + 0.3 * normal(18, 2, 30, stream=1)
    return (with_gaps(walks + walks[:, :1], 0.3),)


def unlike_scales():
    """In logarithms, with volatilities a hundredfold apart. One series hardly moves."""
    volatility = np.geomspace(0.003, 0.3, 8)[:, None, None]
    levels = 10.0 ** (np.arange(8) % 4)[:, None, None]
    paths = levels * np.exp(volatility * heavy(8, 1, 40).clip(-6, 6).cumsum(axis=2))
    paths[0] = 70.1 + 1e-7 * (np.arange(40) % 2)
    return (paths,)


def promotions():
    days = pd.date_range("2024-01-01", periods=96)
    X = pd.DataFrame({"offer": 1.0 * (uniform(96) < 0.2), "heat": normal(96, stream=1)}, days)
    sales = 60 + 15 * X["offer"] + 2 * X["heat"] + 6 * (days.dayofweek > 4) + heavy(96, stream=2)
    return pd.Series(with_gaps(sales.to_numpy(), 0.1), days, name="sales")[:90], X


def probabilities(model, X, _):
    return [model.predict_proba(X)]


def numbers(model, X, _):
    return [model.predict(X)]


def of_paths(model, paths):
    quantiles = model.predict_quantiles(paths[:4], alpha=[0.05, 0.999])
    return [model.predict(paths[:8]), quantiles, model.impute(paths[:2])]


def of_sales(model, y, X):
    return [model.predict_quantiles([1, 6], X, alpha=[0.1, 0.9]), model.impute(y, X)]


def filled(model, paths):
    return [model.transform(paths[:3])]


SHORT = {"horizon": 3, "window": 16, "n_mc": 300}
CASES = {
    "heavy-tailed-series": Case("NeuralCDEClassifier", {"lr": 0.03}, spiky_series, probabilities),
    "long-gappy-series": Case("NeuralODEClassifier", {}, long_gappy_series, probabilities),
    "late-shapes": Case("NeuralCDEClassifier", {}, shapes_that_start_late, probabilities),
    "static-covariates": Case("NeuralSDERegressor", {"lr": 0.03}, ward_records, numbers),
    "heavy-tailed-paths": Case("LatentSDEForecaster", SHORT, jumpy_paths, of_paths),
    "own-scales": Case("LatentSDEForecaster", SHORT | {"itd": False}, unlike_scales, of_paths),
    "own-scales-observed": Case(
        "NeuralSDEForecaster", SHORT | {"itd": False}, unlike_scales, of_paths
    ),
    "own-scales-ode": Case("LatentODEForecaster", SHORT | {"horizon": 14}, unlike_scales, of_paths),
    "exogenous": Case("LatentSDEForecaster", SHORT | {"itd": False, "sp": 7}, promotions, of_sales),
    "exogenous-gan": Case(
        "GANSDEForecaster", SHORT | {"itd": False, "max_epochs": 10}, promotions, of_sales
    ),
    "gappy-paths": Case("LatentSDEImputer", {"itd": False, "window": 16}, jumpy_paths, filled),
}
PICKLED = ("static-covariates", "own-scales", "exogenous", "gappy-paths")
