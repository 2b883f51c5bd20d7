"""What a causal model keeps of one series, in a size that does not grow with it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy import ndarray

from sk_nrsde._data.panel import Panel
from sk_nrsde._files.records import record
from sk_nrsde._linear_memory.bank import MemoryState
from sk_nrsde._supervised.predictor import Predictor
from sk_nrsde.nn._resuming import Progress, advanced, outputs_of, steps_after
from sk_nrsde.nn.models import SeriesModel


@record("running state")
class RunningState(NamedTuple):
    """That after some rows."""

    recent: Panel  # the prepared rows that the lags still reach, with their values held
    counts: ndarray  # of each channel's observations
    network: Progress
    memory: MemoryState | None
    outputs: ndarray  # (1, outputs)


def after(
    predictor: Predictor, model: SeriesModel, state: RunningState | None, rows: Panel
) -> RunningState:
    """Go on by `rows` of one series, whose times count from its first observation."""
    encoder, seen = predictor.encoder, (~np.isnan(rows.values)).astype(np.int64)
    seen[0] += 0 if state is None else state.counts
    window, done = encoder.derived.added_to(encoder.scaler.transform(rows), seen), 0
    if state is not None:
        recent = state.recent
        done = int(encoder.steps_to_rows(recent.times, recent.starts).sum())
        values, times = (
            np.vstack([recent.values, window.values]),
            np.append(recent.times, window.times),
        )
        window = Panel(values, times, np.array([len(times)]), window.static)
    device = predictor.net.device
    with torch.inference_mode(False), torch.no_grad(), predictor.source.builder.threads(model):
        control = steps_after(encoder.control_of_prepared(window), done).to(device, torch.float64)
        network = advanced(model, control, state and state.network.to(device))
        outputs = outputs_of(model, network).cpu().numpy()
    carried = None
    if memory := predictor.memory:
        table, carried = memory.bank.continued(rows, state and state.memory)
        outputs = memory.joined_with(outputs, table)
    reach = window.times[-1] - max(encoder.lags or (), default=0)
    first = max(int(np.searchsorted(window.times, reach)) - 1, 0)
    values, times = pd.DataFrame(window.values).ffill().to_numpy()[first:], window.times[first:]
    recent = replace(
        window, values=values.copy(), times=times.copy(), lengths=np.array([len(times)])
    )
    return RunningState(
        recent, seen.sum(axis=0), network.to("cpu"), carried, predictor.checked(outputs)
    )
