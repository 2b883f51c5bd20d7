"""What sktime's public methods call on a fitted forecaster."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy import ndarray
from sktime.forecasting.base import BaseForecaster, ForecastingHorizon

from sk_nrsde._estimator.bridge import SklearnBridge
from sk_nrsde._estimator.declaring import check_parameters
from sk_nrsde._estimator.forecast import summaries
from sk_nrsde._estimator.forecast.horizons import as_horizon, index_of, labels_of, place
from sk_nrsde._estimator.forecast.parameters import ForecastParameters
from sk_nrsde._estimator.forecast.reading import Reader, Subject, tidy
from sk_nrsde._estimator.saving.kinds import SavedGenerative
from sk_nrsde.data.columns import reordering
from sk_nrsde.data.forms import is_collection
from sk_nrsde.data.limits import check_size

_DEFAULT_HORIZON = 10
_SKTIME_ATTRIBUTES = (
    "_fh",
    "_cutoff",
    "_y_metadata",
    "_y_mtype_last_seen",
    "_converter_store_y",
    "_is_vectorized",
)
_FRAMES = ["pd.DataFrame", "pd-multiindex", "pd_multiindex_hier"]


class SktimeHooks(ForecastParameters, SavedGenerative, SklearnBridge, BaseForecaster):
    """Where sktime passes on a horizon, these also take the past of new series."""

    _reader: Reader
    _subject: Subject
    _fh: ForecastingHorizon | None
    _steps: ndarray | None  # the horizon from a fit on series without labels
    _given_horizon: int | None  # the length of their future

    _SAVED = (*SavedGenerative._SAVED, "_reader", "_subject", "_steps", "_given_horizon", "step_")
    _REBUILT = (*SavedGenerative._REBUILT, *_SKTIME_ATTRIBUTES)
    _tags: ClassVar[dict[str, Any]] = {
        "authors": "sk_nrsde developers",
        "maintainers": "sk_nrsde developers",
        "y_inner_mtype": _FRAMES,
        "X_inner_mtype": _FRAMES,
        "requires-fh-in-fit": False,
        "X-y-must-have-same-index": False,
        "capability:multivariate": True,
        "capability:missing_values": True,
        "capability:categorical_in_X": False,
        "capability:insample": False,
        "capability:pred_int": True,
        "capability:pred_int:insample": False,
        "capability:update": True,
        "capability:random_state": True,
        "property:randomness": "derandomized",
    }

    def _fit_state(self) -> dict[str, Any] | None:
        # What sktime remembers, in terms of our own, since its private attributes may change.
        fit, seen, fh = super()._fit_state(), vars(self).get("_y_metadata"), self._fh
        return fit and {
            **fit,
            "cutoff": self._cutoff,
            "horizon": None if fh is None else [fh.to_pandas(), fh.is_relative, fh.freq],
            "form": seen and [seen["mtype"], seen["scitype"], list(seen["feature_names"])],
            "labels": self._converter_store_y,
        }

    def _restore_rest(self, fit: dict[str, Any]) -> None:
        super()._restore_rest(fit)
        self._cutoff, self._converter_store_y = fit["cutoff"], fit["labels"]
        self._fh = fit["horizon"] and ForecastingHorizon(*fit["horizon"])
        self._is_vectorized = False
        if fit["form"]:
            self._y_mtype_last_seen, scitype, names = fit["form"]
            self._y_metadata = {
                "mtype": self._y_mtype_last_seen,
                "scitype": scitype,
                "feature_names": names,
                "n_features": len(names),
            }

    def _update(
        self, y: pd.DataFrame, X: pd.DataFrame | None = None, update_params: bool = True
    ) -> Self:
        cutoff = self._cutoff.rename(y.index.names[-1])
        self._subject = self._reader.updated(self._subject, y, X)._replace(cutoff=cutoff)
        return self

    def _check_X_y(self, X: Any = None, y: Any = None, **options: Any) -> Any:
        X_inner, y_inner, *schemas = super()._check_X_y(tidy(X, "X"), tidy(y, "y"), **options)
        if isinstance(y, np.ndarray) and self.is_fitted:  # An array goes on after the cutoff.
            y_inner = y_inner.set_axis(labels_of(as_horizon(len(y)), self._cutoff, self._reader))
        return X_inner, y_inner, *schemas

    def _check_fh(self, fh: Any, pred_int: bool = False) -> Any:
        # sktime's own check needs a frequency, which irregular datetimes do not have.
        if self.is_fitted and self._is_unlabelled(fh):
            return fh
        if fh is not None:
            fh = as_horizon(fh)
            if self.is_fitted:
                labels_of(fh, self._subject.cutoff, self._reader)
            self._fh = fh
        elif self.is_fitted and self._fh is None:
            raise ValueError("The forecasting horizon fh must be passed to fit or to this method.")
        return self._fh

    def _is_unlabelled(self, fh: Any) -> bool:
        return is_collection(fh) or self._subject.cutoff is None

    def _target(self, fh: Any, X: Any) -> tuple[Subject, Any]:
        """The series and the horizon that a prediction's first argument stands for."""
        if is_collection(fh):
            return self._reader.subject(fh), self._horizon()
        return self._reader.with_exogenous(self._subject, X), self._own_horizon(fh)

    def _horizon(self) -> int:
        check_parameters(self, "horizon")
        return self.horizon or self._given_horizon or _DEFAULT_HORIZON

    def _point(self) -> Callable[[ndarray], ndarray]:
        check_parameters(self, "point")
        return summaries.median if self.point == "median" else summaries.mean

    def _own_horizon(self, fh: Any) -> Any:
        return next(x for x in (fh, self._fh, self._steps, self._horizon()) if x is not None)

    def _summary(
        self, subject: Subject, fh: Any, summarize: Callable[[ndarray], ndarray]
    ) -> ndarray:
        """(figures, series, channels, points), from the paths of a few series at a time."""
        check_parameters(self, "n_mc")
        chunks = self._simulator.forecast(*place(fh, subject, self._reader), self.n_mc, None)
        return np.concatenate([summarize(paths) for paths in chunks], axis=1)

    def _check_paths(self, n_samples: int, points: int) -> None:
        values = int(points) * self._reader.layout.n_channels
        job = f"{n_samples:,} samples of {values:,} values"
        check_size(16 * int(n_samples) * values, job, "Ask for fewer at a time")

    def _frame(
        self, fh: Any, X: Any, summarize: Callable[[ndarray], ndarray], columns: Any
    ) -> pd.DataFrame:
        subject, fh = self._target(fh, X)
        figures = self._in_order(self._summary(subject, fh, summarize))
        index = index_of(fh, subject, self._reader)
        return pd.DataFrame(figures.transpose(1, 3, 2, 0).reshape(len(index), -1), index, columns)

    def _get_varnames(self) -> Any:
        layout = self._reader.layout
        if self._subject.cutoff is None:
            return [layout.channel_name(n) for n in range(layout.n_channels)]
        return super()._get_varnames()

    def _in_order(self, values: ndarray) -> ndarray:
        """With the channels on axis 2 as the latest `y` had them, since sktime labels them so."""
        order = reordering(self._reader.layout.channel_names, tuple(self._get_varnames()))
        return values[:, :, order] if order else values

    def _predict(self, fh: Any, X: Any) -> pd.DataFrame:
        return self._frame(fh, X, self._point(), self._get_columns())

    def _predict_quantiles(self, fh: Any, X: Any, alpha: list[float]) -> pd.DataFrame:
        columns = self._get_columns("predict_quantiles", alpha=alpha)
        return self._frame(fh, X, lambda paths: np.quantile(paths, alpha, axis=0), columns)

    def _predict_var(self, fh: Any, X: Any = None, cov: bool = False) -> pd.DataFrame:
        if not cov:
            return self._frame(fh, X, summaries.variance, self._get_columns())
        subject, horizon = self._target(fh, X)
        labels = index_of(horizon, subject, self._reader).get_level_values(-1).unique()
        return self._frame(
            fh, X, summaries.covariance, pd.MultiIndex.from_product([self._get_columns(), labels])
        )

    def _predict_proba(self, fh: Any, X: Any, marginal: bool = True) -> Any:
        subject, fh = self._target(fh, X)
        self._check_paths(self.n_mc, len(index := index_of(fh, subject, self._reader)))
        paths = self._in_order(self._summary(subject, fh, lambda x: x))
        return summaries.as_distribution(
            paths,
            index,
            self._get_columns(),
            marginal,
            self._simulator.seed,
        )
