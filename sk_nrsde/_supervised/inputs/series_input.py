"""Series as input."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._base.runtime import one_torch_thread
from sk_nrsde._data.argument_types import Data
from sk_nrsde._data.convert import Layout
from sk_nrsde._data.input_rows import series_ids
from sk_nrsde._data.limits import check_size
from sk_nrsde._data.panel import Panel
from sk_nrsde._data.stored import Series, to_series
from sk_nrsde._data.targets import SampleIndex
from sk_nrsde._preprocessing.choices import Choices
from sk_nrsde._preprocessing.memory.bank import UNITS, MemoryBank
from sk_nrsde._preprocessing.memory.linear_memory import LinearMemory, Trial
from sk_nrsde._preprocessing.memory.ridge import Problem
from sk_nrsde._preprocessing.series import rules
from sk_nrsde._preprocessing.series.series_encoder import SeriesEncoder, fit_encoder
from sk_nrsde._supervised.families import Family, FieldSizes
from sk_nrsde._supervised.inputs import Input
from sk_nrsde._supervised.series_estimator import SeriesEstimator
from sk_nrsde._supervised.tasks import Targets
from sk_nrsde._training.batches import ControlDataset, DeviceDataset, StreamedDataset, VariedDataset
from sk_nrsde._training.rules import Budget, budget_of_series
from sk_nrsde.nn import Control
from sk_nrsde.nn.models import Model, SeriesModel, Settings

_OF_THE_PATH = ("interpolation", "solver", "step_size", "max_steps", "field_input", "intensity")
_LEAST_VARIANTS = 2
_LEAST_FOR_TRIAL = 2000  # series. A smaller set cannot spare a tenth, nor would that tell much.
_MOST_BYTES_IN_FLOAT32 = 2**29


@dataclass(frozen=True)
class SeriesInput(Input[Series, Layout, SeriesEncoder]):
    """Series with gaps, and with lengths and times of their own."""

    parameters: SeriesEstimator
    family: Family
    augment: bool | str = False
    on_prefixes: bool = False

    noun = "series"

    @property
    def budget(self) -> Budget:
        return budget_of_series(self._has_memory)

    @property
    def _has_memory(self) -> bool:
        return rules.memory(self.parameters.memory, self.parameters.field_input, self.on_prefixes)

    @property
    def trains_every_step(self) -> bool:
        """Whether the loss reads more outputs than the last."""
        return self.on_prefixes

    @property
    def path(self) -> dict[str, Any]:
        """The arguments of `fit_encoder`."""
        return {name: getattr(self.parameters, name) for name in (*_OF_THE_PATH, "preprocessing")}

    def dtype(self, encoder: SeriesEncoder, steps: int) -> torch.dtype:
        """That in which so many steps' inputs are kept. Without a memory it is the release's."""
        is_large = self._has_memory and steps * encoder.bytes_a_step > _MOST_BYTES_IN_FLOAT32
        return torch.float16 if is_large else torch.float32

    def read(self, X: Data, like: Layout | None) -> tuple[Series, Layout]:
        return to_series(X, like, type(self.parameters).__name__)

    def index(self, X: Data, size: int) -> SampleIndex:
        return SampleIndex(size, series_ids(X), "series")

    def measure(self, samples: Series, layout: Layout) -> SeriesEncoder:
        return fit_encoder(samples.survey, layout, driver=self.family.driver, **self.path)

    def choices(self, layout: Layout, encoder: SeriesEncoder) -> Choices:
        return encoder.choices(layout.labels)

    def build(
        self,
        layout: Layout,
        encoder: SeriesEncoder,
        outputs: int,
        settings: Settings,
        generator: torch.Generator,
    ) -> SeriesModel:
        parameters, channels, covariates = (
            self.parameters,
            encoder.channels,
            encoder.scaler.covariates,
        )
        inputs, reads_data = encoder.inputs + covariates * encoder.reads_data, encoder.reads_data
        layers = {"inputs": inputs, "width": parameters.width, "depth": parameters.depth}
        sizes = FieldSizes(
            channels, parameters.hidden_size, reads_data, {**layers, "generator": generator}
        )
        field, attention = self.family.field(sizes), self.family.attention(sizes)
        settings = replace(settings, readout=parameters.readout, prefixes=self.trains_every_step)
        return SeriesModel(
            field, channels, outputs, settings, attention, generator, covariates, reads_data
        )

    def check_training(self, encoder: SeriesEncoder, samples: Series) -> None:
        parameters, steps = self.parameters, encoder.steps(samples)
        kept = encoder.steps(samples.survey).sum()
        batch = np.sort(steps)[-parameters.batch_size :].sum()
        check_size(
            kept * encoder.bytes_a_step + batch * _solving_bytes(encoder, parameters.hidden_size),
            f"Training on {len(samples):,} series, with {steps.sum():,.0f} steps of "
            f"{encoder.channels:,} channels,",
            "Lower max_steps, set field_input='value', use fewer series",
        )
        encoder.warn_if_long(samples)
        if self.on_prefixes and (long := encoder.is_averaged(samples)).any():
            warnings.warn(
                f"{long.sum()} series need more than max_steps={encoder.max_steps} steps. They are "
                "averaged down, so their prefixes in training are coarser than they will be in "
                "predict_proba_path. Raise max_steps, or set it to None.",
                stacklevel=2,
            )

    def dataset(
        self, encoder: SeriesEncoder, samples: Series, targets: Targets, device: torch.device
    ) -> DeviceDataset:
        survey, target, weight = samples.survey, targets.values, targets.weight
        size, kept = len(survey), int(encoder.steps(survey).sum())
        chunks, dtype = _warned(encoder, survey), self.dtype(encoder, kept)
        data = ControlDataset(chunks, kept, target[:size], weight[:size], device, dtype)
        if survey is samples:
            return data
        known = samples.without(encoder.scaler.unseen)
        return StreamedDataset(
            lambda x: encoder.control(known.take(x).loaded()), data, target, weight, device
        )

    def memory(
        self,
        earlier: LinearMemory | None,
        encoder: SeriesEncoder,
        samples: Series,
        targets: Targets,
        rng: np.random.Generator,
        device: torch.device,
    ) -> tuple[LinearMemory | None, Trial | None]:
        if not self._has_memory:
            return None, None
        survey, counts = samples.survey, len(encoder.derived.counted) > 0
        if self.on_prefixes:  # One of each, as a series must be left out as a whole.
            samples = samples.take(np.arange(len(samples)), rng.integers(samples.lengths) + 1)
        job = samples, Problem(targets.scores, targets.weight, targets.strata, targets.are_outputs)
        if earlier:
            return earlier.continued(*job, rng, device), None
        bank = MemoryBank.fit(survey, encoder.scaler, encoder.lattice, UNITS, counts, rng)
        memory, trial = LinearMemory.fit(
            bank, *job, partial(targets.calibrate, targets), rng, device
        )
        return memory, trial if len(samples) >= _LEAST_FOR_TRIAL and not self.on_prefixes else None

    def scale(self, model: Model, encoder: SeriesEncoder, data: DeviceDataset) -> None:
        data = data.survey if isinstance(data, StreamedDataset) else data
        assert isinstance(model, SeriesModel)
        mean_span = float(data.dt.sum(dtype=torch.float64)) / len(data)
        quadratic = encoder.quadratic_scaling
        # There the state holds the data, and time carries it on just as it does what a field reads.
        time_scale = self.family.time_scale(mean_span or 1.0, encoder.reads_data or quadratic)
        model.scale_to(data.dx[:-1], data.u[:-1], len(data), time_scale, quadratic)

    def augmented(
        self,
        train_set: DeviceDataset,
        encoder: SeriesEncoder,
        samples: Series,
        rng: np.random.Generator,
    ) -> DeviceDataset:
        """With random variants, which are encoded once, before the first epoch."""
        if not self.augment:
            return train_set
        size = max(encoder.steps(samples).sum(), 1) * encoder.bytes_a_step
        count = rules.affordable_variants(
            len(samples), size, samples.lengths.sum() * encoder.channels
        )
        if not rules.augment(self.augment, count, bool(encoder.derived.shapes) or self.on_prefixes):
            return train_set
        count, epochs = max(count, _LEAST_VARIANTS), self.parameters.max_epochs
        count = count if epochs == "auto" else min(count, int(epochs))
        repeated = samples.take(np.tile(np.arange(len(samples)), count))
        chunks, unused = encoder.chunks(repeated, distortion=rng), np.zeros(len(repeated))
        rows = int(encoder.steps(repeated).sum())
        job = f"Keeping {count} variants of each of {len(samples):,} series"
        check_size(rows * encoder.bytes_a_step, job, "Set augment=False")
        variants = ControlDataset(chunks, rows, unused, unused, train_set.device)
        return VariedDataset(train_set, variants, rng)

    def check_prediction(self, encoder: SeriesEncoder, samples: Series) -> None:
        encoder.warn_if_long(samples)

    def check_size(self, encoder: SeriesEncoder, samples: Series, model: Model) -> None:
        steps, copies = encoder.steps(samples), max(model.copies, 1)
        check_size(
            steps.max() * copies * _solving_bytes(encoder, model.field.hidden_size),
            f"{copies:,} solves of series {steps.argmax()}, with {steps.max():,.0f} steps,",
            "Lower n_mc, cut the series, fit with a lower max_steps",
        )

    def replays(self, model: Model) -> bool:
        replayable = model.engine.can_be_replayed and not (
            model.settings.adjoint or self.trains_every_step
        )
        if self.parameters.cuda_graph and not replayable:
            raise ValueError(
                "cuda_graph=True cannot record a step with adjoint=True, train_on_prefixes=True, "
                "targets per time or the torchsde engine. Set cuda_graph=False."
            )
        return bool(self.parameters.cuda_graph)

    def threads(self, model: Model) -> AbstractContextManager[None]:
        return nullcontext() if model.field._is_large else one_torch_thread()


def _solving_bytes(encoder: SeriesEncoder, hidden_size: int) -> int:
    """Roughly those of a step in a solve: copies of the data, the state, gate and noise."""
    return 6 * encoder.bytes_a_step + 24 * hidden_size


def _warned(encoder: SeriesEncoder, panel: Panel) -> Iterator[tuple[ndarray, Control]]:
    """The encoder's chunks, with at most one warning about the grid."""
    warned = False
    for positions, control in encoder.chunks(panel):
        warned = warned or encoder.warn_if_capped(control)
        yield positions, control
