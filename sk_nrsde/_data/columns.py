"""Columns of values: their order by name, and any dtype as float64."""

import re
import unicodedata
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray

Names = tuple[Hashable, ...]

# What a missing value turns into as text. Among labels the longer list would hit real words.
EMPTY_LABELS = frozenset({"", "nan", "NaN", "<NA>", "NaT"})
EMPTY_NUMBERS = EMPTY_LABELS | {"NA", "N/A", "n/a", "#N/A", "null", "NULL", "None"}
_TRUTHS = {"true": 1.0, "false": 0.0}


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
    cells = np.where(pd.isna(array), np.nan, array.astype(object))
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError):
        return np.array([_as_float(cell, where) for cell in cells.flat]).reshape(cells.shape)


def _as_float(cell: Any, where: str) -> float:
    if isinstance(cell, str):
        if (text := cell.strip()) in EMPTY_NUMBERS:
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


def as_names(column: pd.Series | pd.Index) -> pd.Series:
    """Ids, categories or labels, free of the marks that a file or an empty row leaves on them.

    Text is stripped, its accents are composed, and whole numbers that a gap made into floats are
    integers again.
    """
    codes, distinct = pd.factorize(column)
    names = [_as_name(x) for x in distinct.tolist()]
    if any(isinstance(x, str) for x in names):
        names = [x if x is None else str(x) for x in names]
    return pd.Series(np.array([*names, None], dtype=object)[codes], name=column.name, dtype=object)


def _as_name(label: Hashable) -> Hashable:
    if isinstance(label, str):
        name = unicodedata.normalize("NFC", label.strip())
        return None if name in EMPTY_LABELS else name
    return int(label) if isinstance(label, float) and label.is_integer() else label
