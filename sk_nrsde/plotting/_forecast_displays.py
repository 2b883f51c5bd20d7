"""Displays of a forecaster: its paths, components, effects, increments and anomalies."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from numpy import ndarray
from sklearn.base import BaseEstimator

from sk_nrsde._base.display import Display, label_dates, require
from sk_nrsde._base.parameters import check_count
from sk_nrsde._data.argument_types import Data, Seed
from sk_nrsde._data.time.horizons import Horizon
from sk_nrsde._forecasting.forecaster import Forecaster
from sk_nrsde._forecasting.plot_data import (
    components_of,
    effect_of,
    forecast_paths,
    scored_values,
    step_changes,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(eq=False)
class ForecastDisplay(Display):
    """A fan of central intervals and the median, after the history.

    Attributes
    ----------
    history : Series
    paths : DataFrame
        Indexed by the horizon, with a column for each sampled path.
    coverage : sequence of float
    truth : Series, optional
    n_paths : int
        How many single paths are drawn.
    """

    history: pd.Series
    paths: pd.DataFrame
    coverage: Sequence[float] = (0.5, 0.8, 0.95)
    truth: pd.Series | None = None
    n_paths: int = 0

    @classmethod
    def from_estimator(
        cls,
        forecaster: BaseEstimator,
        fh: Horizon | None = None,
        *,
        y: Data | None = None,
        X: Data | None = None,
        y_true: Data | None = None,
        series: int = 0,
        channel: Hashable = 0,
        coverage: float | Sequence[float] = (0.5, 0.8, 0.95),
        n_paths: int = 0,
        random_state: Seed = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Plot `n_mc` paths of ``sample_paths(fh, y=y, X=X)``, after five horizons of history.

        `series` is a position, and `channel` a name or a position. `y_true` holds that series' and
        channel's values at the horizon.
        """
        require(forecaster, Forecaster, "forecasters")
        levels = np.atleast_1d(coverage).tolist()
        if not all(0 < level < 1 for level in levels):
            raise ValueError(f"coverage must be between 0 and 1; got {coverage!r}.")
        history, paths = forecast_paths(forecaster, fh, y, X, series, channel, random_state)
        if y_true is not None and np.size(y_true) != len(paths):
            raise ValueError(
                f"y_true must hold one value for each of the horizon's {len(paths)} times; got "
                f"shape {np.shape(y_true)}."
            )
        truth = None if y_true is None else pd.Series(np.ravel(y_true), paths.index, np.float64)
        return cls(history, paths, levels, truth, n_paths).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        ax.plot(self.history, color="0.15", marker=".", markersize=3, linewidth=1, label="History")
        # The fan opens from the last value, so that a horizon of one time has a width too.
        start = self.history.dropna().tail(1)
        times = start.index.append(self.paths.index)
        paths = np.vstack([np.tile(start.to_numpy()[:, None], self.paths.shape[1]), self.paths])
        ax.plot(times, np.median(paths, axis=1), color="C0", label="Median")
        for rank, level in enumerate(sorted(self.coverage, reverse=True), 1):
            low, high = np.quantile(paths, [0.5 - level / 2, 0.5 + level / 2], axis=1)
            color = 1 - 0.55 * rank / len(self.coverage) * np.array([0.88, 0.53, 0.29])
            ax.fill_between(times, low, high, color=color, lw=0, label=f"{100 * level:g}%")
        if self.n_paths:
            ax.plot(times, paths[:, : self.n_paths], color="C0", linewidth=0.5)
        if self.truth is not None:
            ax.plot(self.truth, ".", color="C3", markersize=4, label="Truth")
        label_dates(ax, times)
        ax.set(xlabel=self.history.index.name, ylabel=self.history.name)
        ax.legend()


@dataclass(eq=False)
class ComponentsDisplay(Display):
    """A forecast and its level as lines, with the other components as bars from the level.

    Attributes
    ----------
    components : DataFrame
        The columns of ``predict_components`` for one series and channel.
    name : str
        Of the channel.
    """

    components: pd.DataFrame
    name: str = "Forecast"

    @classmethod
    def from_estimator(
        cls,
        forecaster: BaseEstimator,
        fh: Horizon | None = None,
        *,
        X: Data | None = None,
        series: int = 0,
        channel: Hashable = 0,
        ax: "Axes | None" = None,
    ) -> Self:
        """Plot ``predict_components(fh, X)``.

        `series` is a position, and `channel` a name or a position.
        """
        require(forecaster, Forecaster, "forecasters")
        return cls(*components_of(forecaster, fh, X, series, channel)).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        times = self.components.index
        level = self.components["level"]
        ax.plot(self.components.sum(axis=1), color="0.15", marker=".", label="Forecast")
        ax.plot(level, "--", color="0.15", label="level")
        width = 0.8 * times.diff().min() if len(times) > 1 else 0.8
        # What raises the forecast is stacked above the level, and what lowers it below.
        top = level
        bottom = level
        for name, part in self.components.drop(columns="level").items():
            color = "0.75" if name == "rest" else None
            ax.bar(times, part, width, top.where(part > 0, bottom), color=color, label=str(name))
            top = top + part.clip(lower=0)
            bottom = bottom + part.clip(upper=0)
        ax.use_sticky_edges = False
        ax.autoscale()
        label_dates(ax, times)
        ax.set(xlabel=times.name, ylabel=self.name)
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


