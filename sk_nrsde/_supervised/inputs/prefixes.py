"""A model's outputs at every observation, each from the series up to there."""

import numpy as np
import pandas as pd
import torch
from numpy import ndarray

from sk_nrsde._data.argument_types import Data
from sk_nrsde._data.convert import to_labelled_panel
from sk_nrsde._supervised.predictor import Predictor

_CHUNK_VALUES = 2**21
_MOST_VALUES = 2e9


def outputs_of_prefixes(predictor: Predictor, X: Data, owner: str) -> tuple[ndarray, pd.MultiIndex]:
    """The outputs of each series if it ended at each of its observations, with their id and time.

    One solve serves as long as later rows leave the earlier path as it was. Each prefix beyond
    that is solved by itself.
    """
    panel, index = to_labelled_panel(X, predictor.layout, owner)
    encoder, model = predictor.encoder, predictor.model()
    encoder.warn_if_long(panel)
    step, owners = encoder.causal_steps(panel), panel.owners
    lengths = np.arange(len(owners)) - panel.starts[owners] + 1
    rest = np.flatnonzero(step < 0)
    values = lengths[rest].cumsum() * panel.values.shape[1]
    if len(rest) and values[-1] > _MOST_VALUES:
        raise ValueError(
            f"{len(rest):,} prefixes of X would each need a solve, over {values[-1]:,} values in "
            f"all, and the limit is {_MOST_VALUES:,.0f}. Pass fewer or shorter series, or fit with "
            "interpolation='rectilinear' and max_steps=None, for which one solve is enough."
        )
    outputs = np.empty((len(owners), model.head.linear.out_features))
    causal = np.bincount(owners[step >= 0], minlength=len(panel))
    if len(series := np.flatnonzero(causal)):
        for positions, paths in predictor.solved(
            panel.take(series, causal[series]), model, model.running
        ):
            chosen = series[positions]
            which, place = np.nonzero(np.arange(causal[chosen].max()) < causal[chosen, None])
            rows = panel.starts[chosen][which] + place
            outputs[rows] = paths[which, step[rows]]
    memory, device = predictor.memory, torch.device(predictor.net.device)
    for rows in np.split(rest, np.flatnonzero(np.diff(values // _CHUNK_VALUES)) + 1):
        if len(rows):
            prefixes = panel.take(owners[rows], lengths[rows])
            outputs[rows] = predictor.final_outputs(prefixes, model)
            if memory and encoder.lattice:  # Then these are all rows.
                outputs[rows] = memory.joined(outputs[rows], prefixes, device)
    if memory and not encoder.lattice:
        outputs = memory.joined_at_rows(outputs, panel, device)
    return predictor.checked(outputs, owners)[~np.isnan(panel.values).all(axis=1)], index
