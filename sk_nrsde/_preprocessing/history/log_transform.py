"""Logarithms of the channels whose increments grow with their level."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from sk_nrsde._preprocessing.choices import Overrides
from sk_nrsde._preprocessing.history import rules
from sk_nrsde._preprocessing.history.grid import Grid
from sk_nrsde._preprocessing.history.support import Support

_MOST_GROWTH = 200.0  # as a logarithm, so that a variance stays finite


@dataclass(frozen=True)
class LogTransform:
    """``log(y + shift)`` of chosen channels. Below `floor` its tangent takes over."""

    shift: ndarray  # (channels,), like the others; 0 unless training had zeros
    floor: ndarray  # of y + shift, and NaN for a channel that stays as it is
    not_negative: ndarray

    @classmethod
    def fit(
        cls,
        grid: Grid,
        X: ndarray,
        support: Support,
        log_transform: bool | str,
        overrides: Overrides,
        wary: bool = True,
    ) -> "LogTransform":
        """Choose the channels. Unless `wary`, logarithms win wherever the data cannot tell."""
        size = grid.y.shape[1]
        shifts, floor, not_negative = np.zeros(size), np.full(size, np.nan), np.zeros(size, bool)
        for n, (y, steps) in enumerate(zip(grid.y.T, grid.increments, strict=True)):
            is_cut = overrides.channel(n, rules.cut_at_zero, y, log_transform)
            not_negative[n] = bool(support.laws[n]) or (is_cut and support.is_free[n])
            if (y < 0).any() and support.is_free[n] and log_transform and log_transform != "auto":
                raise ValueError(
                    f"log_transform=True needs values that are not negative, but channel "
                    f"{overrides.labels[n]!r} has {np.nanmin(y):g}. Use log_transform='auto' or "
                    "False."
                )
            if (y < 0).any() or not steps.of(y).any() or not support.is_real[n]:
                continue
            shift = 0.0 if np.nanmin(y) > 0 else max(y[y > 0].min(), np.median(y[y > 0]) / 10)
            if overrides.channel(n, rules.logarithms, grid, n, X, shift, log_transform, wary):
                shifts[n], floor[n] = shift, (np.nanmin(y) + shift) / 10
        return cls(shifts, floor, not_negative)

    @property
    def logged(self) -> ndarray:
        """For each channel, whether it is in logarithms."""
        return ~np.isnan(self.floor)

    def forward(self, y: ndarray) -> ndarray:
        """Transform (..., channels) values."""
        below = np.minimum(y + self.shift - self.floor, 0) / self.floor
        return np.where(self.logged, below - self.log_slope(y), y)

    def log_slope(self, y: ndarray) -> ndarray:
        """The logarithm of the derivative of `forward`."""
        return np.where(self.logged, -np.log(np.maximum(y + self.shift, self.floor)), 0)

    def inverse(self, x: ndarray) -> ndarray:
        """Undo `forward`."""
        if not self.logged.any():
            return x
        least = np.log(self.floor)
        y = np.exp(x.clip(least, least + _MOST_GROWTH)) + self.floor * np.minimum(x - least, 0)
        return np.where(self.logged, y - self.shift, x)
