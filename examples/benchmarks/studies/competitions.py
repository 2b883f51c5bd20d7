"""The series of the forecasting competitions, beside AutoETS."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sk_nrsde import LatentSDEForecaster
from studies import sources
from studies.harness import Row, Study, grid
from studies.tables import markdown

OURS = "LatentSDEForecaster"
ETS = "AutoETS"
NAIVE = "Seasonal naive"
PERIODS = {"hourly": 24, "monthly": 12, "quarterly": 4, "yearly": 1}
LEVELS = np.arange(1, 10) / 10


def auto_ets(past: list[np.ndarray], horizon: int, period: int) -> np.ndarray:
    """The (series, horizon, 1 + levels) mean and quantiles of statsforecast's."""
    from statsforecast.models import AutoETS

    widths = [20, 40, 60, 80]
    names = ["mean", *(f"lo-{x}" for x in widths[::-1]), "mean", *(f"hi-{x}" for x in widths)]
    fits = (AutoETS(season_length=period).forecast(x, horizon, level=widths) for x in past)
    return np.array([np.column_stack([fit[name] for name in names]) for fit in fits])


def ours(past: list[np.ndarray], horizon: int, **params: Any) -> np.ndarray:
    """Likewise. The model is told neither the period nor the calendar."""
    series = [x[None] for x in past]
    fitted = LatentSDEForecaster(horizon=horizon, **params).fit(series)
    quantiles = fitted.predict_quantiles(series, alpha=list(LEVELS)).to_numpy()
    return np.dstack([fitted.predict(series)[:, 0], quantiles.reshape(len(past), horizon, -1)])


def score(
    folder: Path, model: str, name: str, seed: int, validation: bool = False, **params: Any
) -> Row:
    """With `validation`, the last horizon of each training series takes the place of the test."""
    past, truth = sources.competition(folder, name)
    period = PERIODS[name.split()[1]]
    horizon = truth.shape[1]
    if validation:
        past = [x for x in past if len(x) > horizon + period + 1]
        truth = np.array([x[-horizon:] for x in past])
        past = [x[:-horizon] for x in past]
    units = np.array([[np.abs(x[period:] - x[:-period]).mean()] for x in past])
    if model == NAIVE:
        naive = np.array([np.resize(x[-period:], horizon) for x in past])
        return {"MASE": np.mean(np.abs(truth - naive) / units)}
    if model == ETS:
        forecasts = auto_ets(past, horizon, period)
    else:
        forecasts = ours(past, horizon, random_state=seed, **params)
    errors = truth[..., None] - forecasts
    losses = 2 * np.maximum(LEVELS * errors[..., 1:], (LEVELS - 1) * errors[..., 1:]).mean(2)
    return {
        "MASE": np.mean(np.abs(errors[..., 0]) / units),
        "Scaled quantile loss": np.mean(losses / units),
        "Weighted quantile loss": losses.sum() / np.abs(truth).sum(),
        "Cover of 80%": np.mean((errors[..., 1] >= 0) & (errors[..., -1] <= 0)),
    }


def report(runs: pd.DataFrame) -> str:
    columns = runs.columns[runs.columns.get_loc("MASE") :]
    table = runs.groupby(["name", "model"], sort=False)[columns].mean()
    return markdown(table.set_axis([": ".join(x) for x in table.index]), "Series and model")


_NAMES = [f"{x} {y}" for x in ("M3", "M1", "Tourism") for y in ("monthly", "quarterly", "yearly")]
_CASES = [{"name": x, "model": y} for x in _NAMES for y in (ETS, OURS)]
_CASES += grid(name=["M4 hourly"], model=[NAIVE, OURS])
STUDIES = {"competitions": Study(score, lambda _: _CASES, report, seeds=1)}
