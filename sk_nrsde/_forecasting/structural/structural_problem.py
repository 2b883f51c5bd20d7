"""A history as a training problem for the structural model."""

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._data.limits import check_size
from sk_nrsde._files.codec import Tree
from sk_nrsde._forecasting.encoding.history_encoder import EncodedHistory
from sk_nrsde._forecasting.model_settings import NetworkSettings
from sk_nrsde._forecasting.structural.correction import Origins
from sk_nrsde._forecasting.structural.predictive_law import FutureValues, OriginBatch
from sk_nrsde._forecasting.structural.sequences import Sequences
from sk_nrsde._forecasting.structural.structure import Structure
from sk_nrsde._forecasting.structural.training_origins import OriginSampler
from sk_nrsde._training.batches import DeviceDataset, DrawnDataset
from sk_nrsde._training.rules import budget_of_corrections
from sk_nrsde.nn._transfers import sent

# A "window" of `batch_size` stands for several origins, and for more where they are cheap.
_CHANNEL_ORIGINS_A_WINDOW = 72
_MOST_ORIGINS_A_WINDOW = 8
_BYTES_A_CHANNEL = 20_000  # at one origin, with its future values and their gradients


class StructuralProblem:
    """A `TrainingProblem` whose samples are forecast origins, with the values that follow them."""

    def __init__(
        self, history: EncodedHistory, structure: Structure, settings: NetworkSettings
    ) -> None:
        grid = history.grid
        encoder = history.encoder
        n_values = int((~np.isnan(grid.y[:, structure.varies])).sum())
        affordable = _CHANNEL_ORIGINS_A_WINDOW // len(structure.channels)
        self._structure = structure
        self._settings = settings
        self._sequences = Sequences.of(history, structure.channels)
        self._origins_a_window = int(np.clip(affordable, 1, _MOST_ORIGINS_A_WINDOW))

        self.values = grid.y
        self.varies = structure.varies
        self.context = settings.context(grid)
        self.budget = budget_of_corrections(n_values)
        self.stretches = np.stack([grid.bounds[:-1], grid.bounds[1:] - 1])
        self.plan: Tree = {
            "values": n_values,
            "rows": len(grid.t),
            "span": min(self.context * encoder.step / encoder.native, structure.span),
        }

    def check_size(self, network: torch.nn.Module) -> None:
        """Refuse a batch that would not fit into memory."""
        origins = self._settings.batch_size * self._origins_a_window
        channels = len(self.varies)
        job = f"A batch of {origins:,} origins and {channels:,} channels"
        check_size(origins * channels * _BYTES_A_CHANNEL, job, "Lower batch_size")

    def dataset(
        self, stretches: ndarray, device: torch.device, rng: np.random.Generator | None
    ) -> DeviceDataset:
        """Origins from `stretches`: new ones for each update, or without `rng` always the same."""
        settings = self._settings
        each = self._origins_a_window
        sampler = OriginSampler(
            self._structure,
            self._sequences,
            stretches,
            window=self.context,
            batch=each * settings.batch_size,
            rng=rng or np.random.default_rng(0),
            gate=settings.gate(self.plan["span"]) if rng else None,
            units=settings.width,
        )
        windows = int(np.ceil(np.diff(stretches, axis=0) / self.context).sum())
        size = max(windows, settings.batch_size)
        if rng:
            return DrawnDataset(lambda x: _on(device, sampler.fresh(each * len(x))), size, device)
        sampler.refill()
        held = np.random.default_rng(0).permutation(sampler.size)[: sampler.size // each * each]
        held = held.reshape(-1, each)[:size]
        return DrawnDataset(lambda x: _on(device, sampler.at(held[x].ravel())), len(held), device)


def _on(device: torch.device, batch: OriginBatch) -> OriginBatch:
    return OriginBatch(
        Origins._make(sent(x, device) for x in batch.origins),
        FutureValues._make(sent(x, device) for x in batch.targets),
    )
