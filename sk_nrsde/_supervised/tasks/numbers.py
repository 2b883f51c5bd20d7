"""Numbers as targets."""

from functools import partial
from typing import ClassVar

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._data.argument_types import Data
from sk_nrsde._data.tables.columns import as_floats
from sk_nrsde._data.targets import SampleIndex, as_weights
from sk_nrsde._linear_memory.linear_memory import Blend
from sk_nrsde._linear_memory.ridge import Ridge
from sk_nrsde._supervised.tasks import Targets
from sk_nrsde._supervised.tasks.target_layout import TargetLayout
from sk_nrsde._training.net import Net, RegressorNet

_MOST_NETWORK_SHARE = 0.6  # Or one that has learned noise by heart would decide alone.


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
        baseline = np.average(scaled, axis=0, weights=weight)
        strata = np.zeros(index.size)
        values = scaled.astype(np.float32)
        return Targets(
            values,
            scaled,
            weight,
            strata,
            baseline,
            make_net,
            _unchanged,
            layout,
            {},
            are_outputs=True,
        )

    def blend(self, targets: Targets, head_error: float, loss: float) -> Blend:
        """Weigh each part by the other's error. The network's is of series that it has seen."""
        return Blend(min(head_error / (head_error + loss**0.5 or 1), _MOST_NETWORK_SHARE))

    def misfit(self, outputs: ndarray, targets: Targets) -> float:
        """Minus the log-likelihood under normal errors, with the variance that suits them."""
        squares = targets.weight @ np.square(outputs - targets.scores).sum(axis=1)
        return len(outputs) / 2 * float(np.log(squares + 1e-12))

    def calibration(self, outputs: ndarray, targets: Targets) -> tuple[float, ndarray]:
        """Leave the outputs as they are, since least squares needs no calibration."""
        return 1.0, np.zeros(outputs.shape[1])

    def without_gaps(self, y: Data) -> Data:
        """Return `y`, since numbers are read as floats anyway."""
        return y


def _unchanged(targets: Targets, head: Ridge) -> tuple[Ridge, float, ndarray]:
    return head, 1.0, np.zeros_like(targets.baseline)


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
