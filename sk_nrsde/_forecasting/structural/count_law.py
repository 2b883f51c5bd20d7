"""The law of a count, or of an amount that is often zero, from the moments of the latent state."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sk_nrsde._forecasting.encoding.support import Law
from sk_nrsde.nn._bounded import bounded
from sk_nrsde.nn._transfers import constant
from sk_nrsde.nn.fields import seeded_linear

RATES = 6  # An origin's count features begin with so many fading means, in rising length.
COUNT_FEATURES = 15
# The places of some of the other count features.
_ZEROS = 0
_SPREAD_OF_SALES = 1
_SILENCE = 4
_CHANCE = -1
_SILENCE_TO_STOP = 7.0  # in nats
_LEFT_AFTER_STOPPING = 0.05  # as a share of the mean
_OF_TARGETS = 4
_MOST_LOG_GAIN = 4.0
_VALUES_FOR_FREEDOM = 2000
# The logits of the state's mean and of each fading mean, the two gains, and the share of zeros.
_USUAL = (5.0, *[0.0] * RATES, 0.0, 0.0, -4.0)


class Counts(NamedTuple):
    """The laws of some values: 0 with the chance `zeros`, and else of that `mean` and `shape`.

    Its variance is then ``mean**2 / shape``, plus `mean` for a count.
    """

    laws: Tensor
    zeros: Tensor
    mean: Tensor
    shape: Tensor

    def log_density(self, y: Tensor) -> Tensor:
        """The logarithm of a probability, or for a positive amount of a density."""
        zeros, mean, shape, y = (x.double() for x in (*self[1:], y.clamp(min=0)))
        counts = (y + shape).lgamma() - shape.lgamma() - (y + 1).lgamma()
        counts = counts - shape * (mean / shape).log1p() - y * (shape / mean).log1p()
        size = torch.where(y > 0, y, mean)
        amounts = shape * ((shape * size / mean).log() - size / mean) - shape.lgamma() - size.log()
        are_amounts = self.laws == Law.AMOUNTS
        sold = (-zeros).log1p() + torch.where(are_amounts, amounts, counts)
        none = torch.where(are_amounts, zeros.log(), torch.logaddexp(zeros.log(), sold))
        return torch.where(y > 0, sold, none).to(self.mean)


class CountHead(nn.Module):
    """Corrects each target's mean and dispersion, from what the series has lately sold.

    A linear filter cannot tell that an item has stopped, or that a long pause is usual for it.
    """

    def __init__(
        self,
        channels: int,
        regressors: int,
        width: int,
        values: int,
        generator: torch.Generator | None,
    ) -> None:
        super().__init__()
        features = COUNT_FEATURES + _OF_TARGETS + regressors
        self.first = seeded_linear(features, 2 * width, generator)
        self.second = seeded_linear(2 * width, width, generator)
        self.output = seeded_linear(width, len(_USUAL), generator, gain=0.02)
        self.direct = nn.Parameter(torch.zeros(features, len(_USUAL)))
        self.usual = nn.Parameter(torch.zeros(channels, len(_USUAL)))
        self.freedom = values / (values + _VALUES_FOR_FREEDOM)

    def forward(
        self,
        laws: Tensor,
        channels: Tensor,
        moments: tuple[Tensor, Tensor],
        count_features: Tensor,
        ahead: Tensor,
        X: Tensor,
    ) -> Counts:
        """Return each target's law. The state's `moments` are in the data's units."""
        rates = count_features[:, :RATES]
        signs = count_features[:, RATES:]
        usual = rates[:, -1]
        softness = 0.1 * rates[:, -2]
        first = softness * F.softplus(moments[0] / softness).clamp(min=0.01)
        spread = moments[1] / usual + 1e-6
        own = [(first / usual).log(), spread.log() / 2, ahead.log1p() - 1.5, 1 / (1 + ahead)]
        columns = [(rates[:, :-1] / usual[:, None]).log(), usual[:, None].log() / 2, signs]
        features = torch.cat([*columns, torch.stack(own, 1).detach(), X], 1).clamp(-6, 6)
        hidden = F.silu(self.second(F.silu(self.first(features))))
        outputs = self.freedom * (self.output(hidden) + 0.3 * features @ self.direct)
        outputs = outputs + self.usual[channels]
        scale = constant((2.0,) * (RATES + 1) + (0.5, 2.0, 3.0), outputs)
        outputs = outputs * scale + constant(_USUAL, outputs)
        shares = outputs[:, :-3].softmax(1)
        (gain, dispersion, zeros) = outputs[:, -3:].unbind(1)
        mean = (shares * torch.cat([first[:, None], rates], 1)).sum(1)
        stopped = (4 * signs[:, _SILENCE] - _SILENCE_TO_STOP).sigmoid() * (1 - _LEFT_AFTER_STOPPING)
        mean = mean * (1 - stopped) * bounded(gain, _MOST_LOG_GAIN).exp()
        # A large count is known to a small share of itself, and may be corrected only as far.
        doubt = (5 * (moments[1] + first).sqrt() / first).clamp(max=1).detach()
        mean = torch.lerp(first, mean, doubt)

        are_amounts = laws == Law.AMOUNTS
        zeros = zeros + are_amounts * (signs[:, _ZEROS].logit() - _USUAL[-1])
        zeros = torch.where(laws == Law.COUNTS, 0, zeros.sigmoid() * doubt**4).clamp(1e-12, 0.999)
        # The variance beyond a Poisson's and what chance could add, over the mean.
        excess = F.softplus(spread - 1 - signs[:, _CHANCE], beta=20) * (mean / usual).sqrt() + 1e-3
        shape = torch.where(are_amounts, (-2 * signs[:, _SPREAD_OF_SALES]).exp(), mean / excess)
        shape = shape * bounded(-dispersion, _MOST_LOG_GAIN).exp()
        return Counts(laws, zeros, mean / (1 - zeros), shape.clamp(1e-3, 1e12))
