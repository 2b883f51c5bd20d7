"""Training of a generative model on a history."""

import warnings
from functools import partial

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._base.fitting import Fit
from sk_nrsde._base.runtime import one_torch_thread
from sk_nrsde._data.convert import Layout
from sk_nrsde._data.history import History
from sk_nrsde._forecasting.generative_estimator import GenerativeEstimator
from sk_nrsde._forecasting.generative_families import Problem
from sk_nrsde._training.net import LossNet
from sk_nrsde._training.rules import Budget
from sk_nrsde._training.train import seeded_generator

_LEAST_INCREMENTS = 2
_SERIES_TO_HOLD_OUT = 10
_SPIKE = 100


def learn(estimator: GenerativeEstimator, fit: Fit, history: History, layout: Layout) -> None:
    """Train the estimator's family on `history`, and set what is saved of that."""
    family, streams = estimator._family, fit.streams
    family.check()
    _check_enough(history, layout, type(estimator).__name__)
    support = fit.earlier._support if fit.earlier else family.support(history, layout.labels)
    history = support.stretched(history) if support else history
    encoder = fit.earlier._encoder if fit.earlier else family.measure(history, support)
    problem = family.problem(encoder, history)
    _warn_of_spikes(problem, layout)
    model = family.model(encoder, problem.plan, seeded_generator(streams.weights))
    problem.check_size(model)
    model.to(fit.device, torch.float32)

    trained, held = _split(fit, problem.stretches, estimator.validation_fraction)
    train_set = problem.dataset(trained, fit.device, streams.split)
    valid_set = None if held is None else problem.dataset(held, fit.device, None)
    budget = family.budget(problem) if problem.varies.any() else Budget(1, 1)
    with one_torch_thread():
        fit.train(partial(LossNet, **family.net_settings()), model, (train_set, valid_set), budget)
    estimator._encoder, estimator._plan, estimator._context = encoder, problem.plan, problem.context
    estimator._support, estimator._seed = support, int(streams.weights.integers(2**62))


def _check_enough(history: History, layout: Layout, owner: str) -> None:
    panel, _ = history.y.placed()
    if (panel.lengths - 1).sum() < _LEAST_INCREMENTS:
        raise ValueError(
            f"The history is too short: its longest series has values at "
            f"{panel.lengths.max()} time(s), and {owner} needs at least "
            f"{_LEAST_INCREMENTS + 1} to learn how a series moves. Pass a longer history."
        )
    if len(unseen := np.flatnonzero(np.isnan(panel.values).all(axis=0))):
        warnings.warn(
            f"The channels {[layout.labels[n] for n in unseen]} have no value "
            "in training, so nothing can be said of them: they stay NaN.",
            stacklevel=2,
        )


def _split(fit: Fit, stretches: ndarray, fraction: float) -> tuple[ndarray, ndarray | None]:
    """The first and last nodes of what is trained on, and of what is held out."""
    whole = stretches[:, stretches[0] < stretches[1]]
    if not fit.validates:
        return whole, None
    if whole.shape[1] >= _SERIES_TO_HOLD_OUT:
        held = fit.held_out(np.zeros(whole.shape[1]))
        return whole[:, ~held], whole[:, held]
    first, last = whole
    held_steps = np.ceil(fraction * (last - first)).astype(int)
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
                f"Channel {layout.labels[n]!r} has the lone value "
                f"{problem.grid.y[steps.after[heights.argmax()], n]:g}, over {_SPIKE} usual steps "
                "from its neighbours. It will widen all forecasts. If it is an error, make it NaN.",
                stacklevel=2,
            )
