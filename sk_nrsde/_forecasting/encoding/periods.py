"""Find the seasonal periods of a channel, and the strength of their harmonics."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.fft import next_fast_len
from scipy.ndimage import median_filter
from scipy.optimize import minimize_scalar

from sk_nrsde._files.records import record
from sk_nrsde._forecasting.encoding.grid import Grid

_MOST_HARMONICS = 32
_TESTED_HARMONICS = 12
_MOST_PERIODS = 3
_MOST_SERIES = 64
_MOST_POINTS = 20_000
_LEAST_CYCLES = 2.5
_OVERSAMPLING = 16
_CLEAR_PEAK = 4.0
_SMOOTH_HARMONICS = 3
_USUAL_PERIODS = (4, 5, 7, 12, 24, 48, 52, 96, 144, 168, 288)
_USUAL_DAYS = (24, 48, 96, 144, 288)
_CLEAR_WEEK = 10.0
# The log Bayes factor that a period needs if it was expected, and not found by a search.
_USUAL_EVIDENCE = 5.0
# The background is an estimate, so a peak counts as in an F(2, 2 * _FREEDOM) test.
_FREEDOM = 12.0


@record("harmonics")
class Harmonics(NamedTuple):
    """The seasonal part of one channel."""

    periods: tuple[float, ...]  # in native steps
    frequencies: ndarray
    variances: ndarray  # of each one's sine and cosine coefficient

    def by_period(self, terms: ndarray) -> dict[float, ndarray]:
        """Add each of the (..., 2 * harmonics) `terms` to the shortest period that has it."""
        periods = sorted(set(self.periods))
        if not periods:
            return {}
        turns = np.outer(periods, self.frequencies)
        owners = np.abs(turns - turns.round().clip(min=1)).round(6).argmin(axis=0).repeat(2)
        return {period: terms[..., owners == n].sum(axis=-1) for n, period in enumerate(periods)}


def waves(t: ndarray, frequencies: ndarray) -> ndarray:
    """The cosine and sine of each frequency in turn, as (len(t), 2 * len(frequencies))."""
    angles = 2 * np.pi * t[:, None] * frequencies
    return np.stack([np.cos(angles), np.sin(angles)], axis=2).reshape(len(t), -1)


def find_harmonics(
    grid: Grid, x: ndarray, periods: Sequence[float] | None, keep_weak: bool = False
) -> Harmonics:
    """The harmonics of `x` (nodes,) for the given `periods`, or for those that it clearly has.

    A period's evidence is how far the periodogram of the increments stands above its running median
    at that period's harmonics. Each series may have a phase and a shape of its own.

    If `keep_weak`, for a caller that shrinks them, weak harmonics of a found period are kept too,
    and a period that the data cannot tell from a whole number is that number.
    """
    pieces = _even_increments(grid, x, keep_weak)
    found: list[float] = []
    frequencies = np.empty(0)
    variances = np.empty(0)
    for n in range(_MOST_PERIODS if periods is None else len(periods)):
        pieces = [piece for piece in pieces if piece.std() > 1e-9]
        if not pieces:
            break
        spectrum = _Spectrum(pieces, frequencies)
        if periods is not None:
            period: float | None = periods[n]
        elif keep_weak and n == 1 and _has_week(pieces, found[0], frequencies):
            return find_harmonics(grid, x, [found[0], 7 * found[0]], keep_weak)
        else:
            period = _next_period(pieces, spectrum, frequencies, grid.cycles, rounded=keep_weak)
        if period is None:
            break

        own = _harmonics_of(period)
        excess = spectrum.excess(own)
        is_kept = spectrum.is_new(own)
        if periods is None:
            is_tested = np.arange(len(own)) < _TESTED_HARMONICS
            is_clear = excess > np.where(is_tested, 1, 3)
            is_kept = is_clear | (keep_weak & is_tested & is_kept)
        own = own[is_kept]
        excess = np.maximum(excess[is_kept], 0.5)

        # From the power of a wave's increments to the variance of its coefficients.
        power = excess * spectrum.background(own) / (2 * np.sin(np.pi * own)) ** 2
        found.append(float(period))
        frequencies = np.append(frequencies, own)
        variances = np.append(variances, 2 * power / spectrum.length)
        pieces = [without_waves(np.arange(len(piece)), piece, frequencies) for piece in pieces]
    return Harmonics(tuple(found), frequencies, variances)


def smooth_season(grid: Grid, x: ndarray) -> Harmonics:
    """The first harmonics of the usual period that stands out most in the values of `x`, if any.

    In scattered counts, increments drown a long season, and so do its absent harmonics.
    """
    seen = ~np.isnan(x)
    centered = x - grid.series_means(grid.series[seen], x[seen])[grid.series]
    pieces = _even_increments(grid, np.where(seen, np.nancumsum(centered), np.nan), True)
    none = Harmonics((), np.empty(0), np.empty(0))
    pieces = [piece for piece in pieces if piece.std() > 1e-9]
    if not pieces:
        return none
    spectrum = _Spectrum(pieces, none.frequencies)
    periods = np.append(grid.cycles, _USUAL_PERIODS)
    periods = periods[(periods >= 2) & (periods <= spectrum.length / _LEAST_CYCLES)]
    excess = spectrum.excess(1 / periods)
    if excess.max(initial=0) < _CLEAR_PEAK / spectrum.count**0.5:
        return none
    period = _on_calendar(pieces, float(periods[excess.argmax()]), grid.cycles, none.frequencies)
    own = _harmonics_of(period)[:_SMOOTH_HARMONICS]
    power = np.maximum(spectrum.excess(own), 0.5) * spectrum.background(own)
    return Harmonics((period,), own, 2 * power / spectrum.length)


def _next_period(
    pieces: list[ndarray],
    spectrum: "_Spectrum",
    taken: ndarray,
    cycles: Sequence[float],
    rounded: bool,
) -> float | None:
    """The clearest period that is left, as a whole number or one of the calendar's if it may be."""
    period = _shortest_period(pieces, spectrum, taken)
    if period is None:
        return None
    if rounded and abs(round(period) / period - 1) < 0.2 * period / spectrum.length:
        period = round(period)
    period = _on_calendar(pieces, period, cycles, taken)
    if period in cycles or not any(_divides(x, period) or _divides(period, x) for x in cycles):
        return period
    return _shortest_cycle(pieces, spectrum, taken, cycles, period) or period


