"""All that is measured on the training history before the network is trained."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from sk_nrsde._data.history import History, Points
from sk_nrsde._kernels.cpu.kalman import MOVES_FOR_A_SCALE, run_filter
from sk_nrsde._preprocessing.choices import Overrides
from sk_nrsde._preprocessing.history import rules
from sk_nrsde._preprocessing.history.grid import Grid
from sk_nrsde._preprocessing.history.log_transform import LogTransform
from sk_nrsde._preprocessing.history.periods import Harmonics, find_harmonics, smooth_season
from sk_nrsde._preprocessing.history.regressors import Regressors, exogenous_at
from sk_nrsde._preprocessing.history.state_space import identification
from sk_nrsde._preprocessing.history.state_space.blocks import Block, Setting, lag_rate, trend_noise
from sk_nrsde._preprocessing.history.state_space.channel_priors import Channel, rough_scales
from sk_nrsde._preprocessing.history.state_space.likelihood import first_scales
from sk_nrsde._preprocessing.history.state_space.sequences import Sequences
from sk_nrsde._preprocessing.history.support import Support
from sk_nrsde.nn._generative.state_space.responses import Source

_MOST_FACTORS = 12
_MOST_DRIFT = 10.0  # in usual increments
_VALUES_TO_READ_LEVEL = 1000
_CLEAR_CORRELATION = 3.0  # in standard errors


@dataclass(frozen=True)
class Structure:
    """The units of the data, and the linear SDE that explains them best."""

    step: float  # the typical time between rows, on the clock
    native: float  # the time to which the noise's law belongs
    span: float  # of the longest series, in native steps
    exogenous: Regressors | None
    warp: LogTransform
    channels: tuple[Channel, ...]
    blocks: tuple[Block, ...]
    loadings: ndarray  # (factors, channels), of the surprises on the noise that all share
    reads_age: bool
    reads_level: ndarray  # (channels,), like the next
    laws: ndarray  # of `Law`

    @classmethod
    def fit(
        cls,
        history: History,
        overrides: Overrides,
        *,
        support: Support,
        log_transform: bool | str,
        sp: Sequence[float] | None,
    ) -> "Structure":
        """`sp` holds the seasonal periods in typical steps, or is None to find them."""
        step, native = history.y.step()[0], overrides.number(rules.noise_step, history.y)
        grid = Grid.lay_out(history.y, native, np.inf)
        exogenous = Regressors.fit(history, step)
        X, leads = _exogenous(exogenous, history, grid)
        warp = LogTransform.fit(grid, X, support, log_transform, overrides)
        x = warp.forward(grid.y)
        channels = [Channel.fit(grid, n, y, warp.logged[n], overrides) for n, y in enumerate(x.T)]
        channels = [
            replace(c, holds_counts=bool(x)) for c, x in zip(channels, support.laws, strict=True)
        ]
        sequences = Sequences.of(grid, native, (X, leads), x, channels)
        scales = np.column_stack([_scales(grid, n, x[:, n], c) for n, c in enumerate(channels)])
        periods = None if sp is None else [period * step / native for period in sp]

        blocks, surprises = [], np.zeros(x.shape, dtype=np.float32)
        for n, channel in enumerate(channels):
            block = identification.usual_block(n, channel, X.shape[1])
            if channel.varies:
                scaled = x[:, n] / channel.unit / scales[grid.series, n]
                season = _season(grid, n, scaled, X, periods)
                if support.laws[n] and sp is None and not season.periods:
                    season = smooth_season(grid, scaled)
                tried = overrides.channel(n, rules.cycles, channel.varies)
                cycle = tried if overrides.has(rules.cycles) else None
                block = identification.identify(
                    sequences, channels, scales, block, season, sp is None, cycle
                )
                channels[n], block = _calibrated(sequences, channels, block, surprises[:, n])
            blocks.append(block)
        correlation = _correlation(surprises)
        sharing = [
            overrides.channel(n, rules.shared_modes, c.varies) for n, c in enumerate(channels)
        ]
        ties = np.where(np.outer(sharing, sharing), correlation, np.eye(len(sharing)))
        is_panel = rules.reads_age(grid)
        reads_level = [
            channel.pooled
            and overrides.channel(n, rules.reads_level, x[:, n], _VALUES_TO_READ_LEVEL, is_panel)
            for n, channel in enumerate(channels)
        ]
        return cls(
            step,
            native,
            float(grid.t.max()),
            exogenous,
            warp,
            tuple(channels),
            tuple(identification.joined(sequences, channels, scales, blocks, ties)),
            _loadings(correlation),
            overrides.flag(rules.reads_age, grid),
            np.array(reads_level),
            support.laws,
        )

    @property
    def known(self) -> ndarray:
        """For each channel, whether training had a value of it."""
        return np.array([not np.isnan(x.center) for x in self.channels])

    @property
    def varies(self) -> ndarray:
        """For each channel, whether it was anything but a constant or a line."""
        return np.array([x.varies for x in self.channels])

    @property
    def n_leads(self) -> int:
        """The covariates that are unknown ahead."""
        return int(self.exogenous.is_past.sum()) if self.exogenous else 0

    @property
    def places(self) -> list[tuple[Block, int]]:
        """Each channel's block, and its place there."""
        found = {c: (block, n) for block in self.blocks for n, c in enumerate(block.channels)}
        return [found[c] for c in range(len(self.channels))]

    @property
    def periods(self) -> list[tuple[float, ...]]:
        """Each channel's seasonal periods, in native steps."""
        return [block.harmonics[n].periods for block, n in self.places]

    @property
    def marked_channels(self) -> dict[Callable[..., object], ndarray]:
        """For each rule of this encoder's own, the channels that it chose."""
        return {
            rules.reads_level: self.reads_level,
            rules.pooled_level: np.array([channel.pooled for channel in self.channels]),
            rules.cycles: np.array([block.cycles[n] for block, n in self.places]),
            rules.shared_modes: np.array([len(block.channels) > 1 for block, _ in self.places]),
        }

    def lay_out(self, history: History, wanted: Points | None = None) -> tuple[Grid, Sequences]:
        """The rows of `history`, with further ones at the `wanted` times."""
        table = replace(history.y, values=np.where(self.known, history.y.values, np.nan))
        grid = Grid.lay_out(table, self.native, np.inf, wanted)
        X = _exogenous(self.exogenous, history, grid)
        return grid, Sequences.of(grid, self.native, X, self.warp.forward(grid.y), self.channels)

    def sources(self) -> tuple[ndarray, ndarray]:
        """The (channels, filters, sources) variances of the noise, and `variances`' rates."""
        values = np.exp([block.bank()[:, n] for block, n in self.places])
        noise, rates = np.zeros((2, *values.shape[:2], len(Source)))
        for source in set(Source) - {Source.SEASON}:
            noise[..., source] = values[..., Setting[source.name]]
            if (name := f"{source.name}_RATE") in Setting.__members__:
                rates[..., source] = values[..., Setting[name]]
        noise[..., Source.TREND] = trend_noise(values)
        noise[..., Source.SEASON] = values[..., Setting.SEASON_CHANGE]
        noise[[not x for x in self.periods], :, Source.SEASON] = 0
        noise[[not block.cycles[n] for block, n in self.places], :, Source.CYCLE] = 0
        return noise, np.column_stack([rates[:, 0], lag_rate(values[:, 0])])


