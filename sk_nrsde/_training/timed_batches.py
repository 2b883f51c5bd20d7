"""Series whose targets lie at some of their steps."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from sk_nrsde._training.batches import Batch, ControlDataset, Labels
from sk_nrsde.nn import Control
from sk_nrsde.nn._transfers import sent


class TimedDataset(ControlDataset):
    """`labels` holds the fields of `Labels` as arrays, in order of series. Each series has one.

    What skorch takes for a series' target is its last.
    """

    def __init__(
        self,
        chunks: Iterable[tuple[ndarray, Control]],
        rows: int,
        labels: tuple[ndarray, ndarray, ndarray, ndarray],
        device: torch.device,
        u_dtype: torch.dtype,
    ) -> None:
        series, steps, weight, target = labels
        self._counts = np.bincount(series)
        self._ends = self._counts.cumsum()
        super().__init__(
            chunks, rows, target[self._ends - 1], np.ones(len(self._ends)), device, u_dtype
        )
        weight = (weight * len(self._ends) / weight.sum()).astype(np.float32)
        self._labels = [torch.tensor(x, device=device) for x in (steps, weight, target)]

    def __getitem__(self, positions: ndarray | int) -> tuple[Batch, Tensor]:
        batch, target = super().__getitem__(positions)
        samples = self._members[positions].reshape(-1)
        counts = self._counts[samples]
        owners = np.arange(len(samples)).repeat(counts)
        rows = np.arange(len(owners)) + (self._ends[samples] - counts.cumsum())[owners]
        labels = Labels(sent(owners, self.device), *self._rows(rows, *self._labels))
        return replace(batch, labels=labels), target
