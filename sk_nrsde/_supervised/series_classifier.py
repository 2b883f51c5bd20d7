"""The series classifier, as scikit-learn and sktime call it."""

import copy
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import pandas as pd
import sklearn.base
import torch
from numpy import ndarray
from scipy.special import softmax
from sklearn.metrics import accuracy_score
from sklearn.model_selection import KFold, cross_val_predict

from sk_nrsde._base.choices import Choices
from sk_nrsde._base.parameters import check_parameters, parameter
from sk_nrsde._base.runtime import new_rng
from sk_nrsde._base.sktime_adapter import SktimeClassifier, mark_fitted
from sk_nrsde._data.argument_types import Data
from sk_nrsde._data.tables.foreign import as_pandas
from sk_nrsde._data.tables.input_rows import series_ids, splittable
from sk_nrsde._files.codec import Tree
from sk_nrsde._supervised.classifier import Classifier
from sk_nrsde._supervised.predictor import Predictor
from sk_nrsde._supervised.prefixes import running_outputs, scored_outputs
from sk_nrsde._supervised.series import rules
from sk_nrsde._supervised.series.readers import has_targets_per_time
from sk_nrsde._supervised.series_estimator import SERIES_ATTRIBUTES, SeriesEstimator
from sk_nrsde._supervised.stream import Stream
from sk_nrsde._supervised.tasks.classes import as_labels


def _has_several_columns(y: Data) -> bool:
    shape: tuple[int, ...] = getattr(y, "shape", ())
    return len(shape) == 2 and shape[1] > 1