def _exogenous(known: Regressors | None, history: History, grid: Grid) -> tuple[ndarray, ndarray]:
    """The columns that are known ahead, and the others."""
    X = exogenous_at(known, history, grid)
    return (X[:, ~known.is_past], X[:, known.is_past]) if known else (X, X)


def _scales(grid: Grid, number: int, x: ndarray, channel: Channel) -> ndarray:
    """Each series' rough scale in the channel's units, drawn towards the panel's."""
    own, moves = rough_scales(grid, number, x)
    seen = ~np.isnan(x)
    usual = channel.prior_scales(grid.series_means(grid.series[seen], np.abs(x[seen])))
    trust = moves / (moves + min(channel.scale_weight, 2))
    return np.where(moves > 0, own / channel.unit, 1) ** trust * usual ** (1 - trust)


def _season(
    grid: Grid, number: int, x: ndarray, X: ndarray, periods: Sequence[float] | None
) -> Harmonics:
    """Those of `x`, where what `X` explains would hide them."""
    found = find_harmonics(grid, x, periods, generous=True)
    if X.shape[1] and not found.periods:
        steps = grid.increments[number]
        slopes = np.linalg.lstsq(steps.of(X), steps.of(x), rcond=1e-6)[0]
        found = find_harmonics(grid, x - X @ slopes, periods, generous=True)
    return found if len(found.frequencies) else identification.NO_SEASON


def _calibrated(
    sequences: Sequences, channels: list[Channel], block: Block, surprises: ndarray
) -> tuple[Channel, Block]:
    """With the usual scale of the filter's innovations, which go standardised into `surprises`."""
    seen, channel = sequences.observations(block.channels), channels[block.channels[0]]
    firsts = first_scales(channels, block, len(sequences))
    system = block.system(block.settings[None])
    run = run_filter(system, sequences.times, sequences.inputs, seen, firsts)
    later, series = ~np.isnan(run.sizes[0]), sequences.series_of(seen.rows)
    if not later.any():
        return channel, block
    magnitudes = np.bincount(series, np.abs(sequences.warped[seen.rows, block.channels[0]]))
    expected = channel.prior_scales(magnitudes / np.bincount(series).clip(min=1))
    series, sizes = series[later], run.sizes[0, later]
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
    """Between the channels, over the rows that have both. What chance could give is 0."""
    seen = (surprises != 0).astype(surprises.dtype)
    squares, counts = np.square(surprises).T @ seen, seen.T @ seen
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
