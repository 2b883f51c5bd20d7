"""Find each channel's linear SDE, and the channels that share modes, by their likelihood."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy import ndarray
from scipy.optimize import minimize

from sk_nrsde._estimator.forecast.periods import Harmonics
from sk_nrsde._estimator.forecast.state_space.blocks import BANK, VARIANCES, Block, Setting
from sk_nrsde._estimator.forecast.state_space.channels import Channel
from sk_nrsde._estimator.forecast.state_space.sequences import Sequences
from sk_nrsde._kernels.kalman import Filtered, Questions, run_filter

NO_SEASON = Harmonics((), np.empty(0), np.empty(0))

# The centre and deviation of each setting's prior, and its bounds. Rates stay above 0.
_PRIORS = {
    Setting.LEVEL: (-2.0, 2.5, -14, 5),
    Setting.FAST: (-2.5, 2.5, -14, 5),
    Setting.SLOW: (-3.0, 2.5, -14, 5),
    Setting.CYCLE: (-2.0, 3.0, -14, 5),
    Setting.TREND: (-6.0, 2.5, -18, 6),
    Setting.ERROR: (-1.5, 2.5, -12, 5),
    Setting.FIRST_LEVEL: (4.0, 4.0, -4, 11),
    Setting.DRIFT: (-4.0, 3.0, -22, 12),
    Setting.SEASON: (0.5, 2.5, -8, 12),
    Setting.REGRESSION: (-1.0, 3.0, -12, 12),
    Setting.SEASON_CHANGE: (-6.0, 2.5, -18, 3),
    Setting.SEASON_TILT: (0.5, 0.4, 0, 1.5),
    Setting.TREND_RATE: (-2.3, 0.7, -4.6, 0),
    Setting.FAST_RATE: (-0.7, 0.8, -3, 1.5),
    Setting.SLOW_RATE: (-2.8, 1.0, -6, -0.7),
    Setting.CYCLE_RATE: (-2.5, 1.5, -7, 0),
    Setting.FREQUENCY: (-2.5, 3.0, -6, np.log(0.45)),
    Setting.SHARING: (0.0, 3.0, -6, 6),
    Setting.LATER_PERIODS: (0.0, 3.0, -12, 4),
}
_CENTERS, _DEVIATIONS, _LOWEST, _HIGHEST = np.array([_PRIORS[x] for x in Setting]).T
_OF_CYCLES = {Setting.CYCLE, Setting.CYCLE_RATE, Setting.FREQUENCY}
_OF_SEASONS = {Setting.SEASON, Setting.SEASON_CHANGE, Setting.SEASON_TILT, Setting.LATER_PERIODS}

_WORK, _LEAST_VALUES, _MOST_VALUES = 8e6, 2500, 12_000
_MOST_ITERATIONS = 30
_SCALE_WEIGHT = 4.0
_GOLDEN, _FURTHEST, _W = 0.6180339887, 48, 0.7
_FIXED = ("RATE", "FREQUENCY")
_CLEAR_GAIN, _LEAST_GAIN_A_VALUE = 5.0, 0.005  # in nats
_SERIES_TO_BORROW_FROM, _MOST_LENDERS = 4, 256
_VALUES_OF_ITS_OWN, _SERIES_FOR_A_BANK, _MOST_JUDGES = 250, 8, 32
_MOST_IN_A_BLOCK, _MOST_SHARING_STATES, _LEAST_CORRELATION = 4, 64, 0.35


def usual_block(number: int, channel: Channel, regressors: int) -> Block:
    """A channel's SDE at the centre of the prior."""
    block = Block((number,), _CENTERS[None].copy(), (NO_SEASON,), (False,), regressors)
    return with_vague_level(block, channel)


def with_vague_level(block: Block, channel: Channel) -> Block:
    """Unless the levels are pooled, a series without values may be wherever the others were."""
    if channel.pooled:
        return block
    settings, variance = block.settings.copy(), 2 * np.log(channel.spread / channel.usual)
    settings[0, Setting.FIRST_LEVEL] = min(variance, _HIGHEST[Setting.FIRST_LEVEL])
    return replace(block, settings=settings)


def first_scales(channels: Sequence[Channel], block: Block, series: int) -> ndarray:
    """`run_filter`'s argument of that name."""
    return np.tile([channels[n].pooled * channels[n].usual for n in block.channels], (series, 1))


