"""Logarithms of the channels whose increments grow with their level."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from sk_nrsde._base.choices import Overrides
from sk_nrsde._files.records import record
from sk_nrsde._forecasting.encoding import rules
from sk_nrsde._forecasting.encoding.grid import Grid
from sk_nrsde._forecasting.encoding.support import Support

_MOST_GROWTH = 200.0  # as a logarithm, so that a variance stays finite


@record("warp")
@dataclass(frozen=True)
class LogTransform:
    """``log(y + shift)`` of chosen channels. Below `floor` its tangent takes over."""

    shift: ndarray  # (channels,), like the others; 0 unless training had zeros
    floor: ndarray  # of y + shift, and NaN for a channel that stays as it is

    @classmethod
    def fit(
        cls,
        grid: Grid,
        X: ndarray,
        support: Support,
        log_transform: bool | str,
        overrides: Overrides,
    ) -> "LogTransform":
        """Choose the channels. `X` holds the (nodes, regressors) that are known ahead."""
        shifts = np.zeros(grid.y.shape[1])
        floors = np.full(grid.y.shape[1], np.nan)
        for n, y in enumerate(grid.y.T):
            has_negatives = (y < 0).any()
            if has_negatives and support.is_free[n] and log_transform not in ("auto", False):
                raise ValueError(
                    f"log_transform=True needs values that are not negative, but channel "
                    f"{overrides.labels[n]!r} has {np.nanmin(y):g}. Use log_transform='auto' or "
                    "False."
                )
            if has_negatives or not grid.increments[n].of(y).any() or not support.is_real[n]:
                continue
            shift = 0.0 if np.nanmin(y) > 0 else max(y[y > 0].min(), np.median(y[y > 0]) / 10)
            if overrides.channel(n, rules.logarithms, grid, n, X, shift, log_transform):
                shifts[n] = shift
                floors[n] = (np.nanmin(y) + shift) / 10
        return cls(shifts, floors)

    @property
    def logged(self) -> ndarray:
        """Whether each channel is in logarithms."""
        return ~np.isnan(self.floor)

    def forward(self, y: ndarray) -> ndarray:
        """Transform (..., channels) values."""
        if not self.logged.any():
            return y
        shifted = y + self.shift
        tangent = np.minimum(shifted - self.floor, 0) / self.floor
        return np.where(self.logged, tangent + np.log(np.maximum(shifted, self.floor)), y)

    def from_plain_logarithms(self, x: ndarray) -> ndarray:
        """Transform the values whose logarithms, without any tangent, are `x`."""
        least = np.log(self.floor)
        return np.where(x < least, least + np.expm1(np.minimum(x - least, 0)), x)

    def log_slope(self, x: ndarray) -> ndarray:
        """The logarithm of the derivative of `forward`, where it gives `x`."""
        return np.where(self.logged, -np.maximum(x, np.log(self.floor)), 0)

    def inverse(self, x: ndarray) -> ndarray:
        """Undo `forward`."""
        if not self.logged.any():
            return x
        least = np.log(self.floor)
        y = np.exp(x.clip(least, least + _MOST_GROWTH)) + self.floor * np.minimum(x - least, 0)
        return np.where(self.logged, y - self.shift, x)
