"""Series that end in an event, or are censored."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray

from sk_nrsde._data.argument_types import Data
from sk_nrsde._data.convert import Layout, to_panel
from sk_nrsde._data.foreign import as_pandas
from sk_nrsde._data.moments import Prefixes
from sk_nrsde._data.panel import Panel
from sk_nrsde._data.targets import SampleIndex, as_weights
from sk_nrsde._supervised.inputs import Examples
from sk_nrsde._supervised.inputs.timed_input import TimedInput
from sk_nrsde._supervised.tasks import Task
from sk_nrsde._supervised.tasks.hazards import as_outcomes


@dataclass(frozen=True)
class SurvivalInput(TimedInput):
    """With `from_start`, every observation is a sample, whose target is the time still to come."""

    from_start: bool = True

    def examples(
        self, X: Data, y: Data, weight: Data | None, task: Task, like: tuple[Layout | None, Any]
    ) -> Examples:
        panel, layout = to_panel(X, like[0], type(self.parameters).__name__)
        index = self.index(X, len(panel)).with_ids_of(y)
        events, left = self.outcomes(panel, layout, y, index)
        # If only the last counts, no earlier one may: its series is known to have gone on.
        rows = np.arange(len(panel.times)) if self.from_start else panel.lengths.cumsum() - 1
        series = panel.owners[rows]
        samples = Prefixes(panel, series, rows - panel.starts[series] + 1)
        to_come = left[series] + panel.spans[series] - panel.times[rows]
        outcomes, each = (
            np.column_stack([events[series], to_come]),
            SampleIndex(len(rows), None, ""),
        )
        targets = task.encode(outcomes, as_weights(weight, index)[series], each, like[1])
        return Examples(*targets.without_weightless(samples), layout)

    def outcomes(
        self, panel: Panel, layout: Layout, y: Data, index: SampleIndex
    ) -> tuple[ndarray, ndarray]:
        """Whether each series has its event, and its time after the last observation."""
        events, times = as_outcomes(y, index)
        if not self.from_start:
            return events, times
        check_unit(pd.DataFrame(as_pandas(y)).iloc[:, 1], layout, "y")
        if (late := times < panel.spans * (1 - 1e-9)).any():
            raise ValueError(
                f"{late.sum()} series of X go on after their time in y, the first at position "
                f"{late.argmax()}. The times count from each series' first observation: drop the "
                "later rows, or if they count from its last, set time_origin='end'."
            )
        return events, (times - panel.spans).clip(min=0)


def check_unit(times: Data, layout: Layout, name: str) -> None:
    """Refuse numbers where X has datetimes or timedeltas, and timedeltas where it has numbers."""
    if (pd.Index(np.atleast_1d(times)).dtype.kind == "m") != layout.in_seconds:
        wanted = "timedeltas" if layout.in_seconds else "numbers in the same unit"
        raise ValueError(f"The times of {name} must be {wanted}, to be compared with those of X.")
