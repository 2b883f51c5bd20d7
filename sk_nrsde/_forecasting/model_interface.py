"""What a forecasting model implements. The pipeline around it is the same for every model.

A model sees an `EncodedHistory`, and answers in its units. It knows nothing of labels, bounds,
the way back to the data's units, or the estimator.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._base.choices import Choices, Overrides, Rule
from sk_nrsde._data.time.clock import Clock
from sk_nrsde._files.codec import Tree
from sk_nrsde._forecasting.common_shocks import CommonShocks
from sk_nrsde._forecasting.encoding.history_encoder import EncodedHistory
from sk_nrsde._training.batches import DeviceDataset
from sk_nrsde._training.rules import Budget


class Measurements(Protocol):
    """What a model measures on the training data before its network trains. It is a record."""

    @property
    def periods(self) -> list[tuple[float, ...]]:
        """Each channel's seasonal periods, in native steps."""

    def choices(self, labels: Sequence[Hashable]) -> Choices:
        """What the model's rules chose, for channels of those `labels`."""


class TrainingProblem(Protocol):
    """A history, as the training of one model reads it."""

    context: int  # the steps of a training window
    plan: Tree  # what the network's shape takes from the data; it is saved
    stretches: ndarray  # (2, series): the first and last node that may be trained on
    values: ndarray  # (nodes, channels): what is left for the network to explain
    varies: ndarray  # (channels,): whether there is anything to learn
    budget: Budget  # that of max_epochs="auto"

    def check_size(self, network: Any) -> None:
        """Refuse a batch that would not fit into memory."""

    def dataset(
        self, stretches: ndarray, device: torch.device, rng: np.random.Generator | None
    ) -> DeviceDataset:
        """Samples from `stretches`: new ones for each update, or without `rng` always the same."""


class Starts(NamedTuple):
    """The training series like which new ones begin."""

    history: EncodedHistory
    nodes: ndarray  # (chosen series, length): the first steps of each
    picks: ndarray  # (samples,): the row of `nodes` that each new series takes


class Components(NamedTuple):
    """The lasting parts of a forecast."""

    level: ndarray  # (series, channels, points), with the trend and the regression
    seasons: list[dict[float, ndarray]]  # each channel's (series, points), by their period


class Inference(Protocol):
    """A trained model. Its methods run without gradients, and yield paths a few rows at a time.

    Without `rng`, every series gets the same random numbers, from the fitted seed. So its paths do
    not depend on the other series, but are not independent of theirs.
    """

    def forecast(
        self,
        history: EncodedHistory,
        nodes: ndarray,
        n_samples: int,
        rng: np.random.Generator | None,
        shocks: CommonShocks | None,
        is_joint: bool,
    ) -> Iterator[ndarray]:
        """Yield (n_samples, rows, channels, points) paths.

        `nodes` has a row for each series: the node of its last value, and then those of the points.
        `shocks` come with `rng`, and correlate the random numbers of the series.
        Unless the forecast `is_joint`, only each point's own law is wanted, which may spare work.
        """

    def backtest(
        self, history: EncodedHistory, nodes: ndarray, n_samples: int
    ) -> Iterator[ndarray]:
        """Yield paths as `forecast` does without `rng`, from origins within the history.

        A series may have many rows, whose origins rise.
        """

    def components(self, history: EncodedHistory, nodes: ndarray) -> Components:
        """The level and the seasons of the `forecast` of `nodes`. Periods are in native steps."""

    def sample(
        self, draw_starts: Callable[[], Starts], rng: np.random.Generator
    ) -> tuple[Starts, ndarray]:
        """Draw the starts, and new (samples, channels, length) series from them."""

    def smooth(self, history: EncodedHistory, rng: np.random.Generator | None) -> ndarray:
        """The posterior's centre at the (wanted nodes, channels), or with `rng` a draw from it."""

    def log_likelihood(
        self, history: EncodedHistory, rng: np.random.Generator
    ) -> tuple[ndarray, ndarray]:
        """Each series' log-likelihood or a bound, and the (nodes, channels) values counted."""


class ForecastingModel(Protocol):
    """A law of series, with its settings and without any data."""

    overridable: ClassVar[tuple[Rule, ...]]  # its own keys of the `preprocessing` parameter
    has_count_laws: ClassVar[bool]
    reads_past_covariates: ClassVar[bool]
    net_options: ClassVar[dict[str, Any]]  # further arguments of the skorch net

    @property
    def longest_step(self) -> float:
        """The longest step between the grid's nodes, in native steps."""

    @property
    def needs_the_loop(self) -> bool:
        """Whether it is small, and a GPU would launch each operation of each of its steps."""

    def measure(
        self, history: EncodedHistory, periods: Sequence[float] | None, overrides: Overrides
    ) -> Measurements:
        """Fit all but the network. `periods` are the seasons', or None to find them."""

    def problem(self, history: EncodedHistory, measured: Any) -> TrainingProblem:
        """Prepare `history` for training."""

    def network(self, measured: Any, plan: Tree, generator: torch.Generator) -> torch.nn.Module:
        """Build the untrained network. It returns its own loss, and has an ``engine_name``."""

    def inference(self, network: Any, measured: Any, context: int, seed: int) -> Inference:
        """Wrap the trained `network`."""


class StepwiseInference(Inference, Protocol):
    """A trained model whose likelihood is a product of one-step densities."""

    def log_densities(self, history: EncodedHistory) -> ndarray:
        """Each value's log density given the earlier ones, as (nodes, channels), or else NaN."""


class FirstStage(NamedTuple):
    """A fit so far, as a `SecondStage` finds it."""

    history: EncodedHistory
    inference: Any
    clock: Clock
    periods: list[tuple[float, ...]]  # of each channel's seasons, in native steps
    varies: ndarray  # (channels,)
    device: torch.device
    rng: np.random.Generator


class SecondStage(Protocol):
    """Improves on the forecasts of a fitted model."""

    def needs_the_loop(self, gpu: torch.device) -> bool:
        """As in `ForecastingModel`, on that `gpu`."""

    def check_size(self, history: EncodedHistory) -> None:
        """Refuse a network that is too large, before the first model has spent its time."""

    def fit(self, first: FirstStage, earlier: Any) -> Any:
        """Return a record, or None to leave the model as it is. A warm start has one `earlier`."""

    def inference(self, first: Any, fitted: Any, device: torch.device, seed: int) -> Inference:
        """Wrap the `first` model's inference."""
