"""A history as a training problem for the models whose state is the channels."""

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._data.limits import check_size
from sk_nrsde._files.codec import Tree
from sk_nrsde._forecasting.encoding.history_encoder import EncodedHistory
from sk_nrsde._forecasting.model_settings import NetworkSettings
from sk_nrsde._forecasting.paper_models.baseline import Baseline
from sk_nrsde._forecasting.paper_models.generative_model import (
    GenerativeModel,
)
from sk_nrsde._forecasting.paper_models.residuals import Residuals
from sk_nrsde._forecasting.paper_models.window import Window
from sk_nrsde._training.batches import DeviceDataset, WindowDataset
from sk_nrsde._training.rules import Budget, budget_of_windows

_BYTES_A_VALUE = 800


class WindowProblem:
    """A `TrainingProblem` whose samples are windows of `Residuals`."""

    def __init__(
        self,
        history: EncodedHistory,
        baseline: Baseline,
        settings: NetworkSettings,
        budget: Budget | None,
    ) -> None:
        grid = history.grid
        residuals = Residuals.of(history, baseline)
        n_values = sum(len(grid.increments[n].after) for n in residuals.modelled)
        self._residuals = residuals
        self._batch_size = settings.batch_size

        self.values = residuals.parts.residual
        self.varies = baseline.varies
        self.context = settings.context(grid)
        self.budget = budget or budget_of_windows(n_values)
        self.plan: Tree = {
            "statistics": {name: x.numpy() for name, x in residuals.statistics()._asdict().items()},
            "covariates": residuals.covariates.shape[1],
            "span": min(self.context * history.encoder.longest, history.encoder.span),
            "values": n_values,
        }

        first = grid.bounds[:-1]
        if not baseline.reads_age:  # It could not tell the steps before a season is learned.
            early = grid.series[grid.t < baseline.warm_up(grid)]
            first = first + np.bincount(early, minlength=len(first))
        self.stretches = np.stack([first, grid.bounds[1:] - 1])

    def check_size(self, network: GenerativeModel) -> None:
        """Refuse a batch that `network` cannot hold."""
        channels = len(self._residuals.modelled)
        each = channels * (_BYTES_A_VALUE + network.bytes_a_pair * channels)
        job = f"A batch of {self._batch_size:,} windows of {channels:,} channels"
        remedy = "Lower batch_size or window, use LatentSDEForecaster with its default state"
        check_size(self._batch_size * self.context * each, job, remedy)

    def dataset(
        self, stretches: ndarray, device: torch.device, rng: np.random.Generator | None
    ) -> DeviceDataset:
        """Windows of `stretches`, which `rng` shifts anew each time."""
        residuals = self._residuals
        like = torch.empty(0, device=device)

        def windows(first: ndarray, last: ndarray) -> Window:
            return residuals.windows(first, last, residuals.origins(first, last), like)

        least = self._batch_size if rng else 1
        return WindowDataset(windows, stretches, self.context, device, least, rng)
