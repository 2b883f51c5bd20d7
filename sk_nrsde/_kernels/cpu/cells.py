"""A GRU cell and its derivative: the field of GRU-ODE, and the jump of ODE-RNN."""

from typing import NamedTuple

from numpy import ndarray

from sk_nrsde._kernels.cpu import layers
from sk_nrsde._kernels.cpu.compiling import inner
from sk_nrsde._kernels.cpu.vectors import (
    Vector,
    lanes,
    load,
    splat,
    store,
    tanh,
    total,
    where_positive,
)

# The first three are also the order of the weights and the projections.
RESET, KEEP, CANDIDATE, STATE, BETWEEN = range(5)
ACTIVATIONS = 5


class Cell(NamedTuple):
    """The change ``min((1 - keep) * amount, 1) * (candidate - z)``. Also its gradients."""

    weights: ndarray  # (3, hidden + 1, hidden), on the state
    projections: ndarray  # (steps, rows, stages * 3 * hidden), of the data
    amounts: ndarray  # (steps, rows, stages)
    is_jump: bool  # then the reset acts after the candidate's weights, as in torch's GRUCell


@inner
def _sigmoid(x: Vector) -> Vector:
    half = splat(0.5, x)
    return half + half * tanh(half * x)


@inner
def _unless_above_one(test: Vector, vector: Vector) -> Vector:
    return vector - where_positive(test - splat(1, test), vector)


@inner
def _at_most_one(x: Vector) -> Vector:
    return _unless_above_one(x, x) + where_positive(x - splat(1, x), splat(1, x))


@inner
def forward(out: ndarray, kept: ndarray, cell: Cell, step: int, stage: int, start: int) -> None:
    """Set `out` to the change of ``kept[STATE]``, for the rows from `start`, and fill `kept`."""
    z, reset, keep = kept[STATE], kept[RESET], kept[KEEP]
    candidate, between = kept[CANDIDATE], kept[BETWEEN]
    data, size = cell.projections[step][start:], z.shape[1]
    first = 3 * stage * size
    for part in range(CANDIDATE):
        layers.linear_layer(kept[part], z, cell.weights[part])
        for i in range(len(z)):
            for j in range(0, size, lanes(z)):
                summed = load(kept[part], i, j) + load(data, i, first + part * size + j)
                store(kept[part], i, j, _sigmoid(summed))
    if cell.is_jump:
        layers.linear_layer(between, z, cell.weights[CANDIDATE])
        layers.multiply(candidate, reset, between)
    else:
        layers.multiply(between, reset, z)
        layers.linear_layer(candidate, between, cell.weights[CANDIDATE])
    for i in range(len(z)):
        amount = splat(cell.amounts[step, start + i, stage], z)
        for j in range(0, size, lanes(z)):
            value = tanh(load(candidate, i, j) + load(data, i, first + CANDIDATE * size + j))
            store(candidate, i, j, value)
            share = _at_most_one((splat(1, z) - load(keep, i, j)) * amount)
            store(out, i, j, share * (value - load(z, i, j)))


@inner
def backward(
    grad_z: ndarray,
    grad_out: ndarray,
    kept: ndarray,
    grad_kept: ndarray,
    cell: Cell,
    grad_cell: Cell,
    step: int,
    stage: int,
    start: int,
) -> None:
    """Add to `grad_z` and `grad_cell`. `cell` has transposed weights; `grad_kept` is scratch."""
    z, reset, between = kept[STATE], kept[RESET], kept[BETWEEN]
    size, one = z.shape[1], splat(1, z)
    for i in range(len(z)):
        amount, grad_amount = splat(cell.amounts[step, start + i, stage], z), splat(0, z)
        for j in range(0, size, lanes(z)):
            keep, candidate = load(kept[KEEP], i, j), load(kept[CANDIDATE], i, j)
            grad, share = load(grad_out, i, j), (one - keep) * amount
            pull = grad * _at_most_one(share)
            of_amount = _unless_above_one(share, grad * (candidate - load(z, i, j))) * (one - keep)
            grad_amount = grad_amount + of_amount
            store(grad_z, i, j, load(grad_z, i, j) - pull)
            store(grad_kept[KEEP], i, j, splat(0, z) - of_amount * amount * keep)
            store(grad_kept[CANDIDATE], i, j, pull * (one - candidate * candidate))
        grad_cell.amounts[step, start + i, stage] = total(grad_amount)

    grad_between, grad_candidate = grad_kept[BETWEEN], grad_kept[CANDIDATE]
    if cell.is_jump:
        layers.multiply(grad_between, grad_candidate, reset)
        layers.multiply(grad_kept[RESET], grad_candidate, between)
        layers.add_weight_gradient(grad_cell.weights[CANDIDATE], z, grad_between)
        layers.add_product(grad_z, grad_between, cell.weights[CANDIDATE])
    else:
        layers.add_weight_gradient(grad_cell.weights[CANDIDATE], between, grad_candidate)
        layers.clear(grad_between)
        layers.add_product(grad_between, grad_candidate, cell.weights[CANDIDATE])
        layers.multiply(grad_kept[RESET], grad_between, z)
        layers.multiply(grad_between, grad_between, reset)
        layers.add(grad_z, grad_between, 1.0, size)

    grad_data = grad_cell.projections[step][start:]
    for i in range(len(z)):
        for j in range(0, size, lanes(z)):
            value = load(reset, i, j)
            store(grad_kept[RESET], i, j, load(grad_kept[RESET], i, j) * value * (one - value))
            for part in range(3):
                store(grad_data, i, (3 * stage + part) * size + j, load(grad_kept[part], i, j))
    for part in range(CANDIDATE):
        layers.add_weight_gradient(grad_cell.weights[part], z, grad_kept[part])
        layers.add_product(grad_z, grad_kept[part], cell.weights[part])
