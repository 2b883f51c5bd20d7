"""A Kalman filter that follows the seasonal pattern of each series."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from sk_nrsde._kernels.cpu.compiling import compiled

# An innovation beyond this many deviations moves the pattern no more than one of that size.
_OUTLIER = 3.0


class Followed(NamedTuple):
    """What the filter found."""

    offsets: ndarray  # (rows,): the harmonics at each, as estimated from the earlier rows alone
    patterns: (
        ndarray  # (series, 2 * harmonics): the last estimates, of each cosine and sine in turn
    )
    doubts: ndarray  # their variances
    sizes: ndarray  # (rows,): of the one-step errors, in deviations, or NaN
    loss: float  # the sum of the absolute one-step errors


def _filter(
    starts: ndarray,
    times: ndarray,
    values: ndarray,
    frequencies: ndarray,
    prior: ndarray,
    drift: ndarray,
    step_variance: float,
    error_variance: float,
    offsets: ndarray,
    patterns: ndarray,
    doubts: ndarray,
    sizes: ndarray,
    covariance: ndarray,
    work: ndarray,
) -> float:
    size = len(prior)
    loss = 0.0
    state = work[0]
    basis = work[1]
    gain = work[2]
    for series in range(len(starts) - 1):
        for i in range(size):
            state[i] = 0.0
            for j in range(size):
                covariance[i, j] = prior[i] if i == j else 0.0
        latest = math.nan
        for row in range(starts[series], starts[series + 1]):
            basis[0] = 1.0
            basis[1] = times[row] - times[starts[series]]
            offsets[row] = 0.0
            for k in range(len(frequencies)):
                angle = 2 * math.pi * frequencies[k] * times[row]
                basis[2 * k + 2] = math.cos(angle)
                basis[2 * k + 3] = math.sin(angle)
            for i in range(2, size):
                offsets[row] += basis[i] * state[i]
            if math.isnan(values[row]):
                continue
            if math.isnan(latest):
                state[0] = values[row]
                latest = times[row]
            covariance[0, 0] += step_variance * (times[row] - latest)
            for i in range(size):
                covariance[i, i] += drift[i] * (times[row] - latest)
            latest = times[row]
            spread = error_variance
            for i in range(size):
                gain[i] = 0.0
                for j in range(size):
                    gain[i] += covariance[i, j] * basis[j]
                spread += gain[i] * basis[i]
            surprise = values[row] - state[0] - state[1] * basis[1] - offsets[row]
            loss += abs(surprise)
            sizes[row] = abs(surprise) / math.sqrt(spread)
            usual = _OUTLIER * math.sqrt(spread)
            kept = min(max(surprise, -usual), usual)
            for i in range(size):
                state[i] += gain[i] * kept / spread
                for j in range(size):
                    covariance[i, j] -= gain[i] * gain[j] / spread
            # The level takes the rest, and stays ready to go back.
            state[0] += surprise - kept
            covariance[0, 0] += (surprise - kept) ** 2
        for i in range(size - 2):
            patterns[series, i] = state[i + 2]
            doubts[series, i] = covariance[i + 2, i + 2]
    return loss


def follow(
    starts: ndarray,
    times: ndarray,
    values: ndarray,
    frequencies: ndarray,
    variances: ndarray,
    noise: tuple[float, float],
    change: float,
) -> Followed:
    """Filter ``value = random walk + slope * t + harmonics + error``, in each series.

    Parameters
    ----------
    starts : (series + 1,)
        The first row of each series, and the end.
    times, values : (rows,)
        NaN is a missing value.
    frequencies, variances : (harmonics,)
        With the prior variance of each one's two coefficients.
    noise
        The variance of the walk in a unit of time, and that of the error.
    change
        The share of its prior variance by which a coefficient wanders in a unit of time.
    """
    seasonal = np.repeat(variances, 2)
    prior = np.append([1e4 * (seasonal.sum() + sum(noise)), sum(noise)], seasonal)
    drift = np.append([0, 0], change * seasonal)
    size = len(prior)
    offsets = np.empty(len(times))
    sizes = np.full(len(times), np.nan)
    patterns, doubts = np.empty((2, len(starts) - 1, size - 2))
    inputs = (
        np.require(x, np.float64, ["C", "W"]) for x in (times, values, frequencies, prior, drift)
    )
    loss = compiled(_filter, offsets.dtype)(
        starts.astype(np.int64),
        *inputs,
        *map(float, noise),
        offsets,
        patterns,
        doubts,
        sizes,
        np.empty((size, size)),
        np.empty((3, size)),
    )
    return Followed(offsets, patterns, doubts, sizes, loss)
