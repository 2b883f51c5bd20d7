"""The law of a value some time after an origin, on which the model is trained."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sk_nrsde._forecasting.encoding.support import Law
from sk_nrsde._forecasting.structural.correction import Corrected, Correction, NetworkShape, Origins
from sk_nrsde._forecasting.structural.count_law import CountHead
from sk_nrsde._forecasting.structural.past_covariates import PastCovariateEffects
from sk_nrsde._forecasting.structural.responses import (
    Source,
    arrived,
    effective_steps,
    passing,
    variances,
)
from sk_nrsde._forecasting.structural.shocks import Combinations, Shocks
from sk_nrsde.nn._gaussian import log_mixture, log_normal
from sk_nrsde.nn._transfers import constant, rows_at
from sk_nrsde.nn.itd import ITDNoise

_COMBINATIONS = 64
# The weight of the mean's error, and the values that give it half. Few would be overfitted.
_ACCURACY = 3.0
_VALUES_FOR_ACCURACY = 50_000
_OVERLAP = 5.0  # The futures of neighbouring origins overlap, so that this many are worth one.
_MOST_SURPRISE = 15.0  # in nats, beyond which a loss grows as its logarithm
_ORTHOGONALITY = 0.1
_NOISE_PRIOR = 0.05


class FutureValues(NamedTuple):
    """Values that follow the origins, in each series' own scale, less the first filter's mean."""

    origins: Tensor
    channels: Tensor
    ahead: Tensor  # 0 for a value that is predicted from others of its own time
    values: Tensor
    means: Tensor  # (targets, filters)
    variances: Tensor  # (targets, filters), from the uncertainty of the state
    tolerances: Tensor  # the size of an error of the mean that counts as 1
    raw: Tensor  # if there are counts: the first filter's mean, the scale, the value, and then X


class OriginBatch(NamedTuple):
    """The origins of one training step, and the values that follow them."""

    origins: Origins
    targets: FutureValues


class Prediction(NamedTuple):
    """The moments of the targets. The four variances are those of independent parts."""

    mean: Tensor
    normal: Tensor  # from the state and the change of the seasons
    offset: Tensor  # as a signed deviation
    steps: Tensor
    error: Tensor
    n_steps: Tensor  # in effect
    tail: Tensor

    @property
    def variance(self) -> Tensor:
        """The sum of the parts' variances."""
        return self.normal + self.offset.square() + self.steps + self.error

    def moved(self, shift: Tensor, factor: Tensor) -> "Prediction":
        """Shift the mean by `shift` deviations, and multiply the deviation by `factor`."""
        return self._replace(
            mean=self.mean + shift * (self.variance + 1e-12).sqrt(),
            offset=self.offset * factor,
            **{x: getattr(self, x) * factor.square() for x in ("normal", "steps", "error")},
        )


