"""Five real tasks with covariates or nonlinear dynamics, and what each part of the default adds."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from memory import mebibytes

from sk_nrsde import LatentSDEForecaster
from studies.harness import Row, Study, grid
from studies.tables import markdown, paragraphs

LEVELS = np.arange(1, 10) / 10
BUDGET = "auto"
DEFAULT = "Both (the default)"
PARTS: dict[str, Row] = {
    "Structural": {"latent_state": "modes"},
    "Neural SDE": {"latent_state": "neural"},
    DEFAULT: {},
    "Both, itd=False": {"itd": False},
    "Both, NRSDE with p=0.2": {"p": 0.2},
}


def tasks(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "forecasting" / "tasks.csv", index_col="name")


def read(folder: Path, name: str) -> pd.DataFrame:
    table = pd.read_csv(folder / "forecasting" / f"{name}.csv.gz")
    if not pd.api.types.is_numeric_dtype(table["time"]):
        table["time"] = pd.to_datetime(table["time"])
    return table.set_index(["id", "time"]).sort_index()


def backtest(
    forecaster: LatentSDEForecaster, table: pd.DataFrame, origins: np.ndarray, horizon: int
) -> np.ndarray:
    """Fit before the first origin, and return (origins, series, horizon, levels) quantiles."""
    places = table.index.codes[1]
    covariates = table.columns.drop("y")

    def rows(first: int, end: int) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        part = table[(first <= places) & (places < end)]
        return part[["y"]], part[covariates] if len(covariates) else None

    forecaster.fit(*rows(0, origins[0]))
    found = []
    for before, origin in zip([origins[0], *origins], origins, strict=False):
        if origin > before:
            forecaster.update(*rows(before, origin))
        X = rows(origin, origin + horizon)[1]
        quantiles = forecaster.predict_quantiles(np.arange(horizon) + 1, X, LEVELS)
        found.append(quantiles.to_numpy().reshape(-1, horizon, len(LEVELS)))
    return np.stack(found)


def score(
    folder: Path, model: str, name: str, seed: int, validation: bool = False, **params: Any
) -> Row:
    """With `validation`, as many origins before the test's take their place."""
    task = tasks(folder).loc[name]
    horizon, season, count, step = task[["horizon", "season", "origins", "step"]].astype(int)
    table = read(folder, name)
    y = table["y"].unstack().to_numpy()
    origins = y.shape[1] - horizon - step * np.arange(count)[::-1]
    if validation:
        origins -= y.shape[1] - origins[0]
    forecaster = LatentSDEForecaster(random_state=seed, **PARTS[model] | params)
    quantiles = backtest(forecaster, table, origins, horizon)

    errors = np.stack([y[:, x : x + horizon] for x in origins])[..., None] - quantiles
    past = y[:, : origins[0]]
    scales = np.nanmean(np.abs(past[:, season:] - past[:, :-season]), axis=1, keepdims=True)
    losses = 2 * np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean(axis=3) / scales
    is_covered = (errors[..., 0] >= 0) & (errors[..., -1] <= 0)
    choices = forecaster.preprocessing_
    weights = choices.get("neural_weights", {}).get("y", {1: 0.0})
    return {
        "Loss": np.nanmean(losses),
        "Cover of 80%": is_covered[~np.isnan(losses)].mean(),
        "Held-out loss": choices.get("held_out_scores", {}).get("blend", np.nan),
        "Neural weight": np.mean(list(weights.values())),
        "Fit, s": forecaster.fit_time_ / 1000,
        "Chronos-2": task.get("chronos2_loss", np.nan),
    }


def report(runs: pd.DataFrame) -> str:
    losses = runs.pivot_table("Loss", "model", "name", sort=False)
    losses.loc["Chronos-2"] = runs.groupby("name")["Chronos-2"].first()
    blends = runs[runs["model"].str.startswith("Both")]
    held_out = blends.pivot_table("Held-out loss", "model", "name", sort=False)
    columns = ["Cover of 80%", "Neural weight", "Fit, s"]
    default = runs[runs["model"] == DEFAULT].groupby("name", sort=False)[columns].mean()
    return paragraphs(
        markdown(losses, "Scaled quantile loss"),
        markdown(default.T, "The default", 2),
        markdown(held_out, "Held-out loss, in fit"),
    )


def load_and_weather(series: int, hours: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Hourly loads that rise in cold and in heat."""
    rng = np.random.default_rng(seed)
    times = pd.date_range("2024-01-01", periods=hours, freq="h")
    index = pd.MultiIndex.from_product([range(series), times])
    day = np.sin(2 * np.pi * np.tile(times.hour, series) / 24)
    temperature = 18 + 4 * day + rng.normal(0, 5, len(index))
    load = 100 + 10 * day + 2 * np.abs(temperature - 18) + rng.normal(0, 2, len(index))
    return pd.DataFrame({"y": load}, index), pd.DataFrame({"temperature": temperature}, index)


def measure(series: int, hours: int, seed: int, params: Row) -> Row:
    """The cost of a fit and of a day's forecast."""
    y, X = load_and_weather(series, hours + 24, seed)
    is_past = y.index.codes[1] < hours
    LatentSDEForecaster(latent_state="neural", max_epochs=1).fit(y[:50]).predict(
        2
    )  # Loads kernels.
    before = mebibytes("VmRSS")
    started = time.perf_counter()
    forecaster = LatentSDEForecaster(random_state=seed, **params).fit(y[is_past], X[is_past])
    forecaster.predict(np.arange(1, 25), X[~is_past])
    grown = mebibytes("VmHWM") - before
    return {"Seconds": time.perf_counter() - started, "Peak memory added, MiB": grown}


def cost(_: Path, series: int, hours: int, seed: int, **params: Any) -> Row:
    """Measure in a process of its own, since a peak cannot be reset."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, series, hours, seed, {"max_epochs": BUDGET} | params).result()


def report_cost(runs: pd.DataFrame) -> str:
    table = runs.groupby(["series", "hours"], sort=False)[
        ["Seconds", "Peak memory added, MiB"]
    ].mean()
    table = table.join(table / table.iloc[0].clip(lower=1e-3), rsuffix=": ratio")
    return markdown(table.set_axis([f"{n}, {x:,}" for n, x in table.index]), "Series, hours", 1)


_SIZES = [{"series": n, "hours": x} for n, x in ((2, 1000), (20, 1000), (2, 10_000))]
STUDIES = {
    "dynamics": Study(score, lambda x: grid(model=PARTS, name=tasks(x).index), report, seeds=1),
    "forecast-scaling": Study(cost, lambda _: _SIZES, report_cost, seeds=1),
}
