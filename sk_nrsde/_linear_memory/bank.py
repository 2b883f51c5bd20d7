"""From series to a table of what the linear memory holds at their ends."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from scipy.special import ndtr

from sk_nrsde._data.lattice import interpolated, with_empty_rows
from sk_nrsde._data.panel import Panel
from sk_nrsde._data.scaling import Scaler
from sk_nrsde._data.stored import Series
from sk_nrsde._files.records import record
from sk_nrsde._kernels.cpu.oscillators import Oscillators, Units
from sk_nrsde._kernels.cpu.summaries import HINGE, MARKS, SIGNALS, Summaries
from sk_nrsde._linear_memory.memory_loop import remembered
from sk_nrsde._linear_memory.random_units import draw_units

UNITS = 2000
_POOLS = ("share", "variation", "window")
_FADING = {"recent": 16.0, "lately": 4.0, "overall": 0.0}  # rates, per usual span
_SCORES = np.linspace(-3, 3, 25)
_LEAST_STEPS = 12  # in the usual span, so that the periods have a range
_SAMPLED_SERIES = 64
_PIECE_ENDS = 256
_PIECE_VALUES = 2**20


@record("memory state")
class MemoryState(NamedTuple):
    """The kernels' state after some rows of one series, and the time of the last."""

    time: float
    state: tuple[ndarray, ...]