@dataclass(kw_only=True, repr=False, eq=False)
class SeriesClassifier(SeriesEstimator, Classifier, SktimeClassifier):
    """Replaces sktime's input handling, which refuses several forms and drops timestamps."""

    augment: bool | Literal["auto"] = parameter(
        "auto",
        """Train mostly on variants of the series, which are shifted, warped in time and rescaled.
        'auto' does so for up to 600 series of modest size, unless all share a shape or
        train_on_prefixes is set.""",
    )
    train_on_prefixes: bool = parameter(
        False,
        """Train the output at every step towards the series' label, and not only the last, so that
        the early rows of predict_proba_path mean something. It needs
        interpolation='rectilinear'.""",
    )

    _shared_doc = f"""
    {{model}}

    Series may have missing values, unequal lengths and times of their own. The estimator scales the
    data and encodes the labels itself, and works in both scikit-learn and sktime.

    Parameters
    ----------
    {{parameters}}

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of `predict_proba`'s columns.{SERIES_ATTRIBUTES}

    Examples
    --------
    >>> from sktime.datasets import load_japanese_vowels
    >>> from sk_nrsde import {{name}}
    >>> X, y = load_japanese_vowels(split="train")
    >>> classifier = {{name}}(max_epochs=8, random_state=0).fit(X, y)
    >>> classifier.score(*load_japanese_vowels(split="test")) > 0.9
    True"""

    _DERIVED = (*Classifier._DERIVED, "classifiers_")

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
        """Train on labelled series.

        Parameters
        ----------
        X : array, list or DataFrame
            A (series, channels, time) array or tensor, a (series, time) table, a list of
            (channels, time) arrays or of time-indexed DataFrames, sktime's nested or multi-index
            DataFrame, or the result of `from_long`. NaN is a missing value.
        y : array-like of shape (series,)
            The labels, in the order of `X`. As in sktime, a table with several columns trains one
            model for each. For labels per time, pass a Series indexed by (id, time), in which NaN
            is unlabelled, or the y of ``from_long(..., per_time=True)``.
        sample_weight : array-like of shape (series,), optional
            A series of weight 0 is left out altogether. With targets per time, it may also be
            indexed as `y` is.
        X_val, y_val, sample_weight_val : optional
            Validation data, in the same forms. They are never trained on. They replace the share
            that `early_stopping` would hold out, and set the network's share beside the memory.
            The probabilities are calibrated on them.

        Returns
        -------
        self
        """
        check_parameters(self)
        source = self._input_for(X, y)
        per_time = source.reader.per_time
        if self.train_on_prefixes and not per_time and self.interpolation != "rectilinear":
            raise ValueError(
                f"train_on_prefixes=True needs interpolation='rectilinear': a {self.interpolation} "
                "path shows a value before it is observed, and early outputs would rely on that."
            )
        if _has_several_columns(y) and not per_time:
            if sample_weight is not None or X_val is not None or y_val is not None:
                name = "X_val" if sample_weight is None else "sample_weight"
                raise ValueError(f"{name} needs a y of one column. Fit each one separately.")
            return self._fit_each_column(X, y)
        self._train(source, (X, y, sample_weight), (X_val, y_val, sample_weight_val))
        return self

    def predict_proba(self, X: Data) -> Any:
        """Return each series' class probabilities, as (series, classes) in `classes_` order."""
        columns = self._columns()
        if columns:
            tables = [pd.DataFrame(x.predict_proba(X), series_ids(X), x.classes_) for x in columns]
            return pd.concat(tables, axis=1, keys=self.classifiers_.columns)
        return softmax(self._predictor("predict_proba")(X), axis=1)

    def predict(self, X: Data) -> Any:
        """Return each series' most probable label."""
        columns = self._columns()
        if columns:
            table = pd.DataFrame(dict(enumerate(x.predict(X) for x in columns)), series_ids(X))
            return table.set_axis(self.classifiers_.columns, axis=1)
        best = self._predictor("predict")(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba_path(self, X: Data, at: Data | None = None) -> pd.DataFrame:
        """Return the class probabilities at every observation, or at other times.

        A row is `predict_proba` of the series up to that time, so later data never change it. With
        ``interpolation="rectilinear"`` one solve gives all rows, as far as `max_steps` reaches.
        Otherwise each may need its own. A fit on labels per time has one solve for all rows.

        Parameters
        ----------
        X : as in `predict`
        at : optional
            Times for all series, an (id, time) MultiIndex, or targets per time. The answer at a
            time is that at the last observation up to it. The default is every observation.

        Returns
        -------
        DataFrame
            Indexed by the id and the time that `X` gives, or else by positions, with a column for
            each of `classes_`. The series are in the order of `X`.
        """
        predictor = self._predictor("predict_proba_path")
        outputs, index = running_outputs(predictor, X, at, type(self).__name__)
        return pd.DataFrame(softmax(outputs, axis=1), index, self.classes_)

    def predict_path(self, X: Data, at: Data | None = None) -> pd.Series:
        """Return the most probable label in each row of `predict_proba_path`."""
        outputs, index = running_outputs(
            self._predictor("predict_path"), X, at, type(self).__name__
        )
        return pd.Series(self.classes_[outputs.argmax(axis=1)], index)

    def stream(self, static: Mapping[Hashable, Any] | pd.Series | None = None) -> Stream:
        """Return the state of one new series, which takes its values as they arrive.

        It has ``update(time, {channel: value})``, ``predict(at=None)`` and ``predict_proba``.
        `static` maps each covariate to its value. The model must be causal.
        """
        return Stream(self, static)

    def score(self, X: Data, y: Data, sample_weight: Data | None = None) -> float:
        """Return the accuracy of `predict`, or for labels per time that of `predict_path`."""
        if not has_targets_per_time(X, y):
            return super().score(X, y, sample_weight)
        given = X, y, sample_weight, type(self).__name__
        outputs, truth, weights = scored_outputs(self._predictor("score"), *given)
        truth = self._task.without_gaps(truth)
        predicted = self.classes_[outputs.argmax(axis=1)]
        return float(accuracy_score(truth, predicted, sample_weight=weights))

    def _choices(self) -> Choices:
        return super()._choices() | {rules.augment: self._training_choice("augment")}

    def _fit_state(self) -> Tree | None:
        columns = self._columns()
        if not columns:
            return super()._fit_state()
        return {"columns": self.classifiers_.columns, "fits": [x._fit_state() for x in columns]}

    def _restore_fit(self, fit: Tree, device: torch.device | None) -> None:
        if "columns" not in fit:
            return super()._restore_fit(fit, device)
        columns = [sklearn.base.clone(self) for _ in fit["fits"]]
        for classifier, own in zip(columns, fit["fits"], strict=True):
            classifier._restore_fit(own, device)
        return self._set_columns(fit["columns"], columns)

    def _columns(self) -> list[Self]:
        """The classifier of each column, if `y` had several."""
        return list(self.classifiers_.iloc[0]) if "classifiers_" in vars(self) else []

    def _predictor(self, method: str) -> Predictor:
        if self._columns():
            raise ValueError(
                f"y had several columns, so there are several models. Call {method} on one of "
                "them, such as classifiers_.iloc[0, 0]."
            )
        return super()._predictor(method)

    def _fit_each_column(self, X: Data, y: Data) -> Self:
        table = y if isinstance(y, pd.DataFrame) else pd.DataFrame(as_pandas(y))
        starts = [sklearn.base.clone(self) for _ in table]
        if self.warm_start and self._columns() and table.columns.equals(self.classifiers_.columns):
            starts = [copy.deepcopy(x).set_params(**self.get_params()) for x in self._columns()]
        columns = (column if table is y else column.to_numpy() for _, column in table.items())
        fitted = [start.fit(X, column) for start, column in zip(starts, columns, strict=True)]
        self.reset()
        self._set_columns(table.columns, fitted)
        return self

    def _set_columns(self, names: pd.Index, fitted: list[Self]) -> None:
        self.classifiers_ = pd.DataFrame([fitted], columns=names)
        self.n_features_in_ = fitted[0].n_features_in_
        self.fit_time_: int = sum(x.fit_time_ for x in fitted)
        mark_fitted(self)

    def _out_of_fold(self, X: Data, y: Data, cv: object, method: str) -> ndarray | None:
        """The predictions of `fit_predict`, or None where sktime's own will do."""
        if cv is None or _has_several_columns(y):
            return None
        if isinstance(cv, int):
            seed = int(new_rng(self.random_state).integers(2**32))
            cv = KFold(cv, shuffle=True, random_state=seed)
        series = splittable(X)
        labels = as_labels(y, self._input().reader.index(X, len(series)))
        return cross_val_predict(self, series, labels, cv=cv, method=method)
