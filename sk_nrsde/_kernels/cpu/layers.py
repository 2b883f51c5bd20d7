"""Dense layers and their derivatives, on padded matrices.

Rows come in multiples of `TILE_ROWS` and columns in multiples of a vector. Every row goes through
the same instructions in the same order, so its result does not depend on the other rows, to the
last bit. A bias is the last row of its weight matrix.
"""

from typing import Any

from numpy import ndarray

from sk_nrsde._kernels.cpu.compiling import inner
from sk_nrsde._kernels.cpu.vectors import (
    lanes,
    load,
    multiply_add,
    splat,
    store,
    tanh,
    total,
    where_positive,
)

# Four rows of two registers hide the latency of a multiply-add, and fit in AVX2's registers.
TILE_ROWS = 4


@inner
def _tile(left: ndarray, right: ndarray, row: int, column: int, start: Any) -> Any:
    """``start + left @ right``, for four rows and one vector of columns."""
    a = b = c = d = start
    for k in range(left.shape[1]):
        weights = load(right, k, column)
        a = multiply_add(splat(left[row, k], right), weights, a)
        b = multiply_add(splat(left[row + 1, k], right), weights, b)
        c = multiply_add(splat(left[row + 2, k], right), weights, c)
        d = multiply_add(splat(left[row + 3, k], right), weights, d)
    return a, b, c, d


@inner
def clear(out: ndarray) -> None:
    """``out = 0``."""
    for i in range(out.shape[0]):
        for j in range(0, out.shape[1], lanes(out)):
            store(out, i, j, splat(0, out))


@inner
def copy(out: ndarray, source: ndarray) -> None:
    """``out = source``."""
    for i in range(out.shape[0]):
        for j in range(0, out.shape[1], lanes(out)):
            store(out, i, j, load(source, i, j))


@inner
def add(out: ndarray, term: ndarray, weight: float, columns: int) -> None:
    """``out += weight * term``, on the first `columns`."""
    for i in range(out.shape[0]):
        for j in range(0, columns, lanes(out)):
            store(out, i, j, multiply_add(splat(weight, out), load(term, i, j), load(out, i, j)))


@inner
def multiply(out: ndarray, a: ndarray, b: ndarray) -> None:
    """``out = a * b``, on the columns of `out`."""
    for i in range(out.shape[0]):
        for j in range(0, out.shape[1], lanes(out)):
            store(out, i, j, load(a, i, j) * load(b, i, j))


@inner
def add_scaled_rows(out: ndarray, a: ndarray, b: ndarray, scales: ndarray) -> None:
    """``out += a * b * scales[:, None]``, on the columns of `a`."""
    for i in range(a.shape[0]):
        for j in range(0, a.shape[1], lanes(a)):
            term = load(a, i, j) * load(b, i, j)
            store(out, i, j, multiply_add(term, splat(scales[i], a), load(out, i, j)))


@inner
def add_product(out: ndarray, left: ndarray, right: ndarray) -> None:
    """``out[: len(left)] += left @ right``."""
    for j in range(0, out.shape[1], lanes(out)):
        for i in range(0, left.shape[0], TILE_ROWS):
            tile = _tile(left, right, i, j, splat(0, out))
            for r in range(TILE_ROWS):
                store(out, i + r, j, load(out, i + r, j) + tile[r])


@inner
def linear_layer(out: ndarray, x: ndarray, weight: ndarray) -> None:
    """``out = x @ weight + bias``."""
    for j in range(0, out.shape[1], lanes(out)):
        for i in range(0, out.shape[0], TILE_ROWS):
            tile = _tile(x, weight, i, j, load(weight, x.shape[1], j))
            for r in range(TILE_ROWS):
                store(out, i + r, j, tile[r])


@inner
def relu_layer(out: ndarray, x: ndarray, weight: ndarray) -> None:
    """``out = relu(x @ weight + bias)``."""
    for j in range(0, out.shape[1], lanes(out)):
        for i in range(0, out.shape[0], TILE_ROWS):
            tile = _tile(x, weight, i, j, load(weight, x.shape[1], j))
            for r in range(TILE_ROWS):
                store(out, i + r, j, where_positive(tile[r], tile[r]))


@inner
def relu_backward(grad_x: ndarray, x: ndarray, grad_out: ndarray, transposed: ndarray) -> None:
    """Carry a gradient back through a weight, and through the ReLU whose output was `x`."""
    for j in range(0, x.shape[1], lanes(x)):
        for i in range(0, x.shape[0], TILE_ROWS):
            tile = _tile(grad_out, transposed, i, j, splat(0, x))
            for r in range(TILE_ROWS):
                passed = where_positive(load(x, i + r, j), tile[r])
                store(grad_x, i + r, j, load(grad_x, i + r, j) + passed)


@inner
def tanh_layer(slope: ndarray, out: ndarray, x: ndarray, weight: ndarray, dx: ndarray) -> None:
    """``out = tanh(x @ weight + bias)``, then ``slope += out * dx[:, None]``."""
    linear_layer(out, x, weight)  # In one loop, the tile and the tanh would not fit the registers.
    for j in range(0, out.shape[1], lanes(out)):
        for i in range(out.shape[0]):
            value = tanh(load(out, i, j))
            store(out, i, j, value)
            store(slope, i, j, multiply_add(value, splat(dx[i], out), load(slope, i, j)))


@inner
def tanh_backward(grad_out: ndarray, grad_slope: ndarray, out: ndarray, dx: ndarray) -> None:
    """The gradient of `tanh_layer` before its tanh."""
    for i in range(out.shape[0]):
        for j in range(0, out.shape[1], lanes(out)):
            value = load(out, i, j)
            derivative = (splat(1, out) - value * value) * splat(dx[i], out)
            store(grad_out, i, j, load(grad_slope, i, j) * derivative)


@inner
def row_dots(out: ndarray, a: ndarray, b: ndarray) -> None:
    """``out = (a * b).sum(axis=1)``."""
    for i in range(a.shape[0]):
        sums = splat(0, a)
        for j in range(0, a.shape[1], lanes(a)):
            sums = multiply_add(load(a, i, j), load(b, i, j), sums)
        out[i] = total(sums)


@inner
def add_weight_gradient(grad_weight: ndarray, x: ndarray, grad_out: ndarray) -> None:
    """Add the gradients of a layer's weight and bias."""
    add_product(grad_weight, x.T, grad_out)
    bias = x.shape[1]
    for j in range(0, grad_out.shape[1], lanes(x)):
        sums = splat(0, x)
        for i in range(grad_out.shape[0]):
            sums = sums + load(grad_out, i, j)
        store(grad_weight, bias, j, load(grad_weight, bias, j) + sums)
