"""Right-censored times to an event as targets."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy import ndarray
from scipy.optimize import minimize

from sk_nrsde._data.argument_types import Data
from sk_nrsde._data.tables.columns import as_floats
from sk_nrsde._data.tables.foreign import as_pandas
from sk_nrsde._data.targets import SampleIndex, as_weights
from sk_nrsde._linear_memory.calibration import refitted
from sk_nrsde._linear_memory.ridge import Ridge
from sk_nrsde._supervised.tasks import Targets
from sk_nrsde._training.net import HazardNet, Net

_MOST_PIECES = 10
_SLOPE_DEVIATION = 5.0
_OFFSET_DEVIATION = 2.0
_PAIRS_AT_A_TIME = 2**22


class Hazards:
    """The task of survival, whose outputs are log hazards in pieces of the time to come.

    The layout is the time at which each piece begins, and then that of the last event, which is a
    hazard's unit of time. The last piece has no end. `encode` takes (samples, 2) events and times.
    """

    attribute: ClassVar[str] = "_targets"
    net: ClassVar[type[Net]] = HazardNet

    def encode(
        self, y: Any, sample_weight: Data | None, index: SampleIndex, like: ndarray | None
    ) -> Targets:
        """Encode each sample's time at risk in each piece, and then whether its event is there."""
        events = y[:, 0] > 0
        times = y[:, 1]
        weight = as_weights(sample_weight, index)
        edges = _edges(times[events & (weight > 0)]) if like is None else like
        at_risk = exposures(edges, times)
        piece = (np.searchsorted(edges[:-1], times) - 1).clip(min=0)
        happens = (piece[:, None] == np.arange(at_risk.shape[1])) & events[:, None]
        pooled = (weight @ events + 0.5) / (weight @ at_risk.sum(axis=1) + 1e-9)
        rates = (weight @ happens + 0.5) / (weight @ at_risk + 0.5 / pooled)
        # The share of all who last longer. For a censored time it is known only on average.
        later = np.exp(-at_risk @ rates)
        scores = np.where(events, later, later / 2)[:, None]
        values = np.hstack([at_risk, happens]).astype(np.float32)
        return Targets(
            values=values,
            scores=scores,
            weight=weight,
            strata=events.astype(np.int64),
            groups=np.arange(index.size),
            baseline=np.log(rates),
            base_rate=np.log(rates),
            make_net=self.net,
            calibrate=_rates,
            layout=edges,
            choices={},
        )

    def misfit(self, outputs: ndarray, targets: Targets) -> tuple[float, ndarray]:
        """Minus the log-likelihood under a piecewise exponential law."""
        at_risk, happens = np.split(targets.values * targets.weight[:, None], 2, axis=1)
        expected = at_risk * np.exp(outputs.clip(max=30))
        return float((expected - happens * outputs).sum()), expected - happens

    def mean_loss(self, outputs: ndarray, targets: Targets) -> float:
        """Minus the log-likelihood of an average sample."""
        return self.misfit(outputs, targets)[0] / float(targets.weight.sum())

    def without_gaps(self, y: Any) -> Any:
        """Return `y`, since outcomes have no gaps."""
        return y


def _edges(times: ndarray) -> ndarray:
    """The pieces' beginnings, which share the events equally, and then the last event."""
    if not len(times):
        raise ValueError("y has no event: every time is censored, so there is no hazard to learn.")
    pieces = int(np.clip(len(times) ** 0.4, 1, _MOST_PIECES))
    edges = np.unique(np.append(0, np.quantile(times, np.arange(1, pieces + 1) / pieces)))
    return edges if len(edges) > 1 else np.array([0.0, 1.0])


def exposures(edges: ndarray, times: ndarray) -> ndarray:
    """The (..., pieces) part of each of `times` in each piece, as a share of the last event's."""
    widths = np.append(np.diff(edges)[:-1], np.inf)
    return (times[..., None] - edges[:-1]).clip(0, widths) / edges[-1]


