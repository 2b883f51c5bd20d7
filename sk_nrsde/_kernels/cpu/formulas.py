"""The arithmetic of the CPU solve: what each instruction does to the entries of its matrices."""

from collections.abc import Callable
from typing import TypeAlias

from sk_nrsde._kernels.cpu.vectors import RowNumber, Vector

Results: TypeAlias = tuple[Vector, ...]
Formula: TypeAlias = Callable[..., Results]


def linear(product: Vector) -> tuple[Vector]:
    return (product,)


def relu(product: Vector) -> tuple[Vector]:
    return (product.where("<=", 0, 0, product),)


def relu_backward(product: Vector, output: Vector) -> tuple[Vector]:
    return (output.where("<=", 0, 0, product),)


def tanh_column(product: Vector, dx: RowNumber, slope: Vector) -> tuple[Vector, Vector]:
    """One channel's column of the field, and the slope with its part added."""
    column = product.tanh()
    return column, column.times_plus(dx, slope)


def tanh_backward(grad_slope: Vector, column: Vector, dx: RowNumber) -> tuple[Vector]:
    return (grad_slope * ((1 - column * column) * dx),)


def multiply(a: Vector, b: Vector) -> tuple[Vector]:
    return (a * b,)


def add_product(total: Vector, a: Vector, b: Vector) -> tuple[Vector]:
    return (a.times_plus(b, total),)


def add_scaled(total: Vector, term: Vector, factor: RowNumber) -> tuple[Vector]:
    return (term.times_plus(factor, total),)


def pool(
    mean: Vector, lost: Vector, top: Vector, z: Vector, share: RowNumber
) -> tuple[Vector, Vector, Vector]:
    """Take `z` into the mean and the maximum. `lost` is what rounding has kept from the mean."""
    term = z * share
    total = mean + term
    return total, lost + ((mean - total) + term), z.where(">", top, z, top)


def pool_backward(
    grad_z: Vector, of_top: Vector, of_mean: Vector, top: Vector, z: Vector, share: RowNumber
) -> tuple[Vector, Vector]:
    """`of_top` goes to the first state met that reaches the maximum, and is then used up."""
    given = z.where("==", top, of_top, 0)
    return of_mean.times_plus(share, grad_z) + given, of_top - given


def sigmoid(of_state: Vector, of_data: Vector) -> tuple[Vector]:
    return (((of_state + of_data) * 0.5).tanh().times_plus(0.5, 0.5),)


def sigmoid_backward(grad: Vector, factor: Vector, value: Vector) -> tuple[Vector]:
    """The gradient before the sigmoid `value`, given that of ``value * factor``."""
    return (grad * factor * value * (1 - value),)


def cell_change(
    of_state: Vector, of_data: Vector, keep: Vector, z: Vector, amount: RowNumber
) -> tuple[Vector, Vector]:
    """The candidate, and ``min((1 - keep) * amount, 1) * (candidate - z)``."""
    candidate = (of_state + of_data).tanh()
    share = (1 - keep) * amount
    return candidate, share.where(">", 1, 1, share) * (candidate - z)


def cell_change_backward(
    grad: Vector, candidate: Vector, keep: Vector, z: Vector, amount: RowNumber
) -> tuple[Vector, Vector, Vector, Vector]:
    """The gradients of `z`, of `keep` and `candidate` before they are squashed, and of `amount`."""
    share = (1 - keep) * amount
    pull = grad * share.where(">", 1, 1, share)
    of_amount = share.where(">", 1, 0, grad * (candidate - z)) * (1 - keep)
    return 0 - pull, 0 - of_amount * amount * keep, pull * (1 - candidate * candidate), of_amount


AFTER_A_PRODUCT: tuple[Formula, ...] = (linear, relu, relu_backward, tanh_column)
"""Their first argument is ``start + left @ right``, which has not left the registers."""

ENTRYWISE: tuple[Formula, ...] = (
    tanh_backward,
    multiply,
    add_product,
    add_scaled,
    pool,
    pool_backward,
    sigmoid,
    sigmoid_backward,
    cell_change,
    cell_change_backward,
)
