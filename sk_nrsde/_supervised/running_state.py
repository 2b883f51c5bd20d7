"""What a causal model keeps of one series, in a size that does not grow with it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy import ndarray

from sk_nrsde._data.panel import Panel
from sk_nrsde._files.records import record
from sk_nrsde._linear_memory.bank import MemoryState
from sk_nrsde._supervised.ensemble import Ensemble
from sk_nrsde._supervised.predictor import Predictor
from sk_nrsde.nn._resuming import Progress, advanced, outputs_of, steps_after


@record("running state")
class RunningState(NamedTuple):
    """The state of the networks and of the memory, after some rows of a series."""

    recent: Panel  # the prepared rows that the lags still reach, with their values held
    counts: ndarray  # of each channel's observations
    network: Progress  # of the first
    memory: MemoryState | None
    outputs: ndarray  # (1, outputs)
    further_networks: tuple[Progress, ...] = ()


def after(
    predictor: Predictor, ensemble: Ensemble, state: RunningState | None, rows: Panel
) -> RunningState:
    """Advance `state` by `rows` of one series, whose times count from its first observation."""
    encoder = predictor.encoder
    seen = (~np.isnan(rows.values)).astype(np.int64)
    if state is not None:
        seen[0] += state.counts
    window = encoder.prepared(rows, seen)

    # The lags reach back into rows that have been solved already.
    solved_steps = 0
    if state is not None:
        recent = state.recent
        solved_steps = int(encoder.steps_to_rows(recent.times, recent.starts).sum())
        values = np.vstack([recent.values, window.values])
        times = np.append(recent.times, window.times)
        window = Panel(values, times, np.array([len(times)]), window.static)

    device = predictor.device
    models: Sequence[Any] = ensemble.models
    earlier = [state.network, *state.further_networks] if state else [None] * len(models)
    threads = predictor.source.builder.threads(ensemble.first)
    networks = []
    each = []
    with torch.inference_mode(False), torch.no_grad(), threads:
        control = steps_after(encoder.control_of_prepared(window), solved_steps, state is not None)
        control = control.to(device, torch.float64)
        for model, before in zip(models, earlier, strict=True):
            progress = advanced(model, control, before and before.to(device))
            each.append(outputs_of(model, progress).cpu().numpy())
            networks.append(progress.to("cpu"))
    remembered: ndarray | float = 0.0
    memory_state = None
    if predictor.memory:
        table, memory_state = predictor.memory.bank.continued(rows, state and state.memory)
        remembered = predictor.memory.outputs_of_table(table)

    return RunningState(
        recent=_within_reach(window, max(encoder.lags or (), default=0)),
        counts=seen.sum(axis=0),
        network=networks[0],
        memory=memory_state,
        outputs=predictor.checked(predictor.blend.of(remembered, np.mean(each, axis=0))),
        further_networks=tuple(networks[1:]),
    )


def _within_reach(window: Panel, longest_lag: float) -> Panel:
    """The last rows of one series that a lag can still read, with each channel's value held."""
    first = max(int(np.searchsorted(window.times, window.times[-1] - longest_lag)) - 1, 0)
    values = pd.DataFrame(window.values).ffill().to_numpy()[first:].copy()
    times = window.times[first:].copy()
    return replace(window, values=values, times=times, lengths=np.array([len(times)]))
