"""The model families. Each is shared by a classifier and a regressor."""

from dataclasses import dataclass
from typing import Any, TypeVar

from sk_nrsde._estimator.declaring import integer, one_of, parameter, redeclared
from sk_nrsde._estimator.learner import NO_JUMPS_IN_AN_SDE
from sk_nrsde._estimator.parameters import SeriesParameters, sde_solver
from sk_nrsde._estimator.series import SeriesEstimator
from sk_nrsde.nn import (
    Attention,
    CDEField,
    GeneralSDEField,
    GRUODEField,
    ODEField,
    ODERNNField,
    SDEField,
)
from sk_nrsde.nn.sde_fields import KINDS

_Field = TypeVar("_Field", bound=CDEField)
_FEEDBACK = 0.1  # Set by cross-validation.


class _MLPFamily(SeriesEstimator):
    def _as_filter(self, field: _Field) -> _Field:
        """Start `field` as a function of the data alone, and let it learn to read `z` slowly.

        The state sums over the whole series. At full strength its feedback makes training erratic.
        """
        if self._reads_data():
            field.layers[0].get_parameter("weight").detach()[:, : field.hidden_size] = 0
            field._feedback = _FEEDBACK
        return field


class CDE(_MLPFamily):
    """Kidger et al. (2020)."""

    _model_doc = """
    The hidden state follows ``dz = gate * F(z, u) dX``, where ``X`` is a path through time and the
    observations, ``u`` is what the field reads of the data, and the gate is NRSDE dropout."""
    _driver = CDEField.driver

    def _make_field(self, channels: int, **sizes: Any) -> CDEField:
        return self._as_filter(CDEField(channels, self.hidden_size, **sizes))

    def _meaningless_dropouts(self) -> dict[str, str]:
        return {"steer": "a CDE ends where its path ends, so it has no end time to move"}


class ANCDE(CDE):
    """Jhin et al. (2023)."""

    _model_doc = """
    One CDE computes an attention ``a`` for each channel of the path ``X``. The hidden state follows
    a second, ``dz = gate * F(z, u) d(sigmoid(a) * X)``, where ``u`` is what the fields read of the
    data, and the gate is NRSDE dropout. Dropout leaves the attention alone."""

    def _make_attention(self, channels: int, **sizes: Any) -> Attention:
        return Attention(channels, **sizes)


class ODE(_MLPFamily):
    """Chen et al. (2018)."""

    _model_doc = """
    The hidden state follows ``dz = gate * f(z, u) dt``, where ``u`` is what the field reads of the
    data, and the gate is NRSDE dropout. With ``field_input="time"`` or None, the first observation
    alone drives the model."""
    _driver = ODEField.driver

    def _make_field(self, channels: int, **sizes: Any) -> ODEField:
        return self._as_filter(ODEField(self.hidden_size, **sizes))


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class GRUODE(SeriesEstimator):
    """De Brouwer et al. (2019)."""

    _model_doc = """
    The hidden state follows ``dz = gate * (1 - keep) * (candidate - z) dt``. ``keep`` and
    ``candidate`` are those of a GRU that reads the data, and the gate is NRSDE dropout."""
    _driver = GRUODEField.driver

    depth: int = redeclared(
        SeriesParameters,
        "depth",
        1,
        rule=integer(0),
        doc="The ReLU layers through which the GRU reads the data. 0 is the plain GRU-ODE.",
    )

    def _make_field(self, channels: int, **sizes: Any) -> GRUODEField:
        return GRUODEField(self.hidden_size, **sizes)

    def _meaningless_dropouts(self) -> dict[str, str]:
        if self.depth and self.field_input:
            return {}
        return {"drift": "with depth=0 or field_input=None, its field has no ReLU layer"}


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class ODERNN(SeriesEstimator):
    """Rubanova et al. (2019)."""

    _model_doc = """
    The hidden state follows ``dz = gate * f(z) dt`` between observations, and a GRU cell updates it
    at each. The gate is NRSDE dropout: a unit that is off skips the update too."""
    _driver = ODERNNField.driver

    field_input: str | None = redeclared(
        SeriesParameters,
        "field_input",
        rule=one_of("lags", "value"),
        doc="""What the cell reads at an observation: time and the value ('value'), or those and the
        change over 1, 2, 4, 8 and 16 typical steps ('lags').""",
    )

    def _make_field(self, channels: int, **sizes: Any) -> ODERNNField:
        return ODERNNField(self.hidden_size, **sizes)

    def _time_scale(self, mean_span: float) -> float:
        return 1 / mean_span  # The cell carries the data into the state, so time need not.


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class SDE(_MLPFamily):
    """Oh et al. (2024), and the plain forms."""

    _model_doc = """
    The hidden state follows the Ito equation ``dz = gate * (f(z, u) dt + g dW)``, where ``u`` is
    what the field reads of the data, and the gate is NRSDE dropout. A prediction averages `n_mc`
    paths that are fixed by the fit, so it is repeatable."""
    _driver = SDEField.driver
    _ARCHITECTURE = (*SeriesEstimator._ARCHITECTURE, "kind")

    kind: str = parameter(
        "lnsde",
        one_of(*KINDS, "general"),
        """The noise g is sigma(t) in 'additive', and sigma(t) z in 'multiplicative'. 'lsde' and
        'lnsde' are those two with sigma bounded by a tanh, and in 'lsde' f does not read time.
        'gsde' is 'lnsde' with f multiplied by z. In 'general', g is a network of z and u that mixes
        four Brownian motions.""",
    )
    solver: str = sde_solver()

    def _make_field(self, channels: int, **sizes: Any) -> CDEField:
        if self.kind == "general":
            return self._as_filter(GeneralSDEField(self.hidden_size, **sizes))
        return self._as_filter(SDEField(self.hidden_size, self.kind, **sizes))

    def _time_scale(self, mean_span: float) -> float:
        if self.kind != "gsde":
            return super()._time_scale(mean_span)
        # A geometric state grows exponentially, so it is the longest series that must be bounded.
        return 4 if self._reads_data() else 1

    def _meaningless_dropouts(self) -> dict[str, str]:
        return NO_JUMPS_IN_AN_SDE