def _rates(targets: Targets, head: Ridge) -> tuple[Ridge, float, ndarray]:
    """The head, refitted by the likelihood: least squares can only guess at a censored time."""
    own = targets.take(head.rows)
    (slope, offset) = _proportional(targets, head)
    at_risk, happens = np.split(own.values, 2, axis=1)
    expected = (at_risk @ np.exp(offset))[:, None, None]
    events = happens.sum(axis=1)[:, None, None]

    def misfit(logarithms: ndarray) -> tuple[ndarray, ndarray]:
        hazards = expected * np.exp(logarithms.clip(max=30))
        return (hazards - events * logarithms)[..., 0], hazards - events

    if slope > 0 and events.any():
        noise = np.average(np.square(head.held_out - own.scores)[:, 0], weights=own.weight)
        usual = float(np.average(events.ravel(), weights=own.weight))
        head = refitted(head, misfit, own.weight, (slope, np.zeros(1)), slope**2 * noise, usual)
    return head, *_proportional(targets, head)


def _proportional(targets: Targets, head: Ridge) -> tuple[float, ndarray]:
    """Proportional hazards in the head's score, from the samples that it had not seen."""
    own = targets.take(head.rows)
    scores = head.held_out - head.centre
    deviations = np.append(_SLOPE_DEVIATION, np.full(len(targets.baseline), _OFFSET_DEVIATION))

    def loss(x: ndarray) -> tuple[float, ndarray]:
        misfit, slopes = Hazards().misfit(x[0] * scores + targets.baseline + x[1:], own)
        gradient = np.append((slopes * scores).sum(), slopes.sum(axis=0)) + x / deviations**2
        return (misfit + np.square(x / deviations).sum() / 2) / len(scores), gradient / len(scores)

    bounds = [(0, None), *[(None, None)] * len(targets.baseline)]
    best = minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-9).x
    return float(best[0]), targets.baseline + best[1:] - best[0] * head.centre


def as_outcomes(y: Data, index: SampleIndex) -> tuple[ndarray, ndarray]:
    """Whether each series has its event, and the time of that or of its censoring."""
    if y is None:
        raise ValueError("A survival model requires y to be passed, but the target y is None.")
    table = as_pandas(y)
    if not isinstance(table, pd.DataFrame) or table.shape[1] != 2:
        raise ValueError(
            "y must be a structured array or a table of two columns: whether the event happened, "
            "and then its time or that of the censoring."
        )
    index.check(y, len(table), "y")
    events = as_floats(table.iloc[:, 0], "y's events")
    times = as_durations(table.iloc[:, 1], "y")
    odd = events[~np.isin(events, (0, 1))]
    if len(odd):
        raise ValueError(
            f"The first column of y says whether the event happened, but it has {odd[0]:g}. Use "
            "True and False, and put the times second."
        )
    odd = times[~(np.isfinite(times) & (times >= 0))]
    if len(odd):
        raise ValueError(f"The times of y must be finite and not negative; got {odd[0]:g}.")
    return events > 0, times


def as_durations(times: Data, name: str) -> ndarray:
    """Numbers as they are, and timedeltas in seconds."""
    column = pd.Index(np.atleast_1d(times))
    if column.dtype.kind == "m":
        return column.total_seconds().to_numpy()
    return as_floats(column.to_series(), f"the times of {name}")


def concordance(events: ndarray, times: ndarray, risks: ndarray, weight: ndarray) -> float:
    """Harrell's: the share of the pairs of known order in which the earlier has the higher risk."""
    agreeing = total = 0.0
    pieces = max(events.sum() * len(times) // _PAIRS_AT_A_TIME, 1)
    for own in np.array_split(np.flatnonzero(events)[:, None], pieces):
        known = ((times > times[own]) | ((times == times[own]) & ~events)) * weight * weight[own]
        agreeing += (known * (1 + np.sign(risks[own] - risks))).sum() / 2
        total += known.sum()
    if not total:
        raise ValueError("y has no event before another series' time, so no pair has an order.")
    return float(agreeing / total)
