"""What the forecasters and the imputer share: their parameters, and what a fit leaves."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Literal

import torch
from numpy import ndarray

from sk_nrsde._base.estimator import COMMON_ATTRIBUTES, CYCLES_DOC, Estimator
from sk_nrsde._base.parameters import (
    PROPER_SHARE,
    SHARE,
    Constraint,
    integer,
    is_real,
    overrides_parameter,
    parameter,
    redeclared,
)
from sk_nrsde._forecasting.supported_predictor import SupportedPredictor
from sk_nrsde._preprocessing.choices import Choices
from sk_nrsde._preprocessing.history import rules
from sk_nrsde._preprocessing.history.history_encoder import HistoryEncoder
from sk_nrsde._preprocessing.history.state_space.structure import Structure
from sk_nrsde._preprocessing.history.support import Bounds
from sk_nrsde._serialization.codec import Tree
from sk_nrsde._training.net import LossNet, Net
from sk_nrsde.nn import RenewalGate

if TYPE_CHECKING:
    from sk_nrsde._forecasting.generative_families import GenerativeFamily

TINY_SETTINGS: dict[str, object] = {
    "max_epochs": 1,
    "batch_size": 64,
    "window": 2,
    "hidden_size": 2,
    "width": 4,
    "random_state": 0,
}
GENERATIVE_ATTRIBUTES = f"""
    sp_ : list of tuple
        For each channel, the seasonal periods in use, in typical steps.
    log_transform_ : ndarray of bool
        For each channel, whether it is modelled in logarithms.{COMMON_ATTRIBUTES}
    engine_ : str
        The engine that solves the equation."""


def _one_or_several(constraint: Constraint) -> Constraint:
    return constraint | Constraint(
        lambda x: isinstance(x, list | tuple) and len(x) > 0 and all(map(constraint.allows, x)),
        "a tuple of them",
    )


@dataclass(kw_only=True, repr=False, eq=False)
class GenerativeEstimator(Estimator):
    """A model of how series arise. A subclass names its `_family`, and has a `_layout`."""

    max_epochs: int | Literal["auto"] = redeclared(
        Estimator,
        "max_epochs",
        doc="""The passes over the data, each of at least one batch. 'auto' is enough for 200 to
        1,200 updates, depending on the model and the data.""",
    )
    batch_size: int = redeclared(Estimator, "batch_size", doc="The windows in one update.")
    weight_decay: float = redeclared(
        Estimator,
        "weight_decay",
        20.0,
        doc="""The precision of a normal prior on the weights. It holds a model of little data close
        to its linear part, or to a random walk if it has none, and fades as the data grow.""",
    )
    validation_fraction: float = redeclared(
        Estimator,
        "validation_fraction",
        doc="""The share held out, if early_stopping or a callback needs validation data: whole
        series if there are ten or more, and otherwise the end of each.""",
    )
    warm_start: bool = redeclared(
        Estimator, "warm_start", doc="Let fit go on from the last fit's weights, units and seasons."
    )
    dropout: Literal["nrsde"] | None = parameter(
        "nrsde",
        """'nrsde' switches each hidden unit off for random stretches of time. With
        latent_state='modes' it acts in training alone. Otherwise every path has a gate of its
        own.""",
    )
    p: float = parameter(
        0,
        """The probability that a unit is off at time T, the span of a training window. 0 is the
        same as dropout=None.""",
        SHARE,
    )
    m: float = parameter(10, CYCLES_DOC)
    hidden_size: int = parameter(
        8,
        """The learned features that the model remembers. With latent_state='modes', the
        network's shifts that the channels share.""",
        fixed=True,
    )
    width: int = parameter(32, "The size of the networks' layers.", fixed=True)
    depth: int = parameter(1, "The networks' hidden layers.", fixed=True)
    window: int = parameter(
        64,
        """The solver steps in a training window, and of the history that the networks read before
        a forecast. Seasons are read from the whole history. With latent_state='modes', it is the
        longest horizon in training, in rows.""",
        integer(2),
        fixed=True,
    )
    sp: float | Sequence[float] | Literal["auto"] | None = parameter(
        "auto",
        """The seasonal periods, in typical steps; None or 1 is no season. 'auto' looks for up to
        three in each channel.""",
        _one_or_several(Constraint(lambda x: is_real(x) and x >= 1, "a number >= 1")),
        fixed=True,
    )
    log_transform: bool | Literal["auto"] = parameter(
        "auto",
        """Model logarithms. 'auto' does so if a channel's increments clearly grow with its
        level, or if it is positive, its level ranges widely and they are not clearly additive.
        Unless this is False, a channel that has never been negative stays so.""",
        fixed=True,
    )
    preprocessing: Mapping[str, object] | None = overrides_parameter("logarithms or cycles")

    _SAVED = (*Estimator._SAVED, "_support", "_encoder", "_plan", "_context", "_seed")
    _DERIVED = (*Estimator._DERIVED, "_predictor", "engine_", "sp_", "log_transform_", "step_")

    @property
    def _family(self) -> "GenerativeFamily":
        raise NotImplementedError

    @property
    def _declared_support(self) -> tuple[str, Bounds | None]:
        return "real", None

    def _gate(self, span: float) -> RenewalGate | None:
        return RenewalGate(float(self.p), float(self.m), span) if self.dropout and self.p else None

    def _new_net(self, fit: Tree) -> tuple[type[Net], torch.nn.Module]:
        return LossNet, self._family.model(self._encoder, self._plan, torch.Generator()).float()

    def _choices(self) -> Choices:
        labels, kinds = self._layout.labels, self._support.distributions if self._support else ()
        special = {name: x for name, x in zip(labels, kinds, strict=False) if x != "real"}
        own: Choices = {rules.distribution: special or None}
        return choices_of(self._encoder, labels) | own | super()._choices()

    def _derive(self) -> None:
        super()._derive()
        encoder = self._encoder
        self._predictor = self._family.predictor(self.net_, encoder, self._context, self._seed)
        if (support := self._support) and not support.is_free.all():
            shared = self.net_, encoder, self._context, self._seed
            self._predictor = SupportedPredictor(*shared, self._predictor, support)
        self.engine_: str = self.net_.module_.engine_name
        self.sp_, self.log_transform_ = _in_typical_steps(encoder), encoder.warp.logged


