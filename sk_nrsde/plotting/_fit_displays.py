"""Displays of a fit: its training, a search, and the hidden units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from numpy import ndarray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sk_nrsde._base.display import Display, require
from sk_nrsde._base.parameters import check_count
from sk_nrsde._data.argument_types import Data, Seed
from sk_nrsde._supervised.hidden_path import hidden_path
from sk_nrsde._supervised.series_estimator import SeriesEstimator

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(eq=False)
class TrainingCurveDisplay(Display):
    """The loss in each epoch.

    Attributes
    ----------
    curves : DataFrame
        Indexed by epoch, with a column for each curve.
    """

    curves: pd.DataFrame

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        *,
        keys: Sequence[str] | None = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Plot `keys` of ``history_``: by default the training loss, and any validation loss."""
        check_is_fitted(estimator)
        if not hasattr(estimator, "history_"):
            raise TypeError(
                f"This {type(estimator).__name__} has no history_. Pass the one estimator that "
                "was trained, such as a search's best_estimator_ or a pipeline's last step."
            )
        log = pd.DataFrame(list(estimator.history_)).set_index("epoch").select_dtypes("number")
        usual = [key for key in ("train_loss", "valid_loss") if key in log]
        keys = [keys] if isinstance(keys, str) else list(keys or usual)
        unknown = [key for key in keys if key not in log]
        if unknown:
            raise ValueError(f"history_ has no {unknown}. Its numbers are {list(log)}.")
        return cls(log[keys]).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        for name, curve in self.curves.items():
            ax.plot(curve, label=name, marker="o" if len(curve) <= 30 else None, markersize=3)
        are_losses = all(str(name).endswith("loss") for name in self.curves)
        ax.set(xlabel="Epoch", ylabel="Loss" if are_losses else None)
        ax.xaxis.get_major_locator().set_params(integer=True)
        ax.legend()


@dataclass(eq=False)
class SearchDisplay(Display):
    """A search's scores over two parameters, as a heat map with the best cell framed.

    Attributes
    ----------
    scores : DataFrame
        The mean test score for each pair. Where other parameters varied too, it is their best.
    name : str
        Of the score.
    higher_is_better : bool
    """

    scores: pd.DataFrame
    name: str = "Mean test score"
    higher_is_better: bool = True

    @classmethod
    def from_estimator(
        cls,
        search: BaseEstimator,
        *,
        rows: str = "p",
        columns: str = "m",
        score: str | None = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Plot the ``cv_results_`` of a fitted search of scikit-learn or sktime.

        `rows` and `columns` need no prefix of a pipeline's step. `score` names one of several
        metrics, and the default is the one that the search refits by.
        """
        if not hasattr(search, "cv_results_"):
            raise TypeError(f"Pass a fitted search; this {type(search).__name__} has no results.")
        results = pd.DataFrame(search.cv_results_)
        names = [x.removeprefix("mean_test_") for x in results if x.startswith("mean_test_")]
        score = score or (names[0] if len(names) == 1 else search.refit)
        if score not in names:
            raise ValueError(f"score must be one of {names}; got {score!r}.")
        means = results[f"mean_test_{score}"]
        ranks = results[f"rank_test_{score}"]
        higher = bool(means[ranks.idxmin()] >= means.max())  # sktime's metrics may be errors.
        pair = [_tried(results["params"], name) for name in (rows, columns)]
        best = means.groupby(pair, observed=True).agg("max" if higher else "min")
        name = "Mean test score" if score == "score" else f"Mean test {score}"
        return cls(best.unstack(), name, higher).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        scores = self.scores.to_numpy(np.float64)
        image = ax.imshow(
            scores,
            "viridis" if self.higher_is_better else "viridis_r",
            aspect="auto",
            origin="lower",
        )
        for row, column in np.argwhere(~np.isnan(scores)):
            is_dark = np.mean(image.to_rgba(scores[row, column])[:2]) < 0.5
            color = "white" if is_dark else "black"
            ax.text(
                column, row, f"{scores[row, column]:#.3g}", color=color, ha="center", va="center"
            )
        best = (np.nanargmax if self.higher_is_better else np.nanargmin)(scores)
        row, column = np.unravel_index(best, scores.shape)
        corners = np.array([[-1, 1, 1, -1], [-1, -1, 1, 1]]) * 0.48
        ax.fill(column + corners[0], row + corners[1], fill=False, edgecolor="C3", linewidth=2)
        for axis, labels in ((ax.xaxis, self.scores.columns), (ax.yaxis, self.scores.index)):
            texts = [f"{x:.4g}" if isinstance(x, float) else str(x) for x in labels]
            axis.set_ticks(range(len(labels)), texts)
            axis.set_label_text(labels.name)
        ax.figure.colorbar(image, ax=ax, label=self.name)


def _tried(candidates: pd.Series, name: str) -> pd.Series:
    """Each candidate's value of a parameter, as a number or else as text."""
    known = sorted({key for candidate in candidates for key in candidate})
    keys = [name] if name in known else [key for key in known if key.endswith(f"__{name}")]
    if len(keys) != 1:
        raise ValueError(f"rows and columns must each name one of {known}; got {name!r}.")
    values = pd.Series([x.get(keys[0], "default") for x in candidates], name=name)
    return values if values.dtype.kind in "fi" and not values.hasnans else values.map(str)


@dataclass(eq=False)
class HiddenPathDisplay(Display):
    """Hidden units over one solve, each in a lane of its own, with its off periods shaded.

    Attributes
    ----------
    times : (steps + 1,)
        Since the first observation.
    states : (steps + 1, units)
    gate : (steps, units)
        False where a unit is off.
    time_label : str
    """

    times: ndarray
    states: ndarray
    gate: ndarray
    time_label: str = "Time since the first observation"

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Data,
        *,
        series: int = 0,
        n_units: int = 6,
        random_state: Seed = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Plot the first `n_units` of a classifier or regressor, on one `series` of `X`.

        `series` is a position. `random_state` chooses the gate, and defaults to the fit's seed.
        """
        require(estimator, SeriesEstimator, "classifiers or regressors of series")
        check_count(n_units, "n_units")
        times, states, gate, unit = hidden_path(estimator, X, series, random_state)
        label = cls.time_label + (f", {unit}" if unit else "")
        return cls(times, states[:, :n_units], gate[:, :n_units], label).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        for unit, (path, is_on) in enumerate(zip(self.states.T, self.gate.T, strict=True)):
            height = (path - (path.max() + path.min()) / 2) / (np.ptp(path) or 1)
            ax.plot(self.times, unit + 0.8 * height, color="C0", marker="." * (len(path) == 1))
            switches = self.times[np.flatnonzero(np.diff(is_on, prepend=True, append=True))]
            off = np.column_stack([switches[::2], switches[1::2] - switches[::2]])
            ax.broken_barh(off, (unit - 0.45, 0.9), color="0.85", label=None if unit else "Off")
        ax.set(xlabel=self.time_label, ylabel="Hidden unit, on its own scale")
        ax.set_yticks(range(self.states.shape[1]))
        if not self.gate.all():
            ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderaxespad=0)
