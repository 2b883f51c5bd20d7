"""How the state answers its noise and the network's corrections, in closed form."""

from enum import IntEnum

import torch
from torch import Tensor

from sk_nrsde.nn._transfers import constant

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
    return -torch.expm1(-ahead[..., None] / constant(ARRIVAL_TIMES, ahead).clamp(min=1e-9))


def passing(ahead: Tensor) -> Tensor:
    """How much of a passing change of volatility counts in the noise up to the time `ahead`."""
    return 1 / (1 + ahead / _VOLATILITY_TIME)


def lasting_time(rates: Tensor, time: Tensor) -> Tensor:
    """The integral of ``exp(-rate * s)`` up to `time`."""
    return torch.where(rates > 0, -torch.expm1(-rates * time) / rates.clamp(min=1e-30), time)


def lagged_variance(rate: Tensor, lag: Tensor, time: Tensor) -> Tensor:
    """The variance of a mode less a faster one, which one unit noise has driven for `time`."""
    own = lasting_time(2 * rate, time) + lasting_time(2 * lag, time)
    return (own - 2 * lasting_time(rate + lag, time)).clamp(min=0)


def variances(rates: Tensor, ahead: Tensor) -> Tensor:
    """The (..., sources) variance that unit noise has added.

    `rates` has an entry for each source, and then the rate of the cycle's lag.
    """
    added = list(lasting_time(2 * rates, ahead[..., None]).unbind(-1)[: len(Source)])
    added[Source.CYCLE] = lagged_variance(rates[..., Source.CYCLE], rates[..., -1], ahead)
    trend = rates[..., Source.TREND]
    added[Source.TREND] = lagged_variance(torch.zeros_like(trend), trend, ahead)
    added[Source.ERROR] = torch.ones_like(added[0])
    return torch.stack(added, dim=-1)


def effective_steps(rates: Tensor, ahead: Tensor) -> Tensor:
    """The number of equal steps that would average out as much as each source's own do."""
    ahead = ahead[..., None]
    rates = rates.clamp(min=1e-6)
    return (rates * ahead.clamp(min=1)).tanh() / rates.tanh() * ahead.clamp(max=1)
