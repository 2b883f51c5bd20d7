"""What a display shows of a classifier's or regressor's solve."""

from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._base.parameters import checked_position
from sk_nrsde._base.runtime import new_rng
from sk_nrsde._data.argument_types import Data, Seed
from sk_nrsde._supervised.supervised import Supervised
from sk_nrsde.nn import Control

_SECONDS = {"days": 86400, "hours": 3600, "minutes": 60}


def hidden_path(
    estimator: Supervised, X: Data, series: int, random_state: Seed
) -> tuple[ndarray, ndarray, ndarray, str | None]:
    """The times, states and gate of one solve of one network, and any known unit of the times."""
    predictor = estimator._predictor("HiddenPathDisplay.from_estimator")
    panel = predictor.read(X)
    ensemble = predictor.model(1)
    model = ensemble.first
    if random_state is not None:
        model.settings = replace(model.settings, seed=int(new_rng(random_state).integers(2**62)))

    def columns(inputs: Control) -> torch.Tensor:
        path, steps = model.hidden_path(inputs, None)
        gate = torch.ones_like(path[1:]) if steps.gate is None else steps.gate
        drawn = torch.cat([steps.dt[..., None], gate.to(steps.dt)], dim=2)
        rows = torch.cat([path.to(drawn), torch.cat([torch.zeros_like(drawn[:1]), drawn])], dim=2)
        return rows[: int(inputs.n_steps[0]) + 1, 0]

    chosen = panel.take(np.array([checked_position(series, len(panel), "series")]))
    _, rows = next(predictor.solved(chosen, ensemble, columns))
    states, dt, gate = np.split(rows, model.field.hidden_size + np.arange(2), axis=1)
    times = dt.cumsum() * predictor.encoder.scaler.duration
    unit = None
    if predictor.layout.in_seconds:
        unit = next((x for x, size in _SECONDS.items() if times[-1] >= 3 * size), "seconds")
    return times / _SECONDS.get(unit or "", 1), states, gate[1:] > 0, unit
