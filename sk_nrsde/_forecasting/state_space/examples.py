"""Origins with the values that follow them, for training and for scoring."""

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._data.limits import chunk_bytes
from sk_nrsde._forecasting.state_space.origins import (
    MEMORY_UNITS,
    OriginDescriber,
    Pass,
    bytes_an_origin,
)
from sk_nrsde._kernels.cpu import chains
from sk_nrsde._preprocessing.history.state_space.blocks import BANK
from sk_nrsde._preprocessing.history.state_space.sequences import Sequences, ranges
from sk_nrsde._preprocessing.history.state_space.structure import Structure
from sk_nrsde.nn import RenewalGate
from sk_nrsde.nn._generative.state_space import responses
from sk_nrsde.nn._generative.state_space.count_law import Law
from sk_nrsde.nn._generative.state_space.network import Origins
from sk_nrsde.nn._generative.state_space.predictive_law import Examples, Targets

_ROWS_AN_ORIGIN = 4
_TARGETS_AN_ORIGIN, _MOST_HORIZONS = 96, 8
_LEAST_BATCHES = 8
_BYTES_A_TARGET = 4 * (2 * BANK + 7)


def targets_of(
    describer: OriginDescriber, origins: ndarray, rows: ndarray, chained: ndarray
) -> Targets:
    """Run `describer`, and predict the values in `rows` from the rising `origins`.

    Where `chained`, a row is the next after its origin, and each of its values is also given those
    before it in its block.
    """
    structure, sequences, parts = describer.structure, describer.sequences, []
    noise, rates = map(torch.from_numpy, structure.sources())
    for block in structure.blocks:
        seen = ~np.isnan(sequences.warped[:, block.channels][rows])
        pairs, places = np.nonzero(seen & structure.varies[list(block.channels)])
        own, at, channels = origins[pairs], rows[pairs], np.array(block.channels)[places]
        done = describer.run(block, own, at, places)
        values, ahead = (
            sequences.standardized(at, channels),
            sequences.times[at] - sequences.times[describer.rows[own]],
        )
        means, variances = done.run.predictions.T
        given = np.flatnonzero(chained[pairs] & (seen.argmax(axis=1)[pairs] < places))
        innovations, spread = _of_observations(done, at[given], places[given])
        means[given], ahead[given] = values[given, None] - innovations, 0
        variances[given] = spread - noise[channels[given], :, responses.Source.ERROR].numpy()
        scale = describer.scales[own, channels]
        added = responses.variances(rates[channels], torch.from_numpy(ahead))
        totals = variances + (noise[channels] @ added[..., None])[..., 0].numpy()
        known = describer.origins()
        likely = (known.evidence[own, channels, :, 0] / 2).softmax(1) * known.log_variances[
            own, channels
        ].exp()
        tolerances = np.sqrt(np.minimum(totals[:, 0], (likely.numpy() * totals).sum(1)))
        pooled = np.array([structure.channels[n].pooled for n in block.channels])[places]
        usual = np.array([structure.channels[n].usual for n in block.channels])[places]
        # Halfway between the series' own scale and the panel's, in which errors are usually summed.
        tolerances *= np.sqrt(np.where(pooled, usual / scale, 1))
        reals = ahead, (values - means[:, 0]) / scale, (means - means[:, :1]) / scale[:, None]
        reals = *(x.clip(-1e6, 1e9) for x in reals), variances.clip(min=0), tolerances
        raw = np.zeros((len(at), 0))
        if structure.laws.any():
            unit, y = sequences.units[channels], sequences.y[at, channels]
            raw = np.column_stack([y + unit * (means[:, 0] - values), unit * scale, y])
            # The head reads every target, and must stay finite on the reals that it ignores.
            raw[structure.laws[channels] == Law.REAL] = 1
            raw = np.hstack([raw, sequences.inputs[at, 2:]])
        usable = pooled | (describer.counts[own, channels] > 0)
        parts.append(
            [x[usable] for x in (own, channels, *(x.astype(np.float32) for x in (*reals, raw)))]
        )
    columns = [np.concatenate(x) for x in zip(*parts, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    return Targets._make(torch.from_numpy(x[order]) for x in columns)


def _of_observations(done: Pass, rows: ndarray, places: ndarray) -> tuple[ndarray, ndarray]:
    """The (values, filters) innovations of those values, and their variances."""
    size, seen = len(done.block.channels), done.observations
    index = np.searchsorted(seen.rows * size + seen.channels, rows * size + places)
    return done.run.innovations[:, index].T, done.run.variances[:, index].T


class ExampleSource:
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
        self._structure, self._sequences, self._stretches = structure, sequences, stretches
        self._window, self._rng, self._gate, self._units = window, rng, gate, units
        in_a_row = np.mean(~np.isnan(sequences.warped)) * len(structure.channels)
        self._horizons = int(np.clip(_TARGETS_AN_ORIGIN / in_a_row, 2, _MOST_HORIZONS))
        each = bytes_an_origin(structure) + _BYTES_A_TARGET * in_a_row * self._horizons
        wanted = max(np.diff(stretches, axis=0).sum(), _LEAST_BATCHES * batch)
        self.size = int(max(min(wanted, chunk_bytes() / 2 / each), batch))
        # Filters of many states cost far more than an update does.
        self._uses = 2 + max(x.bounds[-1] for x in structure.blocks) ** 2 // 1000
        self._waiting = np.zeros(0, dtype=np.int64)
        self._filling: Examples | None = None

    def fresh(self, count: int) -> Examples:
        """Examples from `count` origins that have not been taken lately."""
        if len(self._waiting) < count:
            self.refill()
        chosen, self._waiting = np.split(self._waiting, [count])
        return self.at(chosen)

    def at(self, positions: ndarray) -> Examples:
        """Those of the present filling."""
        assert self._filling is not None
        first, end = self._bounds[positions], self._bounds[positions + 1]
        origins, index = torch.from_numpy(positions), torch.from_numpy(ranges(first, end))
        targets = Targets._make(x.index_select(0, index) for x in self._filling.targets)
        numbers = torch.from_numpy(np.repeat(np.arange(len(positions)), end - first))
        return Examples(
            Origins._make(x.index_select(0, origins) for x in self._filling.origins),
            targets._replace(origins=numbers),
        )

    def refill(self) -> None:
        """Draw `size` new origins, from as many stretches as have a few rows for each."""
        rng, most = self._rng, _ROWS_AN_ORIGIN * self.size
        self._filling = None  # Freed before the next is made.
        first, last = rng.permutation(self._stretches, axis=1)
        begin = self._sequences.bounds[self._sequences.series_of(first)]
        first = first + rng.integers(np.maximum(last - first - most, 0) + 1)
        last, begin = np.minimum(last, first + most), np.maximum(begin, first - most // 4)
        taken = slice(np.searchsorted((last - first).cumsum(), most) + 1)
        sequences = self._sequences.spans(begin[taken], last[taken] + 1)
        ends = sequences.bounds[1:] - 1
        candidates = ranges(ends - (last - first)[taken], ends)
        rows = np.sort(np.resize(rng.permutation(candidates), self.size))
        room = np.minimum(ends[sequences.series_of(rows)] - rows, self._window)[:, None]
        shares = (
            np.arange(self._horizons) + rng.random((self.size, self._horizons))
        ) / self._horizons
        ahead = ((room + 1) ** shares).astype(np.int64).clip(1, room)
        gate = self._draw_gate(sequences)
        describer = OriginDescriber(
            self._structure, sequences, rows, None if gate is None else gate[:, :MEMORY_UNITS]
        )
        origins, chained = (
            np.arange(self.size).repeat(self._horizons),
            (ahead == 1) & (rng.random(ahead.shape) < 0.5),
        )
        targets = targets_of(describer, origins, (rows[:, None] + ahead).ravel(), chained.ravel())
        described = describer.origins()
        if gate is not None:
            on = gate[rows, MEMORY_UNITS:]
            described = described._replace(gate=torch.from_numpy(on / max(on.mean(), 0.01)))
        self._filling = Examples(described, targets)
        self._bounds = np.searchsorted(targets.origins.numpy(), np.arange(self.size + 1))
        self._waiting = np.concatenate([rng.permutation(self.size) for _ in range(self._uses)])

    def _draw_gate(self, sequences: Sequences) -> ndarray | None:
        """The (rows, units) gate, which is on where a series begins."""
        if self._gate is None:
            return None
        dt = np.diff(sequences.times, append=0).clip(min=0)[:, None]
        turn_off, stay_off = (x.numpy() for x in self._gate._transitions(torch.from_numpy(dt)))
        turn_off[sequences.bounds[1:] - 1] = stay_off[sequences.bounds[1:] - 1] = 0
        draws = self._rng.random((len(dt), 1, MEMORY_UNITS + self._units), dtype=np.float32)
        return chains.markov_chain(draws, turn_off, stay_off)[:, 0]
