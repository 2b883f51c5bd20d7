"""From a table with a row for each observation to one with a row for each series."""

import re
import warnings
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy import ndarray

from sk_nrsde._data.columns import as_floats, as_names
from sk_nrsde._data.static import as_covariate
from sk_nrsde._data.times import as_time_index, refuse_dates_as_numbers
from sk_nrsde.data.ragged import SeriesArray

__all__ = ["from_long"]

Columns: TypeAlias = Hashable | Sequence[Hashable] | pd.Index


def from_long(
    df: pd.DataFrame | pd.Series,
    id: Columns = None,
    time: Hashable | None = None,
    variable: Hashable | None = None,
    value: Hashable | None = None,
    static: Columns = None,
    target: Hashable = None,
) -> Any:
    """Turn a long table into a DataFrame with a row for each series.

    scikit-learn can split the result, and every estimator of series reads it. Rows may come in any
    order. Values of a channel at one time are averaged. `df` is not changed.

    Parameters
    ----------
    df : DataFrame
        A wide table, in which every column that is not named below is a channel. Or, with
        `variable` and `value`, a table with one value in each row, whose other columns are ignored.
    id : name or list of names, optional
        The columns or index levels that tell the series apart. The default is the levels of a
        MultiIndex, but for the last.
    time : name, optional
        The column or index level of the times: numbers, datetimes, timedeltas, periods, or text
        such as "2024-05-01T08:00" or "37:15". The default is the last level of the index.
    variable, value : names, optional
        The columns that hold the name of a channel, and its value.
    static : name or list of names, optional
        Columns or variables that have one value for each id. Text, and the dtype "category", are
        categories. To add covariates from another table, ``join`` it to the result.
    target : name, list of names, Series or DataFrame, optional
        A column or variable that has one value for each id, or a pandas object indexed by id.

    Returns
    -------
    X : DataFrame
        Indexed by id, and sorted by it. A channel's cells are time-indexed Series.
    y : Series or DataFrame
        Only with `target`, and in the order of `X`.

    Examples
    --------
    >>> import pandas as pd
    >>> from sk_nrsde import from_long
    >>> table = pd.DataFrame(
    ...     {"bed": [7, 2, 7], "at": ["26:30", "00:10", "01:00"], "pulse": [88, 61, 70]}
    ... )
    >>> X = from_long(table, id="bed", time="at")
    >>> X.index.tolist(), X.loc[7, "pulse"].tolist()
    ([2, 7], [70.0, 88.0])
    """
    table = _LongTable(df, id, time, variable, value)
    statics = _as_list(static)
    given = isinstance(target, pd.Series | pd.DataFrame)
    targets = [] if given else _as_list(target)
    if both := [name for name in statics if name in targets]:
        raise ValueError(f"{both[0]!r} is both static and the target. Take it out of static.")
    covariates = {name: table.covariate(name) for name in statics}
    labels = {name: table.target(name) for name in targets}
    X = pd.DataFrame({**table.channels(but=statics + targets), **covariates}, index=table.ids)
    if given:
        return X, _aligned(target, table.ids)
    if not targets:
        return X
    y = pd.DataFrame(labels, index=table.ids)
    return X, y if pd.api.types.is_list_like(target) else y[target]


