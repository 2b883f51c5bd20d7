"""Columns of values and times: their order by name, and any dtype as float64."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray

Names = tuple[Hashable, ...]


def reordering(found: Names | None, expected: Names | None) -> list[int] | None:
    """Where each expected name is, if the names differ in their order alone."""
    if not found or not expected or found == expected or set(found) != set(expected):
        return None
    position = {name: n for n, name in enumerate(found)}
    unique = len(position) == len(found) == len(expected)
    return [position[name] for name in expected] if unique else None


def as_floats(data: Any, where: str = "X") -> ndarray:
    """`data` as a float64 array, with NaN for any kind of missing value."""
    if hasattr(data, "detach"):  # A torch tensor, on any device.
        data = data.detach().cpu()
        data = data.double().numpy() if data.is_floating_point() else data.numpy()
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan, as_floats(data.data, where))
    try:
        array = data.to_numpy() if isinstance(data, pd.DataFrame | pd.Series) else np.asarray(data)
    except ValueError as error:
        raise ValueError(
            f"The channels of {where} differ in length. Fill the shorter ones with NaN."
        ) from error
    if array.dtype.kind in "fiub":
        return array.astype(np.float64, copy=False)
    if isinstance(data, pd.DataFrame):
        columns = [
            as_floats(column, f"column {name!r} of {where}") for name, column in data.items()
        ]
        return np.stack(columns, axis=1) if columns else np.empty(data.shape)
    if array.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported, in {where}. Pass the two parts as separate channels."
        )
    if array.dtype.kind in "mM" or getattr(getattr(data, "dtype", None), "kind", "O") in "mM":
        raise ValueError(
            f"There are times in {where}, where values are expected. "
            "Time belongs in the index of a series: use set_index."
        )
    try:
        return np.where(pd.isna(array), np.nan, array.astype(object)).astype(np.float64)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(
            f"Not every value in {where} is a number: {error}. "
            "Encode categories as numbers, and write a missing value as NaN."
        ) from error


def elapsed(index: pd.Index, series: ndarray) -> tuple[ndarray, bool]:
    """The time since the earliest row of the same series, and whether it is in seconds.

    The origin is subtracted before the conversion to float, which epoch nanoseconds would not
    survive. A missing time is NaN.
    """
    times = typed_times(index)
    since = times - times.groupby(series).transform("min")
    if since.dtype.kind == "m":
        return (since / pd.Timedelta(seconds=1)).to_numpy(np.float64), True
    return since.to_numpy(np.float64, na_value=np.nan), False


def typed_times(index: pd.Index) -> pd.Series:
    """`index` as numbers, timedeltas or datetimes in UTC."""
    times = as_time_index(index)
    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    if times.dtype.kind == "M":
        return pd.Series(pd.to_datetime(times, utc=True))
    # A narrow type could overflow or round in the subtraction.
    wide = {"f": "float64", "i": "Int64", "u": "UInt64", "m": times.dtype}
    return pd.Series(times).astype(wide.get(times.dtype.kind, "float64"))


def as_time_index(index: pd.Index) -> pd.Index:
    """`index` with a dtype of numbers, timedeltas, periods or datetimes."""
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(np.asarray(index))
    if isinstance(index, pd.PeriodIndex):
        return index
    kind = index.dtype.kind
    content = pd.api.types.infer_dtype(index) if kind == "O" else None
    if kind == "M" or content in ("datetime", "datetime64", "date"):
        zoned = kind == "O" and any(getattr(x, "tzinfo", None) for x in index)
        return pd.DatetimeIndex(pd.to_datetime(index, utc=zoned))
    if kind == "m" or content in ("timedelta", "timedelta64"):
        return pd.TimedeltaIndex(index)
    if kind in "fiu" or content in ("integer", "floating", "mixed-integer-float", "empty"):
        return pd.to_numeric(index)
    raise ValueError(
        "The index of a series is its time, and must be all numbers, all datetimes, all timedeltas "
        f"or all periods of one frequency; got {content or index.dtype} values such as "
        f"{index[0]!r}. Convert it with pd.to_datetime, pd.to_timedelta or pd.to_numeric."
    )
