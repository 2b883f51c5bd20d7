"""The linear SDE of a few related channels, as the Kalman filter reads it.

A channel's value is a level, plus a drift times the time, plus two modes that revert, a damped
cycle, seasonal waves, a regression and an error. The level's slope reverts too: a damped trend.
The cycle's noise takes time to show, as does a push on a pendulum, so its path can be smooth.
"""

from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

import numpy as np
from numpy import ndarray

from sk_nrsde._files.records import record
from sk_nrsde._forecasting.encoding.periods import Harmonics
from sk_nrsde._kernels.cpu.kalman import System


class Setting(IntEnum):
    """A channel's settings, each a logarithm, in its units and in native steps."""

    LEVEL = 0  # the variance that its noise adds in a step, like the next three
    FAST = 1
    SLOW = 2
    CYCLE = 3
    TREND = 4  # the variance of the slope
    ERROR = 5
    FIRST_LEVEL = 6  # the prior's variance, like the next three
    DRIFT = 7
    SEASON = 8  # as a multiple of each harmonic's strength
    REGRESSION = 9
    SEASON_CHANGE = 10
    SEASON_TILT = 11  # how much faster the stronger harmonics change; no logarithm
    TREND_RATE = 12
    FAST_RATE = 13
    SLOW_RATE = 14
    CYCLE_RATE = 15
    FREQUENCY = 16
    SHARING = 17  # the inverse tanh of the noise's loading on the block's shared modes
    LATER_PERIODS = 18  # a factor on the strength of all periods but the first
    LAG_RATE = 19  # how fast the cycle's noise takes effect, for each radian that it turns


class State(IntEnum):
    """The places of a channel's first states. A cycle, seasons and coefficients follow."""

    LEVEL = 0  # where the trend will leave it
    TREND = 1  # the level less that, which decays
    FAST = 2
    SLOW = 3
    DRIFT = 4


FIRST_WAVE = len(State)
_CYCLE_STATES = 4  # a wave, and the part of it that has yet to show
VARIANCES = slice(Setting.LEVEL, Setting.SEASON_TILT)

# No one setting suits every series of a panel, and a short series leaves even its own in doubt. So
# a bank of filters runs, whose settings depart from the fitted ones by these amounts.
_DEPARTURES: tuple[dict[Setting, float], ...] = (
    {},
    {Setting.LEVEL: -3, Setting.TREND: -3, Setting.SLOW: -1.5, Setting.SEASON_CHANGE: -2},
    {Setting.ERROR: -3, Setting.FAST: -2, Setting.SEASON: 1},
    {
        Setting.TREND: 3,
        Setting.DRIFT: 2,
        Setting.ERROR: -1,
        Setting.LATER_PERIODS: -5,
        Setting.SEASON: -2,
    },
    {Setting.TREND: -4, Setting.DRIFT: -4, Setting.FIRST_LEVEL: 2, Setting.SLOW: -3},
    {Setting.SEASON_CHANGE: 3, Setting.SLOW: 1.5, Setting.SEASON: 2, Setting.LATER_PERIODS: -5},
    {Setting.SEASON: 3, Setting.SEASON_CHANGE: -1, Setting.ERROR: 1.5, Setting.DRIFT: 2},
    {Setting.SEASON: -4, Setting.SEASON_CHANGE: -4, Setting.FAST: 1.5},
)
BANK = len(_DEPARTURES)
_WANDERS, _TAKES_OUTLIERS_FOR_ERRORS = 4, (1, 6, 7)


