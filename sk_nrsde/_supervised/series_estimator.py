"""What the classifiers and the regressors of series share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from sk_nrsde._base.choices import Choices
from sk_nrsde._base.estimator import COMMON_ATTRIBUTES
from sk_nrsde._base.parameters import integer, overrides_parameter, parameter, redeclared
from sk_nrsde._data.argument_types import Data
from sk_nrsde._supervised.families import SDEKind
from sk_nrsde._supervised.inputs import Input
from sk_nrsde._supervised.series import rules
from sk_nrsde._supervised.series.readers import TimedReader, has_targets_per_time
from sk_nrsde._supervised.series.series_encoder import FieldInput
from sk_nrsde._supervised.series.series_input import series_input, timed_input
from sk_nrsde._supervised.supervised import Supervised
from sk_nrsde.nn.paths import Interpolation
from sk_nrsde.nn.readouts import Readout

SERIES_ATTRIBUTES = f"""
    n_features_in_ : int
        The channels and static covariates, or the columns of a 2D table.
    intensity_ : bool
        Whether the model reads how often each channel has been observed.{COMMON_ATTRIBUTES}
    engine_ : str
        The engine that ran: ``"fused"``, ``"torch"`` or ``"torchsde"``."""


@dataclass(kw_only=True, repr=False, eq=False)
class SeriesEstimator(Supervised):
    """The parameters of every supervised estimator of series."""

    memory: bool | Literal["auto"] = parameter(
        "auto",
        """Add a linear memory: untrained linear CDEs that read every observation, with a ridge
        head whose outputs are blended with the network's. False is the neural equation alone.
        'auto' is True if field_input is 'lags', unless train_on_prefixes is set.""",
        fixed=True,
    )
    field_input: FieldInput = parameter(
        "lags",
        """What the vector field reads besides the hidden state: nothing, 'time', time and the
        current value ('value'), or those and the change over 1, 2, 4, 8 and 16 typical steps
        ('lags'). 'lags' also adds the roughness of long series, and the departure from a shape that
        all series share.""",
        fixed=True,
    )
    readout: Readout = parameter(
        "pool",
        """What the head reads: the final state ('last'), or that and the hidden path's mean and
        maximum ('pool').""",
        fixed=True,
    )
    interpolation: Interpolation = parameter(
        "linear",
        """The path through the observations. 'rectilinear' is causal, and gives a CDE two steps per
        observation. 'hermite' has backward differences as slopes. 'cubic' is the natural
        spline.""",
        fixed=True,
    )
    intensity: bool | Literal["auto"] = parameter(
        "auto",
        """Let the model read how often each channel has been observed so far. 'auto' does so if the
        training series have missing values, or times that are not evenly spaced.""",
        fixed=True,
    )
    step_size: float | None = parameter(
        None,
        """The longest step, as a share of T. Longer intervals between observations are split,
        as far as max_steps allows.""",
        fixed=True,
    )
    max_steps: int | None = parameter(
        100,
        """The most steps for a series. In a longer one, the neural equation reads the means of
        neighbouring observations. The memory reads them all.""",
        integer(2),
        fixed=True,
    )
    cuda_graph: bool = parameter(
        False,
        """On CUDA, record the forward and backward pass once and replay it, which spares the
        launches. It has no effect on the CPU, and has not been run on a GPU yet.""",
    )
    preprocessing: Mapping[str, object] | None = overrides_parameter("heavy_tails or shared_shape")

    def _input(self) -> Input:
        return series_input(vars(self), self._family, type(self).__name__)

    def _input_for(self, X: Data, y: Data) -> Input:
        """The input that trains on targets like `y`."""
        if has_targets_per_time(X, y):
            return timed_input(vars(self), self._family, TimedReader(type(self).__name__))
        return self._input()

    def _choices(self) -> Choices:
        return super()._choices() | {rules.memory: self._memory is not None}

    def _derive(self) -> None:
        super()._derive()
        self.intensity_ = len(self._encoder.derived.counted) > 0

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, object]]:
        """Return small settings for sktime's conformance checks."""
        small: dict[str, object] = {"hidden_size": 8, "width": 8, "max_steps": 6, "max_epochs": 2}
        return [
            small,
            {
                **small,
                "memory": False,
                "dropout": None,
                "interpolation": "cubic",
                "solver": "heun",
                "depth": 1,
            },
        ]


def gru_depth() -> int:
    """The `depth` of a GRU-ODE."""
    doc = "The ReLU layers through which the GRU reads the data. 0 is the plain GRU-ODE."
    return redeclared(Supervised, "depth", 1, takes=integer(0), doc=doc)


def cell_input() -> Literal["lags", "value"]:
    """The `field_input` of an ODE-RNN."""
    doc = """What the cell reads at an observation: time and the value ('value'), or those and the
    change over 1, 2, 4, 8 and 16 typical steps ('lags')."""
    return redeclared(SeriesEstimator, "field_input", doc=doc)


def sde_kind() -> SDEKind:
    """The `kind` of an SDE."""
    doc = """The noise g is sigma(t) in 'additive', and sigma(t) z in 'multiplicative'. 'lsde' and
    'lnsde' are those two with sigma bounded by a tanh, and in 'lsde' f does not read time.
    'gsde' is 'lnsde' with f multiplied by z. In 'general', g is a network of z and u that mixes
    four Brownian motions."""
    return parameter("lnsde", doc, fixed=True)