class StructuralNetwork(nn.Module):
    """`Correction`, with ITD's laws for the noise, or with normal ones if `noise` is None.

    `penalty` is the precision of the weights' prior per training value, and `context_penalty` that
    of the weights which join the channels.
    """

    engine_name = "torch"
    has_prior = True

    def __init__(
        self,
        shape: NetworkShape,
        noise: ITDNoise | None,
        penalty: float,
        context_penalty: float,
        generator: torch.Generator | None,
    ) -> None:
        super().__init__()
        self.correction = Correction(shape, generator)
        self.noise = noise
        channels = len(shape.laws)
        self.laws = shape.laws
        self.leads = (
            PastCovariateEffects(channels, shape.past_covariates) if shape.past_covariates else None
        )
        sizes = channels, shape.regressors, shape.width, shape.values
        self.counts = CountHead(*sizes, generator) if any(shape.laws) else None
        self.penalty = penalty
        self.context_penalty = context_penalty
        self.accuracy = _ACCURACY * shape.values / (shape.values + _VALUES_FOR_ACCURACY)

    def forward(self, examples: OriginBatch, generator: torch.Generator | None = None) -> Tensor:
        """Minus the mean log density of the targets, and in training the further terms."""
        origins, targets = examples
        prediction = self.predict(self.correction(origins, generator), origins, targets)
        shocks = Shocks(self.noise) if self.noise and not all(self.laws) else None
        fixed = generator if self.training else torch.Generator().manual_seed(0)
        combinations = shocks.combinations(_COMBINATIONS, fixed) if shocks else None
        density = self.log_density(prediction, origins, targets, combinations)
        size = max(len(targets.values), 1)
        error = targets.values - prediction.mean
        # A few values are glitches, of any size, and must not set the width of all forecasts.
        width = prediction.variance.log() / 2
        if self.counts:
            is_real = self._laws_of(targets.channels, width) == Law.REAL
            width = width * is_real
            error = error * is_real
        surprise = -density - width
        excess = (surprise / _MOST_SURPRISE - 1).relu()
        softened = surprise.clamp(max=_MOST_SURPRISE) + _MOST_SURPRISE * excess.log1p()
        loss = (softened + width).sum() / size
        if not self.training:
            return loss
        # Under heavy tails the likelihood fits the bulk, and `predict` is to be the mean.
        error = error / targets.tolerances
        misfit = F.huber_loss(error, torch.zeros_like(error), reduction="sum", delta=4.0) / size
        return loss + self.accuracy * (misfit - misfit.detach()) + self._regularization(shocks)

    def _regularization(self, shocks: Shocks | None) -> Tensor:
        """Minus the log prior of the weights. With little data it leaves the filters alone."""
        squares = [
            (self.context_penalty if name.startswith("context") else _OVERLAP * self.penalty)
            * x.square().sum()
            for name, x in self.correction.named_parameters()
        ]
        heads = (x for head in (self.leads, self.counts) if head for x in head.parameters())
        squares += [self.penalty * x.square().sum() for x in heads]
        loss = torch.stack(squares).sum() / 2
        if self.noise is None or shocks is None:
            return loss
        # Draws each law towards the normal one.
        means = shocks.laws.means[:-1]
        logs = (shocks.laws.variances.log() / 2)[:-1]
        spread = means.square().sum() + (logs - logs.mean(2, keepdim=True)).square().sum()
        loss = loss + self.penalty * _NOISE_PRIOR * spread / 2
        return loss + _ORTHOGONALITY * self.noise.orthogonality_penalty()

    def predict(self, law: Corrected, origins: Origins, targets: FutureValues) -> Prediction:
        """The moments that `law` gives the targets."""
        index = targets.origins * law.tail.shape[1] + targets.channels
        own = Corrected(*(rows_at(x.flatten(0, 1), index) for x in law))
        rates = self.correction.rates[targets.channels]
        shares = arrived(targets.ahead)
        mean = (own.weights * targets.means).sum(1)
        spread = (own.weights * (targets.means - mean[:, None]).square()).sum(1)
        state = (own.state_gains * targets.variances).sum(1) + own.spread_gain * spread
        added = own.noise * variances(rates, targets.ahead)
        added = added * (own.burst * passing(targets.ahead)).exp()[:, None]
        steps = added[:, : Source.SEASON]
        rates = rates[:, : Source.SEASON]
        parts = steps.detach() / steps.detach().sum(1, keepdim=True).clamp(min=1e-30)
        count = 1 / (parts.square() / effective_steps(rates, targets.ahead).clamp(min=1e-3)).sum(1)
        prediction = Prediction(
            mean + (own.shifts * shares).sum(1),
            state + added[:, Source.SEASON],
            (own.offsets * shares).sum(1),
            steps.sum(1),
            added[:, Source.ERROR],
            count,
            own.tail,
        )
        if self.leads is None:
            return prediction
        features = rows_at(origins.covariate_features, targets.origins)
        return prediction.moved(*self.leads(features, targets.channels, targets.ahead))

    def log_density(
        self,
        prediction: Prediction,
        origins: Origins,
        targets: FutureValues,
        combinations: Combinations | None,
    ) -> Tensor:
        """The log density of each target: a real in its series' scale, a count as it came."""
        density = real_log_density(prediction, targets, combinations)
        if self.counts is None:
            return density
        first, scale, y = targets.raw[:, :3].unbind(1)
        moments = first + scale * prediction.mean, scale.square() * prediction.variance
        laws = self._laws_of(targets.channels, y)
        count_features = origins.count_features[targets.origins, targets.channels]
        law = self.counts(
            laws, targets.channels, moments, count_features, targets.ahead, targets.raw[:, 3:]
        )
        return torch.where(laws == Law.REAL, density, law.log_density(y))

    def _laws_of(self, channels: Tensor, like: Tensor) -> Tensor:
        return constant(self.laws, like)[channels]


def real_log_density(
    prediction: Prediction, targets: FutureValues, combinations: Combinations | None
) -> Tensor:
    """The log density of real targets: a mixture over ITD's masks, each of which is normal."""
    error = targets.values - prediction.mean
    total = prediction.variance + 1e-12
    if combinations is None:
        return log_normal(error, total)
    channels = targets.channels
    unit = total.rsqrt()
    sums = combinations.sums_of(channels, prediction.n_steps)
    errors = [rows_at(x, channels) for x in combinations.errors]
    offsets = [rows_at(x, channels) for x in combinations.offsets]
    steps = (prediction.steps / total + 1e-12).sqrt()
    of_error = (prediction.error / total + 1e-12).sqrt()
    mean = error.new_zeros(())
    variance = (prediction.normal / total + 1e-6)[:, None]
    for size, (means, variances_) in zip(
        (steps, of_error, prediction.offset * unit), (sums, errors, offsets), strict=True
    ):
        mean = mean + size[:, None] * means
        variance = variance + size.square()[:, None] * variances_
    volatility = path_volatility(prediction.tail, rows_at(combinations.volatility_scores, channels))
    return log_mixture(error * unit, mean * volatility, variance * volatility.square()) + unit.log()


def path_volatility(tail: Tensor, scores: Tensor, among: Tensor | None = None) -> Tensor:
    """The factor on all of a path's noise, whose square has a mean of 1 `among` the scores."""
    factors = (tail[..., None] / 2 * scores).exp()
    usual = factors if among is None else (tail[..., None] / 2 * among).exp()
    return factors * usual.square().mean(-1, keepdim=True).rsqrt()
