"""A model for each column of `y`, so that each can leave out the series that lack its label."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sk_nrsde._data.targets import SampleIndex, as_table, as_weights
from sk_nrsde._supervised.inputs import Given
from sk_nrsde._supervised.tasks import Task


def fit_columns(models: Sequence[Any], task: Task, given: Given, validation: Given) -> None:
    """Fit each of the `models` on its column."""
    names = as_table(given.y).columns
    if validation.y is not None and np.shape(validation.y)[1:] != (len(names),):
        raise ValueError(
            f"y has {len(names)} columns, but y_val has the shape {np.shape(validation.y)}. "
            "Pass the same columns."
        )
    for n, model in enumerate(models):
        own = _known_part(given, task, names, n)
        held = _known_part(validation, task, names, n)
        model.fit(
            own.X,
            own.y,
            own.sample_weight,
            groups=own.groups,
            X_val=held.X,
            y_val=held.y,
            sample_weight_val=held.sample_weight,
        )


def _known_part(given: Given, task: Task, names: pd.Index, n: int) -> Given:
    """`given` with the `n`-th column as its `y`, and no weight where that is missing."""
    if given.y is None:
        return given
    column = as_table(given.y, names).iloc[:, n]
    has_index = isinstance(given.y, pd.DataFrame)
    known = column.notna().to_numpy()
    weight = given.sample_weight
    if not known.any():
        raise ValueError(f"The column {names[n]!r} of y is missing throughout. Drop it.")
    if not known.all():
        index = SampleIndex(len(column), column.index if has_index else None, "series")
        weight = known * as_weights(weight, index)
        column = task.without_gaps(column.fillna(column.iloc[known.argmax()]))
    return given._replace(y=column if has_index else column.to_numpy(), sample_weight=weight)
