"""Forecast the end of the training data, to tell the user if a fitted model is unfit for use."""

import math
import warnings
from dataclasses import replace

import numpy as np
from numpy import ndarray

from sk_nrsde._data.history import History, Table
from sk_nrsde._forecasting.forecast_predictor import ForecastPredictor

_PATHS = 200
_EXTREME_PATHS = 2
_MOST_SERIES = 32
_MOST_SERIES_CHANNELS = 256
_LEAST_MOVES = 4  # Fewer give no scale on which an error could be judged.
_FAR_WORSE = 3.0


def warn_if_unsound(model: ForecastPredictor, history: History, horizon: int, point: str) -> None:
    """Compare the `point` forecasts of a few series' last `horizon` steps with the last value."""
    model = replace(model, warns=False)
    history = model.encoder.screened(history, warns=False)
    past, future = _split(history, min(horizon, model.context) * model.encoder.step)
    if not len(future.times):
        return
    panel, origins = future.placed()
    times, truth = panel.padded()
    times = times + origins[:, None]
    truth = truth.swapaxes(1, 2)
    last, usual = _naive_forecasts(past.y, times)
    judged = ~np.isnan(truth) & (usual > 0) & model.encoder.transform.known[:, None]
    if not judged.any():
        return
    try:
        paths = np.hstack(list(model.forecast(past, times, _PATHS, None, is_joint=False)))
    except ValueError as error:
        warnings.warn(f"The model could not forecast its own training data. {error}", stacklevel=2)
        return
    paths = np.sort((paths - truth)[:, judged] / usual[judged], axis=0)
    centers = paths.mean(axis=0) if point == "mean" else np.median(paths, axis=0)
    # A naive forecast that was luckier than usual is no standard.
    naive = max(np.mean(np.abs(last - truth)[judged] / usual[judged]), 1)
    ratio = np.abs(centers).mean() / naive
    if ratio > _FAR_WORSE:
        warnings.warn(
            f"On the end of its own training data, the model's error is {ratio:.3g} times that of "
            "repeating the last value. Do not trust its forecasts. Look for errors and breaks in "
            "the data, and try log_transform=False, sp=None or more epochs.",
            stacklevel=2,
        )
    bulk = paths[_EXTREME_PATHS:-_EXTREME_PATHS]
    if (np.abs(centers - bulk.mean(axis=0)) > np.maximum(np.ptp(bulk, axis=0), 1)).any():
        warnings.warn(
            "On the end of its own training data, a few extreme paths decide the model's mean "
            "forecast. Set point='median', or use predict_quantiles.",
            stacklevel=2,
        )


def _split(history: History, span: float) -> tuple[History, Table]:
    """Cut some series `span` before their ends, or later where that would take over a third."""
    table = history.y
    ends = table.ends()
    starts = table.placed()[1]
    cuts = ends - np.minimum(span, (ends - starts) / 3) * (1 - 1e-6)
    usable = np.flatnonzero(ends > starts)
    most = int(np.clip(_MOST_SERIES_CHANNELS // table.values.shape[1], 1, _MOST_SERIES))
    chosen = usable[:: max(math.ceil(len(usable) / most), 1)]
    numbers = np.full(table.n_series, -1)
    numbers[chosen] = np.arange(len(chosen))
    late = table.times > cuts[table.series]
    past = history._replace(y=table.where(~late))
    return past.renumbered(numbers, len(chosen)), table.where(late).renumbered(numbers, len(chosen))


def _naive_forecasts(past: Table, times: ndarray) -> tuple[ndarray, ndarray]:
    """The last values, and a random walk's errors, as (series, channels, points)."""
    panel, origins = past.placed()
    last, usual = np.zeros((2, past.n_series, past.values.shape[1], times.shape[1]))
    for n, (first, length) in enumerate(zip(panel.starts, panel.lengths, strict=True)):
        rows = slice(first, first + length)
        for channel, column in enumerate(panel.values[rows].T):
            t = panel.times[rows][~np.isnan(column)]
            y = column[~np.isnan(column)]
            if np.count_nonzero(np.abs(np.diff(y)) > 1e-9 * np.abs(y[1:])) >= _LEAST_MOVES:
                steps = np.maximum((times[n] - origins[n] - t[-1]) / np.diff(t).mean(), 1)
                last[n, channel] = y[-1]
                usual[n, channel] = np.abs(np.diff(y)).mean() * steps**0.5
    return last, usual
