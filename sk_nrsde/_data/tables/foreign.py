"""Tables of other libraries, and pandas' Arrow and nullable dtypes, as plain pandas."""

import re
from collections.abc import Hashable
from typing import Any, TypeVar

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa

_Column = TypeVar("_Column", pd.Series, pd.Index)

_USUAL = (np.ndarray, list, tuple, pd.DataFrame, pd.Series, pd.Index)
_NO_TABLES = ("builtins", "datetime", "decimal", "numpy", "pandas", "torch")  # Quick to rule out
_INDEX_MARK = "__index__"  # sktime's, on the columns of a polars frame
# Floats would not hold all of their digits.
_LONG_INTEGERS = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
_DIMENSIONS = {
    "time": r"t|time.*|.*[ _]time|date(time)?s?|steps?",
    "channel": r"(channel|variable|var|feature|component|sensor|band)s?",
    "series": r"series|(.*[ _])?ids?|(instance|sample|case|subject|patient|record|item)s?|batch",
}


def is_foreign(data: object) -> bool:
    """Whether `data` is a table, a column or a labelled array that is not of pandas."""
    if isinstance(data, _USUAL):
        return isinstance(data, np.ndarray) and data.dtype.names is not None
    if type(data).__module__.partition(".")[0] in _NO_TABLES:
        return False
    return is_xarray(data) or _wrapped(data) is not data


def is_xarray(data: object) -> bool:
    """Whether `data` is a DataArray or a Dataset."""
    return type(data).__module__.startswith("xarray")


def as_pandas(data: Any) -> Any:
    """A foreign table or column with all of its columns, and anything else as it is."""
    if not is_foreign(data):
        return data
    if is_xarray(data):
        return data.to_pandas() if getattr(data, "ndim", 3) <= 2 else _from_xarray(data)
    if isinstance(data, np.ndarray):
        return pd.DataFrame(data)
    wrapped = _wrapped(data)
    table = wrapped.to_frame() if isinstance(wrapped, nw.Series) else wrapped.lazy().collect()
    frame = table.to_arrow().to_pandas(date_as_object=False, types_mapper=_LONG_INTEGERS.get)
    frame = plain_table(frame)
    return (
        frame.iloc[:, 0].rename(wrapped.name or None) if isinstance(wrapped, nw.Series) else frame
    )


def in_time(data: Any, name: str = "X") -> Any:
    """`as_pandas`, with time in the index. A table with no index has it in its column of times.

    If times repeat there, the columns of text tell the series apart.
    """
    if not is_foreign(data):
        return data
    frame = _from_xarray(data) if is_xarray(data) else as_pandas(data)
    if not has_no_times(frame) or isinstance(frame, pd.Series):
        return frame
    marked = [x for x in frame if str(x).startswith(_INDEX_MARK)]
    if marked:
        return frame.set_index(marked).rename_axis([x.removeprefix(_INDEX_MARK) for x in marked])
    times = [x for x, dtype in frame.dtypes.items() if dtype.kind in "mM"]
    if len(times) > 1:
        raise ValueError(
            f"{name} has several columns of times, {times}. Keep the one that is time."
        )
    if not times:
        return frame
    kinds = {x: pd.api.types.infer_dtype(frame[x]) for x in frame}
    repeats = frame[times[0]].dropna().duplicated().any()
    words = (x for x, kind in kinds.items() if kind in ("string", "categorical"))
    ids = [x for x in words if repeats or frame[x].nunique() == 1]
    codes = [x for x, kind in kinds.items() if kind == "integer"]
    if repeats and not ids and codes:
        raise ValueError(
            f"Times repeat in column {times[0]!r} of {name}, and it is not clear whether {codes} "
            "are ids or values. Make ids text, and values floats."
        )
    return frame.set_index([*ids, *times])


def has_no_times(converted: pd.DataFrame | pd.Series) -> bool:
    """Whether the rows of what was foreign have only their positions."""
    return isinstance(converted.index, pd.RangeIndex) and converted.index.name is None


