"""Training of a generative model on a history."""

import dataclasses
import time
import warnings
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._estimator.declaring import check_same_architecture, model_parameters
from sk_nrsde._estimator.forecast.encoding import Encoding
from sk_nrsde._estimator.forecast.generative import Generative
from sk_nrsde._estimator.forecast.parameters import GenerativeParameters
from sk_nrsde._estimator.forecast.simulation import Simulator
from sk_nrsde._estimator.forecast.state_space.predictor import StateSpacePredictor
from sk_nrsde._estimator.forecast.state_space.problem import StateSpaceProblem
from sk_nrsde._estimator.forecast.state_space.structure import Structure
from sk_nrsde._estimator.forecast.windows import WindowProblem, blueprint
from sk_nrsde._estimator.runtime import new_rng, one_torch_thread, resolve_device
from sk_nrsde._estimator.targets import hold_out
from sk_nrsde._training.callbacks import need_validation
from sk_nrsde._training.net import LossNet, Net
from sk_nrsde._training.train import Budget, Recipe, seeded_generator, train
from sk_nrsde.data.convert import Layout
from sk_nrsde.data.history import History
from sk_nrsde.nn import RenewalGate
from sk_nrsde.nn._forecast.model import Blueprint, GenerativeModel

Problem = WindowProblem | StateSpaceProblem
_PROBLEMS: dict[type, type[Problem]] = {Encoding: WindowProblem, Structure: StateSpaceProblem}
PREDICTORS: dict[type, type[Generative]] = {Encoding: Simulator, Structure: StateSpacePredictor}

_LEAST_INCREMENTS = 2
_SERIES_TO_HOLD_OUT = 10
_SPIKE = 100

TINY_SETTINGS = {
    "max_epochs": 1,
    "batch_size": 64,
    "window": 2,
    "hidden_size": 2,
    "width": 4,
    "random_state": 0,
}
GENERATIVE_ATTRIBUTES = """
    sp_ : list of tuple
        For each channel, the seasonal periods in use, in typical steps.
    log_transform_ : ndarray of bool
        For each channel, whether it is modelled in logarithms.
    net_ : skorch.NeuralNet
        The trained net. Its torch model is ``net_.module_``.
    history_ : skorch.history.History
        A row per epoch, as in ``history_[:, "train_loss"]``.
    engine_ : str
        The engine that solves the equation."""


