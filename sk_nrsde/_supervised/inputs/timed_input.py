"""Series whose targets lie at times of their own. A sample is a series up to one of those."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy import ndarray

from sk_nrsde._base.fitting import Fit
from sk_nrsde._data.argument_types import Data
from sk_nrsde._data.convert import Layout, to_labelled_panel
from sk_nrsde._data.moments import Prefixes, as_timed, labelled, prefixes_at
from sk_nrsde._data.panel import Panel
from sk_nrsde._data.targets import SampleIndex
from sk_nrsde._preprocessing.memory.linear_memory import LinearMemory, Trial
from sk_nrsde._preprocessing.series.series_encoder import SeriesEncoder
from sk_nrsde._supervised.inputs import Examples
from sk_nrsde._supervised.inputs.prefixes import outputs_at
from sk_nrsde._supervised.inputs.series_input import SeriesInput
from sk_nrsde._supervised.predictor import Predictor
from sk_nrsde._supervised.tasks import Targets, Task
from sk_nrsde._training.batches import DeviceDataset
from sk_nrsde._training.timed_batches import TimedDataset

# The memory's head is fitted on at most so many targets, whose prefixes have so many rows in all.
_LEAST_FOR_HEAD, _MOST_FOR_HEAD, _MOST_ROWS_FOR_HEAD = 2000, 12_000, 3e6
_LEAST_FOR_TRIAL = 30  # series


@dataclass(frozen=True)
class TimedInput(SeriesInput):
    """Its path is causal and never averaged, so one solve gives the outputs at all times."""

    @classmethod
    def if_timed(cls, source: SeriesInput, X: Data, y: Data) -> SeriesInput:
        """`source`, unless `y` has times."""
        if not isinstance(y, pd.Series | pd.DataFrame) or not cls._has_times(source, X, y):
            return source
        return cls(source.parameters, source.family)

    @staticmethod
    def _has_times(source: SeriesInput, X: Any, y: pd.Series | pd.DataFrame) -> bool:
        ids = source.index(X, 0).ids
        size = len(ids) if ids is not None else len(X) if hasattr(X, "__len__") else 0
        return as_timed(y, SampleIndex(size, ids, "series")) is not None

    @property
    def trains_every_step(self) -> bool:
        return True

    @property
    def path(self) -> dict[str, Any]:
        if self.parameters.interpolation not in ("linear", "rectilinear"):
            raise ValueError(
                f"Targets per time cannot use interpolation={self.parameters.interpolation!r}, "
                "which shows a value before it is observed. Leave interpolation out."
            )
        return super().path | {"interpolation": "rectilinear", "max_steps": None}

    def examples(
        self, X: Data, y: Data, weight: Data | None, task: Task, like: tuple[Layout | None, Any]
    ) -> Examples:
        panel, observed, layout = to_labelled_panel(X, like[0], type(self.parameters).__name__)
        index = self.index(X, len(panel))
        if (timed := as_timed(y, index)) is None:
            raise ValueError("The training targets have times, so these need them too.")
        y, weights = labelled(timed, weight, index)
        samples = prefixes_at(panel, observed, y.index, index, "y")
        if (early := samples.lengths == 0).all():
            raise ValueError(
                "Every time of y comes before the first observation of its series. Check that X "
                "and y count time from the same origin."
            )
        if early.mean() > 0.25:
            warnings.warn(
                f"{early.sum():,} of the {len(y):,} targets come before the first observation of "
                "their series, and are left out. Check that X and y count time alike.",
                stacklevel=2,
            )
        order = np.lexsort((samples.lengths, samples.series))
        order = order[~early[order]]
        each = SampleIndex(len(order), None, "targets")
        y = task.without_gaps(y.iloc[order].reset_index(drop=True))
        targets = task.encode(y, weights[order], each, like[1])
        return Examples(*targets.without_weightless(samples.take(order)), layout)

    def held_out(self, fit: Fit, samples: Any, targets: Targets) -> ndarray:
        """Whole series, of which each counts as its highest stratum."""
        return fit.held_out(pd.Series(targets.strata).groupby(samples.series).max().to_numpy())

    def check_training(self, encoder: SeriesEncoder, samples: Any) -> None:
        if not encoder.is_causal:
            raise ValueError(
                "warm_start=True cannot go on to targets per time from a model whose path is not "
                "causal. Set warm_start=False."
            )
        super().check_training(encoder, _needed(samples))

    def dataset(
        self, encoder: SeriesEncoder, samples: Any, targets: Targets, device: torch.device
    ) -> DeviceDataset:
        # Validation data may have channels that training had not.
        panel, owners = _needed(samples), np.unique(samples.series, return_inverse=True)[1]
        ends = panel.starts[owners] + samples.lengths - 1
        so_far = panel.rows_so_far(encoder.scaler.unseen)[ends]
        panel = panel.without(encoder.scaler.unseen)
        steps = encoder.causal_steps(panel)[panel.starts[owners] + so_far.clip(min=1) - 1]
        labels = owners, steps.clip(min=0), targets.weight, targets.values
        kept = int(encoder.steps(panel).sum())
        return TimedDataset(encoder.chunks(panel), kept, labels, device, self.dtype(encoder, kept))

    def memory(
        self,
        earlier: LinearMemory | None,
        encoder: SeriesEncoder,
        samples: Any,
        targets: Targets,
        rng: np.random.Generator,
        device: torch.device,
    ) -> tuple[LinearMemory | None, Trial | None]:
        """From a sample of the targets, in which rare classes have a larger share."""
        strata = targets.strata.astype(np.int64)
        most = np.clip(
            _MOST_ROWS_FOR_HEAD / samples.lengths.mean(), _LEAST_FOR_HEAD, _MOST_FOR_HEAD
        )
        rates = _sampling_rates(np.bincount(strata, minlength=len(targets.baseline)), most)
        chosen = np.flatnonzero(rng.random(len(strata)) < rates[strata])
        # The head's folds are runs of neighbours, so in one stratum they keep a series together.
        chosen = chosen[
            np.argsort(rng.random(len(samples.survey))[samples.series[chosen]], kind="stable")
        ]
        some = targets.take(chosen)._replace(strata=np.zeros(len(chosen)))
        memory, trial = super().memory(earlier, encoder, samples.take(chosen), some, rng, device)
        if memory and not earlier and strata.any():
            slope, offset = memory.calibration
            memory = replace(memory, calibration=(slope, offset - np.log(rates / rates.min())))
        series = np.unique(samples.series)
        if (
            not trial
            or strata.any()
            or len(series) < _LEAST_FOR_TRIAL
            or self.parameters.early_stopping
        ):
            return memory, None
        # A network can learn a few long series by heart, which only other series can show.
        spared = np.isin(series, samples.series[chosen[trial.spared]])
        return memory, trial._replace(spared=spared, rows=chosen[trial.rows])

    def outputs(self, predictor: Predictor, samples: Any) -> ndarray:
        return outputs_at(predictor, samples)


def _needed(samples: Prefixes) -> Panel:
    """The series that have a target, each up to its last."""
    last = np.flatnonzero(np.diff(samples.series, append=-1))
    return samples.take(last).loaded()


def _sampling_rates(counts: ndarray, most: float) -> ndarray:
    """For each stratum. A sample of about `most` is shared out by the roots of the `counts`."""
    shares = np.sqrt(counts) / np.sqrt(counts).sum()
    rates = np.minimum(most * shares / counts.clip(min=1), 1)
    return np.where((counts == 0) | (counts.sum() <= most), 1, rates)
