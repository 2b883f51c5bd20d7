"""The forward and reverse sweeps of a gated Runge-Kutta solve of a GRU cell, each one launch.

The cell's parts are the reset gate, the keep gate, the candidate and, in an SDE, the diffusion.
The names and the division of work with torch are those of `network_sweeps`.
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

_COUNTS = ["steps", "rows", "copies", "gates", "noises"]


@triton.jit(do_not_specialize=_COUNTS)
def forward(
    PATH: tl.tensor,  # (steps + 1, rows, hidden)
    START: tl.tensor,  # (rows, hidden)
    OF_DATA: tl.tensor,  # (steps, series, stages, parts, hidden): each part's terms without z
    INPUTS: tl.tensor,  # (steps, rows, stages, hidden); this and the next are the tape
    OUTPUTS: tl.tensor,  # (steps, rows, stages, parts, hidden)
    AMOUNTS: tl.tensor,  # (steps, series, stages)
    GATE: tl.tensor,
    NOISE: tl.tensor,
    WEIGHTS: tl.tensor,  # a padded (inputs, outputs) tile for each part
    AHEAD: tl.tensor,
    steps: tl.tensor,
    rows: tl.tensor,
    copies: tl.tensor,
    gates: tl.tensor,  # the rows of GATE, or 0
    noises: tl.tensor,
    HIDDEN: tl.constexpr,
    TILE: tl.constexpr,
    ROWS: tl.constexpr,
    STAGES: tl.constexpr,
    PARTS: tl.constexpr,
    KEEPS: tl.constexpr,
) -> None:
    """Fill the path, and if it `KEEPS` that, the tape."""
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]).to(tl.int64)
    unit = tl.arange(0, TILE)[None, :]
    is_row = row < rows
    in_state = is_row & (unit < HIDDEN)
    z = tl.load(START + row * HIDDEN + unit, in_state, 0.0)
    tl.store(PATH + row * HIDDEN + unit, z, in_state)
    step = tl.full((), 0, tl.int64)
    while step < steps:
        gate = drawn(GATE, gates, step, row, unit, in_state, HIDDEN, 1.0)
        first_at = (step * rows + row) * STAGES
        first_of_series = (step * (rows // copies) + row // copies) * STAGES
        shock = tl.zeros_like(z)
        if PARTS > 3:
            of_data = tl.load(
                OF_DATA + (first_of_series * PARTS + 3) * HIDDEN + unit, in_state, 0.0
            )
            diffusion = tl.sigmoid(of_data + times(z, load_tile(WEIGHTS, 3, TILE, TILE)))
            shock = gate * diffusion * drawn(NOISE, noises, step, row, unit, in_state, HIDDEN, 0.0)
            if KEEPS:
                tl.store(OUTPUTS + (first_at * PARTS + 3) * HIDDEN + unit, diffusion, in_state)
        second = z
        third = z
        fourth = z
        for stage in range(STAGES):
            at = first_at + stage
            of_series = first_of_series + stage
            DATA = OF_DATA + of_series * PARTS * HIDDEN + unit
            for_reset = tl.load(DATA, in_state, 0.0)
            for_keep = tl.load(DATA + HIDDEN, in_state, 0.0)
            for_candidate = tl.load(DATA + 2 * HIDDEN, in_state, 0.0)
            amount = tl.load(AMOUNTS + of_series, is_row, 0.0)
            reset = tl.sigmoid(for_reset + times(z, load_tile(WEIGHTS, 0, TILE, TILE)))
            keep = tl.sigmoid(for_keep + times(z, load_tile(WEIGHTS, 1, TILE, TILE)))
            candidate = tanh(for_candidate + times(reset * z, load_tile(WEIGHTS, 2, TILE, TILE)))
            if KEEPS:
                KEPT = OUTPUTS + at * PARTS * HIDDEN + unit
                tl.store(INPUTS + at * HIDDEN + unit, z, in_state)
                tl.store(KEPT, reset, in_state)
                tl.store(KEPT + HIDDEN, keep, in_state)
                tl.store(KEPT + 2 * HIDDEN, candidate, in_state)
            rate = (1 - keep) * amount
            slope = gate * tl.where(rate > 1, 1.0, rate) * (candidate - z)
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
    GRAD_AMOUNTS: tl.tensor,  # like INPUTS: each unit's part
    GRAD_DATA: tl.tensor,  # like OUTPUTS, before the sigmoid or the tanh
    INPUTS: tl.tensor,
    OUTPUTS: tl.tensor,
    AMOUNTS: tl.tensor,
    GATE: tl.tensor,
    NOISE: tl.tensor,
    WEIGHTS: tl.tensor,  # transposed
    AHEAD: tl.tensor,
    steps: tl.tensor,
    rows: tl.tensor,
    gates: tl.tensor,
    noises: tl.tensor,
    HIDDEN: tl.constexpr,
    TILE: tl.constexpr,
    ROWS: tl.constexpr,
    STAGES: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Fill the gradients from that of the path, for a solve with one row for each series."""
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]).to(tl.int64)
    unit = tl.arange(0, TILE)[None, :]
    is_row = row < rows
    in_state = is_row & (unit < HIDDEN)
    step = tl.full((), 0, tl.int64) + steps
    grad = tl.load(GRAD_PATH + (step * rows + row) * HIDDEN + unit, in_state, 0.0)
    while step > 0:
        step -= 1
        here = (step * rows + row) * HIDDEN + unit
        first_at = (step * rows + row) * STAGES
        direct = tl.load(GRAD_PATH + here, in_state, 0.0)
        gate = drawn(GATE, gates, step, row, unit, in_state, HIDDEN, 1.0)
        if PARTS > 3:
            place = (first_at * PARTS + 3) * HIDDEN + unit
            diffusion = tl.load(OUTPUTS + place, in_state, 0.0)
            noise = drawn(NOISE, noises, step, row, unit, in_state, HIDDEN, 0.0)
            of_noise = gate * grad * diffusion
            of_diffusion = of_noise * noise * (1 - diffusion)
            tl.store(GRAD_NOISE + here, of_noise, in_state)
            tl.store(GRAD_DATA + place, of_diffusion, in_state)
            direct += times(of_diffusion, load_tile(WEIGHTS, 3, TILE, TILE))
        second = tl.zeros_like(grad)
        third = tl.zeros_like(grad)
        fourth = tl.zeros_like(grad)
        for later in range(STAGES):
            stage = STAGES - 1 - later
            at = first_at + stage
            of_slope = slope_gradient(AHEAD, stage, grad, second, third, fourth, STAGES)
            fourth = third + fourth
            third = second
            second = grad
            of_slope *= gate

            kept = at * PARTS * HIDDEN + unit
            z = tl.load(INPUTS + at * HIDDEN + unit, in_state, 0.0)
            reset = tl.load(OUTPUTS + kept, in_state, 0.0)
            keep = tl.load(OUTPUTS + kept + HIDDEN, in_state, 0.0)
            candidate = tl.load(OUTPUTS + kept + 2 * HIDDEN, in_state, 0.0)
            amount = tl.load(AMOUNTS + at, is_row, 0.0)
            rate = (1 - keep) * amount
            of_rate = tl.where(rate > 1, 0.0, of_slope * (candidate - z))
            of_distance = of_slope * tl.where(rate > 1, 1.0, rate)
            of_candidate = of_distance * (1 - candidate * candidate)
            of_keep = -of_rate * rate * keep
            of_product = times(of_candidate, load_tile(WEIGHTS, 2, TILE, TILE))
            of_reset = of_product * z * reset * (1 - reset)
            tl.store(GRAD_AMOUNTS + at * HIDDEN + unit, of_rate * (1 - keep), in_state)
            tl.store(GRAD_DATA + kept, of_reset, in_state)
            tl.store(GRAD_DATA + kept + HIDDEN, of_keep, in_state)
            tl.store(GRAD_DATA + kept + 2 * HIDDEN, of_candidate, in_state)
            grad = of_product * reset - of_distance
            grad += times(of_reset, load_tile(WEIGHTS, 0, TILE, TILE))
            grad += times(of_keep, load_tile(WEIGHTS, 1, TILE, TILE))
        grad += second + third + fourth + direct
    tl.store(GRAD_START + row * HIDDEN + unit, grad, in_state)
