"""The effect of covariates that are known only up to the origin."""

import torch
from torch import Tensor, nn

from sk_nrsde.nn._transfers import constant, rows_at

LAGS = 4
FEATURES_A_COVARIATE = LAGS + 2  # its last values, and two fading means
_HORIZONS = (1.0, 2.0, 3.0, 4.0, 6.0, 9.0, 14.0, 24.0, 48.0)
_GAIN = 2.0


class PastCovariateEffects(nn.Module):
    """A linear shift of the forecast, and a factor on its spread, at each of a few horizons."""

    def __init__(self, channels: int, covariates: int) -> None:
        super().__init__()
        self.slopes = nn.Parameter(
            torch.zeros(channels, len(_HORIZONS), FEATURES_A_COVARIATE * covariates)
        )
        self.spreads = nn.Parameter(torch.zeros(channels, len(_HORIZONS)))

    def forward(self, features: Tensor, channels: Tensor, ahead: Tensor) -> tuple[Tensor, Tensor]:
        """Return each target's shift, in deviations of its forecast, and the factor."""
        knots = constant(_HORIZONS, ahead)
        passed = ((ahead[:, None] - knots[:-1]) / knots.diff()).clamp(0, 1)
        # Beyond the last horizon, the effect fades.
        last = 1 - knots[-1] / ahead.clamp(min=_HORIZONS[-1])
        shares = -torch.column_stack([torch.ones_like(ahead), passed, last]).diff(dim=1)
        shifts = (rows_at(self.slopes, channels) @ features[..., None])[..., 0]
        spreads = rows_at(self.spreads, channels)
        return _GAIN * (shares * shifts).sum(1), (2 * _GAIN * (shares * spreads).sum(1)).exp()