class _LongTable:
    """The rows that have an id, with each one's series and time."""

    def __init__(
        self, df: pd.DataFrame, id: Columns, time: Hashable, variable: Hashable, value: Hashable
    ) -> None:
        if not isinstance(df, pd.DataFrame | pd.Series):
            raise TypeError(f"from_long takes a pandas DataFrame; got a {type(df).__name__}.")
        if (variable is None) != (value is None):
            raise ValueError("variable and value go together. Pass both, or for a wide table none.")
        self._df = df = pd.DataFrame(df)
        if not df.columns.is_unique:
            twice = df.columns[df.columns.duplicated()][0]
            raise ValueError(f"The table has two columns named {twice!r}. Rename or drop one.")
        self._keys, self._value = [*_as_list(id), time, variable, value], value
        self._series, self.ids = _number_ids(self._id_columns(id))
        self._times = self._read_times(time)
        self._variables: dict[Hashable, ndarray] | None = None
        if variable is not None:
            names = as_names(self._column(variable, "variable"))
            self._variables = names.groupby(names).indices
            rows = np.flatnonzero(names.isna())
            unnamed = as_names(self._column(value, "value").iloc[rows]).notna()
            self._refuse_values_without(variable, rows[unnamed])

    def channels(self, but: list[Hashable]) -> dict[Hashable, SeriesArray]:
        """Every channel, as a column of series."""
        if self._variables is None:
            names = [x for x in self._df if x not in self._keys and not self._is_litter(x)]
        else:
            names = sorted(self._variables, key=_natural_order)
        if not (names := [name for name in names if name not in but]):
            raise ValueError("The table has no channel: nothing in it is left to vary in time.")
        return {name: self._channel(name) for name in names}

    def covariate(self, name: Hashable) -> pd.Series:
        """The number or category that each id has under `name`."""
        if self._variables is not None and name not in self._variables and not self._has(name):
            warnings.warn(
                f"No row has the static variable {name!r}, so it is missing for every id.",
                stacklevel=3,
            )
            return np.full(len(self.ids), np.nan)
        rows, cells, where = self._cells(name, "static")
        remedy = "Take it out of static, to make it a channel."
        return self._one_for_each_id(rows, as_covariate(cells, where), where, remedy).array

    def target(self, name: Hashable) -> pd.Series:
        """The label or number that each id has under `name`."""
        rows, cells, where = self._cells(name, "target")
        remedy = "Reduce it first, as in table.groupby(id)[name].transform('max')."
        y = self._one_for_each_id(rows, as_names(cells), where, remedy)
        _check_labelled(y.isna().to_numpy(), self.ids)
        return y.infer_objects().array

    def _channel(self, name: Hashable) -> SeriesArray:
        rows, cells, where = self._cells(name, None)
        try:
            values = as_floats(cells, where)
        except ValueError as error:
            raise ValueError(f"{error} If it is no channel, drop it or make it static.") from error
        rows, values = rows[~np.isnan(values)], values[~np.isnan(values)]
        series, times = self._series[rows], self._times[rows]
        self._refuse_values_without("id", rows[series < 0])
        self._refuse_values_without("time", rows[times.isna()])
        if np.isinf(values).any():
            raise ValueError(
                f"There is an infinity in {where}, for id {self._id(series[np.isinf(values)][0])}. "
                "Replace it with a finite value, or with NaN to mark it as missing."
            )
        listed = self._variables is not None
        return SeriesArray.from_rows(series, times, values, len(self.ids), listed)

    def _cells(self, name: Hashable, role: str | None) -> tuple[ndarray, pd.Series, str]:
        """The rows that hold `name`, their cells, and words for the place."""
        if self._variables and name in self._variables and not (role and self._has(name)):
            rows = self._variables[name]
            where = f"column {self._value!r} for the variable {name!r}"
            return rows, self._df[self._value].iloc[rows], where
        return np.arange(len(self._df)), self._column(name, role), f"column {name!r}"

    def _one_for_each_id(
        self, rows: ndarray, cells: pd.Series, where: str, remedy: str
    ) -> pd.Series:
        known = cells.notna().to_numpy()
        series = self._series[rows]
        self._refuse_values_without("id", rows[known & (series < 0)])
        pairs = pd.DataFrame({"series": series[known], "cell": cells.array[known]})
        cells = pairs.drop_duplicates().set_index("series")["cell"]
        if not cells.index.is_unique:
            position = cells.index[cells.index.duplicated()][0]
            first, second, *_ = cells.loc[position].tolist()
            raise ValueError(
                f"Each id needs one value in {where}, but id {self._id(position)} has {first!r} "
                f"and {second!r}. {remedy}"
            )
        return cells.reindex(range(len(self.ids)))

    def _has(self, name: Hashable) -> bool:
        return name in self._df.columns or (name is not None and name in self._df.index.names)

    def _column(self, name: Hashable, role: str | None) -> pd.Series:
        if not self._has(name):
            raise ValueError(
                f"{role}={name!r} is not in the table, whose columns are {list(self._df)}."
            )
        if name in self._df.columns:
            return self._df[name]
        return pd.Series(self._df.index.get_level_values(name))

    def _id_columns(self, id: Columns) -> list[pd.Series]:
        if names := _as_list(id):
            return [self._column(name, "id") for name in names]
        index = self._df.index
        if index.nlevels == 1:
            raise ValueError(f"Pass id, the column that names the series, among {list(self._df)}.")
        return [index.get_level_values(n) for n in range(index.nlevels - 1)]

    def _read_times(self, time: Hashable | None) -> pd.Index:
        index = self._df.index
        if time is not None:
            times = pd.Index(self._column(time, "time"))
        elif index.nlevels > 1 or index.dtype.kind in "mM" or isinstance(index, pd.PeriodIndex):
            times = index.get_level_values(-1)
        else:
            raise ValueError(f"Pass time, the column of the times, among {list(self._df)}.")
        where = "the index," if times.name is None else f"column {times.name!r},"
        times = as_time_index(times, where)
        refuse_dates_as_numbers(times, where)
        return times

    def _is_litter(self, name: Hashable) -> bool:
        """Whether pandas made up this column for a trailing comma."""
        if not re.fullmatch(r"Unnamed: \d+", str(name)):
            return False
        if as_names(self._df[name]).notna().any():
            raise ValueError(
                f"Column {name!r} has values but no header, as row numbers do. Drop it, or give it "
                "a name if it is a channel."
            )
        return True

    def _refuse_values_without(self, what: Hashable, rows: ndarray) -> None:
        if len(rows):
            raise ValueError(
                f"The row at position {rows[0]} of the table has a value, but its {what} is "
                "missing. Fill that in, or drop the row."
            )

    def _id(self, position: int) -> str:
        return repr(self.ids[[position]].tolist()[0])


