"""Where a horizon lies: its labels on an index, and its times on the clock."""

import warnings
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy import ndarray
from sktime.forecasting.base import ForecastingHorizon

from sk_nrsde._data.argument_types import Data
from sk_nrsde._data.foreign import as_pandas, has_no_times
from sk_nrsde._data.history import History
from sk_nrsde._data.history_reader import HistoryReader, LabelledHistory, of_series
from sk_nrsde._data.time_doubts import check_horizon

Horizon: TypeAlias = ForecastingHorizon | Data
_LEAST_PAST = 5


def as_horizon(fh: Horizon) -> ForecastingHorizon:
    """`fh` as sktime reads it."""
    if not isinstance(fh, ForecastingHorizon):
        _check_is_no_past(fh)
        fh = ForecastingHorizon(fh.copy() if isinstance(fh, ndarray) else fh)
    if not len(fh):
        raise ValueError("fh is empty. Pass at least one step.")
    return fh


def _check_is_no_past(fh: Any) -> None:
    """``predict(y)`` is a slip for ``predict([y])``, and would take the values for steps."""
    remedy = "To forecast from a series y, pass it in a list, as in predict([y])."
    is_column = isinstance(fh := as_pandas(fh), pd.Series)
    if isinstance(fh, pd.DataFrame) or (is_column and not has_no_times(fh)):
        raise ValueError(f"The horizon is a table or a series with times of its own. {remedy}")
    if not (is_column or isinstance(fh, list | ndarray)):
        return
    if (
        (steps := np.asarray(fh)).ndim != 1
        or len(steps) < _LEAST_PAST
        or steps.dtype.kind not in "iuf"
    ):
        return
    gaps = np.diff(steps.astype(np.float64))
    is_uneven = not np.allclose(gaps, gaps[0]) and (is_column or bool((steps % 1).any()))
    if (gaps.min() <= 0 <= gaps.max()) or (is_uneven and steps.min() > 10 * np.abs(gaps).mean()):
        warnings.warn(
            f"The horizon {steps[:3].tolist()}... looks like the values of a series, and is read "
            f"as steps ahead. {remedy}",
            stacklevel=2,
        )


def labels_of(fh: ForecastingHorizon, cutoff: pd.Index, reader: HistoryReader) -> pd.Index:
    """The labels of a horizon, all of which must follow `cutoff`."""
    values, last = fh.to_pandas(), cutoff[0]
    try:
        if not fh.is_relative:
            labels = values
        elif values.dtype.kind in "iu" and cutoff.dtype.kind in "mM":
            if reader.frequency is None:
                raise ValueError("the times in fit were irregular, so a step has no length")
            labels = pd.Index([last + n * reader.frequency for n in values.tolist()])
            if (np.diff(values) == 1).all():
                labels = type(labels)(labels, freq=reader.frequency)
        else:
            labels = cutoff.repeat(len(values)) + values
        early = reader.clock.read(labels) <= reader.clock.read(cutoff)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f"The horizon {fh!r} cannot be placed on the index after {last}: {error}. Give fh as "
            "labels like those of y, or for datetimes as timedeltas."
        ) from error
    if early.any():
        raise NotImplementedError(
            f"{reader.owner} can not perform in-sample prediction, but fh reaches back to "
            f"{labels[0]}, and the cutoff is {last}. To fill gaps in the past, use impute."
        )
    check_horizon(cutoff, labels)
    return labels.rename(cutoff.name)


def index_of(fh: Horizon, past: LabelledHistory, reader: HistoryReader) -> pd.Index:
    """The rows of a prediction. Series without labels are numbered, and their steps too."""
    if past.cutoff is None:
        steps = steps_of(fh)
        steps = steps if (steps % 1).any() else steps.astype(np.int64)
        return pd.MultiIndex.from_product(
            [range(past.history.y.n_series), steps], names=["series", "step"]
        )
    labels, ids = labels_of(fh, past.cutoff, reader), past.ids
    if ids is None:
        return labels
    levels = [ids.get_level_values(n).repeat(len(labels)) for n in range(ids.nlevels)]
    return pd.MultiIndex.from_arrays([*levels, labels[np.tile(np.arange(len(labels)), len(ids))]])


def place(fh: Horizon, past: LabelledHistory, reader: HistoryReader) -> tuple[History, ndarray]:
    """The history up to the cutoff, and the (series, points) times of the horizon."""
    history = past.history
    if past.cutoff is None:
        return history, np.nan_to_num(history.y.ends())[:, None] + reader.step * steps_of(fh)
    labels = labels_of(as_horizon(fh), past.cutoff, reader)
    times = reader.clock.read(labels)
    _check_future_exogenous(past, labels, times, reader.owner)
    known = history.y.where(history.y.times <= reader.clock.read(past.cutoff))
    return history._replace(y=known), np.tile(times, (known.n_series, 1))


def _check_future_exogenous(
    past: LabelledHistory, labels: pd.Index, times: ndarray, owner: str
) -> None:
    """Refuse a horizon at one of whose `times` a series has no row of X."""
    if (X := past.history.X) is None:
        return
    position = pd.Index(times).get_indexer(X.times)
    present = np.zeros((X.n_series, len(times)), dtype=bool)
    present[X.series[position >= 0], position[position >= 0]] = True
    if not present.all():
        series, point = np.argwhere(~present)[0]
        raise ValueError(
            f"{owner} was fitted with exogenous data, so it needs X for the future too, but X has "
            f"no row at {labels[point]}{of_series(past, series)}. Pass X for every time in fh."
        )


def steps_of(fh: Horizon) -> ndarray:
    """A horizon for series without labels, in typical steps after the last value of each."""
    _check_is_no_past(fh)
    if isinstance(fh, ForecastingHorizon) and fh.is_relative:
        fh = fh.to_numpy()
    steps = np.arange(1, int(fh) + 1) if isinstance(fh, Integral) else np.atleast_1d(fh)
    if (
        steps.ndim != 1
        or not len(steps)
        or steps.dtype.kind not in "iuf"
        or not (np.isfinite(steps) & (steps > 0)).all()
    ):
        raise ValueError(
            f"The horizon {fh!r} cannot be placed after series in an array or a list. Give fh as "
            "a number of typical steps, or as a list of steps above 0."
        )
    return steps.astype(np.float64)
