"""The last state, the mean and the maximum of a hidden path, in one pass each way."""

import numpy as np
from numpy import ndarray

from sk_nrsde._kernels.cpu.compiling import compiled


def _fill_pooled(out: ndarray, peaks: ndarray, path: ndarray, shares: ndarray) -> None:
    for step in range(len(path)):
        for row in range(path.shape[1]):
            z, share, peak = path[step, row], shares[step, row], peaks[row]
            mean, top = out[row, 1], out[row, 2]
            for unit in range(len(z)):
                mean[unit] += share * z[unit]
                higher = z[unit] > top[unit]
                top[unit] = z[unit] if higher else top[unit]
                peak[unit] = step if higher else peak[unit]


def _fill_gradient(grad_path: ndarray, grad: ndarray, peaks: ndarray, shares: ndarray) -> None:
    for step in range(len(grad_path)):
        for row in range(grad_path.shape[1]):
            target, share, of_mean = grad_path[step, row], shares[step, row], grad[row, 1]
            for unit in range(len(target)):
                target[unit] = share * of_mean[unit]
    for row in range(len(grad)):
        for unit in range(grad.shape[2]):
            grad_path[-1, row, unit] += grad[row, 0, unit]
            grad_path[peaks[row, unit], row, unit] += grad[row, 2, unit]


def pool(path: ndarray, shares: ndarray) -> tuple[ndarray, ndarray]:
    """The (batch, 3, hidden) summaries in the precision of `shares`, and each maximum's step.

    `path` is (points, batch, hidden), and `shares` (points, batch) are the weights of the mean.
    """
    out = np.zeros((path.shape[1], 3, path.shape[2]), shares.dtype)
    out[:, 0], out[:, 2] = path[-1], path[0]
    peaks, arrays = np.zeros(path.shape[1:], np.int32), map(np.ascontiguousarray, (path, shares))
    compiled(_fill_pooled, path.dtype, shares.dtype.name)(out, peaks, *arrays)
    return out, peaks


def pool_gradient(grad: ndarray, peaks: ndarray, shares: ndarray, dtype: np.dtype) -> ndarray:
    """The gradient of the path, from that of the summaries."""
    grad_path = np.empty((len(shares), *peaks.shape), dtype)
    fill = compiled(_fill_gradient, dtype, shares.dtype.name)
    fill(grad_path, np.ascontiguousarray(grad), peaks, np.ascontiguousarray(shares))
    return grad_path