def _in_typical_steps(encoder: HistoryEncoder | Structure) -> list[tuple[float, ...]]:
    return [tuple(encoder.native / encoder.step * x for x in own) for own in encoder.periods]


def choices_of(encoder: HistoryEncoder | Structure, labels: Sequence[Hashable]) -> Choices:
    """What the rules chose, for channels of those `labels`."""
    marks: dict[Callable[..., object], ndarray] = {
        rules.logarithms: encoder.warp.logged,
        rules.cut_at_zero: encoder.warp.not_negative,
        **encoder.marked_channels,
    }
    return {
        rules.noise_step: float(encoder.native),
        rules.sp: {
            name: x for name, x in zip(labels, _in_typical_steps(encoder), strict=True) if x
        },
        rules.reads_age: encoder.reads_age,
        **{rule: list(compress(labels, marked)) for rule, marked in marks.items()},
    }


@dataclass(kw_only=True, repr=False, eq=False)
class SDEEstimator(GenerativeEstimator):
    """A generative model that is an SDE."""

    itd: bool = parameter(
        True,
        "Learn the law of the noise, with a dropout network. False is Brownian motion.",
        fixed=True,
    )
    itd_p: float | Sequence[float] = parameter(
        0.5,
        "That network's dropout rate. A tuple gives parallel branches, with one rate each.",
        _one_or_several(PROPER_SHARE),
        fixed=True,
    )
    itd_masks: int | Literal["fresh"] = parameter(
        64,
        """The dropout masks that are drawn once, of which each step picks one. With 'fresh', each
        step draws new ones, and the likelihood is an estimate.""",
        integer(2),
        fixed=True,
    )
    step_size: float | None = parameter(
        None,
        """The longest solver step, as a share of the usual time between values. None is 1, or 0.25
        for objective='girsanov'. latent_state='modes' is solved exactly, and ignores it.""",
        Constraint(lambda x: is_real(x) and 0.01 <= x <= 1, "a number in [0.01, 1]"),
        fixed=True,
    )


@dataclass(kw_only=True, repr=False, eq=False)
class LatentSDEEstimator(SDEEstimator):
    """An SDE that is seen with errors."""

    objective: Literal["elbo", "girsanov"] = parameter(
        "elbo",
        """For latent_state='channels'. 'elbo' compares the posterior's and the prior's density of
        each step. 'girsanov' is the Latent SDE of Li et al., whose posterior changes the drift
        alone; it needs itd=False.""",
        fixed=True,
    )
    latent_state: Literal["auto", "modes", "channels"] = parameter(
        "auto",
        """What is hidden. 'modes' is a level, a damped trend, reverting modes and cycles, which
        cannot run away. 'channels' is the first release's model: one coordinate for each channel,
        with a network as its drift and diffusion. 'auto' is 'modes', unless
        objective='girsanov'.""",
        fixed=True,
    )
