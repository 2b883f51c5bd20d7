"""What every classifier does with labels."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray
from scipy.special import softmax
from sklearn.metrics import accuracy_score

from sk_nrsde._estimator.learner import Learner, Task
from sk_nrsde._estimator.parameters import ClassifierParameters
from sk_nrsde._estimator.targets import (
    Roster,
    as_labels,
    as_weights,
    check_order,
    check_some_weight,
    class_weights,
)
from sk_nrsde._training.net import ClassifierNet


class LabelLearner(ClassifierParameters, Learner):
    """A `Learner` whose outputs are the logits of `classes_`."""

    classes_: ndarray
    predict: Callable[[Any], ndarray]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict`."""
        predicted = self.predict(X)
        check_order(y, "y", self._roster(X, len(predicted)).ids)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def sample_proba(self, X: Any, n_samples: int = 100, random_state: Any = None) -> ndarray:
        """Return the class probabilities of single random solves, as (n_samples, len(X), classes).

        Each has its own gate, and an SDE's its own noise. Their spread shows how much a prediction
        depends on those draws, and is no confidence interval. All of `X` shares the draws.

        Parameters
        ----------
        X : as in `predict`
        n_samples : int
        random_state : int or numpy generator, optional
            None is a seed that the fit has fixed, so that a call can be repeated.
        """
        self._require_one_model("sample_proba")
        return softmax(self._sampled_outputs(self._read(X), n_samples, random_state), axis=2)

    def _fit_labels(
        self, samples: Any, layout: Any, roster: Roster, y: Any, sample_weight: Any
    ) -> None:
        labels = as_labels(y, roster)
        classes = self.classes_ if self._continues() else np.unique(labels)
        codes = pd.Index(classes).get_indexer(pd.Index(labels)).astype(np.int64)
        if (codes < 0).any():
            raise ValueError(
                f"y has the label {labels.tolist()[codes.argmin()]!r}, but warm_start=True goes on "
                f"from a model of {classes.tolist()}. Set warm_start=False."
            )
        if len(classes) == 1:
            warnings.warn("y has a single label, so every prediction will be it.", stacklevel=3)
        weight = as_weights(sample_weight, roster)
        totals = np.bincount(codes, weight, minlength=len(classes))
        weight = weight * class_weights(self.class_weight, classes, totals)[codes]
        check_some_weight(weight)

        auto = 20 / max(int(np.count_nonzero(weight)), 200)
        smoothing = auto if self.label_smoothing == "auto" else float(self.label_smoothing)
        make_net = partial(
            ClassifierNet,
            criterion__reduction="none",
            criterion__label_smoothing=smoothing,
            classes=np.arange(len(classes)),
        )
        shares = np.bincount(codes, weight, minlength=len(classes)) / weight.sum()
        prior = ((1 - smoothing) * shares + smoothing / len(classes)).clip(min=1e-6)
        self._fit_task(samples, layout, Task(codes, weight, codes, np.log(prior), make_net))
        self.classes_, self.n_classes_ = classes, len(classes)
