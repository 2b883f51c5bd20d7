"""The forecasters on simulated processes, whose laws are known."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import signal, stats

from sk_nrsde.datasets import make_process
from studies.generators import PATHS, labelled, likeness, make, split
from studies.harness import Row, Study, grid, named
from studies.sources import interpolated
from studies.tables import markdown, summary

OBSERVED = ["Neural SDE", "Neural SDE + ITD"]
VARIANTS = [f"{OBSERVED[1]}, three branches", f"{OBSERVED[1]}, fresh masks"]
# The sensors, their error, and the rate of jumps.
SENSORS = [(1, 0.005, 5), (1, 0.02, 5), (2, 0.005, 5), (1, 0.01, 10)]


def observed(_: Path, model: str, name: str, seed: int, **params: Any) -> Row:
    train, test = split(name, seed)
    fitted = make(model, seed, **params).fit(train)
    nats = fitted.score_samples(test).mean() / (test.shape[2] - 1)
    return {"Nats": nats, **likeness(test, fitted.sample(PATHS))}


def report_observed(runs: pd.DataFrame) -> str:
    labels = runs.assign(case="`" + runs["name"] + "`: " + runs["model"])
    return summary(labels, "case", ["Nats", "Path MMD", "Increment MMD", "Excess kurtosis"])


def true_nats(y: np.ndarray, error: float, rate: float) -> np.ndarray:
    """Each series' log-likelihood given its first values, by a filter on a grid."""
    grid = np.linspace(-4, 3, 2**13)
    width = grid[1] - grid[0]
    steps = np.diff(np.log(make_process("jump", 20_000, jump_rate=rate, random_state=0))).ravel()
    kernel = np.histogram(steps, (np.arange(-1200, 1202) - 0.5) * width)[0] / len(steps)
    belief = np.ones((len(y), len(grid)))
    total = np.zeros(len(y))
    for k in range(y.shape[2]):
        for values, earlier in zip(y[:, :, k].T, ~np.isnan(y[:, :, :k]).all(2).T, strict=True):
            seen = ~np.isnan(values)
            belief /= belief.sum(1, keepdims=True)
            belief[seen] *= stats.norm.pdf(values[seen, None], grid, error)
            total += np.log(belief.sum(1)) * earlier
        belief = signal.fftconvolve(belief, kernel[None], "same", axes=1).clip(min=1e-300)
    return total


def latent(_: Path, sensors: int, error: float, rate: int, seed: int, **params: Any) -> Row:
    """The logarithm of the jump process, whose diffusion step is 0.02, seen by noisy sensors."""
    rng = np.random.default_rng(seed)
    state = np.log(make_process("jump", 2 * PATHS, jump_rate=rate, random_state=rng))
    full = state + rng.normal(0, error, (len(state), sensors, state.shape[2]))
    train, test = np.split(np.where(rng.random(full.shape) < 0.4, np.nan, full), 2)
    truth = full[PATHS:]
    entries = (~np.isnan(test)).sum() - sensors * PATHS
    plain, itd = (make(x, seed, **params).fit(train) for x in ("Modes", "Modes + ITD"))
    paths = itd.sample_paths([1, 10], 400, labelled(test[..., :80]))
    low, high = np.quantile(paths, [0.05, 0.95], axis=0)
    covered = ((low <= truth[..., [80, 89]]) & (truth[..., [80, 89]] <= high)).mean((0, 1))
    ours, lines = ((x - truth)[np.isnan(test)] for x in (itd.impute(test), interpolated(test)))
    return {
        "Nats: true model": true_nats(test, error, rate).sum() / entries,
        "ITD": itd.score_samples(test).sum() / entries,
        "`itd=False`": plain.score_samples(test).sum() / entries,
        "Imputation RMSE, over that of lines": np.linalg.norm(ours) / np.linalg.norm(lines),
        "Cover of 90% at 1 step": covered[0],
        "At 10": covered[1],
    }


def report_latent(runs: pd.DataFrame) -> str:
    means = runs.groupby(["sensors", "error", "rate"], sort=False).mean().iloc[:, -6:]
    labels = [", ".join(map(str, case)) for case in means.index]
    return markdown(means.set_axis(labels), "Sensors, error, jump rate")


def kalman(_: Path, seed: int, **params: Any) -> list[Row]:
    """``x[k] = 0.9 x[k - 1] + N(0, 0.25)``, seen with errors of variance 0.09."""
    rng = np.random.default_rng(seed)
    lags = np.abs(np.subtract.outer(*[np.arange(60)] * 2))
    covariance = 0.25 / (1 - 0.9**2) * 0.9**lags + 0.09 * (lags == 0)
    law = stats.multivariate_normal(cov=covariance)
    train, test = (law.rvs(n, random_state=rng)[:, None] for n in (PATHS, PATHS // 5))
    exact = law.logpdf(test[:, 0]) - stats.norm.logpdf(test[:, 0, 0], scale=covariance[0, 0] ** 0.5)
    nats = {"The Kalman filter": exact}
    for model in ("Modes + ITD", "Modes", "Latent SDE + ITD", "Latent SDE, Girsanov"):
        nats[model] = make(model, seed, **params).fit(train).score_samples(test)
    return named({model: {"Nats": x.mean() / 59} for model, x in nats.items()})


_OBSERVED = grid(name=["jump"], model=OBSERVED + VARIANTS) + grid(name=["ou"], model=OBSERVED)
_LATENT = [dict(zip(["sensors", "error", "rate"], case, strict=True)) for case in SENSORS]
STUDIES = {
    "observed": Study(observed, lambda _: _OBSERVED, report_observed, seeds=1),
    "latent": Study(latent, lambda _: _LATENT, report_latent, seeds=1),
    "kalman": Study(kalman, lambda _: [{}], lambda runs: summary(runs, "model", ["Nats"]), seeds=1),
}
