"""Filling the gaps in series."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import sklearn.base
from sklearn.utils import Tags, TransformerTags
from sktime.transformations.base import BaseTransformer

from sk_nrsde._estimator.bridge import SklearnBridge
from sk_nrsde._estimator.declaring import (
    BOOLEAN,
    Rule,
    check_parameters,
    document_parameters,
    integer,
    one_of,
    parameter,
)
from sk_nrsde._estimator.forecast import families
from sk_nrsde._estimator.forecast.learner import GENERATIVE_ATTRIBUTES, TINY_SETTINGS
from sk_nrsde._estimator.runtime import new_rng
from sk_nrsde._estimator.saving.kinds import SavedGenerative
from sk_nrsde.data.clock import Clock
from sk_nrsde.data.columns import reordering
from sk_nrsde.data.convert import Layout
from sk_nrsde.data.forms import as_series, is_collection, is_flat_frame, is_long
from sk_nrsde.data.history import History, read_table
from sk_nrsde.data.refill import refilled_as

__all__ = ["LatentSDEImputer"]


@document_parameters
@dataclass(kw_only=True, repr=False, eq=False)
class LatentSDEImputer(
    families.LatentSDE,
    SavedGenerative,
    SklearnBridge,
    BaseTransformer,
    sklearn.base.OneToOneFeatureMixin,
    sklearn.base.TransformerMixin,
    sklearn.base.BaseEstimator,
):
    """Fill the gaps in series from the posterior of a latent SDE.

    The model is that of `LatentSDEForecaster`. A gap is filled from the values on both sides of it
    and from the other channels, and the values that are there stay as they are. It is a transformer
    in both scikit-learn and sktime, and returns its input's form.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    n_features_in_ : int
        The channels, or the columns of a table with a series in each row.
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from sk_nrsde import LatentSDEImputer
    >>> X = np.random.default_rng(0).normal(size=(20, 2, 30)).cumsum(axis=2)
    >>> X[:, 0, 10:15] = np.nan
    >>> bool(np.isnan(LatentSDEImputer(max_epochs=5).fit_transform(X)).any())
    False
    """

    time_axis: int | str = parameter(
        "auto",
        Rule(lambda x: integer(0).allows(x) and x <= 1, "0, 1") | one_of("auto"),
        """Where time runs in a 2D table: 0 is one (time, channels) series, and 1 is a series in
        each row. 'auto' is 0 for a single column, or for an index of datetimes, timedeltas or
        periods.""",
    )
    sample_posterior: bool = parameter(
        False,
        BOOLEAN,
        """Fill with a random draw, which is as rough as the data, and not with the posterior's
        centre. The draw comes from random_state, which can be changed after fit.""",
    )

    _SAVED = (*SavedGenerative._SAVED, "_reading", "_down_rows", "feature_names_in_")
    _attributes_doc = GENERATIVE_ATTRIBUTES
    _tags: ClassVar[dict[str, Any]] = {
        "authors": "sk_nrsde developers",
        "maintainers": "sk_nrsde developers",
        "X_inner_mtype": ["pd.DataFrame", "pd-multiindex", "pd_multiindex_hier"],
        "scitype:instancewise": False,
        "fit_is_empty": False,
        "transform-returns-same-time-index": True,
        "skip-inverse-transform": True,
        "capability:missing_values": True,
        "capability:missing_values:removes": True,
        "capability:unequal_length": True,
        "capability:categorical_in_X": False,
        "capability:random_state": True,
        "property:randomness": "derandomized",
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=["float64", "float32"])
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on series with or without gaps.

        Parameters
        ----------
        X : array, list, Series or DataFrame
            Any form that the classifiers take, or one series as a pandas Series or as a table.
        y : ignored

        Returns
        -------
        self
        """
        check_parameters(self)
        self._check_combination()
        _refuse_text(X)
        earlier = self._earlier_fit()
        down_rows = self._down_rows if earlier else self._runs_down_rows(X)
        known = (*self._reading, self._simulator.encoding.step) if earlier else ()
        table, clock, layout = read_table(
            _as_series(X, down_rows), "X", type(self).__name__, *known
        )
        self._learn(History(table), layout, earlier)
        self._reading: tuple[Clock, Layout] = clock, layout
        self._down_rows: bool = down_rows
        self.n_features_in_, self._is_fitted = layout.n_features, True
        names = layout.table_columns if layout.table_width else layout.channel_names
        self.__dict__.pop("feature_names_in_", None)
        if names and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)
        return self

    def transform(self, X: Any, y: Any = None) -> Any:
        """Return `X` with every NaN filled, those at the ends of a series too."""
        self.check_is_fitted("transform")
        check_parameters(self, "sample_posterior", "random_state")
        clock, layout = self._reading
        series = _as_series(X, self._down_rows)
        if is_flat_frame(series) and (order := reordering(tuple(X.columns), layout.table_columns)):
            series = X = X.iloc[:, order]
        step = self._simulator.encoding.step
        table = read_table(series, "X", type(self).__name__, clock, layout, step)[0]
        rng = new_rng(self.random_state) if self.sample_posterior else None
        return refilled_as(X, series, self._simulator.filled(History(table), rng), layout)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Call `fit` and then `transform`."""
        return self.fit(X, y).transform(X)

    def update(self, X: Any, y: Any = None, update_params: bool = True) -> Self:
        """Do nothing: `transform` reads only the series that it is given."""
        self.check_is_fitted("update")
        return self

    def _runs_down_rows(self, X: Any) -> bool:
        if self.time_axis != "auto":
            return self.time_axis == 0
        if isinstance(X, pd.Series) or is_collection(X) or is_long(X):
            return isinstance(X, pd.Series)
        timed = isinstance(
            getattr(X, "index", None), pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex
        )
        return timed or getattr(X, "shape", ())[1:] == (1,)

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Settings for sktime's checks."""
        return [
            {**TINY_SETTINGS, "time_axis": 0},
            {**TINY_SETTINGS, "time_axis": 0, "itd": False, "p": 0.2},
        ]


def _refuse_text(X: Any) -> None:
    if is_flat_frame(X) or isinstance(X, pd.Series):
        for name, column in pd.DataFrame(X).items():
            if pd.api.types.infer_dtype(column) in ("string", "categorical"):
                raise TypeError(
                    f"Column {name!r} of X is text or categorical, and only numbers can be "
                    "imputed. Leave it out, or convert it with pd.to_numeric."
                )


def _as_series(X: Any, down_rows: bool) -> Any:
    return as_series(X, "X") if down_rows or isinstance(X, pd.Series) else X
