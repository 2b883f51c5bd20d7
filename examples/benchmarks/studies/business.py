"""Counts, regressors and anomalies, with the default forecaster."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import average_precision_score

from sk_nrsde import LatentSDEForecaster
from sk_nrsde.metrics import crps
from studies import sources
from studies.harness import Row, Study, grid
from studies.tables import markdown, paragraphs, summary

LEVELS = np.arange(1, 10) / 10
# The usual mean, the negative binomial's shape, the period and the length.
COUNTS = {
    "Poisson, weekly, intermittent": (0.5, None, 52, 260),
    "Poisson, daily": (3, None, 7, 365),
    "Poisson, monthly": (20, None, 12, 180),
    "Negative binomial, daily": (5, 2, 7, 365),
    "Negative binomial, monthly": (30, 5, 12, 180),
}
CLEAN = ["normal", "heavy tails", "multiplicative"]
REAL = ["Beijing temperature", "Beijing ozone"]
_SPIKES = 20
_SHIFTS = 6
_WINDOWS = (12, 24, 168)


def pinball(truth: np.ndarray, quantiles: np.ndarray) -> float:
    errors = truth[..., None] - quantiles
    return float(np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean())


def car_parts(folder: Path, model: str, seed: int, **params: Any) -> Row:
    """The weighted quantile loss of the last twelve months."""
    table = sources.car_parts(folder)
    past = table[:-12]
    truth = table[-12:].to_numpy().T
    started = time.perf_counter()
    mean = past.mean(axis=None)
    if model == "Quantiles of the last year":
        quantiles = np.quantile(past[-12:], LEVELS, axis=0, method="inverted_cdf").T[:, None]
        seconds = 0.0
        mean = past[-12:].mean(axis=None)
    else:
        own = {"distribution": "real"} if model.endswith("real") else {}
        fitted = LatentSDEForecaster(random_state=seed, **own, **params)
        fitted.fit(pd.concat(dict(past.items())).to_frame("sales"), fh=np.arange(1, 13))
        seconds = time.perf_counter() - started
        mean = fitted.predict().mean(axis=None)
        forecasts = fitted.predict_quantiles(alpha=list(LEVELS)).loc[past.columns]
        quantiles = forecasts.to_numpy().reshape(*truth.shape, -1)
    loss = 2 * pinball(truth, quantiles) / truth.mean()
    return {
        "Weighted quantile loss": loss,
        "Mean / true mean": mean / truth.mean(),
        "Fit, s": seconds,
    }


def counts(_: Path, name: str, seed: int, **params: Any) -> Row:
    """One series, two periods ahead. The losses are averaged over many futures."""
    (level, shape, period, length) = COUNTS[name]
    rng = np.random.default_rng(seed)
    means = level * np.exp(0.7 * np.sin(2 * np.pi * np.arange(length + 2 * period) / period))

    def law(mean: np.ndarray) -> Any:
        return stats.nbinom(shape, shape / (shape + mean)) if shape else stats.poisson(mean)

    past = pd.Series(law(means[:length]).rvs(random_state=rng))
    ahead = means[length:]
    futures = law(ahead).rvs((2000, len(ahead)), random_state=rng)
    fitted = LatentSDEForecaster(random_state=seed, **params).fit(past, fh=range(1, len(ahead) + 1))
    ours = pinball(futures, fitted.predict_quantiles(alpha=list(LEVELS)).to_numpy())
    return {
        "Loss / the true model's": ours / pinball(futures, law(ahead[:, None]).ppf(LEVELS)),
        "Mean / true mean": fitted.predict().mean() / ahead.mean(),
    }


def weather(folder: Path, use: str, station: str, seed: int, years: int = 3, **params: Any) -> Row:
    """PM2.5 for the next 24 hours, from the origins of the study `beijing`."""
    y = sources.air(folder, station)["PM2.5"]
    X = sources.weather(folder, station)
    known = len(y[: f"{2013 + years}-02"])
    rng = np.random.default_rng(seed)
    origins = range(known, min(known + 364 * 24, len(y) - 24), 25)
    past = list(X) if use == "Past covariates" else None

    def until(end: int) -> pd.DataFrame | None:
        return None if use == "None" else X.iloc[max(end - 4000, 0) * (end > known) : end]

    fitted = LatentSDEForecaster(random_state=seed, past_covariates=past, **params)
    fitted.fit(y.iloc[:known], until(known))
    paths = [
        fitted.sample_paths(
            24, 1000, y.iloc[max(end - 3500, 0) : end], until(end + 24 * (not past)), rng
        )
        for end in origins
    ]
    draws = np.concatenate(paths, axis=1)[:, :, 0]
    return {"CRPS": crps(np.array([y.iloc[end : end + 24] for end in origins]), draws)}


def clean_series(name: str, rng: np.random.Generator) -> pd.Series:
    steps = rng.standard_t(4, 5000) if name == "heavy tails" else rng.normal(size=5000)
    x = pd.Series(steps).ewm(alpha=0.4).mean() + np.sin(2 * np.pi * np.arange(5000) / 24)
    return 50 * np.exp(x) if name == "multiplicative" else x


def anomalies(folder: Path, name: str, seed: int, **params: Any) -> Row:
    """Fit on the first 40% of a series, and score the rest.

    A spike, or the start of a lasting shift, has 3 to 6 deviations of an hour's change.
    """
    rng = np.random.default_rng(seed)
    model = LatentSDEForecaster(random_state=seed, **params)
    if name in CLEAN:
        y = clean_series(name, rng)
        return {"Flagged at 1%": (model.fit(y[:2000]).anomaly_scores(y[2000:]) > 2).mean()}
    station = sources.station_names(folder)[0]
    table = sources.weather(folder, station).join(sources.air(folder, station))
    y = table["TEMP" if name.endswith("temperature") else "O3"][-5000:].copy()
    known = int(0.4 * len(y))
    model.fit(y[:known])
    places = rng.choice(known + np.flatnonzero(y[known:].notna()), _SPIKES + _SHIFTS, replace=False)
    sizes = y.diff().std() * rng.uniform(3, 6, len(places))
    for n, (place, size) in enumerate(zip(places, sizes, strict=True)):
        y.iloc[place : place + 1 if n < _SPIKES else None] += size
    scores = {"anomaly_scores": model.anomaly_scores(y[known:])}
    for window in _WINDOWS:
        before = y.shift().rolling(window, min_periods=4)
        z = ((y - before.mean()) / (before.std() + 1e-9)).abs()
        scores[f"z-score of {window} hours"] = z[known:]
    is_odd = np.isin(np.arange(known, len(y)), places)
    return {key: average_precision_score(is_odd, x.fillna(0)) for key, x in scores.items()}


def report_anomalies(runs: pd.DataFrame) -> str:
    clean, real = (runs[runs["name"].isin(x)].dropna(axis=1) for x in (CLEAN, REAL))
    columns = [x for x in real if "score" in x]
    return paragraphs(
        summary(clean, "name", ["Flagged at 1%"], 4), summary(real, "name", columns, 2)
    )


STUDIES = {
    "car-parts": Study(
        car_parts,
        lambda _: grid(model=["Default", "Default, as real", "Quantiles of the last year"]),
        lambda runs: summary(
            runs, "model", ["Weighted quantile loss", "Mean / true mean", "Fit, s"]
        ),
        seeds=2,
    ),
    "counts": Study(
        counts,
        lambda _: grid(name=COUNTS),
        lambda runs: summary(runs, "name", ["Loss / the true model's", "Mean / true mean"]),
        seeds=6,
    ),
    "weather": Study(
        weather,
        lambda x: grid(
            use=["None", "Known ahead", "Past covariates"], station=sources.station_names(x)
        ),
        lambda runs: markdown(runs.pivot_table("CRPS", "use", "station", sort=False), "Weather", 2),
        seeds=1,
    ),
    "anomalies": Study(anomalies, lambda _: grid(name=CLEAN + REAL), report_anomalies, seeds=3),
}
