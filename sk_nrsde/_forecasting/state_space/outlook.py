"""The law of some series' futures: a centre, and how each kind of draw moves a path from it."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._forecasting.state_space.heads import count_laws, leading_effects
from sk_nrsde._forecasting.state_space.origins import OriginDescriber
from sk_nrsde._preprocessing.history.series_scales import ROUNDING
from sk_nrsde._preprocessing.history.state_space.blocks import Block
from sk_nrsde._preprocessing.history.state_space.sequences import Sequences
from sk_nrsde._preprocessing.history.state_space.structure import Structure
from sk_nrsde.nn._generative.state_space.network import Corrected, Correction, Origins
from sk_nrsde.nn._generative.state_space.predictive_law import StateSpaceModel
from sk_nrsde.nn._generative.state_space.responses import arrived, passing, variances

_ROOM = np.log(3)
# Older values have no weight left, and a forecast's cost does not grow with them.
_VALUES_READ, _CYCLES_READ = 3000, 10


class Belief(NamedTuple):
    """What is known at some origins, each of which counts as a series. Sizes are in its scales."""

    law: Corrected
    scales: ndarray  # (series, channels), in the channels' units
    log_variances: ndarray  # (series, channels, filters)
    means: list[ndarray]  # for each block, (series, states), in the channels' units
    covariances: list[ndarray]  # (series, states, states), in the series' scales
    origins: Origins


class Outlook(NamedTuple):
    """Each begins with (series, channels), but for `ahead`. Sizes are after any logarithm."""

    ahead: ndarray  # (series, points), in native steps
    centers: ndarray  # (points,)
    scales: ndarray  # of the next three
    starts: ndarray  # (points, states): the effect of a normal draw for each state of the block
    offsets: ndarray  # (points,)
    noise: ndarray  # (sources,), as deviations
    bursts: ndarray  # (points,): a factor on that noise
    tails: ndarray
    tops: ndarray  # (points,): above which a logarithm's effect is damped
    lowest: ndarray  # in the data's units, like the next
    exact: ndarray  # (points,), or NaN
    factors: ndarray  # (points,): on all of a path's moves
    deviations: ndarray  # (points,), of those moves
    counts: ndarray  # (points, 4): the `Counts`; it has no columns if all channels are real

    def take(self, series: ndarray | slice) -> "Outlook":
        """That of some series."""
        return Outlook._make(x[series] for x in self)


def believe(
    structure: Structure, correction: Correction, sequences: Sequences, rows: ndarray
) -> Belief:
    """Filter the series up to the rising `rows`, and mix the filters as the network says."""
    longest = max((x for periods in structure.periods for x in periods), default=0)
    describer = OriginDescriber(structure, sequences, rows)
    # The values that are read must reach back as far from the earliest origin of a series.
    last = np.append(-1, np.flatnonzero(~np.isnan(sequences.y).all(axis=1)))
    after = np.diff(
        np.searchsorted(last, [rows + 1, sequences.bounds[describer.series + 1]]), axis=0
    )
    most = max(_VALUES_READ, int(_CYCLES_READ * longest)) + int(after.max())
    runs = [(x.run.means, x.run.covariances) for x in describer.passes(covariances=True, most=most)]
    origins = describer.origins()
    law = Corrected._make(
        x.cpu() for x in correction(Origins._make(x.to(correction.rates) for x in origins))
    )
    means, covariances = [], []
    for block, (each, spreads) in zip(structure.blocks, runs, strict=True):
        owners = np.array(block.channels)[block.owners]
        weights, gains = (x.numpy()[:, owners].transpose(2, 0, 1) for x in law[:2])
        means.append((weights * each).sum(0))
        apart = (each - means[-1]) / describer.scales[:, owners]
        apart *= np.sqrt(weights * law.spread_gain.numpy()[:, owners])
        within = np.einsum("fsi,fsij,fsj->sij", gains**0.5, spreads, gains**0.5)
        covariances.append(within + np.einsum("fsi,fsj->sij", apart, apart))
    return Belief(law, describer.scales, origins.log_variances.numpy(), means, covariances, origins)


def with_hindsight(structure: Structure, early: Belief, late: Belief) -> Belief:
    """`early`, with the drift, seasons and coefficients that `late` has learned of its series."""
    borrows = [x.pooled and not x.holds_counts for x in structure.channels]
    scales = np.where(borrows, early.scales, late.scales)
    means, covariances = [], []
    for n, block in enumerate(structure.blocks):
        lasting, before = np.flatnonzero(block.lasting), early.covariances[n]
        owners = np.array(block.channels)[block.owners]
        own, known = scales[:, owners], np.ix_(np.arange(len(before)), lasting, lasting)
        ratio = (late.scales / scales)[:, owners[lasting]]
        after = late.covariances[n][known] * ratio[:, None] * ratio[..., None]
        size = np.sqrt(before[known].diagonal(0, 1, 2))[:, None]
        gain = before[..., lasting] / size @ np.linalg.pinv(before[known] / size / size.mT) / size
        news = ((late.means[n] - early.means[n]) / own)[:, lasting, None]
        means.append(early.means[n] + own * (gain @ news)[..., 0])
        covariances.append(before + gain @ (after - before[known]) @ gain.mT)
    return early._replace(scales=scales, means=means, covariances=covariances)


def look_ahead(
    structure: Structure,
    model: StateSpaceModel,
    belief: Belief,
    sequences: Sequences,
    now: ndarray,
    rows: ndarray,
) -> Outlook:
    """From the `belief` at the rows `now` (series,), to the `rows` (series, points)."""
    law, ahead = belief.law, sequences.times[rows] - sequences.times[now, None]
    shares = arrived(torch.from_numpy(ahead))
    shifts, offsets = (
        torch.einsum("scm,spm->scp", x, shares).numpy() for x in (law.shifts, law.offsets)
    )
    centers = shifts * belief.scales[..., None]
    starts = np.zeros((*shifts.shape, max(x.bounds[-1] for x in structure.blocks)), np.float32)
    for block, mean, covariance in zip(
        structure.blocks, belief.means, belief.covariances, strict=True
    ):
        basis, root = _basis(block, sequences, rows, ahead), _square_root(covariance)
        for place, channel in enumerate(block.channels):
            own = slice(*block.bounds[place : place + 2])
            centers[:, channel] += (basis[..., own] * mean[:, None, own]).sum(2)
            starts[:, channel, :, : root.shape[2]] = basis[..., own] @ root[:, own]
    bursts = (law.burst[..., None] * passing(torch.from_numpy(ahead))[:, None] / 2).exp().numpy()
    each = variances(model.correction.rates.cpu()[:, None], torch.from_numpy(ahead)[:, None])
    added = torch.einsum("scpk,sck->scp", each, law.noise).numpy()
    deviations = np.sqrt(np.square(starts).sum(3) + offsets**2 + added * bursts**2 + 1e-12)
    led, factors = leading_effects(model, belief.origins, ahead)
    centers += led * deviations * belief.scales[..., None]
    centers = sequences.centers[:, None] + sequences.units[:, None] * centers
    scales, series = belief.scales * sequences.units, sequences.series_of(now)
    moments = centers, np.square(scales[..., None] * factors * deviations)
    counts = count_laws(model, belief.origins, moments, ahead, sequences.inputs[rows, 2:])
    # A trend stops at zero. If it went on, every path would be cut off, and no doubt be left.
    lowest = lowest_values(structure, sequences)[series]
    floor = np.where(lowest == 0, structure.warp.forward(np.zeros(lowest.shape)), -np.inf)
    centers = np.maximum(centers, floor[..., None])
    return Outlook(
        ahead,
        centers,
        scales,
        starts,
        offsets,
        law.noise.sqrt().numpy(),
        bursts,
        law.tail.numpy(),
        _tops(structure, sequences, series, centers),
        lowest,
        exact_values(structure, sequences)[rows].swapaxes(1, 2),
        factors,
        deviations,
        counts,
    )


def _basis(block: Block, sequences: Sequences, rows: ndarray, ahead: ndarray) -> ndarray:
    """What each state at the origin adds to its channel in `rows`, as (series, points, states)."""
    system = block.system(block.settings[None])
    turns = sequences.times[rows][..., None] * system.frequencies[0]
    waves = np.cos(2 * np.pi * (turns % 1) + system.phases)
    return (
        sequences.inputs[rows][..., system.columns]
        * waves
        * np.exp(-ahead[..., None] * system.rates[0])
    )


def _square_root(covariance: ndarray) -> ndarray:
    """Through the correlation, since the variances may lie many orders of magnitude apart."""
    sizes = np.sqrt(covariance.diagonal(0, 1, 2).clip(min=1e-100))[..., None]
    values, vectors = np.linalg.eigh((covariance / sizes / sizes.mT).clip(-1, 1))
    return sizes * (vectors * np.sqrt(values.clip(min=0))[:, None]) @ vectors.mT


def _tops(structure: Structure, sequences: Sequences, series: ndarray, centers: ndarray) -> ndarray:
    """The exponential of a heavy tail has no mean. So, well above the past, it rises only slowly.

    A series that has grown for long may grow as much again before that.
    """
    starts, channels = sequences.bounds[:-1], structure.channels
    high, low = (x.reduceat(sequences.warped, starts) for x in (np.fmax, np.fmin))
    counts = np.add.reduceat(~np.isnan(sequences.warped), starts, dtype=np.int64)
    growth = np.nan_to_num(high - low) * counts / (counts + 20)
    of_panel = sequences.centers + sequences.units * [x.extent[1] for x in channels]
    # The panel's range counts for as long as a series has shown little of its own.
    borrowed = (of_panel - high).clip(min=0) * [x.pooled for x in channels] * 2 / (2 + counts)
    high, growth = np.where(np.isnan(high), of_panel, high + borrowed)[series], growth[series]
    tops = high[..., None] + (centers - high[..., None]).clip(0, growth[..., None]) + _ROOM
    return np.where(structure.warp.logged[:, None], tops, np.inf)


def lowest_values(structure: Structure, sequences: Sequences) -> ndarray:
    """(series, channels): 0 where no value has been negative, here or in training."""
    is_negative = np.logical_or.reduceat(sequences.y < 0, sequences.bounds[:-1])
    return np.where(structure.warp.not_negative & ~is_negative, 0, -np.inf)


def exact_values(structure: Structure, sequences: Sequences) -> ndarray:
    """The (rows, channels) line, where a series keeps to the one that training kept to, or NaN."""
    lines = np.full(sequences.y.shape, np.nan)
    starts, series = sequences.bounds[:-1], sequences.series_of(np.arange(len(lines)))
    for n in np.flatnonzero(~structure.varies):
        trend = structure.channels[n].slope * sequences.inputs[:, 1]
        warped, logged = sequences.warped[:, n], structure.warp.logged[n]
        high, low = (x.reduceat(warped - trend, starts) for x in (np.fmax, np.fmin))
        is_exact = high - low <= 100 * ROUNDING * np.fmax.reduceat(np.abs(warped), starts)
        line = np.where(is_exact, high, np.nan)[series] + trend
        lines[:, n] = np.exp(line.clip(max=200)) - structure.warp.shift[n] if logged else line
    return lines
