"""What the generative models share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sk_nrsde._forecasting.paper_models.window import Window
from sk_nrsde.nn._draws import Draws, FreshDraws
from sk_nrsde.nn.fields import seeded_linear
from sk_nrsde.nn.gates import RenewalGate


class Statistics(NamedTuple):
    """What a model takes from the training data, in the units of a `Window`."""

    covariance: Tensor  # (channels, channels), of the increments over a native step
    noise: Tensor  # (channels,), the part of their variance that is due to each of the two values
    drift: Tensor  # (channels,)
    level_gain: Tensor  # (channels,), from y to the standardised level; 0 if that is not to be read
    level_range: Tensor  # (2, channels)


@dataclass(frozen=True)
class Blueprint:
    """The sizes, statistics and settings from which a model is built."""

    statistics: Statistics
    covariates: int
    hidden_size: int
    width: int
    depth: int
    gate: RenewalGate | None
    penalty: float  # the precision of the weights' prior, per training value
    generator: torch.Generator | None

    @property
    def channels(self) -> int:
        return len(self.statistics.drift)

    def linear(self, inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
        return seeded_linear(inputs, outputs, self.generator, gain)

    def mlp(self, inputs: int, outputs: int, gain: float = 0.1) -> nn.Sequential:
        """A network that starts near 0."""
        layers: list[nn.Module] = []
        for size in [inputs] + [self.width] * (self.depth - 1):
            layers += [self.linear(size, self.width), nn.SiLU()]
        return nn.Sequential(*layers, self.linear(self.width, outputs, gain))


class GenerativeModel(nn.Module):
    """A law of series, given each channel's first value.

    Results with copies have a row for each series and copy, as `Window.repeated` orders them.
    """

    engine_name = "torch"
    has_prior = True
    exempt: tuple[str, ...] = ()
    """The parts whose weights have no prior, or one of their own."""
    bytes_a_pair = 0
    """What training holds for each step and pair of channels, as measured."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.gate = blueprint.gate
        self.penalty = blueprint.penalty

    def forward(self, window: Window, generator: torch.Generator | None = None) -> Tensor:
        """Minus the evidence lower bound per value, and in training the weights' prior."""
        bound = self.log_weights(window, 1, FreshDraws(generator)).sum()
        loss = -bound.float() / window.entries.sum().clamp(min=1)
        return loss + self.regularization() if self.training else loss

    def regularization(self) -> Tensor:
        """Minus the log prior of the weights. With little data it leaves a random walk."""
        return self.penalty * squared_weights(self) / 2

    def is_exact(self, window: Window) -> bool:
        """Whether nothing is inferred, so that all copies of a series are the same."""
        return False

    def log_weights(self, window: Window, copies: int, draws: Draws) -> Tensor:
        """``log p(y, hidden) - log q(hidden | y)``, as (terms, rows).

        The likelihood is the product over terms of the mean weight.
        """
        raise NotImplementedError

    def smooth(self, window: Window, copies: int, draws: Draws) -> Tensor:
        """Draws of the (steps + 1, rows, channels) values, given those that are seen."""
        raise NotImplementedError

    def center(self, window: Window, copies: int, draws: Draws) -> Tensor:
        """The (steps + 1, batch, channels) mean of `smooth`. Only gates need `draws`."""
        return self.smooth(window, copies, draws).unflatten(1, (-1, copies)).mean(2)

    def forecast(self, past: Window, future: Window, copies: int, draws: Draws) -> Tensor:
        """Draws of the (steps, rows, channels) values after each step of `future`."""
        raise NotImplementedError


def squared_weights(module: nn.Module) -> Tensor:
    """The sum of squares of the weights of `module`'s layers, but for those that it exempts."""
    weights = list(_flat_weights(module))
    return torch.cat(weights).square().sum() if weights else torch.zeros(())


def _flat_weights(module: nn.Module) -> Iterator[Tensor]:
    if isinstance(module, nn.Linear):
        yield module.weight.flatten()
    for name, child in module.named_children():
        if name not in getattr(module, "exempt", ()):
            yield from _flat_weights(child)