@dataclass(eq=False)
class RegressorEffectDisplay(Display):
    """What a forecaster has learned of one regressor: a curve, or a bar for each category.

    Attributes
    ----------
    effects : Series
        The change of the forecast, indexed by the regressor's value.
    """

    effects: pd.Series

    @classmethod
    def from_estimator(
        cls,
        forecaster: BaseEstimator,
        regressor: Hashable,
        fh: Horizon | None = None,
        *,
        series: int = 0,
        channel: Hashable = 0,
        ax: "Axes | None" = None,
    ) -> Self:
        """Plot how the mean forecast over `fh` changes, if `regressor` keeps a value throughout.

        The change counts from its usual value, as in ``predict_components``, and the other
        regressors have theirs. The curve covers the middle 98% of that series' past values.
        `series` is a position, and `channel` a name or a position.
        """
        require(forecaster, Forecaster, "forecasters")
        return cls(effect_of(forecaster, regressor, fh, series, channel)).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        values = self.effects.index
        if values.dtype.kind == "f":
            ax.plot(self.effects, marker=".")
        else:
            ax.bar(values.map(str), self.effects)
        ax.axhline(0, color="0.75", linewidth=1, zorder=0)
        ax.set(xlabel=values.name, ylabel=f"Effect on {self.effects.name}")


@dataclass(eq=False)
class IncrementDisplay(Display):
    """The densities of observed and of generated changes over one step, on a logarithmic axis.

    Attributes
    ----------
    observed, generated : (increments,)
    label : str
    bins : int
    """

    observed: ndarray
    generated: ndarray
    label: str = "Change over one step"
    bins: int = 60

    @classmethod
    def from_estimator(
        cls,
        forecaster: BaseEstimator,
        y: Data | None = None,
        *,
        channel: Hashable = 0,
        bins: int = 60,
        random_state: Seed = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Compare the changes in `y`, or in the fitted history, with those in ``sample``.

        Only values one typical step apart count. A channel that is modelled in logarithms is shown
        in them. `channel` is a name or a position.
        """
        require(forecaster, Forecaster, "forecasters")
        check_count(bins, "bins")
        observed, generated, name = step_changes(forecaster, y, channel, random_state)
        return cls(observed, generated, f"Change of {name} over one step", bins).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        ends = [np.quantile(x, [0.0005, 0.9995]) for x in (self.observed, self.generated)]
        edges = np.histogram_bin_edges(ends, self.bins)
        observed = np.histogram(self.observed, edges)[0] / len(self.observed) / np.diff(edges)
        generated = np.histogram(self.generated, edges)[0] / len(self.generated) / np.diff(edges)
        ax.stairs(observed, edges, fill=True, color="0.75", label="Observed")
        ax.stairs(generated, edges, color="C0", linewidth=1.5, label="Learned")
        grid = np.linspace(edges[0], edges[-1], 200)
        deviation = self.observed.std()
        if deviation:
            normal = np.exp(-(((grid - self.observed.mean()) / deviation) ** 2) / 2)
            ax.plot(grid, normal / deviation / (2 * np.pi) ** 0.5, "--", color="C3", label="Normal")
        heights = np.append(observed, generated)
        ax.set(xlabel=self.label, ylabel="Density", yscale="log")
        ax.set_ylim(heights[heights > 0].min() / 2, heights.max() * 2)
        ax.legend()


@dataclass(eq=False)
class AnomalyDisplay(Display):
    """A series, with its surprising values marked. A larger mark is a higher score.

    Attributes
    ----------
    values, scores : Series
    level : float
        The p-value below which a value is marked.
    """

    values: pd.Series
    scores: pd.Series
    level: float = 0.01

    @classmethod
    def from_estimator(
        cls,
        forecaster: BaseEstimator,
        y: Data | None = None,
        X: Data | None = None,
        *,
        series: int = 0,
        channel: Hashable = 0,
        level: float = 0.01,
        ax: "Axes | None" = None,
    ) -> Self:
        """Plot one series and channel of ``anomaly_scores(y, X)``, or of the fitted history."""
        require(forecaster, Forecaster, "forecasters")
        if not 0 < level < 1:
            raise ValueError(f"level must be a probability, such as 0.01; got {level!r}.")
        return cls(*scored_values(forecaster, y, X, series, channel), level).plot(ax)

    def _draw(self, ax: "Axes") -> None:
        ax.plot(self.values.dropna(), color="0.35", linewidth=1, label="Values")
        marked = (self.scores > -np.log10(self.level)).to_numpy()
        odd = self.values[marked]
        sizes = 8 * self.scores[marked].clip(upper=10)
        ax.scatter(odd.index, odd, sizes, "C3", zorder=3, label=f"p < {self.level:g}")
        label_dates(ax, self.values.index)
        ax.set(xlabel=self.values.index.name, ylabel=self.values.name)
        ax.legend()
