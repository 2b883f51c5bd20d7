"""Images as input."""

import copy
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from sk_nrsde._base.runtime import seeded_global_generators
from sk_nrsde._data.argument_types import Data
from sk_nrsde._data.image_arrays import ImageLayout, Images, to_images
from sk_nrsde._data.rules import channel_axis
from sk_nrsde._data.targets import SampleIndex
from sk_nrsde._preprocessing.choices import Choices
from sk_nrsde._preprocessing.pixel_encoder import PixelEncoder
from sk_nrsde._preprocessing.scaling import moments
from sk_nrsde._supervised.classifier import Classifier
from sk_nrsde._supervised.families import Family, FieldSizes
from sk_nrsde._supervised.inputs import Input
from sk_nrsde._supervised.tasks import Targets
from sk_nrsde._training.batches import ImageDataset
from sk_nrsde._training.rules import Budget
from sk_nrsde.nn._image_model import Augmentation, ImageModel, convolutions
from sk_nrsde.nn.controls import steps_per_interval
from sk_nrsde.nn.models import Settings


@dataclass(frozen=True)
class ImageInput(Input[Images, ImageLayout, PixelEncoder]):
    """Images of one size. `parameters` are those of `NeuralDEImageClassifier`."""

    parameters: Classifier
    family: Family

    noun, budget = "image", Budget(updates=500, epochs=20)

    @property
    def _n_steps(self) -> int:
        duration = torch.tensor(self.parameters.duration, dtype=torch.float64)
        return int(steps_per_interval(duration, float(self.parameters.step_size)))

    def read(self, X: Data, like: ImageLayout | None) -> tuple[Images, ImageLayout]:
        return to_images(X, self.parameters.channel_axis, like, type(self.parameters).__name__)

    def index(self, X: Data, size: int) -> SampleIndex:
        return SampleIndex(
            size, X.index if isinstance(X, pd.DataFrame | pd.Series) else None, "images"
        )

    def measure(self, samples: Images, layout: ImageLayout) -> PixelEncoder:
        # Evenly spaced images are enough, and spare a float64 copy of them all.
        some = samples.pixels[:: samples.pixels.size // 2**20 + 1].swapaxes(0, 1)
        mean, std = np.array([moments(channel.astype(np.float64)) for channel in some]).T
        return PixelEncoder(mean, std, self._n_steps * self.parameters.hidden_size)

    def choices(self, layout: ImageLayout, encoder: PixelEncoder) -> Choices:
        return {channel_axis: layout.channel_axis}

    def build(
        self,
        layout: ImageLayout,
        encoder: PixelEncoder,
        outputs: int,
        settings: Settings,
        generator: torch.Generator,
    ) -> ImageModel:
        parameters, backbone = self.parameters, copy.deepcopy(self.parameters.backbone)
        if backbone is None:
            backbone = convolutions(layout.shape[0], parameters.conv_channels, generator)
        backbone.to("cpu", torch.float32)
        layers = {"inputs": 1, "width": parameters.width, "depth": parameters.depth}
        return ImageModel(
            backbone,
            _count_features(backbone, layout.shape),
            self.family.field(
                FieldSizes(1, parameters.hidden_size, False, {**layers, "generator": generator})
            ),
            outputs,
            replace(settings, readout="last"),
            mean=torch.tensor(encoder.mean),
            std=torch.tensor(encoder.std),
            duration=float(parameters.duration),
            n_steps=self._n_steps,
            augmentation=Augmentation(float(parameters.crop), bool(parameters.flip)),
            generator=generator,
        )

    def dataset(
        self, encoder: PixelEncoder, samples: Images, targets: Targets, device: torch.device
    ) -> ImageDataset:
        return ImageDataset(samples.pixels, targets.values, targets.weight, device)

    def randomness(
        self, rng: np.random.Generator, device: torch.device
    ) -> AbstractContextManager[None]:
        has_backbone = self.parameters.backbone is not None
        return seeded_global_generators(rng, device) if has_backbone else nullcontext()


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
