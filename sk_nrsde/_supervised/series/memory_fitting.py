"""The linear memory of series, with its head fitted to their targets."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._data.stored import Series
from sk_nrsde._linear_memory.bank import UNITS, MemoryBank
from sk_nrsde._linear_memory.linear_memory import LinearMemory, Trial
from sk_nrsde._linear_memory.ridge import RidgeProblem
from sk_nrsde._supervised.series.series_encoder import SeriesEncoder
from sk_nrsde._supervised.tasks import Targets

# The series for a trial. A smaller set cannot spare a tenth, nor would that tell much.
_LEAST_FOR_TRIAL = 2000
_LEAST_FOR_TIMED_TRIAL = 30  # Each of these has many targets.
# With targets per time, the head is fitted on a sample of this size, within a budget of rows.
_LEAST_FOR_HEAD = 2000
_MOST_FOR_HEAD = 12_000
_MOST_ROWS_FOR_HEAD = 3e6


@dataclass(frozen=True)
class SeriesMemory:
    """The `MemoryFitter` of series that have one target each."""

    on_prefixes: bool = False

    def fit(
        self,
        encoder: SeriesEncoder,
        samples: Series,
        targets: Targets,
        earlier: LinearMemory | None,
        rng: np.random.Generator,
        device: torch.device,
    ) -> tuple[LinearMemory, Trial | None]:
        survey = samples.survey
        if self.on_prefixes:  # One of each, as a series must be left out as a whole.
            samples = samples.take(np.arange(len(samples)), rng.integers(samples.lengths) + 1)
        problem = RidgeProblem(targets.scores, targets.weight, targets.strata, targets.are_outputs)
        if earlier:
            return earlier.continued(samples, problem, rng, device), None

        counts = len(encoder.derived.counted) > 0
        bank = MemoryBank.fit(survey, encoder.scaler, encoder.lattice, UNITS, counts, rng)
        calibrate = partial(targets.calibrate, targets)
        memory, trial = LinearMemory.fit(bank, samples, problem, calibrate, rng, device)
        has_trial = len(samples) >= _LEAST_FOR_TRIAL and not self.on_prefixes
        return memory, trial if has_trial else None


@dataclass(frozen=True)
class TimedMemory:
    """The `MemoryFitter` of targets per time. It takes a sample, with more of the rare classes."""

    early_stopping: bool

    def fit(
        self,
        encoder: SeriesEncoder,
        samples: Any,
        targets: Targets,
        earlier: LinearMemory | None,
        rng: np.random.Generator,
        device: torch.device,
    ) -> tuple[LinearMemory, Trial | None]:
        strata = targets.strata.astype(np.int64)
        has_classes = strata.any()
        affordable = _MOST_ROWS_FOR_HEAD / samples.lengths.mean()
        most = np.clip(affordable, _LEAST_FOR_HEAD, _MOST_FOR_HEAD)
        rates = _sampling_rates(np.bincount(strata, minlength=len(targets.baseline)), most)
        chosen = np.flatnonzero(rng.random(len(strata)) < rates[strata])
        # The head's folds are runs of neighbours, so in one stratum they keep a series together.
        ranks = rng.random(len(samples.survey))[samples.series[chosen]]
        chosen = chosen[np.argsort(ranks, kind="stable")]
        some = targets.take(chosen)._replace(strata=np.zeros(len(chosen)))

        memory, trial = SeriesMemory().fit(
            encoder, samples.take(chosen), some, earlier, rng, device
        )
        if has_classes and not earlier:  # Undo the sampling's effect on the odds.
            slope, offset = memory.calibration
            memory = replace(memory, calibration=(slope, offset - np.log(rates / rates.min())))

        series = np.unique(samples.series)
        if not trial or has_classes or self.early_stopping or len(series) < _LEAST_FOR_TIMED_TRIAL:
            return memory, None
        # A network can learn a few long series by heart, which only other series can show.
        spared = np.isin(series, samples.series[chosen[trial.spared]])
        return memory, trial._replace(spared=spared, rows=chosen[trial.rows])


def _sampling_rates(counts: ndarray, most: float) -> ndarray:
    """The share of each stratum in a sample of about `most`, by the roots of the `counts`."""
    shares = np.sqrt(counts) / np.sqrt(counts).sum()
    rates = np.minimum(most * shares / counts.clip(min=1), 1)
    return np.where((counts == 0) | (counts.sum() <= most), 1, rates)
