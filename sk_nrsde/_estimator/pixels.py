"""What an estimator does with images."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy import ndarray
from torch import Tensor, nn

from sk_nrsde._estimator.declaring import (
    BOOLEAN,
    POSITIVE,
    SHARE,
    Rule,
    integer,
    one_of,
    parameter,
    redeclared,
)
from sk_nrsde._estimator.learner import NO_JUMPS_IN_AN_SDE, Learner
from sk_nrsde._estimator.parameters import TrainingParameters, sde_solver
from sk_nrsde._estimator.runtime import seeded_global_generators
from sk_nrsde._estimator.targets import Roster
from sk_nrsde._training.batches import ImageDataset
from sk_nrsde._training.train import Budget
from sk_nrsde.data.images import ImageLayout, Images, to_images
from sk_nrsde.data.scaling import moments
from sk_nrsde.nn import ODEField, SDEField
from sk_nrsde.nn.controls import steps_per_interval
from sk_nrsde.nn.images import Augmentation, ImageModel, convolutions
from sk_nrsde.nn.models import Settings

_CHUNK_PIXELS = 2**16
_CHUNK_STATES = 2**22

_WIDTHS = Rule(
    lambda x: isinstance(x, list | tuple) and len(x) > 0 and all(map(integer(1).allows, x)),
    "a tuple of integers >= 1",
)
_MODULE = Rule(lambda x: isinstance(x, nn.Module), "a torch module")
_AXIS = Rule(lambda x: integer(-1).allows(x) and x in (1, -1, 3), "1, -1")


@dataclass(frozen=True)
class PixelEncoder:
    """The statistics of the training pixels, and the size of one solve."""

    mean: ndarray
    std: ndarray
    states: int

    def chunks(self, images: Images, copies: int) -> Iterator[tuple[slice, Tensor]]:
        """Yield positions and their pixels, in chunks of bounded size."""
        _, _, height, width = images.pixels.shape
        size = min(
            _CHUNK_PIXELS // (height * width), _CHUNK_STATES // self.states // max(copies, 1)
        )
        for start in range(0, len(images), size or 1):
            positions = slice(start, start + (size or 1))
            yield positions, torch.from_numpy(images.pixels[positions].astype(np.float64))


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class ImageEstimator(Learner):
    """A `Learner` of images, with the parameters of their model."""

    _noun = "image"
    _BUDGET = Budget(updates=500, epochs=20)
    _ARCHITECTURE = (
        *Learner._ARCHITECTURE,
        "noise",
        "conv_channels",
        "backbone",
        "duration",
        "step_size",
    )

    solver: str = sde_solver()
    max_epochs: int | str = redeclared(
        TrainingParameters,
        "max_epochs",
        doc="The passes over the training set. 'auto' is enough for 500 updates, and at least 20.",
    )
    batch_size: int = redeclared(TrainingParameters, "batch_size", 64)
    noise: str | None = parameter(
        None,
        one_of("additive", "multiplicative", None),
        "None is an ODE. An SDE adds sigma(t) dW, or sigma(t) z dW, in the Ito sense.",
    )
    duration: float = parameter(1.0, POSITIVE, "The time T for which the equation is solved.")
    step_size: float = parameter(0.1, POSITIVE, "The longest step, in the units of duration.")
    conv_channels: Sequence[int] = parameter(
        (16, 32, 64),
        _WIDTHS,
        """The channels of each convolutional block. A block is a 3 x 3 convolution, a 2 x 2
        maximum, batch normalisation and a ReLU.""",
    )
    backbone: nn.Module | None = parameter(
        None,
        _MODULE | one_of(None),
        """Replaces the convolutional blocks. It gets standardised (batch, channels, height, width)
        images and returns features of any shape. A copy is trained, from its present weights.""",
    )
    crop: float = parameter(
        0.1,
        SHARE,
        """In training, crop each image at a random offset, of up to this share of each side. Edge
        pixels fill the gap.""",
    )
    flip: bool = parameter(
        False, BOOLEAN, "In training, mirror half of the images: good for photos, bad for writing."
    )
    channel_axis: int | str = parameter(
        "auto",
        _AXIS | one_of("auto"),
        """The axis of a 4D X that holds the channels. 'auto' takes whichever of the two has at most
        4 entries, and refuses X if both or neither have.""",
    )

    def _n_steps(self) -> int:
        duration = torch.tensor(self.duration, dtype=torch.float64)
        return int(steps_per_interval(duration, float(self.step_size)))

    def _meaningless_dropouts(self) -> dict[str, str]:
        return NO_JUMPS_IN_AN_SDE if self.noise else {}

    def _convert(self, X: Any, like: ImageLayout | None) -> tuple[Images, ImageLayout]:
        return to_images(X, self.channel_axis, like, type(self).__name__)

    def _roster(self, X: Any, size: int) -> Roster:
        return Roster(size, X.index if isinstance(X, pd.DataFrame | pd.Series) else None, "images")

    def _fit_encoder(self, samples: Images, layout: ImageLayout) -> PixelEncoder:
        # Evenly spaced images are enough, and spare a float64 copy of them all.
        some = samples.pixels[:: samples.pixels.size // 2**20 + 1].swapaxes(0, 1)
        mean, std = np.array([moments(channel.astype(np.float64)) for channel in some]).T
        return PixelEncoder(mean, std, self._n_steps() * self.hidden_size)

    def _make_dataset(
        self, encoder: Any, samples: Images, target: ndarray, weight: ndarray, device: torch.device
    ) -> ImageDataset:
        return ImageDataset(samples.pixels, target, weight, device)

    def _make_model(
        self,
        layout: ImageLayout,
        encoder: PixelEncoder,
        outputs: int,
        settings: Settings,
        generator: torch.Generator,
    ) -> ImageModel:
        backbone = copy.deepcopy(self.backbone)
        if backbone is None:
            backbone = convolutions(layout.shape[0], self.conv_channels, generator)
        backbone.to("cpu", torch.float32)
        sizes = {"inputs": 1, "generator": generator, **self._values(("width", "depth"))}
        size, noise = self.hidden_size, self.noise
        return ImageModel(
            backbone,
            _count_features(backbone, layout.shape),
            SDEField(size, noise, **sizes) if noise else ODEField(size, **sizes),
            outputs,
            replace(settings, readout="last"),
            mean=torch.tensor(encoder.mean),
            std=torch.tensor(encoder.std),
            duration=float(self.duration),
            n_steps=self._n_steps(),
            augmentation=Augmentation(float(self.crop), bool(self.flip)),
            generator=generator,
        )

    def _foreign_randomness(
        self, rng: np.random.Generator, device: torch.device
    ) -> AbstractContextManager[Any]:
        return nullcontext() if self.backbone is None else seeded_global_generators(rng, device)

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)


@torch.no_grad()
def _count_features(backbone: nn.Module, shape: tuple[int, ...]) -> int:
    try:
        features = backbone.eval()(torch.zeros(2, *shape, dtype=torch.float32))
    except RuntimeError as error:
        raise ValueError(
            f"backbone fails on images of (channels, height, width) = {shape}: {error}"
        ) from error
    if not isinstance(features, Tensor) or features.ndim < 2 or len(features) != 2:
        found = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise ValueError(
            f"backbone must return one (batch, features, ...) tensor; 2 images gave {found}."
        )
    return features[0].numel()
