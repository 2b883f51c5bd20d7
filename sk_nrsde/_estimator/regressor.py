"""The series regressor, as scikit-learn and sktime call it."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import sklearn.base
import torch
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sktime.regression.base import BaseRegressor

from sk_nrsde._estimator.learner import Task
from sk_nrsde._estimator.saving.kinds import SavedLearner
from sk_nrsde._estimator.series import SERIES_ATTRIBUTES, SERIES_TAGS, SeriesEstimator
from sk_nrsde._estimator.targets import TargetLayout, as_targets, as_weights
from sk_nrsde._training.net import RegressorNet
from sk_nrsde.data.forms import series_ids

_SPREAD_DRAWS = 50


class SeriesRegressor(
    SeriesEstimator,
    SavedLearner,
    BaseRegressor,
    sklearn.base.RegressorMixin,
    sklearn.base.BaseEstimator,
):
    """Replaces sktime's input handling, which refuses several forms and drops timestamps."""

    _targets: TargetLayout

    _usage_doc = """
    Series may have missing values, unequal lengths and times of their own. One model predicts all
    targets, by least squares. The estimator scales the data and the targets itself, and works in
    both scikit-learn and sktime."""
    _attributes_doc = f"""
    n_outputs_ : int
        The number of targets.{SERIES_ATTRIBUTES}"""

    _tags: ClassVar[dict[str, Any]] = {**SERIES_TAGS, "capability:multioutput": True}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on series and their targets.

        Parameters
        ----------
        X : array, list or DataFrame
            A (series, channels, time) array or tensor, a (series, time) table, a list of
            (channels, time) arrays or of time-indexed DataFrames, sktime's nested or multi-index
            DataFrame, or the result of `from_long`. NaN is a missing value.
        y : array-like of shape (series,) or (series, targets)
            In the order of `X`. Each target is standardised, so all count alike.
        sample_weight : array-like of shape (series,), optional
            A series of weight 0 is left out altogether.

        Returns
        -------
        self
        """
        panel, layout = self._read_for_fit(X)
        roster = self._roster(X, len(panel))
        targets = as_targets(self._targets.in_order(y) if self._continues() else y, roster)
        weight = as_weights(sample_weight, roster)
        form = self._targets if self._continues() else TargetLayout.fit(y, targets[weight > 0])
        scaled = np.where(weight[:, None] > 0, form.standardize(targets), 0)
        make_net = partial(RegressorNet, criterion=torch.nn.MSELoss, criterion__reduction="none")
        baseline = np.average(scaled, axis=0, weights=weight)
        task = Task(scaled.astype(np.float32), weight, np.zeros(len(panel)), baseline, make_net)
        self._fit_task(panel, layout, task)
        self._targets, self.n_outputs_ = form, len(baseline)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return each series' targets, in the shape of the training `y`.

        As in sktime, a DataFrame of several columns gives a DataFrame, and one of a single column
        gives a (series,) array.

        With `return_std`, also return the standard deviation over 50 single solves, each with its
        own gate and noise. It shows how much a prediction depends on those draws. It leaves out
        the noise of the targets, so it is not the size of the error.
        """
        self.check_is_fitted("predict")
        panel, form, ids = self._read(X), self._targets, series_ids(X)
        mean = form.shaped(self._outputs(panel) * form.std + form.mean, ids)
        if not return_std:
            return mean
        draws = self._sampled_outputs(panel, _SPREAD_DRAWS, None)
        return mean, form.shaped((draws - draws[0]).std(axis=0, ddof=1) * form.std, ids)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, multioutput: Any = "uniform_average"
    ) -> Any:
        """Return the R^2 of `predict`. `multioutput` is as in ``sklearn.metrics.r2_score``."""
        predicted = self.predict(X)
        truth = as_targets(self._targets.in_order(y), self._roster(X, len(predicted)))
        return r2_score(truth, predicted, sample_weight=sample_weight, multioutput=multioutput)