def _as_list(names: Any) -> list[Hashable]:
    if isinstance(names, pd.DataFrame):
        raise TypeError("Pass names of columns. To add another table, join it to the result.")
    if names is None:
        return []
    if isinstance(names, set | frozenset):
        return sorted(names, key=_natural_order)
    return list(names) if pd.api.types.is_list_like(names) else [names]


def _natural_order(name: Hashable) -> tuple[bool, Any]:
    """Digits sort as a number, whether or not they were read as text."""
    is_word = isinstance(name, str) and not re.fullmatch(r"-?\d+(\.\d+)?", name)
    return (is_word, name) if is_word or not isinstance(name, str) else (False, float(name))


def _number_ids(columns: list[pd.Series]) -> tuple[ndarray, pd.Index]:
    """Each row's position among the sorted ids, or -1 if it has none, and those ids."""
    codes, levels = [], []
    for column in map(as_names, columns):
        level = sorted(sorted(column.dropna().unique()), key=_natural_order)
        codes.append(pd.Index(level, dtype=object).get_indexer(column))
        levels.append(pd.Index(level, name=column.name))
    named, shape = np.min(codes, axis=0) >= 0, [len(level) for level in levels]
    if not named.any():
        raise ValueError("The table is empty: it has no row with an id.")
    series = np.full(len(named), -1)
    keys = np.ravel_multi_index([x[named] for x in codes], shape)
    keys, series[named] = np.unique(keys, return_inverse=True)
    ids = [level[x] for level, x in zip(levels, np.unravel_index(keys, shape), strict=True)]
    return series, ids[0] if len(ids) == 1 else pd.MultiIndex.from_arrays(ids)


def _aligned(target: pd.Series | pd.DataFrame, ids: pd.Index) -> pd.Series | pd.DataFrame:
    """The entries of `target` for `ids`. The two match as text, since files differ in dtypes."""
    numbered = isinstance(target.index, pd.RangeIndex) and target.index.name is None
    if numbered and not ids.equals(target.index):
        raise ValueError(
            "target is indexed by row numbers, not by id. Use set_index on it, or for a column of "
            "the table pass its name."
        )
    target = target[target.index.to_frame().notna().all(axis=1).to_numpy()]
    keys, wanted = _as_text(target.index), _as_text(ids)
    if not keys.is_unique:
        twice = target.index[keys.duplicated()].tolist()[0]
        raise ValueError(f"target has two entries for id {twice!r}. Keep one for each id.")
    _check_labelled((rows := keys.get_indexer(wanted)) < 0, ids)
    y = target.iloc[rows].set_axis(ids)
    _check_labelled(pd.DataFrame(y).isna().any(axis=1).to_numpy(), ids)
    return y


def _as_text(index: pd.Index) -> pd.Index:
    levels = (as_names(index.get_level_values(n)) for n in range(index.nlevels))
    return pd.Index([repr([*map(str, key)]) for key in zip(*levels, strict=True)], dtype=object)


def _check_labelled(missing: ndarray, ids: pd.Index) -> None:
    if missing.any():
        raise ValueError(
            f"{missing.sum()} id(s) have no target, such as {ids[missing].tolist()[0]!r}. Drop "
            "their rows, or convert them without target."
        )