class GenerativeLearner(GenerativeParameters):
    """A family supplies `_make_model`."""

    net_: Net
    _simulator: Generative
    _fitted_with: dict[str, Any]
    _plan: dict[str, Any]  # what the model's blueprint takes from the data

    _ARCHITECTURE: ClassVar[tuple[str, ...]] = (
        "hidden_size",
        "width",
        "depth",
        "window",
        "sp",
        "log_transform",
    )
    """The parameters that a warm start cannot change."""

    def _make_model(self, blueprint: Blueprint) -> GenerativeModel:
        raise NotImplementedError

    def _check_combination(self) -> None:
        """Refuse parameters that are each allowed, but not together."""

    def _fit_encoding(self, history: History, names: list[object], **choices: Any) -> Any:
        return Encoding.fit(history, names, **choices, step_size=1.0)

    def _new_model(
        self, encoding: Any, plan: dict[str, Any], generator: torch.Generator
    ) -> torch.nn.Module:
        return self._make_model(blueprint(plan, self, generator))

    def _budget(self, problem: Problem) -> Budget:
        return problem.budget

    def _net_settings(self) -> dict[str, Any]:
        return {}

    def _gate(self, span: float) -> RenewalGate | None:
        return RenewalGate(float(self.p), float(self.m), span) if self.dropout and self.p else None

    def _earlier_fit(self) -> dict[str, Any] | None:
        """The state that a warm start goes on from."""
        if not (self.warm_start and "net_" in vars(self)):
            return None
        check_same_architecture(self, self._ARCHITECTURE)
        return dict(vars(self))

    @torch.inference_mode(False)  # Gradients are needed, whatever the caller has switched off.
    def _learn(self, history: History, layout: Layout, earlier: dict[str, Any] | None) -> None:
        started = time.perf_counter()
        device = resolve_device(self.device, getattr(self, "engine", "auto"))
        weights_rng, split_rng, training_rng = new_rng(self.random_state).spawn(3)
        self._check_enough(history, layout)
        encoding = earlier["_simulator"].encoding if earlier else self._measure(history, layout)
        problem = _PROBLEMS[type(encoding)](encoding, history, self)
        _warn_of_spikes(problem, layout)
        model = self._new_model(encoding, problem.plan, seeded_generator(weights_rng))
        problem.check_size(model)
        model.to(device, torch.float32)
        if earlier:
            model.load_state_dict(earlier["net_"].module_.state_dict())
        trained, held = self._split(problem.stretches, split_rng)
        train_set = problem.dataset(trained, device, split_rng)
        valid_set = None if held is None else problem.dataset(held, device, None)
        settings = {x.name: getattr(self, x.name) for x in dataclasses.fields(Recipe)}
        budget = self._budget(problem) if problem.varies.any() else Budget(1, 1)
        with one_torch_thread():
            net = train(
                partial(LossNet, **self._net_settings()),
                model,
                train_set,
                valid_set,
                Recipe(**{**settings, "weight_decay": 0.0}),  # The prior is in the loss.
                training_rng,
                history=earlier["net_"].history if earlier else None,
                budget=budget,
            )

        seed = int(weights_rng.integers(2**62))
        self._simulator = PREDICTORS[type(encoding)](net, encoding, problem.context, seed)
        self._plan, self._fitted_with = problem.plan, model_parameters(self)
        self.net_, self.history_, self.engine_ = net, net.history, net.module_.engine
        steps = encoding.native / encoding.step
        self.sp_ = [tuple(steps * x for x in periods) for periods in encoding.periods]
        self.log_transform_ = encoding.warp.logged
        self.fit_time_ = round(1000 * (time.perf_counter() - started))

    def _check_enough(self, history: History, layout: Layout) -> None:
        panel, _ = history.y.placed()
        if (panel.lengths - 1).sum() < _LEAST_INCREMENTS:
            raise ValueError(
                f"The history is too short: its longest series has values at "
                f"{panel.lengths.max()} time(s), and {type(self).__name__} needs at least "
                f"{_LEAST_INCREMENTS + 1} to learn how a series moves. Pass a longer history."
            )
        if len(unseen := np.flatnonzero(np.isnan(panel.values).all(axis=0))):
            warnings.warn(
                f"The channels {[layout.channel_name(n) for n in unseen.tolist()]} have no value "
                "in training, so nothing can be said of them: they stay NaN.",
                stacklevel=2,
            )

    def _measure(self, history: History, layout: Layout) -> Any:
        periods = (
            None if self.sp == "auto" else [float(x) for x in np.ravel(self.sp or ()) if x >= 2]
        )
        names = [layout.channel_name(n) for n in range(layout.n_channels)]
        return self._fit_encoding(history, names, log_transform=self.log_transform, sp=periods)

    def _split(
        self, stretches: ndarray, rng: np.random.Generator
    ) -> tuple[ndarray, ndarray | None]:
        """The first and last nodes of what is trained on, and of what is held out."""
        whole = stretches[:, stretches[0] < stretches[1]]
        if not (self.early_stopping or need_validation(self.callbacks)):
            return whole, None
        if whole.shape[1] >= _SERIES_TO_HOLD_OUT:
            held = hold_out(np.zeros(whole.shape[1]), self.validation_fraction, rng)
            return whole[:, ~held], whole[:, held]
        first, last = whole
        held_steps = np.ceil(self.validation_fraction * (last - first)).astype(int)
        cut = np.maximum(last - held_steps, first + 1)
        if not (cut < last).any():
            raise ValueError(
                "The history is too short to hold any of it out. Set early_stopping=False."
            )
        return np.stack([first, cut]), np.stack([cut, last])[:, cut < last]


def _warn_of_spikes(problem: Problem, layout: Layout) -> None:
    """One code for a missing value, such as -9999, would set the width of every forecast."""
    for n in np.flatnonzero(problem.varies).tolist():
        steps = problem.grid.increments[n]
        change = steps.of(problem.residuals[:, n]) * steps.weight
        turns = change[1:] * change[:-1] < 0
        heights = turns * np.minimum(np.abs(change[1:]), np.abs(change[:-1]))
        if heights.any() and heights.max() > _SPIKE * np.quantile(np.abs(change[change != 0]), 0.8):
            warnings.warn(
                f"Channel {layout.channel_name(n)!r} has the lone value "
                f"{problem.grid.y[steps.after[heights.argmax()], n]:g}, over {_SPIKE} usual steps "
                "from its neighbours. It will widen all forecasts. If it is an error, make it NaN.",
                stacklevel=2,
            )
