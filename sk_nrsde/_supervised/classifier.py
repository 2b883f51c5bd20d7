"""What the classifiers of series and of images share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy import ndarray
from scipy.special import softmax
from sklearn.metrics import accuracy_score

from sk_nrsde._base.choices import Choices
from sk_nrsde._base.fitting import Fit
from sk_nrsde._base.parameters import NON_NEGATIVE, SHARE, Constraint, parameter
from sk_nrsde._data.argument_types import Data, Seed
from sk_nrsde._data.targets import as_table, as_weights
from sk_nrsde._supervised.chance import warn_if_at_chance
from sk_nrsde._supervised.inputs import Examples
from sk_nrsde._supervised.measuring import Measured
from sk_nrsde._supervised.supervised import Supervised
from sk_nrsde._supervised.tasks.classes import Classes, as_labels
from sk_nrsde._training.rules import label_smoothing

_CLASS_WEIGHTS = Constraint(
    lambda x: isinstance(x, Mapping) and all(map(NON_NEGATIVE.allows, x.values())),
    "a dict of weights >= 0",
)


@dataclass(kw_only=True, repr=False, eq=False)
class Classifier(Supervised):
    """An estimator whose task is `Classes`."""

    class_weight: Mapping[Any, float] | Literal["balanced"] | None = parameter(
        None,
        """A weight for each label, which multiplies sample_weight. 'balanced' gives every class
        the same total.""",
        _CLASS_WEIGHTS,
    )
    label_smoothing: float | Literal["auto"] = parameter(
        "auto",
        """The share of each target that is spread over all classes. 'auto' is 0.1 up to 200
        samples and 20 / n beyond, so that it does not bias the probabilities of a large set.""",
        SHARE,
    )

    def score(self, X: Data, y: Data, sample_weight: Data | None = None) -> float:
        """Return the accuracy of `predict`. Of several columns, all known labels must be right."""
        predicted = self.predict(X)
        index = self._input().reader.index(X, len(predicted)).with_ids_of(y)
        weights = as_weights(sample_weight, index)
        if np.ndim(predicted) == 1:
            return float(accuracy_score(as_labels(y, index), predicted, sample_weight=weights))
        truth = as_table(y, predicted.columns)
        index.check(y, len(truth), "y")
        if truth.shape != predicted.shape:
            raise ValueError(
                f"y has {truth.shape[1]} columns, but the fit had {predicted.shape[1]}."
            )
        unknown = truth.isna().to_numpy()
        known_values = truth.astype(object).where(~unknown, None).to_numpy()
        is_right = (unknown | (known_values == predicted.to_numpy())).all(axis=1)
        return float(np.average(is_right, weights=weights * ~unknown.all(axis=1)))

    def sample_proba(self, X: Data, n_samples: int = 100, random_state: Seed = None) -> ndarray:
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
        predictor = self._predictor("sample_proba")
        outputs = predictor.sampled_outputs(predictor.read(X), n_samples, random_state)
        return softmax(outputs, axis=2)

    @property
    def _task(self) -> Classes:
        return Classes(self.class_weight, self.label_smoothing)

    def _conclude(
        self, fit: Fit[Any], trained: Examples, validated: Examples | None, measured: Measured
    ) -> None:
        warn_if_at_chance(self.net_, measured, trained.targets, (validated or trained).targets)

    def _choices(self) -> Choices:
        return super()._choices() | {label_smoothing: self._training_choice("label_smoothing")}

    def _derive(self) -> None:
        super()._derive()
        self.classes_: ndarray
        self.n_classes_ = len(self.classes_)
