"""A soft limit on a network's output."""

import torch
from torch import Tensor


def bounded(x: Tensor, bound: float) -> Tensor:
    """`x` near 0, and never beyond `bound`."""
    return bound * torch.tanh(x / bound)
