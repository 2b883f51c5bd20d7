"""A forecaster's Euler solve, and the adjoint of its state. `Dynamics` and `Memory` define both.

The state is ``w``, then the memory's sums, sizes and learned averages. All is float64.
"""

import math
from typing import NamedTuple

from numpy import ndarray

from sk_nrsde._kernels.cpu.compiling import inner

SUMS = 4
SIZES = 3
LARGEST_SUM = 30.0
LEAST_SIZE = 0.05
SHORTEST_STEP = 1e-3
MOST_LOG_SCALE = 7.0
_OWN = 1 + SUMS + SIZES


class PriorWeights(NamedTuple):
    """The weights. A layer is (inputs + 1, outputs), with the bias last and zeros as padding."""

    mixing: ndarray
    level_gain: ndarray
    level_range: ndarray
    sum_scale: ndarray
    own: ndarray  # (kinds * channels,)
    drift: ndarray
    log_scale: ndarray
    layers: ndarray  # (layers, widest + 1, widest)
    sizes: ndarray  # the inputs of each layer, then the outputs of the last
    encoder: ndarray


class StepInputs(NamedTuple):
    """What each step reads, as (steps, rows, ...)."""

    dt: ndarray
    u: ndarray
    noise: ndarray
    gate: ndarray
    rate: ndarray
    steering: ndarray  # push, then pull, of a drift that replaces the law's; or no columns


class Work(NamedTuple):
    """The terms of one step of one row, or their gradients."""

    own: ndarray  # (kinds * channels,)
    before: ndarray  # (layers + 1, widest): each layer's input before its SiLU, then the output
    slopes: ndarray  # likewise, of that SiLU
    after: ndarray  # (widest,)
    log_scale: ndarray  # (channels,)
    increment: ndarray  # (channels,)
    shock: ndarray  # the encoder's inputs
    learned: ndarray  # its outputs


@inner
def _linear(out: ndarray, x: ndarray, weight: ndarray) -> None:
    for j in range(len(out)):
        out[j] = weight[-1, j]
    for i in range(len(x)):
        for j in range(len(out)):
            out[j] += x[i] * weight[i, j]


@inner
def _linear_backward(grad_x: ndarray, grad_out: ndarray, weight: ndarray) -> None:
    for i in range(len(grad_x)):
        total = 0.0
        for j in range(len(grad_out)):
            total += grad_out[j] * weight[i, j]
        grad_x[i] = total


@inner
def _read_features(z: ndarray, u: ndarray, prior: PriorWeights, work: Work) -> None:
    n = len(prior.drift)
    x = work.before[0]
    for c in range(n):
        level = u[c]
        for other in range(n):
            level += prior.level_gain[c] * prior.mixing[c, other] * z[other]
        x[c] = work.own[c] = min(max(level, prior.level_range[0, c]), prior.level_range[1, c])
    for i in range(n, (1 + SUMS) * n):
        work.own[i] = min(max(z[i] * prior.sum_scale[i - n], -LARGEST_SUM), LARGEST_SUM)
        x[i] = math.asinh(work.own[i])
    for i in range((1 + SUMS) * n, _OWN * n):
        x[i] = work.own[i] = math.log(z[i] + LEAST_SIZE)
    for i in range(_OWN * n, prior.sizes[0]):
        x[i] = z[i] if i < len(z) else u[n + i - len(z)]


@inner
def _fill_terms(
    z: ndarray, k: int, row: int, prior: PriorWeights, given: StepInputs, work: Work
) -> None:
    n = len(prior.drift)
    dt = given.dt[k, row]
    u = given.u[k, row]
    _read_features(z, u, prior, work)
    for layer in range(len(prior.layers)):
        for i in range(prior.sizes[layer]):
            x = work.before[layer, i]
            share = 1 / (1 + math.exp(-x)) if layer else 1.0
            work.after[i] = x * share
            work.slopes[layer, i] = share * (1 + x * (1 - share))
        out = work.before[layer + 1][: prior.sizes[layer + 1]]
        _linear(out, work.after[: prior.sizes[layer]], prior.layers[layer])
    for c in range(n):
        drift = prior.drift[c]
        raw = prior.log_scale[c] + work.before[-1, n + c]
        for i in range(c, (1 + SUMS) * n, n):
            drift += prior.own[i] * work.own[i]
        for i in range((1 + SUMS) * n + c, _OWN * n, n):
            raw += prior.own[i] * work.own[i]
        work.log_scale[c] = MOST_LOG_SCALE * math.tanh(raw / MOST_LOG_SCALE)
        scale = math.exp(work.log_scale[c])
        drift += work.before[-1, c] * scale
        if given.steering.shape[2]:
            drift = given.steering[k, row, c] - given.steering[k, row, n + c] * z[c]
        change = drift * min(dt, 1.0) + scale * given.noise[k, row, c]
        work.increment[c] = given.gate[k, row, c] * change
        shock = work.increment[c] / math.sqrt(max(dt, SHORTEST_STEP))
        work.shock[c] = math.asinh(shock)
        work.shock[n + c] = math.log1p(abs(shock))
    for i in range(n, len(u)):
        work.shock[n + i] = u[i]
    _linear(work.learned, work.shock, prior.encoder)
    for i in range(len(work.learned)):
        work.learned[i] = 1 - 2 / (1 + math.exp(2 * work.learned[i]))  # tanh, in half the time


