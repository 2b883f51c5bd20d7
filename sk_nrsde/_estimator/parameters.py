"""The parameters that estimators share."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from sk_nrsde._estimator.declaring import (
    BOOLEAN,
    NON_NEGATIVE,
    POSITIVE,
    PROPER_SHARE,
    SHARE,
    Rule,
    integer,
    one_of,
    parameter,
    redeclared,
)
from sk_nrsde._estimator.encoding import FIELD_INPUTS
from sk_nrsde._training.callbacks import are_callbacks
from sk_nrsde.nn.paths import INTERPOLATIONS
from sk_nrsde.nn.readouts import READOUTS
from sk_nrsde.nn.regularizers import REGULARIZERS
from sk_nrsde.nn.solvers import SDE_SOLVERS, SOLVERS
from sk_nrsde.nn.stepper import ENGINES

_DEVICE = Rule(
    lambda x: (
        isinstance(x, str | torch.device) and bool(re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(x)))
    ),
    "one of 'auto', 'cpu', 'cuda', 'cuda:N'",
)
_GENERATOR = Rule(
    lambda x: isinstance(x, np.random.RandomState | np.random.Generator), "a numpy generator"
)
_CLASS_WEIGHTS = Rule(
    lambda x: isinstance(x, Mapping) and all(map(NON_NEGATIVE.allows, x.values())),
    "a dict of weights >= 0",
)


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class ModelParameters:
    """Those of the differential equation and its regulariser."""

    dropout: str | None = parameter(
        "nrsde",
        one_of(*REGULARIZERS),
        """'nrsde' switches each hidden unit off for random stretches of time. Its rivals are plain
        dropout in the field's ReLU layers ('drift') or before the head ('head'), the jump noise of
        Liu et al. in training ('jump') or in prediction too ('jump_ttn'), and a random end time
        ('steer').""",
    )
    p: float = parameter(
        0.2,
        SHARE,
        """The strength of dropout; 0 is the same as dropout=None. For 'nrsde', the probability that
        a unit is off at time T, the longest span of a solve in training. For 'drift' and 'head',
        the probability that a unit is dropped. For the jumps, the probability that a unit jumps
        within T / 10. For 'steer', the most by which the end time moves, as a share of it.""",
    )
    m: float = parameter(
        10,
        POSITIVE,
        """For 'nrsde', the expected number of on-off cycles of a unit by time T. The grid cannot
        see a cycle shorter than a step, so on few steps large values all act alike.""",
    )
    n_mc: int = parameter(
        10,
        integer(0),
        """The random solves that a prediction averages; 0 is one solve with no gate and no noise.
        It can be changed after fit.""",
    )
    hidden_size: int = parameter(64, integer(1), "The size of the hidden state.")
    width: int = parameter(64, integer(1), "The size of the vector field's ReLU layers.")
    depth: int = parameter(2, integer(1), "The number of the vector field's ReLU layers.")
    head_depth: int = parameter(
        0, integer(0), "The ReLU layers of the head, each of `width` units. 0 is a linear head."
    )
    solver: str = parameter("euler", one_of(*SOLVERS), "The Runge-Kutta method.")
    engine: str = parameter(
        "auto",
        one_of(*ENGINES),
        """'fused' is the compiled CPU solver, 'torch' is a loop, and 'torchsde' runs SDEs through
        that library. 'auto' takes the fastest that has the model and the solver.""",
    )
    adjoint: bool = parameter(
        False,
        BOOLEAN,
        """Save memory on long solves: keep no activations, and solve again in the backward pass.
        The gradients are the same.""",
    )


def sde_solver() -> Any:
    """The `solver` parameter of an estimator that may have noise."""
    return redeclared(
        ModelParameters,
        "solver",
        rule=one_of(*SOLVERS, *SDE_SOLVERS),
        doc="""The method; all converge to the same Ito SDE. 'milstein', 'srk' and 'reversible_heun'
        run through torchsde.""",
    )


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class SeriesParameters(ModelParameters):
    """Those of every estimator that maps a series to a label or a number."""

    field_input: str | None = parameter(
        "lags",
        one_of(*FIELD_INPUTS),
        """What the vector field reads besides the hidden state: nothing, 'time', time and the
        current value ('value'), or those and the change over 1, 2, 4, 8 and 16 typical steps
        ('lags'). 'lags' also adds the roughness of long series, and the departure from a shape that
        all series share.""",
    )
    readout: str = parameter(
        "pool",
        one_of(*READOUTS),
        """What the head reads: the final state ('last'), or that and the hidden path's mean and
        maximum ('pool').""",
    )
    interpolation: str = parameter(
        "linear",
        one_of(*INTERPOLATIONS),
        """The path through the observations. 'rectilinear' is causal, and gives a CDE two steps per
        observation. 'hermite' has backward differences as slopes. 'cubic' is the natural
        spline.""",
    )
    intensity: bool | str = parameter(
        "auto",
        BOOLEAN | one_of("auto"),
        """Let the model read how often each channel has been observed so far. 'auto' does so if the
        training series have missing values, or times that are not evenly spaced.""",
    )
    step_size: float | None = parameter(
        None,
        POSITIVE | one_of(None),
        """The longest step, as a share of T. Longer intervals between observations are split,
        as far as max_steps allows.""",
    )
    max_steps: int | None = parameter(
        100,
        integer(2) | one_of(None),
        """The most steps for a series. In a longer one, neighbouring observations are
        averaged.""",
    )
    cuda_graph: bool = parameter(
        False,
        BOOLEAN,
        """On CUDA, record the forward and backward pass once and replay it, which spares the
        launches. It has no effect on the CPU, and has not been run on a GPU yet.""",
    )


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class TrainingParameters:
    """Those of the training loop."""

    max_epochs: int | str = parameter(
        "auto",
        integer(1) | one_of("auto"),
        "The passes over the training set. 'auto' is enough for 500 updates, and at least 5.",
    )
    batch_size: int = parameter(32, integer(1), "The most samples in one update.")
    lr: float = parameter(0.01, POSITIVE, "AdamW's learning rate, at the peak of one cycle.")
    weight_decay: float = parameter(0.2, NON_NEGATIVE, "AdamW's weight decay.")
    early_stopping: bool = parameter(
        False,
        BOOLEAN,
        """Hold out validation data, stop when their loss has not improved for a quarter of the
        epochs (at least 10), and restore the best weights.""",
    )
    validation_fraction: float = parameter(
        0.1,
        PROPER_SHARE,
        "The share of samples held out, if early_stopping or a callback needs validation data.",
    )
    warm_start: bool = parameter(
        False,
        BOOLEAN,
        """Let fit go on from the last fit's weights, scaling and classes, with a new cycle of the
        learning rate.""",
    )
    callbacks: Sequence[Any] | None = parameter(
        None,
        Rule(are_callbacks, "a list of skorch callbacks") | one_of(None),
        "Run after the built-in ones. An LRScheduler among them replaces the one-cycle schedule.",
    )
    device: str = parameter("auto", _DEVICE, "Where to compute. 'auto' is CUDA if there is one.")
    random_state: Any = parameter(
        None,
        integer(0) | _GENERATOR | one_of(None),
        """The source of the weights, the shuffling, the gates and the noise. The global generators
        of numpy and torch are left alone.""",
    )
    verbose: int = parameter(
        0, integer(0) | BOOLEAN, "1 shows a progress bar, and 2 a table with a row per epoch."
    )


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class ClassifierParameters:
    """Those of every classifier."""

    class_weight: Mapping[Any, float] | str | None = parameter(
        None,
        _CLASS_WEIGHTS | one_of("balanced", None),
        """A weight for each label, which multiplies sample_weight. 'balanced' gives every class
        the same total.""",
    )
    label_smoothing: float | str = parameter(
        "auto",
        SHARE | one_of("auto"),
        """The share of each target that is spread over all classes. 'auto' is 0.1 up to 200
        samples and 20 / n beyond, so that it does not bias the probabilities of a large set.""",
    )


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class SeriesClassifierParameters:
    """Those of a classifier of series."""

    augment: bool | str = parameter(
        "auto",
        BOOLEAN | one_of("auto"),
        """Train mostly on variants of the series, which are shifted, warped in time and rescaled.
        'auto' does so for up to 600 series of modest size, unless all share a shape or
        train_on_prefixes is set.""",
    )
    train_on_prefixes: bool = parameter(
        False,
        BOOLEAN,
        """Train the output at every step towards the series' label, and not only the last, so that
        the early rows of predict_proba_path mean something. It needs
        interpolation='rectilinear'.""",
    )
