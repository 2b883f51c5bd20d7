"""Fill gaps from the values on both sides, with the Kalman smoothers of the bank."""

from functools import partial

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._forecasting.structural.blocks import BANK, Block, Setting
from sk_nrsde._forecasting.structural.filtered_state import FilteredState
from sk_nrsde._forecasting.structural.responses import lasting_time
from sk_nrsde._forecasting.structural.sequences import Sequences
from sk_nrsde._forecasting.structural.structure import Structure
from sk_nrsde._kernels.cpu.kalman import Filtered, Observations, System, run_filter, smooth

_UNLIKE_THE_PANEL = 4.0  # in deviations of a first level


def smoothed(
    structure: Structure,
    state: FilteredState,
    sequences: Sequences,
    rng: np.random.Generator | None,
) -> ndarray:
    """The (rows, channels) centre of each missing value, or with `rng` a draw of it.

    `state` is that at each series' end, and weighs the smoothers.
    """
    filled = np.zeros(sequences.values.shape)
    for block in structure.blocks:
        if not np.isnan(sequences.values[:, block.channels]).any():
            continue
        cells = _all_cells(block, sequences)
        series = sequences.series_of(cells.rows)
        channels = np.array(block.channels)[cells.channels]
        total = _own_levels(structure, block, sequences)[series, cells.channels]
        cells = cells._replace(values=cells.values - total)

        bank = block.bank_system()
        for n in range(BANK):
            system = System(*bank[:4], *(x[n : n + 1] for x in bank[4:]))
            center, departure = _smoothed_by(system, sequences, cells, rng)
            weights = state.corrected.weights.numpy()[series, channels, n]
            total = total + weights * center
            if departure is not None:
                variances = weights * np.exp(state.log_variances[series, channels, n])
                total += departure * np.sqrt(variances) * state.scales[series, channels]
        filled[cells.rows, channels] = total
    return sequences.centers + sequences.units * filled


def _smoothed_by(
    system: System, sequences: Sequences, cells: Observations, rng: np.random.Generator | None
) -> tuple[ndarray, ndarray | None]:
    """One smoother's mean of each cell, and with `rng` a draw's departure from it."""
    n_channels = len(system.bounds) - 1
    first_scales = np.full((len(sequences), n_channels), np.inf)  # No first value is an outlier.
    run = partial(run_filter, system, sequences.times, sequences.inputs, cells, first_scales)
    # The first pass finds the jumps. A second one lets each fall anywhere in the gap before it.
    first_pass = run()
    jumps = _spread_jumps(first_pass, cells, sequences.times, n_channels) * system.shifts[0]
    gains = (run(jumps=jumps) if jumps.any() else first_pass).gains[0]

    dt = np.diff(sequences.times[cells.rows], prepend=0)[:, None].clip(min=0)
    kept = np.exp(-dt * system.rates)
    kept[cells.bounds[:-1]] = 0
    center = smooth(gains, kept, np.zeros(kept.shape), np.zeros(len(kept)))
    if not rng:
        return center, None
    return center, smooth(gains, kept, *_noise(system, cells, dt, jumps, rng)) - center


def _all_cells(block: Block, sequences: Sequences) -> Observations:
    """Every cell of the block. In a row the missing ones come last, so that they see a jump."""
    seen = sequences.observations(block.channels)
    rows, places = np.nonzero(np.isnan(sequences.values[:, block.channels]))
    missing = rows, places, np.full(len(rows), np.nan), rows < 0
    order = np.argsort(np.append(seen.rows, rows), kind="stable")
    columns = (np.append(*pair)[order] for pair in zip(seen[1:], missing, strict=True))
    return Observations(sequences.bounds * len(block.channels), *columns)


def _spread_jumps(run: Filtered, cells: Observations, times: ndarray, channels: int) -> ndarray:
    """The variance of each jump that the filter found, shared out over the gap before it.

    It is (cells, channels), and a row's share goes to its first cell.
    """
    seen = ~np.isnan(cells.values)
    jumps = np.zeros((len(cells.values), channels))
    found = np.zeros(len(seen))
    found[seen] = run.gains[0, seen, 1, -1] - run.variances[0, seen]
    dt = np.diff(times, prepend=np.inf).clip(min=1e-9)
    for channel in range(channels):
        own = cells.channels == channel
        gap = seen[own].cumsum() - seen[own]
        jumps[::channels, channel] = dt * (np.bincount(gap, found[own]) / np.bincount(gap, dt))[gap]
    return jumps


def _own_levels(structure: Structure, block: Block, sequences: Sequences) -> ndarray:
    """The (series, channels) mean where the panel says nothing of a series' level, and else 0."""
    own = list(block.channels)
    starts = sequences.bounds[:-1]
    values = (sequences.values[:, own] - sequences.centers[own]) / sequences.units[own]
    counts = np.add.reduceat(~np.isnan(values), starts, dtype=np.int64)
    means = np.add.reduceat(np.nan_to_num(values), starts) / counts.clip(min=1)
    channels = [structure.channels[n] for n in own]
    prior = np.exp(block.settings[:, Setting.FIRST_LEVEL] / 2) * [x.usual for x in channels]
    reach = _UNLIKE_THE_PANEL * np.maximum(prior, [x.spread for x in channels])
    return means * (np.abs(means) >= reach * [x.pooled for x in channels])


def _noise(
    system: System, cells: Observations, dt: ndarray, jumps: ndarray, rng: np.random.Generator
) -> tuple[ndarray, ndarray]:
    """Draws of the state's noise before each cell, and of each cell's error."""

    def normals(covariance: ndarray, count: int) -> ndarray:
        return rng.multivariate_normal(
            0 * system.start, covariance, count, check_valid="ignore", method="eigh"
        )

    lasting = lasting_time(torch.from_numpy(2 * system.rates), torch.from_numpy(dt)).numpy()
    shocks = normals(system.noise[0], len(dt)) * np.sqrt(lasting)
    levels = system.bounds[:-1]
    shared = system.noise[0][np.ix_(levels, levels)]
    shocks[:, levels] += rng.normal(0, np.sqrt(jumps)) @ (shared / shared.diagonal()[:, None])
    shocks[cells.bounds[:-1]] = normals(system.prior[0], len(cells.bounds) - 1)
    return shocks, rng.normal(0, np.sqrt(system.errors[0, cells.channels]))
