"""What the network reads of one channel at a forecast origin, from the filters' past surprises.

A surprise is a Kalman filter's innovation: the error of its forecast of the next value.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from sk_nrsde._forecasting.structural.blocks import BANK, FIRST_WAVE, Block, State
from sk_nrsde._forecasting.structural.channel_priors import ChannelPrior
from sk_nrsde._forecasting.structural.sequences import Sequences
from sk_nrsde._forecasting.structural.structure import Structure
from sk_nrsde._kernels.cpu.fading import fading_means
from sk_nrsde._kernels.cpu.kalman import MOVES_FOR_A_SCALE, Filtered, Observations, System

# The share of its weight that a fading mean keeps with each new value.
_LONG = 0.998
_RECENT = 0.95
_LATEST = 0.75
_OF_VALUES = (0, 0.6, 0.9, _LONG)
_OF_SURPRISES = (0, 0.7, 0.94)
_OF_SIZES = (0, 0.85, 0.97)
MEMORY_UNITS = len(_OF_VALUES + _OF_SURPRISES + _OF_SIZES)  # the means on which NRSDE acts
_OWN_FEATURES = 30 + 2 * (BANK - 1)  # the columns of `Features` before the regressors
_LEAST_SCALE = 1e-9  # as a share of the panel's


class Features(NamedTuple):
    """The network's inputs, in its order. Each has a row for each origin, and is about 1 in size.

    The other channels read the first five too.
    """

    levels: ndarray  # (4,): the state's, and three means of the values
    last_surprise: ndarray  # faded by its age
    recency: ndarray  # of the last value
    has_values: ndarray
    log_count: ndarray  # of the values so far
    surprises: ndarray  # (3,): their fading means
    surprise_sizes: ndarray  # (3,): the fading means of their size
    deviations: ndarray  # (4,): of the values' fading means from the state
    volatility: ndarray  # (3,): the recent, latest and panel's variance, over the long-run one
    components: ndarray  # (4,): the slope, the drift, and the fast and slow modes
    uncertainty: ndarray  # of the next value
    stillness: ndarray  # the share of the values that equal the one before
    scale_error: ndarray  # the relative error of a scale from so few values
    age: ndarray  # (2,): the time since the series began, if it is read
    filter_fits: ndarray  # (filters - 1,): each one's mean log-likelihood, less the first's
    filter_signals: ndarray  # (filters - 1,): each one's level, less the first's
    regressors: ndarray
    past_covariates: ndarray


class Pass(NamedTuple):
    """One block's filters, run over some series."""

    block: Block
    observations: Observations
    run: Filtered


class ChannelDescription(NamedTuple):
    """One channel's part of `Origins`, with its series' scale and count of values so far."""

    features: ndarray
    evidence: ndarray
    log_variances: ndarray
    volatility: ndarray
    deviations: ndarray
    uncertainty: ndarray
    doubt: ndarray
    scale: ndarray
    n_values: ndarray


class _Past(NamedTuple):
    """A channel's observations, and the part of them that each origin has seen."""

    places: ndarray  # (observations,), among those of the block
    rows: ndarray  # (observations,)
    begins: ndarray  # (origins,)
    ends: ndarray

    def means(self, values: ndarray, *kept: float) -> tuple[ndarray, ndarray]:
        """The (origins, kept, columns) means of `values`, and their (origins, kept) weights."""
        table = np.tile(values, len(kept))
        shares = np.repeat(kept, values.shape[1])
        means, weights = fading_means(table, shares, self.begins, self.ends)
        shape = len(self.ends), len(kept), -1
        return means.reshape(shape), weights.reshape(shape)[..., 0]


class _Scales(NamedTuple):
    """How large a series' surprises are, and how well each filter has foreseen them."""

    squares: ndarray  # (origins, filters): the squared scale that each has found
    lately: ndarray  # (origins, 2): the recent and the latest squared scale, over the long-run one
    volatility: ndarray  # (origins, 3): their logarithms, and that of the panel's
    fits: ndarray  # (origins, 2, filters): mean log-likelihoods, in the long run and lately
    weights: ndarray  # (origins, 3): the values in the long-run, recent and latest means
    moving: ndarray  # (origins,): the share of the values that differ from the one before


