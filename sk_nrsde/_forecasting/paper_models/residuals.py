"""Series as a generative model reads them, from which windows are cut."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._forecasting.encoding.grid import Grid
from sk_nrsde._forecasting.encoding.history_encoder import EncodedHistory
from sk_nrsde._forecasting.paper_models.baseline import Baseline, Parts
from sk_nrsde._forecasting.paper_models.generative_model import Statistics
from sk_nrsde._forecasting.paper_models.window import Window
from sk_nrsde.nn._transfers import sent

_LEAST_ROOM = np.log(4)
_LEAST_MOVE = 1e-9  # as a share of the value


@dataclass(frozen=True)
class Residuals:
    """A grid, with its values taken apart and what the model reads beside them."""

    grid: Grid
    baseline: Baseline
    parts: Parts
    covariates: ndarray  # (nodes, covariates), for the step that ends at each node

    @classmethod
    def of(cls, history: EncodedHistory, baseline: Baseline, settled: bool = False) -> "Residuals":
        """Take `history` apart. With `settled`, the season is that of the whole series."""
        grid = history.grid
        parts = baseline.split(grid, history.X, settled)
        seasonal = [n for n, season in enumerate(baseline.seasons) if season]
        amplitudes = [x.unit * np.sqrt(x.harmonics.variances.sum()) for x in baseline.seasons if x]
        season = parts.season[:, seasonal]
        columns = [
            history.X,
            np.diff(history.X, axis=0, prepend=history.X[:1]),
            season / amplitudes,
            np.diff(season, axis=0, prepend=season[:1]) / amplitudes,
        ]
        if baseline.reads_age:
            age = grid.t[:, None].clip(0, baseline.span)
            columns += [2 * age / baseline.span - 1, 4 / (4 + age)]
        return cls(grid, baseline, parts, np.arcsinh(np.hstack(columns)))

    @cached_property
    def modelled(self) -> ndarray:
        """The channels that the model has: those that vary, or else the first."""
        return np.flatnonzero(self.baseline.varies) if self.baseline.varies.any() else np.array([0])

    @cached_property
    def unforeseen(self) -> ndarray:
        """The (series, channels) size of a step in a channel that did not vary in training."""
        sizes = np.zeros((self.grid.n_series, len(self.baseline.unit)))
        base = self.baseline
        for n in np.flatnonzero(~base.varies):
            steps = self.grid.increments[n]
            residual = self.parts.residual[:, n]
            change = steps.of(residual)
            whole = np.abs(residual[steps.after]) + np.abs(self.parts.offset[steps.after, n])
            moved = np.abs(change) > _LEAST_MOVE * whole
            squares = np.square(change * steps.weight)[moved]
            sizes[:, n] = np.sqrt(self.grid.series_means(steps.series[moved], squares))
        return sizes

    @cached_property
    def latest(self) -> ndarray:
        """The (nodes, channels) node of the series' latest value so far, or else -1."""
        nodes = np.arange(len(self.grid.t))[:, None]
        found = np.maximum.accumulate(np.where(np.isnan(self.parts.residual), -1, nodes))
        return np.where(found >= self.grid.bounds[self.grid.series, None], found, -1)

    @cached_property
    def upcoming(self) -> ndarray:
        """The (nodes, channels) node of the next value, which may be of a later series."""
        nodes = np.arange(len(self.grid.t))[:, None]
        return np.minimum.accumulate(
            np.where(np.isnan(self.parts.residual), len(nodes), nodes)[::-1]
        )[::-1]

    def origins(self, first: ndarray, last: ndarray) -> tuple[ndarray, ndarray]:
        """The (windows, channels) residual that each window starts from, and its age.

        That is the latest value so far. Failing that it is the first in the window, whose age is
        NaN. Failing that it is the training mean, as uncertain as the training values are.
        """
        base = self.baseline
        t = self.grid.t
        latest = self.latest[first]
        upcoming = self.upcoming[first]
        node = np.where(latest >= 0, latest, np.where(upcoming <= last[:, None], upcoming, -1))
        mean = (base.center - base.drift * t[first, None]) / base.unit
        origin = np.where(node >= 0, np.take_along_axis(self.parts.residual, node, axis=0), mean)
        vague = (base.spread / base.unit) ** 2
        age = np.where(latest >= 0, t[first, None] - t[latest], np.where(node >= 0, np.nan, vague))
        return origin, np.where(base.recurs, np.minimum(age, 2 * vague), age)

    def windows(
        self,
        first: ndarray,
        last: ndarray,
        origins: tuple[ndarray, ndarray],
        like: torch.Tensor,
        steps: int = 1,
    ) -> Window:
        """Cut the windows from `first` to `last`, of at least `steps`, as tensors `like` that."""
        base = self.baseline
        own = self.modelled
        device = like.device
        if device not in self._on_device:
            has_scale = self.parts.scale[:, own] > 0
            tables = self.grid.t, self.parts.residual[:, own], has_scale, self.covariates
            self._on_device[device] = [torch.as_tensor(np.array(x), device=device) for x in tables]

        # Each window's starting value, its age, and the standardised level and slope there.
        origin = origins[0][:, own]
        age = origins[1][:, own]
        gain = (base.recurs / np.where(base.recurs, base.spread, 1))[own]
        level = (base.unit[own] * origin - base.center[own]) * gain
        in_one_transfer = np.stack(np.broadcast_arrays(origin, age, level, base.drift[own] * gain))
        start, ages, levels, slope = sent(in_one_transfer, device)

        # A short window repeats its last node, which makes steps of no length.
        wanted = first + np.arange(max(steps, (last - first).max()) + 1)[:, None]
        nodes = sent(np.minimum(wanted, last), device)
        t, y, is_scaled, covariates = (
            table.index_select(0, nodes.flatten()).unflatten(0, nodes.shape)
            for table in self._on_device[device]
        )
        seen = ~y.isnan() & is_scaled
        seen[1:] &= (nodes.diff(dim=0) > 0)[..., None]
        seen[0] = ~ages.isnan() | ~seen.any(0)
        y = torch.where(seen, y - start, 0)
        y[0] = 0
        u = torch.cat([levels + slope * t[:-1, :, None], covariates[1:]], dim=2)
        return Window(
            dt=t.diff(dim=0).to(like),
            y=y.to(like),
            seen=seen,
            u=u.to(like),
            age=ages.nan_to_num().to(like),
        )

    @cached_property
    def _on_device(self) -> dict[torch.device, list[torch.Tensor]]:
        """What windows are cut from, moved to each device once."""
        return {}

    def restore(
        self,
        moves: ndarray,
        nodes: ndarray,
        origin: ndarray,
        walks: ndarray | None = None,
        errors: ndarray | float = 0,
    ) -> ndarray:
        """The grid's values, from the model's `moves` (copies, windows, points, modelled channels).

        `nodes` is (windows, points), and `origin` (windows, channels). `walks` are Brownian paths
        like `moves`, for the channels that did not vary in training. `errors` are added to all.
        """
        base = self.baseline
        scale = self.parts.scale[nodes]
        x = np.zeros((*moves.shape[:3], len(base.unit)))
        x[..., self.modelled] = moves * base.varies[self.modelled]
        unforeseen = self.unforeseen[self.grid.series[nodes]]
        if walks is not None:
            x[..., ~base.varies] = walks * unforeseen[..., ~base.varies]
        x = np.minimum(x + errors + origin[:, None], self._highest(nodes))
        y = (x * base.unit + self.parts.offset[nodes]) * scale + self.parts.mean[nodes]
        latest = np.take_along_axis(self.grid.y, self.latest[nodes[:, -1]], axis=0)[:, None]
        constant = (
            ~base.varies
            & (unforeseen == 0)
            & (base.drift == 0)
            & ~base.regression.any(axis=0)
            & [not x for x in base.seasons]
        )
        has_value = self.latest[nodes[:, -1:]] >= 0
        return np.where((scale == 0) | (constant & has_value), latest, y)

    def _highest(self, nodes: ndarray) -> ndarray:
        """The ceiling of a residual in logarithms, far above all values so far.

        The exponential of a heavy tail is so large that one path in thousands would decide a mean.
        """
        base = self.baseline
        t = self.grid.t[nodes][..., None]
        if not base.logged.any():
            return np.array(np.inf)
        top = self._tops[self.grid.series[nodes]]
        ahead = np.maximum(t - self.grid.t[self.latest[nodes]], 0)
        room = np.maximum(base.spread * np.where(base.recurs, 1, 4), _LEAST_ROOM / base.usual_scale)
        if base.centered.any():
            scale = self.parts.scale[nodes]
            own = np.maximum(
                top - self._bottoms[self.grid.series[nodes]],
                _LEAST_ROOM / np.where(scale > 0, scale, 1),
            )
            room = np.where(base.centered, own, room)
        level = top + (room * (1 + ahead / base.span) + np.maximum(base.drift, 0) * ahead)
        return np.where(base.logged, (level - base.drift * t) / base.unit, np.inf)

    @cached_property
    def _levels(self) -> ndarray:
        return self.parts.residual * self.baseline.unit + self.baseline.drift * self.grid.t[:, None]

    @cached_property
    def _tops(self) -> ndarray:
        """The (series, channels) highest level: here, or in training if the units are the same."""
        base = self.baseline
        tops = np.tile(np.where(base.centered, 0, base.top), (self.grid.n_series, 1))
        np.fmax.at(tops, self.grid.series, self._levels)
        return tops

    @cached_property
    def _bottoms(self) -> ndarray:
        bottoms = np.zeros(self._tops.shape)
        np.fmin.at(bottoms, self.grid.series, self._levels)
        return bottoms

    def log_jacobians(self) -> tuple[ndarray, ndarray]:
        """Each series' log Jacobian, from the density of its residuals to that of its values.

        Also return the (nodes, channels) values that have a density.
        """
        totals = np.zeros(self.grid.n_series)
        scored = np.zeros(self.grid.y.shape, dtype=bool)
        for n in np.flatnonzero(self.baseline.varies):
            after = self.grid.increments[n].after
            after = after[self.parts.scale[after, n] > 0]
            scored[after, n] = True
            log_units = np.log(self.parts.scale[after, n] * self.baseline.unit[n])
            totals -= np.bincount(self.grid.series[after], log_units, len(totals))
        return totals, scored

    def statistics(self) -> Statistics:
        """What a new model starts from."""
        base = self.baseline
        own = self.modelled
        shocks = np.zeros((len(self.grid.t), len(own)))
        noise, drift = np.zeros((2, len(own)))
        settled = self.grid.t >= base.warm_up(self.grid)
        for n, channel in enumerate(own):
            steps = self.grid.increments[channel]
            change = steps.of(self.parts.residual[:, channel]) * settled[steps.before]
            drift[n] = change.sum() / max(steps.span.sum(), 1e-9)
            shock = ((change - drift[n] * steps.span) * steps.weight).clip(-10, 10)
            shocks[steps.after, n] = shock
            # An error enters two successive increments, with opposite signs.
            noise[n] = -(shock[1:] @ shock[:-1]) / (shock @ shock + 1)
        shared = np.square(shocks).T @ (shocks != 0) + 5
        values, vectors = np.linalg.eigh(shocks.T @ shocks / np.sqrt(shared * shared.T))
        spread = np.where(base.recurs, base.spread, np.inf)
        level = (self._levels - base.center) / spread
        level = np.nan_to_num(level[settled])[:, own]
        arrays = (
            vectors * values.clip(min=0.05) @ vectors.T,
            noise.clip(0.02, 0.45),
            drift,
            (base.unit / spread)[own],
            np.stack([level.min(axis=0), level.max(axis=0)]) * 1.25,
        )
        return Statistics(*(torch.tensor(x, dtype=torch.float32) for x in arrays))
