"""All that is measured on the training history before the network is trained."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy import ndarray

from sk_nrsde._base.choices import Choices, Overrides, Rule
from sk_nrsde._files.records import record
from sk_nrsde._forecasting.encoding.grid import Grid
from sk_nrsde._forecasting.encoding.history_encoder import EncodedHistory
from sk_nrsde._forecasting.encoding.periods import Harmonics, find_harmonics, smooth_season
from sk_nrsde._forecasting.encoding.rules import reads_age, reads_level
from sk_nrsde._forecasting.structural import identification, rules
from sk_nrsde._forecasting.structural.blocks import Block, Setting, lag_rate, trend_noise
from sk_nrsde._forecasting.structural.channel_priors import ChannelPrior, rough_scales
from sk_nrsde._forecasting.structural.likelihood import first_scales
from sk_nrsde._forecasting.structural.responses import Source
from sk_nrsde._forecasting.structural.sequences import Sequences
from sk_nrsde._kernels.cpu.kalman import MOVES_FOR_A_SCALE, run_filter

_MOST_FACTORS = 12
_MOST_DRIFT = 10.0  # in usual increments
_VALUES_TO_READ_LEVEL = 1000
_CLEAR_CORRELATION = 3.0  # in standard errors


@record("state space")
@dataclass(frozen=True)
class Structure:
    """The units of the data, and the linear SDE that explains them best."""

    channels: tuple[ChannelPrior, ...]
    blocks: tuple[Block, ...]
    loadings: ndarray  # (factors, channels), of the surprises on the noise that all share
    laws: ndarray  # (channels,), of `Law`
    reads_level: ndarray  # (channels,): whether the network reads the level
    reads_age: bool  # whether it reads the time since a series began
    span: float  # of the longest series, in native steps
    n_past_covariates: int

    @classmethod
    def fit(
        cls, history: EncodedHistory, periods: Sequence[float] | None, overrides: Overrides
    ) -> "Structure":
        """Fit each channel's components by their likelihood, and join channels that share modes."""
        grid = history.grid
        X = history.known_ahead
        laws = history.encoder.transform.support.laws
        channels = [
            ChannelPrior.fit(grid, n, y, history.logarithms.logged[n], overrides)
            for n, y in enumerate(grid.y.T)
        ]
        channels = [replace(x, holds_counts=bool(laws[n])) for n, x in enumerate(channels)]
        sequences = Sequences.of(history, channels)
        scales = np.column_stack([_scales(grid, n, x) for n, x in enumerate(channels)])

        blocks = []
        surprises = np.zeros(grid.y.shape, dtype=np.float32)
        for n, channel in enumerate(channels):
            block = identification.usual_block(n, channel, X.shape[1])
            if channel.varies:
                scaled = grid.y[:, n] / channel.unit / scales[grid.series, n]
                season = _season(grid, n, scaled, X, periods)
                if laws[n] and periods is None and not season.periods:
                    season = smooth_season(grid, scaled)
                block = identification.identify(
                    sequences,
                    channels,
                    scales,
                    block,
                    season,
                    season_is_optional=periods is None,
                    cycle=overrides.wanted(n, rules.CYCLES),
                )
                channels[n], block = _calibrated(sequences, channels, block, surprises[:, n])
            blocks.append(block)

        correlation = _correlation(surprises)
        wishes = [overrides.wanted(n, rules.SHARED_MODES) for n in range(len(channels))]
        may_share = np.array(
            [x.varies if wishes[n] is None else wishes[n] for n, x in enumerate(channels)]
        )
        ties = np.where(np.outer(may_share, may_share), correlation, np.eye(len(channels)))
        is_panel = reads_age(grid)
        level_is_read = [
            channel.pooled
            and overrides.channel(n, reads_level, grid.y[:, n], _VALUES_TO_READ_LEVEL, is_panel)
            for n, channel in enumerate(channels)
        ]
        return cls(
            channels=tuple(channels),
            blocks=tuple(identification.joined(sequences, channels, scales, blocks, ties)),
            loadings=_loadings(correlation),
            laws=laws,
            reads_level=np.array(level_is_read),
            reads_age=overrides.flag(reads_age, grid),
            span=history.encoder.span,
            n_past_covariates=history.past_covariates.shape[1],
        )

    @property
    def varies(self) -> ndarray:
        """Whether each channel was anything but a constant or a line."""
        return np.array([x.varies for x in self.channels])

    @property
    def places(self) -> list[tuple[Block, int]]:
        """Each channel's block, and its place there."""
        found = {c: (block, n) for block in self.blocks for n, c in enumerate(block.channels)}
        return [found[c] for c in range(len(self.channels))]

    @property
    def periods(self) -> list[tuple[float, ...]]:
        """Each channel's seasonal periods, in native steps."""
        return [block.harmonics[n].periods for block, n in self.places]

    def choices(self, labels: Sequence[Hashable]) -> Choices:
        """What the rules chose, for channels of those `labels`."""
        marks: dict[Rule, Iterable[object]] = {
            reads_level: self.reads_level,
            rules.pooled_level: [channel.pooled for channel in self.channels],
            rules.CYCLES: [block.cycles[n] for block, n in self.places],
            rules.SHARED_MODES: [len(block.channels) > 1 for block, _ in self.places],
        }
        chosen = {rule: list(compress(labels, marked)) for rule, marked in marks.items()}
        return {reads_age: self.reads_age, **chosen}

    def sources(self) -> tuple[ndarray, ndarray]:
        """The (channels, filters, sources) variances of the noise, and `variances`' rates."""
        values = np.exp([block.bank()[:, n] for block, n in self.places])
        noise, rates = np.zeros((2, *values.shape[:2], len(Source)))
        for source in set(Source) - {Source.SEASON}:
            noise[..., source] = values[..., Setting[source.name]]
            name = f"{source.name}_RATE"
            if name in Setting.__members__:
                rates[..., source] = values[..., Setting[name]]
        noise[..., Source.TREND] = trend_noise(values)
        noise[..., Source.SEASON] = values[..., Setting.SEASON_CHANGE]
        noise[[not x for x in self.periods], :, Source.SEASON] = 0
        noise[[not block.cycles[n] for block, n in self.places], :, Source.CYCLE] = 0
        return noise, np.column_stack([rates[:, 0], lag_rate(values[:, 0])])


