"""Scoring a forecaster against true values."""

from typing import Any

import numpy as np
import pandas as pd
from sktime.forecasting.base import ForecastingHorizon

from sk_nrsde._data.history import History, Table
from sk_nrsde._data.history_reader import HistoryReader
from sk_nrsde._data.tables.names import are_chosen, reordering
from sk_nrsde._data.targets import are_row_numbers, as_keys
from sk_nrsde._data.time.horizons import labels_of
from sk_nrsde._forecasting.forecast_predictor import ForecastPredictor
from sk_nrsde.metrics import crps


def like_forecast(truth: Any, forecast: Any) -> Any:
    """`truth` with the channels in the order of `forecast`, whose times and ids it must have."""
    if not all(isinstance(x, pd.Series | pd.DataFrame) for x in (truth, forecast)):
        return truth
    if not (are_row_numbers(truth.index) or as_keys(truth.index).equals(as_keys(forecast.index))):
        raise ValueError(
            f"y has {len(truth)} rows from {truth.index[0]}, but the forecast has {len(forecast)} "
            f"from {forecast.index[0]}. Pass the fh of y, or to pair them by position y.to_numpy()."
        )
    found = tuple(pd.DataFrame(truth).columns)
    expected = tuple(pd.DataFrame(forecast).columns)
    if len(found) > 1 and found != expected:
        order = reordering(found, expected)
        if order:
            return truth.iloc[:, order]
        if are_chosen(found) and are_chosen(expected):
            raise ValueError(f"y has the channels {found}, but the forecast has {expected}.")
    return truth


def rows_of_array(
    length: int, fh: ForecastingHorizon | None, fitted: pd.Index, reader: HistoryReader
) -> pd.Index:
    """The labels of an array of true values: those of the last horizon, or else of the history."""
    if fh is not None and len(fh) == length:
        return labels_of(fh, fitted[-1:], reader)
    if length != len(fitted):
        raise ValueError(
            f"y has {length} rows and no index, but the history has {len(fitted)}. Pass a pandas "
            "object, whose index places them."
        )
    return fitted


def residuals_of(truth: Any, forecast: Any) -> Any:
    """The rows of `truth` less those of `forecast`, in the latter's form."""
    if isinstance(forecast, np.ndarray):
        return truth.to_numpy().reshape(forecast.shape) - forecast
    rows = forecast.index.get_indexer(truth.index)
    if (rows < 0).any():
        raise ValueError(
            f"y has the row {truth.index[rows.argmin()]}, whose series the model has not seen. "
            "Add it with update, or use anomaly_scores."
        )
    forecast = forecast.iloc[rows].set_axis(truth.index)
    return like_forecast(truth, forecast).to_numpy().reshape(forecast.shape) - forecast


def held_out(table: Table, horizon: int, step: float) -> tuple[Table, Table]:
    """Split `table` into all but each series' last `horizon` steps, and those steps."""
    late = table.times > table.ends()[table.series] - (horizon - 1e-3) * step
    past = table.where(~late)
    short = np.isnan(past.ends()) & ~np.isnan(table.ends())
    if short.any():
        raise ValueError(
            f"The history of series {short.argmax()} is too short: nothing is left of it once its "
            f"last horizon={horizon} steps are held out. Lower horizon."
        )
    return past, table.where(late)


def mean_crps(predictor: ForecastPredictor, past: Table, future: Table, n_samples: int) -> float:
    """The mean CRPS over the values of `future`, each forecast at its own time."""
    panel, origins = future.placed()
    times, truth = panel.padded()
    truth = np.where(predictor.encoder.transform.known, truth, np.nan).swapaxes(1, 2)
    if np.isnan(truth).all():
        raise ValueError("There is nothing to score: all of the future is missing.")
    origins = np.where(np.isnan(origins), np.nan_to_num(past.ends()), origins)
    total = 0.0
    done = 0
    times = times + origins[:, None]
    for paths in predictor.forecast(History(past), times, n_samples, None, is_joint=False):
        own = truth[done : done + paths.shape[1]]
        done = done + paths.shape[1]
        count = (~np.isnan(own)).sum()
        if count:
            total += count * crps(own, paths)
    return float(total / (~np.isnan(truth)).sum())
