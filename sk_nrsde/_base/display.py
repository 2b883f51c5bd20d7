"""What all displays share."""

from typing import TYPE_CHECKING, Self

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Display:
    """The base of every display. A subclass supplies `_draw`."""

    ax_: "Axes"
    figure_: "Figure"

    def plot(self, ax: "Axes | None" = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        if ax is None:
            try:
                from matplotlib import pyplot
            except ImportError as error:
                raise ImportError('Plots need matplotlib: pip install "sk_nrsde[plot]"') from error
            ax = pyplot.subplots(layout="constrained")[1]
        self.ax_ = ax
        self.figure_ = ax.figure
        self._draw(ax)
        return self

    def _draw(self, ax: "Axes") -> None:
        raise NotImplementedError


def require(estimator: BaseEstimator, kind: type, words: str) -> None:
    """Refuse all but a fitted estimator of that `kind`."""
    if not isinstance(estimator, kind):
        raise TypeError(
            f"Pass one of sk_nrsde's {words}; got a {type(estimator).__name__}. "
            "From a search pass best_estimator_, and from a pipeline its last step."
        )
    check_is_fitted(estimator)


def label_dates(ax: "Axes", times: pd.Index) -> None:
    """Keep the labels short, if `times` are dates."""
    if times.dtype.kind == "M":
        from matplotlib.dates import ConciseDateFormatter

        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
