"""The choice of the papers' models that depends on the data."""

import numpy as np
from numpy import ndarray

_UNLIKE_SCALES = 5.0
_MOVES_TO_COMPARE = 12  # Fewer say too little of a series' scale.


def own_scale(scales: ndarray, moves: ndarray) -> bool:
    """In these channels the series differ over fivefold in scale, so each keeps its own."""
    known = scales[moves >= _MOVES_TO_COMPARE]
    if not len(known):
        return False
    low, high = np.quantile(np.log(known), [0.1, 0.9])
    return bool(high - low > np.log(_UNLIKE_SCALES))
