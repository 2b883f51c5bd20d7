"""Where in a gap a jump fell, which the values around the gap do not say.

A Gaussian posterior must choose one step for it. Rotating the steps of each gap at random makes
that a mixture over all of them, whose density is exact: no value sees the order within a gap.
"""

import torch
from torch import Tensor

from sk_nrsde.nn._gaussian import log_normal

# A longer gap is rotated in pieces.
_LONGEST = 6


class Gaps:
    """Runs of steps with no value between them.

    Parameters
    ----------
    seen : (steps + 1, rows, 1 or channels)
    dt : (steps, rows)
    """

    def __init__(self, seen: Tensor, dt: Tensor, longest: int = _LONGEST) -> None:
        step = torch.arange(len(dt), device=dt.device)[:, None, None]
        begins = seen[:-1] | (dt == 0)[..., None]
        self.place = (step - (step * begins).cummax(0).values) % longest
        self.first = step - self.place
        self.size = self._sum(torch.ones_like(self.first))

    def mean(self, x: Tensor) -> Tensor:
        """Replace each step of `x` (steps, rows, channels) by the mean over its run."""
        return self._sum(x) / self.size

    def rotated(self, x: Tensor, uniforms: Tensor) -> Tensor:
        """`x` with each run turned by one of the `uniforms` (steps, rows, channels)."""
        return self._turned(x, (uniforms.gather(0, self.first.expand_as(x)) * self.size).long())

    def log_gain(self, x: Tensor, variance: Tensor) -> Tensor:
        """The (rows,) log density of centred steps `x` under all rotations, less that unrotated."""
        turns = torch.arange(int(self.size.max()), device=x.device)[:, None, None, None]
        index = (self.first + (self.place + turns) % self.size).expand(-1, *x.shape)
        terms = log_normal(x.expand(index.shape).gather(1, index), variance)
        runs = torch.zeros_like(terms).scatter_add(1, self.first.expand_as(index), terms)
        mixed = runs.masked_fill(turns >= self.size, -torch.inf).logsumexp(0) - self.size.log()
        return ((mixed - runs[0]) * (self.place == 0)).sum((0, 2))

    def _turned(self, x: Tensor, turns: Tensor) -> Tensor:
        return x.gather(0, self.first + (self.place + turns) % self.size)

    def _sum(self, x: Tensor) -> Tensor:
        first = self.first.expand_as(x)
        return torch.zeros_like(x).scatter_add(0, first, x).gather(0, first)
