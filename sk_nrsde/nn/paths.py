"""Continuous paths through observations with gaps. Each series has its own times."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Path:
    """A polynomial on each interval between knots, in the fraction of the interval covered.

    Channel 0 is time. A rectilinear path also has intervals in which time stands still.

    Attributes
    ----------
    times : (batch, intervals + 1)
        The time at each knot.
    coefficients : (batch, intervals, degree + 1, 1 + channels)
        From the constant term up.
    n_intervals : (batch,)
        The intervals of each series. On later ones the path is constant.
    """

    times: Tensor
    coefficients: Tensor
    n_intervals: Tensor

    def value(self, interval: Tensor, fraction: Tensor) -> Tensor:
        """The path at (batch, ...) positions, as (batch, ..., 1 + channels)."""
        return _polynomial(self._on(interval).unbind(-2), fraction[..., None])

    def slope(self, interval: Tensor, fraction: Tensor) -> Tensor:
        """The derivative of `value` with respect to `fraction`."""
        terms = self._on(interval).unbind(-2)
        return _polynomial(tuple(n * term for n, term in enumerate(terms))[1:], fraction[..., None])

    def at(self, times: Tensor) -> Tensor:
        """The path at (batch, ...) times: constant outside its span, and after any jump."""
        flat = times.flatten(1).contiguous()
        interval = torch.searchsorted(self.times.contiguous(), flat, right=True) - 1
        interval = interval.clamp(0, self.coefficients.shape[1] - 1)
        start = self.times.gather(1, interval)
        end = self.times.gather(1, interval + 1)
        fraction = torch.where(flat >= end, 1.0, _ratio(flat - start, end - start).clamp(min=0))
        return self.value(interval.view_as(times), fraction.view_as(times))

    def _on(self, interval: Tensor) -> Tensor:
        series = torch.arange(len(interval), device=interval.device)
        return self.coefficients[series.view(-1, *[1] * (interval.ndim - 1)), interval]


def _polynomial(coefficients: tuple[Tensor, ...], x: Tensor) -> Tensor:
    value = torch.broadcast_tensors(coefficients[-1], x)[0]
    for coefficient in coefficients[-2::-1]:
        value = value * x + coefficient
    return value


def _ratio(numerator: Tensor, gap: Tensor) -> Tensor:
    """``numerator / gap``, and 0 where there is no gap."""
    return torch.where(gap > 0, numerator / torch.where(gap > 0, gap, 1.0), 0.0)


@dataclass(frozen=True)
class _Knots:
    """Each channel's own observations, moved to the front. All are (batch, length, channels)."""

    times: Tensor
    values: Tensor
    gaps: Tensor  # to the next observation; 0 from the last one on
    secants: Tensor  # the slope over that gap
    latest: Tensor  # for each row of the series, the last observation so far, or -1


def _own_knots(times: Tensor, values: Tensor) -> _Knots:
    observed = ~values.isnan()
    latest = observed.cumsum(1) - 1
    own_times = times[..., None].expand_as(values)
    own_values = values
    if not observed.all():
        rank = torch.arange(values.shape[1], device=values.device)[:, None]
        order = torch.argsort(~observed, dim=1, stable=True)
        order = order.gather(1, rank.minimum(latest[:, -1:]).clamp(min=0))
        own_times = own_times.gather(1, order)
        own_values = torch.where(observed, values, 0.0).gather(1, order)
    gaps = own_times.diff(dim=1, append=own_times[:, -1:])
    secants = _ratio(own_values.diff(dim=1, append=own_values[:, -1:]), gaps)
    return _Knots(own_times, own_values, gaps, secants, latest)


def _shift(x: Tensor, rows: int, fill: float = 0.0) -> Tensor:
    """Move (batch, length, channels) later by `rows`, or earlier if that is negative."""
    return F.pad(x, (0, 0, rows, -rows), value=fill)


def _backward_slopes(knots: _Knots) -> Tensor:
    return torch.cat([knots.secants[:, :1], knots.secants[:, :-1]], dim=1)


def _natural_slopes(knots: _Knots) -> Tensor:
    """The slopes that make curvature continuous, and zero at both ends."""
    after = _ratio(torch.ones_like(knots.gaps), knots.gaps)
    before = _shift(after, 1)
    diagonal = 2 * (before + after)
    target = 3 * (before * _shift(knots.secants, 1) + after * knots.secants)
    return _solve_tridiagonal(*(_ratio(x, diagonal) for x in (before, after, target)))


def _solve_tridiagonal(lower: Tensor, upper: Tensor, target: Tensor) -> Tensor:
    """Solve a spline's system, whose diagonal is 1, by parallel cyclic reduction."""
    # Off-diagonal terms start at 1/2 and are squared by each round, so six reach float64's limit.
    for stride in (1, 2, 4, 8, 16, 32):
        if stride >= target.shape[1]:
            break
        diagonal = 1 - lower * _shift(upper, stride) - upper * _shift(lower, -stride)
        target = target - lower * _shift(target, stride) - upper * _shift(target, -stride)
        lower = -lower * _shift(lower, stride)
        upper = -upper * _shift(upper, -stride)
        lower = lower / diagonal
        upper = upper / diagonal
        target = target / diagonal
    return target


