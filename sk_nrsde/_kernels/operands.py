"""A solve as the kernels see it, in arrays or in tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy import ndarray

# tanh(x) = x P(x^2) / Q(x^2): a minimax fit on [0, 9], past which tanh is 1 in float32.
TANH_LIMIT = 9.0
TANH_P = (1.34198271e-08, 2.06612664e-05, 0.00349899632, 0.133839805, 1.0)
TANH_Q = (7.80473153e-07, 0.000329103876, 0.0258902073, 0.46717302, 1.0)


class Form(NamedTuple):
    """What a solve is, apart from the arrays that have gradients.

    Attributes
    ----------
    tableau : (stages + 1, stages)
        Butcher's ``a``, then ``b`` as the last row.
    gate, jump_gate : (steps, drawn, hidden) or None
        Factors on the field and the noise, and on the jump.
    masks : (steps, depth, rows, width) or None
        Factors >= 0 on the network's ReLU layers.
    geometric, proportional : bool
        Whether the field, and the noise, are multiplied by the state.
    """

    tableau: ndarray
    gate: Any = None
    jump_gate: Any = None
    masks: Any = None
    geometric: bool = False
    proportional: bool = False


class Operands(NamedTuple):
    """The arrays that have gradients, or those gradients. Any but `z0` may be None.

    The field is ``tanh(MLP([z, u])) @ dx`` if there is a `network`, and otherwise a GRU cell. If
    there are both, the cell is a jump after each step, and has one stage. A cell has three parts.
    A fourth is the diffusion, a sigmoid by which the noise is multiplied.

    Where no gradient is wanted, there may be several rows for each series, and fewer draws than
    rows, as in `Steps`.
    """

    z0: Any  # (rows, hidden)
    u: Any = None  # (steps, series, stages, inputs)
    dx: Any = None  # (steps, series, stages, channels)
    noise: Any = None  # (steps, drawn, hidden)
    projections: Any = None  # (steps, series, stages, parts, hidden): what the cell reads of them
    amounts: Any = None  # (steps, series, stages), by which the cell moves
    cell_weight: Any = None  # (parts * hidden, hidden)
    cell_bias: Any = None
    network: Sequence[Any] = ()  # each weight and bias; the last outputs are (channels, hidden)

    def flat(self) -> list[Any]:
        """The arrays in one list."""
        return [*self[:-1], *self.network]

    @classmethod
    def of(cls, flat: Sequence[Any]) -> "Operands":
        """Undo `flat`."""
        single = len(cls._fields) - 1
        return cls._make([*flat[:single], flat[single:]])