class Likelihood:
    """Minus the log posterior of a block's settings, on a sample of the series.

    Each series has an unknown scale near its `scales` (series, all channels), which is integrated
    out. So a wild series counts for no more than a calm one.
    """

    def __init__(
        self,
        sequences: Sequences,
        channels: Sequence[Channel],
        scales: ndarray,
        block: Block,
        most: int | None = None,
    ) -> None:
        effort = _WORK / block.bounds[-1] ** 2 / np.sqrt(len(channels))
        most = most or int(np.clip(effort, _LEAST_VALUES, _MOST_VALUES / len(channels) ** 0.25))
        counts = np.diff(sequences.observations(block.channels).bounds)
        # A fixed scramble, since the first series of a panel are often of one kind.
        order = np.argsort(np.arange(len(counts)) * _GOLDEN % 1, kind="stable")
        order = order[counts[order] > 0]
        longest = max((x for y in block.harmonics for x in y.periods), default=0)
        each = max(most // min(len(order), 8), int(3 * longest), 1)
        chosen = np.sort(order[: np.searchsorted(counts[order].clip(max=each).cumsum(), most) + 1])
        self.channels, self.sequences = channels, sequences.take(chosen)
        self.observations = seen = self.sequences.observations(block.channels, each)
        owners = np.repeat(np.arange(len(chosen)), np.diff(seen.bounds))
        self._groups = owners * len(block.channels) + seen.channels
        self._scales = scales[chosen][:, block.channels].ravel()
        self._pooled = np.array([channels[n].pooled for n in block.channels])[seen.channels]

    @property
    def clear_gain(self) -> float:
        """What a further part of the model must gain to be kept."""
        return _CLEAR_GAIN + _LEAST_GAIN_A_VALUE * len(self._groups)

    def filtered(self, block: Block, settings: ndarray) -> Filtered:
        """The sample under each of the (filters, channels, settings)."""
        sample = self.sequences
        scales = first_scales(self.channels, block, len(sample))
        system = block.system(settings)
        return run_filter(system, sample.times, sample.inputs, self.observations, scales)

    def __call__(self, block: Block, settings: ndarray) -> ndarray:
        """The loss of each of the (filters, channels, settings)."""
        prior = (((settings - _CENTERS) / _DEVIATIONS) ** 2).sum((1, 2)) / 2
        return self.misfit(block, settings) + prior

    def misfit(self, block: Block, settings: ndarray) -> ndarray:
        """That loss without the prior."""
        run, groups, size = self.filtered(block, settings), self._groups, len(self._scales)
        raw, first = np.abs(run.innovations) / np.sqrt(run.variances), np.isnan(run.sizes[0])
        sizes = np.where(first, 0, run.sizes) / self._scales[groups]
        squares = np.array([np.bincount(groups, x**2, size) for x in sizes])
        counts = np.bincount(groups, ~first, size)
        # The scale that all series share is free too, within a wide prior.
        weights = counts / (counts + _SCALE_WEIGHT)
        logs = np.log(squares / np.maximum(counts, 1) + 1e-12)
        common = np.exp((logs * weights).sum(1, keepdims=True) / (weights.sum() + 1e-9))
        own = (squares + _SCALE_WEIGHT * common) / (counts + _SCALE_WEIGHT)
        losses = np.log(own) @ (counts + _SCALE_WEIGHT) - _SCALE_WEIGHT * size * np.log(
            common[:, 0]
        )
        later = np.log(run.variances * np.maximum(raw / (run.sizes + 1e-300), 1) ** 2)
        relative = raw[:, first] ** 2 / (own * self._scales**2)[:, groups[first]]
        starts = np.log(run.variances[:, first] * own[:, groups[first]]) + 9 * np.log1p(
            relative / 8
        )
        losses += later[:, ~first].sum(1) + starts @ self._pooled[first]
        return losses / 2

    def free(self, block: Block) -> set[Setting]:
        """The settings that matter to a lone channel."""
        free = set(Setting) - {Setting.SHARING}
        free -= set() if any(block.cycles) else _OF_CYCLES
        free -= set() if any(x.periods for x in block.harmonics) else _OF_SEASONS
        free -= set() if any(x.periods[1:] for x in block.harmonics) else {Setting.LATER_PERIODS}
        free -= set() if block.regressors else {Setting.REGRESSION}
        return free - (set() if self._pooled.any() else {Setting.FIRST_LEVEL})

    def best(self, block: Block, free: set[Setting] | None = None) -> tuple[Block, float]:
        """`block` with its `free` settings at the nearest optimum, and the loss there."""
        free = free or self.free(block)
        places = np.nonzero(np.broadcast_to([x in free for x in Setting], block.settings.shape))
        # The likelihood is far sharper in a frequency than in a variance.
        stride = np.where(places[1] == Setting.FREQUENCY, 0.1, 1)
        weight = 10 / (len(self._groups) + 30)

        def loss_and_gradient(x: ndarray) -> tuple[float, ndarray]:
            trials = np.repeat(block.settings[None], 1 + len(x), axis=0)
            trials[:, places[0], places[1]] = stride * (x + 1e-4 * np.eye(1 + len(x), len(x), -1))
            losses = weight * self(block, trials)
            return losses[0], (losses[1:] - losses[0]) / 1e-4

        result = minimize(
            loss_and_gradient,
            block.settings[places] / stride,
            jac=True,
            method="L-BFGS-B",
            bounds=np.column_stack([_LOWEST, _HIGHEST])[places[1]] / stride[:, None],
            options={"maxfun": _MOST_ITERATIONS, "ftol": 2e-5},
        )
        settings = block.settings.copy()
        settings[places] = stride * result.x
        return replace(block, settings=settings), result.fun / weight

    def with_any_cycle(self, block: Block) -> tuple[Block, float]:
        """The best settings of a lone channel, with a damped cycle if it clearly has one."""
        plain, loss = self.best(block)
        longest = np.diff(self.observations.bounds).max() / 2.5
        if longest < 4:
            return plain, loss
        frequencies = -np.log(np.geomspace(2.5, min(longest, 200), 16)).repeat(2)
        trials = np.repeat(plain.settings[None], len(frequencies), axis=0)
        usual = np.log(np.median(self.filtered(plain, trials[:1]).variances))
        # The cycle either joins the other modes, or takes their place.
        trials[1::2, 0, [Setting.LEVEL, Setting.FAST, Setting.SLOW, Setting.TREND]] -= 3
        trials[:, 0, Setting.CYCLE] = usual + np.tile([-3, -1], len(trials) // 2)
        trials[:, 0, Setting.FREQUENCY], trials[:, 0, Setting.CYCLE_RATE] = frequencies, frequencies
        cyclic = replace(plain, cycles=(True,))
        losses = self(cyclic, trials := trials.clip(_LOWEST, _HIGHEST))
        if losses.min() > loss:
            return plain, loss
        cyclic, lower = self.best(replace(cyclic, settings=trials[losses.argmin()]))
        return (
            (cyclic, lower + self.clear_gain) if lower + self.clear_gain < loss else (plain, loss)
        )


class AheadLikelihood(Likelihood):
    """That of one series, which also counts forecasts of up to `_FURTHEST` values ahead."""

    def misfit(self, block: Block, settings: ndarray) -> ndarray:
        """The mean of the two losses."""
        sample, seen = self.sequences, self.observations
        origins = np.arange(len(seen.rows) // 3, len(seen.rows) - 1, 4)
        steps = 1 + (np.arange(4 * len(origins)) * _GOLDEN % 1 * _FURTHEST).astype(np.int64)
        targets = np.minimum(origins.repeat(4) + steps, len(seen.rows) - 1)
        questions = Questions(
            np.array([0, len(origins)]),
            seen.rows[origins],
            4 * np.arange(len(origins) + 1),
            seen.rows[targets],
            0 * targets,
        )
        system, scales = block.system(settings), first_scales(self.channels, block, 1)
        run = run_filter(system, sample.times, sample.inputs, seen, scales, questions)
        ahead = sample.times[seen.rows[targets]] - sample.times[seen.rows[origins]].repeat(4)
        # A wave's two states have one variance between them.
        i, j = np.nonzero(system.noise.any(axis=0) & (system.phases == 0))
        rates = (system.rates[:, i] + system.rates[:, j]).clip(min=1e-9)[..., None]
        added = (system.noise[:, i, j, None] * -np.expm1(-rates * ahead) / rates).sum(1)
        means, variances = run.predictions.transpose(2, 0, 1)
        deviations = np.sqrt(variances + added + system.errors)
        size = np.mean(np.abs(seen.values[targets] - means) / deviations, axis=1) + 1e-12
        laplace = np.log(deviations).sum(1) + len(targets) * np.log(size)
        return _W * laplace + (1 - _W) * super().misfit(block, settings)


def identify(
    sequences: Sequences,
    channels: Sequence[Channel],
    scales: ndarray,
    block: Block,
    season: Harmonics,
    doubted: bool,
) -> Block:
    """Fit the lone channel of `block`. A `doubted` season must earn its place."""
    seasonal = replace(block, harmonics=(season,))
    likelihood = Likelihood(sequences, channels, scales, seasonal)
    best, loss = likelihood.with_any_cycle(seasonal)
    if doubted and season.periods:
        plain, plain_loss = likelihood.with_any_cycle(block)
        best = plain if plain_loss < loss + _CLEAR_GAIN else best
    if (start := _panel_means(sequences, channels, scales, best)) is not None:
        best = likelihood.best(replace(best, start=start))[0]
    # Only ratios matter to a filter. From here on, a usual innovation has a variance of 1.
    run = likelihood.filtered(best, best.settings[None])
    later, settings = ~np.isnan(run.sizes[0]), best.settings.copy()
    if later.any():
        settings[:, VARIANCES] -= np.log(np.median(run.variances[0, later]))
    return _with_own_bank(sequences, channels, scales, replace(best, settings=settings))


def _with_own_bank(
    sequences: Sequences, channels: Sequence[Channel], scales: ndarray, block: Block
) -> Block:
    """Where series are long enough to have settings of their own, let the bank cover those."""
    counts = np.diff(sequences.observations(block.channels).bounds)
    if len(long := np.flatnonzero(counts >= _VALUES_OF_ITS_OWN)) < _SERIES_FOR_A_BANK:
        return block
    judges = [
        AheadLikelihood(sequences.take(n), channels, scales[n], block, 2 * _VALUES_OF_ITS_OWN)
        for n in long[:: -(-len(long) // _MOST_JUDGES), None]
    ]
    # The filters of a bank share their rates.
    free = {x for x in judges[0].free(block) if not x.name.endswith(_FIXED)}
    some = judges[:: round(2 * len(channels) ** 0.5)]
    own = [x.best(block, free - {Setting.FIRST_LEVEL})[0].settings for x in some]
    candidates = np.vstack([block.bank(), own])
    losses, chosen = np.array([x.misfit(block, candidates) for x in judges]), [0]
    while len(chosen) < BANK:
        together = np.minimum(losses, losses[:, chosen].min(axis=1, keepdims=True)).sum(0)
        together[chosen] = np.inf
        chosen.append(int(together.argmin()))
    return replace(block, departures=candidates[chosen] - block.settings)


def _panel_means(
    sequences: Sequences, channels: Sequence[Channel], scales: ndarray, block: Block
) -> ndarray | None:
    """The drift, seasons and coefficients that the series have in common, if there are several."""
    known = np.flatnonzero(np.diff(sequences.observations(block.channels).bounds) > 1)
    if len(known) < _SERIES_TO_BORROW_FROM:
        return None
    known = known[:: -(-len(known) // _MOST_LENDERS)]
    sample, system = sequences.take(known), block.system(block.settings[None])
    none = np.zeros(0, dtype=np.int64)
    ends = Questions(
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
    return block.lasting * mean * (1 - 2 * doubt / (mean**2 + 1e-300)).clip(min=0)


def joined(
    sequences: Sequences,
    channels: Sequence[Channel],
    scales: ndarray,
    blocks: list[Block],
    correlation: ndarray,
) -> list[Block]:
    """`blocks` of one channel each, of which those with like surprises are merged, if that pays."""
    strength, left, merged = np.abs(correlation - np.eye(len(blocks))), set(range(len(blocks))), []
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
    channels: Sequence[Channel],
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
        list(Setting), [*_OF_CYCLES, *_OF_SEASONS, Setting.ERROR, Setting.SHARING], invert=True
    )
    trials[2][:, alike] = trials[2][:, alike].mean(axis=0)
    losses = likelihood(apart, trials)
    start = replace(apart, settings=trials[1 + losses[1:].argmin()])
    block, loss = likelihood.best(start, {Setting.SHARING, Setting.LEVEL, Setting.ERROR})
    return block if loss + likelihood.clear_gain < losses[0] else None
