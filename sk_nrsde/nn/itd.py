"""ITD: the increments of an SDE, drawn from a network with dropout."""

import math
from collections.abc import Sequence
from itertools import combinations
from numbers import Integral, Real

import torch
from torch import Tensor, nn

from sk_nrsde.nn._draws import CorrelatedDraws, Draws, FreshDraws
from sk_nrsde.nn._gaussian import log_mixture
from sk_nrsde.nn._transfers import sent
from sk_nrsde.nn.fields import seeded_linear

_WIDTH = 128
# Tied values would otherwise shrink a component to a point, of infinite density.
_LEAST_VARIANCE = 1e-4
_MOST_LOG_SCALE = 4.0
_MOST_SUMMED = 256
_COMBINATIONS_PER_MASK = 16
# A step that differs from the native one by float32 rounding is the native one.
_TOLERANCE = 1e-4


class _Branch(nn.Module):
    """A network with a constant input, and dropout of rate `p` after both hidden layers."""

    def __init__(self, outputs: int, p: float, generator: torch.Generator | None) -> None:
        super().__init__()
        self.p = p
        self.first = nn.Parameter(torch.ones(_WIDTH))  # all that a constant input leaves of a layer
        self.second = seeded_linear(_WIDTH, _WIDTH, generator)
        self.output = seeded_linear(_WIDTH, outputs, generator, gain=3.0)

    def forward(self, uniforms: Tensor) -> Tensor:
        """The output under the masks that `uniforms` (..., 2, width) decide."""
        masks = (uniforms >= self.p).to(self.first.dtype) / (1 - self.p)
        hidden = self.second(self.first * masks[..., 0, :]).relu()
        return 0.2 * self.output(hidden * masks[..., 1, :])


