"""Find each channel's linear SDE, and the channels that share modes, by their likelihood."""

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

_SERIES_TO_BORROW_FROM, _MOST_SERIES_POOLED = 4, 256
_VALUES_OF_ITS_OWN, _SERIES_FOR_A_BANK, _MOST_SERIES_SCORED = 250, 8, 32
_WIDEST_RATIOS = np.log(100)
_MOST_IN_A_BLOCK, _MOST_SHARING_STATES, _LEAST_CORRELATION = 4, 64, 0.35


def usual_block(number: int, channel: ChannelPrior, regressors: int) -> Block:
    """A channel's SDE at the centre of the prior."""
    block = Block((number,), PRIOR_CENTERS[None].copy(), (NO_SEASON,), (False,), regressors)
    return with_vague_level(block, channel)


def with_vague_level(block: Block, channel: ChannelPrior) -> Block:
    """Unless the levels are pooled, a series without values may be wherever the others were."""
    if channel.pooled:
        return block
    settings, variance = block.settings.copy(), 2 * np.log(channel.spread / channel.usual)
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
    if (start := _panel_means(sequences, channels, scales, best)) is not None:
        best = likelihood.best(replace(best, start=start))[0]
    # Only ratios matter to a filter. From here on, a usual innovation has a variance of 1.
    run = likelihood.filtered(best, best.settings[None])
    later, settings = ~np.isnan(run.sizes[0]), best.settings.copy()
    if later.any():
        settings[:, VARIANCES] -= np.log(np.median(run.variances[0, later]))
    return _with_own_bank(sequences, channels, scales, replace(best, settings=settings))


def _with_own_bank(
    sequences: Sequences, channels: Sequence[ChannelPrior], scales: ndarray, block: Block
) -> Block:
    """Where series are long enough to have settings of their own, let the bank cover those."""
    counts = np.diff(sequences.observations(block.channels).bounds)
    if len(long := np.flatnonzero(counts >= _VALUES_OF_ITS_OWN)) < _SERIES_FOR_A_BANK:
        return block
    likelihoods = [
        AheadLikelihood(sequences.take(n), channels, scales[n], block, 2 * _VALUES_OF_ITS_OWN)
        for n in long[:: -(-len(long) // _MOST_SERIES_SCORED), None]
    ]
    # The filters of a bank share their rates.
    free = {x for x in likelihoods[0].free(block) if not x.name.endswith(("RATE", "FREQUENCY"))}
    some = likelihoods[:: round(2 * len(channels) ** 0.5)]
    own = [x.best(block, free - {Setting.FIRST_LEVEL})[0].settings for x in some]
    candidates = np.vstack([block.bank(), own])
    losses, chosen = np.array([x.misfit(block, candidates) for x in likelihoods]), [0]
    while len(chosen) < BANK:
        together = np.minimum(losses, losses[:, chosen].min(axis=1, keepdims=True)).sum(0)
        together[chosen] = np.inf
        chosen.append(int(together.argmin()))
    return replace(block, departures=candidates[chosen] - block.settings)


def _panel_means(
    sequences: Sequences, channels: Sequence[ChannelPrior], scales: ndarray, block: Block
) -> ndarray | None:
    """The drift, seasons and coefficients that the series have in common, if there are several."""
    known = np.flatnonzero(np.diff(sequences.observations(block.channels).bounds) > 1)
    # Where a scale follows its series' magnitude, no one drift or season suits them all.
    if len(known) < _SERIES_TO_BORROW_FROM or channels[block.channels[0]].scale_power > 0.5:
        return None
    known = known[:: -(-len(known) // _MOST_SERIES_POOLED)]
    sample, system = sequences.take(known), block.system(block.settings[None])
    none = np.zeros(0, dtype=np.int64)
    ends = ForecastRequests(
        np.arange(len(known) + 1), sample.bounds[1:] - 1, 0 * sample.bounds, none, none
    )
    seen, firsts = sample.observations(block.channels), first_scales(channels, block, len(known))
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
    X, seen = sample.inputs[:, 2:], sample.observations(block.channels)
    high, low = (x.reduceat(X, sample.bounds[:-1]) for x in (np.maximum, np.minimum))
    if not (static := (high - low < 1e-9).all(axis=0) & (np.ptp(high, axis=0) > 0)).any():
        return start
    start, places = start.copy(), len(start) - X.shape[1] + np.arange(X.shape[1])
    rest = seen.values - X[seen.rows] @ (start[places] * ~static)
    levels = np.add.reduceat(rest, seen.bounds[:-1]) / np.diff(seen.bounds)
    between = BayesianRidge().fit(high[:, static], levels)
    start[State.LEVEL], start[places[static]] = between.intercept_, between.coef_
    return start


def joined(
    sequences: Sequences,
    channels: Sequence[ChannelPrior],
    scales: ndarray,
    blocks: list[Block],
    correlation: ndarray,
) -> list[Block]:
    """`blocks` of one channel each, of which those with like surprises are merged, if that pays."""
    strength, left, merged = np.abs(correlation - np.eye(len(blocks))), set(range(len(blocks))), []
    for a, b in np.argwhere(strength >= _LEAST_CORRELATION):
        # Shared modes pass a move from one channel to another at one ratio for all series.
        if np.ptp(np.quantile(np.log(scales[:, a] / scales[:, b]), [0.02, 0.98])) > _WIDEST_RATIOS:
            strength[a, b] = 0
    while strength.max() >= _LEAST_CORRELATION:
        group = [int(n) for n in np.unravel_index(strength.argmax(), strength.shape)]
        while len(group) < _MOST_IN_A_BLOCK:
            ties = strength[group].min(axis=0)
            if ties.max() < max(_LEAST_CORRELATION, strength[*group[:2]] / 2):
                break
            group.append(int(ties.argmax()))
        while len(group) > 1 and sum(blocks[n].bounds[-1] for n in group) > _MOST_SHARING_STATES:
            strength[group[-1]] = strength[:, group.pop()] = 0
        strength[group] = strength[:, group] = 0
        group.sort()
        parts = [blocks[n] for n in group]
        if len(group) > 1 and (
            block := _merged(sequences, channels, scales, parts, correlation[np.ix_(group, group)])
        ):
            merged.append(block)
            left -= set(group)
    return sorted(merged + [blocks[n] for n in left], key=lambda x: x.channels)


def _merged(
    sequences: Sequences,
    channels: Sequence[ChannelPrior],
    scales: ndarray,
    parts: list[Block],
    correlation: ndarray,
) -> Block | None:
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