def n_features(structure: Structure) -> int:
    """The number of features of one channel at a forecast origin."""
    return _OWN_FEATURES + structure.blocks[0].regressors + structure.n_past_covariates


def describe_channel(
    structure: Structure,
    sequences: Sequences,
    origins: ndarray,
    filtered: Pass,
    system: System,
    place: int,
    gate: ndarray | None,
) -> ChannelDescription:
    """Describe the channel at `place` in a block, at the rows `origins`."""
    block, observations, run = filtered
    number = block.channels[place]
    channel = structure.channels[number]
    places = np.flatnonzero(observations.channels == place)
    rows = observations.rows[places]
    past = _Past(
        places,
        rows,
        begins=np.searchsorted(rows, sequences.bounds[sequences.series_of(origins)]),
        ends=np.searchsorted(rows, origins, side="right"),
    )
    count = past.ends - past.begins
    scales = _scales(filtered, past, np.abs(sequences.values[rows, number]), channel)
    scale = np.sqrt(scales.squares[:, :1])
    n = scales.weights[:, :1]

    memory, held = _memory(filtered, past, gate)
    cuts = np.cumsum([len(_OF_VALUES), len(_OF_SURPRISES)])
    values, surprises, sizes = np.split(memory, cuts, axis=1)
    values_held, _, sizes_held = np.split(held > 0, cuts, axis=1)

    # A signal is the state's value without its cycle, seasons and regression.
    first = block.bounds[place]
    states = run.means[:, :, first : first + FIRST_WAVE]
    elapsed = sequences.inputs[origins, 1]
    signals = states[..., : State.DRIFT].sum(2) + states[..., State.DRIFT] * elapsed
    signal = signals[0]
    values = np.where(values_held, values, signal[:, None])
    reads_level = structure.reads_level[number]
    to_center = -signal.clip(*channel.extent) * reads_level
    deviations = np.column_stack([values - signal[:, None], to_center]) / scale
    levels = np.column_stack([signal, values[:, [0, 2, 3]]]).clip(*channel.extent) / channel.spread

    state = states[0]
    slope = -system.rates[0, first + State.TREND] * state[:, State.TREND]
    components = [
        10 * slope,
        10 * state[:, State.DRIFT],
        state[:, State.FAST],
        state[:, State.SLOW],
    ]
    since = sequences.times[origins] - np.append(sequences.times[rows], 0)[past.ends - 1]
    recency = np.where(count > 0, np.exp(-np.maximum(since, 0) / 8), 0)
    age = np.zeros((len(origins), 2))
    if structure.reads_age:
        elapsed = elapsed.clip(0, structure.span)
        age = np.column_stack([2 * elapsed / structure.span - 1, 4 / (4 + elapsed)])
    uncertainty = run.uncertainties[:, place]

    features = Features(
        levels=2 * np.arcsinh(levels / 2) * reads_level,
        last_surprise=np.arcsinh(surprises[:, :1] / scale) * recency[:, None],
        recency=recency,
        has_values=count > 0,
        log_count=np.log1p(np.minimum(count, 50)) / 3,
        surprises=np.arcsinh(surprises / scale * [1, 2, 4]),
        surprise_sizes=np.log(sizes / scale + 0.2) * sizes_held,
        deviations=np.arcsinh(deviations[:, :-1] / [1, 1, 2, 4]),
        volatility=scales.volatility / 2,
        components=np.arcsinh(np.column_stack(components) / scale),
        uncertainty=np.log(uncertainty + system.errors[0, place]) / 3,
        stillness=1 - scales.moving - (n[:, 0] == 0),
        scale_error=1 / np.sqrt(1 + n),
        age=age,
        filter_fits=np.arcsinh(4 * scales.fits[:, 0, 1:]),
        filter_signals=np.arcsinh((signals[1:] - signal).T / scale),
        regressors=np.arcsinh(sequences.inputs[origins, 2:]),
        past_covariates=np.arcsinh(sequences.past_covariates[origins]),
    )
    evidence = scales.fits * scales.weights[:, :2, None]
    evidence = np.arcsinh((evidence - evidence.max(2, keepdims=True)) / 4) * 4
    bias = np.arcsinh(surprises[:, 1:] * [2, 4] / (scale * np.sqrt(scales.lately[:, :1])))
    return ChannelDescription(
        features=np.column_stack(features).clip(-6, 6) * channel.varies,
        evidence=evidence.swapaxes(1, 2),
        log_variances=np.log(scales.squares / scales.squares[:, :1]).clip(-20, 20),
        volatility=np.column_stack([scales.volatility, bias]),
        deviations=deviations.clip(-1e4, 1e4),
        uncertainty=uncertainty,
        doubt=2 / (n[:, 0] + channel.scale_weight),
        scale=scale[:, 0],
        n_values=count,
    )


