"""What an estimator predicts: classes or numbers."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy import ndarray

from sk_nrsde._data.argument_types import Data
from sk_nrsde._data.targets import SampleIndex
from sk_nrsde._training.net import Net


class Samples(Protocol):
    """Series or images."""

    def __len__(self) -> int: ...

    def take(self, positions: ndarray, /) -> "Samples": ...


class Targets(NamedTuple):
    """What a model is to learn. The first three have one entry for each sample."""

    values: ndarray
    weight: ndarray
    strata: ndarray
    baseline: ndarray  # the best constant output, at which the model starts
    make_net: Callable[..., Net]
    layout: object  # what turns outputs into predictions, and what a warm start must share
    choices: dict[str, object]

    def without_weightless(self, samples: Samples) -> tuple[Samples, "Targets"]:
        """Both without the samples of weight 0, and with a mean weight of 1."""
        used = np.flatnonzero(self.weight)
        weight = self.weight[used] / self.weight[used].mean()
        targets = self._replace(values=self.values[used], weight=weight, strata=self.strata[used])
        return samples if len(used) == len(samples) else samples.take(used), targets


class Task(Protocol):
    """A kind of target. `attribute` is where the estimator keeps `Targets.layout`."""

    attribute: ClassVar[str]
    net: ClassVar[type[Net]]

    def encode(self, y: Data, sample_weight: Data | None, index: SampleIndex, like: Any) -> Targets:
        """Check and convert the targets. In a warm start, `like` is their earlier layout."""
