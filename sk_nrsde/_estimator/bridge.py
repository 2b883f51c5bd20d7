"""Make an sktime estimator a scikit-learn estimator too."""

from typing import Any, Self

import sklearn.exceptions
import sktime.exceptions
from sklearn.utils import Tags
from sktime.base import BaseEstimator

# sklearn's meta-estimators set these on their inner estimator, and expect them to outlive a fit.
_SKLEARN_ATTRIBUTES = (
    "_parent_callback_ctx",
    "_skl_callbacks",
    "_metadata_request",
    "_sklearn_output_config",
)


class NotFittedError(sklearn.exceptions.NotFittedError, sktime.exceptions.NotFittedError):
    """Caught by code that was written for either library."""


class SklearnBridge(BaseEstimator):
    """Goes before sktime's base class, in an estimator that is a dataclass."""

    def __post_init__(self) -> None:
        # Called by the dataclass, and then again by sktime's constructor.
        if vars(self).get("_constructing"):
            return
        self._constructing = True
        super().__init__()
        del self._constructing
        # sktime sets placeholders such as classes_, which sklearn would take for a fit.
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_fitted

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = True
        return tags

    def check_is_fitted(self, method_name: str | None = None) -> None:
        """Raise NotFittedError unless `fit` has succeeded."""
        try:
            super().check_is_fitted(method_name)
        except sktime.exceptions.NotFittedError as error:
            raise NotFittedError(str(error)) from None

    def reset(self) -> Self:
        """Forget the fit, and keep the parameters."""
        kept = {name: vars(self)[name] for name in _SKLEARN_ATTRIBUTES if name in vars(self)}
        super().reset()
        self.__dict__.update(kept)
        return self

    def set_params(self, **params: Any) -> Self:
        """Set parameters. As in scikit-learn, a fitted model stays until the next `fit`."""
        names = self.get_param_names()
        state = {name: value for name, value in vars(self).items() if name not in names}
        try:
            return super().set_params(**params)
        finally:
            self.__dict__.update(state)
