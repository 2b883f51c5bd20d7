"""Predictions of past values from the values before them, and how surprising those were."""

from collections.abc import Iterator

import numpy as np
from numpy import ndarray

from sk_nrsde._data.history import History, Points, Table
from sk_nrsde._data.limits import check_size, chunk_bytes
from sk_nrsde._forecasting.forecast_predictor import ForecastPredictor

_LEAST_PATHS = 4000
_TAIL = 0.005  # the share of the paths, at each end, from which the tail is extrapolated


def paths_at(
    predictor: ForecastPredictor,
    history: History,
    times: ndarray,
    n_past: int,
    n_samples: int,
    is_joint: bool,
) -> Iterator[ndarray]:
    """Yield paths at `times`, whose first `n_past` are each predicted from the values before."""
    if not n_past:
        yield from predictor.forecast(history, times, n_samples, None, is_joint)
        return
    each = 32 * n_samples * times.shape[1] * history.y.values.shape[1]
    check_size(each, f"{n_samples:,} paths of {times.shape[1]:,} times", "Lower n_mc")
    size = max(int(chunk_bytes() / each), 1)
    for first in range(0, len(times), size):
        own = times[first : first + size]
        numbers = np.full(len(times), -1)
        numbers[first : first + size] = range(len(own))
        some = history.renumbered(numbers, len(own))
        wanted = Points(np.arange(len(own)).repeat(n_past), own[:, :n_past].ravel())
        paths = np.hstack(list(predictor.next_values(some, wanted, n_samples)))
        paths = paths.reshape(n_samples, len(own), n_past, -1).swapaxes(2, 3)
        # They were drawn with the same numbers, but one-step errors are independent.
        rng = np.random.default_rng(predictor.seed)
        order = rng.random((n_samples, 1, 1, n_past)).argsort(axis=0)
        paths = np.take_along_axis(paths, order, axis=0)
        if n_past < own.shape[1]:
            ahead = predictor.forecast(some, own[:, n_past:], n_samples, None, is_joint)
            paths = np.concatenate([paths, np.hstack(list(ahead))], axis=3)
        yield paths


def surprises(
    predictor: ForecastPredictor, history: History, table: Table, n_samples: int
) -> ndarray:
    """Minus the decimal logarithm of the two-sided p-value of each value in `table`."""
    scores = np.full(table.values.shape, np.nan)
    rows = np.lexsort((table.times, table.series))
    rows = rows[~np.isnan(table.values[rows]).all(axis=1)]
    if len(rows):
        wanted = table.where(rows).points
        for paths in predictor.next_values(history, wanted, max(n_samples, _LEAST_PATHS)):
            some, rows = np.split(rows, [paths.shape[1]])
            ordered = np.sort(np.moveaxis(paths[..., 0], 0, -1))
            y = table.values[some, :, None]
            logs = np.minimum(
                _log_share_above(ordered, y), _log_share_above(-ordered[..., ::-1], -y)
            )
            scores[some] = np.maximum(-(logs + np.log(2)) / np.log(10), 0)
    return scores


def _log_share_above(ordered: ndarray, y: ndarray) -> ndarray:
    """The log probability of a draw above `y`, from the sorted draws `ordered`.

    A tie counts half. Where the draws thin out, an exponential tail goes on from them.
    """
    count = round(_TAIL * ordered.shape[-1])
    share = ((ordered > y).sum(-1) + (ordered >= y).sum(-1)) / (2 * ordered.shape[-1])
    y = y[..., 0]
    edge = ordered[..., -count - 1]
    at_edge = ((ordered > edge[..., None]).mean(-1) + (ordered >= edge[..., None]).mean(-1)) / 2
    # The last term is for counts, whose highest draws may all be alike.
    length = ordered[..., -count:].mean(-1) - edge + 1e-9 * (np.abs(y) + np.abs(edge)) + 1e-300
    length = np.maximum(length, 0.15 * (ordered % 1 == 0).all(-1))
    tail = np.log(np.minimum(at_edge, _TAIL).clip(min=1e-300)) - (y - edge) / length
    return np.where(y <= edge, np.log(share.clip(min=1e-300)), tail)
