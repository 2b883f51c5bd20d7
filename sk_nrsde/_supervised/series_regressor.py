"""The series regressor, as scikit-learn and sktime call it."""

from collections.abc import Hashable, Mapping
from typing import Any, Self

import pandas as pd
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from sk_nrsde._base.sktime_adapter import SktimeRegressor
from sk_nrsde._data.argument_types import Data
from sk_nrsde._data.tables.input_rows import series_ids
from sk_nrsde._data.targets import SampleIndex, as_weights
from sk_nrsde._supervised.prefixes import running_outputs, scored_outputs
from sk_nrsde._supervised.series.readers import has_targets_per_time
from sk_nrsde._supervised.series_estimator import SERIES_ATTRIBUTES, SeriesEstimator
from sk_nrsde._supervised.stream import Stream
from sk_nrsde._supervised.tasks.numbers import Numbers, as_targets

_SPREAD_DRAWS = 50


class SeriesRegressor(SeriesEstimator, SktimeRegressor):
    """Replaces sktime's input handling, which refuses several forms and drops timestamps."""

    _shared_doc = f"""
    {{model}}

    Series may have missing values, unequal lengths and times of their own. One model predicts all
    targets, by least squares. The estimator scales the data and the targets itself, and works in
    both scikit-learn and sktime.

    Parameters
    ----------
    {{parameters}}

    Attributes
    ----------
    n_outputs_ : int
        The number of targets.{SERIES_ATTRIBUTES}

    Examples
    --------
    >>> import numpy as np
    >>> from sk_nrsde import {{name}}
    >>> X = np.random.default_rng(0).normal(size=(300, 1, 10)).cumsum(axis=2)
    >>> y = X.max(axis=(1, 2))
    >>> regressor = {{name}}(max_epochs=15, random_state=0)
    >>> regressor.fit(X[:250], y[:250]).score(X[250:], y[250:]) > 0.8
    True"""

    _task = Numbers()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data | None = None,
        *,
        X_val: Data | None = None,
        y_val: Data | None = None,
        sample_weight_val: Data | None = None,
    ) -> Self:
        """Train on series and their targets.

        Parameters
        ----------
        X : array, list or DataFrame
            A (series, channels, time) array or tensor, a (series, time) table, a list of
            (channels, time) arrays or of time-indexed DataFrames, sktime's nested or multi-index
            DataFrame, or the result of `from_long`. NaN is a missing value.
        y : array-like of shape (series,) or (series, targets)
            In the order of `X`. Each target is standardised, so all count alike. For targets per
            time, pass a pandas object indexed by (id, time), in which NaN is unlabelled, or the y
            of ``from_long(..., per_time=True)``.
        sample_weight : array-like of shape (series,), optional
            A series of weight 0 is left out altogether. With targets per time, it may also be
            indexed as `y` is.
        X_val, y_val, sample_weight_val : optional
            Validation data, in the same forms. They are never trained on. They replace the share
            that `early_stopping` would hold out, and set the network's share beside the memory.

        Returns
        -------
        self
        """
        source = self._input_for(X, y)
        self._train(source, (X, y, sample_weight), (X_val, y_val, sample_weight_val))
        return self

    def predict(self, X: Data, return_std: bool = False) -> Any:
        """Return each series' targets, in the shape of the training `y`.

        As in sktime, a DataFrame of several columns gives a DataFrame, and one of a single column
        gives a (series,) array.

        With `return_std`, also return the standard deviation over 50 single solves, each with its
        own gate and noise. It shows how much a prediction depends on those draws. It leaves out
        the noise of the targets, so it is not the size of the error.
        """
        predictor = self._predictor("predict")
        panel = predictor.read(X)
        form = self._targets
        ids = series_ids(X)
        mean = form.shaped(form.restored(predictor.outputs(panel)), ids)
        if not return_std:
            return mean
        draws = predictor.sampled_outputs(panel, _SPREAD_DRAWS, None)
        return mean, form.shaped((draws - draws[0]).std(axis=0, ddof=1) * form.std, ids)

    def predict_path(self, X: Data, at: Data | None = None) -> pd.Series | pd.DataFrame:
        """Return `predict` of each series up to every observation, or up to other times.

        Parameters
        ----------
        X : as in `predict`
        at : optional
            Times for all series, an (id, time) MultiIndex, or targets per time. The answer at a
            time is that at the last observation up to it. The default is every observation.

        Returns
        -------
        Series, or for several targets DataFrame
            Indexed by the id and the time that `X` gives, or else by positions.
        """
        outputs, index = running_outputs(
            self._predictor("predict_path"), X, at, type(self).__name__
        )
        form = self._targets
        table = pd.DataFrame(form.restored(outputs), index, form.names)
        return table if form.is_table else table[0].rename(None)

    def stream(self, static: Mapping[Hashable, Any] | pd.Series | None = None) -> Stream:
        """Return the state of one new series, which takes its values as they arrive.

        It has ``update(time, {channel: value})``, and ``predict(at=None)``.
        `static` maps each covariate to its value. The model must be causal.
        """
        return Stream(self, static)

    def score(
        self,
        X: Data,
        y: Data,
        sample_weight: Data | None = None,
        multioutput: Data = "uniform_average",
    ) -> Any:
        """Return the R^2 of `predict`, or for targets per time that of `predict_path`.

        `multioutput` is as in ``sklearn.metrics.r2_score``.
        """
        if has_targets_per_time(X, y):
            given = X, y, sample_weight, type(self).__name__
            outputs, y, sample_weight = scored_outputs(self._predictor("score"), *given)
            predicted = self._targets.restored(outputs)
            index = SampleIndex(len(y), None, "targets")
        else:
            predicted = self.predict(X)
            index = self._input().reader.index(X, len(predicted)).with_ids_of(y)
        truth = as_targets(self._targets.in_order(y), index)
        weights = as_weights(sample_weight, index)
        return r2_score(truth, predicted, sample_weight=weights, multioutput=multioutput)

    def _derive(self) -> None:
        super()._derive()
        self.n_outputs_ = len(self._targets.mean)
