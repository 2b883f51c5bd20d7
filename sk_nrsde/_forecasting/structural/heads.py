"""The network's heads, which read single targets, on a grid of (origins, channels, points)."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from sk_nrsde._forecasting.structural.correction import Origins
from sk_nrsde._forecasting.structural.predictive_law import StructuralNetwork


def past_covariate_effects(
    network: StructuralNetwork, origins: Origins, ahead: ndarray
) -> tuple[ndarray, ndarray]:
    """The past covariates' shifts and factors. `ahead` is (origins, points)."""
    shape = len(ahead), len(network.laws), ahead.shape[1]
    if network.leads is None:
        return np.zeros(shape), np.ones(shape)
    own, channels, points = np.indices(shape).reshape(3, -1)
    found = network.leads(
        *_sent(network, origins.covariate_features.numpy()[own], channels, ahead[own, points])
    )
    shifts, factors = (x.cpu().numpy().reshape(shape) for x in found)
    return shifts, factors


def count_laws(
    network: StructuralNetwork,
    origins: Origins,
    moments: tuple[ndarray, ndarray],
    ahead: ndarray,
    X: ndarray,
) -> ndarray:
    """The fields of `Counts`, along a last axis. `X` is (origins, points, regressors)."""
    shape = moments[0].shape
    if network.counts is None:
        return np.zeros((*shape, 0))
    own, channels, points = np.indices(shape).reshape(3, -1)
    count_features = origins.count_features.numpy()[own, channels]
    laws = np.array(network.laws)[channels]
    mean, variance = _sent(network, *(x.ravel() for x in moments))
    targets = _sent(network, count_features, ahead[own, points], X[own, points])
    counts = network.counts(*_sent(network, laws, channels), (mean, variance), *targets)
    return torch.stack([x.double() for x in counts], 1).cpu().numpy().reshape(*shape, -1)


def _sent(network: StructuralNetwork, *arrays: ndarray) -> list[Tensor]:
    like = network.correction.rates
    return [torch.from_numpy(x).to(like if x.dtype.kind == "f" else like.device) for x in arrays]