def _spline(times: Tensor, values: Tensor, slopes: Callable[[_Knots], Tensor] | None) -> Tensor:
    """Join each channel's own observations, and cut the pieces at the times of the series."""
    knots = _own_knots(times, values)
    # In powers of the time since an observation.
    terms = [knots.values, knots.secants]
    if slopes is not None:
        left = slopes(knots)
        right = _shift(left, -1)
        terms[1:] = [
            left * (knots.gaps > 0),
            _ratio(3 * knots.secants - 2 * left - right, knots.gaps),
            _ratio(left + right - 2 * knots.secants, knots.gaps**2),
        ]
    started = knots.latest[:, :-1] >= 0
    piece = knots.latest[:, :-1].clamp(min=0)
    terms = [term.gather(1, piece) for term in terms]
    terms[1:] = [term * started for term in terms[1:]]
    # Taylor's shift to the start of each interval, then powers of the fraction of the interval.
    offset = times[:, :-1, None] - knots.times.gather(1, piece)
    for done in range(len(terms) - 1):
        for n in range(len(terms) - 2, done - 1, -1):
            terms[n] = terms[n] + offset * terms[n + 1]
    dt = times.diff(dim=1)[..., None]
    return torch.stack([term * dt**n for n, term in enumerate(terms)], dim=2)


def _rectilinear(times: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Knots that move time with the values held, then the values with time held."""
    knots = _own_knots(times, values)
    held = knots.values.gather(1, knots.latest.clamp(min=0)) * (knots.latest >= 0)
    return times.repeat_interleave(2, dim=1)[:, 1:], held.repeat_interleave(2, dim=1)[:, :-1]


_SLOPES = {
    "linear": None,
    "rectilinear": None,
    "hermite": _backward_slopes,
    "cubic": _natural_slopes,
}
Interpolation = Literal["linear", "rectilinear", "hermite", "cubic"]
INTERPOLATIONS = tuple(_SLOPES)


def interpolate(
    times: Tensor, values: Tensor, lengths: Tensor | None = None, method: str = "linear"
) -> Path:
    """Return the path through each series' observations.

    Each channel is joined through its own observations, and held constant before the first and
    after the last. A channel with none is 0.

    Parameters
    ----------
    times : (batch, length)
        Strictly increasing within each series.
    values : (batch, length, channels)
        NaN is a missing value.
    lengths : (batch,), optional
        The rows of each series. Later rows are ignored.
    method : {"linear", "rectilinear", "hermite", "cubic"}
        ``"rectilinear"`` is causal: a value is held until the next one arrives, and a channel is 0
        until its first. ``"hermite"`` is the cubic whose slopes are backward differences.
        ``"cubic"`` is the natural cubic spline.

    Examples
    --------
    >>> times = torch.tensor([[0.0, 1.0, 4.0]])
    >>> values = torch.tensor([[[0.0], [torch.nan], [8.0]]])
    >>> interpolate(times, values).at(torch.tensor([[2.0]]))
    tensor([[[2., 4.]]])
    """
    if method not in _SLOPES:
        raise ValueError(f"method must be one of {INTERPOLATIONS}; got {method!r}.")
    if values.ndim != 3 or times.shape != values.shape[:2]:
        raise ValueError(
            "times must be (batch, length) and values (batch, length, channels); "
            f"got {tuple(times.shape)} and {tuple(values.shape)}."
        )
    if lengths is None:
        lengths = torch.full((len(times),), times.shape[1], device=times.device)
    # At least one interval, so that a lone observation has a path too.
    rows = torch.arange(max(times.shape[1], 2), device=times.device)
    source = rows.minimum(lengths[:, None] - 1)
    times = times.gather(1, source)
    values = values.gather(1, source[..., None].expand(-1, -1, values.shape[2]))
    values = values.masked_fill((rows > source)[..., None], torch.nan)
    if not ((times.diff(dim=1) > 0) | (rows > source)[:, 1:]).all():
        raise ValueError("times must be strictly increasing within each series. Sort them first.")

    n_intervals = lengths - 1
    if method == "rectilinear":
        times, values = _rectilinear(times, values)
        coefficients = torch.stack([values[:, :-1], values.diff(dim=1)], dim=2)
        n_intervals = 2 * n_intervals
    else:
        coefficients = _spline(times, values, _SLOPES[method])
    clock = torch.stack([times[:, :-1], times.diff(dim=1)], dim=2)
    clock = F.pad(clock, (0, coefficients.shape[2] - 2))[..., None]
    return Path(times, torch.cat([clock, coefficients], dim=3), n_intervals)
