"""The fit of every estimator that maps a sample to a vector: an input, a task and a family."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from numpy import ndarray
from sklearn.utils.validation import check_is_fitted

from sk_nrsde._base.estimator import CYCLES_DOC, Estimator
from sk_nrsde._base.fitting import fitting
from sk_nrsde._base.parameters import (
    SHARE,
    check_parameters,
    integer,
    one_of,
    parameter,
    redeclared,
)
from sk_nrsde._data.argument_types import Data
from sk_nrsde._preprocessing.choices import Choices
from sk_nrsde._serialization.codec import Tree
from sk_nrsde._supervised.blending import blended, validated
from sk_nrsde._supervised.chance import warn_if_at_chance
from sk_nrsde._supervised.families import Family
from sk_nrsde._supervised.inputs import Examples, Input
from sk_nrsde._supervised.predictor import Predictor
from sk_nrsde._supervised.tasks import Task
from sk_nrsde._supervised.tasks.classes import Classes
from sk_nrsde._training.net import Net
from sk_nrsde._training.rules import budget_of_labels
from sk_nrsde._training.train import seeded_generator
from sk_nrsde.nn._engines import EngineName
from sk_nrsde.nn.models import Model, Settings
from sk_nrsde.nn.regularizers import REGULARIZERS, Dropout
from sk_nrsde.nn.solvers import SOLVERS, Solver

Labelled: TypeAlias = tuple[Data | None, Data | None, Data | None]  # X, y and sample_weight


@dataclass(kw_only=True, repr=False, eq=False)
class Supervised(Estimator):
    """A subclass names its `_input`, its `_task` and its `_family`."""

    dropout: Dropout = parameter(
        "nrsde",
        """'nrsde' switches each hidden unit off for random stretches of time. Its rivals are plain
        dropout in the field's ReLU layers ('drift') or before the head ('head'), the jump noise of
        Liu et al. in training ('jump') or in prediction too ('jump_ttn'), and a random end time
        ('steer').""",
    )
    p: float = parameter(
        0.2,
        """The strength of dropout; 0 is the same as dropout=None. For 'nrsde', the probability that
        a unit is off at time T, the longest span of a solve in training. For 'drift' and 'head',
        the probability that a unit is dropped. For the jumps, the probability that a unit jumps
        within T / 10. For 'steer', the most by which the end time moves, as a share of it.""",
        SHARE,
    )
    m: float = parameter(10, CYCLES_DOC)
    n_mc: int = parameter(
        10,
        """The random solves that a prediction averages; 0 is one solve with no gate and no noise.
        It can be changed after fit.""",
        integer(0),
    )
    hidden_size: int = parameter(64, "The size of the hidden state.", fixed=True)
    width: int = parameter(64, "The size of the vector field's ReLU layers.", fixed=True)
    depth: int = parameter(2, "The number of the vector field's ReLU layers.", fixed=True)
    head_depth: int = parameter(
        0,
        "The ReLU layers of the head, each of `width` units. 0 is a linear head.",
        integer(0),
        fixed=True,
    )
    solver: Solver = parameter("euler", "The Runge-Kutta method.", one_of(*SOLVERS), fixed=True)
    engine: EngineName = parameter(
        "auto",
        """'fused' is the compiled CPU solver, 'triton' that for CUDA, 'torch' is a loop, and
        'torchsde' runs SDEs through that library. 'auto' takes the fastest that has the model and
        the solver.""",
    )
    adjoint: bool = parameter(
        False,
        """Save memory on long solves: keep no activations, and solve again in the backward pass.
        The gradients are the same.""",
    )

    _SAVED = (*Estimator._SAVED, "_layout", "_encoder", "_seed", "_memory", "_targets", "classes_")
    _DERIVED = (*Estimator._DERIVED, "engine_", "intensity_", "n_classes_", "n_outputs_")

    @property
    def _input(self) -> Input:
        raise NotImplementedError

    @property
    def _task(self) -> Task:
        raise NotImplementedError

    @property
    def _family(self) -> Family:
        raise NotImplementedError

    def embed(self, X: Data) -> ndarray:
        """Return what the network's head reads, as (len(X), features).

        The network's outputs are a linear function of these. A linear memory has a head of its
        own, on columns like those of `LinearCDETransformer`.
        """
        predictor = self._predictor("embed")
        return predictor.features(predictor.read(X))

    def _train(
        self, source: Input, given: Labelled, validation: Labelled = (None, None, None)
    ) -> None:
        """Bad input leaves an earlier fit as it was; a failure in training leaves none."""
        task = self._task
        with fitting(self) as fit, source.randomness(fit.streams.foreign, fit.device):
            self._check_dropout()
            earlier, rng = fit.earlier, fit.streams.weights
            like = earlier and earlier._layout, getattr(earlier, task.attribute, None)
            samples, targets, layout = source.examples(*given, task, like)
            own = _validation(source, validation, task, (layout, targets.layout))
            fit.validates &= own is None
            held = source.held_out(fit, samples, targets)

            encoder = earlier._encoder if earlier else source.measure(samples, layout)
            generator, seed = seeded_generator(rng), int(rng.integers(2**63))
            model = self._new_model(
                source, (layout, encoder), len(targets.baseline), seed, generator
            )
            model.head.linear.bias.detach().copy_(torch.from_numpy(targets.baseline))
            replay = source.replays(model.to(fit.device))
            source.check_training(encoder, samples)
            known = getattr(earlier, "_memory", None), encoder, samples, targets
            memory, trial = source.memory(*known, fit.streams.memory, fit.device)
            trial = None if own else trial

            with source.threads(model):
                data = source.dataset(encoder, samples, targets, fit.device)
                if not earlier:
                    source.scale(model, encoder, data)
                originals, valid_set = fit.split(data, held, trial and trial.spared)
                if own:
                    valid_set = source.dataset(encoder, own.samples, own.targets, fit.device)
                train_set = source.augmented(originals, encoder, samples, fit.streams.variants)
                fit.give_up_earlier()
                budget = budget_of_labels(source.budget, len(samples) / len(data))
                fit.train(targets.make_net, model, (train_set, valid_set), budget, replay)
            if isinstance(task, Classes) and not (earlier and memory):  # Its figure would be old.
                warn_if_at_chance(self.net_, memory, targets, own.targets if own else targets)
            if memory:
                network = Predictor(source, layout, encoder, self.net_, None, n_mc=0)
                memory = blended(memory, trial, network, samples, task, targets)
            if own:
                parts = layout, encoder, self.net_, memory, int(self.n_mc)
                memory = validated(Predictor(source, *parts), own, task)
            self._training_choices |= {**targets.choices, "augment": train_set is not originals}
            self.__dict__.update(_layout=layout, _encoder=encoder, _seed=seed, _memory=memory)
            self.n_features_in_: int = layout.n_features
            setattr(self, task.attribute, targets.layout)

    def _check_dropout(self) -> None:
        if self.dropout in (refused := self._family.refused_dropouts):
            others = [name for name in REGULARIZERS if name not in refused]
            raise ValueError(
                f"dropout={self.dropout!r} has no meaning for {type(self).__name__}: "
                f"{refused[self.dropout]}. Use one of {others}."
            )

    def _new_model(
        self,
        source: Input,
        reading: tuple[object, object],
        outputs: int,
        seed: int,
        generator: torch.Generator,
    ) -> Model:
        regularizer = REGULARIZERS[self.dropout if self.p else None](float(self.p), float(self.m))
        how = {x: getattr(self, x) for x in ("n_mc", "head_depth", "solver", "engine", "adjoint")}
        settings = Settings(regularizer=regularizer, seed=seed, **how)
        return source.build(*reading, outputs, settings, generator).float()

    def _new_net(self, fit: Tree) -> tuple[type[Net], Model]:
        outputs, generator = len(fit["weights"]["head.linear.bias"]), torch.Generator()
        return self._task.net, self._new_model(
            self._input, (self._layout, self._encoder), outputs, self._seed, generator
        )

    def _choices(self) -> Choices:
        return self._input.choices(self._layout, self._encoder) | super()._choices()

    def _derive(self) -> None:
        super()._derive()
        self.engine_: str = self.net_.module_.engine.name

    def _predictor(self, method: str) -> Predictor:
        """The fitted model, for the public `method`."""
        if hasattr(self, "check_is_fitted"):  # sktime's error names the method.
            self.check_is_fitted(method)
        check_is_fitted(self)
        check_parameters(self, "n_mc")
        parts = self._layout, self._encoder, self.net_, self._memory
        return Predictor(self._input, *parts, int(self.n_mc))


def _validation(
    source: Input, given: Labelled, task: Task, like: tuple[Any, Any]
) -> Examples | None:
    """The user's own, if there are any."""
    if all(x is None for x in given):
        return None
    if given[0] is None or given[1] is None:
        raise ValueError("X_val and y_val go together. Pass both, or neither.")
    try:
        return source.examples(*given, task, like)
    except ValueError as error:
        raise ValueError(f"In X_val and y_val: {error}") from error


def sde_solver() -> Solver:
    """The `solver` parameter of an estimator that may have noise."""
    doc = """The method; all converge to the same Ito SDE. 'milstein', 'srk' and 'reversible_heun'
    run through torchsde."""
    return redeclared(Supervised, "solver", takes=None, doc=doc)
