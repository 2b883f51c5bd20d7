"""Arrays in the padded and aligned form that the sweeps read, and back."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy import ndarray

from sk_nrsde._kernels.cpu.layers import TILE_ROWS
from sk_nrsde._kernels.cpu.sweeps import Weights
from sk_nrsde._kernels.cpu.vectors import VECTOR_BYTES

_CACHE_LINE = 64

Shape = tuple[int, ...]


def round_up(size: int, multiple: int) -> int:
    """The least multiple of `multiple` that is at least `size`."""
    return -(-size // multiple) * multiple


def whole_vectors(size: int, dtype: np.dtype) -> int:
    """`size`, padded for a row of a matrix."""
    return round_up(size, VECTOR_BYTES // dtype.itemsize)


def allocate(dtype: np.dtype, *shapes: Shape, zeroed: bool = False) -> list[ndarray]:
    """Arrays that start on cache lines, since a vector across two takes twice as long to load.

    They share one block, which malloc keeps for the next solve. Smaller ones go back to the system,
    and faulting their pages in again is slow.
    """
    sizes = (round_up(math.prod(shape) * dtype.itemsize, _CACHE_LINE) for shape in shapes)
    *starts, size = accumulate(sizes, initial=0)
    memory = (np.zeros if zeroed else np.empty)(size + _CACHE_LINE, dtype=np.uint8)
    shift = -memory.__array_interface__["data"][0] % _CACHE_LINE
    return [np.ndarray(x, dtype, memory, shift + at) for x, at in zip(shapes, starts, strict=True)]


def padded(array: ndarray | None, shape: Shape, dtype: np.dtype) -> ndarray:
    """`array` filled out with zeros to `shape`, and copied only if need be. None has no steps."""
    if array is None:
        return np.empty((0, *shape[1:]), dtype)
    if array.shape == shape and array.dtype == dtype and array.flags.carray:
        return array
    (copy,) = allocate(dtype, shape, zeroed=True)
    copy[tuple(map(slice, array.shape))] = array
    return copy


def transposed(matrices: ndarray, columns: int | None = None) -> ndarray:
    """Packed matrices without their biases, transposed, and cut or padded to `columns`."""
    flipped = matrices[..., :-1, :].mT[..., :columns]
    return padded(flipped, (*flipped.shape[:-1], columns or flipped.shape[-1]), matrices.dtype)


def pack_network(parameters: Sequence[ndarray], size: int, dtype: np.dtype) -> Weights:
    """Each layer's weight (outputs, inputs) and bias, for a state of `size`."""
    matrices, biases = parameters[::2], parameters[1::2]
    width, inputs = len(matrices[0]), matrices[0].shape[1] - size
    padded_size, padded_width = whole_vectors(size, dtype), whole_vectors(width, dtype)
    first, middle, last = allocate(
        dtype,
        (padded_size + round_up(inputs, TILE_ROWS) + 1, padded_width),
        (len(matrices) - 2, padded_width + 1, padded_width),
        (len(matrices[-1]) // size, padded_width + 1, padded_size),
        zeroed=True,
    )
    first[:size, :width] = matrices[0][:, :size].T
    first[padded_size : padded_size + inputs, :width] = matrices[0][:, size:].T
    first[-1, :width] = biases[0]
    for n in range(len(middle)):
        middle[n, :width, :width] = matrices[n + 1].T
        middle[n, -1, :width] = biases[n + 1]
    last[:, :width, :size] = matrices[-1].reshape(-1, size, width).mT
    last[:, -1, :size] = biases[-1].reshape(-1, size)
    return Weights(first, middle, last)


def unpack_network(weights: Sequence[ndarray], size: int, inputs: int, width: int) -> list[ndarray]:
    """Undo `pack_network`."""
    first, middle, last = weights
    start = last.shape[2]
    used = np.concatenate([first[:size], first[start : start + inputs]])
    parameters = [used[:, :width].T, first[-1, :width]]
    for packed in middle:
        parameters += [packed[:width, :width].T, packed[-1, :width]]
    parameters += [last[:, :width, :size].mT.reshape(-1, width), last[:, -1, :size].ravel()]
    return [np.ascontiguousarray(parameter) for parameter in parameters]


def pack_cell(weight: ndarray, bias: ndarray, dtype: np.dtype) -> ndarray:
    """A cell's weight (3 * hidden, hidden) and bias."""
    size = weight.shape[1]
    padded_size = whole_vectors(size, dtype)
    (packed,) = allocate(dtype, (3, padded_size + 1, padded_size), zeroed=True)
    packed[:, :size, :size] = weight.reshape(3, size, size).mT
    packed[:, -1, :size] = bias.reshape(3, size)
    return packed


def unpack_cell(packed: ndarray, size: int) -> tuple[ndarray, ndarray]:
    """Undo `pack_cell`."""
    return packed[:, :size, :size].mT.reshape(-1, size), packed[:, -1, :size].ravel()
