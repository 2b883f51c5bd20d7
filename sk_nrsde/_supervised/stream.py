"""The live state of one series."""

import copy
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy import ndarray
from scipy.special import softmax
from sklearn.base import is_classifier
from sklearn.utils.metaestimators import available_if

from sk_nrsde._data.panel import Panel
from sk_nrsde._data.tables.live_rows import Moment, read_time, read_values, since
from sk_nrsde._files.codec import Tree
from sk_nrsde._files.stream_state import alias_moved_classes, stream_parts, stream_state
from sk_nrsde._supervised.running_state import RunningState, after
from sk_nrsde._supervised.supervised import Supervised

# A solve of so many rows costs hardly more than that of one, so they wait for one another.
_MOST_WAITING = 32
_FURTHEST = 1e15  # times the largest usual value

# pickle imports this module for `Stream`, before it looks for the classes of its attributes.
alias_moved_classes()


class Stream:
    """One series' state, from ``model.stream()``. It has its own copy of the model.

    A pickle of it goes on in every later release. Pickles name this module, so it must not move.
    """

    def __init__(
        self, model: Supervised, static: Mapping[Hashable, Any] | pd.Series | None
    ) -> None:
        predictor = model._predictor("stream")
        name = type(model).__name__
        encoder = predictor.encoder
        if not encoder.is_causal or len(encoder.derived.rough):
            raise ValueError(
                f"This {name} is not causal, so it cannot follow a stream. Fit it on targets per "
                "time, or with interpolation='rectilinear' and max_steps=None."
            )
        self._model = copy.deepcopy(model)
        table = None if static is None else pd.DataFrame([dict(static)])
        names = predictor.layout.covariates.names
        if table is None and names:
            raise ValueError(f"{name} was fitted with the covariates {list(names)}. Pass static=.")
        self._static = predictor.layout.covariates.encode(table, 1, name)
        sizes = encoder.scaler.mean, encoder.scaler.std, encoder.scaler.tails.center, [1]
        self._largest = _FURTHEST * np.nanmax(np.abs(np.concatenate(sizes)))
        self._running: RunningState | None = None
        self._waiting: list[tuple[float, ndarray]] = []  # rows that the state has yet to read
        self._before: ndarray | None = None  # the last row that can get no further value
        self._origin: Any = None
        self._open: Moment | None = None

    def update(self, time: Any, values: Mapping[Hashable, Any] | pd.Series) -> Self:
        """Add the values of some channels at `time`. After an error the stream is as it was.

        Values at one time combine as they do in a table, and NaN or None is no value.
        """
        layout = self._model._layout
        time = self._checked(time)
        found = read_values(values, layout)
        if not found:
            return self
        # One that overflows the state would stay there for good.
        largest = max(map(abs, found.values()))
        if largest > self._largest:
            raise ValueError(f"The value {largest:g} is far outside the training range.")
        is_new = self._open is None or since(time, self._open.time) > 0
        moment = (Moment(time, {}) if is_new or not self._open else self._open).joined(found)
        row = moment.row(layout, self._before)[None]
        arrived = Panel(
            row, np.zeros(1), np.ones(1, np.int64), None if self._open else self._static
        )
        self._model._encoder.scaler.warn_if_wild(arrived, layout.labels, layout.covariates.columns)
        rows = self._open_rows() if is_new else []
        if rows:
            waiting = self._waiting + rows
            if len(waiting) >= _MOST_WAITING:
                self._running = self._after(waiting)
                waiting = []
            self._waiting = waiting
            self._before = rows[0][1]
        elif is_new and self._before is None:
            self._origin = time
        self._open = moment
        return self

    def predict(self, at: Any = None) -> Any:
        """Return the model's `predict` of the series so far.

        `at` may be any time from the last observation on. The answer is that at the observation.
        """
        outputs = self._outputs(at)
        model = self._model
        if is_classifier(model):
            return model.classes_[outputs.argmax()]
        form = model._targets
        values = form.restored(outputs)
        if form.names is not None:
            return pd.Series(values, form.names)
        return values if form.is_table else float(values[0])

    @available_if(lambda self: is_classifier(self._model))
    def predict_proba(self, at: Any = None) -> ndarray:
        """Return the probability of each of the model's ``classes_``. `at` is as in `predict`."""
        return softmax(self._outputs(at))

    def __getstate__(self) -> Tree:
        own = {name: x for name, x in vars(self).items() if name not in ("_model", "_solver")}
        return stream_state(self._model, own)

    def __setstate__(self, state: Tree) -> None:
        self._model, attributes = stream_parts(state)
        vars(self).update(attributes)

    @cached_property
    def _solver(self) -> tuple[Any, Any]:
        predictor = self._model._predictor("stream")
        return predictor, predictor.model()

    def _checked(self, time: Any) -> Any:
        time = read_time(time, self._model._layout)
        if self._open and since(time, self._open.time) < 0:
            raise ValueError(
                f"The time {time} is before the stream's last, {self._open.time}. A stream cannot "
                "go back: start a new one, or pass the whole series to the model."
            )
        return time

    def _open_rows(self) -> list[tuple[float, ndarray]]:
        """The row of the latest time, unless training has seen none of its channels."""
        if self._open is None:
            return []
        row = self._open.row(self._model._layout, self._before)
        row[self._model._encoder.scaler.unseen] = np.nan
        return [] if np.isnan(row).all() else [(since(self._open.time, self._origin), row)]

    def _panel(self, rows: list[tuple[float, ndarray]]) -> Panel:
        times, values = map(np.array, zip(*rows, strict=True))
        return Panel(values, times, np.array([len(rows)]), self._static)

    def _after(self, rows: list[tuple[float, ndarray]]) -> RunningState:
        return after(*self._solver, self._running, self._panel(rows))

    def _outputs(self, at: Any) -> ndarray:
        if at is not None:
            self._checked(at)
        rows = self._waiting + self._open_rows()
        if rows:
            return self._after(rows).outputs[0]
        if self._running:
            return self._running.outputs[0]
        nothing = np.full(len(self._model._encoder.scaler.mean), np.nan)
        return self._solver[0].outputs(self._panel([(0.0, nothing)]))[0]
