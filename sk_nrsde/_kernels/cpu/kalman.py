"""A Kalman filter and smoother in continuous time, for states that each decay at their own rate.

A state adds ``input * cos(2 pi frequency t + phase)`` times itself to the channel that owns it. So
cycles, seasons, drifts and regressions all have a diagonal transition.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from sk_nrsde._kernels.cpu.compiling import compiled, inlined, plain

# A surprise is an outlier beyond this many usual ones, unless the series has had its like before.
_OUTLIER = 5.0
_USUAL_KEPT = 0.9
_RECORD_KEPT = 0.998
MOVES_FOR_A_SCALE = 3
_VAGUE = 1e3


class System(NamedTuple):
    """Several settings of one linear model. A channel's first state is its level."""

    bounds: ndarray  # (channels + 1,), the first state of each channel, and the end
    columns: ndarray  # (states,), the input of each
    phases: ndarray  # (states,)
    start: ndarray  # (states,), the prior mean
    frequencies: ndarray  # (settings, states)
    rates: ndarray  # (settings, states)
    prior: ndarray  # (settings, states, states)
    noise: ndarray  # (settings, states, states), the covariance in a unit of time
    errors: ndarray  # (settings, channels), as variances
    shifts: ndarray  # (settings,), whether an outlier moves the level or counts as an error


class Observations(NamedTuple):
    """Single values, in order of series and time."""

    bounds: ndarray  # (series + 1,)
    rows: ndarray  # in the tables of times and inputs
    channels: ndarray
    values: ndarray
    moved: ndarray  # whether each differs from the one before it by more than rounding


class ForecastRequests(NamedTuple):
    """Origins at which the state is wanted, and values to predict from each."""

    bounds: ndarray  # (series + 1,), of the origins
    rows: ndarray  # (origins,); the values of that row are known
    target_bounds: ndarray  # (origins + 1,)
    target_rows: ndarray
    target_channels: ndarray


class Filtered(NamedTuple):
    """The filter's results. Most begin with the settings, and variances are for a scale of 1."""

    innovations: ndarray  # (observations,)
    variances: ndarray  # of the innovations
    sizes: ndarray  # standardised, with outliers cut back; NaN for a channel's first value
    offsets: ndarray  # what waves and regressions add to each observation
    means: ndarray  # (origins, states)
    covariances: ndarray  # (origins, states, states), if asked for
    uncertainties: ndarray  # (origins, channels), of the first setting alone: the state's variance
    predictions: ndarray  # (targets, 2): the mean, and the variance that the state gives it
    gains: ndarray  # (observations, 2, states + 1), for `smooth`, if any value is NaN


@inlined
def _basis(
    system: tuple, setting: int, channel: int, time: float, ahead: float, u: ndarray, out: ndarray
) -> None:
    """What each of the channel's states, as it was `ahead` before `time`, adds to its value."""
    bounds, columns, phases, _, frequencies, rates, _, _, _, _ = system
    for i in range(bounds[channel], bounds[channel + 1]):
        out[i] = u[columns[i]]
        if frequencies[setting, i] > 0:
            turns = frequencies[setting, i] * time
            out[i] *= math.cos(2 * math.pi * (turns - math.floor(turns)) + phases[i])
        if ahead > 0 and rates[setting, i] > 0:
            out[i] *= math.exp(-rates[setting, i] * ahead)


@inlined
def _project(
    basis: ndarray, first: int, end: int, mean: ndarray, covariance: ndarray, gain: ndarray
) -> tuple[float, float]:
    """The mean and variance of ``basis @ state``. `gain` gets its covariance with the state."""
    for j in range(len(gain)):
        gain[j] = 0.0
    for i in range(first, end):
        weight = basis[i]
        row = covariance[i]
        for j in range(len(gain)):
            gain[j] += weight * row[j]
    value = variance = 0.0
    for i in range(first, end):
        value += basis[i] * mean[i]
        variance += basis[i] * gain[i]
    return value, max(variance, 0.0)


@inlined
def _advance(
    rates: ndarray,
    noise: ndarray,
    pairs: ndarray,
    dt: float,
    mean: ndarray,
    covariance: ndarray,
    kept: ndarray,
) -> None:
    """Let `dt` pass. The last of `kept` is the step for which the others were computed."""
    size = len(mean)
    if dt <= 0:
        return
    if dt != kept[size]:
        kept[size] = dt
        for i in range(size):
            kept[i] = math.exp(-rates[i] * dt) if rates[i] > 0 else 1.0
    for i in range(size):
        if rates[i] > 0:
            mean[i] *= kept[i]
            for j in range(size):
                covariance[i, j] *= kept[i]
                covariance[j, i] *= kept[i]
    for n in range(len(pairs)):
        i = pairs[n, 0]
        j = pairs[n, 1]
        rate = rates[i] + rates[j]
        covariance[i, j] += noise[i, j] * ((1 - kept[i] * kept[j]) / rate if rate > 0 else dt)


