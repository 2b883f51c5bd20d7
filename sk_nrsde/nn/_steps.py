"""All that an engine reads at each step: the control, and what was drawn for it."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor

from sk_nrsde.nn.controls import Control


class Steps(NamedTuple):
    """A run of steps. The first axis of each tensor is the step; one step alone has none.

    A solve may have several rows for each series, side by side, which share the first four
    tensors. If all series share what was drawn, that is held for one series' rows alone.
    """

    t: Tensor  # (steps, batch), at the start of the step
    dt: Tensor  # (steps, batch)
    dx: Tensor  # (steps, batch, stages, channels)
    u: Tensor  # (steps, batch, stages, inputs)
    gate: Tensor | None = None  # (steps, batch, hidden), on every change of the state
    pace: Tensor | None = None  # (steps, batch, hidden), on the field's change alone
    masks: Tensor | None = None  # (steps, depth, batch, width), on the field's ReLU layers
    noise: Tensor | None = None  # (steps, batch, noise_size)
    area: Tensor | None = None  # likewise

    @classmethod
    def of(cls, control: Control, timed: bool = True) -> "Steps":
        """The steps of `control`, with nothing drawn. Only a diffusion needs them `timed`."""
        t = control.x0[:, 0] + F.pad(control.dt.cumsum(0), (0, 0, 1, -1)) if timed else control.dt
        return cls(t, control.dt, control.dx, control.u)

    def expanded(self, rows: int) -> "Steps":
        """Give each of so many `rows` an entry of its own."""
        if self.dt.shape[1] == rows:
            return self
        t, dt, dx, u = (for_each_copy(x, rows) for x in self[:4])
        drawn = (x if x is None else x.tile(rows // x.shape[-2], 1) for x in self[4:])
        return Steps(t, dt, dx, u, *drawn)

    def each(self) -> Iterator["Steps"]:
        """Yield one step at a time."""
        return self._zipped([None if x is None else x.unbind() for x in self])

    def blocks(self, size: int) -> Iterator["Steps"]:
        """Runs of at most `size` steps."""
        return self._zipped([None if x is None else x.split(size) for x in self])

    def _zipped(self, columns: list[Sequence[Tensor] | None]) -> Iterator["Steps"]:
        filled = (repeat(None) if column is None else column for column in columns)
        return map(Steps._make, zip(*filled, strict=False))


def for_each_copy(x: Any, rows: int) -> Tensor:
    """Repeat each series of (steps, series, ...), to give (steps, rows, ...)."""
    return x if x.shape[1] == rows else x.repeat_interleave(rows // x.shape[1], dim=1)


def is_one_grid(times: Tensor) -> bool:
    """Whether all series have the same (steps, series) `times`, as far as the host can see."""
    return times.shape[1] == 1 or (times.is_cpu and bool((times == times[:, :1]).all()))


def scaled(change: Tensor, *factors: Tensor | None) -> Tensor:
    """`change` times those of `factors` that were drawn."""
    for factor in factors:
        if factor is not None:
            change = factor * change
    return change


def euler_steps(dt: Tensor, u: Tensor, gate: Tensor | None, noise: Tensor) -> Steps:
    """What the stepper reads, for a field that time alone drives and that does not read it."""
    return Steps(dt, dt, dt[..., None, None], u[:, :, None], gate=gate, noise=noise)