def _divides(short: float, long: float) -> bool:
    """Whether `long` is a whole multiple of `short`, which spans at least two steps."""
    return long > short >= 2 and abs(long / short - round(long / short)) < 0.02


def _shortest_cycle(
    pieces: list[ndarray],
    spectrum: "_Spectrum",
    taken: ndarray,
    cycles: Sequence[float],
    period: float,
) -> float | None:
    """The shortest of the calendar's cycles that the data show, apart from `period`.

    Half a week or four years share harmonics with the calendar, and can outscore its cycles.
    """
    rest = _Spectrum.without(pieces, taken, period)
    for cycle in sorted(cycles):
        if not 2 <= cycle <= spectrum.length / _LEAST_CYCLES:
            continue
        # A multiple of the cycle has all of the cycle's harmonics, and leaves nothing to test.
        tested = spectrum if _divides(cycle, period) else rest
        if tested.evidence_for(cycle) > _USUAL_EVIDENCE / spectrum.count**0.25:
            return cycle
    return None


def _shortest_period(pieces: list[ndarray], spectrum: "_Spectrum", taken: ndarray) -> float | None:
    """The best period, or a shorter one if that explains as much.

    A strong wave leaks into nearby frequencies, where a multiple of its period has harmonics.
    """
    period = spectrum.best_period()
    while period:
        shorter = spectrum.best_period(period / 1.5)
        if not shorter:
            break
        rest = _Spectrum.without(pieces, taken, shorter)
        needed = 0 if period in _USUAL_PERIODS else np.log(rest.length) / rest.count**0.25
        if rest.evidence_for(period) > needed:
            break
        period = shorter
    return period and (period if period in _USUAL_PERIODS else _sharpened(pieces, period, taken))


