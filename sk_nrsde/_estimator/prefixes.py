"""A model's outputs at every observation, each from the series up to there."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy import ndarray

from sk_nrsde._estimator.encoding import Encoder
from sk_nrsde.data.panel import Panel

_CHUNK_VALUES = 2**21
_MOST_VALUES = 2e9


def outputs_of_prefixes(
    panel: Panel,
    encoder: Encoder,
    running: Callable[[Panel], Iterator[tuple[ndarray, ndarray]]],
    final: Callable[[Panel], ndarray],
    size: int,
) -> ndarray:
    """The (rows, size) outputs of each series, if it ended at that row.

    `running` yields positions and their (series, steps + 1, size) outputs, and `final` gives whole
    series' outputs. One solve serves as long as later rows leave the earlier path as it was. Each
    prefix beyond that is solved by itself.
    """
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
    outputs = np.empty((len(owners), size))
    causal = np.bincount(owners[step >= 0], minlength=len(panel))
    if len(series := np.flatnonzero(causal)):
        for positions, paths in running(panel.take(series, causal[series])):
            chosen = series[positions]
            which, place = np.nonzero(np.arange(causal[chosen].max()) < causal[chosen, None])
            rows = panel.starts[chosen][which] + place
            outputs[rows] = paths[which, step[rows]]
    for rows in np.split(rest, np.flatnonzero(np.diff(values // _CHUNK_VALUES)) + 1):
        if len(rows):
            outputs[rows] = final(panel.take(owners[rows], lengths[rows]))
    return outputs
