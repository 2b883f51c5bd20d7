"""The state at some origins: the mixture of the bank's Kalman filters that the network chooses."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from sk_nrsde._forecasting.structural.correction import Corrected, Correction, Origins
from sk_nrsde._forecasting.structural.origins import OriginDescriber
from sk_nrsde._forecasting.structural.sequences import Sequences
from sk_nrsde._forecasting.structural.structure import Structure

# Older values have no weight left, so a forecast's cost does not grow with them.
_VALUES_READ = 3000
_CYCLES_READ = 10  # of the longest season, if that is more


class FilteredState(NamedTuple):
    """The normal law of the state at some origins, each of which counts as a series."""

    corrected: Corrected
    scales: ndarray  # (series, channels), in the channels' units
    log_variances: ndarray  # (series, channels, filters)
    means: list[ndarray]  # for each block, (series, states), in the channels' units
    covariances: list[ndarray]  # (series, states, states), in the series' scales
    origins: Origins


def filtered_state(
    structure: Structure, correction: Correction, sequences: Sequences, rows: ndarray
) -> FilteredState:
    """Filter the series up to the rising `rows`, and match the moments of the filters' mixture."""
    describer = OriginDescriber(structure, sequences, rows)
    passes = describer.passes(covariances=True, most=_values_to_read(describer))
    runs = [(x.run.means, x.run.covariances) for x in passes]
    origins = describer.origins()
    on_device = Origins._make(x.to(correction.rates) for x in origins)
    corrected = Corrected._make(x.cpu() for x in correction(on_device))

    means = []
    covariances = []
    for block, (filter_means, filter_covariances) in zip(structure.blocks, runs, strict=True):
        owners = np.array(block.channels)[block.owners]
        # Both are (filters, series, states).
        weights = corrected.weights.numpy()[:, owners].transpose(2, 0, 1)
        gains = corrected.state_gains.numpy()[:, owners].transpose(2, 0, 1)
        mean = (weights * filter_means).sum(0)
        apart = (filter_means - mean) / describer.scales[:, owners]
        apart *= np.sqrt(weights * corrected.spread_gain.numpy()[:, owners])
        within = np.einsum("fsi,fsij,fsj->sij", gains**0.5, filter_covariances, gains**0.5)
        between = np.einsum("fsi,fsj->sij", apart, apart)
        means.append(mean)
        covariances.append(within + between)
    log_variances = origins.log_variances.numpy()
    return FilteredState(corrected, describer.scales, log_variances, means, covariances, origins)


def _values_to_read(describer: OriginDescriber) -> int:
    """The number of a series' last values that reach far enough back from its earliest origin."""
    sequences = describer.sequences
    longest = max((x for periods in describer.structure.periods for x in periods), default=0)
    with_value = np.append(-1, np.flatnonzero(~np.isnan(sequences.values).all(axis=1)))
    at_origin = np.searchsorted(with_value, describer.rows + 1)
    at_end = np.searchsorted(with_value, sequences.bounds[describer.series + 1])
    return max(_VALUES_READ, int(_CYCLES_READ * longest)) + int((at_end - at_origin).max())


def with_hindsight(
    structure: Structure, early: FilteredState, late: FilteredState
) -> FilteredState:
    """Give `early` the drift, seasons and coefficients that `late` has learned of its series.

    Those states never change, so this is one step of the Rauch-Tung-Striebel smoother.
    """
    borrows = [x.pooled and not x.holds_counts for x in structure.channels]
    scales = np.where(borrows, early.scales, late.scales)
    means = []
    covariances = []
    for n, block in enumerate(structure.blocks):
        lasting = np.flatnonzero(block.lasting)
        owners = np.array(block.channels)[block.owners]
        before = early.covariances[n]
        of_lasting = np.ix_(np.arange(len(before)), lasting, lasting)
        ratio = (late.scales / scales)[:, owners[lasting]]
        after = late.covariances[n][of_lasting] * ratio[:, None] * ratio[..., None]

        # Through the correlation, since the variances may lie orders of magnitude apart.
        size = np.sqrt(before[of_lasting].diagonal(0, 1, 2))[:, None]
        inverse = np.linalg.pinv(before[of_lasting] / size / size.mT)
        gain = before[..., lasting] / size @ inverse / size
        units = scales[:, owners]
        news = ((late.means[n] - early.means[n]) / units)[:, lasting, None]
        means.append(early.means[n] + units * (gain @ news)[..., 0])
        covariances.append(before + gain @ (after - before[of_lasting]) @ gain.mT)
    return early._replace(scales=scales, means=means, covariances=covariances)
