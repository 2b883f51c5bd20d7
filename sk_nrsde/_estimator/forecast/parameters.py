"""The parameters that the forecasters and the imputer share."""

from collections.abc import Sequence
from dataclasses import dataclass

from sk_nrsde._estimator.declaring import (
    BOOLEAN,
    PROPER_SHARE,
    Rule,
    integer,
    is_real,
    one_of,
    parameter,
    redeclared,
)
from sk_nrsde._estimator.parameters import ModelParameters, TrainingParameters


def _one_or_several(rule: Rule) -> Rule:
    return rule | Rule(
        lambda x: isinstance(x, list | tuple) and len(x) > 0 and all(map(rule.allows, x)),
        "a tuple of them",
    )


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class GenerativeParameters(TrainingParameters):
    """Those of every model of how series arise."""

    max_epochs: int | str = redeclared(
        TrainingParameters,
        "max_epochs",
        doc="""The passes over the data, each of at least one batch. 'auto' is enough for 200 to
        1,200 updates, depending on the model and the data.""",
    )
    batch_size: int = redeclared(TrainingParameters, "batch_size", doc="The windows in one update.")
    weight_decay: float = redeclared(
        TrainingParameters,
        "weight_decay",
        20.0,
        doc="""The precision of a normal prior on the weights. It holds a model of little data close
        to its linear part, or to a random walk if it has none, and fades as the data grow.""",
    )
    validation_fraction: float = redeclared(
        TrainingParameters,
        "validation_fraction",
        doc="""The share held out, if early_stopping or a callback needs validation data: whole
        series if there are ten or more, and otherwise the end of each.""",
    )
    warm_start: bool = redeclared(
        TrainingParameters,
        "warm_start",
        doc="Let fit go on from the last fit's weights, units and seasons.",
    )
    dropout: str | None = redeclared(
        ModelParameters,
        "dropout",
        rule=one_of("nrsde", None),
        doc="""'nrsde' switches each hidden unit off for random stretches of time. With
        latent_state='modes' it acts in training alone. Otherwise every path has a gate of its
        own.""",
    )
    p: float = redeclared(
        ModelParameters,
        "p",
        0,
        doc="""The probability that a unit is off at time T, the span of a training window. 0 is the
        same as dropout=None.""",
    )
    m: float = redeclared(ModelParameters, "m")
    hidden_size: int = redeclared(
        ModelParameters,
        "hidden_size",
        8,
        doc="""The learned features that the model remembers. With latent_state='modes', the
        network's shifts that the channels share.""",
    )
    width: int = redeclared(ModelParameters, "width", 32, doc="The size of the networks' layers.")
    depth: int = redeclared(ModelParameters, "depth", 1, doc="The networks' hidden layers.")
    window: int = parameter(
        64,
        integer(2),
        """The solver steps in a training window, and of the history that the networks read before
        a forecast. Seasons are read from the whole history. With latent_state='modes', it is the
        longest horizon in training, in rows.""",
    )
    sp: float | Sequence[float] | str | None = parameter(
        "auto",
        _one_or_several(Rule(lambda x: is_real(x) and x >= 1, "a number >= 1"))
        | one_of("auto", None),
        """The seasonal periods, in typical steps; None or 1 is no season. 'auto' looks for up to
        three in each channel.""",
    )
    log_transform: bool | str = parameter(
        "auto",
        BOOLEAN | one_of("auto"),
        """Model logarithms. 'auto' does so if a channel's increments clearly grow with its
        level, or if it is positive, its level ranges widely and they are not clearly additive.
        Unless this is False, a channel that has never been negative stays so.""",
    )


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class NoiseParameters:
    """Those of a generative model that is an SDE."""

    itd: bool = parameter(
        True,
        BOOLEAN,
        "Learn the law of the noise, with a dropout network. False is Brownian motion.",
    )
    itd_p: float | Sequence[float] = parameter(
        0.5,
        _one_or_several(PROPER_SHARE),
        "That network's dropout rate. A tuple gives parallel branches, with one rate each.",
    )
    itd_masks: int | str = parameter(
        64,
        integer(2) | one_of("fresh"),
        """The dropout masks that are drawn once, of which each step picks one. With 'fresh', each
        step draws new ones, and the likelihood is an estimate.""",
    )
    step_size: float | None = parameter(
        None,
        Rule(lambda x: is_real(x) and 0.01 <= x <= 1, "a number in [0.01, 1]") | one_of(None),
        """The longest solver step, as a share of the usual time between values. None is 1, or 0.25
        for objective='girsanov'. latent_state='modes' is solved exactly, and ignores it.""",
    )


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class ForecastParameters:
    """Those of every forecaster."""

    horizon: int | None = parameter(
        None,
        integer(1) | one_of(None),
        """The typical steps that predict(past) returns and score(paths) holds out. None is the
        length of `future` in fit(past, future), or else 10.""",
    )
    n_mc: int = redeclared(
        ModelParameters,
        "n_mc",
        1000,
        rule=integer(2),
        doc="The paths behind a mean, quantile or variance. It can be changed after fit.",
    )
    point: str = parameter(
        "mean",
        one_of("mean", "median"),
        """What predict returns. The mean has the lowest squared error and adds up over series, and
        the median has the lowest absolute error. It can be changed after fit.""",
    )
