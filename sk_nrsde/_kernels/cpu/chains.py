"""Uniform numbers and two-state Markov chains, for drawing gates on the CPU."""

import math

import numpy as np
from numpy import ndarray

from sk_nrsde._kernels.cpu.compiling import compiled, inlined, plain

_INCREMENT = 0x9E3779B97F4A7C15


@inlined
def _uniform(seed: np.uint64, n: int) -> np.float32:
    bits = seed + np.uint64(n + 1) * np.uint64(_INCREMENT)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    # The top 24 bits, which SplitMix64's last shift would leave as they are.
    return np.float32(np.int32(bits >> np.uint64(40))) * np.float32(2.0**-24)


def _fill_uniform(out: ndarray, seed: np.uint64) -> None:
    for n in range(len(out)):
        out[n] = _uniform(seed, n)


def uniforms(seed: int, shape: tuple[int, ...], first: int = 0) -> ndarray:
    """Uniform float32 numbers on [0, 1), from the SplitMix64 sequence of `seed`.

    A longer first axis extends the same numbers, and they begin at its entry `first`. They depend
    on no library's version, so a fitted model can keep its seed in place of its draws.
    """
    out = np.empty(shape, dtype=np.float32)
    seed = (int(seed) + int(first * math.prod(shape[1:])) * _INCREMENT) % 2**64
    compiled(_fill_uniform, out.dtype)(out.reshape(-1), np.uint64(seed))
    return out


def _fill_chain(gate: ndarray, state: ndarray, turn_off: ndarray, stay_off: ndarray) -> None:
    for step in range(len(gate)):
        for row in range(gate.shape[1]):
            slot = gate[step, row]
            now = state[row]
            if_on = turn_off[step, row]
            if_off = stay_off[step, row]
            for unit in range(len(now)):
                draw = slot[unit]
                on = now[unit]
                slot[unit] = on
                now[unit] = draw >= (if_on if on > 0 else if_off)


def markov_chain(draws: ndarray, turn_off: ndarray, stay_off: ndarray) -> ndarray:
    """Turn (steps, batch, size) uniform numbers into on/off chains that start on, in place.

    `turn_off` and `stay_off` are (steps, batch) probabilities of being off after a step.
    """
    gate, *chances = (np.require(x, np.float32, ["C", "W"]) for x in (draws, turn_off, stay_off))
    compiled(_fill_chain, gate.dtype)(gate, np.ones(gate.shape[1:], np.float32), *chances)
    return gate


def _fill_gate(
    gate: ndarray, dt: ndarray, seed: np.uint64, period: int, rate: float, off_share: float
) -> None:
    size = gate.shape[2]
    length = 0.0
    if_on = np.float32(0)
    if_off = np.float32(1)
    for step in range(len(gate) - 1):
        for row in range(gate.shape[1]):
            if dt[step, row] != length:
                length = dt[step, row]
                mixed = -math.expm1(-rate * length)
                if_on = np.float32(off_share * mixed)
                if_off = np.float32(1 - (1 - off_share) * mixed)
            now = gate[step, row]
            after = gate[step + 1, row]
            first = step * period + row % period
            for unit in range(size):
                draw = _uniform(seed, first * size + unit)
                after[unit] = draw >= (if_on if now[unit] > 0 else if_off)


def renewal_gate(
    dt: ndarray, size: int, rates: tuple[float, float], seed: int, period: int
) -> ndarray:
    """The `markov_chain` of a renewal process, in one pass.

    Its numbers are ``uniforms(seed, (steps, period, size))``, which repeat along the rows of `dt`.
    """
    gate = np.empty((*dt.shape, size), np.float32)
    rate = sum(rates)
    gate[:1] = 1
    fill = compiled(_fill_gate, gate.dtype)
    fill(gate, *plain(dt), np.uint64(seed), period, rate, rates[0] / rate)
    return gate
