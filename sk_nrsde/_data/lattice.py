"""Series that were sampled at one rate, and have lost values at random."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from sk_nrsde._data.panel import Panel

_MOST_PLACES_A_ROW = 8


def lattice_step(panel: Panel) -> float | None:
    """The time of which every gap is a multiple, if values are missing and rows are not too few."""
    gaps = panel.gaps
    if not len(gaps):
        return None
    step = float(gaps.min())
    multiples = gaps / step
    has_holes = multiples.max() > 1.5 or np.isnan(panel.values).any()
    fits = multiples.mean() <= _MOST_PLACES_A_ROW and np.allclose(multiples, multiples.round())
    return step if has_holes and fits else None


def filled(panel: Panel, step: float) -> Panel:
    """Give the series a row with every value about every `step`, along their linear paths."""
    spread = with_empty_rows(panel, step)
    return replace(spread, values=interpolated(spread))


def with_empty_rows(panel: Panel, step: float) -> Panel:
    """Insert empty rows, so that the series have one about every `step`.

    Time is in units of ``T``. A series that lasts longer gets no more new rows than one of ``T``.
    """
    gaps = np.diff(panel.times, append=0).clip(min=0)  # 0 at the end of a series
    steps = (step * np.maximum(panel.spans, 1))[panel.owners]
    pieces = np.maximum(gaps / steps + 0.25, 1).astype(np.int64)
    origin = np.repeat(np.arange(len(gaps)), pieces)
    firsts = pieces.cumsum() - pieces
    share = (np.arange(len(origin)) - firsts[origin]) / pieces[origin]
    values = np.full((len(origin), panel.values.shape[1]), np.nan)
    values[firsts] = panel.values
    lengths = np.add.reduceat(pieces, panel.starts)
    return Panel(values, panel.times[origin] + share * gaps[origin], lengths, panel.static)


def interpolated(panel: Panel) -> ndarray:
    """The values, joined by lines and held at both ends. A channel with none stays NaN."""
    missing = np.isnan(panel.values)
    rows = np.arange(len(panel.times))[:, None]
    before = np.maximum.accumulate(np.where(missing, -1, rows))
    after = np.minimum.accumulate(np.where(missing, len(rows), rows)[::-1])[::-1]
    first = panel.starts[panel.owners, None]
    end = (panel.starts + panel.lengths)[panel.owners, None]
    has_before = before >= first
    has_after = after < end
    before = np.where(has_before, before, np.where(has_after, after, rows))
    after = np.where(has_after, after, before)
    left = np.take_along_axis(panel.values, before, axis=0)
    right = np.take_along_axis(panel.values, after, axis=0)
    gaps = panel.times[after] - panel.times[before]
    share = (panel.times[rows] - panel.times[before]) / np.where(gaps > 0, gaps, 1)
    return left + share * (right - left)
