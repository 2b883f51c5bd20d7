"""What a prediction makes of (paths, series, channels, points). A figure is a new first axis."""

from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray


def mean(paths: ndarray) -> ndarray:
    """Taken about the first path, so that a constant comes out exactly."""
    return paths[:1] + (paths - paths[:1]).mean(axis=0)


def median(paths: ndarray) -> ndarray:
    """That of each entry."""
    return np.median(paths, axis=0, keepdims=True)


def variance(paths: ndarray) -> ndarray:
    """That of each entry."""
    return (paths - paths[:1]).var(axis=0, ddof=1)[None]


def covariance(paths: ndarray) -> ndarray:
    """Between the points of each channel."""
    centered = paths - mean(paths)
    return np.einsum("nsci,nscj->jsci", centered, centered) / (len(paths) - 1)


def as_distribution(
    paths: ndarray, index: pd.Index, columns: Any, marginal: bool, seed: int
) -> Any:
    """skpro's empirical distribution. Unless it is `marginal`, its samples are whole paths."""
    try:
        from skpro.distributions import Empirical
    except ImportError as error:
        raise ImportError("predict_proba needs skpro: pip install 'sk_nrsde[proba]'.") from error
    # The series share their random numbers. Shuffled, their paths are independent.
    rng = np.random.default_rng(seed)
    paths = np.stack([rng.permutation(x) for x in paths.swapaxes(0, 1)], axis=1)
    rows = index[np.tile(np.arange(len(index)), len(paths))]
    levels = [
        np.arange(len(paths)).repeat(len(index)),
        *map(rows.get_level_values, range(rows.nlevels)),
    ]
    table = pd.DataFrame(
        paths.swapaxes(2, 3).reshape(len(rows), -1), pd.MultiIndex.from_arrays(levels), columns
    )
    return Empirical(
        table, time_indep=marginal, skip_init_sorted=True, index=index, columns=table.columns
    )
