"""Values of any dtype as float64."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray

from sk_nrsde._data.tables.foreign import as_pandas, is_xarray
from sk_nrsde._data.tables.names import EMPTY_LABELS

EMPTY_NUMBERS = EMPTY_LABELS | {"NA", "N/A", "n/a", "#N/A", "null", "NULL", "None"}
_TRUTHS = {"true": 1.0, "false": 0.0}


def as_floats(data: Any, where: str = "X") -> ndarray:
    """`data` as a float64 array, with NaN for any kind of missing value."""
    if hasattr(data, "detach"):  # A torch tensor, on any device.
        data = data.detach().cpu()
        data = data.double().numpy() if data.is_floating_point() else data.numpy()
    data = data.to_numpy() if is_xarray(data) else as_pandas(data)
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan, as_floats(data.data, where))
    if isinstance(data, pd.Series) and data.dtype.kind in "fiub":
        return data.to_numpy(np.float64, na_value=np.nan)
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
    cells = np.where(pd.isna(array), np.nan, array.astype(object, copy=False))
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError):
        return np.array([_as_float(cell, where) for cell in cells.flat]).reshape(cells.shape)


def _as_float(cell: Any, where: str) -> float:
    if isinstance(cell, str):
        text = cell.strip()
        if text in EMPTY_NUMBERS:
            return np.nan
        cell = _TRUTHS.get(text.lower(), cell)
    try:
        return float(cell)
    except (TypeError, ValueError) as error:
        remedy = "Encode categories as numbers, and write a missing value as NaN."
        if isinstance(cell, str) and has_number_with_comma(cell):
            remedy = (
                "The comma may mark decimals or thousands. Say which when you read the file, as "
                "in pd.read_csv(..., decimal=',') or thousands=','."
            )
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"Not every value in {where} is a number: {error}. {remedy}") from error


def has_number_with_comma(text: str) -> bool:
    """Whether `text` is like 1,5 or 1.234,5."""
    return bool(re.fullmatch(r"\s*[-+]?[\d.]*(,[\d.]+)+([eE][-+]?\d+)?\s*", text))
