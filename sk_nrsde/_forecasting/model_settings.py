"""The estimator's parameters that the forecasting models read, in groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from sk_nrsde._forecasting.encoding.grid import Grid
from sk_nrsde.nn import ITDNoise, RenewalGate

_MASKS_FOR_ESTIMATES = 512  # With fresh masks, so many stand in for all in a density.


@dataclass(frozen=True)
class NetworkSettings:
    """The size of a model's networks, their batches, their prior and their NRSDE gate."""

    hidden_size: int
    width: int
    depth: int
    window: int
    batch_size: int
    weight_decay: float
    dropout: str | None
    p: float
    m: float

    @property
    def is_gated(self) -> bool:
        """Whether NRSDE is on."""
        return bool(self.dropout and self.p)

    def context(self, grid: Grid) -> int:
        """The steps of a training window on `grid`: at most those of its longest series."""
        return min(self.window, int(np.diff(grid.bounds).max()) - 1)

    def gate(self, span: float) -> RenewalGate | None:
        """The gate for windows that last `span`, if NRSDE is on."""
        return RenewalGate(float(self.p), float(self.m), span) if self.is_gated else None


@dataclass(frozen=True)
class NoiseSettings:
    """The law of an SDE's noise."""

    itd: bool
    itd_p: float | Sequence[float]
    itd_masks: int | str

    def without_saved_masks(self) -> "NoiseSettings":
        """The settings of a model that draws all of its masks anew, and so keeps the fewest."""
        return replace(self, itd_masks=2)

    def network(self, size: int, generator: torch.Generator | None) -> ITDNoise | None:
        """ITD's network for `size` coordinates, or None for Brownian motion."""
        if not self.itd:
            return None
        are_fresh = self.itd_masks == "fresh"
        return ITDNoise(
            size,
            self.itd_p,
            n_masks=_MASKS_FOR_ESTIMATES if are_fresh else int(self.itd_masks),
            fresh_masks=are_fresh,
            generator=generator,
        )
