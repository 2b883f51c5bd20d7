"""Put the channels of later input in the order of those in training, or say why not."""

import warnings
from dataclasses import replace

import numpy as np

from sk_nrsde._data.tables.input_rows import Rows
from sk_nrsde._data.tables.names import Names, are_chosen, near_matches, positions, reordering
from sk_nrsde._data.tables.series_array import NUMBERS


def in_channel_order(rows: Rows, expected: Names | None, count: int, owner: str) -> Rows:
    """`rows` with the `count` channels of training, which may have had names."""
    names = rows.channel_names
    channels = rows.values.shape[1]
    order = reordering(names, expected)
    if order:
        return _taken(rows, order)
    if names and expected and names != expected:
        places = positions(names, expected)
        unknown = [n for n in range(channels) if n not in places]
        missing = [x for x, place in zip(expected, places, strict=True) if place is None]
        if rows.listed and len(missing) < count:
            new = [names[n] for n in unknown if not np.isnan(rows.values[:, n]).all()]
            if new:
                warnings.warn(
                    f"X has the variables {new}, which {owner} did not see in training and "
                    f"ignores.{near_matches(new, expected)}",
                    stacklevel=2,
                )
            return _taken(rows, places)
        if channels != count or (are_chosen(names) and are_chosen(expected)):
            raise ValueError(
                _mismatch(names, expected, [names[n] for n in unknown], missing, owner)
            )
    if channels != count:
        raise ValueError(
            f"X has {channels} channels, but {owner} was fitted on {count}. {_remedy(rows)}"
        )
    return rows


def _taken(rows: Rows, places: list[int] | list[int | None]) -> Rows:
    """The rows with the channels at `places`. None stands for one that was not measured."""
    values = rows.values[:, [n or 0 for n in places]]
    values[:, [n is None for n in places]] = np.nan
    kinds = rows.kinds and tuple(NUMBERS if n is None else rows.kinds[n] for n in places)
    return replace(rows, values=values, kinds=kinds)


def _mismatch(names: Names, expected: Names, unknown: list, missing: list, owner: str) -> str:
    if len(names) == len(expected):
        start = f"X has the channels {names}, but {owner} was fitted on {expected}."
    else:
        start = (
            f"X has {len(names)} channels, but {owner} was fitted on {len(expected)}, and needs "
            f"{expected}."
        )
    parts = [f" Unknown: {unknown}."] * bool(unknown) + [f" Missing: {missing}."] * bool(missing)
    remedy = " Rename or drop columns to match. An absent channel can be all NaN."
    return start + "".join(parts) + near_matches(unknown, missing) + remedy


def _remedy(rows: Rows) -> str:
    if rows.shape is None:
        return f"It has {rows.channel_names}. An absent channel can be all NaN."
    if rows.width:
        return (
            f"A 2D array is read as one univariate series per row; got {rows.shape}. "
            "For a single (channels, time) series, pass X[None]."
        )
    if len(rows.shape) == 3:
        return (
            f"Arrays are read as (series, channels, time); got {rows.shape}. "
            "If time is your second axis, pass X.transpose(0, 2, 1)."
        )
    return (
        f"Arrays in a list are read as (channels, time); got {rows.shape}. "
        "If time is your first axis, pass [x.T for x in X]."
    )
