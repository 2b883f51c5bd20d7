"""A model's outputs at every observation, each from the series up to there."""

from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray

from sk_nrsde._data.argument_types import Data
from sk_nrsde._data.convert import to_labelled_panel
from sk_nrsde._data.panel import Panel
from sk_nrsde._data.time.moments import Prefixes, as_moments, as_timed, labelled, prefixes_at
from sk_nrsde._supervised.predictor import Predictor

_CHUNK_VALUES = 2**21
_MOST_VALUES = 2e9


def running_outputs(
    predictor: Predictor, X: Data, at: Data | None, owner: str
) -> tuple[ndarray, pd.MultiIndex]:
    """The outputs at the times `at`, or else at each observation, with their id and time."""
    panel, observed, _ = to_labelled_panel(X, predictor.layout, owner)
    if at is None:
        return _at_rows(predictor, panel)[~np.isnan(panel.values).all(axis=1)], observed
    index = predictor.source.reader.index(X, len(panel))
    moments = as_moments(at, index)
    return outputs_at(predictor, prefixes_at(panel, observed, moments, index, "at")), moments


def scored_outputs(
    predictor: Predictor, X: Data, y: Data, sample_weight: Data | None, owner: str
) -> tuple[ndarray, Any, ndarray]:
    """The outputs at the times of `y` that have a target, those targets, and their weights."""
    panel, observed, _ = to_labelled_panel(X, predictor.layout, owner)
    index = predictor.source.reader.index(X, len(panel))
    y, weights = labelled(as_timed(y, index), sample_weight, index)
    outputs = outputs_at(predictor, prefixes_at(panel, observed, y.index, index, "y"))
    return outputs, y.reset_index(drop=True), weights


def outputs_at(predictor: Predictor, wanted: Prefixes) -> ndarray:
    """The outputs for each of the `wanted` prefixes."""
    outputs = _at_rows(predictor, wanted.survey)[wanted.rows]
    early = np.flatnonzero(wanted.lengths == 0)
    if len(early):
        first, which = np.unique(wanted.series[early], return_index=True, return_inverse=True)[1:]
        outputs[early] = predictor.outputs(wanted.take(early[first]).loaded())[which]
    return outputs


def _at_rows(predictor: Predictor, panel: Panel) -> ndarray:
    """The outputs of each series if it ended at each of its rows.

    One solve serves as long as later rows leave the earlier path as it was. Each prefix beyond
    that is solved by itself.
    """
    encoder = predictor.encoder
    model = predictor.model()
    predictor.check(panel)
    step = encoder.causal_steps(panel)
    owners = panel.owners
    lengths = np.arange(len(owners)) - panel.starts[owners] + 1
    rest = np.flatnonzero(step < 0)
    values = lengths[rest].cumsum() * panel.values.shape[1]
    if len(rest) and values[-1] > _MOST_VALUES:
        raise ValueError(
            f"{len(rest):,} prefixes of X would each need a solve, over {values[-1]:,} values in "
            f"all, and the limit is {_MOST_VALUES:,.0f}. Pass fewer or shorter series, or fit with "
            "interpolation='rectilinear' and max_steps=None, for which one solve is enough."
        )
    outputs = np.empty((len(owners), model.outputs))
    causal = np.bincount(owners[step >= 0], minlength=len(panel))
    series = np.flatnonzero(causal)
    if len(series):
        for positions, paths in predictor.solved(
            panel.take(series, causal[series]), model, model.running
        ):
            chosen = series[positions]
            which, place = np.nonzero(np.arange(causal[chosen].max()) < causal[chosen, None])
            rows = panel.starts[chosen][which] + place
            outputs[rows] = paths[which, step[rows]]
    memory = predictor.memory
    remembered = np.zeros_like(outputs)
    for rows in np.split(rest, np.flatnonzero(np.diff(values // _CHUNK_VALUES)) + 1):
        if len(rows):
            prefixes = panel.take(owners[rows], lengths[rows])
            outputs[rows] = predictor.final_outputs(prefixes, model)
            if memory and encoder.lattice:  # Then these are all rows.
                remembered[rows] = memory.outputs(prefixes, predictor.device)
    if memory and not encoder.lattice:
        remembered = memory.outputs_at_rows(panel, predictor.device)
    return predictor.checked(predictor.blend.of(remembered, outputs), owners)
