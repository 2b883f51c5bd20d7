"""What the displays show of a fitted estimator, as arrays and tables."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy import ndarray

from sk_nrsde._estimator.forecast.forecaster import Forecaster
from sk_nrsde._estimator.forecast.horizons import place
from sk_nrsde._estimator.forecast.reading import tidy
from sk_nrsde._estimator.runtime import new_rng
from sk_nrsde.data.convert import Layout
from sk_nrsde.data.history import History

_SECONDS = {"days": 86400, "hours": 3600, "minutes": 60}
_HORIZONS_OF_HISTORY = 5
_GENERATED_INCREMENTS = 100_000
_LONGEST_GENERATED = 2000


def hidden_view(
    estimator: Any, X: Any, series: int, random_state: Any
) -> tuple[ndarray, ndarray, ndarray, str | None]:
    """The times, states and gate of one solve, and the unit of the times if it is known."""
    estimator._require_one_model("HiddenPathDisplay.from_estimator")
    panel, model = estimator._read(X), estimator._predictor(1)
    if random_state is not None:
        model.settings = replace(model.settings, seed=int(new_rng(random_state).integers(2**62)))

    def columns(inputs: Any) -> torch.Tensor:
        path, steps = model.hidden_path(inputs, None)
        gate = torch.ones_like(path[1:]) if steps.gate is None else steps.gate
        drawn = torch.cat([steps.dt[..., None], gate.to(steps.dt)], dim=2)
        rows = torch.cat([path.to(drawn), torch.cat([torch.zeros_like(drawn[:1]), drawn])], dim=2)
        return rows[: int(inputs.n_steps[0]) + 1, 0]

    chosen = panel.take(np.array([_position(series, len(panel), "series")]))
    _, rows = next(estimator._solved(chosen, model, columns))
    states, dt, gate = np.split(rows, model.field.hidden_size + np.arange(2), axis=1)
    times, unit = dt.cumsum() * estimator._encoder.scaler.duration, None
    if estimator._layout.in_seconds:
        unit = next((x for x, size in _SECONDS.items() if times[-1] >= 3 * size), "seconds")
    return times / _SECONDS.get(unit or "", 1), states, gate[1:] > 0, unit


def forecast_view(
    forecaster: Forecaster, fh: Any, y: Any, X: Any, series: int, channel: Any, random_state: Any
) -> tuple[pd.Series, pd.DataFrame]:
    """The recent history of one series and channel, and its paths as the columns of a table."""
    reader, fh = forecaster._reader, forecaster._own_horizon(fh)
    history, times = place(fh, forecaster._subject_of(y, X), reader)
    series = _position(series, history.y.n_series, "series")
    channel, name = _channel(channel, reader.layout)
    only = np.where(np.arange(history.y.n_series) == series, 0, -1)
    history = History(history.y.renumbered(only, 1), history.X and history.X.renumbered(only, 1))
    rng = forecaster._rng(random_state)
    paths = next(forecaster._simulator.forecast(history, times[[series]], forecaster.n_mc, rng))

    past = pd.Series(history.y.values[:, channel], history.y.times, name=name).dropna().sort_index()
    times = times[series]
    if len(past):
        reach = max(times.max() - past.index[-1], 10 * reader.step)
        past = past[past.index >= past.index[-1] - _HORIZONS_OF_HISTORY * reach]
    axis = _for_an_axis(reader.clock.labels(np.append(past.index, times)))
    return past.set_axis(axis[: len(past)]), pd.DataFrame(paths[:, 0, channel].T, axis[len(past) :])


def _for_an_axis(labels: pd.Index) -> pd.Index:
    """`labels` as matplotlib can place them."""
    if isinstance(labels, pd.PeriodIndex):
        return labels.to_timestamp()
    if isinstance(labels, pd.TimedeltaIndex):
        return (labels / pd.Timedelta(hours=1)).rename("Hours")
    return labels if labels.dtype.kind == "M" else labels.rename("Time")


def increments_view(
    forecaster: Forecaster, y: Any, channel: Any, random_state: Any
) -> tuple[ndarray, ndarray, str]:
    """Observed and generated changes over a typical step, and words for what changes."""
    reader, warp = forecaster._reader, forecaster._simulator.encoding.warp
    channel, name = _channel(channel, reader.layout)
    table = forecaster._subject.history.y if y is None else reader.table(tidy(y, "y"))
    panel = replace(table, values=warp.forward(table.values)[:, [channel]]).placed()[0]
    one_step = np.abs(np.diff(panel.times) / reader.step - 1) < 0.1
    observed = np.diff(panel.values[:, 0])[one_step & (np.diff(panel.owners) == 0)]
    if not len(observed):
        raise ValueError(f"No two successive values of {name} are one typical step apart.")
    length = int(np.clip(round(panel.spans.max() / reader.step) + 1, 2, _LONGEST_GENERATED))
    made = forecaster.sample(_GENERATED_INCREMENTS // length, length, random_state)
    generated = np.diff(warp.forward(made.swapaxes(1, 2))[..., channel]).ravel()
    return observed, generated, f"log({name})" if warp.logged[channel] else name


def _position(value: Any, size: int, name: str) -> int:
    if not isinstance(value, Integral) or not -size <= int(value) < size:
        raise ValueError(f"{name} must be a position below {size}; got {value!r}.")
    return int(value) % size


def _channel(channel: Any, layout: Layout) -> tuple[int, str]:
    names = layout.channel_names or ()
    if channel not in names and not isinstance(channel, Integral):
        raise ValueError(f"channel must be a position, or one of {list(names)}; got {channel!r}.")
    n = (
        names.index(channel)
        if channel in names
        else _position(channel, layout.n_channels, "channel")
    )
    name = layout.channel_name(n)
    return n, name if isinstance(name, str) else f"channel {name}"
