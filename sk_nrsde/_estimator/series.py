"""What every estimator does with series."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from numpy import ndarray

from sk_nrsde._estimator.bridge import SklearnBridge
from sk_nrsde._estimator.encoding import Encoder, fit_encoder
from sk_nrsde._estimator.learner import Learner, Task
from sk_nrsde._estimator.parameters import SeriesParameters
from sk_nrsde._estimator.prefixes import outputs_of_prefixes
from sk_nrsde._estimator.runtime import one_torch_thread
from sk_nrsde._estimator.targets import Roster
from sk_nrsde._training.batches import ControlDataset, DeviceDataset, StreamedDataset
from sk_nrsde._training.train import Budget
from sk_nrsde.data.convert import Layout, to_labelled_panel, to_panel
from sk_nrsde.data.forms import series_ids
from sk_nrsde.data.limits import check_size
from sk_nrsde.data.panel import Panel
from sk_nrsde.data.stored import Series, is_stored, to_stored
from sk_nrsde.nn import Attention, Control
from sk_nrsde.nn.fields import LayeredField
from sk_nrsde.nn.models import Model, SeriesModel, Settings

_ENCODING = ("interpolation", "solver", "step_size", "max_steps", "field_input", "intensity")

SERIES_TAGS = {
    "authors": "sk_nrsde developers",
    "maintainers": "sk_nrsde developers",
    "X_inner_mtype": ["df-list", "numpy3D", "nested_univ", "pd-multiindex"],
    "capability:multivariate": True,
    "capability:unequal_length": True,
    "capability:missing_values": True,
    "capability:categorical_in_X": False,
    "capability:random_state": True,
    "property:randomness": "derandomized",
}
SERIES_ATTRIBUTES = """
    n_features_in_ : int
        The channels and static covariates, or the columns of a 2D table.
    intensity_ : bool
        Whether the model reads how often each channel has been observed.
    net_ : skorch.NeuralNet
        The trained net. Its torch model is ``net_.module_``.
    history_ : skorch.history.History
        A row per epoch, as in ``history_[:, "train_loss"]``.
    engine_ : str
        The engine that ran: ``"fused"``, ``"torch"`` or ``"torchsde"``."""


class SeriesEstimator(SklearnBridge, Learner, SeriesParameters):
    """A family supplies `_make_field`, and whatever else it does differently."""

    _noun = "series"
    _BUDGET = Budget(updates=500, epochs=5)
    _ARCHITECTURE: ClassVar[tuple[str, ...]] = (*_ENCODING, *Learner._ARCHITECTURE, "readout")
    _driver: ClassVar[str]

    def _make_field(self, channels: int, **sizes: Any) -> LayeredField:
        """The field for a path of `channels`. `sizes` are the keywords that all fields take."""
        raise NotImplementedError

    def _make_attention(self, channels: int, **sizes: Any) -> Attention | None:
        return None

    def _time_scale(self, mean_span: float) -> float:
        """The equation's time in one ``T``, where an average series lasts `mean_span` of ``T``."""
        # Time carries what the field reads into the state. The 12 was set by cross-validation.
        return (12 if self._reads_data() else 1) / mean_span

    def _reads_data(self) -> bool:
        return self.field_input in ("lags", "value")

    def _trains_on_prefixes(self) -> bool:
        return False

    def _convert(self, X: Any, like: Layout | None) -> tuple[Series, Layout]:
        return (to_stored if is_stored(X) else to_panel)(X, like, type(self).__name__)

    def _roster(self, X: Any, size: int) -> Roster:
        return Roster(size, series_ids(X), "series")

    def _fit_encoder(self, samples: Series, layout: Layout) -> Encoder:
        return fit_encoder(samples.survey, layout, driver=self._driver, **self._values(_ENCODING))

    def _make_dataset(
        self,
        encoder: Encoder,
        samples: Series,
        target: ndarray,
        weight: ndarray,
        device: torch.device,
    ) -> DeviceDataset:
        steps, survey = encoder.steps(samples), samples.survey
        kept = int(encoder.steps(survey).sum())
        batch = np.sort(steps)[-self.batch_size :].sum()
        check_size(
            kept * encoder.bytes_a_step + batch * _solving_bytes(encoder, self.hidden_size),
            f"Training on {len(samples):,} series, with {steps.sum():,.0f} steps of "
            f"{encoder.channels:,} channels,",
            "Lower max_steps, set field_input='value', use fewer series",
        )
        encoder.warn_if_long(samples)
        if self._trains_on_prefixes() and (long := encoder.is_averaged(samples)).any():
            warnings.warn(
                f"{long.sum()} series need more than max_steps={encoder.max_steps} steps. They are "
                "averaged down, so their prefixes in training are coarser than they will be in "
                "predict_proba_path. Raise max_steps, or set it to None.",
                stacklevel=2,
            )
        size = len(survey)
        data = ControlDataset(_warned(encoder, survey), kept, target[:size], weight[:size], device)
        if survey is samples:
            return data
        known = samples.without(encoder.scaler.unseen)
        return StreamedDataset(
            lambda positions: encoder.control(known.take(positions).loaded()),
            data,
            target,
            weight,
            device,
        )

    def _read(self, X: Any) -> Series:
        panel = super()._read(X)
        self._encoder.warn_if_long(panel)
        return panel

    def _check_size(self, samples: Series, model: Model) -> None:
        steps, copies = self._encoder.steps(samples), max(model.copies, 1)
        check_size(
            steps.max() * copies * _solving_bytes(self._encoder, model.field.hidden_size),
            f"{copies:,} solves of series {steps.argmax()}, with {steps.max():,.0f} steps,",
            "Lower n_mc, cut the series, fit with a lower max_steps",
        )

    def _outputs_of_prefixes(self, X: Any) -> tuple[ndarray, pd.MultiIndex]:
        """The outputs at every observation, with its id and time."""
        panel, index = to_labelled_panel(X, self._layout, type(self).__name__)
        self._encoder.warn_if_long(panel)
        model = self._predictor()
        outputs = outputs_of_prefixes(
            panel,
            self._encoder,
            lambda series: self._solved(series, model, model.running),
            lambda series: self._final_outputs(series, model),
            model.head.linear.out_features,
        )
        return self._checked(outputs, panel.owners)[~np.isnan(panel.values).all(axis=1)], index

    def _fit_task(self, samples: Series, layout: Layout, task: Task) -> None:
        super()._fit_task(samples, layout, task)
        self.intensity_ = len(self._encoder.derived.counted) > 0

    def _make_model(
        self,
        layout: Layout,
        encoder: Encoder,
        outputs: int,
        settings: Settings,
        generator: torch.Generator,
    ) -> SeriesModel:
        channels, covariates = encoder.channels, encoder.scaler.covariates
        sizes = {"inputs": encoder.inputs + covariates * encoder.reads_data, "generator": generator}
        sizes |= self._values(("width", "depth"))
        field, attention = (
            self._make_field(channels, **sizes),
            self._make_attention(channels, **sizes),
        )
        settings = replace(settings, readout=self.readout, prefixes=self._trains_on_prefixes())
        return SeriesModel(
            field, channels, outputs, settings, attention, generator, covariates, encoder.reads_data
        )

    def _scale_to(self, model: SeriesModel, data: ControlDataset | StreamedDataset) -> None:
        data = data.survey if isinstance(data, StreamedDataset) else data
        mean_span = float(data.dt.sum(dtype=torch.float64)) / len(data)
        model.scale_to(data.dx[:-1], data.u[:-1], len(data), self._time_scale(mean_span or 1.0))

    def _threads(self, model: Model) -> AbstractContextManager[Any]:
        return nullcontext() if model.field._is_large else one_torch_thread()

    def _replays(self, model: Model) -> bool:
        if self.cuda_graph and (
            self.adjoint or model.settings.prefixes or model.running_engine == "torchsde"
        ):
            raise ValueError(
                "cuda_graph=True cannot record a step with adjoint=True, train_on_prefixes=True or "
                "the torchsde engine. Set cuda_graph=False."
            )
        return bool(self.cuda_graph)

    def _forget(self) -> None:
        self.reset()

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Return small settings for sktime's conformance checks."""
        small = {"hidden_size": 8, "width": 8, "max_steps": 6, "max_epochs": 2}
        return [
            small,
            {**small, "dropout": None, "interpolation": "cubic", "solver": "heun", "depth": 1},
        ]


def _solving_bytes(encoder: Encoder, hidden_size: int) -> int:
    """Roughly those of a step in a solve: copies of the data, the state, gate and noise."""
    return 6 * encoder.bytes_a_step + 24 * hidden_size


def _warned(encoder: Encoder, panel: Panel) -> Iterator[tuple[ndarray, Control]]:
    """The encoder's chunks, with at most one warning about the grid."""
    warned = False
    for positions, control in encoder.chunks(panel):
        warned = warned or encoder.warn_if_capped(control)
        yield positions, control
