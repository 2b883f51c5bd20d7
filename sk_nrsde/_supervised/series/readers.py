"""Series with their targets: one for each series, one for each of some times, or an outcome."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray

from sk_nrsde._data.argument_types import Data
from sk_nrsde._data.convert import Layout, to_labelled_panel, to_panel
from sk_nrsde._data.panel import Panel
from sk_nrsde._data.stored import Series, to_series
from sk_nrsde._data.tables.foreign import as_pandas
from sk_nrsde._data.tables.input_rows import series_ids
from sk_nrsde._data.targets import SampleIndex, as_groups, as_weights
from sk_nrsde._data.time.moments import Prefixes, as_timed, labelled, prefixes_at
from sk_nrsde._supervised.inputs import Examples, Given, Layouts, Reader
from sk_nrsde._supervised.tasks import Task
from sk_nrsde._supervised.tasks.hazards import as_outcomes

_MOST_EARLY_TARGETS = 0.25  # A larger share before their series' start suggests two clocks.


@dataclass(frozen=True)
class SeriesReader(Reader):
    """Reads series with gaps, and with lengths and times of their own."""

    owner: str  # the estimator's name, for messages

    noun = "series"

    def read(self, X: Data, like: Layout | None) -> tuple[Series, Layout]:
        return to_series(X, like, self.owner)

    def index(self, X: Data, size: int) -> SampleIndex:
        return SampleIndex(size, series_ids(X), "series")


class TimedReader(SeriesReader):
    """Reads targets that lie at times of their own. A sample is a series up to one of those."""

    per_time = True

    def examples(self, given: Given, task: Task, like: Layouts) -> Examples:
        X, y, weight, groups = given
        panel, observed, layout = to_labelled_panel(X, like.X, self.owner)
        index = self.index(X, len(panel))
        timed = as_timed(y, index)
        if timed is None:
            raise ValueError("The training targets have times, so these need them too.")
        y, weights = labelled(timed, weight, index)
        samples = prefixes_at(panel, observed, y.index, index, "y")

        early = samples.lengths == 0
        if early.all():
            raise ValueError(
                "Every time of y comes before the first observation of its series. Check that X "
                "and y count time from the same origin."
            )
        if early.mean() > _MOST_EARLY_TARGETS:
            warnings.warn(
                f"{early.sum():,} of the {len(y):,} targets come before the first observation of "
                "their series, and are left out. Check that X and y count time alike.",
                stacklevel=2,
            )

        order = np.lexsort((samples.lengths, samples.series))
        order = order[~early[order]]
        y = task.without_gaps(y.iloc[order].reset_index(drop=True))
        targets = task.encode(y, weights[order], SampleIndex(len(order), None, "targets"), like.y)
        targets = targets._replace(groups=as_groups(groups, index)[samples.series[order]])
        return Examples(*targets.without_weightless(samples.take(order)), layout)

    def members(self, samples: Prefixes) -> ndarray:
        return np.unique(samples.series, return_inverse=True)[1]


@dataclass(frozen=True)
class SurvivalReader(TimedReader):
    """Reads series that end in an event, or are censored.

    With `from_start`, every observation is a sample, whose target is the time still to come.
    """

    from_start: bool

    def examples(self, given: Given, task: Task, like: Layouts) -> Examples:
        X, y, weight, groups = given
        panel, layout = to_panel(X, like.X, self.owner)
        index = self.index(X, len(panel)).with_ids_of(y)
        events, left = self.outcomes(panel, layout, y, index)
        # If only the last counts, no earlier one may: its series is known to have gone on.
        rows = np.arange(len(panel.times)) if self.from_start else panel.lengths.cumsum() - 1
        series = panel.owners[rows]
        samples = Prefixes(panel, series, rows - panel.starts[series] + 1)
        to_come = left[series] + panel.spans[series] - panel.times[rows]
        outcomes = np.column_stack([events[series], to_come])
        weights = as_weights(weight, index)[series]
        targets = task.encode(outcomes, weights, SampleIndex(len(rows), None, ""), like.y)
        targets = targets._replace(groups=as_groups(groups, index)[series])
        return Examples(*targets.without_weightless(samples), layout)

    def outcomes(
        self, panel: Panel, layout: Layout, y: Data, index: SampleIndex
    ) -> tuple[ndarray, ndarray]:
        """Whether each series has its event, and its time after the last observation."""
        events, times = as_outcomes(y, index)
        if not self.from_start:
            return events, times
        check_unit(pd.DataFrame(as_pandas(y)).iloc[:, 1], layout, "y")
        late = times < panel.spans * (1 - 1e-9)
        if late.any():
            raise ValueError(
                f"{late.sum()} series of X go on after their time in y, the first at position "
                f"{late.argmax()}. The times count from each series' first observation: drop the "
                "later rows, or if they count from its last, set time_origin='end'."
            )
        return events, (times - panel.spans).clip(min=0)


def has_targets_per_time(X: Any, y: Data) -> bool:
    """Whether `y` has times within the series of `X`."""
    if not isinstance(y, pd.Series | pd.DataFrame):
        return False
    ids = series_ids(X)
    series = X if ids is None else ids
    size = len(series) if hasattr(series, "__len__") else 0
    return as_timed(y, SampleIndex(size, ids, "series")) is not None


def check_unit(times: Data, layout: Layout, name: str) -> None:
    """Refuse numbers where X has datetimes or timedeltas, and timedeltas where it has numbers."""
    if (pd.Index(np.atleast_1d(times)).dtype.kind == "m") != layout.in_seconds:
        wanted = "timedeltas" if layout.in_seconds else "numbers in the same unit"
        raise ValueError(f"The times of {name} must be {wanted}, to be compared with those of X.")