@record("block")
@dataclass(frozen=True)
class Block:
    """Channels that are filtered together, since they share modes."""

    channels: tuple[int, ...]
    settings: ndarray  # (channels, settings)
    harmonics: tuple[Harmonics, ...]
    cycles: tuple[bool, ...]
    regressors: int
    start: ndarray | None = None  # (states,): the panel's mean drift, seasons and coefficients
    departures: ndarray | None = None  # (filters, channels, settings), if the panel chose them

    @property
    def bounds(self) -> ndarray:
        """The first state of each channel, and the end."""
        seasons = np.array([2 * len(x.frequencies) for x in self.harmonics])
        cycles = _CYCLE_STATES * np.array(self.cycles)
        return np.append(0, np.cumsum(FIRST_WAVE + cycles + seasons + self.regressors))

    @property
    def owners(self) -> ndarray:
        """The place of each state's channel in the block."""
        return np.repeat(np.arange(len(self.channels)), np.diff(self.bounds))

    @property
    def lasting(self) -> ndarray:
        """For each state, whether it is a drift, a season or a coefficient."""
        place = np.arange(self.bounds[-1]) - self.bounds[self.owners]
        return (place == State.DRIFT) | (
            place >= FIRST_WAVE + _CYCLE_STATES * np.array(self.cycles)[self.owners]
        )

    def bank(self) -> ndarray:
        """The (filters, channels, settings) of the bank."""
        if self.departures is not None:
            return self.settings + self.departures
        bank = self.settings + np.array([[[x.get(n, 0) for n in Setting]] for x in _DEPARTURES])
        # What has seemed to revert slowly may yet turn out to wander.
        bank[_WANDERS, :, Setting.LEVEL] = np.logaddexp(
            *self.settings.T[[Setting.LEVEL, Setting.SLOW]]
        )
        return bank

    def bank_system(self) -> System:
        """All filters of the bank."""
        shifts = ~np.isin(np.arange(BANK), _TAKES_OUTLIERS_FOR_ERRORS)
        return self.system(self.bank())._replace(shifts=shifts)

    def season_changes(self, channel: int, settings: ndarray) -> ndarray:
        """The (filters, harmonics) variance that a coefficient gains in a step."""
        strength = self._strengths(channel, settings)
        shares = strength / strength.max(axis=1, keepdims=True, initial=1e-300)
        shares **= settings[:, [Setting.SEASON_TILT]]
        return np.exp(settings[:, [Setting.SEASON_CHANGE]]) * shares / shares.sum(1, keepdims=True)

    def _strengths(self, channel: int, settings: ndarray) -> ndarray:
        periods, frequencies, variances = self.harmonics[channel]
        turns = frequencies * next(iter(periods), 0)
        is_later = np.abs(turns - turns.round()) > 1e-6
        return variances * np.exp(is_later * settings[:, [Setting.LATER_PERIODS]])

    def system(self, settings: ndarray) -> System:
        """One filter for each of the (filters, channels, settings)."""
        bounds, values, size = self.bounds, np.exp(settings), self.bounds[-1]
        columns, phases = np.zeros(size, dtype=np.int64), np.zeros(size)
        frequencies, rates, first, steps = np.zeros((4, len(settings), size))
        for n, (level, end) in enumerate(pairwise(bounds)):
            own, harmonics = values[:, n], self.harmonics[n]
            waves = slice(level + FIRST_WAVE, end - self.regressors)
            cycle = slice(waves.start, waves.start + _CYCLE_STATES * self.cycles[n])
            season = slice(cycle.stop, waves.stop)
            for states, noise, rate in (
                (slice(level + State.FAST, level + State.SLOW), Setting.FAST, Setting.FAST_RATE),
                (slice(level + State.SLOW, level + State.DRIFT), Setting.SLOW, Setting.SLOW_RATE),
                (cycle, Setting.CYCLE, Setting.CYCLE_RATE),
            ):
                rates[:, states], steps[:, states] = own[:, [rate]], own[:, [noise]]
                first[:, states] = own[:, [noise]] / (2 * own[:, [rate]])
            first[:, level], steps[:, level] = own[:, Setting.FIRST_LEVEL], own[:, Setting.LEVEL]
            first[:, level + State.DRIFT], columns[level + State.DRIFT] = own[:, Setting.DRIFT], 1
            frequencies[:, cycle] = own[:, [Setting.FREQUENCY]]
            frequencies[:, season] = harmonics.frequencies.repeat(2)
            phases[waves.start + 1 : waves.stop : 2] = -np.pi / 2
            first[:, season] = own[:, [Setting.SEASON]] * self._strengths(n, settings[:, n]).repeat(
                2, axis=1
            )
            steps[:, season] = self.season_changes(n, settings[:, n]).repeat(2, axis=1)
            first[:, waves.stop : end] = own[:, [Setting.REGRESSION]]
            columns[waves.stop : end] = 2 + np.arange(self.regressors)

        prior, noise = (x[:, None] * np.eye(size) for x in (first, steps))
        loadings = np.tanh(settings[..., Setting.SHARING])
        correlation = loadings[:, None] * loadings[..., None]
        correlation[:, *np.diag_indices(len(self.channels))] = 1

        def shared(variances: ndarray) -> ndarray:
            return correlation * np.sqrt(variances[:, None] * variances[..., None])

        def joint(rows: ndarray, others: ndarray) -> tuple[slice, ndarray, ndarray]:
            return slice(None), rows[:, None], others

        levels = bounds[:-1]
        prior[joint(levels, levels)] = shared(first[:, levels])
        for states in (levels + x for x in (State.LEVEL, State.FAST, State.SLOW)):
            noise[joint(states, states)] = shared(steps[:, states])
        for states in (levels + x for x in (State.FAST, State.SLOW)):
            both = rates[:, None, states] + rates[:, states, None]
            prior[joint(states, states)] = noise[joint(states, states)] / both
        prior[joint(levels + State.DRIFT, levels + State.DRIFT)] = shared(
            first[:, levels + State.DRIFT]
        )
        # A shock to the slope moves the level's destination, and the way there by the opposite.
        trends, rate = levels + State.TREND, values[..., Setting.TREND_RATE]
        rates[:, trends], push = rate, shared(trend_noise(values))
        for rows, others, sign in (
            (levels, levels, 1),
            (levels, trends, -1),
            (trends, levels, -1),
            (trends, trends, 1),
        ):
            noise[joint(rows, others)] += sign * push
            prior[joint(rows, others)] += sign * push / (rate[:, None] + rate[..., None])
        for n in np.flatnonzero(self.cycles).tolist():
            cycle = levels[n] + FIRST_WAVE + np.arange(_CYCLE_STATES)
            rates[:, cycle[2:]] = lag_rate(values[:, n, None])
            pushes = values[:, n, Setting.CYCLE, None, None] * np.kron(
                [[1, -1], [-1, 1]], np.eye(2)
            )
            noise[joint(cycle, cycle)] = pushes
            prior[joint(cycle, cycle)] = pushes / (rates[:, None, cycle] + rates[:, cycle, None])
        start = np.zeros(size) if self.start is None else self.start
        errors, shifts = values[..., Setting.ERROR], np.ones(len(settings), dtype=bool)
        return System(
            bounds, columns, phases, start, frequencies, rates, prior, noise, errors, shifts
        )


def trend_noise(values: ndarray) -> ndarray:
    """The variance that the slope's noise adds to the level's destination in a step."""
    return 2 * values[..., Setting.TREND] / values[..., Setting.TREND_RATE]


def lag_rate(values: ndarray) -> ndarray:
    """That at which the part of the cycle that has yet to show decays."""
    radians = 2 * np.pi * values[..., Setting.FREQUENCY]
    return values[..., Setting.CYCLE_RATE] + values[..., Setting.LAG_RATE] * radians
