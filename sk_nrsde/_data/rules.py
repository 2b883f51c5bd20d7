"""The choices in reading an input that depend on its form."""

import pandas as pd

from sk_nrsde._data.tables.foreign import in_time
from sk_nrsde._data.tables.input_rows import is_collection, is_long

_MOST_COLOURS = 4


def channel_axis(given: int | str, shape: tuple[int, ...]) -> int:
    """Images have few channels, and more rows and columns. Set by `channel_axis`."""
    if not isinstance(given, str):
        return int(given)
    axes = [axis for axis in (1, -1) if shape[axis] <= _MOST_COLOURS]
    if len(axes) != 1:
        raise ValueError(
            f"It is not clear which axis of X {shape} holds the channels. Set channel_axis=1 for "
            "(images, channels, height, width), or -1 for (images, height, width, channels)."
        )
    return axes[0]


def time_axis(given: int | str, X: object) -> int:
    """A lone column, or a table with an index of times, is one series. Set by `time_axis`."""
    if not isinstance(given, str):
        return int(given)
    X = in_time(X)
    if isinstance(X, pd.Series) or is_collection(X) or is_long(X):
        return int(not isinstance(X, pd.Series))
    timed = pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex
    return int(
        not (isinstance(getattr(X, "index", None), timed) or getattr(X, "shape", ())[1:] == (1,))
    )
