"""The model's heads, which read single targets, on a grid of (origins, channels, points)."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from sk_nrsde.nn._generative.state_space.network import Origins
from sk_nrsde.nn._generative.state_space.predictive_law import StateSpaceModel


def leading_effects(
    model: StateSpaceModel, origins: Origins, ahead: ndarray
) -> tuple[ndarray, ndarray]:
    """The past covariates' shifts and factors. `ahead` is (origins, points)."""
    shape = len(ahead), len(model.laws), ahead.shape[1]
    if model.leads is None:
        return np.zeros(shape), np.ones(shape)
    own, channels, points = np.indices(shape).reshape(3, -1)
    found = model.leads(*_sent(model, origins.leads.numpy()[own], channels, ahead[own, points]))
    shifts, factors = (x.cpu().numpy().reshape(shape) for x in found)
    return shifts, factors


def count_laws(
    model: StateSpaceModel,
    origins: Origins,
    moments: tuple[ndarray, ndarray],
    ahead: ndarray,
    X: ndarray,
) -> ndarray:
    """The fields of `Counts`, along a last axis. `X` is (origins, points, regressors)."""
    shape = moments[0].shape
    if model.counts is None:
        return np.zeros((*shape, 0))
    own, channels, points = np.indices(shape).reshape(3, -1)
    tallies, laws = origins.tallies.numpy()[own, channels], np.array(model.laws)[channels]
    mean, variance = _sent(model, *(x.ravel() for x in moments))
    targets = _sent(model, tallies, ahead[own, points], X[own, points])
    counts = model.counts(*_sent(model, laws, channels), (mean, variance), *targets)
    return torch.stack([x.double() for x in counts], 1).cpu().numpy().reshape(*shape, -1)


def _sent(model: StateSpaceModel, *arrays: ndarray) -> list[Tensor]:
    like = model.correction.rates
    return [torch.from_numpy(x).to(like if x.dtype.kind == "f" else like.device) for x in arrays]
