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
        """Each series `copies` times in a row."""
        if copies == 1:
            return self
        dt, y, seen, u = (x.repeat_interleave(copies, dim=1) for x in self[:4])
        return Window(dt, y, seen, u, self.age.repeat_interleave(copies, dim=0))

    def times(self) -> Tensor:
        """(steps + 1, batch)."""
        return torch.cat([self.dt.new_zeros(1, self.dt.shape[1]), self.dt.cumsum(0)])

    def latest(self) -> Tensor:
        """For each entry, the node of the channel's latest value so far, or else 0."""
        node = torch.arange(len(self.y), device=self.y.device)[:, None, None]
        return (node * self.seen).cummax(0).values

    def upcoming(self) -> Tensor:
        """For each step, the node of the channel's next value, or else the last node."""
        node = torch.arange(len(self.y), device=self.y.device)[:, None, None]
        return torch.where(self.seen, node, len(self.dt)).flip(0).cummin(0).values.flip(0)[1:]

    def waits(self) -> Tensor:
        """The time from each step's start to the channel's next value, or infinity."""
        times, after = self.times()[..., None].expand_as(self.y), self.upcoming()
        return torch.where(
            self.seen.gather(0, after), times.gather(0, after) - times[:-1], torch.inf
        )

    def gaps(self) -> tuple[Tensor, Tensor]:
        """The change and the time between the values around each step, or else zeros."""
        before, after = self.latest()[:-1], self.upcoming()
        inside = self.seen.gather(0, before) & self.seen.gather(0, after)
        times = self.times()[..., None].expand_as(self.y)
        change, span = (x.gather(0, after) - x.gather(0, before) for x in (self.y, times))
        return change * inside, span * inside
