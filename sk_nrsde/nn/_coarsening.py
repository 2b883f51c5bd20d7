"""Fewer knots for a long series, with every observation still counted."""

import torch
from torch import Tensor


def coarsen(
    times: Tensor, values: Tensor, lengths: Tensor, max_intervals: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Average the observations of longer series into `max_intervals` equal runs.

    The first observation stays a knot of its own. A run ends at its knot's time, and an
    observation on the border of two runs is split between them. Shapes are as in `interpolate`.
    """
    long = lengths > max_intervals + 1
    if not long.any():
        return times, values, lengths
    knots = torch.arange(max_intervals + 1, device=times.device)
    ends = (knots * (lengths[:, None] - 1)).to(times.dtype) / max_intervals
    below = ends.floor().long()[..., None]
    above = ends.ceil().long()[..., None]

    def at_ends(x: Tensor) -> Tensor:
        return x.take_along_dim(below, 1).lerp(x.take_along_dim(above, 1), ends.frac()[..., None])

    counts = at_ends((~values.isnan()).to(values.dtype).cumsum(1)).diff(dim=1)
    sums = at_ends(values.nan_to_num().cumsum(1)).diff(dim=1)
    means = torch.cat([values[:, :1], torch.where(counts > 0, sums / counts, torch.nan)], dim=1)
    return (
        torch.where(long[:, None], at_ends(times[..., None])[..., 0], times[:, : len(knots)]),
        torch.where(long[:, None, None], means, values[:, : len(knots)]),
        lengths.clamp(max=len(knots)),
    )
