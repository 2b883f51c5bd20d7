"""Origins with the values that follow them, for training and for scoring."""

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._data.limits import chunk_bytes
from sk_nrsde._forecasting.encoding.support import Law
from sk_nrsde._forecasting.structural import responses
from sk_nrsde._forecasting.structural.blocks import BANK, Block
from sk_nrsde._forecasting.structural.correction import Origins
from sk_nrsde._forecasting.structural.origin_features import MEMORY_UNITS, Pass
from sk_nrsde._forecasting.structural.origins import OriginDescriber, bytes_an_origin
from sk_nrsde._forecasting.structural.predictive_law import FutureValues, OriginBatch
from sk_nrsde._forecasting.structural.sequences import Sequences, ranges
from sk_nrsde._forecasting.structural.structure import Structure
from sk_nrsde._kernels.cpu import chains
from sk_nrsde.nn import RenewalGate

_ROWS_AN_ORIGIN = 4
_TARGETS_AN_ORIGIN = 96
_MOST_HORIZONS = 8
_LEAST_BATCHES = 8
_BYTES_A_TARGET = 4 * (2 * BANK + 7)


def future_values(
    describer: OriginDescriber, origins: ndarray, rows: ndarray, chained: ndarray
) -> FutureValues:
    """Run `describer`, and predict the values in `rows` from the rising `origins`.

    Where `chained`, a row is the next after its origin, and each of its values is also given those
    before it in its block.
    """
    parts = [
        _of_block(describer, block, origins, rows, chained) for block in describer.structure.blocks
    ]
    columns = [np.concatenate(x) for x in zip(*parts, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    return FutureValues._make(torch.from_numpy(x[order]) for x in columns)


def _of_block(
    describer: OriginDescriber, block: Block, origins: ndarray, rows: ndarray, chained: ndarray
) -> list[ndarray]:
    """The fields of `FutureValues`, for the channels of one block."""
    structure = describer.structure
    sequences = describer.sequences
    seen = ~np.isnan(sequences.values[:, block.channels][rows])
    pairs, places = np.nonzero(seen & structure.varies[list(block.channels)])
    origins = origins[pairs]
    rows = rows[pairs]
    channels = np.array(block.channels)[places]

    filtered = describer.run(block, origins, rows, places)
    values = sequences.standardized(rows, channels)
    ahead = sequences.times[rows] - sequences.times[describer.rows[origins]]
    means, variances = filtered.run.predictions.T  # both (values, filters)
    noise, rates = map(torch.from_numpy, structure.sources())

    # A chained value that is not the first of its row is predicted as the filter itself did.
    later = np.flatnonzero(chained[pairs] & (seen.argmax(axis=1)[pairs] < places))
    innovations, spread = _of_observations(filtered, rows[later], places[later])
    means[later] = values[later, None] - innovations
    variances[later] = spread - noise[channels[later], :, responses.Source.ERROR].numpy()
    ahead[later] = 0

    # An error of the mean is judged by the first filter's deviation, or the likelier ones' if less.
    added = responses.variances(rates[channels], torch.from_numpy(ahead))
    totals = variances + (noise[channels] @ added[..., None])[..., 0].numpy()
    described = describer.origins()
    weights = (described.evidence[origins, channels, :, 0] / 2).softmax(1)
    weights = weights * described.log_variances[origins, channels].exp()
    tolerances = np.sqrt(np.minimum(totals[:, 0], (weights.numpy() * totals).sum(1)))
    scale = describer.scales[origins, channels]
    pooled = np.array([structure.channels[n].pooled for n in block.channels])[places]
    usual = np.array([structure.channels[n].usual for n in block.channels])[places]
    # Halfway between the series' own scale and the panel's, in which errors are usually summed.
    tolerances *= np.sqrt(np.where(pooled, usual / scale, 1))

    raw = np.zeros((len(rows), 0))
    if structure.laws.any():
        unit = sequences.units[channels]
        y = sequences.values[rows, channels]
        raw = np.column_stack([y + unit * (means[:, 0] - values), unit * scale, y])
        # The head reads every target, and must stay finite on the reals that it ignores.
        raw[structure.laws[channels] == Law.REAL] = 1
        raw = np.hstack([raw, sequences.inputs[rows, 2:]])

    reals = [
        ahead.clip(-1e6, 1e9),
        ((values - means[:, 0]) / scale).clip(-1e6, 1e9),
        ((means - means[:, :1]) / scale[:, None]).clip(-1e6, 1e9),
        variances.clip(min=0),
        tolerances,
        raw,
    ]
    usable = pooled | (describer.counts[origins, channels] > 0)
    return [origins[usable], channels[usable], *(x[usable].astype(np.float32) for x in reals)]


def _of_observations(filtered: Pass, rows: ndarray, places: ndarray) -> tuple[ndarray, ndarray]:
    """The (values, filters) innovations of those values, and their variances."""
    size = len(filtered.block.channels)
    seen = filtered.observations
    index = np.searchsorted(seen.rows * size + seen.channels, rows * size + places)
    return filtered.run.innovations[:, index].T, filtered.run.variances[:, index].T


class OriginSampler:
    """Hands out examples from random origins, which it filters many at a time.

    Parameters
    ----------
    stretches : (2, stretches)
        The first and last row of each. A stretch's series is read from its start.
    window
        The most rows between an origin and a target. Each doubling of them gets as many targets.
    batch
        The origins that are taken at a time.
    gate, units
        NRSDE, and the network's units on which it acts beside those of the memory.
    """

    def __init__(
        self,
        structure: Structure,
        sequences: Sequences,
        stretches: ndarray,
        window: int,
        batch: int,
        rng: np.random.Generator,
        gate: RenewalGate | None = None,
        units: int = 0,
    ) -> None:
        self._structure = structure
        self._sequences = sequences
        self._stretches = stretches
        self._window = window
        self._rng = rng
        self._gate = gate
        self._units = units
        in_a_row = np.mean(~np.isnan(sequences.values)) * len(structure.channels)
        self._horizons = int(np.clip(_TARGETS_AN_ORIGIN / in_a_row, 2, _MOST_HORIZONS))
        each = bytes_an_origin(structure) + _BYTES_A_TARGET * in_a_row * self._horizons
        wanted = max(np.diff(stretches, axis=0).sum(), _LEAST_BATCHES * batch)
        self.size = int(max(min(wanted, chunk_bytes() / 2 / each), batch))
        # Filters of many states cost far more than an update does.
        self._uses = 2 + max(x.bounds[-1] for x in structure.blocks) ** 2 // 1000
        self._waiting = np.zeros(0, dtype=np.int64)
        self._filling: OriginBatch | None = None

    def fresh(self, count: int) -> OriginBatch:
        """OriginBatch from `count` origins that have not been taken lately."""
        if len(self._waiting) < count:
            self.refill()
        chosen, self._waiting = np.split(self._waiting, [count])
        return self.at(chosen)

    def at(self, positions: ndarray) -> OriginBatch:
        """The batch of the origins at `positions` among those that are filtered already."""
        assert self._filling is not None
        first = self._bounds[positions]
        end = self._bounds[positions + 1]
        origins = torch.from_numpy(positions)
        index = torch.from_numpy(ranges(first, end))
        targets = FutureValues._make(x.index_select(0, index) for x in self._filling.targets)
        numbers = torch.from_numpy(np.repeat(np.arange(len(positions)), end - first))
        return OriginBatch(
            Origins._make(x.index_select(0, origins) for x in self._filling.origins),
            targets._replace(origins=numbers),
        )

    def refill(self) -> None:
        """Draw `size` new origins, from as many stretches as have a few rows for each."""
        self._filling = None  # Freed before the next is made.
        sequences, candidates = self._draw_stretches()
        rows = np.sort(np.resize(self._rng.permutation(candidates), self.size))
        ahead = self._draw_horizons(sequences, rows)
        gate = self._draw_gate(sequences)
        chained = (ahead == 1) & (self._rng.random(ahead.shape) < 0.5)

        memory_gate = None if gate is None else gate[:, :MEMORY_UNITS]
        describer = OriginDescriber(self._structure, sequences, rows, memory_gate)
        origins = np.arange(self.size).repeat(self._horizons)
        targets = future_values(
            describer, origins, (rows[:, None] + ahead).ravel(), chained.ravel()
        )
        described = describer.origins()
        if gate is not None:
            on = gate[rows, MEMORY_UNITS:]
            described = described._replace(gate=torch.from_numpy(on / max(on.mean(), 0.01)))

        self._filling = OriginBatch(described, targets)
        self._bounds = np.searchsorted(targets.origins.numpy(), np.arange(self.size + 1))
        self._waiting = np.concatenate(
            [self._rng.permutation(self.size) for _ in range(self._uses)]
        )

    def _draw_stretches(self) -> tuple[Sequences, ndarray]:
        """Draw parts of the stretches, with some rows before each, and their possible origins."""
        most = _ROWS_AN_ORIGIN * self.size
        first, last = self._rng.permutation(self._stretches, axis=1)
        begin = self._sequences.bounds[self._sequences.series_of(first)]
        first = first + self._rng.integers(np.maximum(last - first - most, 0) + 1)
        last = np.minimum(last, first + most)
        begin = np.maximum(begin, first - most // 4)
        taken = slice(np.searchsorted((last - first).cumsum(), most) + 1)
        sequences = self._sequences.spans(begin[taken], last[taken] + 1)
        ends = sequences.bounds[1:] - 1
        return sequences, ranges(ends - (last - first)[taken], ends)

    def _draw_horizons(self, sequences: Sequences, rows: ndarray) -> ndarray:
        """The (origins, horizons) rows ahead, stratified on a logarithmic scale."""
        ends = sequences.bounds[sequences.series_of(rows) + 1] - 1
        room = np.minimum(ends - rows, self._window)[:, None]
        strata = np.arange(self._horizons) + self._rng.random((self.size, self._horizons))
        return ((room + 1) ** (strata / self._horizons)).astype(np.int64).clip(1, room)

    def _draw_gate(self, sequences: Sequences) -> ndarray | None:
        """The (rows, units) gate, which is on where a series begins."""
        if self._gate is None:
            return None
        dt = np.diff(sequences.times, append=0).clip(min=0)[:, None]
        turn_off, stay_off = (x.numpy() for x in self._gate._transitions(torch.from_numpy(dt)))
        turn_off[sequences.bounds[1:] - 1] = stay_off[sequences.bounds[1:] - 1] = 0
        draws = self._rng.random((len(dt), 1, MEMORY_UNITS + self._units), dtype=np.float32)
        return chains.markov_chain(draws, turn_off, stay_off)[:, 0]
