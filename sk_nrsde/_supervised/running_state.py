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
    """The state of the network and of the memory, after some rows of a series."""

    recent: Panel  # the prepared rows that the lags still reach, with their values held
    counts: ndarray  # of each channel's observations
    network: Progress
    memory: MemoryState | None
    outputs: ndarray  # (1, outputs)


def after(
    predictor: Predictor, model: SeriesModel, state: RunningState | None, rows: Panel
) -> RunningState:
    """Advance `state` by `rows` of one series, whose times count from its first observation."""
    encoder = predictor.encoder
    seen = (~np.isnan(rows.values)).astype(np.int64)
    if state is not None:
        seen[0] += state.counts
    window = encoder.derived.added_to(encoder.scaler.transform(rows), seen)

    # The lags reach back into rows that have been solved already.
    solved_steps = 0
    if state is not None:
        recent = state.recent
        solved_steps = int(encoder.steps_to_rows(recent.times, recent.starts).sum())
        values = np.vstack([recent.values, window.values])
        times = np.append(recent.times, window.times)
        window = Panel(values, times, np.array([len(times)]), window.static)

    device = predictor.net.device
    with torch.inference_mode(False), torch.no_grad(), predictor.source.builder.threads(model):
        control = steps_after(encoder.control_of_prepared(window), solved_steps)
        progress = state and state.network.to(device)
        progress = advanced(model, control.to(device, torch.float64), progress)
        outputs = outputs_of(model, progress).cpu().numpy()
    memory_state = None
    if predictor.memory:
        table, memory_state = predictor.memory.bank.continued(rows, state and state.memory)
        outputs = predictor.memory.joined_with(outputs, table)

    return RunningState(
        recent=_within_reach(window, max(encoder.lags or (), default=0)),
        counts=seen.sum(axis=0),
        network=progress.to("cpu"),
        memory=memory_state,
        outputs=predictor.checked(outputs),
    )


def _within_reach(window: Panel, longest_lag: float) -> Panel:
    """The last rows of one series that a lag can still read, with each channel's value held."""
    first = max(int(np.searchsorted(window.times, window.times[-1] - longest_lag)) - 1, 0)
    values = pd.DataFrame(window.values).ffill().to_numpy()[first:].copy()
    times = window.times[first:].copy()
    return replace(window, values=values, times=times, lengths=np.array([len(times)]))
