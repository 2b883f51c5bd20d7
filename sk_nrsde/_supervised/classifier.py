"""What the classifiers of series and of images share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy import ndarray
from scipy.special import softmax
from sklearn.metrics import accuracy_score

from sk_nrsde._base.choices import Choices
from sk_nrsde._base.parameters import NON_NEGATIVE, SHARE, Constraint, parameter
from sk_nrsde._data.argument_types import Data, Seed
from sk_nrsde._data.tables.foreign import as_pandas
from sk_nrsde._data.tables.names import reordering
from sk_nrsde._data.targets import as_weights
from sk_nrsde._linear_memory.linear_memory import LinearMemory
from sk_nrsde._supervised.chance import warn_if_at_chance
from sk_nrsde._supervised.supervised import Supervised
from sk_nrsde._supervised.tasks import Targets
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
        """Return the accuracy of `predict`."""
        predicted = self.predict(X)
        index = self._input().reader.index(X, len(predicted)).with_ids_of(y)
        truth = as_pandas(y)
        if np.ndim(predicted) == 1:
            truth = as_labels(y, index)
        else:
            index.check(y, len(truth), "y")
            names = tuple(getattr(truth, "columns", ())), tuple(predicted.columns)
            order = reordering(*names)
            truth = truth.iloc[:, order] if order else truth
        return float(
            accuracy_score(truth, predicted, sample_weight=as_weights(sample_weight, index))
        )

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

    def _warn_if_untrained(
        self, memory: LinearMemory | None, trained: Targets, validated: Targets
    ) -> None:
        warn_if_at_chance(self.net_, memory, trained, validated)

    def _choices(self) -> Choices:
        return super()._choices() | {label_smoothing: self._training_choice("label_smoothing")}

    def _derive(self) -> None:
        super()._derive()
        self.classes_: ndarray
        self.n_classes_ = len(self.classes_)
