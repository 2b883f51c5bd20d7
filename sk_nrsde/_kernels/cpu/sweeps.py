"""The forward and reverse sweeps of a gated Runge-Kutta solve, each one compiled call.

A call solves one block of rows. Its field is a network, or else a cell; with both, the cell is a
jump after each step. Numba compiles only the branches for those that are not None.
"""

from typing import Any, NamedTuple

from numpy import ndarray

from sk_nrsde._kernels.cpu import cells, layers
from sk_nrsde._kernels.cpu.compiling import inlined, inner
from sk_nrsde._kernels.cpu.vectors import lanes, load, splat, store


class Weights(NamedTuple):
    """The network's layers. Each matrix is (inputs + 1, outputs), with the bias last."""

    first: ndarray  # reads the state, then u
    middle: ndarray  # one matrix per further ReLU layer
    last: ndarray  # one matrix per channel of the control


class Drive(NamedTuple):
    """What a solve reads besides the weights, for all rows."""

    u: ndarray  # (steps, rows, stages, inputs)
    dx: ndarray  # (steps, rows, stages, channels)
    gate: ndarray  # (steps, rows, hidden), or no steps without dropout
    jump_gate: ndarray  # likewise
    noise: ndarray  # (steps, rows, hidden), or no steps
    masks: ndarray  # (steps, depth, rows, width), or no steps
    tableau: ndarray  # (stages + 1, stages): Butcher's a, then b as the last row
    geometric: bool  # the field is multiplied by the state
    proportional: bool  # and so is the noise


class Tape(NamedTuple):
    """The activations of a block. A slot is a step; if there is only one, it is the current."""

    start: int  # the block's first row
    stop: int
    slopes: ndarray  # (stages, rows, hidden)
    inputs: ndarray  # (slots, stages, rows, hidden + inputs)
    hidden: ndarray  # (slots, stages, depth, rows, width)
    outputs: ndarray  # (slots, stages, channels, rows, hidden)
    cell: ndarray  # (slots, stages, activations, rows, hidden)


class Scratch(NamedTuple):
    """Gradients within one step of a block's reverse sweep."""

    inputs: ndarray  # (stages, rows, hidden), with columns for u if its gradient is wanted
    hidden: ndarray  # (depth, rows, width)
    output: ndarray  # (rows, hidden)
    slope: ndarray  # (rows, hidden)
    cell: ndarray  # (activations, rows, hidden)


@inlined
def _rows(matrices: ndarray, step: int, tape: Tape) -> ndarray:
    return matrices[step][tape.start : tape.stop]


@inner
def _combine(out: ndarray, z: ndarray, scale: float, terms: ndarray, weights: ndarray) -> None:
    """``out = scale * z + sum(weights[n] * terms[n])``, on the columns of `z`."""
    for i in range(z.shape[0]):
        for j in range(0, z.shape[1], lanes(z)):
            store(out, i, j, splat(scale, z) * load(z, i, j))
    for n in range(len(weights)):
        if weights[n] != 0:
            layers.add(out, terms[n], weights[n], z.shape[1])


@inner
def _apply_gate(slope: ndarray, gates: ndarray, step: int, tape: Tape) -> None:
    if len(gates):
        layers.multiply(slope, slope, _rows(gates, step, tape))


@inner
def _apply_mask(hidden: ndarray, masks: ndarray, step: int, layer: int, tape: Tape) -> None:
    if len(masks):
        layers.multiply(hidden[layer], hidden[layer], _rows(masks[step], layer, tape))


