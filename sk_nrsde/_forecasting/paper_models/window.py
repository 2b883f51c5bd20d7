"""What a generative model reads: stretches of series on the solver's grid."""

from typing import NamedTuple

import torch
from torch import Tensor


class Window(NamedTuple):
    """A batch of stretches. Time is in native steps, and padding is ``dt = 0`` at the end.

    Values are in typical increments, and relative to the latest one at or before the first node.
    """

    dt: Tensor  # (steps, batch)
    y: Tensor  # (steps + 1, batch, channels), 0 where it is not seen
    seen: Tensor  # likewise. The first node counts as seen if there is a value to start from.
    u: Tensor  # (steps, batch, channels + covariates): the level at which y is 0, then covariates
    age: Tensor  # (batch, channels): how long before the first node the starting value was seen

    @property
    def entries(self) -> Tensor:
        """The (batch,) values that a likelihood counts: all but the first of each channel."""
        return (self.seen.sum(0) - 1).sum(1)

    @property
    def is_complete(self) -> bool:
        """Whether every channel is seen at every node."""
        steps_seen = (self.seen[1:] | (self.dt == 0)[..., None]).all()
        return bool(steps_seen and self.seen[0].all() and not self.age.any())

    def repeated(self, copies: int) -> "Window":
        """Repeat each series `copies` times in a row."""
        if copies == 1:
            return self
        dt, y, seen, u = (x.repeat_interleave(copies, dim=1) for x in self[:4])
        return Window(dt, y, seen, u, self.age.repeat_interleave(copies, dim=0))

    def times(self) -> Tensor:
        """The (steps + 1, batch) time of each node since the first."""
        return torch.cat([self.dt.new_zeros(1, self.dt.shape[1]), self.dt.cumsum(0)])

    def latest(self) -> Tensor:
        """The node of each channel's latest value up to each node, or else 0."""
        node = torch.arange(len(self.y), device=self.y.device)[:, None, None]
        return (node * self.seen).cummax(0).values

    def upcoming(self) -> Tensor:
        """The node of each channel's next value after each step's start, or else the last."""
        node = torch.arange(len(self.y), device=self.y.device)[:, None, None]
        return torch.where(self.seen, node, len(self.dt)).flip(0).cummin(0).values.flip(0)[1:]

    def waits(self) -> Tensor:
        """The time from each step's start to the channel's next value, or infinity."""
        times = self.times()[..., None].expand_as(self.y)
        after = self.upcoming()
        return torch.where(
            self.seen.gather(0, after), times.gather(0, after) - times[:-1], torch.inf
        )

    def gaps(self) -> tuple[Tensor, Tensor]:
        """The change and the time between the values around each step, or else zeros."""
        before = self.latest()[:-1]
        after = self.upcoming()
        inside = self.seen.gather(0, before) & self.seen.gather(0, after)
        times = self.times()[..., None].expand_as(self.y)
        change = self.y.gather(0, after) - self.y.gather(0, before)
        span = times.gather(0, after) - times.gather(0, before)
        return change * inside, span * inside
