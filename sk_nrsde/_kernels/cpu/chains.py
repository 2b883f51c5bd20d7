"""Uniform numbers and two-state Markov chains, for drawing gates on the CPU."""

import numpy as np
from numpy import ndarray

from sk_nrsde._kernels.cpu.compiling import compiled


def _fill_uniform(out: ndarray, seed: np.uint64) -> None:
    for n in range(len(out)):
        bits = seed + np.uint64(n + 1) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        # The top 24 bits, which SplitMix64's last shift would leave as they are.
        out[n] = np.float32(np.int32(bits >> np.uint64(40))) * np.float32(2.0**-24)


def uniforms(seed: int, shape: tuple[int, ...]) -> ndarray:
    """Uniform float32 numbers on [0, 1), from the SplitMix64 sequence of `seed`.

    A longer first axis extends the same numbers. They depend on no library's version, so a
    fitted model can keep its seed in place of its draws.
    """
    out = np.empty(shape, dtype=np.float32)
    compiled(_fill_uniform, out.dtype)(out.reshape(-1), np.uint64(seed))
    return out


def _fill_chain(gate: ndarray, state: ndarray, turn_off: ndarray, stay_off: ndarray) -> None:
    for step in range(len(gate)):
        for row in range(gate.shape[1]):
            slot, now = gate[step, row], state[row]
            if_on, if_off = turn_off[step, row], stay_off[step, row]
            for unit in range(len(now)):
                draw, on = slot[unit], now[unit]
                slot[unit] = on
                now[unit] = draw >= (if_on if on > 0 else if_off)


def markov_chain(draws: ndarray, turn_off: ndarray, stay_off: ndarray) -> ndarray:
    """On/off chains that start on, from (steps, batch, size) uniform numbers, which it overwrites.

    `turn_off` and `stay_off` are (steps, batch) probabilities of being off after a step.
    """
    gate, *chances = (np.require(x, np.float32, ["C", "W"]) for x in (draws, turn_off, stay_off))
    compiled(_fill_chain, gate.dtype)(gate, np.ones(gate.shape[1:], np.float32), *chances)
    return gate
