"""Figures, as scikit-learn's displays. They need matplotlib: ``pip install "sk_nrsde[plot]"``.

Each class holds what it shows. ``from_estimator`` computes that and draws it, and ``plot`` draws it
again. Both take ``ax``, and set ``ax_`` and ``figure_``.
"""

from sk_nrsde.plotting._fit_displays import HiddenPathDisplay, SearchDisplay, TrainingCurveDisplay
from sk_nrsde.plotting._forecast_displays import (
    AnomalyDisplay,
    ComponentsDisplay,
    ForecastDisplay,
    IncrementDisplay,
    RegressorEffectDisplay,
)

__all__ = [
    "AnomalyDisplay",
    "ComponentsDisplay",
    "ForecastDisplay",
    "HiddenPathDisplay",
    "IncrementDisplay",
    "RegressorEffectDisplay",
    "SearchDisplay",
    "TrainingCurveDisplay",
]
