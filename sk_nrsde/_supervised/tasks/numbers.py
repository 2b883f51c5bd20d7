"""Numbers as targets."""

from functools import partial
from typing import ClassVar

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._data.argument_types import Data
from sk_nrsde._data.tables.columns import as_floats
from sk_nrsde._data.targets import SampleIndex, as_weights
from sk_nrsde._linear_memory.ridge import Ridge
from sk_nrsde._supervised.tasks import Targets
from sk_nrsde._supervised.tasks.target_layout import TargetLayout
from sk_nrsde._training.net import Net, RegressorNet

_MOST_BINS = 8
_LEAST_IN_BIN = 10


class Numbers:
    """The task of a regressor, whose outputs are the standardised targets."""

    attribute: ClassVar[str] = "_targets"
    net: ClassVar[type[Net]] = RegressorNet

    def encode(
        self, y: Data, sample_weight: Data | None, index: SampleIndex, like: TargetLayout | None
    ) -> Targets:
        """A row of standardised numbers for each sample."""
        targets = as_targets(like.in_order(y) if like else y, index)
        weight = as_weights(sample_weight, index)
        layout = like or TargetLayout.fit(y, targets[weight > 0])
        scaled = np.where(weight[:, None] > 0, layout.standardize(targets), 0)
        make_net = partial(self.net, criterion=torch.nn.MSELoss, criterion__reduction="none")
        baseline = np.average(scaled[weight > 0], axis=0, weights=weight[weight > 0])
        return Targets(
            values=scaled.astype(np.float32),
            scores=scaled,
            weight=weight,
            strata=_bins(scaled[:, 0], weight > 0),
            groups=np.arange(index.size),
            baseline=baseline,
            base_rate=baseline,
            make_net=make_net,
            calibrate=uncalibrated,
            layout=layout,
            choices={},
            are_outputs=True,
        )

    def misfit(self, outputs: ndarray, targets: Targets) -> tuple[float, ndarray]:
        """Minus the log-likelihood under normal errors, with the variance that suits them."""
        variance = self.mean_loss(outputs, targets) + 1e-12
        slopes = (
            targets.weight[:, None] * (outputs - targets.scores) / (variance * outputs.shape[1])
        )
        return float(targets.weight.sum() * np.log(variance) / 2), slopes

    def mean_loss(self, outputs: ndarray, targets: Targets) -> float:
        """The mean squared error of the standardised targets."""
        squares = np.square(outputs - targets.scores).mean(axis=1)
        return float(np.average(squares, weights=targets.weight))

    def without_gaps(self, y: Data) -> Data:
        """Return `y`, since numbers are read as floats anyway."""
        return y


def _bins(values: ndarray, counts: ndarray) -> ndarray:
    """Strata of the values. Without them, a hold-out of a sorted table would be one extreme."""
    bins = np.clip(counts.sum() // _LEAST_IN_BIN, 1, _MOST_BINS)
    edges = np.quantile(values[counts], np.arange(1, bins) / bins, method="lower")
    return np.searchsorted(edges, values)


def uncalibrated(targets: Targets | None, head: Ridge) -> tuple[Ridge, float, ndarray]:
    """Leave a head's scores as they are, since they are the outputs."""
    return head, 1.0, np.zeros_like(head.centre)


def as_targets(y: object, index: SampleIndex) -> ndarray:
    """One number, or one row of numbers, for each sample."""
    if y is None:
        raise ValueError("A regressor requires y to be passed, but the target y is None.")
    try:
        targets = as_floats(y, "y")
    except ValueError as error:
        raise ValueError(
            "A regressor needs real numbers as y, in rows of one length. For labels, use a "
            f"classifier. {str(error).partition('. ')[0]}."
        ) from error
    if targets.ndim not in (1, 2) or targets.shape[1:] == (0,):
        raise ValueError(f"y must be (series,) or (series, targets); got {targets.shape}.")
    index.check(y, len(targets), "y")
    bad = np.argwhere(~np.isfinite(targets))
    if len(bad):
        raise ValueError(
            f"y contains NaN or infinity, first at position {bad[0, 0]}. "
            f"Drop the {index.noun} that have no target."
        )
    return targets
