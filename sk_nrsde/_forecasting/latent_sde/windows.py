"""Cut windows around forecast origins, with their values relative to each one's recent level."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from sk_nrsde._forecasting.latent_sde.node_inputs import Inputs, Nodes

LEADS = np.array([1, 2, 4, 8, 16, 32])  # in native steps. Tables by lead are lines between them.
_SEASONS_AVERAGED = 4
_FARTHEST = 20  # from the level, in scales. A value beyond is read as if it lay there.
_VOLATILITY_MEMORIES = np.array([4, 16])  # half-lives, in nodes
_FADES = np.array([1.5, 8])  # in native steps; the networks read the lead through these


class Window(NamedTuple):
    """The past and the future of some origins. Each is (steps, origins, paths, columns).

    There is one path, unless the past has been simulated.
    """

    known_ahead: ndarray  # all steps; it is the same for all paths
    summaries: ndarray  # all steps: the references, the volatility, the level and the scale
    observed: ndarray  # the past steps
    amounts: ndarray  # (past steps, origins): how far the encoder moves in each
    dt: ndarray  # (future steps, origins)
    leads: ndarray  # (future steps, origins, `LEADS`): the shares of a table's rows
    references: ndarray  # (future steps, origins, paths, channels, kinds): simple forecasts


class Units(NamedTuple):
    """A window's values are ``level + scale * x``. All are (origins, paths, channels)."""

    level: ndarray
    scale: ndarray
    volatility: ndarray  # the recent mean size of a change of ``x``


class Simulated(NamedTuple):
    """Paths that stand for the values after some nodes."""

    starts: ndarray  # (origins,): the last real nodes
    values: ndarray  # (steps, origins, paths, channels)
    long_mean: ndarray  # (origins, paths, channels), up to the last of them


@dataclass(frozen=True)
class WindowCutter:
    """Cuts windows that read `context` nodes of the past."""

    inputs: Inputs
    nodes: Nodes
    context: int

    def future(self, origins: ndarray, steps: int, lasts: ndarray) -> ndarray:
        """The (steps, origins) nodes after `origins`. Each of `lasts` is repeated as padding."""
        return np.minimum(origins + np.arange(1, steps + 1)[:, None], lasts)

    def __call__(
        self, firsts: ndarray, origins: ndarray, future: ndarray, simulated: Simulated | None = None
    ) -> tuple[Window, Units]:
        """The windows from `origins` over the `future` nodes. None reads a node before `firsts`."""
        nodes = self.nodes
        starts = simulated.starts if simulated else origins
        past = origins + np.arange(1 - self.context, 1)[:, None]
        exists = past >= firsts
        past = np.maximum(past, firsts)
        whole = np.vstack([past, future])
        time = nodes.time[whole] - nodes.time[origins]
        past_dt, future_dt = np.split(np.diff(time, axis=0, prepend=time[:1] - 1), [self.context])

        values = self._values(past, simulated)
        seen = (~np.isnan(nodes.grid.y[past]) | (past > starts)[..., None]) & exists[..., None]
        scale = nodes.scale[starts, None]
        level = _level(values, exists, scale)

        def relative(x: ndarray) -> ndarray:
            return ((x - level) / scale).clip(-_FARTHEST, _FARTHEST).astype(np.float32)

        recent = relative(values)
        changes = np.diff(recent, axis=0, prepend=recent[:1])
        volatilities = _volatilities(changes, seen & (past > firsts)[..., None])
        observed = _side_by_side(
            recent,
            np.arcsinh(2 * changes),
            self._absolute(values),
            ~seen[:, :, None],
            ((past_dt - 1) * exists)[..., None, None],
            nodes.past_covariates[np.minimum(past, starts), None],
        )

        long_mean = simulated.long_mean if simulated else nodes.long_mean[starts, None]
        # The long mean tells the level, from which a random walk's future is learned by heart. And
        # a past that was cut short must know no more than that of a series which has just begun.
        has_long_mean = (self.inputs.level_factor > 0) & exists[0, :, None, None]
        long_mean = np.where(has_long_mean, long_mean, level)
        references = [recent[-1], relative(long_mean)]
        known_ahead = [nodes.known_ahead[whole], np.exp(-time.clip(min=0)[..., None] / _FADES)]
        for period in self.inputs.periods:
            earlier, is_known = self._earlier_seasons(firsts, whole, time, period)
            seasons = relative(self._values(earlier, simulated)) * is_known[..., None, None]
            count = np.maximum(is_known.sum(axis=0), 1, dtype=np.float32)
            references += [seasons[0], seasons.sum(axis=0) / count[..., None, None]]
            covariates = nodes.known_ahead[earlier[0], : self.inputs.n_covariates]
            known_ahead += [covariates * is_known[0, ..., None], ~is_known[0, ..., None]]
        references = [np.broadcast_to(x, (len(whole), *level.shape)) for x in references]

        summaries = _side_by_side(
            *references,
            *np.log(2 * volatilities + 0.05),
            self._absolute(values[-1]),
            self._absolute(level),
            np.tanh(np.log(scale / self.inputs.usual_scale) / 4),
        )
        window = Window(
            known_ahead=np.concatenate(known_ahead, axis=2, dtype=np.float32)[:, :, None],
            summaries=summaries,
            observed=observed,
            amounts=(np.where(seen.any(axis=2), 1, past_dt) * exists).astype(np.float32),
            dt=future_dt.astype(np.float32),
            leads=lead_shares(time[self.context :], LEADS).astype(np.float32),
            references=np.stack([x[self.context :] for x in references], axis=4),
        )
        return window, Units(level, scale, volatilities[0])

    def _values(self, nodes: ndarray, simulated: Simulated | None) -> ndarray:
        """The latest values at (..., origins) `nodes`, as (..., origins, paths, channels)."""
        real = self.nodes.latest[nodes][..., None, :]
        if simulated is None:
            return real
        steps = nodes - simulated.starts - 1
        drawn = simulated.values[steps.clip(min=0), np.arange(len(simulated.starts))]
        return np.where(steps[..., None, None] < 0, real, drawn)

    def _earlier_seasons(
        self, firsts: ndarray, nodes: ndarray, time: ndarray, period: float
    ) -> tuple[ndarray, ndarray]:
        """The nodes at the same phase as `nodes` in the last seasons up to the origin.

        `time` counts from the origin. Also return which of them the series has.
        """
        skipped = np.maximum(np.ceil((time - 0.49) / period), 1)
        back = period * (skipped + np.arange(_SEASONS_AVERAGED)[:, None, None])
        times = self.nodes.time
        earlier = np.searchsorted(times, times[nodes] - back + 0.49) - 1
        return earlier.clip(firsts, nodes[self.context - 1]), earlier >= firsts

    def _absolute(self, values: ndarray) -> ndarray:
        """`values` in the units of the training data, and within their range."""
        inputs = self.inputs
        return (values.clip(*inputs.level_range) - inputs.center) * inputs.level_factor