def plain(column: _Column) -> _Column:
    """`column` with the dtype that pandas would give it unasked. Integers with gaps stay exact."""
    is_nullable_text = isinstance(column.dtype, pd.StringDtype) and column.dtype.na_value is pd.NA
    if isinstance(column.dtype, pd.ArrowDtype) or is_nullable_text:
        cells = pa.array(column.array).to_pandas(
            date_as_object=False, types_mapper=_LONG_INTEGERS.get
        )
        own = {"index": column.index} if isinstance(column, pd.Series) else {}
        column = type(column)(cells.array, name=column.name, **own)
    numbers = getattr(column.dtype, "numpy_dtype", None)
    if (
        numbers is not None
        and column.dtype.kind in "fiub"
        and (numbers.kind == "f" or not column.hasnans)
    ):
        return column.astype(numbers)
    return column


def plain_table(table: pd.DataFrame) -> pd.DataFrame:
    """A copy of `table` in which each column has its `plain` dtype."""
    table = table.copy(deep=False)
    for position in np.flatnonzero([not isinstance(x, np.dtype) for x in table.dtypes]).tolist():
        table.isetitem(position, plain(table.iloc[:, position]))
    return table


def in_form_of(original: Any, filled: pd.DataFrame | pd.Series) -> Any:
    """The foreign `original`, with the values of `filled`, which is like its `in_time`."""
    columns = pd.DataFrame(filled)
    if isinstance(original, np.ndarray):
        return columns.to_records(index=False)
    if is_xarray(original):
        outer, time, channel = _roles(original)
        shape = [original.sizes[x] for x in (*outer, time)]
        if hasattr(original, "data_vars"):
            new = {x: ([*outer, time], columns[x].to_numpy().reshape(shape)) for x in columns}
            return original.assign(new).transpose(*original.dims)
        ordered = original.transpose(*outer, time, *[channel] * (channel is not None))
        return ordered.copy(data=filled.to_numpy().reshape(ordered.shape)).transpose(*original.dims)
    wrapped = _wrapped(original)
    table = wrapped.to_frame() if isinstance(wrapped, nw.Series) else wrapped.lazy().collect()
    names = table.columns if isinstance(wrapped, nw.Series) else list(columns)
    cells = zip(names, columns.to_numpy().T, strict=True)
    table = table.with_columns(nw.new_series(*x, backend=table.implementation) for x in cells)
    return (table[names[0]] if isinstance(wrapped, nw.Series) else table).to_native()


def _wrapped(data: Any) -> Any:
    wrapped = nw.from_native(data, allow_series=True, pass_through=True)
    if wrapped is data and hasattr(data, "__arrow_c_stream__"):
        return nw.from_arrow(data, backend="pyarrow")
    return wrapped


def _roles(data: Any) -> tuple[list[Hashable], Hashable, Hashable]:
    """The dimensions of the series, that of time, and that of the channels or else None."""
    named = {
        role: [x for x in data.dims if re.fullmatch(pattern, str(x), re.IGNORECASE)]
        for role, pattern in _DIMENSIONS.items()
    }
    timed = [x for x in data.dims if data[x].dtype.kind in "mM"]
    times = timed if len(timed) == 1 else named["time"]
    if len(times) != 1:
        raise ValueError(
            f"The dimensions {tuple(data.dims)} do not say which is time. Name it so, as in "
            "rename({...: 'time'})."
        )
    others = [x for x in data.dims if x != times[0]]
    channels = [x for x in others if x in named["channel"]]
    if not channels and len(others) > 1 and not hasattr(data, "data_vars"):
        channels = [x for x in others if x not in named["series"]]
    if len(channels) > 1 - hasattr(data, "data_vars"):
        raise ValueError(
            f"The dimensions {tuple(data.dims)} do not say which holds the channels. A DataArray "
            "may have one named 'channel'. In a Dataset each variable is a channel."
        )
    return [x for x in others if x not in channels], times[0], next(iter(channels), None)


def _from_xarray(data: Any) -> pd.DataFrame | pd.Series:
    outer, time, channel = _roles(data)
    if hasattr(data, "data_vars"):
        return data.to_dataframe([*outer, time])[list(data.data_vars)]
    if channel is None:
        return data.transpose(*outer, time).to_series()
    ordered = data.transpose(*outer, time, channel)
    index = ordered.isel({channel: 0}).coords.to_index([*outer, time])
    names = ordered.get_index(channel).rename(None)
    return pd.DataFrame(ordered.to_numpy().reshape(len(index), -1), index, names)
