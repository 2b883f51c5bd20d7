"""Bound the effect of a value far outside the training data, such as a code for "missing"."""

import numpy as np
from numpy import ndarray

# A true value may well be some times as extreme as any in training, or some deviations more so.
_TIMES_THE_EXTREME = 3
_FURTHER_DEVIATIONS = 3
_TIMES_THE_LIMIT = 2  # Beyond this a value says more of its source than of its subject.


def limits_of(standardized: ndarray) -> ndarray:
    """The (2, columns) least and greatest value that a model will read, from the training table."""
    reach = np.stack([np.fmax.reduce(sign * standardized, axis=0, initial=0) for sign in (-1, 1)])
    return np.array([[-1], [1]]) * np.maximum(
        _TIMES_THE_EXTREME * reach, reach + _FURTHER_DEVIATIONS
    )


def are_wild(standardized: ndarray, limits: ndarray) -> ndarray:
    """Whether each value lies beyond the `limits`."""
    return (standardized < limits[0]) | (standardized > limits[1])


def tamed(standardized: ndarray, limits: ndarray | None) -> ndarray:
    """Cut values at the `limits`, and take those far beyond them for missing."""
    if limits is None:
        return standardized
    is_absurd = are_wild(standardized, _TIMES_THE_LIMIT * limits)
    return np.where(is_absurd, np.nan, standardized.clip(*limits))
