"""The small operations that all Triton kernels share."""

import triton
import triton.language as tl

from sk_nrsde._kernels import operands

_LIMIT = tl.constexpr(operands.TANH_LIMIT)
_P0, _P1, _P2, _P3, _P4 = map(tl.constexpr, operands.TANH_P)
_Q0, _Q1, _Q2, _Q3, _Q4 = map(tl.constexpr, operands.TANH_Q)


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    """The tanh of `x`. triton.language has none, and libdevice's fails in the interpreter."""
    if x.dtype == tl.float32:
        x = tl.where(x > _LIMIT, _LIMIT, tl.where(x < -_LIMIT, -_LIMIT, x))
        square = x * x
        above = (((_P0 * square + _P1) * square + _P2) * square + _P3) * square + _P4
        below = (((_Q0 * square + _Q1) * square + _Q2) * square + _Q3) * square + _Q4
        value = x * above / below
    else:
        fade = tl.exp(-2 * tl.abs(x))
        value = tl.where(x < 0, fade - 1, 1 - fade) / (1 + fade)
    return value


@triton.jit
def load_tile(
    TILES: tl.tensor, number: tl.tensor, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr
) -> tl.tensor:
    """Load one of the padded matrices, as (1, inputs, outputs)."""
    inputs = tl.arange(0, INPUTS)[None, :, None]
    outputs = tl.arange(0, OUTPUTS)[None, None, :]
    return tl.load(TILES + number * INPUTS * OUTPUTS + (inputs * OUTPUTS + outputs))


@triton.jit
def times(x: tl.tensor, tile: tl.tensor) -> tl.tensor:
    """The product of the rows `x` and a `tile`, as a sum of entries in their own precision.

    `tl.dot` would need 16 rows, so that a batch of 32 kept two multiprocessors busy, and would
    round to tf32 or else gain nothing. A sum along the last axis would take five times the
    shuffles, and spill.
    """
    return tl.sum(x[:, :, None] * tile, axis=1)


@triton.jit
def drawn(
    DRAWS: tl.tensor,
    count: tl.tensor,
    step: tl.tensor,
    row: tl.tensor,
    unit: tl.tensor,
    there: tl.tensor,
    size: tl.tensor,
    otherwise: tl.tensor,
) -> tl.tensor:
    """A step's draws, which repeat after `count` rows. With none, it is `otherwise`."""
    own = row % tl.maximum(count, 1)
    return tl.load(DRAWS + (step * count + own) * size + unit, there & (own < count), otherwise)


@triton.jit
def next_stage(
    AHEAD: tl.tensor,
    stage: tl.tensor,
    slope: tl.tensor,
    second: tl.tensor,
    third: tl.tensor,
    fourth: tl.tensor,
    STAGES: tl.constexpr,
) -> tl.tensor:
    """Add a Runge-Kutta stage's `slope` to the later stages' states, and return the next four."""
    first = second + tl.load(AHEAD + 4 * stage) * slope
    if STAGES > 1:
        second = third + tl.load(AHEAD + 4 * stage + 1) * slope
        third = fourth + tl.load(AHEAD + 4 * stage + 2) * slope
        fourth += tl.load(AHEAD + 4 * stage + 3) * slope
    return first, second, third, fourth


@triton.jit
def slope_gradient(
    AHEAD: tl.tensor,
    stage: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    third: tl.tensor,
    fourth: tl.tensor,
    STAGES: tl.constexpr,
) -> tl.tensor:
    """The gradient of a stage's slope, from those of the four states that `next_stage` gave."""
    of_slope = tl.load(AHEAD + 4 * stage) * first
    if STAGES > 1:
        of_slope += tl.load(AHEAD + 4 * stage + 1) * second
        of_slope += tl.load(AHEAD + 4 * stage + 2) * third
        of_slope += tl.load(AHEAD + 4 * stage + 3) * fourth
    return of_slope
