"""Euler's steps from knot to knot of a linear path, which `interpolate` and `discretize` define."""

import math

import numpy as np
from numpy import ndarray

from sk_nrsde._kernels.cpu.compiling import compiled, plain


def _fill_steps(
    dx: ndarray, u: ndarray, knots: ndarray, lengths: ndarray, lags: ndarray, ahead: int
) -> None:
    channels = knots.shape[2]
    for series in range(len(knots)):
        x = knots[series]
        length = lengths[series]
        for c in range(1, channels):
            last = -1
            for row in range(length + 1):
                if row < length and math.isnan(x[row, c]):
                    continue
                left = x[last, c] if last >= 0 else x[row, c] if row < length else 0.0
                for between in range(last + 1, row):
                    x[between, c] = left
                    if last >= 0 and row < length:
                        slope = (x[row, c] - left) / (x[row, 0] - x[last, 0])
                        x[between, c] += (x[between, 0] - x[last, 0]) * slope
                last = row
        for step in range(length - 1):
            for c in range(channels):
                dx[step, series, c] = x[step + 1, c] - x[step, c]
            for c in range(min(channels, u.shape[2])):
                u[step, series, c] = x[step + ahead, c]
        for n in range(len(lags)):
            row = 0
            for step in range(length - 1):
                time = x[step + ahead, 0] - lags[n]
                while row < length - 2 and x[row + 1, 0] <= time:
                    row += 1
                share = max((time - x[row, 0]) / (x[row + 1, 0] - x[row, 0]), 0.0)
                for c in range(1, channels):
                    past = x[row, c] + share * (x[row + 1, c] - x[row, c])
                    u[step, series, (n + 1) * (channels - 1) + c] = x[step + ahead, c] - past


def linear_steps(
    times: ndarray, values: ndarray, lengths: ndarray, lags: ndarray | None, reads_ahead: bool
) -> tuple[ndarray, ndarray, ndarray]:
    """The first point, and each step's change and inputs, as (steps, series, size).

    With `reads_ahead` the inputs are those at the end of a step.
    """
    knots = np.concatenate([times[..., None], values], axis=2, dtype=np.float64)
    shape = (max(lengths.max() - 1, 1), len(knots))
    channels = knots.shape[2]
    inputs = 0 if lags is None else channels + len(lags) * (channels - 1)
    dx = np.zeros((*shape, channels))
    u = np.zeros((*shape, inputs))
    given = plain(knots, lengths, np.zeros(0) if lags is None else lags)
    compiled(_fill_steps, dx.dtype)(dx, u, *given, int(reads_ahead))
    return given[0][:, 0], dx, u
