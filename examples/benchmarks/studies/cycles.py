"""Cycles whose phase wanders, beside the linear models that suit them."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from sk_nrsde import LatentSDEForecaster
from sk_nrsde.metrics import crps
from studies.harness import Row, Study, grid
from studies.tables import summary

DRAWS = 2000
HORIZON = 12
PERIOD = 20
DAMPING = 0.97
ERROR = 1.0
TRAINED = 1000
TESTED = 1000


def sunspots(first: int, last: int) -> tuple[np.ndarray, int, Any]:
    """The yearly numbers up to `last`, how many come before `first`, and AR(9) fitted to those."""
    from statsmodels.api import datasets, tsa

    y = datasets.sunspots.load_pandas().data.set_index("YEAR").loc[:last, "SUNACTIVITY"]
    known = int((y.index < first).sum())
    y = y.to_numpy()
    return y, known, tsa.ARIMA(y[:known], order=(9, 0, 0)).fit().apply(y)


def rotation(rng: np.random.Generator) -> tuple[np.ndarray, int, Any]:
    """A damped rotation with unit noise, seen with errors, and its exact Kalman filter."""
    from statsmodels.api import tsa

    form = {"irregular": True, "cycle": True, "stochastic_cycle": True, "damped_cycle": True}
    truth = [ERROR**2, 1, 2 * np.pi / PERIOD, DAMPING]
    state = 0j
    y = []
    for shock in rng.normal(size=(100 + TRAINED + TESTED, 2)) @ [1, 1j]:
        state = DAMPING * np.exp(2j * np.pi / PERIOD) * state + shock
        y.append(state.real + rng.normal(0, ERROR))
    y = np.array(y[100:])
    return y, TRAINED, tsa.UnobservedComponents(y, **form).filter(truth)


def pendulum(rng: np.random.Generator) -> tuple[np.ndarray, int, Any]:
    """Likewise, but the noise pushes the velocity alone: an AR(2), whose deviation is about 9."""
    from statsmodels.api import tsa

    weights = np.array([2 * DAMPING * np.cos(2 * np.pi / PERIOD), -(DAMPING**2)])
    error = 2 * ERROR
    y = lfilter([1], [1, *-weights], rng.normal(size=100 + TRAINED + TESTED))[100:]
    y += rng.normal(0, error, len(y))
    exact = tsa.SARIMAX(y, order=(2, 0, 0), measurement_error=True)
    return y, TRAINED, exact.filter([*weights, error**2, 1])


OSCILLATORS = {"Rotation": rotation, "Pendulum": pendulum}


def score(_: Path, name: str, seed: int, first: int = 1921, last: int = 2008, **params: Any) -> Row:
    """The next `HORIZON` values from origins throughout the test period, without refitting."""
    rng = np.random.default_rng(seed)
    y, known, linear = sunspots(first, last) if name == "Sunspots" else OSCILLATORS[name](rng)
    origins = np.arange(known, len(y) - HORIZON + 1, 1 + (len(y) - known) // 250)
    truth = y[origins[:, None] + np.arange(HORIZON)]
    laws = [linear.get_prediction(int(x), int(x) + HORIZON - 1, dynamic=True) for x in origins]
    means, deviations = np.array([(x.predicted_mean, x.se_mean) for x in laws]).swapaxes(0, 1)
    theirs = crps(truth, rng.normal(means, deviations, (DRAWS, *truth.shape)))
    fitted = LatentSDEForecaster(random_state=seed, **params).fit([y[None, :known]])
    paths = fitted.sample_paths(HORIZON, DRAWS, [y[None, :x] for x in origins])
    ours = crps(truth, paths[:, :, 0])
    return {"CRPS: linear model": theirs, "CRPS: ours": ours, "Ratio": ours / theirs}


def report(runs: pd.DataFrame) -> str:
    return summary(runs, "name", ["CRPS: linear model", "CRPS: ours", "Ratio"])


STUDIES = {"cycles": Study(score, lambda _: grid(name=["Sunspots", *OSCILLATORS]), report, seeds=3)}
