"""A history as a training problem for the models whose state is the channels."""

import math
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._estimator.forecast.encoding import Encoding
from sk_nrsde._training.batches import DeviceDataset, WindowDataset
from sk_nrsde._training.train import Budget
from sk_nrsde.data.history import History
from sk_nrsde.data.limits import check_size
from sk_nrsde.nn._forecast.model import Blueprint, Statistics

_BYTES_A_VALUE = 800


class WindowProblem:
    """Windows of a `Track`.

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

    def __init__(self, encoding: Encoding, history: History, parameters: Any) -> None:
        self.encoding, self._batch_size = encoding, parameters.batch_size
        self._track = track = encoding.track(history)
        self.grid = grid = track.grid
        self.residuals, self.varies = track.parts.residual, track.baseline.varies
        self.context = min(parameters.window, int(np.diff(grid.bounds).max()) - 1)
        values = sum(len(grid.increments[n].after) for n in track.modelled)
        self.plan = {
            "statistics": {name: x.numpy() for name, x in track.statistics()._asdict().items()},
            "covariates": track.covariates.shape[1],
            "span": min(self.context * encoding.longest, encoding.span),
            "values": values,
        }
        first, last = grid.bounds[:-1], grid.bounds[1:] - 1
        if not encoding.reads_age:
            early = grid.series[grid.t < track.baseline.warm_up(grid)]
            first = first + np.bincount(early, minlength=len(first))
        self.stretches = np.stack([first, last])
        self.budget = Budget(updates=int(np.clip(12 * math.sqrt(values), 400, 1200)), epochs=3)

    def check_size(self, model: Any) -> None:
        """Refuse a batch that `model` cannot hold."""
        channels = len(self._track.modelled)
        each = channels * (_BYTES_A_VALUE + model.bytes_a_pair * channels)
        job = f"A batch of {self._batch_size:,} windows of {channels:,} channels"
        remedy = "Lower batch_size or window, use LatentSDEForecaster with its default state"
        check_size(self._batch_size * self.context * each, job, remedy)

    def dataset(
        self, stretches: ndarray, device: torch.device, rng: np.random.Generator | None
    ) -> DeviceDataset:
        """Windows of `stretches`, which `rng` shifts anew each time."""
        track, like = self._track, torch.empty(0, device=device)

        def windows(first: ndarray, last: ndarray) -> Any:
            return track.windows(first, last, track.origins(first, last), like)

        least = self._batch_size if rng else 1
        return WindowDataset(windows, stretches, self.context, device, least, rng)


def blueprint(plan: dict[str, Any], parameters: Any, generator: torch.Generator) -> Blueprint:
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
