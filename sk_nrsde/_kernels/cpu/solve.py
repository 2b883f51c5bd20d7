"""The fused solve on plain arrays: pad them, sweep each block of rows, and unpad the results."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from sk_nrsde._kernels.cpu import cells, packing, sweeps
from sk_nrsde._kernels.cpu.cells import Cell
from sk_nrsde._kernels.cpu.compiling import compiled
from sk_nrsde._kernels.cpu.layers import TILE_ROWS
from sk_nrsde._kernels.cpu.packing import Shape, allocate, round_up, whole_vectors
from sk_nrsde._kernels.cpu.sweeps import Drive, Scratch, Tape, Weights
from sk_nrsde._kernels.cpu.threads import run_each

# Past this size the reverse sweep recomputes each step's activations, which bounds the memory.
MAX_TAPE_BYTES = 24 * 2**20
_BLOCK_ROWS = 32
_MOST_PARTS = 16
# A smaller solve, in multiplications, ends before a thread wakes up.
_LEAST_SHARED_WORK = 5e6
_COST_OF_CONTEST = 40  # OpenMP's threads spin for milliseconds after each of torch's operations.
# With fewer multiplications in a row's step, half blocks lose more than a second thread gains.
_LEAST_HALVED_WORK = 2**14


class Form(NamedTuple):
    """What a solve is, apart from the arrays that have gradients.

    Attributes
    ----------
    tableau : (stages + 1, stages)
        Butcher's ``a``, then ``b`` as the last row.
    gate, jump_gate : (steps, batch, hidden) or None
        Factors on the field and the noise, and on the jump.
    masks : (steps, depth, batch, width) or None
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

    The field is ``tanh(MLP([z, u])) @ dx`` if there is a `network`, and otherwise the cell. If
    there are both, the cell is a jump after each step, and has one stage.
    """

    z0: Any  # (batch, hidden)
    u: Any = None  # (steps, batch, stages, inputs)
    dx: Any = None  # (steps, batch, stages, channels)
    noise: Any = None  # (steps, batch, hidden)
    projections: Any = None  # (steps, batch, stages, 3, hidden); see `Cell`
    amounts: Any = None  # (steps, batch, stages)
    cell_weight: Any = None  # (3 * hidden, hidden)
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


def _blocks(rows: int, work: int) -> list[tuple[int, int]]:
    """Runs of rows. They do not depend on the threads, so neither does the order of any sum."""
    halved = rows > _BLOCK_ROWS // 2 and work >= _LEAST_HALVED_WORK
    count = max(math.ceil(rows / _BLOCK_ROWS), 1 + halved)
    return list(pairwise(round_up(rows * n // count, TILE_ROWS) for n in range(count + 1)))


class FusedSolve:
    """One solve of ``dz = gate * (field + noise)`` and its reverse sweep, on up to `threads`.

    `contested` says that another pool's idle threads may be spinning on the same cores.
    """

    def __init__(self, form: Form, given: Operands, threads: int, contested: bool = False) -> None:
        self._dtype = dtype = given.z0.dtype
        self._batch, self._size = given.z0.shape
        self._steps = steps = len(given.dx if given.network else given.amounts)
        rows, size = round_up(self._batch, TILE_ROWS), whole_vectors(self._size, dtype)
        self._stages = form.tableau.shape[1]

        def per_row(array: ndarray | None, *shape: int) -> ndarray:
            return packing.padded(array, (steps, rows, *shape), dtype)

        self._weights, self._cell, self._inputs, channels = None, None, 0, 0
        masks, work = packing.padded(None, (0,) * 4, dtype), 0
        if given.network:
            self._weights = weights = packing.pack_network(given.network, self._size, dtype)
            self._width, self._inputs = len(given.network[0]), given.u.shape[3]
            shape = (steps, len(weights.middle) + 1, rows, weights.first.shape[1])
            masks, channels = packing.padded(form.masks, shape, dtype), len(weights.last)
            work += sum(matrix.size for matrix in weights)
        if given.amounts is not None:
            stages = given.amounts.shape[2]
            self._cell = Cell(
                packing.pack_cell(given.cell_weight, given.cell_bias, dtype),
                per_row(given.projections, stages, 3, size).reshape(steps, rows, -1),
                per_row(given.amounts, stages),
                is_jump=bool(given.network),
            )
            work += self._cell.weights.size
        self._drive = Drive(
            u=per_row(given.u, self._stages, self._inputs),
            dx=per_row(given.dx, self._stages, channels),
            gate=per_row(form.gate, size),
            jump_gate=per_row(form.jump_gate, size),
            noise=per_row(given.noise, size),
            masks=masks,
            tableau=np.ascontiguousarray(form.tableau, dtype=np.float64),
            geometric=bool(form.geometric),
            proportional=bool(form.proportional),
        )
        self._blocks = _blocks(rows, work)
        least = _LEAST_SHARED_WORK * (_COST_OF_CONTEST if contested else 1)
        self._threads = threads if work * steps * rows >= least else 1
        self._variant = "network" * bool(given.network) + "cell" * (self._cell is not None)
        (self._path,) = allocate(dtype, (steps + 1, rows, size))
        self._path[0] = packing.padded(given.z0, (rows, size), dtype)

    def forward(self, keep_activations: bool) -> ndarray:
        """Return the state at every grid point, as (steps + 1, batch, hidden)."""
        self._tapes = self._new_tapes(keep_activations)
        sweep = compiled(sweeps.forward, self._dtype, self._variant)
        shared = self._path, self._weights, self._cell, self._drive
        run_each(lambda n: sweep(*shared, self._tapes[n]), len(self._tapes), self._threads)
        return self._path[:, : self._batch, : self._size]

    def backward(self, grad_path: ndarray, of_u: bool, of_dx: bool) -> Operands:
        """Return the gradients of a loss, given its gradient with respect to the path."""
        weights, cell, drive, dtype = self._weights, self._cell, self._drive, self._dtype
        _, rows, size = self._path.shape
        columns = size + of_u * whole_vectors(self._inputs, dtype)
        flipped = weights and Weights(
            packing.transposed(weights.first, columns), *map(packing.transposed, weights[1:])
        )
        flipped_cell = cell and cell._replace(weights=packing.transposed(cell.weights))
        grad_path = packing.padded(grad_path, self._path.shape, dtype)
        grad_z, grad_u, grad_dx, grad_noise, *of_cell = allocate(
            dtype,
            (rows, size),
            (drive.u if of_u else drive.u[:0]).shape,
            (drive.dx if of_dx else drive.dx[:0]).shape,
            drive.noise.shape,
            *([cell.projections.shape, cell.amounts.shape] if cell else []),
        )
        grad_drive = drive._replace(u=grad_u, dx=grad_dx, noise=grad_noise)
        matrices = [*(weights or ()), *([cell.weights] if cell else [])]
        sweep = compiled(sweeps.backward, dtype, self._variant)
        parts: list[list[ndarray]] = [[] for _ in self._tapes[:_MOST_PARTS]]

        def sweep_part(n: int) -> None:
            parts[n] = sums = allocate(dtype, *(x.shape for x in matrices), zeroed=True)
            grads = weights and Weights(*sums[:3]), cell and Cell._make([sums[-1], *of_cell, True])
            for tape in self._tapes[n :: len(parts)]:
                solved = grad_path, self._path, weights, cell, drive, tape, flipped, flipped_cell
                own = grad_z[tape.start : tape.stop]
                sweep(own, *solved, self._new_scratch(tape, columns), *grads, grad_drive)

        run_each(sweep_part, len(parts), self._threads)
        for part in parts[1:]:
            for total, term in zip(parts[0], part, strict=True):
                total += term
        return self._unpadded(grad_z, grad_drive, of_cell, parts[0])

    def _unpadded(
        self, grad_z: ndarray, drive: Drive, of_cell: list[ndarray], matrices: list[ndarray]
    ) -> Operands:
        batch, size = self._batch, self._size
        grads = Operands(
            z0=grad_z[:batch, :size],
            u=drive.u[:, :batch] if len(drive.u) else None,
            dx=drive.dx[:, :batch] if len(drive.dx) else None,
            noise=drive.noise[:, :batch, :size] if len(drive.noise) else None,
        )
        if self._weights:
            network = packing.unpack_network(matrices[:3], size, self._inputs, self._width)
            grads = grads._replace(network=network)
        if self._cell:
            projections, amounts = of_cell
            weight, bias = packing.unpack_cell(matrices[-1], size)
            grads = grads._replace(
                projections=projections.reshape(*amounts.shape, 3, -1)[:, :batch, ..., :size],
                amounts=amounts[:, :batch],
                cell_weight=weight,
                cell_bias=bias,
            )
        return grads

    def _tape_shapes(self, slots: int, rows: int) -> list[Shape]:
        weights, stages, size = self._weights, self._stages, self._path.shape[2]
        reads, width = weights.first[:-1].shape if weights else (0, 0)
        return [
            (stages, rows, size),
            (slots, stages, rows, reads),
            (slots, stages, len(weights.middle) + 1 if weights else 0, rows, width),
            (slots, stages, len(weights.last) if weights else 0, rows, size),
            (
                slots,
                self._cell.amounts.shape[2] if self._cell else 0,
                cells.ACTIVATIONS,
                rows,
                size,
            ),
        ]

    def _new_tapes(self, keep_activations: bool) -> list[Tape]:
        _, rows, size = self._path.shape
        whole = sum(map(math.prod, self._tape_shapes(self._steps, rows))) * self._dtype.itemsize
        slots = self._steps if keep_activations and whole <= MAX_TAPE_BYTES else 1
        shapes = [x for start, stop in self._blocks for x in self._tape_shapes(slots, stop - start)]
        arrays = allocate(self._dtype, *shapes)
        tapes = [Tape(*x, *arrays[5 * n : 5 * n + 5]) for n, x in enumerate(self._blocks)]
        for tape in tapes:
            tape.inputs[..., size + self._inputs :].fill(0)
        return tapes

    def _new_scratch(self, tape: Tape, columns: int) -> Scratch:
        stages, rows, size = tape.slopes.shape
        shapes = (stages, rows, columns), tape.hidden.shape[2:], (rows, size), (rows, size)
        return Scratch(*allocate(self._dtype, *shapes, tape.cell.shape[2:]))