@inlined
def _counted(size: float, moved: bool, past: ndarray) -> float:
    """`size`, cut back if it is an outlier. `past` is the channel's record of surprises."""
    total = past[1]
    weight = past[2]
    record = past[3]
    previous = past[4]
    moves = past[5]
    counted = size
    if moves >= MOVES_FOR_A_SCALE and total > 0:
        counted = min(size, max(_OUTLIER * math.sqrt(total / weight), record))
    past[1] = _USUAL_KEPT * total + counted**2
    past[2] = _USUAL_KEPT * weight + 1
    # The way back from a spike comes too soon to have the spike as its precedent.
    past[3] = max(_RECORD_KEPT * record, previous)
    past[4] = size
    past[5] = moves + moved
    return counted


@inlined
def _record(
    out: ndarray, basis: ndarray, first: int, end: int, gain: ndarray, value: float, variance: float
) -> None:
    for i in range(len(gain)):
        out[0, i] = basis[i] if first <= i < end else 0.0
        out[1, i] = gain[i]
    out[0, len(gain)] = value
    out[1, len(gain)] = variance


@inlined
def _add_jump(
    variance: float,
    shared: ndarray,
    levels: ndarray,
    level: int,
    covariance: ndarray,
    gain: ndarray,
) -> None:
    """Let a `level` jump. The other channels' levels follow, as far as their noise is `shared`."""
    for a in range(len(levels) - 1):
        pull = variance * shared[levels[a]] / shared[level]
        gain[levels[a]] += pull
        for b in range(len(levels) - 1):
            covariance[levels[a], levels[b]] += pull * shared[levels[b]] / shared[level]


def _filter(
    system: tuple,
    pairs: ndarray,
    times: ndarray,
    inputs: ndarray,
    observations: tuple,
    requests: tuple,
    first_scales: ndarray,
    first_wave: int,
    jumps: ndarray,
    out: tuple,
    work: tuple,
) -> None:
    levels, _, _, start, _, rates, prior, noise, errors, shifts = system
    bounds, rows, channels, values, moved = observations
    origin_bounds, origins, target_bounds, target_rows, target_channels = requests
    (
        innovations,
        variances,
        sizes,
        offsets,
        means,
        covariances,
        uncertainties,
        predictions,
        gains,
    ) = out
    mean, basis, gain, kept, covariance, past = work
    size = len(start)
    n_channels = len(levels) - 1
    for setting in range(len(rates)):
        kept[size] = 0.0
        for series in range(len(bounds) - 1):
            for i in range(size):
                mean[i] = start[i]
                for j in range(size):
                    covariance[i, j] = prior[setting, i, j]
            for i in range(n_channels):
                for j in range(past.shape[1]):
                    past[i, j] = 0.0
            k = bounds[series]
            origin = origin_bounds[series]
            now = math.nan
            while k < bounds[series + 1] or origin < origin_bounds[series + 1]:
                observes = k < bounds[series + 1] and (
                    origin == origin_bounds[series + 1] or rows[k] <= origins[origin]
                )
                row = rows[k] if observes else origins[origin]
                # The prior belongs to the first value, however much earlier it is asked for.
                dt = 0.0 if k == bounds[series] else times[row] - now
                _advance(rates[setting], noise[setting], pairs, dt, mean, covariance, kept)
                now = times[row]
                if not observes:
                    for i in range(size):
                        means[setting, origin, i] = mean[i]
                        for j in range(covariances.shape[3]):
                            covariances[setting, origin, i, j] = covariance[i, j]
                    for c in range(n_channels if setting == 0 else 0):
                        _basis(system, setting, c, now, 0.0, inputs[row], basis)
                        moments = _project(basis, levels[c], levels[c + 1], mean, covariance, gain)
                        uncertainties[origin, c] = moments[1]
                    for n in range(target_bounds[origin], target_bounds[origin + 1]):
                        c = target_channels[n]
                        then = times[target_rows[n]]
                        _basis(system, setting, c, then, then - now, inputs[target_rows[n]], basis)
                        moments = _project(basis, levels[c], levels[c + 1], mean, covariance, gain)
                        predictions[setting, n, 0], predictions[setting, n, 1] = moments
                    origin += 1
                    continue

                c = channels[k]
                level = levels[c]
                end = levels[c + 1]
                for a in range(jumps.shape[1]):
                    if jumps[k, a] > 0:
                        shared = noise[setting, levels[a]]
                        _add_jump(jumps[k, a], shared, levels, levels[a], covariance, gain)
                _basis(system, setting, c, now, 0.0, inputs[row], basis)
                predicted, variance = _project(basis, level, end, mean, covariance, gain)
                if math.isnan(values[k]):
                    _record(gains[setting, k], basis, level, end, gain, predicted, math.inf)
                    k += 1
                    continue
                surprise = values[k] - predicted
                variance = variance + errors[setting, c]
                innovations[setting, k] = surprise
                variances[setting, k] = variance
                raw = abs(surprise) / math.sqrt(variance)
                excess = 0.0
                shifted = shifts[setting]
                if past[c, 0] > 0:
                    sizes[setting, k] = counted = _counted(raw, moved[k], past[c])
                    if counted < raw and not len(jumps):
                        excess = variance * (min(raw / counted, 1e4) ** 2 - 1)
                else:
                    past[c, 0] = 1.0
                    sizes[setting, k] = math.nan
                    if raw >= _OUTLIER * first_scales[series, c]:  # A series unlike the panel's.
                        mean[level] += surprise
                        covariance[level, level] += _VAGUE
                        gain[level] += _VAGUE
                        surprise = 0.0
                        variance = variance + _VAGUE
                        shifted = False
                if excess > 0 and shifted:
                    _add_jump(excess, noise[setting, level], levels, level, covariance, gain)
                variance += excess
                if gains.shape[1]:
                    _record(gains[setting, k], basis, level, end, gain, surprise, variance)
                for i in range(size):
                    weight = gain[i] / variance
                    line = covariance[i]
                    mean[i] += weight * surprise
                    for j in range(size):
                        line[j] -= weight * gain[j]
                offsets[setting, k] = 0.0
                for i in range(level + first_wave, end):
                    offsets[setting, k] += basis[i] * mean[i]
                k += 1


