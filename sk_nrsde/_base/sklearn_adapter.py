"""Every private name of scikit-learn that the package touches, and its base classes."""

from typing import Any

# mypy lets a class with an untyped base take any argument, so it sees stand-ins. Editors do not.
MYPY = False
if MYPY:
    INHERITED: Any = None

    class BaseEstimator:
        __sklearn_tags__ = set_params = INHERITED

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: object) -> None: ...

    class ClassifierMixin: ...

    class RegressorMixin: ...

    class TransformerMixin: ...

    class OneToOneFeatureMixin:
        get_feature_names_out = INHERITED
else:
    from sklearn.base import (
        BaseEstimator,
        ClassifierMixin,
        OneToOneFeatureMixin,
        RegressorMixin,
        TransformerMixin,
    )

OUTPUT_CONFIG = "_sklearn_output_config"
"""Where ``set_output`` keeps its choice."""

ATTACHED = ("_parent_callback_ctx", "_skl_callbacks", "_metadata_request", OUTPUT_CONFIG)
"""Meta-estimators set these on their inner estimator, and expect them to outlive a fit."""
