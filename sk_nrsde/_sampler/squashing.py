"""Robust units for columns with heavy tails."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from sk_nrsde._files.records import record

# sinh overflows a little beyond this.
_LARGEST = 700.0


@record("squash")
@dataclass(frozen=True)
class Squash:
    """``asinh((x - center) / scale)`` of each column, and the columns' ranges."""

    center: ndarray
    scale: ndarray
    low: ndarray
    high: ndarray

    @classmethod
    def fit(cls, table: ndarray) -> "Squash":
        """Measure a (rows, columns) table."""
        center = np.median(table, axis=0)
        distance = np.abs(table - center)
        # The median distance is 0 if most values are tied, and the mean too if all are.
        typical = np.median(distance, axis=0)
        scale = 1.5 * np.where(typical > 0, typical, distance.mean(axis=0))
        return cls(center, np.where(scale > 0, scale, 1), table.min(axis=0), table.max(axis=0))

    def forward(self, table: ndarray) -> ndarray:
        """Transform (..., columns) values."""
        return np.arcsinh((table - self.center) / self.scale)

    def inverse(self, x: ndarray, bounded: bool) -> ndarray:
        """Undo `forward`. If `bounded`, a value beyond its column's range is reflected into it."""
        if bounded:
            low = self.forward(self.low)
            high = self.forward(self.high)
            x = high - np.abs(high - low - np.abs(x - low))
        table = self.center + self.scale * np.sinh(x.clip(-_LARGEST, _LARGEST))
        return np.where(bounded | (self.low == self.high), table.clip(self.low, self.high), table)
