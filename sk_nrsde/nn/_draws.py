"""Random numbers for a solve: fresh ones in training, and shared ones in prediction.

Each method takes the step lengths `dt` (steps, batch) and returns `size` numbers per step and row.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sk_nrsde._kernels.cpu import chains
from sk_nrsde.nn._transfers import sent


@dataclass(frozen=True)
class FreshDraws:
    """Independent numbers for every row, from `generator`."""

    generator: torch.Generator | None

    def stream(self, number: int) -> "FreshDraws":
        """Numbers that are independent of these, and of those of any other `number`."""
        return self

    def uniform(self, dt: Tensor, size: int) -> Tensor:
        """Uniform float32 numbers on [0, 1). The CPU's generator gives the same on any device."""
        shape = (*dt.shape, size)
        if (self.generator or dt).device.type != "cpu":
            return torch.rand(shape, generator=self.generator, device=dt.device)
        # torch.rand would take a third as long as the fused solve.
        return sent(chains.uniforms(self.sequence(dt)[0], shape), dt.device)

    def sequence(self, dt: Tensor) -> tuple[int, int]:
        """The seed of `uniform` on the CPU, and the rows after which its numbers repeat."""
        return int(torch.randint(2**62, (), generator=self.generator)), dt.shape[1]

    def normal(self, dt: Tensor, size: int) -> Tensor:
        """Standard normal numbers."""
        shape = (*dt.shape, size)
        return torch.randn(shape, generator=self.generator, dtype=dt.dtype, device=dt.device)


@dataclass(frozen=True)
class SharedDraws:
    """Numbers that repeat every `copies` rows, and are the same on any device.

    More steps extend the same numbers, so a series gets the same ones in any batch.
    """

    seed: int
    copies: int
    first_step: int = 0  # of a solve that goes on from earlier ones

    def stream(self, number: int) -> "SharedDraws":
        """Numbers that are independent of these, and of those of any other `number`."""
        mixed = np.random.SeedSequence([self.seed, number]).generate_state(1, np.uint64)
        return replace(self, seed=int(mixed[0]) >> 2)

    def uniform(self, dt: Tensor, size: int) -> Tensor:
        """Uniform float32 numbers on [0, 1)."""
        numbers = chains.uniforms(self.seed, (len(dt), self.copies, size), self.first_step)
        return self._for_each_row(sent(numbers, dt.device), dt)

    def sequence(self, dt: Tensor) -> tuple[int, int]:
        """The seed of `uniform`, and the rows after which its numbers repeat."""
        return self.seed, self.copies

    def normal(self, dt: Tensor, size: int) -> Tensor:
        """Standard normal numbers in opposite pairs, whose first-order effects cancel in a mean."""
        numbers = chains.uniforms(
            self.seed + 1, (len(dt), (self.copies + 1) // 2, size), self.first_step
        )
        half = torch.special.ndtri(torch.from_numpy(numbers).double() + 2.0**-25)
        paired = torch.stack([half, -half], dim=2).flatten(1, 2)[:, : self.copies]
        return self._for_each_row(sent(paired.to(dt.dtype), dt.device), dt)

    def _for_each_row(self, numbers: Tensor, dt: Tensor) -> Tensor:
        series = dt.shape[1] // self.copies
        return numbers if series == 1 else numbers.repeat(1, series, 1)


class CentralDraws(SharedDraws):
    """`SharedDraws` whose normal numbers are all 0."""

    def normal(self, dt: Tensor, size: int) -> Tensor:
        """Return zeros in place of normal numbers."""
        return dt.new_zeros(*dt.shape, size)


@dataclass(frozen=True)
class CorrelatedDraws(FreshDraws):
    """Fresh numbers, of which each series takes a part from factors that all series share.

    A series' own numbers stay independent and standard, so its paths keep their law. Its loadings
    on the factors go from `first` to `later` in the course of `settling` steps.
    """

    factors: SharedDraws
    first: Tensor  # (series, factors), of norm at most 1
    later: Tensor  # likewise, on further factors
    delays: tuple[int, ...]  # the steps by which each series starts before the latest
    settling: float
    elapsed: int = 0  # the steps that earlier calls have taken

    def stream(self, number: int) -> "CorrelatedDraws":
        """Numbers that are independent of these, and of those of any other `number`."""
        return replace(self, factors=self.factors.stream(number))

    def normal(self, dt: Tensor, size: int) -> Tensor:
        """Standard normal numbers, for `factors.copies` rows of each series."""
        return self._mixed(dt, size, self.factors)

    def uniform(self, dt: Tensor, size: int) -> Tensor:
        """Uniform float32 numbers on [0, 1)."""
        normals = self._mixed(dt, size, self.factors.stream(0))
        return torch.special.ndtr(normals).float().clamp(max=1 - 2.0**-24)

    def _mixed(self, dt: Tensor, size: int, factors: SharedDraws) -> Tensor:
        normals = super().normal(dt, size).unflatten(1, (len(self.delays), factors.copies))
        for delay in set(self.delays):
            series = [n for n, x in enumerate(self.delays) if x == delay]
            for n, step in enumerate(range(self.elapsed - delay, self.elapsed - delay + len(dt))):
                normals[n, series] = self._with_factors(normals[n, series], series, step, factors)
        return normals.flatten(1, 2)

    def _with_factors(
        self, own: Tensor, series: list[int], step: int, factors: SharedDraws
    ) -> Tensor:
        """Mix the factors of one `step` into the `own` (series, copies, size) numbers."""
        settled = min(max(step / self.settling, 0), 1)
        parts = [(self.first, 1 - settled), (self.later, settled)]
        loadings = torch.cat([x[series] * share**0.5 for x, share in parts if share], dim=1).to(own)
        generator = torch.Generator(own.device).manual_seed(factors.stream(step % 2**32).seed)
        common = own.new_empty(loadings.shape[1], *own.shape[1:]).normal_(generator=generator)
        rest = (1 - loadings.square().sum(1)).clamp(min=0).sqrt()
        return rest[:, None, None] * own + torch.tensordot(loadings, common, dims=1)


Draws = FreshDraws | SharedDraws


def brownian(dt: Tensor, size: int, solver: str, draws: Draws) -> tuple[Tensor, Tensor | None]:
    """Brownian increments, and their space-time Levy areas if `solver` needs them."""
    deviation = dt.sqrt()[..., None]
    if solver != "srk":
        return draws.normal(dt, size).mul_(deviation), None
    noise, area = draws.normal(dt, 2 * size).mul_(deviation).chunk(2, dim=2)
    return noise, area / 12**0.5


def from_step(draws: Draws, stream: int, step: int) -> Draws:
    """The numbers of a `stream`, for a block of a solve that begins at that `step`."""
    if isinstance(draws, CorrelatedDraws):  # Series share factors, however their blocks are cut.
        return replace(draws, elapsed=step).stream(stream)
    return draws.stream(stream + step)