def run_filter(
    system: System,
    times: ndarray,
    inputs: ndarray,
    observations: Observations,
    first_scales: ndarray,
    requests: ForecastRequests | None = None,
    covariances: bool = False,
    first_wave: int = 0,
    jumps: ndarray | None = None,
) -> Filtered:
    """Filter every series under every setting.

    Parameters
    ----------
    times : (rows,)
    inputs : (rows, inputs)
    first_scales : (series, channels)
        A first value that lies far from the prior, at this scale, sets its channel's level.
    first_wave
        The place among a channel's states from which they count as its offset.
    jumps : (observations, channels), optional
        The variance of each level's jump before each. Then no value counts as an outlier.
    """
    none = np.zeros(0, dtype=np.int64)
    requests = requests or ForecastRequests(
        0 * observations.bounds, none, np.zeros(1, int), none, none
    )
    (settings, size) = system.rates.shape
    n = len(observations.rows)
    origins = len(requests.rows)
    innovations, variances, sizes, offsets = np.empty((4, settings, n))
    out = Filtered(
        innovations,
        variances,
        sizes,
        offsets,
        np.empty((settings, origins, size)),
        np.empty((settings, origins, size, size * covariances)),
        np.empty((origins, len(system.bounds) - 1)),
        np.empty((settings, len(requests.target_rows), 2)),
        np.empty((settings, n * bool(np.isnan(observations.values).any()), 2, size + 1)),
    )
    work = *np.empty((3, size)), np.empty(size + 1), np.empty((size, size))
    pairs, times, inputs, first_scales = plain(
        np.argwhere(system.noise.any(axis=0)), times, inputs, first_scales
    )
    compiled(_filter, times.dtype)(
        plain(*system),
        pairs,
        times,
        inputs,
        plain(*observations),
        plain(*requests),
        first_scales,
        first_wave,
        *plain(np.zeros((0, 0)) if jumps is None else jumps),
        tuple(out),
        (*work, np.empty((len(system.bounds) - 1, 6))),
    )
    return out


def _smooth(
    gains: ndarray, kept: ndarray, shocks: ndarray, errors: ndarray, out: ndarray, state: ndarray
) -> None:
    size = len(state)
    # What the filter would miss of a simulated series (Durbin and Koopman's simulation smoother).
    for k in range(len(out)):
        out[k] = errors[k]
        for i in range(size):
            state[i] = kept[k, i] * state[i] + shocks[k, i]
            out[k] += gains[k, 0, i] * state[i]
        for i in range(size):
            state[i] -= gains[k, 1, i] * out[k] / gains[k, 1, size]
    for i in range(size):
        state[i] = 0.0
    for k in range(len(out) - 1, -1, -1):
        later = 0.0
        for i in range(size):
            later += gains[k, 1, i] * state[i]
        news = (gains[k, 0, size] - out[k] - later) / gains[k, 1, size]
        out[k] += gains[k, 0, size] + later
        for i in range(size):
            state[i] = kept[k, i] * (state[i] + gains[k, 0, i] * news)


def smooth(gains: ndarray, kept: ndarray, shocks: ndarray, errors: ndarray) -> ndarray:
    """A draw of each observation that is NaN, given all others. With no noise it is the mean.

    Parameters
    ----------
    gains
        Those of `Filtered`, for one setting.
    kept : (observations, states)
        The share of each state that lasts from the observation before; 0 where a series begins.
    shocks : (observations, states)
        Draws of the noise in that time, or of the prior.
    errors : (observations,)
    """
    out = np.empty(len(errors))
    compiled(_smooth, out.dtype)(*plain(gains, kept, shocks, errors), out, np.zeros(kept.shape[1]))
    return out
