"""What an estimator predicts: classes or numbers."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy import ndarray

from sk_nrsde._data.argument_types import Data
from sk_nrsde._data.targets import SampleIndex
from sk_nrsde._linear_memory.linear_memory import Blend
from sk_nrsde._linear_memory.ridge import Ridge
from sk_nrsde._training.net import Net


class Samples(Protocol):
    """Series or images."""

    def __len__(self) -> int: ...

    def take(self, positions: ndarray, /) -> "Samples": ...


class Targets(NamedTuple):
    """The values that a model is to learn. The first four have an entry for each sample."""

    values: ndarray
    scores: ndarray  # what a head fits by least squares, with a column for each output
    weight: ndarray
    strata: ndarray
    baseline: ndarray  # the best constant output, at which the model starts
    make_net: Callable[..., Net]
    calibrate: Callable[["Targets", Ridge], tuple[Ridge, float, ndarray]]  # to outputs
    layout: object  # what turns outputs into predictions, and what a warm start must share
    choices: dict[str, object]
    are_outputs: bool = False  # whether the scores are what the model should give

    def take(self, rows: ndarray) -> "Targets":
        """The targets of the samples at `rows`."""
        return self._replace(**{name: getattr(self, name)[rows] for name in self._fields[:4]})

    def without_weightless(self, samples: Samples) -> tuple[Samples, "Targets"]:
        """Drop the samples of weight 0 with their targets, and scale the mean weight to 1."""
        used = np.flatnonzero(self.weight)
        targets = self.take(used)._replace(weight=self.weight[used] / self.weight[used].mean())
        return samples if len(used) == len(samples) else samples.take(used), targets


class Task(Protocol):
    """A kind of target. `attribute` is where the estimator keeps `Targets.layout`."""

    attribute: ClassVar[str]
    net: ClassVar[type[Net]]

    def encode(self, y: Data, sample_weight: Data | None, index: SampleIndex, like: Any) -> Targets:
        """Check and convert the targets. In a warm start, `like` is their earlier layout."""

    def blend(self, targets: Targets, head_error: float, loss: float) -> Blend:
        """How a network that ended at the training `loss` joins a memory, as a rule."""

    def misfit(self, outputs: ndarray, targets: Targets) -> float:
        """The negative log likelihood of the targets, up to a constant."""

    def calibration(self, outputs: ndarray, targets: Targets) -> tuple[float, ndarray]:
        """The gain and the shifts that make `outputs` suit `targets` which were not trained on."""

    def without_gaps(self, y: Any) -> Any:
        """Targets per time, with the dtype that they would have had without NaN among them."""
