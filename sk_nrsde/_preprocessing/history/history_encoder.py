"""From a history to `Residuals`, the same way at fit and afterwards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from sk_nrsde._data.history import History, Points
from sk_nrsde._preprocessing.choices import Overrides
from sk_nrsde._preprocessing.history import rules
from sk_nrsde._preprocessing.history.baseline import Baseline
from sk_nrsde._preprocessing.history.grid import Grid
from sk_nrsde._preprocessing.history.log_transform import LogTransform
from sk_nrsde._preprocessing.history.regressors import Regressors, exogenous_at
from sk_nrsde._preprocessing.history.residuals import Residuals
from sk_nrsde._preprocessing.history.support import Support
from sk_nrsde._preprocessing.scaling import Scaler


@dataclass(frozen=True)
class HistoryEncoder:
    """What was measured on the training history."""

    step: float  # the typical time between rows, on the clock
    native: float  # the time to which the noise's law belongs
    longest: float  # the longest solver step, in native steps
    reads_age: bool
    exogenous: Regressors | Scaler | None
    baseline: Baseline

    @classmethod
    def fit(
        cls,
        history: History,
        overrides: Overrides,
        *,
        support: Support,
        log_transform: bool | str,
        sp: Sequence[float] | None,
        step_size: float,
        detrend: bool = True,
        wary: bool = True,
    ) -> "HistoryEncoder":
        """`sp` holds the seasonal periods in typical steps, or is None to find them.

        Unless `wary`, logarithms and scales are chosen as they were for format 1.
        """
        step, native = history.y.step()[0], overrides.number(rules.noise_step, history.y)
        grid = Grid.lay_out(history.y, native, step_size)
        regressors = Regressors.fit(history, step)
        exogenous = regressors.scaler if regressors and not wary else regressors
        X, grid = exogenous_at(exogenous, history, grid), grid if wary else replace(grid, cycles=())
        periods = None if sp is None else [period * step / native for period in sp]
        warp = LogTransform.fit(
            grid, X if wary else X[:, :0], support, log_transform, overrides, wary
        )
        baseline = Baseline.fit(grid, X, warp, periods, overrides, detrend, wary)
        reads_age = overrides.flag(rules.reads_age, grid)
        return cls(step, native, step_size, reads_age, exogenous, baseline)

    @property
    def span(self) -> float:
        """That of the longest series, in native steps."""
        return self.baseline.span

    @property
    def warp(self) -> LogTransform:
        """The logarithms."""
        return self.baseline.warp

    @property
    def known(self) -> ndarray:
        """For each channel, whether training had a value of it."""
        return ~np.isnan(self.baseline.center)

    @property
    def periods(self) -> list[tuple[float, ...]]:
        """Each channel's seasonal periods, in native steps."""
        return [x.harmonics.periods if x else () for x in self.baseline.seasons]

    @property
    def marked_channels(self) -> dict[Callable[..., object], ndarray]:
        """For each rule of this encoder's own, the channels that it chose."""
        return {rules.reads_level: self.baseline.recurs, rules.own_scale: self.baseline.own_scale}

    def residuals(
        self, history: History, wanted: Points | None = None, settled: bool = False
    ) -> Residuals:
        """Lay out `history` with nodes at the `wanted` times. `Baseline.split` has `settled`."""
        table = replace(history.y, values=np.where(self.known, history.y.values, np.nan))
        grid = Grid.lay_out(table, self.native, self.longest, wanted)
        X = exogenous_at(self.exogenous, history, grid)
        parts = self.baseline.split(grid, X, settled)
        seasonal = [n for n, season in enumerate(self.baseline.seasons) if season]
        depth = [x.unit * np.sqrt(x.harmonics.variances.sum()) for x in self.baseline.seasons if x]
        season = parts.season[:, seasonal]
        columns = [X, np.diff(X, axis=0, prepend=X[:1]), season / depth]
        columns.append(np.diff(season, axis=0, prepend=season[:1]) / depth)
        if self.reads_age:
            age = grid.t[:, None].clip(0, self.baseline.span)
            columns += [2 * age / self.baseline.span - 1, 4 / (4 + age)]
        return Residuals(grid, self.baseline, parts, np.arcsinh(np.hstack(columns)))
