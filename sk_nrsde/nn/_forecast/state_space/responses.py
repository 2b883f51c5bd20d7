"""How the state answers its noise and the network's corrections, in closed form."""

from enum import IntEnum

import torch
from torch import Tensor

# The network moves a forecast through modes that take these many native steps to arrive.
ARRIVAL_TIMES = (0.0, 2.0, 8.0, 32.0)
_VOLATILITY_TIME = 16.0


class Source(IntEnum):
    """What makes a channel's future uncertain. ITD drives the first five, and the error."""

    LEVEL = 0
    FAST = 1
    SLOW = 2
    CYCLE = 3
    TREND = 4
    SEASON = 5
    ERROR = 6


def arrived(ahead: Tensor) -> Tensor:
    """The (..., modes) share of each correction that shows after the time `ahead`."""
    return -torch.expm1(-ahead[..., None] / ahead.new_tensor(ARRIVAL_TIMES).clamp(min=1e-9))


def passing(ahead: Tensor) -> Tensor:
    """How much of a passing change of volatility counts in the noise up to the time `ahead`."""
    return 1 / (1 + ahead / _VOLATILITY_TIME)


def lasting_time(rates: Tensor, time: Tensor) -> Tensor:
    """The integral of ``exp(-rate * s)`` up to `time`."""
    return torch.where(rates > 0, -torch.expm1(-rates * time) / rates.clamp(min=1e-30), time)


def variances(rates: Tensor, ahead: Tensor) -> Tensor:
    """The (..., sources) variance that unit noise has added, for (..., sources) `rates`."""
    ahead = ahead[..., None]
    added = lasting_time(2 * rates, ahead)
    trend = slice(Source.TREND, Source.SEASON)
    # The trend is a walk, less a reverting mode that the same noise drives.
    of_trend = (ahead - 2 * lasting_time(rates[..., trend], ahead) + added[..., trend]).clamp(min=0)
    parts = added[..., : trend.start], of_trend, added[..., trend.stop : Source.ERROR]
    return torch.cat([*parts, torch.ones_like(of_trend)], dim=-1)


def effective_steps(rates: Tensor, ahead: Tensor) -> Tensor:
    """For each source, how many equal steps would average out as much as its own do."""
    ahead, rates = ahead[..., None], rates.clamp(min=1e-6)
    return (rates * ahead.clamp(min=1)).tanh() / rates.tanh() * ahead.clamp(max=1)