def forward(path: ndarray, prior: PriorWeights, given: StepInputs, work: Work) -> None:
    """Fill ``path[1:]`` from ``path[0]``."""
    n = len(prior.drift)
    for k in range(len(path) - 1):
        for row in range(path.shape[1]):
            z = path[k, row]
            out = path[k + 1, row]
            _fill_terms(z, k, row, prior, given, work)
            root = math.sqrt(max(given.dt[k, row], SHORTEST_STEP))
            for c in range(n):
                out[c] = z[c] + work.increment[c]
            for i in range(n, len(z)):
                rate = given.rate[k, row, i - n]
                drive = work.increment[i % n]
                if i >= (1 + SUMS) * n:
                    drive = rate * (
                        abs(drive) / root if i < _OWN * n else work.learned[i - _OWN * n]
                    )
                out[i] = z[i] + given.gate[k, row, i] * (drive - rate * z[i])


@inner
def _through_memory(
    back: ndarray,
    later: ndarray,
    k: int,
    row: int,
    prior: PriorWeights,
    given: StepInputs,
    work: Work,
    grad: Work,
) -> None:
    """Carry the next state's adjoint to this memory and to the increment."""
    n = len(prior.drift)
    root = math.sqrt(max(given.dt[k, row], SHORTEST_STEP))
    for c in range(n):
        back[c] += later[c]
        grad.increment[c] = later[c]
    for i in range(n, len(later)):
        rate = given.rate[k, row, i - n]
        of_drive = given.gate[k, row, i] * later[i]
        back[i] += later[i] - rate * of_drive
        if i < (1 + SUMS) * n:
            grad.increment[i % n] += of_drive
        elif i < _OWN * n:
            grad.increment[i % n] += of_drive * rate * _sign(work.increment[i % n]) / root
        else:
            grad.learned[i - _OWN * n] = of_drive * rate * (1 - work.learned[i - _OWN * n] ** 2)
    _linear_backward(grad.shock[: 2 * n], grad.learned, prior.encoder)
    for c in range(n):
        shock = work.increment[c] / root
        of_size = grad.shock[n + c] * _sign(shock) / (1 + abs(shock))
        grad.increment[c] += (grad.shock[c] / math.hypot(1, shock) + of_size) / root


@inner
def _sign(x: float) -> int:
    return (x > 0) - (x < 0)


@inner
def _through_coefficients(
    back: ndarray, k: int, row: int, prior: PriorWeights, given: StepInputs, work: Work, grad: Work
) -> None:
    """Carry the increment's gradient to the features."""
    n = len(prior.drift)
    for c in range(n):
        of_change = given.gate[k, row, c] * grad.increment[c]
        of_drift = of_change * min(given.dt[k, row], 1.0)
        scale = math.exp(work.log_scale[c])
        if given.steering.shape[2]:
            back[c] -= of_drift * given.steering[k, row, n + c]
            of_drift = 0.0
        of_scale = of_change * given.noise[k, row, c] + of_drift * work.before[-1, c]
        of_raw = of_scale * scale * (1 - (work.log_scale[c] / MOST_LOG_SCALE) ** 2)
        grad.before[-1, c] = of_drift * scale
        grad.before[-1, n + c] = of_raw
        for i in range(c, _OWN * n, n):
            grad.own[i] = prior.own[i] * (of_drift if i < (1 + SUMS) * n else of_raw)
    for layer in range(len(prior.layers) - 1, -1, -1):
        of_x = grad.before[layer][: prior.sizes[layer]]
        _linear_backward(
            of_x, grad.before[layer + 1][: prior.sizes[layer + 1]], prior.layers[layer]
        )
        for i in range(len(of_x)):
            of_x[i] *= work.slopes[layer, i]


@inner
def _through_features(
    back: ndarray, z: ndarray, prior: PriorWeights, work: Work, grad: Work
) -> None:
    n = len(prior.drift)
    of_x = grad.before[0]
    for c in range(n):
        if prior.level_range[0, c] < work.own[c] < prior.level_range[1, c]:
            for other in range(n):
                back[other] += (
                    (grad.own[c] + of_x[c]) * prior.level_gain[c] * prior.mixing[c, other]
                )
    for i in range(n, (1 + SUMS) * n):
        if abs(work.own[i]) < LARGEST_SUM:
            back[i] += (grad.own[i] + of_x[i] / math.hypot(1, work.own[i])) * prior.sum_scale[i - n]
    for i in range((1 + SUMS) * n, len(z)):
        back[i] += (grad.own[i] + of_x[i]) / (z[i] + LEAST_SIZE) if i < _OWN * n else of_x[i]


def backward(
    adjoint: ndarray, path: ndarray, prior: PriorWeights, given: StepInputs, work: Work, grad: Work
) -> None:
    """Add to each state's own gradient, in `adjoint`, all that it has through later states."""
    for k in range(len(path) - 2, -1, -1):
        for row in range(path.shape[1]):
            back = adjoint[k, row]
            _fill_terms(path[k, row], k, row, prior, given, work)
            _through_memory(back, adjoint[k + 1, row], k, row, prior, given, work, grad)
            _through_coefficients(back, k, row, prior, given, work, grad)
            _through_features(back, path[k, row], prior, work, grad)
