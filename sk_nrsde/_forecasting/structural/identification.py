"""Find each channel's linear SDE, and the channels that share modes, by their likelihood."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy import ndarray
from sklearn.linear_model import BayesianRidge

from sk_nrsde._forecasting.encoding.periods import Harmonics
from sk_nrsde._forecasting.structural.blocks import (
    BANK,
    VARIANCES,
    Block,
    Setting,
    State,
)
from sk_nrsde._forecasting.structural.channel_priors import ChannelPrior
from sk_nrsde._forecasting.structural.likelihood import (
    CLEAR_GAIN,
    HIGHEST,
    OF_CYCLES,
    OF_SEASONS,
    PRIOR_CENTERS,
    AheadLikelihood,
    Likelihood,
    first_scales,
)
from sk_nrsde._forecasting.structural.sequences import Sequences
from sk_nrsde._kernels.cpu.kalman import ForecastRequests, run_filter

NO_SEASON = Harmonics((), np.empty(0), np.empty(0))

_SERIES_TO_BORROW_FROM = 4
_MOST_SERIES_POOLED = 256
_VALUES_OF_ITS_OWN = 250
_SERIES_FOR_A_BANK = 8
_MOST_SERIES_SCORED = 32
_WIDEST_RATIOS = np.log(100)
_MOST_IN_A_BLOCK = 4
_MOST_SHARING_STATES = 64
_LEAST_CORRELATION = 0.35


def usual_block(number: int, channel: ChannelPrior, regressors: int) -> Block:
    """A channel's SDE at the centre of the prior."""
    block = Block((number,), PRIOR_CENTERS[None].copy(), (NO_SEASON,), (False,), regressors)
    return with_vague_level(block, channel)


def with_vague_level(block: Block, channel: ChannelPrior) -> Block:
    """Widen the prior of the first level to the panel's range, unless levels are pooled."""
    if channel.pooled:
        return block
    settings = block.settings.copy()
    variance = 2 * np.log(channel.spread / channel.usual)
    settings[0, Setting.FIRST_LEVEL] = min(variance, HIGHEST[Setting.FIRST_LEVEL])
    return replace(block, settings=settings)


def identify(
    sequences: Sequences,
    channels: Sequence[ChannelPrior],
    scales: ndarray,
    block: Block,
    season: Harmonics,
    season_is_optional: bool,
    cycle: bool | None,
) -> Block:
    """Fit the lone channel of `block`. A `season_is_optional` season must earn its place."""
    seasonal = replace(block, harmonics=(season,))
    likelihood = Likelihood(sequences, channels, scales, seasonal)
    best, loss = likelihood.with_any_cycle(seasonal, cycle)
    if season_is_optional and season.periods:
        plain, plain_loss = likelihood.with_any_cycle(block, cycle)
        # A wandering level explains a season of counts nearly as well, but forecasts far worse.
        needed = 0 if channels[block.channels[0]].holds_counts else CLEAR_GAIN
        best = plain if plain_loss < loss + needed else best
    start = _panel_means(sequences, channels, scales, best)
    if start is not None:
        best = likelihood.best(replace(best, start=start))[0]
    # Only ratios matter to a filter. From here on, a usual innovation has a variance of 1.
    run = likelihood.filtered(best, best.settings[None])
    later = ~np.isnan(run.sizes[0])
    settings = best.settings.copy()
    if later.any():
        settings[:, VARIANCES] -= np.log(np.median(run.variances[0, later]))
    return _with_own_bank(sequences, channels, scales, replace(best, settings=settings))


def _with_own_bank(
    sequences: Sequences, channels: Sequence[ChannelPrior], scales: ndarray, block: Block
) -> Block:
    """Choose the bank's filters to cover the settings of single series, if those are long."""
    counts = np.diff(sequences.observations(block.channels).bounds)
    long = np.flatnonzero(counts >= _VALUES_OF_ITS_OWN)
    if len(long) < _SERIES_FOR_A_BANK:
        return block
    scored = long[:: math.ceil(len(long) / _MOST_SERIES_SCORED), None]
    likelihoods = [
        AheadLikelihood(sequences.take(n), channels, scales[n], block, 2 * _VALUES_OF_ITS_OWN)
        for n in scored
    ]

    # The candidates are the usual bank, and the best settings of some single series.
    # The filters of a bank share their rates.
    free = {x for x in likelihoods[0].free(block) if not x.name.endswith(("RATE", "FREQUENCY"))}
    fitted = likelihoods[:: round(2 * len(channels) ** 0.5)]
    own = [x.best(block, free - {Setting.FIRST_LEVEL})[0].settings for x in fitted]
    candidates = np.vstack([block.bank(), own])

    # Greedily add the candidate that most lowers the sum of each series' best loss.
    losses = np.array([x.misfit(block, candidates) for x in likelihoods])  # (series, candidates)
    chosen = [0]
    while len(chosen) < BANK:
        totals = np.minimum(losses, losses[:, chosen].min(axis=1, keepdims=True)).sum(0)
        totals[chosen] = np.inf
        chosen.append(int(totals.argmin()))
    return replace(block, departures=candidates[chosen] - block.settings)


