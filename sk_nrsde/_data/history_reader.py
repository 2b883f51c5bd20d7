"""A forecaster's arguments as a `History`, in scikit-learn's forms and in sktime's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sk_nrsde._data.argument_types import Data
from sk_nrsde._data.clock import Clock
from sk_nrsde._data.columns import as_floats
from sk_nrsde._data.convert import Layout
from sk_nrsde._data.foreign import has_no_times, in_time, is_foreign, plain
from sk_nrsde._data.history import History, Table, read_table
from sk_nrsde._data.input_rows import as_series, is_collection, is_long, series_ids
from sk_nrsde._data.time_doubts import check_clock
from sk_nrsde._data.times import INDEX, as_time_index


class LabelledHistory(NamedTuple):
    """A history, and how its series and its future are labelled."""

    history: History
    ids: pd.Index | None = None  # of a panel's series, sorted
    cutoff: pd.Index | None = None  # the last label, or None if each series has its own end


def tidy(data: Any, name: str) -> Any:
    """A pandas object as sktime takes it: numbers, in order, with one row for each time."""
    if is_collection(data) or not isinstance(data := in_time(data, name), pd.Series | pd.DataFrame):
        return data
    levels = [data.index.get_level_values(n) for n in range(data.index.nlevels)]
    if any(plain(level) is not level for level in levels):
        levels = [plain(level) for level in levels]
        data = data.set_axis(pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0])
    frame = data.to_frame() if isinstance(data, pd.Series) else data
    if not all(isinstance(x, np.dtype) and x.kind in "fi" for x in frame.dtypes):
        try:
            values = as_floats(frame, name)
        except ValueError as error:
            raise TypeError(
                f"{name} has a categorical or other non-numeric type. {error}"
            ) from error
        is_series = isinstance(data, pd.Series)
        data = (
            pd.Series(values[:, 0], data.index, name=data.name)
            if is_series
            else pd.DataFrame(values, data.index, data.columns)
        )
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
        return data.groupby(
            level=list(range(data.index.nlevels)), observed=True, dropna=False
        ).mean()
    return data if data.index.is_monotonic_increasing else data.sort_index()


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


@dataclass(frozen=True)
class HistoryReader:
    """What later input must share with the training input."""

    owner: str
    clock: Clock
    layout: Layout
    x_layout: Layout | None
    step: float  # the typical time between rows
    frequency: pd.DateOffset | None  # the offset of one integer step of a horizon, if there is one

    @classmethod
    def fit(cls, owner: str, y: Data, X: Data | None = None) -> "HistoryReader":
        """The reader of `y`, in any form that `as_series` takes, and of the exogenous `X`."""
        table, clock, layout = read_table(as_series(y), "y", owner)
        x_layout = None if X is None else read_table(as_series(X), "X", owner, clock)[2]
        step, on_grid = table.step()
        frequency = getattr(getattr(y, "index", None), "freq", None)
        if frequency is None and on_grid:
            frequency = clock.frequency(step)
        return cls(owner, clock, layout, x_layout, step, frequency)

    def table(self, y: Data, name: str = "y") -> Table:
        """The rows of `y`, in their own order."""
        return read_table(as_series(y), name, self.owner, self.clock, self.layout, self.step)[0]

    def read(self, y: Any, X: Data | None = None) -> LabelledHistory:
        """`y` with its exogenous data, which it needs if the training series had them."""
        y = y if is_collection(y) else in_time(y, "y")
        X = tidy_pair(y, X)[1] if is_foreign(X) else X
        labelled = isinstance(y, pd.Series | pd.DataFrame) and not is_collection(y)
        if self.x_layout and (X is None or not labelled):
            raise ValueError(
                f"{self.owner} was fitted with exogenous data, so it needs X here too, and y as a "
                "pandas Series or DataFrame with the same kind of index."
            )
        table = self.table(y)
        if not labelled:
            return LabelledHistory(History(table))
        ids = None
        if is_long(y):
            found = series_ids(y)
            assert found is not None
            ids = found.sort_values().set_names(y.index.names[:-1])
            table = table.renumbered(ids.get_indexer(found), len(ids))
        cutoff = y.index.get_level_values(-1)[[int(np.nanargmax(table.times))]]
        past = self.with_exogenous(LabelledHistory(History(table), ids, cutoff), X)
        self.check_reach(past, table)
        return past

    def with_exogenous(self, past: LabelledHistory, X: Data | None) -> LabelledHistory:
        """`past` with more exogenous rows. As in sktime, a model without any ignores them."""
        if X is None or not self.x_layout:
            return past
        if not isinstance(X, pd.Series | pd.DataFrame) or is_long(X) != (past.ids is not None):
            raise TypeError("X must be of a pandas type, with the same index levels as y.")
        table = read_table(as_series(X), "X", self.owner, self.clock, self.x_layout)[0]
        if past.ids is not None:
            table = table.renumbered(past.ids.get_indexer(series_ids(X)), len(past.ids))
        known = past.history.X
        return past._replace(
            history=past.history._replace(X=known.updated(table) if known else table)
        )

    def updated(self, past: LabelledHistory, y: pd.DataFrame, X: Data | None) -> LabelledHistory:
        """`past` with the rows of the pandas object `y`, which may bring new series."""
        if is_long(y) != (past.ids is not None):
            raise TypeError("y must be of a pandas type, with the same index levels as in fit.")
        new, history, ids = self.table(y), past.history, past.ids
        if past.ids is not None:
            ids = past.ids.union(series_ids(y)).sort_values().set_names(past.ids.names)
            numbers = ids.get_indexer(past.ids)
            history = History(
                history.y.renumbered(numbers, len(ids)),
                history.X and history.X.renumbered(numbers, len(ids)),
            )
            new = new.renumbered(ids.get_indexer(series_ids(y)), len(ids))
        past = self.with_exogenous(
            LabelledHistory(history._replace(y=history.y.updated(new)), ids, past.cutoff), X
        )
        self.check_reach(past, new)
        return past

    def joined(self, past: Table, future: Table) -> tuple[Table, Table]:
        """The two as one, and `future` alone. An array's first column follows the last value."""
        if past.n_series != future.n_series:
            raise ValueError(
                f"There are {past.n_series} series so far, but {future.n_series} to go on with. "
                "Pass one continuation for each series."
            )
        if future.positional:
            future = replace(
                future, times=future.times + np.nan_to_num(past.ends())[future.series] + self.step
            )
        elif (future.placed()[1] <= past.ends()).any():
            raise ValueError(
                "A series' continuation begins before its past ends. Give it later times."
            )
        return past.updated(future), future

    def check_reach(self, past: LabelledHistory, table: Table) -> None:
        """Refuse exogenous data that end before the values in `table` do."""
        if (X := past.history.X) is None:
            return
        reach = np.full(X.n_series, -np.inf)
        np.fmax.at(reach, X.series, X.times)
        if (short := table.ends() > reach).any():
            raise ValueError(
                f"{self.owner} uses exogenous data, but X ends before y does"
                f"{of_series(past, short.argmax())}. Pass X for the times of y, with NaN where "
                "it is unknown."
            )


def of_series(past: LabelledHistory, position: int | np.integer) -> str:
    """Words that name a series of a panel."""
    return "" if past.ids is None else f" for series {past.ids.tolist()[position]!r}"