def _sharpened(pieces: list[ndarray], period: float, taken: ndarray) -> float:
    """A period nearby that leaves clearly less unexplained, or else `period`."""
    unexplained = partial(_unexplained, pieces, period, taken)
    reach = period**2 / max(map(len, pieces)) / 2
    best = minimize_scalar(unexplained, bounds=(max(period - reach, 2), period + reach))
    return float(best.x) if best.fun < 0.9 * unexplained(period) else period


def _on_calendar(
    pieces: list[ndarray], period: float, cycles: Sequence[float], taken: ndarray
) -> float:
    """The calendar's cycle near `period`, unless the data clearly tell them apart."""
    unexplained = partial(_unexplained, pieces, period, taken)
    reach = 0.01 + 0.3 * period / max(map(len, pieces))
    near = (x for x in cycles if x >= 2 and abs(x / period - 1) < reach)
    return next(
        (x for x in near if x == period or 0.9 * unexplained(x) < unexplained(period)), period
    )


def _unexplained(pieces: list[ndarray], period: float, taken: ndarray, trial: float) -> float:
    """The variance that is left if the harmonics of `period` are those of `trial`."""
    frequencies = np.append(taken, _harmonics_of(period)[:_TESTED_HARMONICS] * period / trial)
    return sum(without_waves(np.arange(len(x)), x, frequencies).var() for x in pieces)


def _harmonics_of(period: float) -> ndarray:
    return np.arange(1, min(int(period / 2), _MOST_HARMONICS) + 1) / period


def _has_week(pieces: list[ndarray], day: float, taken: ndarray) -> bool:
    """Whether some series clearly repeat after seven such days, which a mean spectrum can hide."""
    week = np.arange(1, _MOST_HARMONICS + 1) / (7 * day)
    spectra = [_Spectrum([x], taken) for x in pieces if len(x) >= _LEAST_CYCLES * 7 * day]
    clear = sum(x.evidence(week[x.is_new(week)]).sum() > _CLEAR_WEEK for x in spectra)
    return day in _USUAL_DAYS and clear >= len(pieces) / 10


def without_waves(t: ndarray, values: ndarray, frequencies: ndarray) -> ndarray:
    """What is left of `values` after a least-squares fit of a constant and those waves."""
    basis = np.column_stack([np.ones(len(t)), waves(t, frequencies)])
    return values - basis @ np.linalg.lstsq(basis, values, rcond=1e-8)[0]