@inner
def _network(step: int, stage: int, weights: Weights, drive: Drive, tape: Tape) -> None:
    """Set a stage's slope to ``F(z, u) @ dX``. Its state is in the first of its inputs."""
    slot, slope = step % len(tape.inputs), tape.slopes[stage]
    x, hidden, size = tape.inputs[slot, stage], tape.hidden[slot, stage], slope.shape[1]
    for i in range(len(x)):
        source, target = drive.u[step, tape.start + i, stage], x[i][size:]
        for j in range(len(source)):
            target[j] = source[j]
    for n in range(len(hidden)):
        reads, weight = (hidden[n - 1], weights.middle[n - 1]) if n else (x, weights.first)
        layers.relu_layer(hidden[n], reads, weight)
        _apply_mask(hidden, drive.masks, step, n, tape)
    layers.clear(slope)
    for c in range(len(weights.last)):
        dx = drive.dx[step, tape.start :, stage, c]
        layers.tanh_layer(slope, tape.outputs[slot, stage, c], hidden[-1], weights.last[c], dx)
    if drive.geometric:
        layers.multiply(slope, slope, x)


@inner
def _network_backward(
    step: int,
    stage: int,
    transposed: Weights,
    drive: Drive,
    tape: Tape,
    scratch: Scratch,
    grad_weights: Weights,
    grad_drive: Drive,
) -> None:
    """Carry ``scratch.slope`` back through `_network`, and add it to ``scratch.inputs[stage]``."""
    slot = step % len(tape.inputs)
    hidden, grad_hidden, grad_x = tape.hidden[slot, stage], scratch.hidden, scratch.inputs[stage]
    for n in range(len(grad_hidden)):
        layers.clear(grad_hidden[n])
    if drive.geometric:
        for c in range(len(transposed.last)):
            dx = drive.dx[step, tape.start :, stage, c]
            layers.add_scaled_rows(grad_x, scratch.slope, tape.outputs[slot, stage, c], dx)
        layers.multiply(scratch.slope, scratch.slope, tape.inputs[slot, stage])
    for c in range(len(transposed.last)):
        output, dx = tape.outputs[slot, stage, c], drive.dx[step, tape.start :, stage, c]
        if len(grad_drive.dx):
            layers.row_dots(grad_drive.dx[step, tape.start :, stage, c], scratch.slope, output)
        layers.tanh_backward(scratch.output, scratch.slope, output, dx)
        layers.add_weight_gradient(grad_weights.last[c], hidden[-1], scratch.output)
        layers.relu_backward(grad_hidden[-1], hidden[-1], scratch.output, transposed.last[c])
    for n in range(len(hidden) - 1, -1, -1):
        _apply_mask(grad_hidden, drive.masks, step, n, tape)
        if n:
            layers.add_weight_gradient(grad_weights.middle[n - 1], hidden[n - 1], grad_hidden[n])
            weight = transposed.middle[n - 1]
            layers.relu_backward(grad_hidden[n - 1], hidden[n - 1], grad_hidden[n], weight)
    layers.add_weight_gradient(grad_weights.first, tape.inputs[slot, stage], grad_hidden[0])
    layers.add_product(grad_x, grad_hidden[0], transposed.first)
    if len(grad_drive.u):
        size = scratch.slope.shape[1]
        for i in range(grad_x.shape[0]):
            for j in range(grad_drive.u.shape[3]):
                grad_drive.u[step, tape.start + i, stage, j] = grad_x[i, size + j]


@inner
def _add_noise(out: ndarray, z: ndarray, step: int, drive: Drive, tape: Tape) -> None:
    """``out += gate * noise``, times `z` if it is proportional."""
    term = tape.slopes[0]
    layers.copy(term, _rows(drive.noise, step, tape))
    if drive.proportional:
        layers.multiply(term, term, z)
    _apply_gate(term, drive.gate, step, tape)
    layers.add(out, term, 1.0, term.shape[1])


@inner
def _noise_backward(
    grad_z: ndarray, grad_noise: ndarray, z: ndarray, step: int, drive: Drive, tape: Tape
) -> None:
    """Carry `grad_z` back through `_add_noise`."""
    term = tape.slopes[0]
    layers.copy(grad_noise, grad_z)
    _apply_gate(grad_noise, drive.gate, step, tape)
    if drive.proportional:
        layers.multiply(term, grad_noise, _rows(drive.noise, step, tape))
        layers.add(grad_z, term, 1.0, term.shape[1])
        layers.multiply(grad_noise, grad_noise, z)


