"""The fit of every estimator that maps a sample to a vector: an input, a task and a family."""

from dataclasses import dataclass
from typing import TypeAlias

import torch
from numpy import ndarray
from sklearn.utils.validation import check_is_fitted

from sk_nrsde._base.choices import Choices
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
from sk_nrsde._files.codec import Tree
from sk_nrsde._linear_memory.linear_memory import LinearMemory
from sk_nrsde._supervised.blending import blended, validated
from sk_nrsde._supervised.families import Family
from sk_nrsde._supervised.inputs import Examples, Input, Layouts, Reader
from sk_nrsde._supervised.predictor import Predictor
from sk_nrsde._supervised.tasks import Targets, Task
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
    """The base of classifiers and regressors. A subclass names its input, task and family."""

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
        """Fit the linear memory, train the network, and blend the two.

        Bad input leaves an earlier fit as it was. A failure in training leaves none.
        """
        task = self._task
        reader, encoding, builder, checks, memory_fitter = source
        with fitting(self) as fit, builder.randomness(fit.streams.foreign, fit.device):
            self._check_dropout()
            earlier = fit.earlier

            # Read and measure the data.
            like = Layouts(earlier and earlier._layout, getattr(earlier, task.attribute, None))
            samples, targets, layout = reader.examples(*given, task, like)
            validation_set = _validation(reader, validation, task, Layouts(layout, targets.layout))
            fit.validates &= validation_set is None
            held = fit.held_out(reader.strata(samples, targets))
            encoder = earlier._encoder if earlier else encoding.measure(samples, layout)

            # Build the network, which starts at the best constant output.
            generator = seeded_generator(fit.streams.weights)
            seed = int(fit.streams.weights.integers(2**63))
            outputs = len(targets.baseline)
            model = builder.build(layout, encoder, outputs, self._settings(seed), generator).float()
            model.head.linear.bias.detach().copy_(torch.from_numpy(targets.baseline))
            replay = builder.replays(model.to(fit.device))
            checks.of_training(encoder, samples)

            memory = trial = None
            if memory_fitter:
                memory, trial = memory_fitter.fit(
                    encoder,
                    samples,
                    targets,
                    earlier=earlier._memory if earlier else None,
                    rng=fit.streams.memory,
                    device=fit.device,
                )
            if validation_set:  # It compares the parts, so the network need spare no sample.
                trial = None

            # Train the network.
            with builder.threads(model):
                data = encoding.dataset(encoder, samples, targets, fit.device)
                if not earlier:
                    builder.scale(model, encoder, data)
                originals, valid_set = fit.split(data, held, spared=trial and trial.spared)
                if validation_set:
                    valid_set = encoding.dataset(
                        encoder, validation_set.samples, validation_set.targets, fit.device
                    )
                train_set = encoding.augmented(originals, encoder, samples, fit.streams.variants)
                budget = budget_of_labels(builder.budget, len(samples) / len(data))
                fit.give_up_earlier()
                fit.train(targets.make_net, model, (train_set, valid_set), budget, replay)
            if not (earlier and memory):  # That memory's error would be the earlier fit's.
                validated_on = validation_set.targets if validation_set else targets
                self._warn_if_untrained(memory, targets, validated_on)

            # Weigh the network against the memory.
            if memory:
                network = Predictor(source, layout, encoder, self.net_, memory=None, n_mc=0)
                memory = blended(memory, trial, network, samples, task, targets)
            if validation_set:
                whole = Predictor(source, layout, encoder, self.net_, memory, int(self.n_mc))
                memory = validated(whole, validation_set, task)

            self._training_choices |= {**targets.choices, "augment": train_set is not originals}
            self.__dict__.update(_layout=layout, _encoder=encoder, _seed=seed, _memory=memory)
            self.n_features_in_: int = layout.n_features
            setattr(self, task.attribute, targets.layout)

    def _check_dropout(self) -> None:
        refused = self._family.refused_dropouts
        if self.dropout in refused:
            others = [name for name in REGULARIZERS if name not in refused]
            raise ValueError(
                f"dropout={self.dropout!r} has no meaning for {type(self).__name__}: "
                f"{refused[self.dropout]}. Use one of {others}."
            )

    def _warn_if_untrained(
        self, memory: LinearMemory | None, trained: Targets, validated: Targets
    ) -> None:
        """Warn if the model has learned nothing, where the task can tell."""

    def _settings(self, seed: int) -> Settings:
        return Settings(
            regularizer=REGULARIZERS[self.dropout if self.p else None](
                float(self.p), float(self.m)
            ),
            n_mc=self.n_mc,
            seed=seed,
            head_depth=self.head_depth,
            solver=self.solver,
            engine=self.engine,
            adjoint=self.adjoint,
        )

    def _new_net(self, fit: Tree) -> tuple[type[Net], Model]:
        model = self._input().builder.build(
            self._layout,
            self._encoder,
            outputs=len(fit["weights"]["head.linear.bias"]),
            settings=self._settings(self._seed),
            generator=torch.Generator(),
        )
        return self._task.net, model.float()

    def _choices(self) -> Choices:
        return self._input().encoding.choices(self._layout, self._encoder) | super()._choices()

    def _derive(self) -> None:
        super()._derive()
        self.engine_: str = self.net_.module_.engine.name

    def _predictor(self, method: str) -> Predictor:
        """The fitted model, for the public `method`."""
        if hasattr(self, "check_is_fitted"):  # sktime's error names the method.
            self.check_is_fitted(method)
        check_is_fitted(self)
        check_parameters(self, "n_mc")
        return Predictor(
            self._input(), self._layout, self._encoder, self.net_, self._memory, int(self.n_mc)
        )


def _validation(reader: Reader, given: Labelled, task: Task, like: Layouts) -> Examples | None:
    """The user's own, if there are any."""
    if all(x is None for x in given):
        return None
    if given[0] is None or given[1] is None:
        raise ValueError("X_val and y_val go together. Pass both, or neither.")
    try:
        return reader.examples(*given, task, like)
    except ValueError as error:
        raise ValueError(f"In X_val and y_val: {error}") from error


def sde_solver() -> Solver:
    """The `solver` parameter of an estimator that may have noise."""
    doc = """The method; all converge to the same Ito SDE. 'milstein', 'srk' and 'reversible_heun'
    run through torchsde."""
    return redeclared(Supervised, "solver", takes=None, doc=doc)
