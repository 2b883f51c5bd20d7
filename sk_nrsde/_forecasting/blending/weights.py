"""How much each model counts at each lead, and how far the intervals are widened."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.stats import norm

from sk_nrsde._files.records import record
from sk_nrsde._forecasting.blending.averaging import Mix, averaged, distances
from sk_nrsde._forecasting.blending.held_out import LEVELS, NEURAL_PATHS
from sk_nrsde._forecasting.latent_sde.windows import lead_shares

LEADS = np.array([1, 4, 16, 64])  # in native steps. Between them a weight is interpolated.
_WEIGHTS = np.array([0, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1])
_WIDENINGS = np.array([0.8, 0.9, 1.1, 1.25, 1.5, 2])
# Under a normal law each level then has the same loss. Otherwise the tails would hardly count.
_LEVEL_WEIGHTS = 1 / norm.pdf(norm.ppf(LEVELS))
# How much more a normal sample's quantiles vary than its mean, as a multiple of that
_SHAPE_VARIANCE = np.mean(LEVELS * (1 - LEVELS) * _LEVEL_WEIGHTS**2) - 1
_USUAL = 0.75  # the share of the distances between two means that count as usual
_BORROWED = 0.1  # the share by which the forecasts at other leads count
_FEW = 30  # forecasts. A lead with fewer has less say.
_CAUTION = 1.0  # in standard errors
# The future is harder than periods amid the training data, so narrowing needs more evidence.
_WIDENING_CAUTIONS = np.where(_WIDENINGS < 1, 2.5, 0.5)
_LEAST_GAIN = 0.005  # as a share of the loss. Less is not worth the time of the neural paths.
_HINT = 1.28  # standard errors, which chance passes once in ten times
_CLEAR = 2.0
_LEADING = 0.6  # a weight


@record("blend weights")
@dataclass(frozen=True)
class Weights:
    """The result of the held-out forecasts."""

    table: ndarray  # (3, `LEADS`, channels): the first fields of a `Mix`
    usual_distances: ndarray  # (channels,): its last
    scores: dict[str, float]  # the mean scaled quantile loss of each part, and of the blend

    @property
    def are_neural(self) -> ndarray:
        """Mark the channels in which the neural SDE has any weight."""
        return self.table[:2].sum(axis=(0, 1)) > 0

    @property
    def are_changed(self) -> ndarray:
        """Mark the channels whose forecast is not the structural one as it is."""
        return self.are_neural | (Mix(*self.table).widening != 1).any(axis=0)

    @property
    def shape_shares(self) -> ndarray:
        """The neural SDE's weight in each channel's shape, over all leads."""
        return Mix(*self.table).shape.mean(axis=0)

    @property
    def neural_leads(self) -> ndarray:
        """Mark the channels whose shape comes mostly from the neural SDE."""
        return self.shape_shares >= _LEADING

    def at(self, leads: ndarray) -> Mix:
        """The (rows, channels, points) mix at (rows, points) `leads`."""
        shares = lead_shares(leads, LEADS)
        mean, shape, widening = ((shares @ x).swapaxes(1, 2) for x in self.table)
        return Mix(mean, shape, widening, self.usual_distances[:, None])


@dataclass(frozen=True)
class Evidence:
    """One channel's held-out values, each with the two forecasts of it from one origin."""

    values: ndarray  # (forecasts,)
    structural: ndarray  # (forecasts, `LEVELS`)
    neural: ndarray
    limits: ndarray  # (2, forecasts, 1)
    shares: ndarray  # (forecasts, `LEADS`), which interpolate a table at each one's lead
    scales: ndarray  # (forecasts,)
    groups: ndarray  # likewise. Errors in different groups count as independent.

    @cached_property
    def usual_distance(self) -> float:
        """The distance between the two means that few forecasts exceed, if the neural is better.

        The worse model earns no trust by departing from the other.
        """
        structural, neural = (self._losses_of(x).sum() for x in (self.structural, self.neural))
        if neural >= structural:
            return np.inf
        return float(np.quantile(distances(self.structural, self.neural), _USUAL))

    def losses(self, table: ndarray) -> ndarray:
        """The scaled quantile loss of each forecast, under a (3, `LEADS`) table of a `Mix`."""
        mean, shape, widening = table @ self.shares.T
        mix = Mix(mean, shape, widening, self.usual_distance)
        quantiles, of_mean, of_shape = averaged(self.structural, self.neural, mix, self.limits)
        # The noise of so few paths adds to the loss, as it would not in a real forecast.
        noise = (of_mean**2 + _SHAPE_VARIANCE * of_shape**2)[:, 0] / (2 * NEURAL_PATHS)
        return self._losses_of(quantiles) / (1 + noise)

    def _losses_of(self, quantiles: ndarray) -> ndarray:
        errors = self.values[:, None] - quantiles
        losses = 2 * np.average(errors * (LEVELS - (errors < 0)), axis=1, weights=_LEVEL_WEIGHTS)
        return losses / self.scales


