"""The series classifier, as scikit-learn and sktime call it."""

import copy
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import sklearn.base
import torch
from numpy import ndarray
from scipy.special import softmax
from sklearn.model_selection import KFold, cross_val_predict
from sktime.classification.base import BaseClassifier

from sk_nrsde._estimator.encoding import Encoder
from sk_nrsde._estimator.labels import LabelLearner
from sk_nrsde._estimator.parameters import SeriesClassifierParameters
from sk_nrsde._estimator.runtime import new_rng
from sk_nrsde._estimator.saving.kinds import SavedLearner
from sk_nrsde._estimator.series import SERIES_ATTRIBUTES, SERIES_TAGS, SeriesEstimator
from sk_nrsde._estimator.targets import as_labels
from sk_nrsde._estimator.variants import affordable_variants, with_variants
from sk_nrsde._training.batches import DeviceDataset
from sk_nrsde.data.forms import series_ids, splittable
from sk_nrsde.data.stored import Series


def _has_several_columns(y: Any) -> bool:
    return getattr(y, "ndim", 1) == 2 and y.shape[1] > 1


class SeriesClassifier(
    SeriesEstimator,
    SeriesClassifierParameters,
    LabelLearner,
    SavedLearner,
    BaseClassifier,
    sklearn.base.ClassifierMixin,
    sklearn.base.BaseEstimator,
):
    """Replaces sktime's input handling, which refuses several forms and drops timestamps."""

    _usage_doc = """
    Series may have missing values, unequal lengths and times of their own. The estimator scales the
    data and encodes the labels itself, and works in both scikit-learn and sktime."""
    _attributes_doc = f"""
    classes_ : ndarray
        The labels, in the order of `predict_proba`'s columns.{SERIES_ATTRIBUTES}"""

    _REBUILT = (*SavedLearner._REBUILT, "classifiers_", "_class_dictionary")
    _tags: ClassVar[dict[str, Any]] = {
        **SERIES_TAGS,
        "capability:predict_proba": True,
        "capability:class_weight": True,
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on labelled series.

        Parameters
        ----------
        X : array, list or DataFrame
            A (series, channels, time) array or tensor, a (series, time) table, a list of
            (channels, time) arrays or of time-indexed DataFrames, sktime's nested or multi-index
            DataFrame, or the result of `from_long`. NaN is a missing value.
        y : array-like of shape (series,)
            The labels, in the order of `X`. As in sktime, a table with several columns trains one
            model for each.
        sample_weight : array-like of shape (series,), optional
            A series of weight 0 is left out altogether.

        Returns
        -------
        self
        """
        panel, layout = self._read_for_fit(X)
        if self.train_on_prefixes and self.interpolation != "rectilinear":
            raise ValueError(
                f"train_on_prefixes=True needs interpolation='rectilinear': a {self.interpolation} "
                "path shows a value before it is observed, and early outputs would rely on that."
            )
        if _has_several_columns(y):
            if sample_weight is not None:
                raise ValueError("sample_weight needs a y of one column. Fit each one separately.")
            return self._fit_each_column(X, y)
        self._fit_labels(panel, layout, self._roster(X, len(panel)), y, sample_weight)
        self._number_classes()
        return self

    def predict_proba(self, X: Any) -> Any:
        """Return each series' class probabilities, as (series, classes) in `classes_` order."""
        self.check_is_fitted("predict_proba")
        if columns := self._columns():
            tables = [pd.DataFrame(x.predict_proba(X), series_ids(X), x.classes_) for x in columns]
            return pd.concat(tables, axis=1, keys=self.classifiers_.columns)
        return softmax(self._outputs(self._read(X)), axis=1)

    def predict(self, X: Any) -> Any:
        """Return each series' most probable label."""
        self.check_is_fitted("predict")
        if columns := self._columns():
            table = pd.DataFrame(dict(enumerate(x.predict(X) for x in columns)), series_ids(X))
            return table.set_axis(self.classifiers_.columns, axis=1)
        return self.classes_[self._outputs(self._read(X)).argmax(axis=1)]

    def predict_proba_path(self, X: Any) -> pd.DataFrame:
        """Return the class probabilities at every observation, for monitoring.

        A row is `predict_proba` of the series up to that time, so later data never change it. With
        ``interpolation="rectilinear"`` one solve gives all rows, as far as `max_steps` reaches.
        Otherwise each may need its own. Use `train_on_prefixes` if early rows matter.

        Returns
        -------
        DataFrame
            Indexed by the id and the time that `X` gives, or else by positions, with a column for
            each of `classes_`. The series are in the order of `X`.
        """
        self._require_one_model("predict_proba_path")
        outputs, index = self._outputs_of_prefixes(X)
        return pd.DataFrame(softmax(outputs, axis=1), index, self.classes_)

    def _trains_on_prefixes(self) -> bool:
        return bool(self.train_on_prefixes)

    def _augmented(
        self, train_set: DeviceDataset, encoder: Encoder, samples: Series, rng: np.random.Generator
    ) -> DeviceDataset:
        wanted = self.augment
        if wanted == "auto":
            wanted = not (encoder.derived.shapes or self.train_on_prefixes)
            wanted = wanted and affordable_variants(encoder, samples) > 1
        if not wanted:
            return train_set
        return with_variants(train_set, encoder, samples, self.max_epochs, rng)

    def _number_classes(self) -> None:
        self._class_dictionary = {label: code for code, label in enumerate(self.classes_)}

    def _fit_state(self) -> dict[str, Any] | None:
        if not (columns := self._columns()):
            return super()._fit_state()
        return {"columns": self.classifiers_.columns, "fits": [x._fit_state() for x in columns]}

    def _restore_fit(self, fit: dict[str, Any], device: torch.device | None) -> None:
        if "columns" not in fit:
            super()._restore_fit(fit, device)
            return self._number_classes()
        columns = [sklearn.base.clone(self) for _ in fit["fits"]]
        for classifier, own in zip(columns, fit["fits"], strict=True):
            classifier._restore_fit(own, device)
        return self._set_columns(fit["columns"], columns)

    def _columns(self) -> list[Self]:
        """The classifier of each column, if `y` had several."""
        return list(self.classifiers_.iloc[0]) if "classifiers_" in vars(self) else []

    def _require_one_model(self, method: str) -> None:
        self.check_is_fitted(method)
        if self._columns():
            raise ValueError(
                f"y had several columns, so there are several models. Call {method} on one of "
                "them, such as classifiers_.iloc[0, 0]."
            )

    def _fit_each_column(self, X: Any, y: Any) -> Self:
        table = y if isinstance(y, pd.DataFrame) else pd.DataFrame(y)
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
        self.fit_time_ = sum(x.fit_time_ for x in fitted)
        self._is_fitted = True

    def _fit_predict_boilerplate(
        self, X: Any, y: Any, cv: Any, change_state: bool, method: str
    ) -> ndarray:
        # sktime's out-of-fold predictions fail on string labels and on most forms of X.
        if cv is None or _has_several_columns(y):
            return super()._fit_predict_boilerplate(X, y, cv, change_state, method)
        if isinstance(cv, int):
            seed = int(new_rng(self.random_state).integers(2**32))
            cv = KFold(cv, shuffle=True, random_state=seed)
        series = splittable(X)
        labels = as_labels(y, self._roster(X, len(series)))
        if change_state:
            self.fit(X, y)
        return cross_val_predict(self, series, labels, cv=cv, method=method)
