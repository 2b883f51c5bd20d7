"""Labelled input as sktime takes it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from sk_nrsde._data.tables.columns import as_floats
from sk_nrsde._data.tables.foreign import has_no_times, in_time, is_foreign, plain
from sk_nrsde._data.tables.input_rows import is_collection
from sk_nrsde._data.tables.static import as_covariate
from sk_nrsde._data.time.time_doubts import check_clock
from sk_nrsde._data.time.times import INDEX, as_time_index


def tidy(data: Any, name: str) -> Any:
    """A pandas object as sktime takes it: numbers, in order, with one row for each time.

    X may have categories too.
    """
    if is_collection(data) or not isinstance(data := in_time(data, name), pd.Series | pd.DataFrame):
        return data
    levels = [data.index.get_level_values(n) for n in range(data.index.nlevels)]
    if any(plain(level) is not level for level in levels):
        levels = [plain(level) for level in levels]
        data = data.set_axis(pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0])
    frame = data.to_frame() if isinstance(data, pd.Series) else data
    if not all(isinstance(x, np.dtype) and x.kind in "fi" for x in frame.dtypes):
        try:
            columns = [_as_column(x, name) for _, x in frame.items()]
        except ValueError as error:
            raise TypeError(
                f"{name} has a categorical or other non-numeric type. {error}"
            ) from error
        table = pd.DataFrame(dict(enumerate(columns)), data.index).set_axis(frame.columns, axis=1)
        data = table.iloc[:, 0].rename(data.name) if isinstance(data, pd.Series) else table
    times = written = levels[-1]
    if times.dtype.kind in "OU" and not isinstance(times, pd.PeriodIndex):
        data = _with_times(data, times := as_time_index(times))
    series = data.index.droplevel(-1).factorize()[0] if len(levels) > 1 else np.zeros(len(data))
    check_clock(written, times, series, INDEX)  # Before the rows are sorted
    if times.hasnans:
        if data[times.isna()].notna().any(axis=None):
            raise ValueError(
                f"{name} has a value whose time is missing. Give that row a time, or drop it."
            )
        data, times = data[times.notna()], times.dropna()
    if times.dtype.kind == "f":
        if (times % 1 != 0).any():
            raise TypeError(
                f"{name} has an index of float type, on which sktime cannot place a horizon. Use "
                "pd.to_timedelta or pd.to_datetime, or pass a list, such as [y], and get arrays."
            )
        data = _with_times(data, times.astype("int64"))
    if not data.index.is_unique:
        moments = data.groupby(level=list(range(data.index.nlevels)), observed=True, dropna=False)
        if not (words := set(pd.DataFrame(data).select_dtypes("category"))):
            return moments.mean()
        is_series = isinstance(data, pd.Series)
        return moments.agg(
            "last" if is_series else {x: "last" if x in words else "mean" for x in data}
        )
    return data if data.index.is_monotonic_increasing else data.sort_index()


def _as_column(column: pd.Series, name: str) -> Any:
    where = f"column {column.name!r} of {name}"
    if name == "X" and column.dtype.kind not in "mM":
        return as_covariate(column, where).array
    return as_floats(column, where)


def tidy_pair(
    y: Any, X: Any, following: Callable[[int], pd.Index] | None = None
) -> tuple[Any, Any]:
    """Both `tidy`. A table of a library without indexes may have no times.

    The rows of such a `y` get the labels `following` a cutoff, if there is one. Those of such an
    `X` get the labels of `y`, or else those.
    """
    if is_foreign(y) and not is_collection(y) and has_no_times(y := in_time(y, "y")) and following:
        y = y.set_axis(following(len(y)))
    if is_foreign(X) and has_no_times(X := in_time(X, "X")):
        if isinstance(y, pd.Series | pd.DataFrame) and len(y) == len(X):
            X = X.set_axis(y.index)
        elif y is None and following:
            X = X.set_axis(following(len(X)))
    return tidy(y, "y"), tidy(X, "X")


def _with_times(data: pd.Series | pd.DataFrame, times: pd.Index) -> pd.Series | pd.DataFrame:
    levels = [data.index.get_level_values(n) for n in range(data.index.nlevels - 1)]
    times = times.rename(data.index.names[-1])
    return data.set_axis(pd.MultiIndex.from_arrays([*levels, times]) if levels else times)