def _scales(grid: Grid, number: int, channel: ChannelPrior) -> ndarray:
    """Each series' rough scale in the channel's units, drawn towards the panel's."""
    x = grid.y[:, number]
    own, moves = rough_scales(grid, number, x)
    seen = ~np.isnan(x)
    usual = channel.prior_scales(grid.series_means(grid.series[seen], np.abs(x[seen])))
    trust = moves / (moves + min(channel.scale_weight, 2))
    return np.where(moves > 0, own / channel.unit, 1) ** trust * usual ** (1 - trust)


def _season(
    grid: Grid, number: int, x: ndarray, X: ndarray, periods: Sequence[float] | None
) -> Harmonics:
    """The seasonal harmonics of `x`, or failing that of what a regression on `X` leaves."""
    found = find_harmonics(grid, x, periods, keep_weak=True)
    if X.shape[1] and not found.periods:
        steps = grid.increments[number]
        slopes = np.linalg.lstsq(steps.of(X), steps.of(x), rcond=1e-6)[0]
        found = find_harmonics(grid, x - X @ slopes, periods, keep_weak=True)
    return found if len(found.frequencies) else identification.NO_SEASON


def _calibrated(
    sequences: Sequences, channels: list[ChannelPrior], block: Block, surprises: ndarray
) -> tuple[ChannelPrior, Block]:
    """Measure the usual size of the innovations, and write them standardised into `surprises`."""
    seen = sequences.observations(block.channels)
    channel = channels[block.channels[0]]
    firsts = first_scales(channels, block, len(sequences))
    system = block.system(block.settings[None])
    run = run_filter(system, sequences.times, sequences.inputs, seen, firsts)
    later = ~np.isnan(run.sizes[0])
    series = sequences.series_of(seen.rows)
    if not later.any():
        return channel, block
    magnitudes = np.bincount(series, np.abs(sequences.values[seen.rows, block.channels[0]]))
    expected = channel.prior_scales(magnitudes / np.bincount(series).clip(min=1))
    series = series[later]
    sizes = run.sizes[0, later]
    own = np.sqrt(np.bincount(series, sizes**2) / np.bincount(series).clip(min=1)) + 1e-300
    moves = np.bincount(series, seen.moved[later])
    signed = np.sign(run.innovations[0, later]) * sizes / own[series]
    surprises[seen.rows[later]] = signed.clip(-3, 3) * (moves[series] > 0)
    enough = np.flatnonzero(moves >= min(MOVES_FOR_A_SCALE, moves.max()))
    channel = replace(channel, usual=max(float(np.median(own[enough] / expected[enough])), 1e-9))
    # Without noise, the likelihood leaves the drift's prior free. The size of the steps does not.
    settings = block.settings.copy()
    most = 2 * np.log(_MOST_DRIFT / channel.usual)
    settings[0, Setting.DRIFT] = min(settings[0, Setting.DRIFT], most)
    return channel, identification.with_vague_level(replace(block, settings=settings), channel)


def _correlation(surprises: ndarray) -> ndarray:
    """The correlation of the channels' surprises. What chance could give is set to 0."""
    seen = (surprises != 0).astype(surprises.dtype)
    squares = np.square(surprises).T @ seen
    counts = seen.T @ seen
    correlation = surprises.T @ surprises / np.sqrt(squares * squares.T + 1e-30)
    clear = correlation**2 * counts > _CLEAR_CORRELATION**2
    return np.where(np.eye(len(counts), dtype=bool), 1.0, correlation * clear)


def _loadings(correlation: ndarray) -> ndarray:
    """Probabilistic PCA, which is exact for up to one channel more than `_MOST_FACTORS`."""
    values, vectors = np.linalg.eigh(correlation)
    rest = max(len(values) - _MOST_FACTORS, 1)
    strengths = values[rest:] - max(values[:rest].mean(), 0)
    loadings = (vectors[:, rest:] * np.sqrt(strengths.clip(min=0))).T[strengths > 1e-6]
    return loadings / np.maximum(np.linalg.norm(loadings, axis=0), 1)
