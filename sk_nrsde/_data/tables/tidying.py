"""Labelled input as sktime takes it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from sk_nrsde._data.tables.columns import as_floats
from sk_nrsde._data.tables.foreign import has_no_times, in_time, is_foreign, plain
from sk_nrsde._data.tables.id_columns import refuse_id_columns
from sk_nrsde._data.tables.input_rows import is_collection
from sk_nrsde._data.tables.static import as_covariate, with_codes
from sk_nrsde._data.time.time_doubts import check_clock
from sk_nrsde._data.time.times import INDEX, as_time_index


def tidy(data: Any, name: str) -> Any:
    """A pandas object as sktime takes it: numbers, in order, with one row for each time.

    X may have categories too.
    """
    if is_collection(data):
        return data
    data = in_time(data, name)
    if not isinstance(data, pd.Series | pd.DataFrame):
        return data
    if isinstance(data, pd.Series) and data.index.nlevels > 1:  # sktime's panels are DataFrames.
        data = data.to_frame()
    refuse_id_columns(data, name, trusts_names=name == "y")
    data = _with_numeric_columns(_with_plain_index(data), name)
    data = _with_usable_times(data, name)
    if not data.index.is_unique:
        return _with_one_row_a_time(data)
    return data if data.index.is_monotonic_increasing else data.sort_index()


def _with_plain_index(data: Any) -> Any:
    levels = [data.index.get_level_values(n) for n in range(data.index.nlevels)]
    if all(plain(level) is level for level in levels):
        return data
    levels = [plain(level) for level in levels]
    return data.set_axis(pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0])


def _with_numeric_columns(data: Any, name: str) -> Any:
    frame = data.to_frame() if isinstance(data, pd.Series) else data
    if all(isinstance(x, np.dtype) and x.kind in "fi" for x in frame.dtypes):
        return data
    columns = [_as_column(x, name) for _, x in frame.items()]
    table = pd.DataFrame(dict(enumerate(columns)), data.index).set_axis(frame.columns, axis=1)
    return table.iloc[:, 0].rename(data.name) if isinstance(data, pd.Series) else table


def _with_usable_times(data: Any, name: str) -> Any:
    """Parse times that are text, drop empty rows that have none, and make whole floats integers."""
    written = data.index.get_level_values(data.index.nlevels - 1)
    times = written
    if times.dtype.kind in "OU" and not isinstance(times, pd.PeriodIndex):
        times = as_time_index(times)
        data = _with_times(data, times)
    is_panel = data.index.nlevels > 1
    series = data.index.droplevel(-1).factorize()[0] if is_panel else np.zeros(len(data))
    check_clock(written, times, series, INDEX)  # Before the rows are sorted

    if times.hasnans:
        if data[times.isna()].notna().any(axis=None):
            raise ValueError(
                f"{name} has a value whose time is missing. Give that row a time, or drop it."
            )
        data = data[times.notna()]
        times = times.dropna()
    if times.dtype.kind != "f":
        return data
    if (times % 1 != 0).any():
        raise TypeError(
            f"{name} has an index of float type, on which sktime cannot place a horizon. Use "
            "pd.to_timedelta or pd.to_datetime, or pass a list, such as [y], and get arrays."
        )
    return _with_times(data, times.astype("int64"))


def _with_one_row_a_time(data: Any) -> Any:
    """Average the numbers at each time, and keep the last category."""
    moments = data.groupby(level=list(range(data.index.nlevels)), observed=True, dropna=False)
    categorical = set(pd.DataFrame(data).select_dtypes("category"))
    if not categorical:
        return moments.mean()
    if isinstance(data, pd.Series):
        return moments.agg("last")
    return moments.agg({name: "last" if name in categorical else "mean" for name in data})


def _as_column(column: pd.Series, name: str) -> Any:
    where = f"column {column.name!r} of {name}"
    try:
        if name != "X" or column.dtype.kind in "mM":
            return as_floats(column, where)
        values = as_covariate(column, where)
    except ValueError as error:
        raise TypeError(f"{name} has a categorical or other non-numeric type. {error}") from error
    return with_codes(values, column, where).array


def tidy_pair(
    y: Any, X: Any, following: Callable[[int], pd.Index] | None = None
) -> tuple[Any, Any]:
    """Apply `tidy` to `y` and `X`. A table of a library without indexes may have no times.

    The rows of such a `y` get the labels `following` a cutoff, if there is one. Those of such an
    `X` get the labels of `y`, or else those.
    """
    if is_foreign(y) and not is_collection(y):
        y = in_time(y, "y")
        if has_no_times(y) and following:
            y = y.set_axis(following(len(y)))
    if is_foreign(X):
        X = in_time(X, "X")
        if has_no_times(X) and isinstance(y, pd.Series | pd.DataFrame) and len(y) == len(X):
            X = X.set_axis(y.index)
        elif has_no_times(X) and y is None and following:
            X = X.set_axis(following(len(X)))
    return tidy(y, "y"), tidy(X, "X")


def _with_times(data: pd.Series | pd.DataFrame, times: pd.Index) -> pd.Series | pd.DataFrame:
    levels = [data.index.get_level_values(n) for n in range(data.index.nlevels - 1)]
    times = times.rename(data.index.names[-1])
    return data.set_axis(pd.MultiIndex.from_arrays([*levels, times]) if levels else times)
