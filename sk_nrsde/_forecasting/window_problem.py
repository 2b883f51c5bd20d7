"""A history as a training problem for the models whose state is the channels."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._data.history import History
from sk_nrsde._data.limits import check_size
from sk_nrsde._forecasting.generative_estimator import GenerativeEstimator
from sk_nrsde._preprocessing.history.history_encoder import HistoryEncoder
from sk_nrsde._serialization.codec import Tree
from sk_nrsde._training.batches import DeviceDataset, WindowDataset
from sk_nrsde._training.rules import budget_of_windows
from sk_nrsde.nn._generative.generative_model import Blueprint, Statistics
from sk_nrsde.nn._generative.window import Window

_BYTES_A_VALUE = 800


class WindowProblem:
    """Windows of `Residuals`.

    Attributes
    ----------
    context : int
        The steps of a window.
    residuals : (nodes, channels)
        What is left for the model of the values on `grid`. It has the channels that `varies` marks.
    plan : dict
        What a model takes from the data.
    stretches : (2, series)
        The first and last node that may be trained on.
    budget : Budget
    """

    def __init__(
        self, encoder: HistoryEncoder, history: History, parameters: GenerativeEstimator
    ) -> None:
        self.encoder, self._batch_size = encoder, parameters.batch_size
        self._windowed = residuals = encoder.residuals(history)
        self.grid = grid = residuals.grid
        self.residuals, self.varies = residuals.parts.residual, residuals.baseline.varies
        self.context = min(parameters.window, int(np.diff(grid.bounds).max()) - 1)
        values = sum(len(grid.increments[n].after) for n in residuals.modelled)
        self.plan: Tree = {
            "statistics": {name: x.numpy() for name, x in residuals.statistics()._asdict().items()},
            "covariates": residuals.covariates.shape[1],
            "span": min(self.context * encoder.longest, encoder.span),
            "values": values,
        }
        first, last = grid.bounds[:-1], grid.bounds[1:] - 1
        if not encoder.reads_age:
            early = grid.series[grid.t < residuals.baseline.warm_up(grid)]
            first = first + np.bincount(early, minlength=len(first))
        self.stretches = np.stack([first, last])
        self.budget = budget_of_windows(values)

    def check_size(self, model: Any) -> None:
        """Refuse a batch that `model` cannot hold."""
        channels = len(self._windowed.modelled)
        each = channels * (_BYTES_A_VALUE + model.bytes_a_pair * channels)
        job = f"A batch of {self._batch_size:,} windows of {channels:,} channels"
        remedy = "Lower batch_size or window, use LatentSDEForecaster with its default state"
        check_size(self._batch_size * self.context * each, job, remedy)

    def dataset(
        self, stretches: ndarray, device: torch.device, rng: np.random.Generator | None
    ) -> DeviceDataset:
        """Windows of `stretches`, which `rng` shifts anew each time."""
        residuals, like = self._windowed, torch.empty(0, device=device)

        def windows(first: ndarray, last: ndarray) -> Window:
            return residuals.windows(first, last, residuals.origins(first, last), like)

        least = self._batch_size if rng else 1
        return WindowDataset(windows, stretches, self.context, device, least, rng)


def blueprint(plan: Tree, parameters: GenerativeEstimator, generator: torch.Generator) -> Blueprint:
    """That of a model for the `plan` of a `WindowProblem`."""
    return Blueprint(
        statistics=Statistics(**{k: torch.tensor(x) for k, x in plan["statistics"].items()}),
        covariates=plan["covariates"],
        hidden_size=parameters.hidden_size,
        width=parameters.width,
        depth=parameters.depth,
        gate=parameters._gate(plan["span"]),
        penalty=float(parameters.weight_decay) / max(plan["values"], 1),
        generator=generator,
    )
