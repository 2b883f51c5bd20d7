"""The forward and reverse sweeps of a gated Runge-Kutta solve of an MLP, each one launch.

A program takes a few rows through all steps. What the network reads of the data, and the gradients
of the weights, do not depend on the order of the steps, and are left to torch's matrix products.

Upper case marks a pointer or a constant. ``AHEAD[stage, n]`` is the weight of a stage's slope in
the state that is read `n` + 1 stages later, where the next step's start follows the last stage.
"""

import triton
import triton.language as tl

from sk_nrsde._kernels.triton.primitives import (
    drawn,
    load_tile,
    next_stage,
    slope_gradient,
    tanh,
    times,
)

_COUNTS = ["steps", "rows", "copies", "gates", "noises", "masks"]


@triton.jit(do_not_specialize=_COUNTS)
def forward(
    PATH: tl.tensor,  # (steps + 1, rows, hidden)
    START: tl.tensor,  # (rows, hidden)
    OF_DATA: tl.tensor,  # (steps, series, stages, width): the first layer's terms without z
    INPUTS: tl.tensor,  # (steps, rows, stages, hidden); this and the next two are the tape
    LAYERS: tl.tensor,  # (steps, rows, stages, depth, width)
    COLUMNS: tl.tensor,  # (steps, rows, stages, channels, hidden)
    DX: tl.tensor,
    GATE: tl.tensor,
    NOISE: tl.tensor,
    MASKS: tl.tensor,
    FIRST: tl.tensor,  # on the state; this and the next two are padded (inputs, outputs) tiles
    MIDDLE: tl.tensor,  # one for each further ReLU layer
    LAST: tl.tensor,  # one for each CHANNEL_TILE channels
    AHEAD: tl.tensor,
    MIDDLE_BIAS: tl.tensor,
    LAST_BIAS: tl.tensor,
    steps: tl.tensor,
    rows: tl.tensor,
    copies: tl.tensor,
    gates: tl.tensor,  # the rows of GATE, or 0
    noises: tl.tensor,
    masks: tl.tensor,
    HIDDEN: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    HIDDEN_TILE: tl.constexpr,
    WIDTH_TILE: tl.constexpr,
    CHANNEL_TILE: tl.constexpr,
    ROWS: tl.constexpr,
    STAGES: tl.constexpr,
    GEOMETRIC: tl.constexpr,
    PROPORTIONAL: tl.constexpr,
    KEEPS: tl.constexpr,
) -> None:
    """Fill the path, and if it `KEEPS` that, the tape."""
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]).to(tl.int64)
    unit = tl.arange(0, HIDDEN_TILE)[None, :]
    cell = tl.arange(0, WIDTH_TILE)[None, :]
    entry = tl.arange(0, CHANNEL_TILE * HIDDEN_TILE)[None, :]
    is_row = row < rows
    is_unit = unit < HIDDEN
    is_cell = cell < WIDTH
    in_state = is_row & is_unit
    in_layer = is_row & is_cell
    first = load_tile(FIRST, 0, HIDDEN_TILE, WIDTH_TILE)
    z = tl.load(START + row * HIDDEN + unit, in_state, 0.0)
    tl.store(PATH + row * HIDDEN + unit, z, in_state)
    step = tl.full((), 0, tl.int64)
    while step < steps:
        gate = drawn(GATE, gates, step, row, unit, in_state, HIDDEN, 1.0)
        shock = gate * drawn(NOISE, noises, step, row, unit, in_state, HIDDEN, 0.0)
        if PROPORTIONAL:
            shock *= z
        second = z
        third = z
        fourth = z
        for stage in range(STAGES):
            at = (step * rows + row) * STAGES + stage
            of_series = (step * (rows // copies) + row // copies) * STAGES + stage
            if KEEPS:
                tl.store(INPUTS + at * HIDDEN + unit, z, in_state)
            x = tl.load(OF_DATA + of_series * WIDTH + cell, in_layer, 0.0) + times(z, first)
            for layer in tl.static_range(DEPTH):
                if layer > 0:
                    x = times(x, load_tile(MIDDLE, layer - 1, WIDTH_TILE, WIDTH_TILE))
                    x += tl.load(MIDDLE_BIAS + (layer - 1) * WIDTH + cell, is_cell, 0.0)
                mask = drawn(MASKS, masks, step * DEPTH + layer, row, cell, in_layer, WIDTH, 1.0)
                x = tl.where(x <= 0, 0.0, x) * mask
                if KEEPS:
                    tl.store(LAYERS + (at * DEPTH + layer) * WIDTH + cell, x, in_layer)
            terms = tl.zeros((ROWS, CHANNEL_TILE * HIDDEN_TILE), z.dtype)
            for group in range((CHANNELS + CHANNEL_TILE - 1) // CHANNEL_TILE):
                channel = group * CHANNEL_TILE + entry // HIDDEN_TILE
                output = channel * HIDDEN + entry % HIDDEN_TILE
                is_output = (channel < CHANNELS) & (entry % HIDDEN_TILE < HIDDEN)
                dx = tl.load(DX + of_series * CHANNELS + channel, is_row & is_output, 0.0)
                summed = times(x, load_tile(LAST, group, WIDTH_TILE, CHANNEL_TILE * HIDDEN_TILE))
                column = tanh(summed + tl.load(LAST_BIAS + output, is_output, 0.0))
                if KEEPS:
                    tl.store(COLUMNS + at * CHANNELS * HIDDEN + output, column, is_row & is_output)
                terms += column * dx
            slope = gate * tl.sum(tl.reshape(terms, (ROWS, CHANNEL_TILE, HIDDEN_TILE)), axis=1)
            if GEOMETRIC:
                slope *= z
            z, second, third, fourth = next_stage(
                AHEAD, stage, slope, second, third, fourth, STAGES
            )
        z += shock
        step += 1
        tl.store(PATH + (step * rows + row) * HIDDEN + unit, z, in_state)


@triton.jit(do_not_specialize=[x for x in _COUNTS if x != "copies"])
def backward(
    GRAD_PATH: tl.tensor,
    GRAD_START: tl.tensor,
    GRAD_NOISE: tl.tensor,
    GRAD_FIELD: tl.tensor,  # (steps, rows, stages, hidden), of the columns' sum along dx
    GRAD_LAYERS: tl.tensor,  # like LAYERS, before the ReLU
    GRAD_COLUMNS: tl.tensor,  # like COLUMNS, before the tanh
    INPUTS: tl.tensor,
    LAYERS: tl.tensor,
    COLUMNS: tl.tensor,
    DX: tl.tensor,
    GATE: tl.tensor,
    NOISE: tl.tensor,
    MASKS: tl.tensor,
    FIRST: tl.tensor,  # transposed, like the next two
    MIDDLE: tl.tensor,
    LAST: tl.tensor,
    AHEAD: tl.tensor,
    steps: tl.tensor,
    rows: tl.tensor,
    gates: tl.tensor,
    noises: tl.tensor,
    masks: tl.tensor,
    HIDDEN: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    HIDDEN_TILE: tl.constexpr,
    WIDTH_TILE: tl.constexpr,
    CHANNEL_TILE: tl.constexpr,
    ROWS: tl.constexpr,
    STAGES: tl.constexpr,
    GEOMETRIC: tl.constexpr,
    PROPORTIONAL: tl.constexpr,
) -> None:
    """Fill the gradients from that of the path, for a solve with one row for each series."""
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]).to(tl.int64)
    unit = tl.arange(0, HIDDEN_TILE)[None, :]
    cell = tl.arange(0, WIDTH_TILE)[None, :]
    entry = tl.arange(0, CHANNEL_TILE * HIDDEN_TILE)[None, :]
    is_row = row < rows
    is_unit = unit < HIDDEN
    is_cell = cell < WIDTH
    in_state = is_row & is_unit
    in_layer = is_row & is_cell
    first = load_tile(FIRST, 0, WIDTH_TILE, HIDDEN_TILE)
    step = tl.full((), 0, tl.int64) + steps
    grad = tl.load(GRAD_PATH + (step * rows + row) * HIDDEN + unit, in_state, 0.0)
    while step > 0:
        step -= 1
        here = (step * rows + row) * HIDDEN + unit
        direct = tl.load(GRAD_PATH + here, in_state, 0.0)
        gate = drawn(GATE, gates, step, row, unit, in_state, HIDDEN, 1.0)
        of_noise = gate * grad
        if PROPORTIONAL:
            direct += of_noise * drawn(NOISE, noises, step, row, unit, in_state, HIDDEN, 0.0)
            of_noise *= tl.load(
                INPUTS + (step * rows + row) * STAGES * HIDDEN + unit, in_state, 0.0
            )
        tl.store(GRAD_NOISE + here, of_noise, in_state & (row < noises))
        second = tl.zeros_like(grad)
        third = tl.zeros_like(grad)
        fourth = tl.zeros_like(grad)
        for later in range(STAGES):
            stage = STAGES - 1 - later
            at = (step * rows + row) * STAGES + stage
            of_slope = slope_gradient(AHEAD, stage, grad, second, third, fourth, STAGES)
            fourth = third + fourth
            third = second
            second = grad
            of_slope *= gate
            of_field = of_slope
            if GEOMETRIC:
                of_field *= tl.load(INPUTS + at * HIDDEN + unit, in_state, 0.0)
            tl.store(GRAD_FIELD + at * HIDDEN + unit, of_field, in_state)
            of_terms = tl.broadcast_to(of_field[:, None, :], (ROWS, CHANNEL_TILE, HIDDEN_TILE))
            of_terms = tl.reshape(of_terms, (ROWS, CHANNEL_TILE * HIDDEN_TILE))
            terms = tl.zeros_like(of_terms)
            of_x = tl.zeros((ROWS, WIDTH_TILE), grad.dtype)
            for group in range((CHANNELS + CHANNEL_TILE - 1) // CHANNEL_TILE):
                channel = group * CHANNEL_TILE + entry // HIDDEN_TILE
                output = channel * HIDDEN + entry % HIDDEN_TILE
                is_output = (channel < CHANNELS) & (entry % HIDDEN_TILE < HIDDEN)
                dx = tl.load(DX + at * CHANNELS + channel, is_row & is_output, 0.0)
                place = at * CHANNELS * HIDDEN + output
                column = tl.load(COLUMNS + place, is_row & is_output, 0.0)
                of_column = of_terms * dx * (1 - column * column)
                tl.store(GRAD_COLUMNS + place, of_column, is_row & is_output)
                of_x += times(
                    of_column, load_tile(LAST, group, CHANNEL_TILE * HIDDEN_TILE, WIDTH_TILE)
                )
                if GEOMETRIC:
                    terms += column * dx
            for layer in tl.static_range(DEPTH - 1, -1, -1):
                mask = drawn(MASKS, masks, step * DEPTH + layer, row, cell, in_layer, WIDTH, 1.0)
                kept = (at * DEPTH + layer) * WIDTH + cell
                of_x = tl.where(tl.load(LAYERS + kept, in_layer, 0.0) <= 0, 0.0, of_x) * mask
                tl.store(GRAD_LAYERS + kept, of_x, in_layer)
                if layer > 0:
                    of_x = times(of_x, load_tile(MIDDLE, layer - 1, WIDTH_TILE, WIDTH_TILE))
            grad = times(of_x, first)
            if GEOMETRIC:
                grad += of_slope * tl.sum(tl.reshape(terms, (ROWS, CHANNEL_TILE, HIDDEN_TILE)), 1)
        grad += second + third + fourth + direct
    tl.store(GRAD_START + row * HIDDEN + unit, grad, in_state)
