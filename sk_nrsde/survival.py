"""The time to an event, from a record that grows."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy import ndarray
from sklearn.utils import Tags

from sk_nrsde._base.parameters import documented, parameter
from sk_nrsde._base.sklearn_adapter import BaseEstimator
from sk_nrsde._data.argument_types import Data
from sk_nrsde._data.convert import to_panel
from sk_nrsde._data.panel import Panel
from sk_nrsde._data.targets import as_weights
from sk_nrsde._data.time.moments import Prefixes
from sk_nrsde._supervised import families
from sk_nrsde._supervised.inputs import Given, Input
from sk_nrsde._supervised.series.readers import SurvivalReader, check_unit
from sk_nrsde._supervised.series.series_input import timed_input
from sk_nrsde._supervised.series_estimator import SERIES_ATTRIBUTES, SeriesEstimator
from sk_nrsde._supervised.tasks.hazards import Hazards, as_durations, concordance, exposures

__all__ = ["NeuralDESurvival"]


@documented(attributes=SERIES_ATTRIBUTES)
@dataclass(kw_only=True, repr=False, eq=False)
class NeuralDESurvival(SeriesEstimator, BaseEstimator):
    """Predict the time to an event, for right-censored data.

    At each observation, the hidden state gives a hazard for each of up to ten pieces of the time to
    come. It is trained at every observation, so it can predict from any point of a record. The path
    is causal and never averaged, so `interpolation` and `max_steps` have no say. Its methods follow
    scikit-survival, whose metrics take their results.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------{attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from sk_nrsde import NeuralDESurvival
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 1, 5))
    >>> time = rng.exponential(np.exp(-2 * X[:, 0, -1]))
    >>> y = np.rec.fromarrays([time < 3, time.clip(max=3)], names="event,time")
    >>> model = NeuralDESurvival(time_origin="end", max_epochs=5, random_state=0)
    >>> model.fit(X[:150], y[:150]).score(X[150:], y[150:]) > 0.75
    True
    >>> model.predict_survival_function(X[:3], [0.5, 1]).shape
    (3, 2)
    """

    family: Literal["cde", "ancde", "ode", "gru-ode", "ode-rnn", "sde"] = parameter(
        "gru-ode", "The equation, as in the classifier of that name.", fixed=True
    )
    time_origin: Literal["start", "end"] = parameter(
        "start",
        """From when all times count: each series' first observation, in the units of X, or its
        last, in any unit. With 'end', only whole series are trained on.""",
        fixed=True,
    )

    _task = Hazards()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags

    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data | None = None,
        *,
        groups: Data | None = None,
        X_val: Data | None = None,
        y_val: Data | None = None,
        sample_weight_val: Data | None = None,
    ) -> Self:
        """Train on series and their outcomes.

        Parameters
        ----------
        X : array, list or DataFrame
            Any form that the classifiers take. No observation may follow its series' outcome.
        y : structured array or DataFrame of shape (series,)
            Whether the event happened, and then its time or that of the censoring.
        sample_weight : array-like of shape (series,), optional
        groups : array-like of shape (series,), optional
            Series of one group, such as the stays of a patient, are held out together. Pass this
            whenever series are alike for a reason that will not hold for new ones.
        X_val, y_val, sample_weight_val : optional
            Validation data, which replace the series that would be held out.

        Returns
        -------
        self
        """
        self._train(
            self._input(),
            Given(X, y, sample_weight, groups),
            Given(X_val, y_val, sample_weight_val),
        )
        return self

    def predict(self, X: Data, at: Data | None = None) -> ndarray:
        """Return each series' risk, which is higher for an earlier event.

        It is the cumulative hazard after the last observation up to `at`, summed over the ends of
        the pieces. `at` is as in `predict_survival_function`.
        """
        return self._risks(self._hazards(X, at, "predict")[1])

    def predict_survival_function(self, X: Data, times: Data, at: Data | None = None) -> ndarray:
        """Return the chance of no event up to each of `times`, as (series, times).

        Parameters
        ----------
        X : as in `fit`
        times : array-like
            They count from `time_origin`, like those of y.
        at : time, or one for each series, optional
            Predict from then: only the observations up to it are read, and the series is known to
            be free of the event until then. The default is its last observation.
        """
        _, hazards, last, now = self._hazards(X, at, "predict_survival_function")
        times = self._durations(times, "times")
        ahead = np.maximum(times, now[:, None]) - last[:, None]
        passed = (now - last)[:, None]
        at_risk = exposures(self._targets, ahead) - exposures(self._targets, passed)
        return np.exp(-np.einsum("stp,sp->st", at_risk, hazards))

    def score(self, X: Data, y: Data, sample_weight: Data | None = None) -> float:
        """Return the concordance of `predict` with the time left after the last observation."""
        panel, hazards, *_ = self._hazards(X, None, "score")
        index = self._reader.index(X, len(panel)).with_ids_of(y)
        outcomes = self._reader.outcomes(panel, self._layout, y, index)
        return concordance(*outcomes, self._risks(hazards), as_weights(sample_weight, index))

    @property
    def _reader(self) -> SurvivalReader:
        return SurvivalReader(type(self).__name__, from_start=self.time_origin == "start")

    def _input(self) -> Input:
        return timed_input(vars(self), self._family, self._reader)

    @property
    def _family(self) -> families.Family:
        return {
            "cde": families.CDE(),
            "ancde": families.ANCDE(),
            "ode": families.ODE(),
            "gru-ode": families.GRUODE(self.depth, self.field_input),
            "ode-rnn": families.ODERNN(),
            "sde": families.SDE("lnsde"),
        }[self.family]

    def _hazards(
        self, X: Data, at: Data | None, method: str
    ) -> tuple[Panel, ndarray, ndarray, ndarray]:
        """What is known at `at`, its hazards, the time of its last observation, and `at`."""
        predictor = self._predictor(method)
        panel = to_panel(X, self._layout, type(self).__name__).panel
        if at is not None:
            now = self._durations(at, "at")
            if len(now) not in (1, len(panel)):
                raise ValueError(
                    f"at has {len(now)} times for {len(panel)} series. Pass 1 or each."
                )
            now = np.broadcast_to(now, len(panel))
            if self._fitted_from_start:
                known = np.bincount(panel.owners, panel.times <= now[panel.owners] * (1 + 1e-12))
                panel = Prefixes(panel, np.arange(len(panel)), known.astype(np.int64)).loaded()
        last = panel.spans * self._fitted_from_start
        predictor.check(panel)
        hazards = np.exp(predictor.outputs(panel).clip(max=100))
        return panel, hazards, last, last if at is None else now

    @property
    def _fitted_from_start(self) -> bool:
        return self._fitted_with["time_origin"] == "start"

    def _durations(self, times: Data, name: str) -> ndarray:
        if self._fitted_from_start:
            check_unit(times, self._layout, name)
        durations = as_durations(times, name)
        if not (durations >= 0).all():
            raise ValueError(f"{name} counts from time_origin, and cannot be negative or missing.")
        return durations

    def _risks(self, hazards: ndarray) -> ndarray:
        return (hazards * exposures(self._targets, self._targets[1:]).sum(axis=0)).sum(axis=1)