def _panel_means(
    sequences: Sequences, channels: Sequence[ChannelPrior], scales: ndarray, block: Block
) -> ndarray | None:
    """The drift, seasons and coefficients that the series have in common, if there are several."""
    known = np.flatnonzero(np.diff(sequences.observations(block.channels).bounds) > 1)
    # Where a scale follows its series' magnitude, no one drift or season suits them all.
    if len(known) < _SERIES_TO_BORROW_FROM or channels[block.channels[0]].scale_power > 0.5:
        return None
    known = known[:: math.ceil(len(known) / _MOST_SERIES_POOLED)]
    sample = sequences.take(known)
    system = block.system(block.settings[None])
    none = np.zeros(0, dtype=np.int64)
    ends = ForecastRequests(
        np.arange(len(known) + 1), sample.bounds[1:] - 1, 0 * sample.bounds, none, none
    )
    seen = sample.observations(block.channels)
    firsts = first_scales(channels, block, len(known))
    run = run_filter(system, sample.times, sample.inputs, seen, firsts, ends, covariances=True)
    # A series' estimate is its own value times the share of the prior's variance that it removed.
    learned = (1 - run.covariances[0].diagonal(0, 1, 2) / system.prior[0].diagonal()).clip(0.02, 1)
    weights = scales[known][:, block.channels] ** -2
    weights = np.minimum(weights, np.quantile(weights, 0.7))
    total = (weights * learned).sum(0)
    mean = (weights * run.means[0]).sum(0) / total
    doubt = ((weights * (run.means[0] - learned * mean)) ** 2).sum(0) / total**2
    start = block.lasting * mean * (1 - 2 * doubt / (mean**2 + 1e-300)).clip(min=0)
    return (
        _with_static_effects(start, sample, block) if channels[block.channels[0]].pooled else start
    )


def _with_static_effects(start: ndarray, sample: Sequences, block: Block) -> ndarray:
    """A constant regressor can be told from the level only by comparing the series."""
    X = sample.inputs[:, 2:]
    seen = sample.observations(block.channels)
    high = np.maximum.reduceat(X, sample.bounds[:-1])
    low = np.minimum.reduceat(X, sample.bounds[:-1])
    static = (high - low < 1e-9).all(axis=0) & (np.ptp(high, axis=0) > 0)
    if not static.any():
        return start
    start = start.copy()
    places = len(start) - X.shape[1] + np.arange(X.shape[1])
    rest = seen.values - X[seen.rows] @ (start[places] * ~static)
    levels = np.add.reduceat(rest, seen.bounds[:-1]) / np.diff(seen.bounds)
    between = BayesianRidge().fit(high[:, static], levels)
    start[State.LEVEL] = between.intercept_
    start[places[static]] = between.coef_
    return start


def joined(
    sequences: Sequences,
    channels: Sequence[ChannelPrior],
    scales: ndarray,
    blocks: list[Block],
    correlation: ndarray,
) -> list[Block]:
    """Merge `blocks` of one channel each whose surprises are alike, where the likelihood gains."""
    strength = np.abs(correlation - np.eye(len(blocks)))
    for a, b in np.argwhere(strength >= _LEAST_CORRELATION):
        # Shared modes pass a move from one channel to another at one ratio for all series.
        ratios = np.quantile(np.log(scales[:, a] / scales[:, b]), [0.02, 0.98])
        if np.ptp(ratios) > _WIDEST_RATIOS:
            strength[a, b] = 0

    alone = set(range(len(blocks)))
    merged = []
    while strength.max() >= _LEAST_CORRELATION:
        group = _strongest_group(strength)
        strength[group] = 0
        strength[:, group] = 0
        while len(group) > 1 and sum(blocks[n].bounds[-1] for n in group) > _MOST_SHARING_STATES:
            group.pop()
        if len(group) == 1:
            continue
        group.sort()
        parts = [blocks[n] for n in group]
        block = _merged(sequences, channels, scales, parts, correlation[np.ix_(group, group)])
        if block:
            merged.append(block)
            alone -= set(group)
    return sorted(merged + [blocks[n] for n in alone], key=lambda block: block.channels)


def _strongest_group(strength: ndarray) -> list[int]:
    """The most correlated pair of channels, and further ones that are tied to all of the group."""
    group = [int(n) for n in np.unravel_index(strength.argmax(), strength.shape)]
    needed = max(_LEAST_CORRELATION, strength.max() / 2)
    while len(group) < _MOST_IN_A_BLOCK:
        ties = strength[group].min(axis=0)
        if ties.max() < needed:
            break
        group.append(int(ties.argmax()))
    return group


def _merged(
    sequences: Sequences,
    channels: Sequence[ChannelPrior],
    scales: ndarray,
    parts: list[Block],
    correlation: ndarray,
) -> Block | None:
    """One block of the `parts`, if shared modes clearly raise their likelihood."""
    apart = Block(
        tuple(x.channels[0] for x in parts),
        np.vstack([x.settings for x in parts]),
        tuple(x.harmonics[0] for x in parts),
        tuple(x.cycles[0] for x in parts),
        parts[0].regressors,
        np.concatenate([np.zeros(x.bounds[-1]) if x.start is None else x.start for x in parts]),
    )
    if any(x.departures is not None for x in parts):
        apart = replace(apart, departures=np.hstack([x.bank() - x.settings for x in parts]))
    likelihood = Likelihood(sequences, channels, scales, apart)
    values, vectors = np.linalg.eigh(correlation)
    trials = np.repeat(apart.settings[None], 3, axis=0)
    trials[1:, :, Setting.SHARING] = np.arctanh(
        (vectors[:, -1] * values[-1] ** 0.5).clip(-0.99, 0.99)
    )
    # Sensors of one quantity have the same dynamics, which their own fits find only roughly.
    alike = np.isin(
        list(Setting), [*OF_CYCLES, *OF_SEASONS, Setting.ERROR, Setting.SHARING], invert=True
    )
    trials[2][:, alike] = trials[2][:, alike].mean(axis=0)
    losses = likelihood(apart, trials)
    start = replace(apart, settings=trials[1 + losses[1:].argmin()])
    block, loss = likelihood.best(start, {Setting.SHARING, Setting.LEVEL, Setting.ERROR})
    return block if loss + likelihood.clear_gain < losses[0] else None