def lead_shares(lead: ndarray, knots: ndarray) -> ndarray:
    """The (..., knots) shares that interpolate a table at `lead`, on a logarithmic axis."""
    place = np.interp(np.log(np.maximum(lead, knots[0])), np.log(knots), np.arange(len(knots)))
    return np.maximum(1 - np.abs(place[..., None] - np.arange(len(knots))), 0)


def _side_by_side(*blocks: ndarray) -> ndarray:
    """Join the columns of `blocks`, whose other axes broadcast."""
    shape = np.broadcast_shapes(*(x.shape[:-1] for x in blocks))
    whole = [np.broadcast_to(x, (*shape, x.shape[-1])) for x in blocks]
    return np.concatenate(whole, axis=-1, dtype=np.float32)


def _level(values: ndarray, exists: ndarray, scale: ndarray) -> ndarray:
    """The mean of the past `values`, of which none counts as lying far from their median."""
    median = np.partition(values, len(values) // 2, axis=0)[len(values) // 2]
    departures = (values - median).clip(-_FARTHEST * scale, _FARTHEST * scale)
    total = (departures * exists[..., None, None]).sum(axis=0)
    return median + total / exists.sum(axis=0)[:, None, None]


def _volatilities(changes: ndarray, are_seen: ndarray) -> ndarray:
    """Fading means of the sizes of the past `changes`, as (memories, origins, paths, channels)."""
    ages = np.arange(len(changes))[::-1] / _VOLATILITY_MEMORIES[:, None]
    weights = (0.5**ages).astype(np.float32)[..., None, None, None] * are_seen[:, :, None]
    # Half a change of a usual size keeps the mean of none defined.
    return ((weights * np.abs(changes)).sum(axis=1) + 0.25) / (weights.sum(axis=1) + 0.5)