class ITDNoise(nn.Module):
    """A learned, non-Gaussian stand-in for Brownian increments.

    Under each dropout mask ``k``, a network gives a mean and a scale. An increment over the native
    `step` is ``sqrt(step) * (mean[k] + scale[k] * normal)``, for a mask chosen at random. Like a
    Brownian increment, it has mean 0 and variance ``dt``, and its coordinates are independent.

    A longer step sums whole native draws. A fraction ``a`` of a step has the least variance of any
    mask for the time ``a``, and the rest of one mask's draw with probability ``a``.

    Parameters
    ----------
    size : int
        The number of coordinates.
    p : float in (0, 1), or a sequence of them
        The dropout rate. A sequence gives one network for each rate, and adds their outputs.
    step : float
        The native step, to which the learned law belongs.
    n_masks : int
        The masks that are drawn once, and saved with the weights.
    fresh_masks : bool
        Give each increment new masks. The saved ones then only estimate the mean and variance by
        which increments are standardised and, in eval mode, the density.
    generator : torch.Generator, optional
        The source of the initial weights and of the saved masks.

    Examples
    --------
    >>> noise, dt = ITDNoise(3, p=0.5, step=0.01), torch.full((100, 8), 0.01)
    >>> increments = noise(dt)
    >>> increments.shape, noise.log_prob(increments, dt).shape
    (torch.Size([100, 8, 3]), torch.Size([100, 8, 3]))
    """

    bank: Tensor

    def __init__(
        self,
        size: int,
        p: float | Sequence[float] = 0.5,
        *,
        step: float = 1.0,
        n_masks: int = 64,
        fresh_masks: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        rates = tuple(p) if isinstance(p, Sequence) else (p,)
        if not rates or not all(isinstance(x, Real) and 0 < float(x) < 1 for x in rates):
            raise ValueError(f"p must be a rate in (0, 1), or a sequence of them; got {p!r}.")
        if not 0 < step < math.inf:
            raise ValueError(f"step must be a finite number above 0; got {step!r}.")
        for name, value, least in (("size", size, 1), ("n_masks", n_masks, 2)):
            if not isinstance(value, Integral) or value < least:
                raise ValueError(f"{name} must be an integer >= {least}; got {value!r}.")
        self.size = size
        self.p = p
        self.step = step
        self.fresh_masks = fresh_masks
        self.branches = nn.ModuleList(_Branch(2 * size, float(x), generator) for x in rates)
        uniforms = torch.rand(n_masks, len(rates), 2, _WIDTH, generator=generator)
        self.register_buffer("bank", uniforms >= torch.tensor(rates)[:, None, None])

    def extra_repr(self) -> str:
        """Show the parameters when the module is printed."""
        return f"size={self.size}, p={self.p}, step={self.step}, fresh_masks={self.fresh_masks}"

    def components(self) -> tuple[Tensor, Tensor]:
        """Return the standardised mean and scale under each saved mask, as (size, n_masks)."""
        mean, variance = self._standardized()
        return mean.T, variance.sqrt().T

    def forward(self, dt: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Draw increments (steps, batch, size), which are differentiable in the weights.

        `dt` is (steps, batch), and 0 for padding. `generator` must be on its device.
        """
        if dt.ndim != 2:
            raise ValueError(f"dt must be (steps, batch); got shape {tuple(dt.shape)}.")
        return self._draw(dt, FreshDraws(generator))

    def log_prob(
        self, increments: Tensor, dt: Tensor, generator: torch.Generator | None = None
    ) -> Tensor:
        """Return the log density of each entry of `increments` (..., size), over `dt` (...).

        It is exact up to the native step, and 0 where `dt` is 0. For a longer step it is a mixture
        over a fixed Latin hypercube of the masks to be summed. With `fresh_masks` in training mode,
        it is a mixture over `n_masks` new ones from `generator`: an unbiased estimate of the
        density, whose logarithm is too low on average.
        """
        shape = (*dt.shape, self.size)
        if increments.shape != shape:
            raise ValueError(f"increments must be {shape}; got {tuple(increments.shape)}.")
        uniforms = None
        if self.fresh_masks and self.training:
            uniforms = torch.rand(self.bank.shape, generator=generator, device=self.bank.device)
        mean, variance = (x.T for x in self._standardized(uniforms))
        least = self._standardized()[1].amin(0) if uniforms is not None else variance.amin(1)
        x = increments / math.sqrt(self.step)
        whole, part = self._native_steps(dt)
        native = (whole == 0) & ((part == 1) | (part == 0))
        if native.all():
            density = log_mixture(x, mean, variance)
        else:
            density = torch.zeros_like(x)
            density[native] = log_mixture(x[native], mean, variance)
            for chosen in (~native & (whole == 0), whole > 0):
                if chosen.any():
                    density[chosen] = _log_sum_density(
                        x[chosen], whole[chosen], part[chosen], mean, variance, least[:, None]
                    )
        return torch.where(dt[..., None] > 0, density - math.log(self.step) / 2, 0)

    def orthogonality_penalty(self) -> Tensor:
        """Return the squared correlation of the branches' outputs over the saved masks.

        It is the mean over outputs, summed over pairs of branches, and so 0 for one branch.
        """
        if len(self.branches) == 1:
            return next(self.parameters()).new_zeros(())
        outputs = (x - x.mean(0) for x in self._branch_outputs(self.bank))
        directions = [nn.functional.normalize(x, dim=0) for x in outputs]
        overlaps = ((a * b).sum(0).square().mean() for a, b in combinations(directions, 2))
        return sum(overlaps, directions[0].new_zeros(()))

    def _branch_outputs(self, uniforms: Tensor) -> list[Tensor]:
        return [branch(uniforms[..., n, :, :]) for n, branch in enumerate(self.branches)]

    def _quantiles(self, n_masks: int, draws: Draws) -> Tensor:
        """Sorted (2 * n_masks, size) increments of a native step, under new masks.

        Picking among them costs far less than a pass through the network for each increment.
        """
        ones = next(self.parameters()).new_ones(n_masks, 1)
        uniforms = draws.stream(0).uniform(ones, self.bank[0].numel())
        outputs = self._branch_outputs(uniforms.view(n_masks, *self.bank.shape[1:]))
        output = torch.stack(outputs).sum(0)
        mean, log_scale = (output - output.mean(0)).chunk(2, dim=1)
        scale = torch.exp(_MOST_LOG_SCALE * torch.tanh(log_scale / _MOST_LOG_SCALE))
        spread = scale * draws.stream(1).normal(ones, self.size)[:, 0]
        increments = torch.cat([mean + spread, mean - spread])
        return (increments * increments.square().mean(0).rsqrt()).sort(0).values

    def _standardized(self, uniforms: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The (..., size) means and variances under the saved masks, or under others."""

        def moments(output: Tensor) -> tuple[Tensor, Tensor]:
            mean, log_scale = (output - saved.mean(0)).chunk(2, dim=-1)
            return mean, torch.exp(2 * _MOST_LOG_SCALE * torch.tanh(log_scale / _MOST_LOG_SCALE))

        saved = torch.stack(self._branch_outputs(self.bank)).sum(0)
        mean, variance = moments(saved)
        total = (mean.square() + variance).mean(0) / (1 - _LEAST_VARIANCE)
        if uniforms is not None:
            mean, variance = moments(torch.stack(self._branch_outputs(uniforms)).sum(0))
        return mean / total.sqrt(), variance / total + _LEAST_VARIANCE

    def _native_steps(self, dt: Tensor) -> tuple[Tensor, Tensor]:
        """`dt` as whole native steps, and a last part in (0, 1] unless `dt` is 0."""
        if not ((dt >= 0) & dt.isfinite()).all():
            raise ValueError("dt must be finite and not negative.")
        count = dt / self.step
        nearest = count.round()
        count = torch.where((count - nearest).abs() < _TOLERANCE * nearest, nearest, count)
        whole = (count.ceil() - 1).clamp(min=0)
        return whole, count - whole

    def _draw(self, dt: Tensor, draws: Draws) -> Tensor:
        means, variances = self._standardized()
        if isinstance(draws, CorrelatedDraws):  # Like numbers must then pick like masks.
            means, order = means.sort(0)
            variances = variances.gather(0, order)
        least = variances.amin(0)
        coordinate = torch.arange(self.size, device=dt.device)

        def pick(stream: int) -> tuple[Tensor, Tensor]:
            source = draws.stream(stream)
            if not self.fresh_masks:
                k = (source.uniform(dt, self.size) * len(self.bank)).long()
                return means[k, coordinate], variances[k, coordinate]
            uniforms = source.uniform(dt, self.size * self.bank[0].numel())
            mean, variance = self._standardized(uniforms.view(*dt.shape, -1, *self.bank.shape[1:]))
            return mean[..., coordinate, coordinate], variance[..., coordinate, coordinate]

        whole, part = (x[..., None] for x in self._native_steps(dt))
        happens = draws.stream(0).uniform(dt, self.size) < part
        mean, variance = pick(1)
        mean = happens * mean
        variance = part * least + happens * (variance - least).clamp(min=0)
        for n in range(min(int(whole.max()), _MOST_SUMMED) if dt.numel() else 0):
            more = pick(n + 2)
            mean = mean + (whole > n) * more[0]
            variance = variance + (whole > n) * more[1]
        # So many draws are as good as normal.
        variance = variance + (whole - _MOST_SUMMED).clamp(min=0)
        deviation = torch.where(part > 0, variance, 1).sqrt() * (part > 0)
        return math.sqrt(self.step) * (mean + deviation * draws.normal(dt, self.size))


def _log_sum_density(
    x: Tensor, whole: Tensor, part: Tensor, mean: Tensor, variance: Tensor, least: Tensor
) -> Tensor:
    """The density at `x` (n, size) of `whole` (n,) native draws and a `part` (n,) of one more."""
    base_mean = x.new_zeros(())
    base_variance = part[:, None, None] * least
    most = min(int(whole.max()), _MOST_SUMMED)
    if most:
        mean = mean.repeat(1, _COMBINATIONS_PER_MASK)
        variance = variance.repeat(1, _COMBINATIONS_PER_MASK)
        ranks = torch.rand(most, mean.shape[1], generator=torch.Generator().manual_seed(0))
        orders = sent(ranks.argsort(1), x.device)
        count = whole.clamp(max=most).long()
        base_mean = mean[:, orders].cumsum(1).transpose(0, 1)[count - 1]
        summed = variance[:, orders].cumsum(1).transpose(0, 1)[count - 1]
        base_variance = base_variance + summed + (whole - count)[:, None, None]
    without = log_mixture(x, base_mean.expand_as(base_variance), base_variance)
    with_draw = log_mixture(x, base_mean + mean, base_variance + (variance - least).clamp(min=0))
    return torch.logaddexp(without + (-part).log1p()[:, None], with_draw + part.log()[:, None])
