"""Join two forecasts into one, by averaging their quantiles."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

_WIDEST = 4  # times the structural spread. A still wider neural forecast may be a lost one.
_FARTHEST = 4  # times the usual distance between the means. A still further one may be lost too.
_TINY = 1e-100


class Mix(NamedTuple):
    """How two forecasts are joined. Each field has an entry for each forecast, or one for all.

    Averaging two means cancels some of their errors, even if one is the worse. Averaging two
    shapes only blurs the better, so they have a weight of their own.
    """

    mean: ndarray  # the neural SDE's weight in the mean
    shape: ndarray  # its weight in the departures from the mean
    widening: ndarray  # the factor on the departures from the median
    usual_distance: ndarray | float = np.inf  # A neural mean that lies further off counts more.


class Averaged(NamedTuple):
    """The joined forecasts."""

    quantiles: ndarray
    of_mean: ndarray  # the neural SDE's shares, with 1 as their last axis
    of_shape: ndarray


def averaged(structural: ndarray, neural: ndarray, mix: Mix, limits: ndarray) -> Averaged:
    """Join forecasts whose sorted draws are on the last axis, and lie within the two `limits`.

    Only the neural SDE's noise follows the state and the calendar, so it counts for more than its
    weight where the two differ in spread. Then a closed shop's sales are not blurred, and two
    outcomes are not averaged into one. Likewise a mean that lies unusually far from the structural
    one, as in a heat wave, is more often an effect that a line misses than an error.

    A constant or a line goes on as it is.
    """
    differences = neural - structural
    further = np.clip(distances(structural, neural) / (mix.usual_distance + _TINY), 1, _FARTHEST)
    surer = np.maximum(_width(structural, 0.8) / _width(neural, 0.8), 1)
    # To follow a wider forecast is the safer mistake.
    wider = np.minimum(_width(neural, 0.5) / _width(structural, 0.5), _WIDEST) ** 2
    is_exact = (structural[..., 0] == structural[..., -1]) & (mix.shape < 1)
    of_mean = np.where(is_exact, 0, _raised(mix.mean, further**2))[..., None]
    of_shape = np.where(is_exact, 0, _raised(mix.shape, np.maximum(surer, wider)))[..., None]

    quantiles = structural + of_shape * differences
    low, high = limits
    is_inside = (low < quantiles) & (quantiles < high)  # An exact zero stays one.
    median = quantiles[..., quantiles.shape[-1] // 2, None]
    moves = (np.asarray(mix.widening)[..., None] - 1) * (quantiles - median)
    moves += (of_mean - of_shape) * differences.mean(axis=-1, keepdims=True)
    return Averaged((quantiles + is_inside * moves).clip(low, high), of_mean, of_shape)


def distances(structural: ndarray, neural: ndarray) -> ndarray:
    """How far the means of sorted draws lie apart, in widths of the structural 80% interval."""
    return np.abs(neural.mean(axis=-1) - structural.mean(axis=-1)) / _width(structural, 0.8)


def _raised(weight: ndarray, factor: ndarray) -> ndarray:
    """The `weight`, with its odds multiplied by `factor`."""
    return weight * factor / (weight * factor + 1 - weight)


def _width(ordered: ndarray, cover: float) -> ndarray:
    """The width of the central interval that holds that share of the sorted draws."""
    low = int(ordered.shape[-1] * (1 - cover) / 2 + 1e-6)
    return ordered[..., -1 - low] - ordered[..., low] + _TINY
