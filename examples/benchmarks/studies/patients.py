"""Forecasts of intensive-care records, from PhysioNet 2012."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sk_nrsde.metrics import crps
from studies import sources
from studies.generators import labelled, make
from studies.harness import Row, Study, grid
from studies.tables import summary

FADING_MEAN = "Fading mean"
LAST_VALUE = "Last value"
STRUCTURAL = "Modes + ITD"
DEFAULT = "Default + ITD"
KEPT = {FADING_MEAN: 0.9, LAST_VALUE: 0.0}
DRAWS = 200


def fading_mean(X: np.ndarray, kept: float) -> np.ndarray:
    """Each value counts `kept` times as much as the next. A channel without values gets 0."""
    seen = ~np.isnan(X)
    later = seen.sum(2, keepdims=True) - seen.cumsum(2)
    weights = seen * kept**later
    return np.nansum(weights * X, 2, keepdims=True) / weights.sum(2, keepdims=True).clip(min=1e-9)


def standardized(X: np.ndarray, train: np.ndarray) -> np.ndarray:
    mean, std = (f(train, axis=(0, 2))[:, None] for f in (np.nanmean, np.nanstd))
    return (X - mean) / np.where(std > 0, std, 1)


def predicted(fitted: Any, past: np.ndarray, hours: int) -> np.ndarray:
    """`predict` for the hours after `past`. Its own horizon counts from each last value."""
    late = (~np.isnan(past)).any(1)[:, ::-1].argmax(1)
    means = fitted.set_params(horizon=int(hours + late.max()), n_mc=DRAWS).predict(past)
    return np.take_along_axis(means, late[:, None, None] + np.arange(hours), axis=2)


def second_day(
    folder: Path, model: str, variables: int, seed: int, part: str = "a", **params: Any
) -> Row:
    """The second day of every fifth patient, from the first."""
    X = sources.vital_signs(folder, variables, part)
    tested = np.arange(len(X)) % 5 == 0
    # The records hold errors of entry, and a few would decide every squared error.
    X = X.clip(*np.nanpercentile(X[~tested], [0.1, 99.9], axis=(0, 2))[..., None])
    X = standardized(X, X[~tested])
    past, truth = np.split(X[tested], 2, axis=2)
    if model in KEPT:
        return {"MSE": np.nanmean((fading_mean(past, KEPT[model]) - truth) ** 2)}
    fitted = make(model, seed, **params).fit(X[~tested])
    seen = ~np.isnan(truth)
    paths = np.hstack(
        [fitted.sample_paths(24, DRAWS, labelled(x)) for x in np.array_split(past, 2)]
    )
    low, high = np.quantile(paths[:, seen], [0.05, 0.95], axis=0)
    # A series' first value of each channel has no density in `score_samples`.
    scored = seen.sum((1, 2)) - (seen.any(2) & np.isnan(past).all(2)).sum(1)
    nats = fitted.score_samples(X[tested]) - fitted.score_samples(past)
    return {
        "MSE": np.nanmean((predicted(fitted, past, 24) - truth) ** 2),
        "CRPS": crps(truth, paths),
        "Cover of 90%": np.mean((low <= truth[seen]) & (truth[seen] <= high)),
        "Nats": nats.sum() / scored.sum(),
        "Nats, median patient": np.median(nats[scored > 0] / scored[scored > 0]),
        "Fit, s": fitted.fit_time_ / 1000,
    }


def report_second_day(runs: pd.DataFrame) -> str:
    scores = ["MSE", "CRPS", "Cover of 90%", "Nats", "Nats, median patient", "Fit, s"]
    return summary(runs, "model", scores)


def next_rows(folder: Path, model: str, seed: int, scored: str = "test", **params: Any) -> Row:
    """GraFITi's protocol: the first three rows after 36 hours, of 15% of the patients."""
    X = sources.all_stays(folder)
    order = np.random.default_rng(seed).permutation(len(X))
    train, validation, test = np.split(order, [int(0.7 * len(X)), int(0.85 * len(X))])
    X = standardized(X, X[train])
    X[np.abs(X) > 5] = np.nan
    past, future = np.split(X[test if scored == "test" else validation], [36], axis=2)
    rows = (~np.isnan(future)).any(1, keepdims=True).cumsum(2)
    truth = np.where(rows <= 3, future, np.nan)
    if model in KEPT:
        return {"MSE": np.nanmean((fading_mean(past, KEPT[model]) - truth) ** 2)}
    fitted = make(model, seed, **params).fit(X[train])
    errors = predicted(fitted, past, truth.shape[2]) - truth
    return {"MSE": np.nanmean(errors**2), "Fit, s": fitted.fit_time_ / 1000}


_SECOND_DAY = grid(variables=[36], model=[*KEPT, "Modes", STRUCTURAL, DEFAULT])
STUDIES = {
    "physionet": Study(second_day, lambda _: _SECOND_DAY, report_second_day, seeds=1),
    "grafiti": Study(
        next_rows,
        lambda _: grid(model=[*KEPT, STRUCTURAL, DEFAULT]),
        lambda runs: summary(runs, "model", ["MSE", "Fit, s"]),
        seeds=1,
    ),
}