def _scales(filtered: Pass, past: _Past, magnitudes: ndarray, channel: ChannelPrior) -> _Scales:
    """Estimate each series' scale from its surprises so far, shrunk towards the panel's."""
    _, observations, run = filtered
    sizes = run.sizes[:, past.places].T
    # A channel's first value is no surprise, and a fading mean skips NaN.
    unless_first = np.where(np.isnan(sizes[:, :1]), np.nan, 1)
    own, weights = past.means(sizes**2, _LONG, _RECENT, _LATEST)
    log_variances = np.log(run.variances[:, past.places].T) * unless_first
    log_variances = past.means(log_variances, _LONG, _RECENT)[0]
    moved = observations.moved[past.places] * unless_first[:, 0]
    moving, magnitude = past.means(np.column_stack([moved, magnitudes]), _LONG)[0][:, 0].T

    magnitude = np.where(past.ends > past.begins, magnitude, channel.magnitudes[1])
    expected = channel.usual * channel.prior_scales(magnitude)[:, None]
    prior = expected**2 * np.exp(log_variances[:, 0, :1] - log_variances[:, 0])
    n = weights[:, :1]
    squares = _shrunk(own[:, 0], n, moving[:, None] * n, prior, channel)
    squares = np.maximum(squares, (_LEAST_SCALE * expected) ** 2)

    # Each is drawn towards the long-run estimate, so that a few calm values do not erase it.
    lately = (own[:, 1:, 0] * weights[:, 1:] / squares[:, :1] + 0.5) / (weights[:, 1:] + 0.5)
    volatility = np.log(np.column_stack([lately, prior[:, 0] / squares[:, 0]])).clip(-8, 8)
    fits = -(np.log(own[:, :2] + 1e-3 * squares[:, None]) + log_variances) / 2
    fits = (fits - fits[..., :1]) * (weights[:, :2, None] > 0)
    return _Scales(squares, lately, volatility, fits, weights, moving)


def _memory(filtered: Pass, past: _Past, gate: ndarray | None) -> tuple[ndarray, ndarray]:
    """The (origins, `MEMORY_UNITS`) means of the values, surprises and sizes, and their weights."""
    _, observations, run = filtered
    sizes = run.sizes[0, past.places]
    surprises = np.sign(run.innovations[0, past.places]) * sizes
    values = observations.values[past.places] - run.offsets[0, past.places]
    table = np.column_stack(
        [values] * len(_OF_VALUES) + [surprises] * len(_OF_SURPRISES) + [sizes] * len(_OF_SIZES)
    )
    if gate is not None:
        table[gate[past.rows] == 0] = np.nan
    kept = np.array(_OF_VALUES + _OF_SURPRISES + _OF_SIZES)
    return fading_means(table, kept, past.begins, past.ends)


def _shrunk(
    squares: ndarray, n: ndarray, moves: ndarray, prior: ndarray, channel: ChannelPrior
) -> ndarray:
    """A series' squared scale, from the mean of its `n` `squares` and from the panel's `prior`."""
    # A series that has shown itself far calmer than the panel owes it nothing more.
    weight = channel.scale_weight
    least = prior * (0.1 if channel.pooled else 0)
    has_scale = moves > MOVES_FOR_A_SCALE - 0.5
    least = np.where(has_scale, np.minimum(least, 1000 * squares), least)
    prior = np.where(has_scale, np.minimum(prior, 25 * squares), prior)
    prior = np.where(moves > 0, prior, prior * np.maximum(0.6**n, 1e-4))
    prior = np.maximum(prior, least)
    # The last factor allows for how little a few values say of a scale.
    return (n * squares + weight * prior) / (n + weight) * (1 + 2 / (n + weight + 1))
