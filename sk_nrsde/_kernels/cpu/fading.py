"""Means whose older values count for less and less."""

import math

import numpy as np
from numpy import ndarray

from sk_nrsde._kernels.cpu.compiling import compiled, plain


def _fade(
    values: ndarray,
    kept: ndarray,
    begins: ndarray,
    ends: ndarray,
    means: ndarray,
    counts: ndarray,
    work: ndarray,
) -> None:
    total = work[0]
    weight = work[1]
    k = 0
    for n in range(len(ends)):
        if n == 0 or begins[n] != begins[n - 1]:
            k = begins[n]
            for i in range(len(kept)):
                total[i] = weight[i] = 0.0
        while k < ends[n]:
            for i in range(len(kept)):
                if not math.isnan(values[k, i]):
                    total[i] = kept[i] * total[i] + values[k, i]
                    weight[i] = kept[i] * weight[i] + 1
            k += 1
        for i in range(len(kept)):
            means[n, i] = total[i] / max(weight[i], 1.0)
            counts[n, i] = weight[i]


def fading_means(
    values: ndarray, kept: ndarray, begins: ndarray, ends: ndarray
) -> tuple[ndarray, ndarray]:
    """The weighted means of ``values[begin:end]`` and their total weights, as (ends, columns).

    A weight fades by its column's factor in `kept` with each later value that is not NaN. The mean
    of nothing is 0. Both `begins` and `ends` must be in order.
    """
    means, counts = np.empty((2, len(ends), len(kept)))
    arguments = plain(values, kept, begins, ends)
    compiled(_fade, means.dtype)(*arguments, means, counts, np.empty((2, len(kept))))
    return means, counts