@inner
def _step(
    out: ndarray, z: ndarray, step: int, weights: Any, cell: Any, drive: Drive, tape: Tape
) -> None:
    """Set `out` to the state after `z`, and fill the step's slot of `tape`."""
    slot, slopes = step % len(tape.inputs), tape.slopes
    for stage in range(len(slopes)):
        if cell is not None and not cell.is_jump:
            kept = tape.cell[slot, stage]
            _combine(kept[cells.STATE], z, 1.0, slopes, drive.tableau[stage])
            cells.forward(slopes[stage], kept, cell, step, stage, tape.start)
        if weights is not None:
            _combine(tape.inputs[slot, stage], z, 1.0, slopes, drive.tableau[stage])
            _network(step, stage, weights, drive, tape)
        _apply_gate(slopes[stage], drive.gate, step, tape)
    _combine(out, z, 1.0, slopes, drive.tableau[-1])
    if len(drive.noise):
        _add_noise(out, z, step, drive, tape)
    if cell is not None and cell.is_jump:
        layers.copy(tape.cell[slot, 0, cells.STATE], out)
        cells.forward(slopes[0], tape.cell[slot, 0], cell, step, 0, tape.start)
        _apply_gate(slopes[0], drive.jump_gate, step, tape)
        layers.add(out, slopes[0], 1.0, out.shape[1])


def forward(path: ndarray, weights: Any, cell: Any, drive: Drive, tape: Tape) -> None:
    """Fill the block's rows of ``path[1:]`` from ``path[0]``."""
    for step in range(len(path) - 1):
        z = _rows(path, step, tape)
        _step(_rows(path, step + 1, tape), z, step, weights, cell, drive, tape)


def backward(
    grad_z: ndarray,
    grad_path: ndarray,
    path: ndarray,
    weights: Any,
    cell: Any,
    drive: Drive,
    tape: Tape,
    transposed: Any,
    transposed_cell: Any,
    scratch: Scratch,
    grad_weights: Any,
    grad_cell: Any,
    grad_drive: Drive,
) -> None:
    """Add up a block's gradients of the weights and the drive, and of ``path[0]`` in `grad_z`."""
    steps, stages, size = len(path) - 1, len(tape.slopes), grad_z.shape[1]
    grad_slope = scratch.slope
    layers.copy(grad_z, _rows(grad_path, steps, tape))
    for step in range(steps - 1, -1, -1):
        z, kept = _rows(path, step, tape), tape.cell[step % len(tape.inputs)]
        if len(tape.inputs) < steps:
            _step(scratch.output, z, step, weights, cell, drive, tape)
        if cell is not None and cell.is_jump:
            layers.copy(grad_slope, grad_z)
            _apply_gate(grad_slope, drive.jump_gate, step, tape)
            of_cell = kept[0], scratch.cell, transposed_cell, grad_cell
            cells.backward(grad_z, grad_slope, *of_cell, step, 0, tape.start)
        for stage in range(stages - 1, -1, -1):
            # A slope feeds the next state through b, and later stages through a column of a.
            column = drive.tableau[:, stage]
            _combine(grad_slope, grad_z, column[-1], scratch.inputs, column[:-1])
            _apply_gate(grad_slope, drive.gate, step, tape)
            layers.clear(scratch.inputs[stage])
            if cell is not None and not cell.is_jump:
                of_cell = kept[stage], scratch.cell, transposed_cell, grad_cell
                cells.backward(scratch.inputs[stage], grad_slope, *of_cell, step, stage, tape.start)
            if weights is not None:
                of_network = transposed, drive, tape, scratch, grad_weights, grad_drive
                _network_backward(step, stage, *of_network)
        if len(drive.noise):
            _noise_backward(grad_z, _rows(grad_drive.noise, step, tape), z, step, drive, tape)
        for stage in range(stages):
            layers.add(grad_z, scratch.inputs[stage], 1.0, size)
        layers.add(grad_z, _rows(grad_path, step, tape), 1.0, size)
