"""The posterior of a block's settings, and its optimum."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy import ndarray
from scipy.optimize import minimize

from sk_nrsde._base.progress import advance
from sk_nrsde._forecasting.structural.blocks import Block, Setting
from sk_nrsde._forecasting.structural.channel_priors import ChannelPrior
from sk_nrsde._forecasting.structural.sequences import Sequences
from sk_nrsde._kernels.cpu.kalman import Filtered, ForecastRequests, run_filter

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
    Setting.LAG_RATE: (0.5, 2.0, 0, 4),
}
PRIOR_CENTERS, _DEVIATIONS, _LOWEST, HIGHEST = np.array([_PRIORS[x] for x in Setting]).T
OF_CYCLES = {Setting.CYCLE, Setting.CYCLE_RATE, Setting.FREQUENCY, Setting.LAG_RATE}
OF_SEASONS = {Setting.SEASON, Setting.SEASON_CHANGE, Setting.SEASON_TILT, Setting.LATER_PERIODS}
_OTHER_MODES = [Setting.LEVEL, Setting.FAST, Setting.SLOW, Setting.TREND]

# Most of a count's change is chance, and its level is expected to move less.
_CALMER_COUNTS = -4.0 * np.isin(
    list(Setting), [*_OTHER_MODES, Setting.DRIFT, Setting.SEASON_CHANGE]
)

_WORK = 8e6  # the values of a sample times the squared states, which sets the time of a fit
_LEAST_VALUES = 2500
_MOST_VALUES = 12_000
_MOST_ITERATIONS = 30
_SCALE_WEIGHT = 4.0  # the values that the prior of a series' scale is worth
_GOLDEN = 0.6180339887  # Its multiples spread evenly, without a random generator.
_FURTHEST = 48
_SHARE_AHEAD = 0.7
CLEAR_GAIN = 5.0  # in nats, like the next
_LEAST_GAIN_A_VALUE = 0.005


def first_scales(channels: Sequence[ChannelPrior], block: Block, series: int) -> ndarray:
    """The (series, channels) scale by which a filter judges a first value against the panel."""
    return np.tile([channels[n].pooled * channels[n].usual for n in block.channels], (series, 1))


class Likelihood:
    """Minus the log posterior of a block's settings, on a sample of the series.

    Each series has an unknown scale near its `scales` (series, all channels), which is integrated
    out. So a wild series counts for no more than a calm one.
    """

    def __init__(
        self,
        sequences: Sequences,
        channels: Sequence[ChannelPrior],
        scales: ndarray,
        block: Block,
        most: int | None = None,
    ) -> None:
        effort = _WORK / block.bounds[-1] ** 2 / np.sqrt(len(channels))
        most = most or int(np.clip(effort, _LEAST_VALUES, _MOST_VALUES / len(channels) ** 0.25))
        whole = sequences.observations(block.channels)
        # A series that never moves would be best explained by no noise at all.
        moves = np.diff(np.append(0, whole.moved.cumsum())[whole.bounds])
        counts = np.diff(whole.bounds) * ((moves > 0) | ~moves.any())
        # A fixed scramble, since the first series of a panel are often of one kind.
        order = np.argsort(np.arange(len(counts)) * _GOLDEN % 1, kind="stable")
        order = order[counts[order] > 0]
        longest = max((x for y in block.harmonics for x in y.periods), default=0)
        each = max(most // min(len(order), 8), int(3 * longest), 1)
        chosen = np.sort(order[: np.searchsorted(counts[order].clip(max=each).cumsum(), most) + 1])
        self.channels = channels
        self.sequences = sequences.take(chosen)
        self.observations = seen = self.sequences.observations(block.channels, each)
        owners = np.repeat(np.arange(len(chosen)), np.diff(seen.bounds))
        self._groups = owners * len(block.channels) + seen.channels
        self._scales = scales[chosen][:, block.channels].ravel()
        self._pooled = np.array([channels[n].pooled for n in block.channels])[seen.channels]

    @property
    def clear_gain(self) -> float:
        """What a further part of the model must gain to be kept."""
        return CLEAR_GAIN + _LEAST_GAIN_A_VALUE * len(self._groups)

    def filtered(self, block: Block, settings: ndarray) -> Filtered:
        """The sample under each of the (filters, channels, settings)."""
        advance()
        sample = self.sequences
        scales = first_scales(self.channels, block, len(sample))
        system = block.system(settings)
        return run_filter(system, sample.times, sample.inputs, self.observations, scales)

    def __call__(self, block: Block, settings: ndarray) -> ndarray:
        """The loss of each of the (filters, channels, settings)."""
        are_counts = [[self.channels[n].holds_counts] for n in block.channels]
        departures = (settings - PRIOR_CENTERS - are_counts * _CALMER_COUNTS) / _DEVIATIONS
        return self.misfit(block, settings) + (departures**2).sum((1, 2)) / 2

    def misfit(self, block: Block, settings: ndarray) -> ndarray:
        """Minus the log-likelihood of each of the (filters, channels, settings).

        It is the prediction error decomposition, with each series' scale integrated out.
        """
        run = self.filtered(block, settings)  # Its arrays are (filters, observations).
        groups = self._groups  # one for each series and channel
        n_groups = len(self._scales)
        standardized = np.abs(run.innovations) / np.sqrt(run.variances)
        is_first = np.isnan(run.sizes[0])

        # The (filters, groups) squared scales, each drawn towards the one that all series share.
        sizes = np.where(is_first, 0, run.sizes) / self._scales[groups]
        squares = np.array([np.bincount(groups, x**2, n_groups) for x in sizes])
        counts = np.bincount(groups, ~is_first, n_groups)
        weights = counts / (counts + _SCALE_WEIGHT)
        logs = np.log(squares / np.maximum(counts, 1) + 1e-12)
        common = np.exp((logs * weights).sum(1, keepdims=True) / (weights.sum() + 1e-9))
        own = (squares + _SCALE_WEIGHT * common) / (counts + _SCALE_WEIGHT)
        of_prior = _SCALE_WEIGHT * n_groups * np.log(common[:, 0])
        losses = np.log(own) @ (counts + _SCALE_WEIGHT) - of_prior

        # An outlier was cut back to its size, which counts as a larger variance.
        inflation = np.maximum(standardized / (run.sizes + 1e-300), 1) ** 2
        of_later = np.log(run.variances * inflation)[:, ~is_first]
        # A first value has Student's t law with 8 degrees of freedom, where levels are pooled.
        relative = standardized[:, is_first] ** 2 / (own * self._scales**2)[:, groups[is_first]]
        first_variances = run.variances[:, is_first] * own[:, groups[is_first]]
        of_first = np.log(first_variances) + 9 * np.log1p(relative / 8)
        losses += of_later.sum(1) + of_first @ self._pooled[is_first]
        return losses / 2

    def free(self, block: Block) -> set[Setting]:
        """The settings that matter to a lone channel."""
        free = set(Setting) - {Setting.SHARING}
        if not any(block.cycles):
            free -= OF_CYCLES
        if not any(x.periods for x in block.harmonics):
            free -= OF_SEASONS
        if not any(x.periods[1:] for x in block.harmonics):
            free -= {Setting.LATER_PERIODS}
        if not block.regressors:
            free -= {Setting.REGRESSION}
        if not self._pooled.any():
            free -= {Setting.FIRST_LEVEL}
        return free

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
            bounds=np.column_stack([_LOWEST, HIGHEST])[places[1]] / stride[:, None],
            options={"maxfun": _MOST_ITERATIONS, "ftol": 2e-5},
        )
        settings = block.settings.copy()
        settings[places] = stride * result.x
        return replace(block, settings=settings), result.fun / weight

    def with_any_cycle(self, block: Block, wanted: bool | None) -> tuple[Block, float]:
        """A lone channel's best settings, with a damped cycle if that is `wanted`, or is clear."""
        plain, loss = self.best(block)
        longest = np.diff(self.observations.bounds).max() / 2.5
        if longest < 4 or wanted is False:
            return plain, loss
        frequencies = -np.log(np.geomspace(2.5, min(longest, 200), 16)).repeat(2)
        trials = np.repeat(plain.settings[None], len(frequencies), axis=0)
        usual = np.log(np.median(self.filtered(plain, trials[:1]).variances))
        # The cycle either joins the other modes, or takes their place.
        trials[1::2, 0, _OTHER_MODES] -= 3
        trials[:, 0, Setting.CYCLE] = usual + np.tile([-3, -1], len(trials) // 2)
        trials[:, 0, Setting.FREQUENCY] = frequencies
        trials[:, 0, Setting.CYCLE_RATE] = frequencies
        cyclic = replace(plain, cycles=(True,))
        trials = trials.clip(_LOWEST, HIGHEST)
        losses = self(cyclic, trials)
        if losses.min() > loss and not wanted:
            return plain, loss
        cyclic, lower = self.best(replace(cyclic, settings=trials[losses.argmin()]))
        if lower + self.clear_gain >= loss and not wanted:
            return plain, loss
        # The other modes stood in for the cycle, and the search can stall while they still do.
        quiet = cyclic.settings.copy()
        quiet[0, _OTHER_MODES] -= 2
        quiet[0, Setting.CYCLE] += 1
        again = self.best(replace(cyclic, settings=quiet.clip(_LOWEST, HIGHEST)))
        cyclic, lower = min((cyclic, lower), again, key=lambda x: x[1])
        return cyclic, lower + self.clear_gain


class AheadLikelihood(Likelihood):
    """The loss of one series, which also counts forecasts up to `_FURTHEST` values ahead."""

    def misfit(self, block: Block, settings: ndarray) -> ndarray:
        """A weighted mean of the one-step loss and of a Laplace loss further ahead."""
        sample = self.sequences
        seen = self.observations
        origins = np.arange(len(seen.rows) // 3, len(seen.rows) - 1, 4)
        steps = 1 + (np.arange(4 * len(origins)) * _GOLDEN % 1 * _FURTHEST).astype(np.int64)
        targets = np.minimum(origins.repeat(4) + steps, len(seen.rows) - 1)
        requests = ForecastRequests(
            np.array([0, len(origins)]),
            seen.rows[origins],
            4 * np.arange(len(origins) + 1),
            seen.rows[targets],
            0 * targets,
        )
        system = block.system(settings)
        scales = first_scales(self.channels, block, 1)
        run = run_filter(system, sample.times, sample.inputs, seen, scales, requests)
        ahead = sample.times[seen.rows[targets]] - sample.times[seen.rows[origins]].repeat(4)
        # A wave's two states have one variance between them.
        i, j = np.nonzero(system.noise.any(axis=0) & (system.phases == 0))
        rates = (system.rates[:, i] + system.rates[:, j]).clip(min=1e-9)[..., None]
        added = (system.noise[:, i, j, None] * -np.expm1(-rates * ahead) / rates).sum(1)
        means, variances = run.predictions.transpose(2, 0, 1)
        deviations = np.sqrt(variances + added + system.errors)
        size = np.mean(np.abs(seen.values[targets] - means) / deviations, axis=1) + 1e-12
        laplace = np.log(deviations).sum(1) + len(targets) * np.log(size)
        return _SHARE_AHEAD * laplace + (1 - _SHARE_AHEAD) * super().misfit(block, settings)