def _even_increments(grid: Grid, x: ndarray, scattered: bool) -> list[ndarray]:
    """The centred increments over each native step, of the series that have the most values."""
    seen = ~np.isnan(x)
    counts = np.bincount(grid.series[seen], minlength=grid.n_series)
    longest_first = np.argsort(-counts, kind="stable")
    stride = 1
    if scattered:  # The very longest are often of one kind.
        stride = max((counts >= counts.max() / 2).sum() // _MOST_SERIES, 1)

    pieces = []
    for n in longest_first[::stride][:_MOST_SERIES]:
        if counts[n] < max(4, counts.max() / 4):
            continue
        nodes = slice(*grid.bounds[n : n + 2])
        t = grid.t[nodes][seen[nodes]]
        n_steps = int(min(t[-1] - t[0] + 1e-6, _MOST_POINTS))
        even_times = t[-1] - np.arange(n_steps, -1, -1)
        steps = np.diff(np.interp(even_times, t, x[nodes][seen[nodes]]))
        if len(steps) >= 3:
            pieces.append(steps - steps.mean())
    return pieces


class _Spectrum:
    """The mean periodogram of `pieces`, away from the frequencies that are `taken`."""

    def __init__(self, pieces: list[ndarray], taken: ndarray) -> None:
        self.length = float(np.mean([len(x) for x in pieces]))
        self.count = len(pieces)
        self._taken = taken
        longest = max(map(len, pieces))
        size = 2 * next_fast_len(_OVERSAMPLING * longest // 2)
        self._frequencies = np.fft.rfftfreq(size)
        self._power = np.mean([np.abs(np.fft.rfft(x, size)) ** 2 / len(x) for x in pieces], axis=0)
        coarse = self._power[:: max(round(size / self.length / 2), 1)]
        bins = 2 * int(np.clip(self.length / 100, 16, 100)) + 1
        # The median of a mean of exponential numbers lies below their mean by about this factor.
        level = median_filter(coarse, bins, mode="mirror") / (1 - 0.31 / self.count)
        self._level = np.maximum(level, 1e-12 * self._power.max())

    @classmethod
    def without(cls, pieces: list[ndarray], taken: ndarray, period: float) -> "_Spectrum":
        """The spectrum of what is left when the harmonics of `period` are taken too."""
        removed = np.append(taken, _harmonics_of(period))
        return cls([without_waves(np.arange(len(x)), x, removed) for x in pieces], removed)

    def background(self, frequencies: ndarray) -> ndarray:
        return np.interp(frequencies, np.linspace(0, 0.5, len(self._level)), self._level)

    def is_new(self, frequencies: ndarray) -> ndarray:
        return (np.abs(frequencies[..., None] - self._taken) * self.length > 1.5).all(axis=-1)

    def excess(self, frequencies: ndarray) -> ndarray:
        """The power above the background, as a multiple of it."""
        power = np.interp(frequencies, self._frequencies, self._power)
        return (power / self.background(frequencies) - 1) * self.is_new(frequencies)

    def evidence(self, frequencies: ndarray) -> ndarray:
        """The log Bayes factor for a harmonic at each frequency, which has even prior odds."""
        surprise = _FREEDOM * np.log1p((self.excess(frequencies) + 1) / _FREEDOM)
        return (np.logaddexp(0, surprise - 2.5) - np.log(2)) * (frequencies <= 0.5)

    def evidence_for(self, period: float) -> float:
        """The summed evidence of the first harmonics of `period` that are not taken."""
        own = _harmonics_of(period)[:_TESTED_HARMONICS]
        return float(self.evidence(own[self.is_new(own)]).sum())

    def best_period(self, most: float = np.inf) -> float | None:
        longest = min((self.length + 1) / _LEAST_CYCLES, most)
        if longest < 2:
            return None
        slow = self._frequencies < 1 / longest
        peak = self._frequencies[np.where(slow, -1, self.excess(self._frequencies)).argmax()]
        whole = np.arange(2, int(min(longest, 2000)) + 1)
        periods = np.append(whole, np.arange(1, 5) / max(peak, 1e-9))
        frequencies = np.arange(1, _TESTED_HARMONICS + 1) / periods[:, None]
        evidence = self.evidence(frequencies)
        scores = np.where(periods <= longest, evidence.sum(1), -np.inf)
        scores[len(whole) :] -= 0.2
        best = scores.argmax()
        usual = np.isin(periods, _USUAL_PERIODS)
        # The more periods are tried, the higher chance alone scores.
        needed = np.where(usual, _USUAL_EVIDENCE, 4.0 + np.log(self.length)) / self.count**0.25
        if scores[best] < needed[best]:
            best = (scores - needed).argmax()
        if scores[best] < needed[best]:
            return None
        # A multiple of the period has its harmonics too, and nothing between them.
        order = np.arange(1, _TESTED_HARMONICS + 1)
        divisors = (
            n
            for n in (4, 3, 2)
            if periods[best] >= 2 * n and evidence[best, order % n > 0].sum() < 0
        )
        return float(periods[best] / next(divisors, 1))
