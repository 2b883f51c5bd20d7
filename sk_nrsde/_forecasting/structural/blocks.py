"""The unobserved components of a few related channels, as the Kalman filter reads them.

A channel's value is a level, plus a drift times the time, plus two modes that revert, a damped
cycle, seasonal waves, a regression and an error. The level's slope reverts too: a damped trend.
The cycle's noise takes time to show, as does a push on a pendulum, so its path can be smooth.
"""

from dataclasses import dataclass
from enum import IntEnum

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
_WANDERS = 4
_TAKES_OUTLIERS_FOR_ERRORS = (1, 6, 7)


@record("block")
@dataclass(frozen=True)
class Block:
    """The unobserved components of channels that share modes, and so are filtered together."""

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
        """Whether each state is a drift, a season or a coefficient, which do not decay."""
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
        """The state-space system of all filters of the bank."""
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
        """Build the state-space system of one filter for each (channels, settings) table."""
        values = np.exp(settings)
        size = self.bounds[-1]
        system = System(
            bounds=self.bounds,
            columns=np.zeros(size, dtype=np.int64),
            phases=np.zeros(size),
            start=np.zeros(size) if self.start is None else self.start,
            frequencies=np.zeros((len(settings), size)),
            rates=np.zeros((len(settings), size)),
            prior=np.zeros((len(settings), size, size)),
            noise=np.zeros((len(settings), size, size)),
            errors=values[..., Setting.ERROR],
            shifts=np.ones(len(settings), dtype=bool),
        )
        for n in range(len(self.channels)):
            self._fill_own_states(system, n, settings[:, n], values[:, n])
        _fill_shared_states(system, np.tanh(settings[..., Setting.SHARING]), values)
        for n in np.flatnonzero(self.cycles).tolist():
            _fill_cycle(system, system.bounds[n] + FIRST_WAVE, values[:, n])
        return system

    def _fill_own_states(self, system: System, n: int, settings: ndarray, values: ndarray) -> None:
        """Set the diagonal for channel `n`, from its (filters, settings) and their exponentials."""
        level, end = system.bounds[n : n + 2]
        waves = slice(level + FIRST_WAVE, end - self.regressors)
        cycle = slice(waves.start, waves.start + _CYCLE_STATES * self.cycles[n])
        season = slice(cycle.stop, waves.stop)
        coefficients = slice(waves.stop, end)
        # Views of the diagonals, as (filters, states).
        prior = np.einsum("fii->fi", system.prior)
        noise = np.einsum("fii->fi", system.noise)

        prior[:, level] = values[:, Setting.FIRST_LEVEL]
        noise[:, level] = values[:, Setting.LEVEL]
        prior[:, level + State.DRIFT] = values[:, Setting.DRIFT]
        system.columns[level + State.DRIFT] = 1  # the time since the series began
        # An Ornstein-Uhlenbeck mode starts in its stationary law.
        for state, variance, rate in (
            (level + State.FAST, Setting.FAST, Setting.FAST_RATE),
            (level + State.SLOW, Setting.SLOW, Setting.SLOW_RATE),
        ):
            system.rates[:, state] = values[:, rate]
            noise[:, state] = values[:, variance]
            prior[:, state] = values[:, variance] / (2 * values[:, rate])

        # A wave has two states: the coefficients of its cosine and of its sine.
        system.phases[waves.start + 1 : waves.stop : 2] = -np.pi / 2
        system.rates[:, cycle] = values[:, [Setting.CYCLE_RATE]]
        system.frequencies[:, cycle] = values[:, [Setting.FREQUENCY]]
        system.frequencies[:, season] = self.harmonics[n].frequencies.repeat(2)
        strengths = self._strengths(n, settings).repeat(2, axis=1)
        prior[:, season] = values[:, [Setting.SEASON]] * strengths
        noise[:, season] = self.season_changes(n, settings).repeat(2, axis=1)

        prior[:, coefficients] = values[:, [Setting.REGRESSION]]
        system.columns[coefficients] = 2 + np.arange(self.regressors)


def _fill_shared_states(system: System, loadings: ndarray, values: ndarray) -> None:
    """Correlate the channels' levels, modes, drifts and trends, through one common factor."""
    prior = system.prior
    noise = system.noise
    rates = system.rates
    levels = system.bounds[:-1]
    correlation = loadings[:, None] * loadings[..., None]  # (filters, channels, channels)
    correlation[:, *np.diag_indices(len(levels))] = 1

    def covariance(variances: ndarray) -> ndarray:
        return correlation * np.sqrt(variances[:, None] * variances[..., None])

    for states in (levels, levels + State.DRIFT):
        prior[_between(states, states)] = covariance(prior[:, states, states])
    for states in (levels, levels + State.FAST, levels + State.SLOW):
        noise[_between(states, states)] = covariance(noise[:, states, states])
    for states in (levels + State.FAST, levels + State.SLOW):
        summed_rates = rates[:, None, states] + rates[:, states, None]
        prior[_between(states, states)] = noise[_between(states, states)] / summed_rates

    # A shock to the slope moves the level's destination, and the way there by the opposite.
    trends = levels + State.TREND
    rate = values[..., Setting.TREND_RATE]
    rates[:, trends] = rate
    shock = covariance(trend_noise(values))
    for rows, columns, sign in (
        (levels, levels, 1),
        (levels, trends, -1),
        (trends, levels, -1),
        (trends, trends, 1),
    ):
        noise[_between(rows, columns)] += sign * shock
        prior[_between(rows, columns)] += sign * shock / (rate[:, None] + rate[..., None])


def _fill_cycle(system: System, first: int, values: ndarray) -> None:
    """Set a damped cycle: a wave, less a faster one that the same noise drives."""
    states = first + np.arange(_CYCLE_STATES)
    system.rates[:, states[2:]] = lag_rate(values[:, None])
    shocks = values[:, Setting.CYCLE, None, None] * np.kron([[1, -1], [-1, 1]], np.eye(2))
    summed_rates = system.rates[:, None, states] + system.rates[:, states, None]
    system.noise[_between(states, states)] = shocks
    system.prior[_between(states, states)] = shocks / summed_rates


def _between(rows: ndarray, columns: ndarray) -> tuple[slice, ndarray, ndarray]:
    """The index of those rows and columns in each filter's matrix."""
    return slice(None), rows[:, None], columns


def trend_noise(values: ndarray) -> ndarray:
    """The variance that the slope's noise adds to the level's destination in a step."""
    return 2 * values[..., Setting.TREND] / values[..., Setting.TREND_RATE]


def lag_rate(values: ndarray) -> ndarray:
    """The decay rate of the part of the cycle that has yet to show."""
    radians = 2 * np.pi * values[..., Setting.FREQUENCY]
    return values[..., Setting.CYCLE_RATE] + values[..., Setting.LAG_RATE] * radians