def weigh(channels: list[Evidence], are_neural: ndarray) -> Weights:
    """Choose the weights of each channel, but for those that `are_neural` whatever they score."""
    tables = []
    totals = np.zeros(3)
    for evidence, is_neural in zip(channels, are_neural.tolist(), strict=True):
        table = _alone(is_neural)
        if len(evidence.values):
            table = _widened(evidence, table) if is_neural else _mixed(evidence)
            totals += [evidence.losses(x).sum() for x in (_alone(False), _alone(True), table)]
        tables.append(table)
    means = totals / max(sum(len(x.values) for x in channels), 1)
    scores = dict(zip(["structural", "neural", "blend"], means.tolist(), strict=True))
    usual_distances = np.array([x.usual_distance for x in channels])
    return Weights(np.stack(tables, axis=2), usual_distances, scores)


def _alone(is_neural: bool) -> ndarray:
    """The table of one model as it is."""
    return np.outer([is_neural, is_neural, 1.0], np.ones(len(LEADS)))


def _mixed(evidence: Evidence) -> ndarray:
    """Choose the weights and the widenings of both models together."""
    structural = _alone(False)
    # A first small step towards the neural SDE shows most clearly whether it knows anything more.
    steps = [structural + _WEIGHTS[1] * np.array(x)[:, None] for x in ([1, 1, 0], [0, 1, 0])]
    if max(_gain(evidence, step, structural).clearness for step in steps) < _HINT:
        return _widened(evidence, structural)

    both = structural
    for fields in [0, 1], [1], [0]:
        both = _improved(evidence, both, fields, _WEIGHTS, _CAUTION)
    # A shape that is right but too narrow would lose to the average, so it is widened first.
    # The loss hardly sees a shape, so the whole one stays unless the average is clearly better.
    whole_shape = both.copy()
    whole_shape[1] = 1
    whole_shape = _widened(evidence, whole_shape)
    both = _widened(evidence, both)
    tables = (
        [whole_shape, both] if _gain(evidence, both, whole_shape).clearness < _CLEAR else [both]
    )
    for table in tables:
        if _gain(evidence, table, structural).share > _LEAST_GAIN:
            return table
    return _widened(evidence, structural)


def _widened(evidence: Evidence, table: ndarray) -> ndarray:
    """Choose the widenings. The structural model's own shape gets one only on clear evidence."""
    widened = _improved(evidence, table, [2], _WIDENINGS, _WIDENING_CAUTIONS)
    gain = _gain(evidence, widened, table)
    is_clear = gain.clearness > _CLEAR and gain.share > _LEAST_GAIN
    return widened if is_clear or Mix(*table).shape.any() else table


def _improved(
    evidence: Evidence, table: ndarray, fields: list[int], values: ndarray, caution: ndarray | float
) -> ndarray:
    """Set those `fields` of `table` to the best of the `values` at each lead, or leave them.

    The best has the highest gain, less `caution` standard errors of that gain. So little evidence
    changes little. As in James and Stein's estimate, clear evidence needs less caution.
    """
    plain = evidence.losses(table)
    is_set = np.isin(range(len(table)), fields)[:, None]
    gains = np.stack([plain - evidence.losses(np.where(is_set, value, table)) for value in values])
    # By the plain loss alone, a lead at which that is small would outweigh all others.
    says = _says(evidence, plain - gains.mean(axis=0))

    table = table.copy()
    for n, own in enumerate(says.T):
        totals, errors = _totals(gains, own + _BORROWED * says.sum(axis=1), evidence.groups)
        margins = caution * errors
        clearness = max((totals / (margins + 1e-100)).max(), 1)
        bounds = totals - margins / clearness
        if own.any():  # The other leads cannot talk this one into a clear loss.
            own_totals, own_errors = _totals(gains, own, evidence.groups)
            bounds[own_totals < -_CLEAR * own_errors] = 0
        if bounds.max() > 0:
            table[fields, n] = values[bounds.argmax()]
    return table


class _Gain(NamedTuple):
    share: float  # of the loss
    clearness: float  # in standard errors


def _gain(evidence: Evidence, table: ndarray, other: ndarray) -> _Gain:
    """What `table` gains over the `other`, with all leads counting alike."""
    plain = evidence.losses(other)
    says = _says(evidence, plain).sum(axis=1)
    (gain,), (error,) = _totals((plain - evidence.losses(table))[None], says, evidence.groups)
    return _Gain(gain / (plain @ says + 1e-100), gain / (error + 1e-100))


def _says(evidence: Evidence, losses: ndarray) -> ndarray:
    """The (forecasts, `LEADS`) factors that make the `losses` at each lead add up to about 1."""
    return evidence.shares / (losses @ evidence.shares + _FEW * losses.mean() + 1e-100)


def _totals(gains: ndarray, says: ndarray, groups: ndarray) -> tuple[ndarray, ndarray]:
    """The weighted sums of (options, forecasts) `gains`, and their standard errors."""
    groups = np.unique(groups, return_inverse=True)[1]
    count = groups.max() + 1
    sums = np.stack([np.bincount(groups, says * gain) for gain in gains])
    totals = sums.sum(axis=1)
    scatter = sums - totals[:, None] * np.bincount(groups, says) / says.sum()
    return totals, np.sqrt(np.square(scatter).sum(axis=1) * count / max(count - 1, 1))
