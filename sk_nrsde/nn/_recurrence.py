"""A linear recurrence in a number of operations that grows with the logarithm of its steps."""

import torch
import torch.nn.functional as F
from torch import Tensor


def recurrence(factor: Tensor, value: Tensor) -> Tensor:
    """``x[k] = factor[k] * x[k - 1] + value[k]``, by solving for every second ``x`` first."""
    n = len(value)
    if n == 1:
        return value
    factors = F.pad(factor, (0, 0, 0, 0, 0, n % 2)).unflatten(0, (-1, 2)).unbind(1)
    values = F.pad(value, (0, 0, 0, 0, 0, n % 2)).unflatten(0, (-1, 2)).unbind(1)
    odd = recurrence(factors[1] * factors[0], torch.addcmul(values[1], factors[1], values[0]))
    even = torch.addcmul(values[0], factors[0], F.pad(odd, (0, 0, 0, 0, 1, -1)))
    return torch.stack([even, odd], dim=1).flatten(0, 1)[:n]