@record("memory bank")
@dataclass(frozen=True)
class MemoryBank:
    """The memory of a fit, which depends on no target.

    Its columns are each pool of every unit, the summaries of every channel, the duration, and the
    static covariates.
    """

    scaler: Scaler
    lattice: float | None  # as in `SeriesEncoder`
    units: Units
    fading: ndarray  # the summaries' rates
    quantiles: ndarray  # (channels, knots), of the standardised values
    scores: ndarray  # their normal scores
    counts: bool  # whether the summaries say how often a channel was observed

    @classmethod
    def fit(
        cls,
        panel: Panel,
        scaler: Scaler,
        lattice: float | None,
        units: int,
        counts: bool,
        rng: np.random.Generator,
    ) -> "MemoryBank":
        """Measure `panel`, and draw that many `units`."""
        panel = _standardized(panel, scaler, lattice)
        gaps = panel.gaps
        step = float(np.median(gaps)) if len(gaps) else 1.0
        span = max(float(np.median(panel.spans)), _LEAST_STEPS * step)
        sample = panel.take(rng.permutation(len(panel))[:_SAMPLED_SERIES])
        quantiles, scores = np.stack([_normal_scores(x) for x in panel.values.T], axis=1)
        fading = np.array([*_FADING.values()]) / span
        drawn = draw_units(replace(sample, values=_paths(sample, lattice)), units, step, span, rng)
        return cls(scaler, lattice, drawn, fading, quantiles, scores, counts)

    @property
    def sizes(self) -> list[int]:
        """The columns of each pool, of the summaries with the duration, and of the covariates."""
        summaries = len(self._summary_names) * len(self.quantiles) + 1
        return [*[len(self.units.picks)] * len(_POOLS), summaries, 3 * self.scaler.covariates]

    def names(self, channels: Sequence[object], covariates: Sequence[str]) -> list[str]:
        """The names of the columns. `covariates` name the static columns before scaling."""
        gaps = zip(covariates, self.scaler.static_gaps, strict=True)
        static = [*covariates, *(f"{name}_missing" for name, has_gaps in gaps if has_gaps)]
        return [
            *(f"unit{n}__{pool}" for pool in _POOLS for n in range(len(self.units.picks))),
            *(f"{channel}__{name}" for channel in channels for name in self._summary_names),
            "duration",
            *(
                f"{name}__{part}"
                for part in ("static", "static_high", "static_low")
                for name in static
            ),
        ]

    @property
    def _summary_names(self) -> list[str]:
        return [
            *(f"{signal}_{reach}" for reach in _FADING for signal in SIGNALS),
            *(f"{signal}_{mark}" for signal in SIGNALS[:2] for mark in MARKS),
            *(f"count_{reach}" for reach in _FADING if self.counts),
        ]

    def table(self, series: Series, device: torch.device) -> ndarray:
        """The (series, columns) table of what the memory holds at each series' end."""
        table = np.empty((len(series), sum(self.sizes)))
        for positions, columns in self.of_series(series, device):
            table[positions] = columns
        return table

    def of_series(self, series: Series, device: torch.device) -> Iterator[tuple[ndarray, ndarray]]:
        """Yield positions among `series` and their columns, in pieces of bounded size."""
        cost = np.maximum(series.lengths * len(self.quantiles), _PIECE_VALUES // _PIECE_ENDS)
        cuts = np.flatnonzero(np.diff((cost.cumsum() - cost) // _PIECE_VALUES)) + 1
        for positions in np.split(np.arange(len(series)), cuts):
            panel = series.take(positions).loaded().without(self.scaler.unseen)
            for which, columns in self.of_ends(panel, device):
                yield positions[which], columns

    def of_ends(
        self, panel: Panel, device: torch.device, every_row: bool = False
    ) -> Iterator[tuple[ndarray, ndarray]]:
        """Yield positions and columns for the last row of each series, or for every row.

        `panel` has no value in a channel that training had not.
        """
        panel = _standardized(panel, self.scaler, self.lattice)
        ends = 1 + np.arange(len(panel.times)) if every_row else panel.lengths.cumsum()
        for which, sums, summaries in self._solved(self._rows(panel), ends, device):
            yield which, self._columns(panel, ends[which], sums, summaries)

    def continued(self, rows: Panel, before: MemoryState | None) -> tuple[ndarray, MemoryState]:
        """The (1, columns) of one series after further `rows`, and the state there."""
        panel = _standardized(rows, self.scaler, None)
        first = int(before is not None)
        if before:  # A row lasts for the time since the one before it.
            values = np.insert(panel.values, 0, np.nan, axis=0)
            panel = Panel(
                values, np.append(before.time, panel.times), panel.lengths + 1, panel.static
            )
        values, scores, times = self._rows(panel)
        oscillators = Oscillators(values, times, self.units, first)
        summaries = Summaries(values, scores, times, self.fading, first)
        state = (*oscillators.state, *summaries.state)
        for own, earlier in zip(state, before.state if before else (), strict=False):
            own[:] = earlier
        solved = oscillators.sums(panel.lengths), summaries.states(panel.lengths)
        return self._columns(panel, panel.lengths, *solved), MemoryState(times[-1], state)

    def _rows(self, panel: Panel) -> tuple[ndarray, ndarray, ndarray]:
        """The paths, the normal scores and the times of a standardised panel."""
        tables = zip(panel.values.T, self.quantiles, self.scores, strict=True)
        scores = np.column_stack([np.interp(*x) for x in tables])
        return _paths(panel, self.lattice), scores, panel.times

    def _columns(self, panel: Panel, ends: ndarray, sums: ndarray, summaries: ndarray) -> ndarray:
        now = panel.times[ends - 1, None]
        step = self.units.step
        static = np.empty((len(panel), 0)) if panel.static is None else panel.static
        static = static[np.searchsorted(panel.starts, ends) - 1]
        total, variation, in_window, window = sums.swapaxes(0, 1)
        described, counts, seen_at = np.split(summaries, [-1 - len(self.fading), -1], axis=2)
        if self.counts:
            counts = counts * np.exp(self.fading * (seen_at - now[..., None]))
            described = np.dstack([described, np.log1p(counts)])
        columns = [
            total / (now + step),
            np.sqrt(variation * step / (now + step) + 1e-8),  # A root is steep at 0.
            in_window / (window + step / 10),
            described.reshape(len(ends), -1),
            np.log1p(now / step),
            static,
            (static - HINGE).clip(min=0),
            (-static - HINGE).clip(min=0),
        ]
        return np.hstack(columns)

    def _solved(
        self, rows: tuple[ndarray, ndarray, ndarray], ends: ndarray, device: torch.device
    ) -> Iterator[tuple[ndarray, ndarray, ndarray]]:
        if device.type != "cpu":
            for which, sums, states in remembered(rows, ends, self.units, self.fading, device):
                yield which, sums.cpu().numpy(), states.cpu().numpy()
            return
        oscillators = Oscillators(rows[0], rows[2], self.units)
        summaries = Summaries(*rows, self.fading)
        for which in np.array_split(np.arange(len(ends)), math.ceil(len(ends) / _PIECE_ENDS)):
            yield which, oscillators.sums(ends[which]), summaries.states(ends[which])


def _standardized(panel: Panel, scaler: Scaler, lattice: float | None) -> Panel:
    """Standardise the values. Times keep their unit, and constant channels their gaps."""
    scaled = scaler.transform(panel)
    scaled = replace(scaled, values=np.where(np.isnan(panel.values), np.nan, scaled.values))
    if lattice is None:
        return replace(scaled, times=panel.times)
    scaled = with_empty_rows(scaled, lattice)
    return replace(scaled, times=scaled.times * scaler.duration)


def _paths(panel: Panel, lattice: float | None) -> ndarray:
    """What drives the oscillators. The summaries are of the observed values alone."""
    return panel.values if lattice is None else interpolated(panel)


def _normal_scores(channel: ndarray) -> ndarray:
    """Quantiles and their scores. Those that tie, but for rounding, share their mean score."""
    seen = channel[~np.isnan(channel)]
    quantiles = np.quantile(seen if len(seen) else 0.0, ndtr(_SCORES)).round(9)
    ties = np.unique(quantiles, return_inverse=True)[1]
    return np.stack([quantiles, (np.bincount(ties, _SCORES) / np.bincount(ties))[ties]])
