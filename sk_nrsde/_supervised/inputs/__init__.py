"""What an estimator reads: series or images."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._base.fitting import Fit
from sk_nrsde._data.argument_types import Data
from sk_nrsde._data.targets import SampleIndex
from sk_nrsde._preprocessing.choices import Choices
from sk_nrsde._preprocessing.memory.linear_memory import LinearMemory, Trial
from sk_nrsde._supervised.tasks import Targets, Task
from sk_nrsde._training.batches import DeviceDataset
from sk_nrsde._training.rules import Budget
from sk_nrsde.nn.models import Model, Settings

if TYPE_CHECKING:
    from sk_nrsde._supervised.predictor import Predictor

_Samples = TypeVar("_Samples")
_Layout = TypeVar("_Layout")
_Encoder = TypeVar("_Encoder")


class Examples(NamedTuple):
    """Samples with their targets, and the layout of the samples."""

    samples: Any
    targets: Targets
    layout: Any


class Input(ABC, Generic[_Samples, _Layout, _Encoder]):
    """A kind of data.

    Its layout is what later input must share, and has ``n_features``. Its encoder has
    ``chunks(samples, copies)``, which yields positions and the model's input.
    """

    noun: ClassVar[str]

    @property
    @abstractmethod
    def budget(self) -> Budget:
        """The least training of the network."""

    @abstractmethod
    def read(self, X: Data, like: _Layout | None) -> tuple[_Samples, _Layout]:
        """Convert `X`, and hold it to the layout `like`."""

    @abstractmethod
    def index(self, X: Data, size: int) -> SampleIndex:
        """What the targets of `X` must match."""

    @abstractmethod
    def measure(self, samples: _Samples, layout: _Layout) -> _Encoder:
        """Fit an encoder."""

    @abstractmethod
    def choices(self, layout: _Layout, encoder: _Encoder) -> Choices:
        """What the rules chose for those."""

    @abstractmethod
    def build(
        self,
        layout: _Layout,
        encoder: _Encoder,
        outputs: int,
        settings: Settings,
        generator: torch.Generator,
    ) -> Model:
        """An untrained model around the family's field."""

    @abstractmethod
    def dataset(
        self, encoder: _Encoder, samples: _Samples, targets: Targets, device: torch.device
    ) -> DeviceDataset:
        """The encoded samples, on the device."""

    def examples(
        self, X: Data, y: Data, weight: Data | None, task: Task, like: tuple[_Layout | None, Any]
    ) -> Examples:
        """All that has some weight. `like` holds any earlier layouts, of `X` and of `y`."""
        samples: Any
        samples, layout = self.read(X, like[0])
        targets = task.encode(y, weight, self.index(X, len(samples)).with_ids_of(y), like[1])
        return Examples(*targets.without_weightless(samples), layout)

    def held_out(self, fit: Fit, samples: _Samples, targets: Targets) -> ndarray:
        """For each member of `dataset`, whether it is for validation."""
        return fit.held_out(targets.strata)

    def outputs(self, predictor: "Predictor", samples: Any) -> ndarray:
        """Those of the samples that `examples` gave."""
        return predictor.outputs(samples)

    def memory(
        self,
        earlier: LinearMemory | None,
        encoder: _Encoder,
        samples: _Samples,
        targets: Targets,
        rng: np.random.Generator,
        device: torch.device,
    ) -> tuple[LinearMemory | None, Trial | None]:
        """The linear memory with its fitted head, and its trial, if there are any."""
        return None, None

    def scale(self, model: Model, encoder: _Encoder, data: DeviceDataset) -> None:
        """Set whatever scales a new model takes from the encoded data."""

    def augmented(
        self,
        train_set: DeviceDataset,
        encoder: _Encoder,
        samples: _Samples,
        rng: np.random.Generator,
    ) -> DeviceDataset:
        """What to train on in place of `train_set`, which holds some or all of `samples`."""
        return train_set

    def check_training(self, encoder: _Encoder, samples: _Samples) -> None:
        """Refuse a fit that is too large, and warn of samples that do not suit the parameters."""

    def check_prediction(self, encoder: _Encoder, samples: _Samples) -> None:
        """Warn of samples that lie far from those of training."""

    def check_size(self, encoder: _Encoder, samples: _Samples, model: Model) -> None:
        """Refuse a prediction that is too large, even in chunks."""

    def replays(self, model: Model) -> bool:
        """Whether training on CUDA is to go through graphs."""
        return False

    def threads(self, model: Model) -> AbstractContextManager[None]:
        """The threads on which `model` runs."""
        return nullcontext()

    def randomness(
        self, rng: np.random.Generator, device: torch.device
    ) -> AbstractContextManager[None]:
        """Seed whatever does not take a generator."""
        return nullcontext()
