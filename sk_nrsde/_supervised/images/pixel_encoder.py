"""The scale of images, and their chunks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from sk_nrsde._data.image_arrays import Images
from sk_nrsde._files.records import record

_CHUNK_PIXELS = 2**16
_CHUNK_STATES = 2**22


@record("image encoding")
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
