"""A forecaster, as sktime and scikit-learn call it.

A 3D array, a list of series or a nested table gets scikit-learn's meaning of each method, and
anything else sktime's.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pandas as pd
import sklearn.base
from numpy import ndarray
from sklearn.utils import Tags
from sktime.forecasting.base import ForecastingHorizon

from sk_nrsde._estimator.declaring import check_count, check_parameters
from sk_nrsde._estimator.forecast.backtest import warn_if_unsound
from sk_nrsde._estimator.forecast.hooks import SktimeHooks
from sk_nrsde._estimator.forecast.horizons import labels_of, place, steps_of
from sk_nrsde._estimator.forecast.learner import GENERATIVE_ATTRIBUTES, TINY_SETTINGS
from sk_nrsde._estimator.forecast.reading import Reader, Subject, tidy
from sk_nrsde._estimator.forecast.scoring import held_out, mean_crps
from sk_nrsde._estimator.runtime import new_rng
from sk_nrsde.data.forms import as_series, is_collection, is_nested, is_ragged
from sk_nrsde.data.history import History
from sk_nrsde.data.refill import refilled_as


class Forecaster(SktimeHooks, sklearn.base.BaseEstimator):
    """All but the model."""

    _usage_doc = """
    It trains on one long series or on a panel, with missing values, irregular times and exogenous
    data. It finds the scale, the trend and the seasons itself. With pandas input it is an sktime
    forecaster. With a (series, channels, time) array or a list of series it is a scikit-learn
    estimator."""
    _attributes_doc = f"""
    n_features_in_ : int
        The channels.
    step_ : float
        The typical time between rows: in the units of a numeric index, and otherwise in
        seconds, or in the days, business days, months or periods on which the times lie.\
{GENERATIVE_ATTRIBUTES}"""

    # sklearn's own reads every attribute, and sktime's `fh` raises if it is not set.
    __dir__ = object.__dir__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    def fit(self, y: Any, X: Any = None, fh: Any = None) -> Self:
        """Train one model on all series. If that fails, an earlier fit stays as it was.

        Parameters
        ----------
        y : Series, DataFrame, array or list
            For sktime: a Series, a (time, channels) DataFrame or array, or a DataFrame whose last
            index level is time. For scikit-learn: a (series, channels, time) array, a list of
            (channels, time) arrays or of time-indexed DataFrames, or a nested DataFrame.
        X : optional
            For sktime: exogenous data, as a pandas object. For scikit-learn: the future of each
            series, in the form of `y`.
        fh : optional
            The horizon that later calls use if they are given none.

        Returns
        -------
        self
        """
        check_parameters(self)
        self._check_combination()
        with self._all_or_nothing(), self._continuing():
            if is_collection(y):
                return self._fit_collection(y, X, fh)
            if X is not None and any(isinstance(x, np.ndarray) for x in (y, X)):
                raise TypeError(
                    "Exogenous data need a pandas type for y and X, whose index aligns them. For "
                    "fit(past, future), both must be (series, channels, time) arrays or lists."
                )
            return super().fit(tidy(y, "y"), tidy(X, "X"), fh)

    def fit_predict(self, y: Any, X: Any = None, fh: Any = None, X_pred: Any = None) -> Any:
        """Call `fit`, and then `predict` with `X_pred`, or else with `X`."""
        return self.fit(y, X, fh).predict(X=X if X_pred is None else X_pred)

    def predict(self, fh: Any = None, X: Any = None) -> Any:
        """Return the mean or the median of `n_mc` paths, as `point` says.

        Parameters
        ----------
        fh : horizon, array or list
            For sktime, the horizon, and the result has the form of the training `y`. For
            scikit-learn, the past of each series, and the result is (series, channels, horizon):
            the typical steps that follow each series' last value.
        X : DataFrame, optional
            Exogenous data, with a row for each time of the horizon.
        """
        self.check_is_fitted("predict")
        if self._is_unlabelled(fh):
            return self._summary(*self._target(fh, X), self._point())[0]
        return super().predict(fh, X)

    def update(self, y: Any, X: Any = None, update_params: bool = True) -> Self:
        """Add values to the history. The weights stay as they are, whatever `update_params` is.

        After a fit on an array or a list, `y` has the continuation of each series.
        """
        self.check_is_fitted("update")
        with self._all_or_nothing():
            if self._subject.cutoff is not None:
                return super().update(y, X, update_params)
            table = self._reader.joined(self._subject.history.y, self._reader.table(y))[0]
            self._subject = Subject(History(table))
            return self

    def score(self, y: Any, X: Any = None, fh: Any = None) -> float:
        """Score the forecasts against true values.

        For scikit-learn, return minus the CRPS of each series' last `horizon` typical steps given
        the rest, or with ``score(past, future)`` that of the future. Higher is better. For sktime,
        return the mean absolute percentage error of ``predict(fh, X)``. Lower is better.
        """
        self.check_is_fitted("score")
        if not is_collection(y):
            return super().score(y, X, fh)
        check_parameters(self, "n_mc")
        past = self._reader.subject(y).history.y
        if X is None:
            past, future = held_out(past, self._horizon(), self.step_)
        else:
            future = self._reader.joined(past, self._reader.table(X, "future"))[1]
        return -mean_crps(self._simulator, past, future, self.n_mc)

    def sample_paths(
        self,
        fh: Any = None,
        n_samples: int = 100,
        y: Any = None,
        X: Any = None,
        random_state: Any = None,
    ) -> ndarray:
        """Draw joint futures, as (n_samples, series, channels, len(fh)).

        Parameters
        ----------
        fh : horizon, optional
            As in `predict`. After series in an array or a list, it counts typical steps, which may
            be fractions. The default is the last horizon used, or else `horizon`.
        n_samples : int
        y : optional
            A history to go on from, in any form that `fit` takes, in place of the fitted one. A
            panel's series come in the order of their sorted ids.
        X : DataFrame, optional
            Exogenous data for the horizon, and for `y` if that is given.
        random_state : int or numpy generator, optional
            None is the estimator's, so that a seeded one gives the same paths each time.
        """
        self.check_is_fitted("sample_paths")
        check_count(n_samples, "n_samples")
        history, times = place(self._own_horizon(fh), self._subject_of(y, X), self._reader)
        self._check_paths(n_samples, times.size)
        return np.concatenate(
            list(self._simulator.forecast(history, times, n_samples, self._rng(random_state))),
            axis=1,
        )

    def sample(
        self, n_samples: int = 1, length: int | None = None, random_state: Any = None
    ) -> ndarray:
        """Draw new whole series, as (n_samples, channels, length), one typical step apart.

        Each starts from the first value of a random training series, and has that series' season
        and exogenous data. The default `length` is that of the longest. `random_state` is as in
        `sample_paths`.
        """
        self.check_is_fitted("sample")
        encoding = self._simulator.encoding
        length = (
            round(encoding.span * encoding.native / encoding.step) + 1 if length is None else length
        )
        check_count(n_samples, "n_samples")
        check_count(length, "length")
        self._check_paths(n_samples, length)
        return self._simulator.sample(
            self._subject.history, n_samples, length, self._rng(random_state)
        )

    def impute(self, y: Any, X: Any = None) -> Any:
        """Return `y` with each NaN replaced by the centre of its posterior."""
        self.check_is_fitted("impute")
        return refilled_as(
            y,
            as_series(y),
            self._simulator.filled(self._reader.subject(y, X).history, None),
            self._reader.layout,
        )

    def score_samples(self, y: Any, X: Any = None, random_state: Any = None) -> ndarray:
        """Return each series' log-likelihood in the data's units, given its channels' first values.

        With latent_state='modes' it sums each value's log density given those before it. In the
        other models, where anything is hidden, it is an importance-weighted lower bound from 64
        draws. A panel's series come in the order of their sorted ids. `random_state` is as in
        `sample_paths`.
        """
        self.check_is_fitted("score_samples")
        return self._simulator.score(self._reader.subject(y, X).history, self._rng(random_state))

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    @contextmanager
    def _continuing(self) -> Iterator[None]:
        # sktime's reset spares the attributes with two underscores.
        self.__dict__["__earlier"] = self._earlier_fit()
        yield
        del self.__dict__["__earlier"]

    def _fit_collection(self, y: Any, future: Any, fh: Any) -> Self:
        if future is not None and not is_collection(future):
            raise TypeError(
                "After series in an array or a list, fit's second argument is their future, of "
                f"the same type; got a {type(future).__name__} of shape {np.shape(future)}. "
                "Exogenous data need pandas input."
            )
        if is_ragged(y) and (
            static := [x for x, cells in pd.DataFrame(y).items() if not is_nested(cells)]
        ):
            warnings.warn(
                f"Forecasters do not read static covariates, so {static} are ignored. To use them, "
                "pass a pandas panel, with them as columns of X.",
                stacklevel=3,
            )
        self.reset()
        reader = self._reader_for(y, None)
        table, self._given_horizon = reader.subject(y).history.y, None
        if future is not None:
            ends = table.ends()
            table, rest = reader.joined(table, reader.table(future, "future"))
            ahead = np.nanmax(rest.times - ends[rest.series], initial=0)
            self._given_horizon = max(round(ahead / reader.step), 1)
        self._steps = None if fh is None else steps_of(fh)
        self._train(reader, Subject(History(table)))
        self._is_fitted, self._is_vectorized = True, False
        return self

    def _fit(self, y: pd.DataFrame, X: pd.DataFrame | None, fh: ForecastingHorizon | None) -> Self:
        reader = self._reader_for(y, X)
        subject, self._given_horizon, self._steps = reader.subject(y, X), None, None
        if fh is not None:
            labels_of(fh, subject.cutoff, reader)
        self._train(reader, subject)
        return self

    def _subject_of(self, y: Any, X: Any) -> Subject:
        if y is None:
            return self._reader.with_exogenous(self._subject, X)
        return self._reader.subject(tidy(y, "y"), X)

    def _reader_for(self, y: Any, X: Any) -> Reader:
        earlier = vars(self)["__earlier"]
        return earlier["_reader"] if earlier else Reader.fit(type(self).__name__, y, X)

    def _train(self, reader: Reader, subject: Subject) -> None:
        self._learn(subject.history, reader.layout, vars(self)["__earlier"])
        self._reader, self._subject, self.step_ = reader, subject, self._simulator.encoding.step
        self.n_features_in_ = reader.layout.n_channels
        warn_if_unsound(self._simulator, subject.history, self._horizon(), self.point)

    def _rng(self, random_state: Any) -> np.random.Generator:
        if random_state is None and self.random_state is not None:
            random_state = self._simulator.seed
        return new_rng(random_state)

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Settings for sktime's checks, which train several hundred times."""
        tiny = {**TINY_SETTINGS, "n_mc": 4}
        return [{**tiny, "sp": None}, {**tiny, "p": 0.2}]
